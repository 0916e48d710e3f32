"""A call that neither the engine nor DTensor can decide: replicate, run, and restore."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate

import shardwise
from shardwise.torch import _strides
from shardwise.torch._call import Args, Call, Kwargs
from shardwise.torch._hooks import dispatch, specs
from shardwise.torch._hooks.specs import Spec
from shardwise.torch._hooks.tracing import tree_map_only
from shardwise.torch._kernels import contiguous, copy_
from shardwise.torch._moves import Mover, replicated
from shardwise.torch._random import Stream, draws
from shardwise.torch._results import outsiders_piece
from shardwise.torch._values import as_list, slots, with_slots


class Fallback:
    """A `Runner`. `warned` has the ops that have had their one warning."""

    def __init__(self, call: Call, mover: Mover, reason: str, warned: set[str]) -> None:
        self._op, self._signature, self._mesh = call.op, call.signature, call.mesh
        self._inputs, self._mover, self._reason, self._warned = call.inputs, mover, reason, warned
        self._moved = [name for name, spec in call.inputs.items() if not spec.is_replicated()]
        self.written, self.is_copy = call.written, call.signature.is_view and bool(self._moved)
        self._stream = None
        if draws(call.op, call.arguments):
            self._stream = Stream(replicated(next(iter(call.inputs.values()))))
        self._foreseen = None if call.is_member else _strides.without_data(call)

    def __call__(self, args: Args, kwargs: Kwargs, pieces: Args, named: Kwargs, /) -> Any:
        given = self._signature.bind(args, kwargs)
        if self._foreseen is None:
            made = self._run(given, self._signature.bind(pieces, named))
        else:
            made = self._foreseen
        results = [
            tree_map_only(Tensor, lambda whole: self._wrap(whole, args), result) for result in made
        ]
        for index, name in enumerate(self._signature.aliased):
            if name is not None:
                results[index] = given[name]
        return self._signature.pack(results)

    def _run(self, given: Kwargs, arguments: Kwargs) -> list[Any]:
        tensors, pieces = dict(slots(given, Tensor)), dict(slots(arguments, Tensor))
        if self._signature.stem.startswith("as_strided"):
            _check_is_whole_storage(self._signature.name, tensors["self"])
        wholes = pieces | {name: self._gather(name, pieces[name]) for name in self._moved}
        local = with_slots(arguments, wholes)
        if self._stream is None:
            made = self._op(**local)
        else:
            made = self._stream.run(self._op, local, next(iter(wholes.values())))
        for name in self.written:
            self._restore(tensors[name], self._inputs[name], wholes[name])
        if self._moved and self._signature.name not in self._warned:
            self._warned.add(self._signature.name)
            message = f"shardwise runs {self._signature.name} on whole tensors: {self._reason}"
            warnings.warn(message, stacklevel=5)
        is_one = len(self._signature.aliased) == 1 and not self._signature.returns_list
        return [made] if is_one else as_list(made)

    def _gather(self, name: str, piece: Tensor) -> Tensor:
        spec = self._inputs[name]
        dispatch.announce(spec, replicated(spec))
        return _strides.in_order_of(spec, self._mover.whole(piece, spec))

    def _restore(self, tensor: Tensor, spec: Spec, whole: Tensor) -> None:
        if not isinstance(tensor, DTensor):
            return
        if whole.shape != spec.shape:  # An `out` takes the result's shape.
            specs.reshape_wrapper(torch.ops.aten.resize_.default, (tensor, whole.shape), {})
            specs.rebind(tensor, piece := contiguous(whole), self._spec_of(piece))
        elif not spec.is_replicated():
            copy_(specs.piece_of(tensor), self._mover.move(whole, replicated(spec), spec))

    def _spec_of(self, whole: Tensor) -> Spec:
        placements = (Replicate(),) * self._mesh.ndim
        return specs.make_spec(self._mesh, placements, whole.shape, whole.stride(), whole.dtype)

    def _wrap(self, whole: Tensor, args: Args) -> Tensor:
        if whole.layout is not torch.strided:
            return whole  # No DTensor is sparse.
        spec = self._spec_of(whole)
        if self._foreseen is not None:
            return specs.wrap(outsiders_piece(spec), spec)
        if self._signature.is_view:
            return specs.wrap_view(whole, spec, args[0])
        return specs.wrap(whole, spec)


def _check_is_whole_storage(op: str, tensor: Tensor) -> None:
    """Strides and an offset count in a storage, and a gathered copy has one of its own."""
    dense = _strides.dense_strides(tensor.shape, _strides.order_of(tensor.stride()))
    dims = zip(tensor.shape, tensor.stride(), dense, strict=True)
    is_dense = all(size < 2 or stride == usual for size, stride, usual in dims)
    if not is_dense or tensor.untyped_storage().nbytes() != tensor.numel() * tensor.element_size():
        raise shardwise.Error(f"{op}: expected a DTensor that fills its storage, found a part")
