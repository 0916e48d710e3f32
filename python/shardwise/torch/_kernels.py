"""Ops on pieces that are not to be called as they are."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from shardwise.torch._hooks.ops import Op

_aten = torch.ops.aten

# The methods of these two names want the device's driver, even for a fake tensor.
copy_ = _aten.copy_.default


def contiguous(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_contiguous() else tensor.clone(memory_format=torch.contiguous_format)


def kernel_of(op: Op, may_copy: bool) -> Callable[..., Any]:
    """The op, or what first gives a piece the strides that its kernel needs. `may_copy` says that
    no result need be a view."""
    if op is _aten._unsafe_view.default or (op is _aten.view.default and may_copy):
        return _reshape
    if op.overloadpacket is _aten._scaled_mm:
        return lambda self, mat2, *args, **kwargs: op(
            self if self.stride(1) == 1 else contiguous(self),
            mat2 if mat2.stride(0) == 1 else contiguous(mat2.t()).t(),
            *args,
            **kwargs,
        )
    return op


def _reshape(self: Tensor, size: list[int]) -> Tensor:
    return self.reshape(size)
