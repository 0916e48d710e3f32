"""A collective of one of the engine's programs, ready to run over a process group."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from shardwise.torch import _wire
from shardwise.torch._boxes import Box, Messages
from shardwise.torch._hooks.groups import Group
from shardwise.torch._kernels import contiguous, copy_
from shardwise.torch._layouts import position_in
from shardwise.torch._values import Json

_IDENTITIES = {"sum": 0, "product": 1}


class Request(NamedTuple):
    """A collective with all that it sends in one buffer of its own."""

    kind: str
    group: Group
    flat: Tensor
    reduction: str
    sent: list[int]
    received: list[int]

    def start(self) -> Any:
        if self.kind == "all_gather":
            return self.group.start_all_gather(self.flat)
        if self.kind == "all_reduce":
            return self.group.start_all_reduce(self.flat, self.reduction)
        if self.kind == "reduce_scatter":
            return self.group.start_reduce_scatter(self.flat, self.reduction)
        return self.group.start_all_to_all(self.flat, self.sent, self.received)


class Collective:
    """Takes a rank's input to its output, a new tensor whose dims lie in memory in this `order`.

    Messages are laid out in that order too, so it must be alike on all ranks.
    """

    def __init__(self, step: Json, mesh: DeviceMesh, order: Sequence[int] | None = None) -> None:
        shape, kind = step["output"]["shape"], step["collective"]
        self._order = list(range(len(shape)) if order is None else order)
        self._back = sorted(range(len(shape)), key=self._order.__getitem__)
        self._is_reordered = self._order != sorted(self._order)
        self._shape = tuple(shape[dim] for dim in self._order)
        self._reduction, self._divisor = step.get("reduce", "sum"), step.get("divisor", 1)
        self._block = step["block"] if kind in ("all_gather", "reduce_scatter") else None

        own = peers = [position_in(mesh)]
        self._kind, self.is_local = kind, kind in ("slice", "partition")
        if not self.is_local:
            ranks = mesh.mesh.flatten().tolist()
            positions = {ranks[position]: position for position in step["group"]}
            self._group = Group(mesh, step["axes"], list(positions))
            peers = [positions[rank] for rank in self._group.ranks]
        # A gather sends all peers the same, and a reduction receives the same boxes from all.
        self._sends = self._boxes(step.get("sends"), own if kind == "all_gather" else peers)
        senders = own if kind == "reduce_scatter" else peers
        self._receives = self._boxes(step.get("receives"), senders)
        self._sent = Messages(self._sends, self._block)
        self._received = Messages(self._receives, self._block)
        self._run = {
            "all_gather": self._all_gather,
            "all_reduce": self._all_reduce,
            "reduce_scatter": self._reduce_scatter,
            "slice": self._keep,
            "partition": self._keep,
        }.get(kind, self._exchange)

    def __call__(self, piece: Tensor) -> Tensor:
        if self._block == 0:
            return piece.new_empty([self._shape[dim] for dim in self._back])
        if piece.is_conj() or piece.is_neg():
            piece = piece.clone()  # Below DTensor, other ops overlook these flags.
        if self._is_reordered:
            return self._run(piece.permute(self._order)).permute(self._back)
        return self._run(piece)

    def can_wait(self, dtype: torch.dtype) -> bool:
        """Whether it is one call of the back end's, between `request` and `finish`."""
        is_empty = not math.prod(self._shape) if self._kind == "all_reduce" else self._block == 0
        is_plain = dtype in _wire.NATIVE and self._reduction in _IDENTITIES
        return is_plain and not (self.is_local or self._is_reordered or is_empty)

    def request(self, piece: Tensor, dtype: torch.dtype) -> Request:
        piece = piece.resolve_neg()
        if self._kind == "all_reduce":
            flat = copy_(piece.new_empty(piece.shape, dtype=dtype), piece).view(-1)
        else:
            flat = self._sent.stage(piece, dtype)
        sizes = self._sent.sizes, self._received.sizes
        return Request(self._kind, self._group, flat, self._reduction, *sizes)

    def finish(self, arrived: Tensor) -> Tensor:
        if self._divisor != 1:
            arrived.div_(
                self._divisor, rounding_mode=None if arrived.is_floating_point() else "trunc"
            )
        if self._kind == "all_reduce":
            return arrived.view(self._shape)
        return self._received.unpack(arrived, self._shape)

    def _boxes(self, messages: list[Json] | None, peers: list[int]) -> list[list[Box]]:
        boxes: dict[int, list[Box]] = {peer: [] for peer in peers}
        for message in messages or ():
            if message["rank"] in boxes:
                offsets = tuple(message["offsets"][dim] for dim in self._order)
                shape = tuple(message["shape"][dim] for dim in self._order)
                boxes[message["rank"]].append(Box(offsets, shape))
        return list(boxes.values())

    def _all_gather(self, piece: Tensor) -> Tensor:
        arrived = _wire.all_gather(self._group, self._sent.pack(piece))
        return self._received.unpack(arrived, self._shape)

    def _exchange(self, piece: Tensor) -> Tensor:
        messages = self._sent.pack(piece)
        arrived = _wire.all_to_all(self._group, messages, self._sent.sizes, self._received.sizes)
        return self._received.unpack(arrived, self._shape)

    def _all_reduce(self, piece: Tensor) -> Tensor:
        if not math.prod(self._shape):
            return piece.new_empty(self._shape)
        return self._reduced(contiguous(piece).view(-1), scatter=False).view(self._shape)

    def _reduce_scatter(self, piece: Tensor) -> Tensor:
        own = self._reduced(self._sent.pack(piece), scatter=True)
        return self._received.unpack(own, self._shape)

    def _reduced(self, terms: Tensor, scatter: bool) -> Tensor:
        total = _wire.reduce(self._group, terms, self._reduction, scatter)
        return total if self._divisor == 1 else (total / self._divisor).to(total.dtype)

    def _keep(self, piece: Tensor) -> Tensor:
        (sends,), (receives,) = self._sends, self._receives
        if not receives:
            return piece.new_full(self._shape, _IDENTITIES.get(self._reduction, 0))
        if len(sends) == 1 and sends[0].shape == self._shape:
            return sends[0].within(piece).clone(memory_format=torch.contiguous_format)
        return self._received.unpack(self._sent.pack(piece), self._shape)
