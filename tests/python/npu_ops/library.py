"""Defines the ops, and gives a stand-in and a gradient their arguments by name."""

from pathlib import Path
from types import SimpleNamespace

import torch

_LIST = Path(__file__).parents[3] / "testdata/coverage/torch_npu_ops.txt"
# By full name, with the ATen ops that torch_npu has rules for.
SCHEMAS = dict(line.split("\t") for line in _LIST.read_text().splitlines())

_LIBRARY = torch.library.Library("npu", "FRAGMENT")
for _schema in SCHEMAS.values():
    if _schema.startswith("npu::"):
        _LIBRARY.define(_schema.removeprefix("npu::"))

npu = torch.ops.npu


def _arguments(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(npu, packet), overload or "default")._schema.arguments


def _by_name(arguments, args, kwargs):
    given = dict(zip((a.name for a in arguments), args, strict=False), **kwargs)
    return {a.name: given.get(a.name, a.default_value) for a in arguments}


def stands_in_for(*names):
    """The function gets every argument by name."""

    def register(function):
        for name in names:
            arguments = _arguments(name)

            def kernel(*args, _arguments=arguments, **kwargs):
                return function(**_by_name(_arguments, args, kwargs))

            _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
        return function

    return register


def gradient_of(*names):
    """The function gets the arguments as attributes, the results and their gradients, and gives
    gradients by argument."""

    def register(function):
        for name in names:
            arguments = _arguments(name)

            def save(ctx, inputs, output, arguments=arguments):
                ctx.set_materialize_grads(False)
                ctx.call = SimpleNamespace(**_by_name(arguments, inputs, {}))
                ctx.results = output

            def backward(ctx, *grads, arguments=arguments):
                used = any(grad is not None for grad in grads)
                gradients = function(ctx.call, ctx.results, *grads) if used else {}
                return tuple(gradients.get(a.name) for a in arguments)

            torch.library.register_autograd(
                f"npu::{name}", backward, setup_context=save, lib=_LIBRARY
            )
        return function

    return register


def wide(tensor):
    """Sums are taken in at least float32."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def dtype_numbered(number):
    """Of PyTorch's ScalarTypes. While float64 is the default, every float is that."""
    integers = {0: torch.uint8, 1: torch.int8, 2: torch.int16, 3: torch.int32, 4: torch.int64}
    floats = {5: torch.float16, 6: torch.float32, 7: torch.float64, 15: torch.bfloat16}
    return like_default({**integers, **floats, 11: torch.bool}[number])


def like_default(dtype):
    is_exact = dtype.is_floating_point and torch.get_default_dtype() == torch.float64
    return torch.float64 if is_exact else dtype
