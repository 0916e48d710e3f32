"""From what the ranks agreed on to the engine's answer for each tensor."""

import functools
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple, cast

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Placement, Shard

import shardwise
from shardwise import Error
from shardwise.torch._hooks import specs
from shardwise.torch._layouts import layout_of
from shardwise.torch._values import Json, name_of
from shardwise.torch.transferring import nests
from shardwise.torch.transferring.agreement import Claims, Facts, Grid
from shardwise.torch.transferring.nests import Path


class Move(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    mesh: Grid
    layout: tuple[str, ...]
    to_mesh: Grid
    to: tuple[str, ...]


def moves_of(
    claims: Claims, givers: Mapping[Path, set[int]], members: Collection[int]
) -> dict[Path, Move]:
    """It reads only what all ranks know, so it raises on all or on none."""
    if "to_mesh" not in claims.settings:
        raise Error("no rank gave to_mesh and placements")
    to_mesh, wanted = claims.settings["to_mesh"], claims.settings["placements"]
    _check_mesh("to_mesh", to_mesh, to_mesh.device, members)
    names = {name for path in claims.entries for name in _names_of(path)}
    if unknown := [name for name in wanted if name not in names]:
        raise Error(f"placements: the source has nothing named {unknown[0]!r}")
    moves = {}
    for path, facts in claims.entries.items():
        try:
            if facts.get("kind") == "DTensor":
                _check_mesh("its mesh", facts["mesh"], to_mesh.device, members)
                if absent := sorted(set(facts["mesh"].ranks) - givers[path]):
                    raise Error(
                        f"every rank of its mesh must give it, but rank {absent[0]} did not"
                    )
                moves[path] = _move_of(facts, to_mesh, _placements_for(path, wanted))
            elif facts.get("kind") == "tensor" and set(to_mesh.ranks) - givers[path]:
                moves[path] = _copy_of(facts, to_mesh, givers[path])
        except ValueError as error:
            raise Error(f"{nests.label(path)}: {error}") from None
    return moves


def _check_mesh(name: str, mesh: Grid, device: str, members: Collection[int]) -> None:
    if len(set(mesh.ranks)) < len(mesh.ranks):
        ranks = sorted(mesh.ranks)
        raise Error(f"{name} lists rank {next(a for a, b in pairwise(ranks) if a == b)} twice")
    if outside := [rank for rank in mesh.ranks if rank not in members]:
        raise Error(f"{name} has rank {outside[0]}, which is not in the process group")
    if mesh.device != device:
        raise Error(f"{name} is on {mesh.device}, and to_mesh is on {device}")


def _names_of(path: Path) -> Iterator[str]:
    """Its dotted name, and then that of all that it lies within."""
    words = nests.dotted(path).split(".")
    return (".".join(words[:count]) for count in range(len(words), -1, -1))


def _placements_for(path: Path, wanted: Mapping[str, specs.Placements]) -> specs.Placements:
    for name in _names_of(path):
        if name in wanted:
            return wanted[name]
    raise Error("placements has no entry for it")


def _move_of(facts: Facts, to_mesh: Grid, placements: specs.Placements) -> Move:
    shape, dtype, layout = facts["shape"], facts["dtype"], facts["placements"]
    if len(placements) != len(to_mesh.shape):
        raise Error(
            f"expected a placement for each axis of to_mesh {list(to_mesh.shape)},"
            f" found {list(placements)}"
        )
    if dtype.is_complex and {"P(max)", "P(min)"} & set(layout):
        raise Error(f"a pending maximum or minimum needs real numbers, found {name_of(dtype)}")
    placements = tuple(_counted_from_start(placement, len(shape)) for placement in placements)
    # As in DTensor, a strided shard stands for an order of the axes wherever it can.
    is_strided = any(isinstance(placement, specs.StridedShard) for placement in placements)
    spec = specs.make_spec(cast(DeviceMesh, to_mesh), placements, shape, (), dtype, is_strided)
    return Move(shape, dtype, facts["mesh"], layout, to_mesh, tuple(layout_of(spec)))


def _counted_from_start(placement: Placement, dims: int) -> Placement:
    if not isinstance(placement, Shard | specs.StridedShard):
        return placement
    if not -dims <= placement.dim < dims:
        raise Error(f"{placement!r} is out of range for a tensor of {dims} dims")
    if isinstance(placement, specs.StridedShard):
        return specs.StridedShard(placement.dim % dims, split_factor=placement.split_factor)
    return Shard(placement.dim % dims)


def _copy_of(facts: Facts, to_mesh: Grid, givers: set[int]) -> Move:
    """Plain tensors may differ from rank to rank, so all of one comes from a single rank."""
    lacking = tuple(rank for rank in to_mesh.ranks if rank not in givers)
    source = Grid((1,), (min(givers),), to_mesh.device)
    target = Grid((len(lacking),), lacking, to_mesh.device)
    return Move(facts["shape"], facts["dtype"], source, ("R",), target, ("R",))


@functools.lru_cache(maxsize=256)
def answer_for(move: Move, rank: int) -> Json:
    description = {
        "mesh": {"shape": move.mesh.shape, "ranks": move.mesh.ranks},
        "tensor": {"shape": move.shape, "dtype": name_of(move.dtype), "placements": move.layout},
        "to_mesh": {"shape": move.to_mesh.shape, "ranks": move.to_mesh.ranks},
        "to": move.to,
    }
    return shardwise.reshard(description, rank=rank, objective="bytes")
