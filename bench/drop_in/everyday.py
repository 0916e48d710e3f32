"""Everyday user code that must mean on DTensors what it means on plain tensors. See harness.py."""

import sys

import torch
import torch.nn.functional as F
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.experimental import local_map

from bench.drop_in.harness import Put, main, may_refuse, whole


def _float8(rows: int, columns: int) -> torch.Tensor:
    return torch.randint(-4, 5, (rows, columns)).to(torch.float8_e4m3fn)


def _still_split(tensor: torch.Tensor, *dims: int) -> torch.Tensor:
    """Raises if a split that costs nothing to keep was lost, which is no wrong value."""
    if isinstance(tensor, DTensor):
        assert tensor.placements == tuple(map(Shard, dims)), f"split lost: {tensor.placements}"
    return tensor


# ---- A reduction is read as a Python value.


def branch_on_any(put: Put) -> object:
    data = -torch.ones(8, 3)
    data[6, 1] = 2
    x = put(data, "S0")
    if (x > 0).any():
        x = x * 10
    return x


def loss_item(put: Put) -> object:
    logits, labels = put(torch.randn(8, 3), "S0"), put(torch.randint(3, (8,)), "S0")
    return F.cross_entropy(logits, labels).item()


def uneven_mean_item(put: Put) -> object:
    return put(torch.randn(7, 3), "S0").mean().item()


def max_item(put: Put) -> object:
    return put(torch.randn(8, 3), "S0").max().item()


# ---- Rows picked from a split table go on to code that takes no pending reduction.


def rand_like_picked_rows(put: Put) -> object:
    rows = put(torch.randn(64, 8), "S0").index_select(0, put(torch.tensor([3, 60, 17]), "R"))
    noise = whole(rows + torch.rand_like(rows)) - whole(rows)
    return rows, bool(((noise > -1e-5) & (noise < 1 + 1e-5)).all()), bool(noise.std() > 0.05)


def noise_into_picked_rows(put: Put) -> object:
    rows = put(torch.randn(64, 8), "S0").index_select(0, put(torch.tensor([3, 60, 17]), "R"))
    return whole(rows.clone().uniform_(1, 2)).floor()


def local_map_on_picked_rows(put: Put) -> object:
    rows = put(torch.randn(64, 4), "S0")[put(torch.tensor([3, 60, 17]), "R")]
    return local_map(torch.tanh, [Replicate()], ([Replicate()],))(rows)


# ---- The same bits as another dtype.


def bits_of_uneven_mean(put: Put) -> object:
    x = put(torch.randint(1, 9, (7, 4)) * 7.0, "S0")
    return (x.mean(0).view(torch.int32) + 128) // 256  # Without the bits that rounding may change.


def bits_of_product(put: Put) -> object:
    a, b = torch.randint(1, 5, (4, 8)).float(), torch.randint(1, 5, (8, 4)).float()
    return (put(a, "S1") @ put(b, "S0")).view(torch.int32)


def bytes_of_split_last_dim(put: Put) -> object:
    raw = put(torch.randn(3, 6), "S1").view(torch.uint8)
    return raw, raw[:, 5]


# ---- Views along the split dim.


@may_refuse
def random_init_of_slice(put: Put) -> object:
    weight = put(torch.zeros(12, 4), "S0")
    torch.nn.init.uniform_(weight[4:8], 1, 2)
    return whole(weight).floor()


@may_refuse
def write_split_piece(put: Put) -> object:
    fused = put(torch.randn(12, 4), "S0")
    _, key, _ = fused.split(4)
    fused.mul_(0.5)
    key.add_(1)
    return fused


@may_refuse
def read_split_piece_after_write(put: Put) -> object:
    fused = put(torch.randn(12, 4), "S0")
    first = fused.split(4)[0]
    fused.add_(1)
    return first * 2


@may_refuse
def cache_write_in_inference_mode(put: Put) -> object:
    with torch.inference_mode():
        cache = put(torch.zeros(2, 8, 4), "S1")
        cache[:, 3:5] = put(torch.randn(2, 2, 4), "R")
        return whole(cache)


@may_refuse
def data_slice_write(put: Put) -> object:
    table = torch.nn.Parameter(put(torch.randn(8, 4), "S0"))
    table[2:5].data[...] = put(torch.randn(3, 4), "R")
    return table.detach()


# ---- Shapes that depend on the data.


def mask_select(put: Put) -> object:
    x = put(torch.randn(8, 3), "S0")
    return x[x > 0]


# ---- Scaled float8 products.


def scaled_mm_per_rank_scales(put: Put) -> object:
    a, b = put(_float8(16, 64), "S1"), put(_float8(16, 64), "S1").t()
    scale_a, scale_b = put(torch.rand(16, 4), "S1"), put(torch.rand(4, 16), "S0")
    if isinstance(a, DTensor):
        return torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=torch.float32)
    # One device has no such call: a rank's scales hold for its quarter of the contraction.
    return (a.float() * scale_a.repeat_interleave(16, 1)) @ (
        b.float() * scale_b.repeat_interleave(16, 0)
    )


def scaled_mm_rowwise_scales(put: Put) -> object:
    a, b = put(_float8(64, 32), "S0"), put(_float8(64, 32), "S0").t()  # One of them must move.
    scale_a, scale_b = put(torch.rand(64, 1), "S0"), put(torch.rand(1, 64), "S1")
    return torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=torch.float32)


def scaled_mm_block_scales(put: Put) -> object:
    with torch.device("meta"):  # The CPU has no kernel for blocks. A rank has half of one.
        a, b = put(_float8(128, 512), "R"), put(_float8(256, 512), "S0").t()
        scale_a, scale_b = put(torch.ones(4, 128), "R").t(), put(torch.ones(2, 4), "R").t()
    return torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=torch.bfloat16).shape


# ---- Attention and what surrounds it.


def flash_attention_on_meta(put: Put) -> object:
    q = put(torch.empty(2, 4, 16, 8, dtype=torch.bfloat16, device="meta"), "S1")
    results = torch.ops.aten._scaled_dot_product_flash_attention(q, q, q)
    return _still_split(results[0], 1).shape, results[4], results[5]


def attention_dropout_keeps_batch(put: Put) -> object:
    q = put(torch.empty(4, 2, 32, 8, device="meta"), "S0")
    results = torch.ops.aten._scaled_dot_product_efficient_attention(q, q, q, None, True, 0.1)
    return _still_split(results[0], 0).shape


def fewer_kv_heads_than_ranks(put: Put) -> object:
    q = put(torch.randn(1, 8, 6, 4), "S1")
    k, v = put(torch.randn(1, 2, 6, 4), "R"), put(torch.randn(1, 2, 6, 4), "R")
    return _still_split(F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True), 1)


def einsum_in_inference_mode(put: Put) -> object:
    with torch.inference_mode():
        q, k = put(torch.randn(2, 4, 3, 5), "S1"), put(torch.randn(2, 4, 6, 5), "S1")
        return whole(_still_split(torch.einsum("bhqd,bhkd->bhqk", q, k), 1))


def rotary_as_complex(put: Put) -> object:
    x = put(torch.randn(2, 3, 4, 6), "S2")
    turn = put(torch.polar(torch.ones(3, 1, 3), torch.randn(3, 1, 3)), "R")
    turned = torch.view_as_real(torch.view_as_complex(x.view(2, 3, 4, 3, 2)) * turn).flatten(3)
    return _still_split(turned, 2)


def linear_on_split_sequence(put: Put) -> object:
    y = F.linear(put(torch.randn(2, 8, 4), "S1"), put(torch.randn(6, 4), "R"))
    return _still_split(y, 1)


def out_placed_otherwise(put: Put) -> object:
    out = put(torch.zeros(8, 4), "S1")
    torch.add(put(torch.randn(8, 4), "S0"), put(torch.randn(8, 4), "S0"), out=out)
    return out


if __name__ == "__main__":
    sys.exit(main("./dev bench everyday", globals()))
