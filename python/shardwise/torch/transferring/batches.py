"""Runs the programs of many tensors side by side, so that their steps share collectives.

Which collectives there are follows from the answers' `steps`, which are alike on all ranks. A rank
that has no part in one still calls it, with nothing to send.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from shardwise.torch import _wire
from shardwise.torch._boxes import Box, Messages
from shardwise.torch._hooks.groups import Group
from shardwise.torch._values import Json
from shardwise.torch.transferring.streams import Streams

_REDUCTIONS = ("all_reduce", "reduce_scatter")


class Job:
    """One tensor on its way. `piece` ends as a new tensor, if the rank is in either mesh."""

    def __init__(self, answer: Json, piece: Tensor, mesh: DeviceMesh | None) -> None:
        self.piece, self.mesh = piece, mesh
        self.price: int = answer["cost"]["bytes"]
        self.sending: list[Json] = [step for step in answer["steps"] if step["bytes"]]
        self._program: list[Json] = list(answer["local"]["program"])
        self._source = piece
        for step in self._program:
            if step["bytes"] and step["collective"] in _REDUCTIONS:
                assert mesh is not None
                mesh.get_group(step["axes"][0])  # If it has none, this is the time to say so.

    def step_at(self, remaining: int) -> Json | None:
        """Runs local steps, and gives the next one that sends if `remaining` of those are left."""
        while self._program and not self._program[0]["bytes"]:
            self.piece = _with_own_boxes(self._program.pop(0), self.piece, dist.get_rank())
        is_due = 0 < remaining == sum(step["bytes"] > 0 for step in self._program)
        return self._program.pop(0) if is_due else None

    def finish(self) -> None:
        self.step_at(0)
        if self.piece is self._source:
            self.piece = self.piece.clone(memory_format=torch.contiguous_format)


Due = tuple[Job, Json]


def run(jobs: Iterable[Job], group: dist.ProcessGroup, device: str, bucket_bytes: int) -> None:
    for bucket in _buckets(jobs, bucket_bytes):
        # Steps are matched from the last, since a rank of the second mesh alone has only that.
        for remaining in range(max(len(job.sending) for job in bucket), 0, -1):
            due = [(job, step) for job in bucket if (step := job.step_at(remaining))]
            for alike in _alike_reductions(due):
                _reduce(alike)
            steps = [job.sending[-remaining] for job in bucket if len(job.sending) >= remaining]
            price = sum(step["bytes"] for step in steps if step["collective"] not in _REDUCTIONS)
            trading = [(job, step) for job, step in due if step["collective"] not in _REDUCTIONS]
            _exchange(trading, group, device, rounds=-(-price // bucket_bytes))
        for job in bucket:
            job.finish()


def _buckets(jobs: Iterable[Job], most: int) -> list[list[Job]]:
    buckets: list[list[Job]] = []
    filled = math.inf
    for job in jobs:
        if filled + job.price > most:
            buckets.append([])
            filled = 0
        buckets[-1].append(job)
        filled += job.price
    return buckets


def _boxes(messages: list[Json]) -> Iterator[tuple[int, Box]]:
    return ((m["rank"], Box(tuple(m["offsets"]), tuple(m["shape"]))) for m in messages)


def _boxes_by_peer(messages: list[Json], peers: Sequence[int]) -> list[list[Box]]:
    by_peer: dict[int, list[Box]] = {peer: [] for peer in peers}
    for peer, box in _boxes(messages):
        if peer in by_peer:
            by_peer[peer].append(box)
    return list(by_peer.values())


def _with_own_boxes(step: Json, piece: Tensor, rank: int) -> Tensor:
    """The step's output, before anything has arrived from another rank."""
    shape = step["output"]["shape"]
    output = piece.new_empty(shape)
    if sum(math.prod(message["shape"]) for message in step["receives"]) < math.prod(shape):
        output.fill_(step.get("reduce") == "product")
    (sends,), (receives,) = (_boxes_by_peer(step[key], [rank]) for key in ("sends", "receives"))
    for source, target in zip(sends, receives, strict=True):
        target.within(output).copy_(source.within(piece))
    return output


def _exchange(due: list[Due], group: dist.ProcessGroup, device: str, rounds: int) -> None:
    rank, peers = dist.get_rank(), dist.get_process_group_ranks(group)
    outgoing, incoming = Streams(peers), Streams(peers)
    for job, step in due:
        output = _with_own_boxes(step, job.piece, rank)
        outgoing.add(job.piece, (m for m in _boxes(step["sends"]) if m[0] != rank))
        incoming.add(output, (m for m in _boxes(step["receives"]) if m[0] != rank))
        job.piece = output
    for index in range(rounds):
        sent, received = outgoing.part(index, rounds, device), incoming.part(index, rounds, device)
        sent.pack()
        dist.all_to_all_single(received.flat, sent.flat, received.sizes, sent.sizes, group)
        received.unpack()
        del sent, received  # Or they would live on beside the next round's.


def _alike_reductions(due: list[Due]) -> Iterable[list[Due]]:
    """In the order of their first tensors, on which the ranks of any group agree."""
    by_kind: dict[tuple[object, ...], list[Due]] = {}
    for job, step in due:
        if step["collective"] in _REDUCTIONS:
            kind = (step["collective"], step["reduce"], step["divisor"], job.piece.dtype)
            by_kind.setdefault((*kind, *step["group"]), []).append((job, step))
    return by_kind.values()


def _reduce(alike: list[Due]) -> None:
    job, first = alike[0]
    assert job.mesh is not None
    group, scatters = Group(job.mesh, first["axes"], first["group"]), "block" in first
    rows = [_terms(job.piece, step, group) for job, step in alike]
    sizes, terms = [row.size(1) for row in rows], torch.cat(rows, 1).view(-1)
    del rows
    total = _wire.reduce(group, terms, first["reduce"], scatters) if terms.numel() else terms
    if first["divisor"] != 1:
        divides = total.is_complex() or (total.is_floating_point() and total.dtype in _wire.NATIVE)
        total = ((total if divides else total.double()) / first["divisor"]).to(total.dtype)
    for (job, step), flat in zip(alike, total.split(sizes), strict=True):
        shape = tuple(step["output"]["shape"])
        if scatters:
            own = Messages(_boxes_by_peer(step["receives"], [dist.get_rank()]), step["block"])
            flat = own.unpack(flat, shape)
        job.piece = flat.view(shape).clone()  # No result is to share another's storage.


def _terms(piece: Tensor, step: Json, group: Group) -> Tensor:
    """A row for each rank of a reduce_scatter, and one for an all_reduce."""
    if "block" not in step:
        return piece.reshape(1, piece.numel())
    blocks = Messages(_boxes_by_peer(step["sends"], group.ranks), step["block"])
    return blocks.pack(piece).view(group.size, step["block"])
