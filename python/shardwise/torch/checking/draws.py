"""Data on which a wrong row goes wrong."""

import math
import re
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from shardwise.torch.checking.call import Call, leaves


class Drawer:
    """Draws values for the tensors of a call. A `kind` is a method that returns `count` of them.

    Most have few significant bits, so that the sums of a pending reduction are exact.
    """

    def __init__(self, call: Call, constants: Sequence[float], random: torch.Generator) -> None:
        self._call = call
        self._random = random
        named = [(n, v) for n in call.parameters for v in leaves(call.value(n))]
        numbers = [(name, value) for name, value in named if type(value) in (int, float)]
        own = [value for name, value in numbers if not names_a_dim(name)]
        self._scalars = [s for s in dict.fromkeys([*own, *constants]) if 0 < abs(s) < 1e30][:12]
        self._ignored = [value for name, value in numbers if re.search("ignor|pad.*_i", name)]

    def kinds(self) -> list[Callable[[int], Tensor]]:
        """The most telling come first."""
        return [
            self.distinct,
            self.rising,
            self.ties,
            self.one_high,
            self.at_scalars,
            self.fractions,
            self.one_zero,
            self.negative,
            self.above_one,
            self.one_low,
            self.tiny,
            self.large,
            self.huge,
            self.scalars_once,
            self.mostly_zero,
            self.not_finite,
        ]

    def _integers(self, low: int, high: int, count: int) -> Tensor:
        return torch.randint(low, high + 1, (count,), generator=self._random)

    def fractions(self, count: int) -> Tensor:
        """Distinct, and between 0 and 1. So one piece alone holds each extreme."""
        steps = 4 * torch.randperm(count, generator=self._random) + self._integers(1, 3, count)
        return steps.double() / 2.0 ** math.ceil(math.log2(4 * count))

    def distinct(self, count: int) -> Tensor:
        fractions = self.fractions(count)
        middle = fractions.median() if count > 1 else 0.5
        return (fractions - middle) * 8 + 1 / 16

    def rising(self, count: int) -> Tensor:
        return self.distinct(count).sort().values

    def ties(self, count: int) -> Tensor:
        return self._integers(-1, 2, count).double()

    def negative(self, count: int) -> Tensor:
        return -8 * self.fractions(count)

    def above_one(self, count: int) -> Tensor:
        return 1 + 8 * self.fractions(count)

    def tiny(self, count: int) -> Tensor:
        return self.distinct(count) * 2.0**-24

    def large(self, count: int) -> Tensor:
        return self.distinct(count) * 2.0**7

    def huge(self, count: int) -> Tensor:
        return self.distinct(count) * 2.0**32

    def one_high(self, count: int) -> Tensor:
        return _put(torch.zeros(count, dtype=torch.float64), -1, 1024)

    def one_zero(self, count: int) -> Tensor:
        return _put(torch.ones(count, dtype=torch.float64), -1, 0)

    def one_low(self, count: int) -> Tensor:
        return _put(self.fractions(count), 0, -1024)

    def mostly_zero(self, count: int) -> Tensor:
        return self.distinct(count) * (self._integers(0, 3, count) == 0)

    def not_finite(self, count: int) -> Tensor:
        return _put(_put(self.distinct(count), 0, math.inf), -1, math.nan)

    def at_scalars(self, count: int) -> Tensor:
        """The op's own numbers, and values on both sides of each."""
        scalars = torch.tensor(self._scalars or [1], dtype=torch.float64)
        factors = torch.tensor([1, 1, -1, 0.5, 2, -2, 15 / 16, 17 / 16], dtype=torch.float64)
        values = torch.outer(factors, scalars).flatten()
        order = torch.randperm(max(count, len(values)), generator=self._random)
        return values[order[:count] % len(values)]

    def scalars_once(self, count: int) -> Tensor:
        """The last few values reach the op's own numbers, and no other does."""
        scalars = self._scalars or [1]
        values = self.fractions(count) * 2.0 ** math.floor(math.log2(min(map(abs, scalars))) - 1)
        for index, value in enumerate([factor * s for factor in (1, 2) for s in scalars]):
            if index <= count // 3 and index < count:
                values[-1 - index] = value
        return values

    def draw(self, kind: Callable[[int], Tensor], slot: int, is_index: bool) -> Tensor:
        """In the sample's dtype, or in float64 for floats."""
        name, _, own = self._call.slots[slot]
        if own.numel() == 0:
            return own
        values = kind(own.numel()).view(own.shape)
        if own.dtype == torch.bool:
            return values > (0 if kind != self.fractions else 0.25)
        if is_index:
            return self._indices(own, values.nan_to_num(0, 0, 0), kind == self.at_scalars)
        if own.ndim and (re.search("sorted_seq|boundar", name) or self._is_a_scale(own)):
            values = values.sort().values
        if own.is_floating_point():
            return values
        limits = torch.iinfo(own.dtype)
        if kind in (self.distinct, self.rising, self.fractions):
            values = values * min(own.numel(), limits.max // 8)
        low, high = max(limits.min, -(2**20)), min(limits.max, 2**20)
        return values.nan_to_num(0).round().clamp(low, high).to(own.dtype)

    def _is_a_scale(self, own: Tensor) -> bool:
        """Whether it seems to be a sorted list that other values are looked up in."""
        is_small = 2 < own.numel() < max(tensor.numel() for tensor in self._call.tensors)
        return own.ndim == 1 and is_small and bool((own.diff() > 0).all())

    def _indices(self, own: Tensor, values: Tensor, with_ignored: bool) -> Tensor:
        """Indices within the sample's range. Offsets stay, and distinct ones stay distinct."""
        flat, values = own.flatten().long(), values.flatten()
        low, high = int(flat.min()), int(flat.max())
        if is_sorted(own) and low < high:
            return own
        if is_distinct(own):
            flat = flat.sort().values[values.argsort(stable=True).argsort()]
        else:
            if low == high:  # Such a sample gives no range, and these fit any dim.
                sizes = [size for tensor in self._call.tensors for size in tensor.shape]
                low, high = min(low, 0), max(high, min(sizes) - 1)
            spread = (values - values.min()) / (values.max() - values.min()).clamp_min(1e-30)
            flat = (low + spread * (high - low + 1)).long().clamp(low, high)
        if with_ignored and self._ignored and (self._ignored[0] >= 0 or own.dtype.is_signed):
            flat = _put(flat, 0, self._ignored[0])
        return flat.view(own.shape).to(own.dtype)


def _put(values: Tensor, index: int, value: float) -> Tensor:
    values[index] = value
    return values


def names_a_dim(name: str) -> bool:
    return bool(re.search(r"(^|_)(dims?|axis|axes)\d*($|_)", name))


def is_sorted(tensor: Tensor) -> bool:
    return tensor.ndim == 1 and bool((tensor[1:] >= tensor[:-1]).all())


def is_distinct(tensor: Tensor) -> bool:
    return len(tensor.unique()) == tensor.numel()


def index_slots(call: Call) -> set[int]:
    """The integer tensors that may be indices, since the op takes no floats for them."""
    integers = {
        slot
        for slot, tensor in enumerate(call.tensors)
        if not (tensor.is_floating_point() or tensor.dtype == torch.bool)
    }

    def takes_floats(slots: set[int]) -> bool:
        tensors = [t.double() if slot in slots else t for slot, t in enumerate(call.tensors)]
        return call.with_tensors(tensors).is_accepted

    if not integers or torch.Tag.pointwise in call.op.tags or takes_floats(integers):
        return set()
    return {slot for slot in integers if not takes_floats({slot})}
