"""CPU computations for the ops that PyTorch cannot run at float64 on a CPU.

Each takes its op's arguments by name and returns the op's first results. NaN marks an element that
PyTorch leaves undefined, and None a result that is not compared by value.
"""

import functools
import math

import torch


def grouped_mm(self, mat2, offs, **_):
    if offs is None:
        return [self @ mat2]
    ends = offs.tolist()
    groups = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    if self.dim() == mat2.dim():
        return [torch.stack([self[:, group] @ mat2[group] for group in groups])]
    result = self.new_full((self.shape[-2], mat2.shape[-1]), math.nan)
    for expert, group in enumerate(groups):
        if self.dim() == 2:
            result[group] = self[group] @ mat2[expert]
        else:
            result[:, group] = self[expert] @ mat2[:, group]
    return [result]


def matmul_backward(grad, self, other, mask):
    gradients = torch.autograd.functional.vjp(torch.matmul, (self, other), grad)[1]
    return [gradient if wanted else None for gradient, wanted in zip(gradients, mask, strict=True)]


def times_scales(lines, scales):
    """`scales` has a row for each line or each 128 of them, unless it is flat and in tiles."""
    count, depth = lines.shape
    if scales.numel() == 1:
        return lines * scales.reshape(())
    if scales.dim() == 1:
        tiles = scales.view(-1, math.ceil(depth / 128), 32, 4, 4)
        scales, width = tiles.permute(0, 3, 2, 1, 4).flatten(0, 2).flatten(1), 32
    else:
        is_blocked = scales.size(1) == math.ceil(depth / 128)
        width = 128 if is_blocked else depth // scales.size(1)
        scales = scales if len(scales) == count else scales.repeat_interleave(128, 0)
    return lines * scales.repeat_interleave(width, 1)[:count, :depth]


def scaled_mm(self, mat2, scale_a, scale_b, bias, **_):
    product = times_scales(self, scale_a) @ times_scales(mat2.t(), scale_b.t()).t()
    return [product + (0 if bias is None else bias)]


def batch_norm(**arguments):
    """The arguments are those of native_batch_norm, under other names."""
    return list(torch.native_batch_norm(*arguments.values()))


def batch_norm_backward(input, grad_output, weight, save_mean, save_var, epsilon, **_):
    saved = (None, None, save_mean, save_var, True, epsilon, [True] * 3)
    return torch.ops.aten.native_batch_norm_backward(grad_output, input, weight, *saved)


def rms_norm_backward(grad_out, input, normalized_shape, rstd, weight, output_mask):
    """By autograd, with each row's epsilon chosen so that the forward pass gives `rstd`."""
    dims = tuple(range(-len(normalized_shape), 0))
    x = input.requires_grad_()
    gamma = (x.new_ones(normalized_shape) if weight is None else weight).requires_grad_()
    mean_square = x.square().mean(dims, keepdim=True)
    epsilon = rstd.reshape(mean_square.shape) ** -2 - mean_square.detach()
    return torch.autograd.grad(x * (mean_square + epsilon).rsqrt() * gamma, (x, gamma), grad_out)


def per_query_head(tensor, query):
    return tensor.repeat_interleave(query.shape[1] // tensor.shape[1], dim=1)


def scores(query, key, is_causal, scale, attn_bias=None, *, from_last_key, **_):
    """`from_last_key` lines the causal mask up with the last key, as FlashAttention does."""
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    result = query @ per_query_head(key, query).mT * scale + (0 if attn_bias is None else attn_bias)
    if not is_causal:
        return result
    queries, keys = result.shape[-2:]
    is_visible = torch.ones(queries, keys, dtype=torch.bool).tril(from_last_key * (keys - queries))
    return result.masked_fill(~is_visible, -math.inf)


def attention(value, dropout_p, compute_log_sumexp=True, *, padded_to=1, **arguments):
    logits = scores(**arguments)
    output = logits.softmax(-1) @ per_query_head(value, arguments["query"])
    padding = (0, -logits.shape[-2] % padded_to)
    # As in ATen's CPU kernel, a query that sees no key has 0.
    totals = logits.logsumexp(-1).masked_fill(logits.isneginf().all(-1), 0)
    logsumexp = torch.nn.functional.pad(totals, padding, value=math.nan)
    return [None if dropout_p else output, logsumexp if compute_log_sumexp else None]


def attention_backward(value, out, logsumexp, dropout_p, **arguments):
    """By autograd, of a loss in which the given `out` and `logsumexp` stand for the forward's."""
    if dropout_p:
        return []
    grad = arguments["grad_out" if "grad_out" in arguments else "grad_out_"]
    query, key, bias = arguments["query"], arguments["key"], arguments.get("attn_bias")
    leaves = [leaf.requires_grad_() for leaf in (query, key, value, bias) if leaf is not None]
    logsumexp = logsumexp.flatten(2)[..., : query.shape[-2], None]
    weights = (scores(**arguments) - logsumexp).exp()
    centred = weights @ per_query_head(value, query) - weights.sum(-1, keepdim=True) * out
    return torch.autograd.grad(centred, leaves, grad)


def attention_ops(kernel, from_last_key=False, padded_to=1):
    name = f"_scaled_dot_product_{kernel}_attention"
    return {
        name: functools.partial(attention, from_last_key=from_last_key, padded_to=padded_to),
        f"{name}_backward": functools.partial(attention_backward, from_last_key=from_last_key),
    }


# Their shapes and dtypes come from the meta device.
GPU_ONLY = {
    "_fused_rms_norm_backward": rms_norm_backward,
    **dict.fromkeys(("cudnn_batch_norm", "miopen_batch_norm"), batch_norm),
    **dict.fromkeys(
        ("cudnn_batch_norm_backward", "miopen_batch_norm_backward"), batch_norm_backward
    ),
    **attention_ops("flash", from_last_key=True),
    **attention_ops("efficient", padded_to=32),
    **attention_ops("cudnn"),
}

# Not even the meta device has one, so shapes and dtypes come from here too.
WITHOUT_KERNEL = {"matmul_backward": matmul_backward}

EQUIVALENTS = {**GPU_ONLY, **WITHOUT_KERNEL, "_grouped_mm": grouped_mm, "_scaled_mm": scaled_mm}
