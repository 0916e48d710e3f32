"""Cutting a step's boxes out of a tensor into flat messages, and joining them again."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from shardwise.torch._kernels import contiguous, copy_


class Box(NamedTuple):
    offsets: tuple[int, ...]
    shape: tuple[int, ...]

    def within(self, tensor: Tensor) -> Tensor:
        for dim, (offset, size) in enumerate(zip(self.offsets, self.shape, strict=True)):
            if size != tensor.size(dim):
                tensor = tensor.narrow(dim, offset, size)
        return tensor


class Messages:
    """The boxes for each peer, laid end to end. With `block`, each peer's are padded to that."""

    def __init__(self, boxes: Sequence[Sequence[Box]], block: int | None = None) -> None:
        self._boxes = boxes
        self._filled = [sum(math.prod(box.shape) for box in own) for own in boxes]
        self.sizes = self._filled if block is None else [block] * len(boxes)
        self._tiling = _tiling(boxes) if self.sizes == self._filled else None

    def pack(self, tensor: Tensor) -> Tensor:
        """It may share the tensor's memory."""
        if self._tiling is not None and tensor.shape == self._tiling.whole:
            return contiguous(self._tiles(tensor, self._tiling.dim)).view(-1)
        parts = [tensor.new_empty(0)]
        for own, size, filled in zip(self._boxes, self.sizes, self._filled, strict=True):
            parts += [box.within(tensor).reshape(-1) for box in own]
            if size > filled:
                parts.append(tensor.new_zeros(size - filled))
        return torch.cat(parts)

    def stage(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """As `pack`, but with one copy and no fewer, into new memory of this dtype."""
        make = tensor.new_empty if self.sizes == self._filled else tensor.new_zeros
        flat = make(sum(self.sizes), dtype=dtype)
        if self._tiling is not None and tensor.shape == self._tiling.whole:
            tiles = self._tiles(tensor, self._tiling.dim)
            copy_(flat.view(tiles.shape), tiles)
            return flat
        for box, message in self._parts_of(flat):
            copy_(message, box.within(tensor))
        return flat

    def unpack(self, flat: Tensor, shape: tuple[int, ...]) -> Tensor:
        """A contiguous tensor, which may share the memory of `flat`."""
        if self._tiling is not None and shape == self._tiling.whole:
            if self._tiling.dim == 0:
                return flat.view(shape)
            blocks = flat.view(len(self._boxes), *self._boxes[0][0].shape)
            return contiguous(blocks.movedim(0, self._tiling.dim)).view(shape)
        is_covered = sum(self._filled) == math.prod(shape)
        tensor = flat.new_empty(shape) if is_covered else flat.new_zeros(shape)
        for box, message in self._parts_of(flat):
            copy_(box.within(tensor), message)
        return tensor

    def _tiles(self, tensor: Tensor, dim: int) -> Tensor:
        return tensor.unflatten(dim, (len(self._boxes), -1)).movedim(dim, 0) if dim else tensor

    def _parts_of(self, flat: Tensor) -> Iterator[tuple[Box, Tensor]]:
        start = 0
        for own, size, filled in zip(self._boxes, self.sizes, self._filled, strict=True):
            for box in own:
                count = math.prod(box.shape)
                yield box, flat.narrow(0, start, count).view(box.shape)
                start += count
            start += size - filled


class _Tiling(NamedTuple):
    dim: int
    whole: tuple[int, ...]


def _tiling(boxes: Sequence[Sequence[Box]]) -> _Tiling | None:
    """The usual case, which takes one copy at most: a box each, alike and in a row along a dim."""
    if any(len(own) != 1 for own in boxes):
        return None
    shape = boxes[0][0].shape
    if not shape and len(boxes) == 1:
        return _Tiling(0, ())
    for dim, size in enumerate(shape):
        before, after = (0,) * dim, (0,) * (len(shape) - dim - 1)
        if all(own[0] == ((*before, i * size, *after), shape) for i, own in enumerate(boxes)):
            return _Tiling(dim, (*shape[:dim], size * len(boxes), *shape[dim + 1 :]))
    return None
