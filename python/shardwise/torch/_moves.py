"""Running the engine's reshards with DTensor's collectives."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Partial, Replicate, Shard

from shardwise.torch import _hooks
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
        def spec(layout: Layout) -> _hooks.Spec:
            return _hooks.make_spec(mesh, layout, shape, dense_strides(shape), dtype)

        self._legs: list[Callable[[torch.Tensor], torch.Tensor]] = []
        for source, target in pairwise(layouts):
            starting = {
                axis: new.reduce_op
                for axis, (old, new) in enumerate(zip(source, target, strict=True))
                if isinstance(new, Partial) and new != old
            }
            whole = tuple(Replicate() if axis in starting else p for axis, p in enumerate(target))
            if (cuts := _cuts(mesh, source, whole)) is None:
                leg = partial(_hooks.redistribute, source=spec(source), target=spec(whole))
                self._legs.append(leg)
            else:
                self._legs += cuts
            if (identity := _identity(mesh, starting)) is not None:
                self._legs.append(partial(torch.full_like, fill_value=identity))

    def __call__(self, piece: torch.Tensor) -> torch.Tensor:
        for leg in self._legs:
            piece = leg(piece)
        return piece


def _cuts(mesh: DeviceMesh, source: Layout, target: Layout) -> list[partial[torch.Tensor]] | None:
    """The slices between two layouts, if those are all it takes. DTensor's cost many times more."""
    coordinate = mesh.get_coordinate() or [0] * mesh.ndim
    cuts = []
    for axis, (old, new) in enumerate(zip(source, target, strict=True)):
        if old != new:
            if not old.is_replicate() or not isinstance(new, Shard) or new in source[axis:]:
                return None
            cuts.append(partial(_cut, dim=new.dim, ranks=mesh.size(axis), index=coordinate[axis]))
    return cuts


def _cut(piece: torch.Tensor, dim: int, ranks: int, index: int) -> torch.Tensor:
    size = piece.size(dim)
    chunk = -(-size // ranks)
    start = min(index * chunk, size)
    own = piece.narrow(dim, start, min(chunk, size - start))
    return own.clone(memory_format=torch.contiguous_format)


def _identity(mesh: DeviceMesh, starting: dict[int, str]) -> int | None:
    """What this rank holds once these axes start their reductions; None if it keeps its value."""
    coordinate = mesh.get_coordinate()
    for axis, reduction in starting.items():
        if coordinate and coordinate[axis] > 0 and reduction in _IDENTITIES:
            return _IDENTITIES[reduction]
    return None
