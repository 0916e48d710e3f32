"""Matrix products: batched, grouped, and the two that communicate."""

import torch
import torch.distributed as dist
from torch.nn import functional

from npu_ops.layers import fast_gelu
from npu_ops.library import dtype_numbered, like_default, npu, stands_in_for, wide

ACTIVATIONS = {
    0: lambda x: x,
    1: functional.relu,
    2: lambda x: functional.gelu(x, approximate="tanh"),
    4: fast_gelu,
    5: functional.silu,
}
# The process group that each `hcom` names. One of a single rank needs no entry.
GROUPS = {}


@stands_in_for("npu_bmmV2")
def bmm(input, mat2, output_sizes):
    product = input @ mat2
    if output_sizes and product.dim() > 2 and list(output_sizes[-2:]) != list(product.shape[-2:]):
        raise RuntimeError("only batch dims are summed")
    return product.sum_to_size(output_sizes) if output_sizes else product


def scaled_product(input, x2, x1_scale, x2_scale, output_dtype, **_):
    if x1_scale is None and x2_scale is None:
        return input @ x2
    product = input.double() @ x2.double()
    for scale in (x1_scale, x2_scale):
        product = product if scale is None else product * scale
    return product.to(like_default(output_dtype or torch.bfloat16))


@stands_in_for("npu_all_gather_base_mm")
def all_gather_mm(input, x1_scale, hcom, world_size, bias, gather_output, **others):
    """Like the device's, it takes and gives one rank's pieces, and a bias must be zero."""

    def gathered(piece):
        pieces = [piece.clone() for _ in range(world_size)]
        if world_size > 1 and not piece.is_meta:
            dist.all_gather(pieces, piece.contiguous(), GROUPS[hcom])
        return torch.cat(pieces)

    input, x1_scale = gathered(input), None if x1_scale is None else gathered(x1_scale)
    product = scaled_product(input, x1_scale=x1_scale, **others)
    return product if bias is None else product + bias, input if gather_output else input[0, :0]


@stands_in_for("npu_mm_reduce_scatter_base")
def mm_reduce_scatter(hcom, world_size, bias, **others):
    product, rank = scaled_product(**others), 0
    if world_size > 1 and not product.is_meta:
        dist.all_reduce(product, group=GROUPS[hcom])
        rank = dist.get_rank(GROUPS[hcom])
    return product.chunk(world_size)[rank] + (0 if bias is None else bias)


def membership(group_list, list_type, rows):
    """[groups, rows]: whether the row is the group's."""
    numbers = None
    if list_type == 2:
        numbers, group_list = group_list.unbind(1)
    ends = group_list.cumsum(0) if list_type else group_list
    starts, positions = functional.pad(ends, (1, 0))[:-1], torch.arange(rows, device=ends.device)
    is_own = (starts[:, None] <= positions) & (positions < ends[:, None])
    return is_own if numbers is None else is_own[numbers.argsort()]


def products_by_depth(left, right, group_list, list_type):
    is_own = membership(group_list, list_type, len(right))
    return wide(left).where(is_own[:, None], 0) @ wide(right)


@stands_in_for("npu_grouped_matmul", "npu_grouped_matmul.List")
def grouped(x, weight, group_list, group_list_type, split_item, output_dtype, **options):
    dtype = dtype_numbered(output_dtype) if isinstance(output_dtype, int) else output_dtype
    activate = ACTIVATIONS[options["act_type"] or 0]
    if isinstance(group_list, list):
        group_list = torch.tensor(group_list, device=x[0].device)
    if options["group_type"] == 2:
        product = products_by_depth(x[0], weight[0], group_list, group_list_type)
        return [activate(product).to(dtype or x[0].dtype)]
    weights = weight[0] if weight[0].dim() == 3 else weight

    def product(i):
        def of(name, otherwise):
            numbers = options[name]
            return (numbers[0] if weight[0].dim() == 3 else numbers)[i] if numbers else otherwise

        matrix = (weights[i].double() + of("antiquant_offset", 0)) * of("antiquant_scale", 1)
        entry, scale, bias = i % len(x), of("scale", 1), of("bias", 0)
        if options["per_token_scale"]:
            scale = scale * options["per_token_scale"][entry][:, None]
        if torch.is_tensor(bias) and not bias.is_floating_point():
            bias = bias * scale
        scaled = x[entry].double() @ matrix * scale + bias + of("offset", 0)
        return activate(scaled).to(dtype or x[0].dtype)

    products = [product(i) for i in range(len(weights))]
    if group_list is None or len(x) > 1:
        return [torch.cat(products)] if split_item >= 2 else products
    is_own = membership(group_list, group_list_type, len(x[0]))
    if split_item < 2:
        return [rows[own] for rows, own in zip(products, is_own, strict=True)]
    return [torch.stack(products).where(is_own[..., None], 0).sum(0, dtype=products[0].dtype)]


@stands_in_for("npu_grouped_matmul_add_")
def grouped_add(input, x, weight, group_list, group_list_type, **_):
    return input.add_(products_by_depth(x.T, weight, group_list, group_list_type).view_as(input))


class _GroupedMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, ends):
        ctx.save_for_backward(x, weight, ends)
        return _one_product(x, weight, ends)

    @staticmethod
    def backward(ctx, grad):
        x, weight, ends = ctx.saved_tensors
        return _one_product(grad, weight.mT, ends), _one_product(x.T, grad, ends, 2), None


def _one_product(x, weight, ends, group_type=0):
    options = {"group_list": ends, "split_item": 2, "group_type": group_type}
    return npu.npu_grouped_matmul.default([x], [weight], **options)[0]


def grouped_matmul(x, weight, ends):
    """[M, K] by [G, K, N], with the gradients that the op itself lacks."""
    return _GroupedMatmul.apply(x, weight, ends)
