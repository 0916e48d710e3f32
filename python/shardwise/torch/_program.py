"""Runs one rank's program, as the engine gives it: local ops and collectives, in order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from shardwise.torch._collectives import Collective
from shardwise.torch._hooks.ops import Op, find_op, signature
from shardwise.torch._kernels import copy_, kernel_of
from shardwise.torch._random import DRAW, Stream
from shardwise.torch._values import Inexpressible, Json, as_list, decode, resolve, slots

Tensors = dict[str, Tensor]

# Whether two of these are the same step is plain to each rank of the group from its own boxes.
_SHAREABLE = ("all_gather", "all_reduce", "reduce_scatter", "slice")


@dataclass(frozen=True)
class Source:
    """The call that a program was made for."""

    op: Op
    described: Json  # Its arguments, as the engine was given them.
    is_rewritten: bool
    stream: Stream | None = None  # If it draws random numbers.
    is_true_view: bool = False


class _Frame(NamedTuple):
    """One run of a program."""

    arguments: Mapping[str, Any]
    tensors: Tensors
    like: Tensor  # What the program makes from nothing goes on this one's device.
    moved: dict[tuple[int, str], Tensor]


@dataclass
class _Step:
    run: Callable[[_Frame], Any]
    reads: list[str]
    makes: list[str | None]
    frees: list[str] = field(default_factory=list)
    is_the_call: bool = False  # It runs the op that the program was made for.


class Program:
    """`local` is that key of an answer. `orders` say how the dims of an input lie in memory, which
    its resharded copies then keep."""

    def __init__(
        self,
        local: Json,
        mesh: DeviceMesh,
        source: Source | None = None,
        orders: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        self._mesh, self._source, self._orders = mesh, source, dict(orders or {})
        self._results, self._updates = local["results"], local.get("updates", {})
        self._local_sizes: Json = {}
        program = local["program"]
        ops = [step for step in program if "op" in step]
        self._itself = None
        if source is not None and not source.is_rewritten:
            named = [step for step in ops if step["op"] == signature(source.op).name]
            self._itself = (named or ops or [None])[-1]
        self._is_one_op = len(program) == 1 and self._itself is not None
        first_op = program.index(ops[0]) if ops else len(program)
        self._steps = [
            self._compile_op(step) if "op" in step else self._compile_move(step, index < first_op)
            for index, step in enumerate(program)
        ]
        kept = {ref["ref"] for ref in (*self._results, *self._updates.values()) if ref}
        kept.update(self._updates)
        for step in reversed(self._steps):
            step.frees = [name for name in {*step.reads, *step.makes} - kept if name]
            kept.update(step.frees)

    def __call__(self, arguments: Mapping[str, Any]) -> list[Any]:
        """The pieces of the results, from the call's arguments by name with pieces for tensors.
        An argument that the call writes is written."""
        tensors = dict(slots(arguments, Tensor))
        like = _model_of(tensors, self._mesh)
        frame = _Frame(arguments, tensors, like, {})
        numbers: dict[int, int] = {}
        for step in self._steps:
            made = as_list(step.run(frame))
            tensors.update(zip(step.makes, made, strict=False))  # type: ignore[arg-type]
            if step.is_the_call:
                numbers = {i: value for i, value in enumerate(made) if isinstance(value, int)}
            del made  # Or what is freed would live through the next step.
            for name in step.frees:
                tensors.pop(name, None)
        for name, update in self._updates.items():
            if tensors[update["ref"]] is not tensors[name]:
                copy_(tensors[name], tensors[update["ref"]])
        return [resolve(r, tensors) if r else numbers.get(i) for i, r in enumerate(self._results)]

    def as_op(self) -> Callable[..., Any] | None:
        """If it is the op alone, with local sizes at most: a quicker way, called as the op is."""
        if not self._is_one_op or self._source is None or self._source.stream:
            return None
        call = signature(self._source.op)
        kernel = kernel_of(self._source.op, may_copy=not self._source.is_true_view)
        sizes = {call.arguments.index(name): size for name, size in self._local_sizes.items()}
        if any(index >= call.positional for index in sizes):
            return None
        if not sizes:
            return kernel
        return lambda *args, **kwargs: kernel(*map(sizes.get, range(len(args)), args), **kwargs)

    def _compile_move(self, step: Json, is_of_input: bool) -> _Step:
        source, target = step["input"]["ref"], step["output"]["name"]
        if source in self._orders:
            self._orders[target] = self._orders[source]
        collective = Collective(step, self._mesh, self._orders.get(source))
        route = str(step | {"input": None, "output": step["output"]["shape"]})

        def once(frame: _Frame) -> Tensor:
            """A tensor that is read twice moves once, as Adam's gradient in `addcmul_`."""
            piece = frame.tensors[source]
            if (key := (id(piece), route)) not in frame.moved:
                frame.moved[key] = collective(piece)
                frame.moved[id(piece), ""] = piece  # Or its id might come again.
            return frame.moved[key]

        if is_of_input and self._source is not None and step["collective"] in _SHAREABLE:
            return _Step(once, [source], [target])
        return _Step(lambda frame: collective(frame.tensors[source]), [source], [target])

    def _compile_op(self, step: Json) -> _Step:
        run = self._call_itself(step) if step is self._itself else self._call_other(step)
        reads = [ref["ref"] for _, ref in slots(step["args"], dict)]
        makes = [output and output["name"] for output in step["outputs"]]
        is_the_call = self._source is not None and step["op"] == signature(self._source.op).name
        return _Step(run, reads, makes, is_the_call=is_the_call)

    def _call_itself(self, step: Json) -> Callable[[_Frame], Any]:
        """It takes the caller's scalars, so that one program serves calls that differ in them."""
        assert self._source is not None
        op, args = self._source.op, step["args"]
        types = signature(op).types
        self._local_sizes = {
            name: args[name]
            for name, value in self._source.described.items()
            if types[name] in ("int", "List[int]") and args.get(name, value) != value
        }
        refs = {name.partition("[")[0] for name, _ in slots(args, dict)}
        changed = self._local_sizes | {name: args[name] for name in refs}
        return self._caller(op, lambda frame: {**frame.arguments, **_filled(changed, frame)})

    def _call_other(self, step: Json) -> Callable[[_Frame], Any]:
        source = self._source
        if step["op"] == DRAW:
            assert source is not None
            assert source.stream is not None
            kinds = {"dtype": "ScalarType", "distribution": "str"}
            given = {name: decode(v, kinds.get(name, "")) for name, v in step["args"].items()}
            draw = source.stream.draw
            return lambda frame: draw(_filled(given, frame), frame.like)
        # Outside ATen, a program holds only the op itself, perhaps under another of its names.
        op = source.op if source and not step["op"].startswith("aten.") else find_op(step["op"])
        if op.namespace == "aten" and not step["op"].startswith("aten."):
            raise Inexpressible(f"PyTorch has no {step['op']}")
        types = signature(op).types
        constants = {name: decode(value, types[name]) for name, value in step["args"].items()}
        return self._caller(op, lambda frame: _filled(constants, frame))

    def _caller(self, op: Op, arguments_of: Callable[[_Frame], Json]) -> Callable[[_Frame], Any]:
        source = self._source
        kernel = kernel_of(op, may_copy=source is None or not source.is_true_view)
        if source and source.stream and torch.Tag.nondeterministic_seeded in op.tags:
            run = source.stream.run
            return lambda frame: run(kernel, arguments_of(frame), frame.like)
        return lambda frame: kernel(**arguments_of(frame))


def _filled(constants: Json, frame: _Frame) -> Json:
    """A step's arguments, with what the engine cannot name: tensors, the device, the generator."""
    arguments = {name: resolve(value, frame.tensors) for name, value in constants.items()}
    if "device" in arguments:
        arguments["device"] = arguments["device"] or frame.like.device
    if "generator" in arguments:
        arguments["generator"] = frame.arguments.get("generator")
    return arguments


def _model_of(tensors: Tensors, mesh: DeviceMesh) -> Tensor:
    """A tensor on the call's device. A scalar on the CPU may stand beside those of any other."""
    for tensor in tensors.values():
        if not tensor.is_cpu or mesh.device_type == "cpu":
            return tensor
    return next(iter(tensors.values())) if tensors else torch.empty(0, device=mesh.device_type)
