"""Collectives on flat tensors of any dtype. Back ends know few, and their maximum drops a NaN."""

from collections.abc import Callable

import torch
from torch import Tensor

from shardwise.torch._hooks.groups import Group
from shardwise.torch._kernels import copy_

_INTEGERS = (torch.uint8, torch.int8, torch.int32, torch.int64)
# What gloo and NCCL both send and add.
NATIVE = frozenset((*_INTEGERS, torch.float16, torch.bfloat16, torch.float32, torch.float64))
_SAME_WIDTH = {torch.float32: torch.int32, torch.float64: torch.int64}
_LOCALLY: dict[str, Callable[..., Tensor]] = {
    "sum": torch.sum,
    "product": torch.prod,
    "max": torch.amax,
    "min": torch.amin,
}


def all_gather(group: Group, own: Tensor) -> Tensor:
    if own.dtype in NATIVE:
        return group.all_gather(own)
    return _viewed(group.all_gather(_viewed(own, torch.uint8)), own.dtype)


def all_to_all(group: Group, messages: Tensor, sent: list[int], received: list[int]) -> Tensor:
    if messages.dtype in NATIVE:
        return group.all_to_all(messages, sent, received)
    sent, received = ([n * messages.element_size() for n in sizes] for sizes in (sent, received))
    arrived = group.all_to_all(_viewed(messages, torch.uint8), sent, received)
    return _viewed(arrived, messages.dtype)


def reduce(group: Group, terms: Tensor, reduction: str, scatter: bool) -> Tensor:
    """An all_reduce or, with `scatter`, a reduce_scatter."""
    dtype, run = terms.dtype, group.reduce_scatter if scatter else group.all_reduce
    if dtype in _INTEGERS or (dtype in NATIVE and reduction in ("sum", "product")):
        return run(terms, reduction)
    if dtype is torch.bool:
        return run(terms.to(torch.uint8), "max" if reduction in ("sum", "max") else "min").bool()
    if dtype.is_complex and reduction == "sum":
        return _viewed(run(_viewed(terms, dtype.to_real()), reduction), dtype)
    if dtype in _SAME_WIDTH:
        limits = torch.iinfo(_SAME_WIDTH[dtype])
        winner = limits.max if reduction == "max" else limits.min  # Both flip back to a NaN.
        keys = _flipped(terms.view(_SAME_WIDTH[dtype])).masked_fill(terms.isnan(), winner)
        return _flipped(run(keys, reduction)).view(dtype)
    return _reduce_by_hand(group, terms, reduction, scatter)


def _flipped(bits: Tensor) -> Tensor:
    """Floats' bits as integers that are ordered as the floats are, or those as the bits again."""
    return torch.where(bits < 0, bits ^ torch.iinfo(bits.dtype).max, bits)


def _reduce_by_hand(group: Group, terms: Tensor, reduction: str, scatter: bool) -> Tensor:
    """Each rank reduces a share, so that about as much is sent as by the back end's ring."""
    share, longer = divmod(terms.numel(), group.size)
    shares = [share + (index < longer) for index in range(group.size)]
    own = [shares[group.index]] * group.size
    arrived = all_to_all(group, terms, shares, own).view(group.size, own[0])
    if not terms.is_complex():
        arrived = arrived.float() if terms.is_floating_point() else arrived.long()
    reduced = _LOCALLY[reduction](arrived, 0).to(terms.dtype)
    return reduced if scatter else all_to_all(group, reduced.repeat(group.size), own, shares)


def _viewed(flat: Tensor, dtype: torch.dtype) -> Tensor:
    if not flat.numel():
        return flat.new_empty(0, dtype=dtype)
    if flat.stride(0) != 1:
        flat = copy_(flat.new_empty(flat.shape), flat)
    return flat.view(dtype)
