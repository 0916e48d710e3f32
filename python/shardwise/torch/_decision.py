"""One call of DTensor's: put to the engine, and its answer made ready to run."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

import shardwise
from shardwise.torch import _hooks
from shardwise.torch._hooks import CopySpec, Miss, Spec, dtype_of
from shardwise.torch._moves import Move, layouts_along
from shardwise.torch._program import BY_POSITION, Program, slots, with_slots
from shardwise.torch._strides import in_order, result_strides
from shardwise.torch._values import (
    Inexpressible,
    Json,
    decode_layout,
    encode,
    encode_placement,
    name_of,
    position_in,
    signature,
)

_NUMBER_DTYPES = (torch.float64, torch.int64, torch.bool)


class Decision:
    """The engine's decision for a call. It runs as the op would, on the rank's pieces.

    Making one raises `Inexpressible` or `shardwise.Error` for a call to leave to DTensor.
    """

    def __init__(self, miss: Miss) -> None:
        self._signature = signature(miss.op)
        arguments = self._signature.bind(miss.spec_args, miss.spec_kwargs)
        self._inputs: dict[str, Spec] = dict(slots(arguments, Spec))
        if any(spec.mesh != miss.mesh for spec in self._inputs.values()):
            raise Inexpressible("the engine takes one mesh")
        description = _describe(miss, arguments)
        answer = shardwise.solve(description, strict=True, rank=position_in(miss.mesh))
        if answer.get("rewrite") == BY_POSITION:
            raise Inexpressible("PyTorch's generators do not draw by position")

        self._program = Program(miss.op, description["args"], answer, miss.mesh.device_type)
        self.copies_view = self._signature.is_view and bool(answer["reshards"])
        self._outputs = self._output_specs(miss, arguments, answer)
        self._before, self._after = self._moves(answer, "before"), self._moves(answer, "after")
        self._written = list(answer["mutated"])
        self.writes_to_copy = any(isinstance(self._inputs[n], CopySpec) for n in self._written)
        self.is_rewritten = "rewrite" in answer
        # Otherwise an elementwise op's scalars have no bearing on the decision.
        self.uses_algebra = self.is_rewritten or any(
            p.is_partial() for spec in self._inputs.values() for p in spec.placements
        )
        self.hangs_on_number = self.uses_algebra and self._takes_number(arguments)
        self.sharding = miss.sharding(self._pack(self._outputs), self._runner())

    def _runner(self) -> Callable[..., Any] | None:
        if self._before or self._after:
            return self._run
        return None if self._program.is_the_op_itself else self._program.as_op() or self._run

    def _takes_number(self, arguments: Mapping[str, Any]) -> bool:
        """Whether a number is given for a tensor, or DTensor's cache takes a tensor for one."""
        if any(not s.shape and dtype_of(s) in _NUMBER_DTYPES for s in self._inputs.values()):
            return True
        types = self._signature.types
        return any("Tensor" in types[n.partition("[")[0]] for n, _ in slots(arguments, int | float))

    def _output_specs(
        self, miss: Miss, arguments: Mapping[str, Any], answer: Json
    ) -> list[Spec | None]:
        aliased, shapes = self._signature.aliased, answer["output_shapes"]
        if all(aliased):
            return [self._inputs[name] for name in aliased if name]
        try:
            strides = result_strides(miss.op, arguments, list(self._inputs.values()), shapes)
        except RuntimeError as error:
            raise Inexpressible("PyTorch cannot run the call without data") from error
        is_copy = self.copies_view or (
            self._signature.is_view and isinstance(miss.spec_args[0], CopySpec)
        )
        return [
            layout
            and _hooks.make_spec(
                miss.mesh,
                decode_layout(layout),
                shape,
                stride or (),
                getattr(torch, dtype),
                CopySpec if is_copy else Spec,
            )
            for layout, shape, stride, dtype in zip(
                answer["outputs"], shapes, strides, answer["output_dtypes"], strict=True
            )
        ]

    def _moves(self, answer: Json, when: str) -> dict[str, Move]:
        moves = {}
        for reshard in answer["reshards"]:
            if reshard["when"] == when:
                name = reshard["tensor"]
                # A result moves only where `to` asks it to, which is for ops that have one.
                spec = self._inputs.get(name) or self._outputs[0]
                assert spec is not None
                layouts = layouts_along(reshard["steps"])
                moves[name] = Move(spec.mesh, spec.shape, dtype_of(spec), layouts)
        return moves

    def _pack(self, results: list[Any]) -> Any:
        if self._signature.returns_list:
            return results
        return tuple(results) if len(results) > 1 else results[0] if results else None

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = self._signature.bind(args, kwargs)
        if not self._before and not self._after and not self._written:
            return self._pack(self._program(arguments))
        callers = dict(slots(arguments, torch.Tensor))
        pieces = callers | self._moved(callers)
        if self.copies_view:
            pieces = {name: in_order(p, self._inputs[name].stride) for name, p in pieces.items()}
        results = self._program(with_slots(arguments, pieces))
        if self._written:
            self._store(callers, pieces, results)
        elif not self.copies_view:
            results = self._finish(results)
        return self._pack(results)

    def _moved(self, callers: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """The pieces that the kernel needs elsewhere. One that is read twice moves once, as the
        gradient in Adam's `addcmul_(grad, grad)`."""
        pieces, done = {}, {}
        for name, move in self._before.items():
            key = name if name in self._written else (id(callers[name]), move.route)
            if key not in done:
                done[key] = move(callers[name])
            pieces[name] = done[key]
        return pieces

    def _store(
        self, callers: dict[str, torch.Tensor], pieces: dict[str, torch.Tensor], results: list[Any]
    ) -> None:
        """Puts what was written into the caller's storage, and makes that the result."""
        for index, name in enumerate(self._signature.aliased):
            if name is not None:
                pieces[name], results[index] = results[index], callers[name]
        for name in self._written:
            piece = self._after[name](pieces[name]) if name in self._after else pieces[name]
            if piece is not callers[name]:
                callers[name].copy_(piece)

    def _finish(self, results: list[Any]) -> list[Any]:
        for move in self._after.values():
            results = [move(results[0])]
        # A collective leaves its piece contiguous, and a result may have followed that.
        return [
            None if spec is None else in_order(result, spec.stride)
            for result, spec in zip(results, self._outputs, strict=True)
        ]


def _describe_tensor(spec: Spec) -> Json:
    placements = [encode_placement(placement) for placement in spec.placements]
    if len(spec.shard_order or ()) < len(placements) and not _hooks.splits_left_to_right(spec):
        raise Inexpressible("the axes split in another order")
    return {"shape": spec.shape, "dtype": name_of(dtype_of(spec)), "placements": placements}


def _describe(miss: Miss, arguments: Mapping[str, Any]) -> Json:
    name = signature(miss.op).name
    args = {key: encode(value, _describe_tensor, Spec) for key, value in arguments.items()}
    description = {"op": name, "mesh": miss.mesh.shape, "args": args}
    # A tensor that is made after another is split like it, as optimizers and autograd expect.
    if "_like." in name or (".new_" in name and args["size"] == list(args["self"]["shape"])):
        model = args["self"]["placements"]
        description["to"] = [["R" if placement[0] == "P" else placement for placement in model]]
    return description
