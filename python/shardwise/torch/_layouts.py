"""DTensor's placements as the engine spells them, and back."""

import functools
import math
import re
from collections.abc import Sequence

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Partial, Placement, Replicate, Shard

from shardwise.torch._hooks import specs
from shardwise.torch._hooks.specs import Placements, Spec, StridedShard
from shardwise.torch._routing import Ragged, Routing, is_ragged
from shardwise.torch._values import Inexpressible, Json, name_of

Layout = list[str]

_REDUCTIONS = ("sum", "avg", "max", "min", "product")
_SPLIT = re.compile(r"S\((\d+)(?:/(\d+)|/tokens|/experts=\d+)?\)(?:\[(\d+)\])?")


def encode_placement(placement: Placement) -> str:
    # Subclasses mean something else, so the type must be exact.
    if type(placement) is Replicate:
        return "R"
    if type(placement) is Shard:
        return f"S({placement.dim})"
    if type(placement) is StridedShard and isinstance(placement.split_factor, int):
        return f"S({placement.dim}/{placement.split_factor})"
    if type(placement) is Partial and placement.reduce_op in _REDUCTIONS:
        return f"P({placement.reduce_op})"
    if type(placement) is Ragged:
        return placement.text
    raise Inexpressible(f"the engine has no placement {placement!r}")


def layout_of(spec: Spec) -> Layout:
    layout = [encode_placement(placement) for placement in spec.placements]
    for axes in specs.turns_of(spec) or ():
        is_reordered = list(axes) != sorted(axes)
        for turn, axis in enumerate(axes):
            layout[axis] = f"S({dim_of(layout[axis])})" + (f"[{turn}]" if is_reordered else "")
    return layout


def describe(spec: Spec) -> Json:
    if not all(type(size) is int for size in (*spec.shape, *spec.stride)):
        raise Inexpressible("its sizes are symbolic")
    dtype = name_of(specs.dtype_of(spec))
    return {"shape": list(spec.shape), "dtype": dtype, "placements": layout_of(spec)}


def dim_of(placement: str) -> int | None:
    """The dim that a placement splits."""
    return _split(placement)[0] if placement[0] == "S" else None


def is_pending(placement: str) -> bool:
    return placement[0] == "P"


def settled(layout: Sequence[str]) -> Layout:
    """The layout without its pending reductions."""
    return ["R" if is_pending(placement) else placement for placement in layout]


def splits_evenly(shape: Sequence[int], layout: Sequence[str], mesh: Sequence[int]) -> bool:
    sizes = list(shape)
    for placement, ranks in zip(layout, mesh, strict=True):
        if placement[0] == "S":
            dim, groups, _ = _split(placement)
            if sizes[dim] % (groups * ranks):
                return False
            sizes[dim] //= ranks
    return True


@functools.cache
def _split(placement: str) -> tuple[int, int, int]:
    """Its dim, its groups and its turn."""
    if (parts := _SPLIT.fullmatch(placement)) is None:
        raise Inexpressible(f"DTensor has no placement {placement}")
    return int(parts[1]), int(parts[2] or 1), int(parts[3] or 0)


def spec_with(
    layout: Sequence[str],
    mesh: DeviceMesh,
    shape: Sequence[int],
    stride: Sequence[int],
    dtype: torch.dtype,
    routing: Routing | None = None,
) -> Spec:
    """A ragged layout needs its `routing`."""
    others = layout if routing is None else ["R" if is_ragged(text) else text for text in layout]
    placements, as_turns = _decode(tuple(others), tuple(mesh.shape), tuple(shape))
    if routing is not None:
        pairs = zip(layout, placements, strict=True)
        placements = tuple(Ragged(text, routing) if is_ragged(text) else p for text, p in pairs)
    return specs.make_spec(mesh, placements, shape, stride, dtype, as_turns)


def placed_as(spec: Spec, layout: Sequence[str], routing: Routing | None = None) -> Spec:
    return spec_with(layout, spec.mesh, spec.shape, spec.stride, specs.dtype_of(spec), routing)


@functools.lru_cache(maxsize=4096)
def _decode(
    layout: tuple[str, ...], mesh: tuple[int, ...], shape: tuple[int, ...]
) -> tuple[Placements, bool]:
    """The placements, and whether their strided shards stand for turns.

    DTensor writes a late turn as a strided shard, with a group for each rank of the axes to its
    right that split first. Groups of both kinds mix only where the two readings are one.
    """
    if any(map(is_ragged, layout)):
        raise Inexpressible(f"DTensor has no placements {', '.join(layout)}")
    splits = {axis: _split(text) for axis, text in enumerate(layout) if text[0] not in "RP"}
    has_groups = any(groups > 1 for _, groups, _ in splits.values())
    placements: list[Placement] = [Partial(t[2:-1]) if t[0] == "P" else Replicate() for t in layout]
    has_turns = False
    for axis, (dim, groups, turn) in splits.items():
        sharing = {other: split for other, split in splits.items() if split[0] == dim}
        ahead = math.prod(mesh[a] for a, split in sharing.items() if a > axis and split[2] < turn)
        if ahead > 1 and has_groups:
            is_even = shape[dim] % math.prod(mesh[other] for other in sharing) == 0
            if not is_even or any(split[1] > 1 for split in sharing.values()):
                raise Inexpressible(f"DTensor has no placements {', '.join(layout)}")
        has_turns |= ahead > 1
        factor = groups * ahead
        placements[axis] = StridedShard(dim, split_factor=factor) if factor > 1 else Shard(dim)
    return tuple(placements), has_turns and not has_groups


def position_in(mesh: DeviceMesh) -> int:
    """This rank's number in row-major order, or 0 outside the mesh."""
    position = 0
    for index, size in zip(mesh.get_coordinate() or (), mesh.shape, strict=False):
        position = position * size + index
    return position
