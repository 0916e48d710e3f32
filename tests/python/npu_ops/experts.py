"""Taking tokens to their experts and back."""

import math

import torch

import shardwise.torch.moe  # noqa: F401
from npu_ops.library import gradient_of, npu, stands_in_for

portable = torch.ops.shardwise

for _name in ("permute", "permute_grad", "permute_grad_v2", "unpermute"):
    stands_in_for(f"npu_moe_token_{_name}")(getattr(portable, f"moe_token_{_name}"))
stands_in_for("_npu_moe_token_unpermute")(portable._moe_token_unpermute)


def as_on_device(op):
    """The device refuses a size of 0, and leaves garbage in a row that no slot names."""

    def run(**arguments):
        of_rows, of_probs = op(**arguments)
        indices = arguments["sorted_indices"]
        if 0 in (of_rows.numel(), indices.numel()) or indices.dtype != torch.int32:
            raise RuntimeError("expected int32 indices, and no size of 0")
        rows = torch.arange(len(of_rows), device=indices.device)[:, None]
        is_written = (rows == indices).any(1, keepdim=True) & (rows < len(indices))
        return of_rows.where(is_written, math.nan), of_probs

    return run


for _name in ("moe_token_unpermute_grad", "moe_token_unpermute_grad_v2"):
    stands_in_for(f"npu_{_name}")(as_on_device(getattr(portable, _name)))


@gradient_of("npu_moe_token_permute")
def permute_gradient(call, results, grad, _):
    sizes = len(call.tokens), call.tokens.dtype, call.indices.numel() // len(call.tokens)
    return {"tokens": npu.npu_moe_token_permute_grad_v2(grad, results[1], *sizes)}


@gradient_of("npu_moe_token_unpermute")
def unpermute_gradient(call, _, grad):
    rows, indices = call.permuted_tokens, call.sorted_indices
    of_rows, of_probs = npu.npu_moe_token_unpermute_grad(rows, grad, indices, call.probs)
    return {"permuted_tokens": of_rows, "probs": of_probs}


@stands_in_for("npu_moe_init_routing")
def init_routing(x, row_idx, expert_idx, active_num):
    experts, order = expert_idx.flatten().sort(stable=True)
    slots = row_idx.flatten()[order]
    kept = min(len(x), active_num) * row_idx.size(1)
    return x[slots[:kept] % len(x)], slots.argsort().int(), experts


@stands_in_for("npu_moe_finalize_routing")
def finalize_routing(
    expanded_permuted_rows, expanded_src_to_dst_row, scales, bias, drop_pad_mode, k, **others
):
    rows, slots = expanded_permuted_rows.flatten(0, -2), expanded_src_to_dst_row
    k = k if scales is None else scales.size(1)
    tokens = len(slots) // k
    slots = slots.view(tokens, k) if drop_pad_mode in (2, 3) else slots.view(k, tokens).T
    terms = torch.cat([rows, rows.new_zeros(1, rows.size(1))])[slots]  # Row -1 is the zeros.
    terms = terms if bias is None else terms + bias[others["export_for_source_row"]]
    total = (terms if scales is None else terms * scales[..., None]).sum(1)
    return sum((others[skip] for skip in ("skip1", "skip2") if others[skip] is not None), total)
