"""The registry's samples and reference kernel, for an op that runs only on a device."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from shardwise._arrays import TorchArrays
from shardwise._call import TensorSpec
from shardwise._native import Error
from shardwise._reference import Reference
from shardwise.torch import _values
from shardwise.torch._hooks import library
from shardwise.torch._hooks.ops import Op, signature
from shardwise.torch.checking import internals
from shardwise.torch.checking.call import Call, cpu_copy, leaves, map_leaves

_ARRAYS = TorchArrays()
_NUMBERS = {"int": 0, "SymInt": 0, "float": 0.0, "bool": False}  # For results that are no tensor.


class StandIn:
    """Goes between an op of PyTorch's and the registry's op of that name. Their schemas may be of
    different releases: an argument is matched by its name, or else by its position."""

    def __init__(self, op: Op, reference: Reference) -> None:
        self.op, self.reference = op, reference
        self._own = internals.parameters(op)
        self._known = {a.name: a for a in library.schema_of(reference.schema).arguments}
        by_position = {
            own: known
            for own, known in zip(self._own, self._known, strict=False)
            if own not in self._known and known not in self._own
            if _kind(self._own[own].type) == _kind(str(self._known[known].real_type))
        }
        self._names = {name: name for name in self._own if name in self._known} | by_position

    @staticmethod
    def of(op: Op) -> "StandIn | None":
        reference = Reference.find(signature(op).name)
        return StandIn(op, reference) if reference else None

    @property
    def unknown_arguments(self) -> list[str]:
        return [name for name in self._own if name not in self._names]

    @property
    def communicates(self) -> bool:
        """Whether the op names a process group, so that one rank cannot run it alone."""
        groups = ("hcom", "group", "group_name", "group_ep", "group_tp")
        return any("str" in own.type and own.name in groups for own in self._own.values())

    def samples(self, seed: int) -> list[Call]:
        """Those that the op's own schema can state."""
        calls = []
        for sample in self.reference.samples():
            lacking = [name for name in sample if name not in self._names.values()]
            if all(sample[name] == self._known[name].default_value for name in lacking):
                with contextlib.suppress(Error):  # No data can be drawn for it.
                    calls.append(self._call_of(sample, seed))
        return calls

    def describe(self, call: Call) -> dict[str, Any]:
        """The call's arguments as the engine takes them."""
        for name in self.unknown_arguments:
            value, default = call.value(name), self._own[name].default
            if isinstance(value, Tensor) or value != default:
                raise Error(f"the reference kernel of {self.op} has no argument `{name}`")
        given = {known: call.value(own) for own, known in self._names.items() if own in call.given}
        return {name: _values.encode(value, _spec_of, Tensor) for name, value in given.items()}

    def kernel(self, *args: Any, **kwargs: Any) -> Any:
        """For CPU tensors, and for meta and fake ones."""
        call = Call(self.op, signature(self.op).bind(args, kwargs))
        described = self.describe(call)
        answer = self.reference.rows(described)
        inputs, device = self._slots(call), call.tensors[0].device
        outputs = [spec and _empty(spec, device) for spec in answer["outputs"]]
        if device.type == "cpu" and type(call.tensors[0]) is Tensor:
            values = self.reference.run(described, list(map(_buffer_of, inputs)))
            for slot, tensor in enumerate([*inputs, *outputs]):
                if tensor is not None and (slot >= len(inputs) or slot in answer["written"]):
                    _fill(tensor, values[slot])
        return self._pack(call, outputs)

    def _call_of(self, sample: Mapping[str, Any], seed: int) -> Call:
        buffers = (buffer for buffer in self.reference.draw(sample, seed) if buffer is not None)

        def decode(value: Any, kind: str) -> Any:
            if isinstance(value, list):
                return [decode(entry, kind) for entry in value]
            if isinstance(value, dict):
                return _fill(_empty(value, "cpu"), next(buffers))
            value = (
                torch.device("cpu") if value and kind == "Device" else _values.decode(value, kind)
            )
            is_number = "Tensor" in kind and value is not None
            if is_number and not library.takes_numbers_for_tensors(library.schema_of(self.op)):
                return torch.tensor(value)
            return value

        values = {n: decode(v, _kind(str(self._known[n].real_type))) for n, v in sample.items()}
        return Call(self.op, {own: values[known] for own, known in self._names.items()})

    def _slots(self, call: Call) -> list[Tensor | None]:
        """The tensors in the registry's order, with None for one that is absent."""
        given = {known: call.value(own) for own, known in self._names.items()}
        return [
            leaf
            for name, argument in self._known.items()
            if "Tensor" in (kind := str(argument.real_type))
            for leaf in leaves(given.get(name) or [] if "List" in kind else given.get(name))
            if leaf is None or isinstance(leaf, Tensor)
        ]

    def _pack(self, call: Call, outputs: list[Tensor | None]) -> Any:
        kinds = [str(result.real_type) for result in library.schema_of(self.op).returns]
        results: list[Any] = []
        for index, (kind, alias) in enumerate(zip(kinds, signature(self.op).aliased, strict=True)):
            count = len(outputs) - (len(kinds) - 1 - index) if "List" in kind else 1
            own, outputs = outputs[:count], outputs[count:]
            if len(own) != count:
                raise Error(f"the reference kernel of {self.op} has fewer results than the op")
            if alias is not None:
                results.append(call.value(alias))
            else:
                results.append(own if "List" in kind else _NUMBERS.get(kind, own[0]))
        return tuple(results) if len(results) > 1 else results[0] if results else None


def has_own_numbers(op: Op) -> bool:
    """Whether the op is the registry's, and returns integers beside its tensors. Those describe a
    rank's own call, as the length of attention's dropout mask does."""
    kinds = {_kind(str(result.real_type)) for result in library.schema_of(op).returns}
    return kinds >= {"Tensor", "int"} and StandIn.of(op) is not None


def _kind(declared: str) -> str:
    return declared.removeprefix("Optional[").rstrip("]").replace("SymInt", "int")


def _spec_of(tensor: Tensor) -> dict[str, Any]:
    return {"shape": list(tensor.shape), "dtype": _values.name_of(tensor.dtype)}


def _empty(spec: Mapping[str, Any], device: Any) -> Tensor:
    return torch.empty(spec["shape"], dtype=getattr(torch, spec["dtype"]), device=device)


def _buffer_of(tensor: Tensor | None) -> bytearray | None:
    if tensor is None:
        return None
    _ARRAYS.write(tensor, buffer := bytearray(8 * tensor.numel()))
    return buffer


def _fill(tensor: Tensor, buffer: bytearray | None) -> Tensor:
    assert buffer is not None
    return tensor.copy_(_ARRAYS.read(buffer, TensorSpec(tuple(tensor.shape), "float64")))


def _results(call: Call, device: str) -> list[Any] | None:
    """None if the op raises."""
    try:
        with torch.random.fork_rng(devices=[]):
            return call.run([tensor.to(device, copy=True) for tensor in call.tensors])
    except Exception:
        return None


def _forms(results: Sequence[Any]) -> list[str]:
    tensors = [result if isinstance(result, Tensor) else None for result in results]
    return ["None" if t is None else f"{_values.name_of(t.dtype)}{list(t.shape)}" for t in tensors]


@dataclass(frozen=True)
class Disagreement:
    """Between an op's own meta kernel and the reference kernel, which then stands in for it."""

    theirs: list[str]
    ours: list[str]

    @property
    def is_of_unused_results(self) -> bool:
        """Back ends differ on whether such a result is undefined, empty or full."""
        pairs = itertools.zip_longest(self.theirs, self.ours, fillvalue="")
        return all(theirs == ours or ours.endswith(("None", "[0]")) for theirs, ours in pairs)

    def __str__(self) -> str:
        theirs, ours = ", ".join(self.theirs), ", ".join(self.ours)
        return f"its meta kernel gives {theirs}, and the reference kernel {ours}"


@contextlib.contextmanager
def lend(op: Op, calls: Sequence[Call], keeps_whole: bool) -> Iterator[list[Disagreement]]:
    """Meanwhile the op has the kernels that it lacks for these calls. With `keeps_whole`, it comes
    to DTensor as it does on a device that has a kernel for it, though the CPU would take it apart.
    """
    stand_in, disagreements = StandIn.of(op), []
    runs = library.has_kernel(op, "CPU") or any(_results(call, "cpu") is not None for call in calls)
    with contextlib.ExitStack() as stack:
        if runs and keeps_whole and is_taken_apart(op):
            stack.enter_context(library.lent_kernel(op, "cpu", library.composite_kernel(op)))
        if stand_in and not stand_in.communicates and not (runs and op.namespace == "aten"):
            on_meta = [_results(call, "meta") for call in calls]
            if not runs:
                stack.enter_context(library.lent_kernel(op, "cpu", stand_in.kernel))
                pairs = zip(on_meta, (_results(call, "cpu") for call in calls), strict=True)
                forms = [
                    (_forms(theirs), _forms(ours)) for theirs, ours in pairs if theirs and ours
                ]
                disagreements = [Disagreement(*pair) for pair in forms if pair[0] != pair[1]]
            if disagreements or all(results is None for results in on_meta):
                stack.enter_context(library.lent_kernel(op, "meta", stand_in.kernel))
        yield disagreements


def is_taken_apart(op: Op) -> bool:
    """Whether the CPU runs it as other ops, so that DTensor sees only those."""
    return internals.decomposes(op) and not library.has_kernel(op, "CPU")


def never_arrives(op: Op) -> bool:
    """On any device. A back end may have a kernel for one of ATen's, and need not be loaded."""
    return is_taken_apart(op) and op.namespace != "aten" and not library.has_accelerator_kernel(op)


def arrives_whole(op: Op) -> bool:
    """Whether its rule is for a device that has a kernel for an op that the CPU takes apart."""
    marks = (getattr(own.function, "is_for_whole_op", False) for own in internals.registrations(op))
    is_meant = op.namespace == "aten" and any(marks)
    return is_taken_apart(op) and (is_meant or library.has_accelerator_kernel(op))


def lend_for(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], keeps_whole: bool = False
) -> contextlib.AbstractContextManager[object]:
    """`lend`, if the function names one op that has a rule."""
    ops = internals.overloads(function)
    if len(ops) != 1 or not internals.registrations(op := ops[0]):
        return contextlib.nullcontext()
    keeps_whole = keeps_whole or arrives_whole(op)
    if not (StandIn.of(op) or (keeps_whole and internals.decomposes(op))):
        return contextlib.nullcontext()
    return lend(op, [Call(op, map_leaves(cpu_copy, signature(op).bind(args, kwargs)))], keeps_whole)
