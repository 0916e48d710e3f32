"""Fused attention. Inside, every tensor is [batch, head, position, feature]."""

import math

import torch

from npu_ops.library import gradient_of, npu, stands_in_for, wide

COPIES = 8


def to_heads(tensor, layout, heads):
    if layout.endswith("H"):
        tensor, layout = tensor.unflatten(-1, (heads, -1)), layout.replace("H", "ND")
    if layout == "TND":
        tensor, layout = tensor[None], "BSND"
    return wide(tensor.permute([layout.index(letter) for letter in "BNSD"]))


def from_heads(tensor, layout):
    if layout == "TND":
        return tensor[0].transpose(0, 1).contiguous()
    ordered = tensor.permute(["BNSD".index(letter) for letter in layout.replace("H", "ND")])
    return (ordered.flatten(-2) if layout.endswith("H") else ordered).contiguous()


def places(ends, count, device):
    """For each position: its sequence, its place in that, and the sequence's length."""
    ends = torch.as_tensor([count] if ends is None else ends, device=device)
    bounds = torch.cat([ends.new_zeros(1), ends, ends.new_full((1,), count)])
    positions = torch.arange(count, device=device)
    sequence = (positions[:, None] >= ends).sum(1)
    return sequence, positions - bounds[sequence], bounds[sequence + 1] - bounds[sequence]


class Scores:
    def __init__(self, query, key, value, head_num, input_layout, scale, pse, sink, **options):
        self.layout = input_layout
        self.q = to_heads(query, input_layout, head_num)
        key_heads = key.size(-1) // self.q.size(-1)  # Only layouts with H need it.
        self.k, self.v = (to_heads(tensor, input_layout, key_heads) for tensor in (key, value))
        self.group = head_num // self.k.size(1)
        self.k, self.v = (tensor.repeat_interleave(self.group, 1) for tensor in (self.k, self.v))
        scores = scale * (self.q @ self.k.mT + (0 if pse is None else pse))
        self.scores = scores.masked_fill(~self.visible(**options), -math.inf)
        self.sink = scores.new_full((1,), -math.inf) if sink is None else sink.view(-1, 1, 1)

    def visible(self, atten_mask, sparse_mode, pre_tockens, next_tockens, prefix, **options):
        is_packed, device = self.layout == "TND", self.q.device
        ends = [options[f"actual_seq_{side}len"] if is_packed else None for side in ("q", "kv")]
        sequence, row, rows = (t[:, None] for t in places(ends[0], self.q.size(2), device))
        of_key, column, columns = places(ends[1], self.k.size(2), device)
        visible = sequence == of_key
        if atten_mask is None:
            return visible
        if sparse_mode in (0, 1, 5):
            mask = atten_mask[row, column] if is_packed else atten_mask
            visible = visible & (mask == 0)
        first, last = column - row, column - row - (columns - rows)
        window, band = ((-pre_tockens <= d) & (d <= next_tockens) for d in (first, last))
        if sparse_mode in (5, 6):
            lengths = torch.tensor(prefix, device=device)
            lengths = lengths[sequence] if is_packed else lengths.view(-1, 1, 1, 1)
            return visible & ((last <= 0) | (column < lengths))
        is_last = sequence == (0 if ends[0] is None else len(ends[0]) - 1)
        patterns = {0: window, 1: True, 2: first <= 0, 3: last <= 0, 4: band}
        patterns |= {7: band.where(is_last, last <= 0), 8: band.where(sequence == 0, first <= 0)}
        return visible & patterns[sparse_mode]

    def statistics(self):
        """A query that sees nothing has 0 and 1."""
        top = self.scores.amax(-1, keepdim=True).maximum(self.sink)
        is_blind = top.isneginf()
        top = top.masked_fill(is_blind, 0)
        total = (self.scores - top).exp().sum(-1, keepdim=True) + (self.sink - top).exp()
        return top, total.masked_fill(is_blind, 1)

    def kept(self, keep_prob, seed):
        if keep_prob == 1 or self.q.is_meta:
            return 1
        generator = torch.Generator().manual_seed(int(seed))
        return (torch.rand(self.scores.shape, generator=generator) < keep_prob) / keep_prob

    def saved(self, statistic):
        copies = statistic.expand(*statistic.shape[:-1], COPIES)
        return from_heads(copies, "TND" if self.layout == "TND" else "BNSD")

    def loaded(self, statistic):
        return to_heads(statistic, "TND" if self.layout == "TND" else "BNSD", None)[..., :1]


@stands_in_for("npu_fusion_attention")
def attention(keep_prob, **arguments):
    s, query = Scores(**arguments), arguments["query"]
    seed = 0 if keep_prob == 1 or query.is_meta else int(torch.randint(1, 1 << 31, ()))
    top, total = s.statistics()
    out = from_heads(((s.scores - top).exp() / total * s.kept(keep_prob, seed)) @ s.v, s.layout)
    unused = query.new_empty(0)
    return out.to(query.dtype), s.saved(top), s.saved(total), unused, seed, 0, s.scores.numel()


@stands_in_for("npu_fusion_attention_v3")
def attention_v3(**arguments):
    *tensors, seed, offset, _ = attention(**arguments)
    return *tensors, *(torch.tensor([n], device=tensors[0].device) for n in (seed, offset))


@stands_in_for("npu_fusion_attention_grad", "npu_fusion_attention_grad_v3")
def attention_grad(dy, softmax_max, softmax_sum, attention_in, scale_value, seed, **arguments):
    s, heads = Scores(scale=scale_value, **arguments), arguments["head_num"]
    is_saved = softmax_max is not None and softmax_sum is not None
    top, total = map(s.loaded, (softmax_max, softmax_sum)) if is_saved else s.statistics()
    kept = s.kept(arguments["keep_prob"], 0 if seed is None else seed)
    weights, dy = (s.scores - top).exp() / total, to_heads(dy, s.layout, heads)
    out = (
        (weights * kept) @ s.v if attention_in is None else to_heads(attention_in, s.layout, heads)
    )
    expected = (dy * out).sum(-1, keepdim=True)
    slopes = scale_value * weights * (dy @ s.v.mT * kept - expected)
    of_keys = slopes.mT @ s.q, (weights * kept).mT @ dy
    gradients = slopes @ s.k, *(g.unflatten(1, (-1, s.group)).sum(2) for g in of_keys)
    pse, dtype = arguments["pse"], arguments["query"].dtype
    of_sink = -((s.sink - top).exp() / total * expected).sum((0, 2, 3))
    return (
        *(from_heads(gradient, s.layout).to(dtype) for gradient in gradients),
        None if pse is None else slopes.sum_to_size(pse.shape).to(pse.dtype),
        of_sink.new_empty(0) if arguments["sink"] is None else of_sink,
    )


@gradient_of("npu_fusion_attention", "npu_fusion_attention_v3")
def attention_backward(call, results, dy, *_):
    out, top, total, unused, *state = results
    op = npu.npu_fusion_attention_grad if len(state) == 3 else npu.npu_fusion_attention_grad_v3
    options = {name: value for name, value in vars(call).items() if name != "dropout_mask"}
    options |= dict(zip(("seed", "offset", "numels"), state, strict=False))
    options |= {"softmax_max": top, "softmax_sum": total, "softmax_in": unused}
    gradients = op(dy=dy, attention_in=out, scale_value=options.pop("scale"), **options)
    named = zip(("query", "key", "value", "pse", "sink"), gradients, strict=True)
    return {name: gradient for name, gradient in named if options[name] is not None}
