"""Running the engine's reshards on a rank's piece."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Partial, Replicate

from shardwise.torch import _hooks
from shardwise.torch._collectives import Stage, collectives, cuts
from shardwise.torch._strides import dense_strides
from shardwise.torch._values import Json, Layout, decode_layout

# What the ranks but the first hold when a whole value becomes a pending reduction. DTensor would
# divide a sum among the ranks, which rounds, and turns integers into floats.
_IDENTITIES = {"sum": 0, "product": 1}


def layouts_along(steps: Sequence[Json]) -> list[Layout]:
    """The layouts that a reshard passes, but for those in a turn order, which DTensor lacks."""
    stops = [step["to"] for step in steps[:-1] if not any("[" in text for text in step["to"])]
    return [decode_layout(stop) for stop in (steps[0]["from"], *stops, steps[-1]["to"])]


class Move:
    """Takes a rank's piece of a tensor through `layouts`, from the first to the last."""

    def __init__(
        self, mesh: DeviceMesh, shape: Sequence[int], dtype: torch.dtype, layouts: Sequence[Layout]
    ) -> None:
        # Text, because placements are slow to hash.
        self.route = str((list(shape), layouts))
        self._stages: list[Stage] = []
        for source, target in pairwise(layouts):
            starting = {
                axis: new.reduce_op
                for axis, (old, new) in enumerate(zip(source, target, strict=True))
                if isinstance(new, Partial) and new != old
            }
            whole = tuple(Replicate() if axis in starting else p for axis, p in enumerate(target))
            self._stages += _stages(mesh, shape, dtype, source, whole)
            if (identity := _identity(mesh, starting)) is not None:
                self._stages.append(partial(torch.full_like, fill_value=identity))

    def __call__(self, piece: torch.Tensor) -> torch.Tensor:
        for stage in self._stages:
            piece = stage(piece)
        return piece


def _stages(
    mesh: DeviceMesh, shape: Sequence[int], dtype: torch.dtype, source: Layout, target: Layout
) -> list[Stage]:
    if (slices := cuts(mesh, source, target)) is not None:
        return slices
    old, new = (
        _hooks.make_spec(mesh, layout, shape, dense_strides(shape), dtype)
        for layout in (source, target)
    )
    if dtype.is_complex or (stages := collectives(mesh, shape, source, target)) is None:
        return [partial(_hooks.redistribute, source=old, target=new)]
    return [partial(_hooks.announce, source=old, target=new), *stages]


def _identity(mesh: DeviceMesh, starting: dict[int, str]) -> int | None:
    """What this rank holds once these axes start their reductions; None if it keeps its value."""
    coordinate = mesh.get_coordinate()
    for axis, reduction in starting.items():
        if coordinate and coordinate[axis] > 0 and reduction in _IDENTITIES:
            return _IDENTITIES[reduction]
    return None
