"""Moves a DTensor, or a whole state dict, to another mesh."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement

from shardwise import Error
from shardwise.torch._hooks import specs
from shardwise.torch._layouts import spec_with
from shardwise.torch._strides import dense_strides
from shardwise.torch.transferring import agreement, batches, nests
from shardwise.torch.transferring.batches import Job
from shardwise.torch.transferring.moves import Move, answer_for, moves_of
from shardwise.torch.transferring.nests import Path


def transfer(
    source: Any,
    to_mesh: DeviceMesh | None = None,
    placements: Sequence[Placement] | Mapping[Any, Any] | None = None,
    *,
    group: dist.ProcessGroup | None = None,
    bucket_bytes: int = 1 << 28,
) -> Any:
    """A copy of `source`, a DTensor or nested dicts and lists, with its DTensors on `to_mesh`.

    Every rank of `group` calls it. A rank may leave out a DTensor whose mesh it is not in, and
    `to_mesh` with `placements` if it is not in that. `placements` is one list for all, or a dict
    of lists by the dotted name of a tensor or of anything that it lies within. Bad input on any
    rank raises `shardwise.Error` on all. docs/meshes.md is the manual.
    """
    if dist.get_rank(group) < 0:
        raise Error(f"rank {dist.get_rank()} is not in the process group that it gave")
    group = cast(dist.ProcessGroup, dist.group.WORLD if group is None else group)
    given: dict[Path, Any] = {}

    def describe() -> agreement.Claims:
        given.update(nests.flattened(source))
        return agreement.claims_of(given, to_mesh, placements, bucket_bytes)

    claims, givers = agreement.merged(agreement.share(describe, group))
    moves = moves_of(claims, givers, set(dist.get_process_group_ranks(group)))
    jobs: dict[Path, Job] = {}
    results: dict[Path, specs.Spec] = {}

    def prepare() -> None:
        # Reading a piece may be a collective of the plug-in's, so nothing may raise between two.
        pieces = {path: _piece_of(given.get(path), move) for path, move in moves.items()}
        for path, move in moves.items():
            try:
                jobs[path] = _job_of(move, pieces[path], given.get(path))
                if claims.entries[path]["kind"] == "DTensor" and _takes_part(to_mesh, move):
                    strides = dense_strides(move.shape)
                    mesh = cast(DeviceMesh, to_mesh)
                    results[path] = spec_with(move.to, mesh, move.shape, strides, move.dtype)
            except ValueError as error:
                raise Error(f"{nests.label(path)}: {error}") from None

    with torch.no_grad():
        agreement.share(prepare, group)
        batches.run(jobs.values(), group, claims.settings["to_mesh"].device, bucket_bytes)
    leaves: dict[Any, Any] = {}
    for path, facts in claims.entries.items():
        if path in results:
            leaves[path] = specs.wrap(jobs[path].piece, results[path])
        elif facts.get("kind") == "tensor":
            is_new = path in moves and dist.get_rank() in moves[path].to_mesh.ranks
            leaves[path] = jobs[path].piece.to(facts["device"]) if is_new else given.get(path)
        else:
            leaves[path] = facts.get("value")
    return nests.rebuilt({path: f.get("kind", "") for path, f in claims.entries.items()}, leaves)


def _takes_part(to_mesh: DeviceMesh | None, move: Move) -> bool:
    """Whether this rank gets a DTensor, which outside the mesh is empty."""
    if to_mesh is None and dist.get_rank() in move.to_mesh.ranks:
        raise Error("this rank is in to_mesh, so it must give to_mesh and placements")
    return to_mesh is not None


def _piece_of(tensor: Tensor | None, move: Move) -> Tensor:
    if tensor is None or dist.get_rank() not in move.mesh.ranks:
        return torch.empty(0, dtype=move.dtype, device=move.mesh.device)
    piece = tensor.to_local() if isinstance(tensor, DTensor) else tensor.to(move.mesh.device)
    return piece.detach().resolve_conj().resolve_neg()  # Its bytes are sent as they lie.


def _job_of(move: Move, piece: Tensor, tensor: Tensor | None) -> Job:
    answer = answer_for(move, dist.get_rank())
    expected = (answer["local"]["inputs"][0]["shape"], move.dtype, move.mesh.device)
    if (found := (list(piece.shape), piece.dtype, piece.device.type)) != expected:
        raise Error(
            "expected a piece {} of {} on {}, found {} of {} on {}".format(*expected, *found)
        )
    return Job(answer, piece, tensor.device_mesh if isinstance(tensor, DTensor) else None)
