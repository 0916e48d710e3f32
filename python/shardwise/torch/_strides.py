"""The strides of whole results. The engine knows none, but PyTorch chooses views by them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from shardwise.torch._hooks import Op, Spec, dtype_of

type Strides = tuple[int, ...]

_aten = torch.ops.aten
# Whose results are contiguous whatever their inputs are.
_ALWAYS_CONTIGUOUS = {
    *(_aten.mm, _aten.bmm, _aten.addmm, _aten.baddbmm),
    *(_aten.embedding, _aten.embedding_dense_backward, _aten.slice_backward),
    *(_aten._softmax, _aten._log_softmax, _aten.sum, _aten.mean),
    *(_aten._softmax_backward_data, _aten._log_softmax_backward_data),
    *(_aten.nll_loss_forward, _aten.nll_loss_backward),
}
# With the pointwise ops, these order a result's dims by their inputs' alone, whatever the sizes.
_FOLLOW_INPUTS = {_aten._to_copy, _aten.ones_like, _aten.zeros_like, _aten.empty_like}
_FOLLOW_INPUTS |= {_aten.cat, _aten.silu_backward}


def order_of(strides: Sequence[int]) -> list[int]:
    """The dims, from the outermost in memory to the innermost."""
    return sorted(range(len(strides)), key=strides.__getitem__, reverse=True)


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Strides:
    strides, step = [0] * len(shape), 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = step
        step *= shape[dim] or 1
    return tuple(strides)


def in_order(piece: torch.Tensor, strides: Strides) -> torch.Tensor:
    """The piece, or a copy, that allows every view which a whole with these strides does."""
    order = order_of(strides)
    if piece.permute(order).is_contiguous():
        return piece
    return piece.new_empty_strided(piece.shape, dense_strides(piece.shape, order)).copy_(piece)


def result_strides(
    op: Op, arguments: Mapping[str, Any], inputs: Sequence[Spec], shapes: Sequence[Any]
) -> list[Strides | None]:
    """For each result of these `shapes`. `arguments` has a spec for each of the `inputs`.

    PyTorch's meta kernels always know, but many are Python, and slower than the whole decision.
    """
    packet = op.overloadpacket
    follows_inputs = packet in _FOLLOW_INPUTS or torch.Tag.pointwise in op.tags
    if packet in _ALWAYS_CONTIGUOUS or (
        follows_inputs
        and "memory_format" not in arguments
        and all(spec.stride == dense_strides(spec.shape) for spec in inputs)
    ):
        return [None if shape is None else dense_strides(shape) for shape in shapes]
    if follows_inputs:
        results = _run(op, arguments, _miniature, "cpu")
        pairs = zip(shapes, results, strict=True)
        return [dense_strides(shape, order_of(result.stride())) for shape, result in pairs]
    results = _run(op, arguments, _without_data, "meta")
    return [None if result is None else result.stride() for result in results]


def _miniature(spec: Spec) -> torch.Tensor:
    shape = [min(size, 2) for size in spec.shape]
    dense = dense_strides(shape, order_of(spec.stride))
    strides = [small if whole else 0 for small, whole in zip(dense, spec.stride, strict=True)]
    ones = torch.ones(math.prod(shape), dtype=dtype_of(spec), device="cpu")
    return ones.as_strided(shape, strides)


def _without_data(spec: Spec) -> torch.Tensor:
    return torch.empty_strided(spec.shape, spec.stride, dtype=dtype_of(spec), device="meta")


def _run(
    op: Op, arguments: Mapping[str, Any], make: Callable[[Spec], torch.Tensor], device: str
) -> Sequence[Any]:
    def stand_in(value: Any) -> Any:
        if isinstance(value, Spec):
            return make(value)
        if isinstance(value, list):
            return [stand_in(entry) for entry in value]
        return device if isinstance(value, torch.device) else value

    results = op(**{name: stand_in(value) for name, value in arguments.items()})
    return results if isinstance(results, (list, tuple)) else [results]
