"""What a trace runs in place of the ops that PyTorch cannot trace as they are."""

from typing import Any

import torch
from torch import Tensor, fx

aten = torch.ops.aten


def _declare_batch_norm(*args: Any) -> Any:
    """`native_batch_norm` updates its running statistics, though its schema does not say so."""
    has_statistics = args[3] is not None
    return aten._native_batch_norm_legit.default(*args) if has_statistics else NotImplemented


def _as_native_batch_norm(*args: Any) -> Any:
    """cuDNN's does not say so either, and has no form that does. Its statistics are the same."""
    results = _declare_batch_norm(*args) if args[3] is not None else aten.native_batch_norm(*args)
    return *results, args[0].new_empty(0, dtype=torch.uint8)


def _as_native_backward(input: Any, grad: Any, weight: Any, *others: Any) -> Any:
    *statistics, epsilon, _ = others
    backward = aten.native_batch_norm_backward
    return backward(grad, input, weight, *statistics, True, epsilon, [True] * 3)


@torch.library.custom_op("shardwise_trace::grouped_mm", mutates_args=())
def _grouped_mm(mat1: Tensor, mat2: Tensor, offs: Tensor | None) -> Tensor:
    product: Tensor = aten._grouped_mm(mat1, mat2, offs)
    return product


@_grouped_mm.register_fake
def _product_like(mat1: Tensor, mat2: Tensor, offs: Tensor | None) -> Tensor:
    groups = [len(mat1 if offs is None else offs)] if mat1.dim() == mat2.dim() else []
    return mat1.new_empty(*groups, mat1.size(-2), mat2.size(-1))


def _in_any_float(mat1: Tensor, mat2: Tensor, offs: Tensor | None = None, *others: Any) -> Any:
    """The CPU's `_grouped_mm` takes every float, but its fake kernel only bfloat16."""
    if mat1.dtype == torch.bfloat16 or any(other is not None for other in others):
        return NotImplemented
    return _grouped_mm(mat1, mat2, offs)


@torch.library.custom_op("shardwise_trace::gradient_of", mutates_args=())
def gradient_of(result: Tensor, position: int) -> Tensor:
    """Marks where the gradient of one of the model's results comes in, as an input of the graph."""
    return result.new_zeros(result.shape)


gradient_of.register_fake(lambda result, position: result.new_empty(result.shape))

STAND_INS = {
    aten.native_batch_norm.default: _declare_batch_norm,
    aten.cudnn_batch_norm.default: _as_native_batch_norm,
    aten.cudnn_batch_norm_backward.default: _as_native_backward,
    aten._grouped_mm.default: _in_any_float,
}


def restore_ops(graph: fx.Graph) -> None:
    """Puts back those that only fake tensors could not run."""
    for node in graph.nodes:
        if node.target is torch.ops.shardwise_trace.grouped_mm.default:
            node.target = aten._grouped_mm.default
