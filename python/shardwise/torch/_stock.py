"""A call that the engine cannot take, run by DTensor's own decision where that is safe."""

from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Shard

from shardwise.torch import _scalars
from shardwise.torch._call import Args, Call, Kwargs
from shardwise.torch._hooks import dispatch, generators, specs, versions
from shardwise.torch._hooks.specs import Spec
from shardwise.torch._moves import Mover
from shardwise.torch._random import Stream, draws
from shardwise.torch._values import as_list


class Unsafe(Exception):
    """DTensor has no decision for the call, or one that would give a wrong result."""


class StockDecision:
    """A `Runner`. Making one may raise `Unsafe`."""

    def __init__(self, call: Call, mover: Mover) -> None:
        self._op, self._signature, self._mesh = call.op, call.signature, call.mesh
        self._mover = mover
        if call.ragged_inputs():
            raise Unsafe("DTensor does not know ragged rows")
        if any(versions.rule_may_misread(call.op, s.placements) for s in call.inputs.values()):
            raise Unsafe("this version of DTensor does not know strided shards")
        try:
            self._sharding = dispatch.propagate(call.op, call.arguments)
        except Exception as error:
            reason = "DTensor fails" if dispatch.has_rule(call.op) else "DTensor has no rule"
            raise Unsafe(reason) from error
        self._specs = dispatch.results_of(self._sharding)
        wanted = dict(zip(call.inputs, dispatch.wanted_by(self._sharding), strict=False))
        moved = {n for n, spec in wanted.items() if spec.placements != call.inputs[n].placements}
        _check(call, call.inputs | wanted, moved, self._specs)
        self.written, self.is_copy = call.written, call.signature.is_view and bool(moved)
        self._readable = [s and _scalars.readable(call, s, self.is_copy) for s in self._specs]
        is_offset = generators.dtensor_offsets(call.op) and call.device.type != "cpu"
        first = self._specs[0] if self._specs else None
        is_random = draws(call.op, call.arguments) and not is_offset
        self._stream = Stream(first) if is_random and first else None

    def __call__(self, args: Args, kwargs: Kwargs, pieces: Args, named: Kwargs, /) -> Any:
        def run(**options: Any) -> Any:
            others = {name: value for name, value in kwargs.items() if name != "generator"}
            return dispatch.run_pieces(self._op, args, others | options, self._sharding, self._mesh)

        options = {name: value for name, value in kwargs.items() if name == "generator"}
        if self._stream is None:
            made = run(**options)
        else:
            like = next(piece for piece in pieces if isinstance(piece, torch.Tensor))
            made = self._stream.run(run, options, like)
        if not any(self._specs):
            return made
        described = zip(as_list(made), self._specs, self._readable, strict=False)
        results = [self._wrap(*each, args[0]) for each in described]
        for index, name in enumerate(self._signature.aliased):
            if name is not None:
                results[index] = self._signature.bind(args, kwargs)[name]
        return self._signature.pack(results)

    def _wrap(self, piece: Any, spec: Spec | None, readable: Any, first: Any) -> Any:
        if spec is None or not isinstance(piece, torch.Tensor):
            return piece
        if readable != spec.placements:
            target = specs.with_placements(spec, readable)
            piece, spec = self._mover.move(piece, spec, target), target
        if self._signature.is_view and isinstance(first, DTensor):
            return specs.wrap_view(piece, spec, first)
        return specs.wrap(piece, spec)


def _check(
    call: Call, operands: dict[str, Spec], moved: set[str], results: list[Spec | None]
) -> None:
    """`operands` are the inputs as DTensor's kernel would have them."""
    for result in filter(None, results):
        for axis, placement in enumerate(result.placements):
            if placement == Partial("avg") and any(_is_uneven(s, axis) for s in operands.values()):
                raise Unsafe("DTensor would average the means of uneven pieces")
    is_shift = call.signature.stem in ("add", "add_") and "other" not in call.inputs
    if is_shift and any(Partial() in result.placements for result in filter(None, results)):
        raise Unsafe("DTensor would add the number to each term of a sum")
    if call.op is torch.ops.aten.view.dtype:
        spec = call.inputs["self"]
        if any(p.is_partial() or p.is_shard(spec.ndim - 1) for p in spec.placements):
            raise Unsafe("DTensor would take the pieces' bits for the whole's")
    if moved.intersection(call.written):
        raise Unsafe("DTensor would write to a copy")
    by_position = call.signature.arguments[: call.signature.positional]
    for name, spec in call.inputs.items():
        is_named = name.partition("[")[0] not in by_position
        if is_named and name not in call.signature.aliased and not spec.is_replicated():
            raise Unsafe("DTensor does not reshard a keyword argument")
    for written, new in zip(call.signature.aliased, results, strict=False):
        old = call.inputs.get(written or "")
        if old and new and (old.placements, old.shape) != (new.placements, new.shape):
            raise Unsafe("DTensor would change the tensor that it writes")


def _is_uneven(spec: Spec, axis: int) -> bool:
    split = spec.placements[axis]
    if not isinstance(split, Shard) or not isinstance(size := spec.shape[split.dim], int):
        return False
    return size % spec.num_shards_map[split.dim] != 0
