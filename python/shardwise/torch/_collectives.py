"""The steps of a reshard that need no plan: slices, and collectives on even pieces.

DTensor plans, pads and wraps each step anew, which takes longer than a small collective does.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Partial, Placement, Shard

from shardwise.torch._hooks import COLLECTIVES, has_flattened_axes
from shardwise.torch._values import Layout

type Stage = Callable[[torch.Tensor], torch.Tensor]


def cuts(mesh: DeviceMesh, source: Layout, target: Layout) -> list[Stage] | None:
    """The slices between two layouts, if those are all it takes."""
    stages = []
    for axis, (old, new) in enumerate(zip(source, target, strict=True)):
        if old != new:
            if not old.is_replicate() or not isinstance(new, Shard) or new in source[axis:]:
                return None
            stages.append(_cut_along(mesh, axis, new.dim))
    return stages


def collectives(
    mesh: DeviceMesh, shape: Sequence[int], source: Layout, target: Layout
) -> list[Stage] | None:
    """The stages between two even layouts, if one for each axis that changes is all it takes."""
    axes = [axis for axis in range(mesh.ndim) if source[axis] != target[axis]]
    if mesh.get_coordinate() is None or 0 in shape or 1 in map(mesh.size, axes):
        return None
    # On flattened axes DTensor needs fewer collectives.
    if len(axes) > 1 and has_flattened_axes(mesh):
        return None
    # What shrinks the piece goes first, so that the rest sends less.
    axes.sort(key=lambda axis: source[axis].is_shard() - target[axis].is_shard())
    stages = []
    while axes:
        for axis in axes:
            after = (*source[:axis], target[axis], *source[axis + 1 :])
            if _is_plain(mesh, shape, axis, source) and _is_plain(mesh, shape, axis, after):
                break
        else:
            return None
        stages.append(_stage(mesh, axis, source[axis], target[axis]))
        axes.remove(axis)
        source = after
    return stages


def _stage(mesh: DeviceMesh, axis: int, old: Placement, new: Placement) -> Stage:
    """`new` is a split or whole."""
    group = _Group(mesh.get_group(axis).group_name, mesh.size(axis))
    if isinstance(old, Shard):
        if isinstance(new, Shard):
            return partial(group.all_to_all, old_dim=old.dim, new_dim=new.dim)
        return partial(group.all_gather, dim=old.dim)
    if isinstance(old, Partial):
        if isinstance(new, Shard):
            return partial(group.reduce_scatter, reduction=old.reduce_op, dim=new.dim)
        return partial(group.all_reduce, reduction=old.reduce_op)
    assert isinstance(new, Shard)
    return _cut_along(mesh, axis, new.dim)


def _is_plain(mesh: DeviceMesh, shape: Sequence[int], axis: int, layout: Layout) -> bool:
    """Whether the axis, if it splits a dim, is the last to do so and leaves even pieces."""
    placement = layout[axis]
    if not isinstance(placement, Shard):
        return True
    axes = [other for other in range(mesh.ndim) if layout[other] == placement]
    return axes[-1] == axis and shape[placement.dim] % math.prod(map(mesh.size, axes)) == 0


def _cut_along(mesh: DeviceMesh, axis: int, dim: int) -> Stage:
    coordinate = mesh.get_coordinate() or [0] * mesh.ndim
    return partial(_cut, dim=dim, ranks=mesh.size(axis), index=coordinate[axis])


def _cut(piece: torch.Tensor, dim: int, ranks: int, index: int) -> torch.Tensor:
    size = piece.size(dim)
    chunk = -(-size // ranks)
    start = min(index * chunk, size)
    own = piece.narrow(dim, start, min(chunk, size - start))
    return own.clone(memory_format=torch.contiguous_format)


class _Group:
    """The ranks along one axis. PyTorch's collectives split and join on dim 0 alone."""

    def __init__(self, name: str, ranks: int) -> None:
        self._name, self._ranks = name, ranks

    def all_reduce(self, piece: torch.Tensor, reduction: str) -> torch.Tensor:
        return _waited(COLLECTIVES.all_reduce.default(piece, reduction, self._name))

    def all_gather(self, piece: torch.Tensor, dim: int) -> torch.Tensor:
        gather = COLLECTIVES.all_gather_into_tensor.default
        return self._regrouped(_waited(gather(piece.contiguous(), self._ranks, self._name)), 0, dim)

    def reduce_scatter(self, piece: torch.Tensor, reduction: str, dim: int) -> torch.Tensor:
        scatter = COLLECTIVES.reduce_scatter_tensor.default
        return _waited(scatter(self._regrouped(piece, dim, 0), reduction, self._ranks, self._name))

    def all_to_all(self, piece: torch.Tensor, old_dim: int, new_dim: int) -> torch.Tensor:
        blocks = self._regrouped(piece, new_dim, 0)
        sizes = [len(blocks) // self._ranks] * self._ranks
        received = _waited(COLLECTIVES.all_to_all_single.default(blocks, sizes, sizes, self._name))
        return self._regrouped(received, 0, old_dim)

    def _regrouped(self, tensor: torch.Tensor, split: int, join: int) -> torch.Tensor:
        """A block for each rank, cut along one dim and joined along another."""
        blocks = tensor if split == join else torch.cat(tensor.chunk(self._ranks, split), join)
        return blocks.contiguous()


def _waited(tensor: torch.Tensor) -> torch.Tensor:
    result: torch.Tensor = COLLECTIVES.wait_tensor.default(tensor)
    return result
