"""Norms, activations, the rotary embedding, casts, and ATen's ops under other names."""

import torch
from torch.nn import functional

from npu_ops.library import dtype_numbered, gradient_of, npu, stands_in_for, wide

aten = torch.ops.aten
# The formats that only the device knows, with how many numbers share a byte.
DEVICE_FORMATS = {285: 2, 290: 1, 296: 2, 297: 2}


def dims_of(gamma):
    return tuple(range(-gamma.dim(), 0))


@stands_in_for("npu_rms_norm")
def rms_norm(input, gamma, epsilon):
    rstd = (wide(input).square().mean(dims_of(gamma), keepdim=True) + epsilon).rsqrt()
    return (input * rstd * gamma).to(input.dtype), rstd


@stands_in_for("npu_add_rms_norm")
def add_rms_norm(x1, x2, gamma, epsilon):
    return *rms_norm(x1 + x2, gamma, epsilon), x1 + x2


@stands_in_for("npu_rms_norm_backward")
def rms_norm_backward(dy, input, gamma, rstd):
    normalised, scaled = input * rstd, wide(dy) * gamma
    projection = (scaled * normalised).mean(dims_of(gamma), keepdim=True)
    dx = rstd * (scaled - normalised * projection)
    return dx.to(input.dtype), (dy * normalised).sum_to_size(gamma.shape)


@gradient_of("npu_add_rms_norm")
def add_rms_norm_gradient(call, results, dy, _, of_sum):
    if dy is None:
        return {"x1": of_sum, "x2": of_sum}
    dx, dgamma = npu.npu_rms_norm_backward(dy, results[2], call.gamma, results[1])
    dx = dx if of_sum is None else dx + of_sum
    return {"x1": dx, "x2": dx, "gamma": dgamma}


@gradient_of("npu_rms_norm")
def rms_norm_gradient(call, results, dy, _):
    dx, dgamma = npu.npu_rms_norm_backward(dy, call.input, call.gamma, results[1])
    return {"input": dx, "gamma": dgamma}


@stands_in_for("npu_layer_norm_eval")
def layer_norm(**arguments):
    return functional.layer_norm(**arguments)


@stands_in_for("fast_gelu", "npu_fast_gelu")
def fast_gelu(input):
    return input * (1.702 * input).sigmoid()


@stands_in_for("npu_fast_gelu_backward")
def fast_gelu_backward(grad, input):
    return aten.silu_backward(grad, 1.702 * input)


@gradient_of("fast_gelu", "npu_fast_gelu")
def fast_gelu_gradient(call, _, grad):
    return {"input": npu.npu_fast_gelu_backward(grad, call.input)}


@stands_in_for("npu_swiglu")
def swiglu(input, dim):
    gate, value = input.tensor_split(2, dim)
    return functional.silu(gate) * value


@stands_in_for("npu_swiglu_backward")
def swiglu_backward(grad_output, input, dim):
    gate, value = input.tensor_split(2, dim)
    of_gate = aten.silu_backward(grad_output * value, gate)
    return torch.cat([of_gate, grad_output * functional.silu(gate)], dim)


@gradient_of("npu_swiglu")
def swiglu_gradient(call, _, grad):
    return {"input": npu.npu_swiglu_backward(grad, call.input, call.dim)}


def turned(x, mode):
    if mode == "half":
        first, second = x.tensor_split(2, -1)
        return torch.cat([-second, first], -1)
    return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


@stands_in_for("npu_rotary_mul")
def rotary_mul(input, r1, r2, rotary_mode, rotate):
    return input * r1 + (turned(input, rotary_mode) if rotate is None else input @ rotate) * r2


@stands_in_for("npu_rotary_mul_backward")
def rotary_mul_backward(grad, input, r1, r2, rotary_mode):
    of_angles = ((grad * x).sum_to_size(r1.shape) for x in (input, turned(input, rotary_mode)))
    return grad * r1 - turned(grad * r2, rotary_mode), *of_angles


@gradient_of("npu_rotary_mul")
def rotary_mul_gradient(call, _, grad):
    assert call.rotate is None, "it has no backward"
    gradients = npu.npu_rotary_mul_backward(grad, call.input, call.r1, call.r2, call.rotary_mode)
    return dict(zip(("input", "r1", "r2"), gradients, strict=True))


@stands_in_for("_npu_dtype_cast", "_npu_dtype_cast_backward", "npu_dtype_cast_backward")
def cast(dtype, input=None, grad=None, **_):
    return (grad if input is None else input).to(dtype, copy=True)


@stands_in_for("npu_dtype_cast")
def cast_by_number(input, dtype, input_dtype):
    """As in the engine, the device's own formats stand as integers of as many bits."""
    if DEVICE_FORMATS.get(input_dtype) == 2:
        input = torch.stack([input % 16, input // 16], -1).flatten(-2)
    if dtype not in DEVICE_FORMATS:
        return input.to(dtype_numbered(dtype), copy=True)
    codes = input.long().to(torch.uint8)
    return codes if DEVICE_FORMATS[dtype] == 1 else codes[..., ::2] % 16 + codes[..., 1::2] * 16


@stands_in_for("npu_transpose")
def transpose(input, perm, **_):
    return input.permute(perm).clone(memory_format=torch.contiguous_format)


@stands_in_for("npu_conv2d")
def conv2d(**arguments):
    return functional.conv2d(**arguments)


@stands_in_for("npu_conv2d_backward")
def conv2d_backward(**arguments):
    plain = {"transposed": False, "output_padding": [0, 0]}
    gradients = aten.convolution_backward(
        bias_sizes=[len(arguments["weight"])], **plain, **arguments
    )
    wanted = zip(gradients, arguments["output_mask"], strict=True)
    return tuple(gradient if is_wanted else None for gradient, is_wanted in wanted)


@stands_in_for("npu_gather_backward")
def gather_backward(grad, self_size, dim, index, sparse_grad):
    assert not sparse_grad
    return grad.new_zeros(self_size).scatter_add(dim, index, grad)


@stands_in_for("repeat_interleave_backward_int")
def repeat_interleave_backward(grad, input, repeats, dim):
    dim = 0 if dim is None else dim % grad.dim()
    runs = grad.unflatten(dim, (grad.size(dim) // repeats, repeats))
    return runs.sum(dim + 1).reshape(input.shape)
