"""The strides of whole results. The engine knows none, but PyTorch chooses views by them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from shardwise.torch._call import Call
from shardwise.torch._hooks.specs import Spec, dtype_of
from shardwise.torch._hooks.tracing import FakeTensorMode
from shardwise.torch._kernels import copy_
from shardwise.torch._values import with_slots

Strides = tuple[int, ...]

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


def in_order(piece: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """The piece, or a copy, that allows every view which a whole with these strides does."""
    order = order_of(strides)
    if piece.permute(order).is_contiguous():
        return piece
    laid_out = piece.new_empty_strided(piece.shape, dense_strides(piece.shape, order))
    copy_(laid_out, piece)
    return laid_out


def in_order_of(spec: Spec, piece: torch.Tensor) -> torch.Tensor:
    """A resharded piece, laid out as its kernel expects of a tensor with this spec."""
    is_static = all(type(stride) is int and stride for stride in spec.stride)
    return in_order(piece, spec.stride) if is_static else piece


def memory_order(spec: Spec) -> list[int] | None:
    """The order of dims that a resharded copy should keep, unless it is the usual one."""
    if 0 in spec.stride:
        return None
    order = order_of(spec.stride)
    sized = [dim for dim in order if spec.shape[dim] != 1]
    return None if sized == sorted(sized) else order


def foresee(call: Call, shapes: Sequence[Any]) -> list[Any]:
    """For each result of these `shapes`, its strides; where there is none, its value.

    PyTorch's meta kernels know, but many are Python, and slower than the whole decision.
    """
    packet = call.op.overloadpacket
    dense = [None if shape is None else dense_strides(shape) for shape in shapes]
    follows_inputs = packet in _FOLLOW_INPUTS or torch.Tag.pointwise in call.op.tags
    if packet in _ALWAYS_CONTIGUOUS or (
        follows_inputs
        and "memory_format" not in call.arguments
        and all(spec.stride == dense_strides(spec.shape) for spec in call.inputs.values())
    ):
        return dense
    try:
        results = _run(call, _miniature, "cpu") if follows_inputs else without_data(call)
    except (RuntimeError, ValueError):
        # A view may not fit the strides. Other calls may be right only piece by piece.
        if call.signature.is_view:
            raise
        return dense
    return [
        _foreseen(result, shape, usual, call.signature.is_view)
        for result, shape, usual in zip(results, shapes, dense, strict=True)
    ]


def _foreseen(result: Any, shape: Sequence[int] | None, dense: Any, is_view: bool) -> Any:
    if not isinstance(result, torch.Tensor):
        return result if shape is None else dense
    if shape is None or result.dim() != len(shape):
        return dense
    if is_view or list(result.shape) == shape:
        return result.stride()
    return dense_strides(shape, order_of(result.stride()))


def without_data(call: Call) -> list[Any]:
    """The call's results on whole tensors that hold nothing."""
    if not call.signature.stem.startswith(("conv", "cudnn_")):
        return _run(call, functools.partial(_empty, device="meta"), "meta")
    with FakeTensorMode():  # Only a fake tensor knows the memory format that its device takes.
        return _run(call, functools.partial(_empty, device=call.device), call.device)


def _miniature(spec: Spec) -> torch.Tensor:
    shape = [min(size, 2) for size in spec.shape]
    dense = dense_strides(shape, order_of(spec.stride))
    strides = [small if whole else 0 for small, whole in zip(dense, spec.stride, strict=True)]
    ones = torch.ones(math.prod(shape), dtype=dtype_of(spec), device="cpu")
    return ones.as_strided(shape, strides)


def _empty(spec: Spec, device: Any) -> torch.Tensor:
    return torch.empty_strided(spec.shape, spec.stride, dtype=dtype_of(spec), device=device)


def _run(call: Call, make: Callable[[Spec], torch.Tensor], device: Any) -> list[Any]:
    arguments = with_slots(call.arguments, {n: make(spec) for n, spec in call.inputs.items()})
    if arguments.get("device") is not None:
        arguments["device"] = device
    if arguments.get("pin_memory"):
        arguments["pin_memory"] = False
    if "generator" in arguments:
        arguments["generator"] = None
    results = call.op(**arguments)
    return list(results) if isinstance(results, (list, tuple)) else [results]
