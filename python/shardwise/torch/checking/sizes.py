"""Calls like the sample, in which one size is another."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from shardwise.torch.checking.call import Call, map_leaves
from shardwise.torch.checking.draws import index_slots, is_distinct, is_sorted, names_a_dim

_SMALL = 4096  # Elements.


def sizes_of(call: Call) -> list[int]:
    """Those that can vary, largest first. Dims of one size are taken to belong together."""
    sizes = {size for tensor in call.tensors for size in tensor.shape if size > 1}
    return sorted(sizes | ({1} if _unit_dims(call) else set()), reverse=True)


def _unit_dims(call: Call) -> set[int]:
    """The dims of size 1 that do not broadcast: all tensors with the most dims have them."""
    ndim = max(tensor.ndim for tensor in call.tensors)
    shapes = [tensor.shape for tensor in call.tensors if tensor.ndim == ndim]
    return {dim for dim in range(ndim) if all(shape[dim] == 1 for shape in shapes)}


def changed_dims(before: Call, after: Call) -> set[tuple[int, int]]:
    """As pairs of a slot and a dim."""
    return {
        (slot, dim)
        for slot, (old, new) in enumerate(zip(before.tensors, after.tensors, strict=True))
        for dim in range(old.ndim)
        if old.shape[dim] != new.shape[dim]
    }


class Resizer:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._indices = index_slots(call)
        self.resized = functools.cache(self._resized)

    def near(self, old: int, count: int) -> Call | None:
        """With `count` in place of `old`, or else a multiple that the op takes."""
        units = itertools.islice((unit for unit in range(1, old + 1) if old % unit == 0), 5)
        return next(filter(None, (self.resized(old, count * unit) for unit in units)), None)

    def _resized(self, old: int, new: int) -> Call | None:
        if new == old:
            return self._call
        if old == 1 and new in sizes_of(self._call):
            return None  # The op might take it only because it then broadcasts.
        ndims = [getattr(result, "ndim", None) for result in self._call.results]
        for call in self._guesses(old, new):
            if call.is_accepted and all(
                getattr(result, "ndim", None) == ndim
                for result, ndim in zip(call.results, ndims, strict=False)
            ):
                return call
        return None

    def _guesses(self, old: int, new: int) -> Iterator[Call]:
        def equal(size: int) -> int:
            return new if size == old else size

        def multiples(size: int) -> int:
            return size // old * new if size > 0 and size % old == 0 else size

        def with_ends(size: int) -> int:
            return new + 1 if size == old + 1 else equal(size)

        tried = set()
        for resize in (equal, multiples, with_ends) if old > 1 else (equal,):
            shapes = self._shapes(old, resize)
            # A small number is more often a setting than a size.
            for scope in ("all", "lists", "none") if old > 3 else ("none", "lists", "all"):
                numbers = self._numbers(resize, scope)
                if (key := repr((shapes, numbers))) in tried:
                    continue
                tried.add(key)
                tensors = [self._tensor(slot, s, old, new) for slot, s in enumerate(shapes)]
                if not any(tensor is None for tensor in tensors):
                    yield self._call.with_tensors(tensors).changed(numbers)

    def _shapes(self, old: int, resize: Callable[[int], int]) -> list[list[int]]:
        tensors = self._call.tensors
        if old > 1:
            return [list(map(resize, tensor.shape)) for tensor in tensors]
        dim, ndim = min(_unit_dims(self._call)), max(tensor.ndim for tensor in tensors)
        return [
            [resize(size) if (d, t.ndim) == (dim, ndim) else size for d, size in enumerate(t.shape)]
            for t in tensors
        ]

    def _numbers(self, resize: Callable[[int], int], scope: str) -> dict[str, Any]:
        """The integer arguments that change, if they state sizes."""
        numbers = {}
        for name, value in self._call.given.items():
            is_in_scope = scope == "all" or (scope == "lists" and isinstance(value, list | tuple))
            if is_in_scope and "int" in self._call.parameters[name].type.lower():
                changed = map_leaves(lambda v: resize(v) if type(v) is int else v, value)
                if changed != value and not names_a_dim(name):
                    numbers[name] = changed
        return numbers

    def _tensor(self, slot: int, shape: list[int], old: int, new: int) -> Tensor | None:
        """The sample's values, cut or repeated. Indices keep what they have in common."""
        tensor = own = self._call.tensors[slot]
        for dim, size in enumerate(shape):
            if size != own.shape[dim]:
                tensor = tensor.index_select(dim, torch.arange(size) % own.shape[dim])
        if slot not in self._indices or own.numel() == 0:
            return tensor
        high, count = int(own.max()), tensor.numel()
        if is_distinct(own) and own.min() == 0 and high == own.numel() - 1 > 0:
            order = torch.arange(count).flip(0).roll(count // 3)
            return (torch.arange(count) if is_sorted(own) else order).view(shape).to(own.dtype)
        if is_sorted(own) and own.numel() > 1:  # They may be offsets, with the size as the last.
            tensor = own[torch.linspace(0, len(own) - 1, count).round().long()]
            tensor = tensor if count > 1 else own[-1:]
        if new < old or high == old:
            tensor = torch.where(tensor > 0, tensor.long() * new // old, tensor).to(own.dtype)
        if is_distinct(own) and not is_sorted(own) and not is_distinct(tensor):
            fits = count <= high + 1
            return torch.arange(count).flip(0).view(shape).to(own.dtype) if fits else None
        return tensor


def reduced(call: Call) -> Call:
    """A small call like a large one, as far as the op allows."""
    for old in sizes_of(call):
        if call.elements <= _SMALL:
            break
        taken, resizer = sizes_of(call), Resizer(call)
        counts = [c for c in (12, 8, 6, 10, 4, 14) if c not in taken and c < old] * (old in taken)
        options = (resizer.near(old, count) for count in counts)
        call = next((o for o in options if o and o.elements < call.elements), call)
    return call
