"""The ops that ATen lacks, as formulas in PyTorch. They refuse shapes that do not fit."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError("the shapes do not fit")


def _gradients(function: Callable[..., Tensor], grad: Tensor, *inputs: Tensor) -> list[Tensor]:
    leaves = [tensor.requires_grad_() for tensor in inputs]
    return list(torch.autograd.grad(function(*leaves), leaves, grad))


def _reshape(x: Tensor, shape: list[int]) -> Tensor:
    """A 0 copies a dim, unless an empty tensor needs it."""
    copied = [n or x.size(dim) for dim, n in enumerate(shape)]
    return x.reshape(shape if x.numel() == 0 and min(copied, default=1) > 0 else copied)


def _swiglu(input: Tensor, dim: int) -> Tensor:
    gate, value = input.unflatten(dim, (2, input.size(dim) // 2)).unbind(dim % input.dim())
    return torch.mul(silu(gate), value)


def _rms_norm(input: Tensor, gamma: Tensor, epsilon: float) -> list[Tensor]:
    _require(input.shape[input.dim() - gamma.dim() :] == gamma.shape)
    rstd = (input.square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return [input * rstd * gamma, rstd]


def _rms_norm_backward(dy: Tensor, input: Tensor, gamma: Tensor, rstd: Tensor) -> list[Tensor]:
    kept = input.dim() - gamma.dim()
    _require(dy.shape == input.shape and input.shape[kept:] == gamma.shape)
    normalised = input * rstd.view(*input.shape[:kept], *[1] * gamma.dim())
    mean = (dy * gamma * normalised).mean(tuple(range(kept, input.dim())), keepdim=True)
    dx = rstd.view(mean.shape) * (dy * gamma - normalised * mean)
    return [dx, (dy * normalised).sum_to_size(gamma.shape)]


def _rotary_mul(
    input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str, rotate: Tensor | None = None
) -> Tensor:
    _require(r1.shape == r2.shape and r1.size(-1) == input.size(-1))
    if rotate is not None:
        _require(rotate.shape == (input.size(-1),) * 2)
        return input * r1.expand_as(input) + (input @ rotate) * r2
    half = input.size(-1) // 2
    pair_dim, pairs = (-2, (2, half)) if rotary_mode == "half" else (-1, (half, 2))
    first, second = input.unflatten(-1, pairs).unbind(pair_dim)
    rotated = torch.stack([-second, first], pair_dim).flatten(-2)
    return input * r1.expand_as(input) + rotated * r2


def _rows_by_slot(rows: Tensor, sorted_indices: Tensor) -> Tensor:
    padded = torch.cat([rows, rows.new_zeros(1, rows.size(1))])
    return padded[sorted_indices.long().clamp(max=rows.size(0))]


def _permute(tokens: Tensor, indices: Tensor, num_out_tokens: int | None, **_: Any) -> list[Tensor]:
    _require(indices.size(0) == tokens.size(0))
    order = indices.flatten().argsort(stable=True)
    experts = indices.size(1) if indices.dim() == 2 else 1
    return [tokens[order[: num_out_tokens or None] // experts], order.argsort().int()]


def _permute_grad(
    tokens: Tensor, grad_permuted_tokens: Tensor, indices: Tensor, sorted_indices: Tensor, **_: Any
) -> Tensor:
    experts = indices.size(1) if indices.dim() == 2 else 1
    _require(indices.size(0) == tokens.size(0))
    slots = _rows_by_slot(grad_permuted_tokens, sorted_indices)
    return slots.view(tokens.size(0), experts, tokens.size(1)).sum(1)


def _permute_grad_v2(grad_permuted_tokens: Tensor, sorted_indices: Tensor, **sizes: Any) -> Tensor:
    slots = _rows_by_slot(grad_permuted_tokens, sorted_indices)
    return torch.unflatten(slots, 0, (sizes["tokens_size_0"], sizes["num_topK"])).sum(1)


def _unpermute(
    permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None, **_: Any
) -> Tensor:
    slots = _rows_by_slot(permuted_tokens, sorted_indices)
    return slots if probs is None else (slots.unflatten(0, probs.shape) * probs[..., None]).sum(1)


def _unpermute_grad(
    permuted_tokens: Tensor | None,
    grad_unpermuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None,
    permuted_tokens_size_0: int | None = None,
    **_: Any,
) -> list[Tensor]:
    grad, rows = grad_unpermuted_tokens, permuted_tokens
    if rows is None:
        rows = grad.new_zeros(permuted_tokens_size_0 or 0, grad.size(1))
    _require(permuted_tokens_size_0 in (None, rows.size(0)))
    if probs is None:
        return _gradients(lambda x: _unpermute(x, sorted_indices, None), grad, rows)
    return _gradients(lambda x, weights: _unpermute(x, sorted_indices, weights), grad, rows, probs)


def unpermute_grad_on_device(sorted_indices: Tensor, **arguments: Any) -> list[Tensor]:
    """The NPU's kernel refuses empty inputs, skips rows past either bound, and zeroes nothing."""
    grad_rows, *grad_probs = _unpermute_grad(sorted_indices=sorted_indices, **arguments)
    _require(grad_rows.numel() > 0 and sorted_indices.numel() > 0)
    is_kept = sorted_indices < min(len(grad_rows), len(sorted_indices))
    written = torch.full_like(grad_rows, torch.nan)
    written[sorted_indices[is_kept]] = grad_rows[sorted_indices[is_kept]]
    return [written, *(grad * is_kept.view(grad.shape) for grad in grad_probs)]


def _combine(x: Tensor, combine_weights: Tensor, scatter_index: Tensor) -> Tensor:
    _require(combine_weights.shape == scatter_index.shape)
    return (x[scatter_index.long()] * combine_weights[..., None]).sum(1)


def _gather_rows(tokens: Tensor, order: Tensor) -> Tensor:
    _require(len(order) >= len(tokens) and len(order) % max(len(tokens), 1) == 0)
    return tokens.repeat_interleave(len(order) // max(len(tokens), 1), 0)[order.long()]


def _sum_rows(rows: Tensor, order: Tensor, token_count: int) -> Tensor:
    _require(len(rows) == len(order) >= token_count and len(order) % token_count == 0)
    by_visit = torch.zeros_like(rows).index_add(0, order.long(), rows)
    return torch.unflatten(by_visit, 0, (token_count, -1)).sum(1)


def _gating(x: Tensor, finished: Tensor | None, k: int) -> list[Tensor]:
    _require(k <= x.size(-1) and (finished is None or finished.shape == x.shape[:-1]))
    weights, experts = (t[..., :k] for t in x.softmax(-1).sort(descending=True, stable=True))
    if finished is not None:
        experts = experts.masked_fill(finished[..., None], x.size(-1))
    rows = torch.arange(experts.numel()).view(k, -1).T.reshape(experts.shape)
    return [weights, experts.int(), rows.int()]


def _adamw(
    param: Tensor, grad: Tensor, moment1: Tensor, moment2: Tensor, **a: Any
) -> list[Tensor | None]:
    largest, master, powers = a["moment2_max"], a["master_param"], [a["beta1_pow"], a["beta2_pow"]]
    _require(
        all(t is None or t.shape == param.shape for t in (grad, moment1, moment2, largest, master))
    )
    _require(
        all(t is None or t.numel() == 1 for t in (*powers, a["learning_rate"], a["skip_update"]))
    )
    if a["skip_update"] is not None and a["skip_update"].item():
        return [param, moment1, moment2, largest, *powers, master]
    rate = a["learning_rate"].item() * a["lr_ratio"]
    moment1 = a["beta1"] * moment1 + (1 - a["beta1"]) * grad
    divisor = moment2 = a["beta2"] * moment2 + (1 - a["beta2"]) * grad.square()
    if a["amsgrad"]:
        divisor = largest = torch.maximum(largest, moment2)
    value = (master if a["multi_precision"] else param) * (1 - a["with_decay"] * rate * a["coeff"])
    root = (1 - powers[1].view(())).sqrt()
    value = value - rate * root / (1 - powers[0].view(())) * moment1 / (
        divisor.sqrt() + a["epsilon"] * root
    )
    if not a["use_global_beta_pow"]:
        powers = [powers[0] * a["beta1"], powers[1] * a["beta2"]]
    return [value, moment1, moment2, largest, *powers, value if a["multi_precision"] else master]


FORMULAS: dict[str, Callable[..., Any]] = {
    "adamw": _adamw,
    "cast": lambda x, dtype: x.to(dtype),
    "reshape": _reshape,
    "swiglu": _swiglu,
    "swiglu_backward": lambda grad_output, input, dim: _gradients(
        lambda x: _swiglu(x, dim), grad_output, input
    ),
    "rms_norm": _rms_norm,
    "rms_norm_backward": _rms_norm_backward,
    "rotary_mul": _rotary_mul,
    "rotary_mul_backward": lambda grad, input, r1, r2, rotary_mode: _gradients(
        lambda *leaves: _rotary_mul(leaves[0], leaves[1], leaves[2], rotary_mode),
        grad,
        input,
        r1,
        r2,
    ),
    "moe_combine": _combine,
    "moe_gather_rows": _gather_rows,
    "moe_sum_rows": _sum_rows,
    "moe_gating_top_k_softmax": _gating,
    "moe_token_permute": _permute,
    "moe_token_permute_grad": _permute_grad,
    "moe_token_permute_grad_v2": _permute_grad_v2,
    "moe_token_unpermute": _unpermute,
    "_moe_token_unpermute": lambda **a: [_unpermute(**a), a["permuted_tokens"]],
    "moe_token_unpermute_grad": _unpermute_grad,
    "moe_token_unpermute_grad_v2": _unpermute_grad,
}
