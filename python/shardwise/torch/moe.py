"""The MoE token ops as custom ops with autograd, in `torch.ops.shardwise`.

Their arguments are torch_npu's, and docs/moe.md says what they compute. Importing this registers
them. The kernels are ordinary PyTorch ops whose shapes do not depend on the data, so each is its
own fake kernel.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from shardwise.torch._hooks.ops import NAMESPACE

__all__ = ["token_permute", "token_unpermute"]

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_LIBRARY = torch.library.Library(NAMESPACE, "DEF")
_OPS = getattr(torch.ops, NAMESPACE)
_OPTIONS = "Tensor? probs=None, bool padded_mode=False, int[]? restore_shape=None"


def token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None
) -> tuple[Tensor, Tensor]:
    """A row for each token's visit to an expert, sorted by expert; and the row of each visit."""
    permuted, sorted_indices = _OPS.moe_token_permute(tokens, indices, num_out_tokens)
    return permuted, sorted_indices


def token_unpermute(
    permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None = None
) -> Tensor:
    """Each token's rows, weighted by `probs` and summed. Without `probs`, a row for each visit."""
    tokens: Tensor = _OPS.moe_token_unpermute(permuted_tokens, sorted_indices, probs)
    return tokens


def _op(schema: str) -> Callable[[Kernel], Kernel]:
    def register(kernel: Kernel) -> Kernel:
        name = _LIBRARY.define(schema)
        _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(f"{NAMESPACE}::{name}", kernel, lib=_LIBRARY)
        return kernel

    return register


def _require(holds: bool, op: str, expected: str, found: object) -> None:
    if not holds:
        raise ValueError(f"moe_token_{op}: expected {expected}, found {found}")


def _refuse_padding(op: str, padded_mode: bool) -> None:
    _require(not padded_mode, op, "padded_mode=False, as torch_npu supports no other", padded_mode)


def _wide(tensor: Tensor) -> Tensor:
    """Sums are taken in at least float32."""
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return tensor.float() if is_narrow else tensor


def _rows_by_slot(rows: Tensor, sorted_indices: Tensor) -> Tensor:
    """Each slot's row, or zeros for a slot that is dropped."""
    padded = torch.cat([rows, rows.new_zeros(1, rows.size(1))])
    return padded.index_select(0, sorted_indices.clamp(max=rows.size(0)))


def _slots_by_row(slots: Tensor, sorted_indices: Tensor, rows: int) -> Tensor:
    """The inverse. A row that no slot names is zero."""
    padded = slots.new_zeros(rows + 1, slots.size(1))
    return padded.index_copy_(0, sorted_indices.clamp(max=rows).long(), slots)[:rows].clone()


@_op(
    "moe_token_permute(Tensor tokens, Tensor indices, int? num_out_tokens=None, "
    "bool padded_mode=False) -> (Tensor, Tensor)"
)
def _permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, Tensor]:
    _refuse_padding("permute", padded_mode)
    fit = tokens.dim() == 2 and indices.dim() in (1, 2) and indices.size(0) == tokens.size(0)
    shapes = f"{list(tokens.shape)} and {list(indices.shape)}"
    _require(fit, "permute", "tokens [T, H] and indices [T, K] or [T]", shapes)
    order = indices.flatten().argsort(stable=True)
    kept = order[: num_out_tokens or None]
    return tokens.index_select(0, kept // _experts(indices)), order.argsort().int()


def _experts(indices: Tensor) -> int:
    return indices.size(1) if indices.dim() == 2 else 1


@_op(
    "moe_token_permute_grad_v2(Tensor grad_permuted_tokens, Tensor sorted_indices, "
    "int tokens_size_0, ScalarType tokens_dtype, int num_topK, bool padded_mode=False) -> Tensor"
)
def _permute_grad_v2(
    grad: Tensor,
    sorted_indices: Tensor,
    tokens: int,
    dtype: torch.dtype,
    experts: int,
    padded_mode: bool = False,
) -> Tensor:
    _refuse_padding("permute_grad", padded_mode)
    slots = _wide(_rows_by_slot(grad, sorted_indices))
    return slots.view(tokens, experts, grad.size(1)).sum(1).to(dtype)


@_op(
    "moe_token_permute_grad(Tensor tokens, Tensor grad_permuted_tokens, Tensor indices, "
    "Tensor sorted_indices, bool padded_mode=False) -> Tensor"
)
def _permute_grad(
    tokens: Tensor, grad: Tensor, indices: Tensor, sorted_indices: Tensor, padded_mode: bool = False
) -> Tensor:
    sizes = (tokens.size(0), tokens.dtype, _experts(indices))
    return _permute_grad_v2(grad, sorted_indices, *sizes, padded_mode)


@_op(f"moe_token_unpermute(Tensor permuted_tokens, Tensor sorted_indices, {_OPTIONS}) -> Tensor")
def _unpermute(
    permuted: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> Tensor:
    _refuse_padding("unpermute", padded_mode)
    slots = _rows_by_slot(permuted, sorted_indices)
    if probs is None:
        return slots
    fits = probs.dim() == 2 and probs.numel() == slots.size(0)
    _require(fits, "unpermute", f"probs [T, K] for {slots.size(0)} slots", list(probs.shape))
    weighted = _wide(slots).view(*probs.shape, slots.size(1)) * probs.unsqueeze(2)
    return weighted.sum(1).to(permuted.dtype)


@_op(
    f"_moe_token_unpermute(Tensor permuted_tokens, Tensor sorted_indices, {_OPTIONS}) "
    "-> (Tensor, Tensor)"
)
def _unpermute_and_save(permuted: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return _unpermute(permuted, *others), permuted.clone()


@_op(
    "moe_token_unpermute_grad_v2(Tensor grad_unpermuted_tokens, Tensor sorted_indices, "
    f"int permuted_tokens_size_0, ScalarType permuted_tokens_dtype, {_OPTIONS}, "
    "Tensor? permuted_tokens=None) -> (Tensor, Tensor)"
)
def _unpermute_grad_v2(
    grad: Tensor,
    sorted_indices: Tensor,
    rows: int,
    dtype: torch.dtype,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
    permuted: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    _refuse_padding("unpermute_grad", padded_mode)
    if probs is None:
        return _slots_by_row(grad, sorted_indices, rows).to(dtype), None
    _require(permuted is not None, "unpermute_grad_v2", "permuted_tokens beside probs", None)
    assert permuted is not None
    by_token = _wide(grad).unsqueeze(1)
    grad_slots = (by_token * probs.unsqueeze(2)).flatten(0, 1)
    slots = _rows_by_slot(permuted, sorted_indices).view(*probs.shape, permuted.size(1))
    grad_probs = (by_token * slots).sum(2).to(probs.dtype)
    return _slots_by_row(grad_slots, sorted_indices, rows).to(dtype), grad_probs


@_op(
    "moe_token_unpermute_grad(Tensor permuted_tokens, Tensor grad_unpermuted_tokens, "
    f"Tensor sorted_indices, {_OPTIONS}) -> (Tensor, Tensor)"
)
def _unpermute_grad(
    permuted: Tensor,
    grad: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor | None]:
    options = (probs, padded_mode, restore_shape)
    rows = permuted.size(0)
    return _unpermute_grad_v2(grad, sorted_indices, rows, permuted.dtype, *options, permuted)


@_op("moe_gather_rows(Tensor tokens, Tensor order) -> Tensor")
def _gather_rows(tokens: Tensor, order: Tensor) -> Tensor:
    return tokens.index_select(0, order // max(order.size(0) // max(tokens.size(0), 1), 1))


@_op("moe_sum_rows(Tensor rows, Tensor order, int token_count) -> Tensor")
def _sum_rows(rows: Tensor, order: Tensor, token_count: int) -> Tensor:
    by_visit = rows.index_select(0, order.argsort())
    if order.size(0) == token_count:
        return by_visit
    return torch.unflatten(_wide(by_visit), 0, (token_count, -1)).sum(1).to(rows.dtype)


def _save_for_permute(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    tokens, indices = inputs[:2]
    ctx.sizes = (tokens.size(0), tokens.dtype, _experts(indices))
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1])


def _permute_backward(ctx: Any, grad: Tensor | None, _: object) -> tuple[Tensor | None, ...]:
    if grad is not None:
        grad = _OPS.moe_token_permute_grad_v2(grad, *ctx.saved_tensors, *ctx.sizes)
    return grad, None, None, None


def _save_for_unpermute(ctx: Any, inputs: Sequence[Any], output: object) -> None:
    permuted, sorted_indices, probs = inputs[:3]
    ctx.sizes = (permuted.size(0), permuted.dtype)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(sorted_indices, probs, None if probs is None else permuted)


def _unpermute_backward(
    ctx: Any, grad: Tensor | None, grad_of_saved: Tensor | None = None
) -> tuple[Tensor | None, ...]:
    if grad is None:
        return grad_of_saved, None, None, None, None
    sorted_indices, probs, permuted = ctx.saved_tensors
    grad_rows, grad_probs = _OPS.moe_token_unpermute_grad_v2(
        grad, sorted_indices, *ctx.sizes, probs, permuted_tokens=permuted
    )
    if grad_of_saved is not None:
        grad_rows = grad_rows + grad_of_saved
    return grad_rows, None, grad_probs, None, None


for _name, _backward, _save in (
    ("moe_token_permute", _permute_backward, _save_for_permute),
    ("moe_token_unpermute", _unpermute_backward, _save_for_unpermute),
    ("_moe_token_unpermute", _unpermute_backward, _save_for_unpermute),
):
    torch.library.register_autograd(
        f"{NAMESPACE}::{_name}", _backward, setup_context=_save, lib=_LIBRARY
    )
