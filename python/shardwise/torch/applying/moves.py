"""A plan's reshards, which run one collective at a time so that compute can go on between.

They take memory just as the planner counts it; engine/plan/footprint.h says how.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

import shardwise
from shardwise.torch._collectives import Collective, Request
from shardwise.torch._hooks.groups import waited
from shardwise.torch._kernels import copy_
from shardwise.torch._layouts import position_in
from shardwise.torch._routing import Routing, has_ragged
from shardwise.torch._values import Json

_JOINABLE = ("all_gather", "all_reduce", "reduce_scatter")


def dtype_of(tensor: Json) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, tensor.get("dtype", "float32"))
    return dtype


class Passage:
    """One piece on its way. It travels as `sent`, and ends as `kept`."""

    def __init__(
        self, piece: Tensor, steps: Sequence[Collective], sent: torch.dtype, kept: torch.dtype
    ) -> None:
        self._held, self._steps, self._sent, self._kept = [piece], deque(steps), sent, kept
        self.has_steps = bool(steps)

    def request(self) -> Request | None:
        """Goes on to the next collective that can be waited for, or to the end."""
        while self._steps and not self._steps[0].can_wait(self._sent):
            step, piece = self._steps.popleft(), self._held.pop()
            self._held.append(step(piece if step.is_local else piece.to(self._sent)))
            del piece
        if self._steps:
            return self._steps[0].request(self._held.pop(), self._sent)
        self._held.append(self._held.pop().to(self._kept))
        return None

    def receive(self, arrived: Tensor) -> None:
        self._held.append(self._steps.popleft().finish(arrived))

    def result(self) -> Tensor:
        """Runs what is left of it."""
        Transfer([self]).complete()
        return self._held.pop()


class Transfer:
    """Passages that go together. Their like collectives are sent as one."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self._passages = passages
        self._running: list[_Running] = []

    def advance(self) -> bool:
        """Waits for the collectives that run, and starts the next. False if there are none."""
        self.wait()
        alike: dict[object, list[tuple[Passage, Request]]] = defaultdict(list)
        for passage in self._passages:
            if (request := passage.request()) is not None:
                key = (request.kind, request.group.name, request.flat.dtype, request.reduction)
                alike[key if request.kind in _JOINABLE else passage].append((passage, request))
        self._running = [_Running(members) for members in alike.values()]
        return bool(self._running)

    def wait(self) -> None:
        while self._running:
            self._running.pop(0).deliver()

    def complete(self) -> None:
        while self.advance():
            pass


class _Running:
    def __init__(self, members: Sequence[tuple[Passage, Request]]) -> None:
        self._passages = [passage for passage, _ in members]
        request, ranks = members[0][1], members[0][1].group.size
        # A reduce_scatter sends a row to each rank, and an all_gather receives one from each.
        self._rows = ranks if request.kind == "all_gather" else 1
        rows_sent = ranks if request.kind == "reduce_scatter" else 1
        self._widths = [each.flat.numel() // rows_sent for _, each in members]
        if len(members) > 1:
            joined = torch.cat([each.flat.view(rows_sent, -1) for _, each in members], 1)
            request = request._replace(flat=joined.view(-1))
        self._sending: Tensor | None = request.flat
        self._started: Any = request.start()

    def deliver(self) -> None:
        arrived = waited(self._started)
        self._started = self._sending = None
        if len(self._passages) == 1:
            return self._passages[0].receive(arrived)
        parts = arrived.view(self._rows, -1).split(self._widths, 1)
        for passage, part in zip(self._passages, parts, strict=True):
            passage.receive(copy_(part.new_empty(part.shape), part).view(-1))
        return None


# From a piece, its routing, and the dtype that it is to end in, if that is another.
Move = Callable[[Tensor, Routing, torch.dtype | None], Passage]


class PlannedMoves:
    """This rank's programs for a plan's reshards. `planned` is the plan's mesh."""

    def __init__(self, mesh: DeviceMesh, planned: Json | list[int]) -> None:
        self.mesh, self._planned = mesh, planned
        listed = planned.get("ranks") if isinstance(planned, dict) else None
        self._ranks: list[int] = listed or list(range(mesh.size()))
        self._moves: dict[str, Move] = {}

    def __call__(self, tensor: Json, reshard: Json) -> Move:
        steps, dtype = reshard["steps"], reshard.get("dtype", tensor.get("dtype", "float32"))
        start = {"shape": tensor["shape"], "dtype": dtype, "placements": steps[0]["from"]}
        if (key := str((start, steps))) not in self._moves:
            self._moves[key] = self._move({"tensor": start, "to": steps[-1]["to"]}, steps)
        return self._moves[key]

    def _move(self, question: Json, steps: list[Json]) -> Move:
        options: Json = {"rank": self._ranks[position_in(self.mesh)]}
        options |= self._options_of(question, steps)
        sent = dtype_of(question["tensor"])

        def steps_on(mesh: Json | list[int]) -> list[Collective]:
            program = shardwise.reshard(question | {"mesh": mesh}, **options)["local"]["program"]
            return [Collective(self._by_position(step), self.mesh) for step in program]

        is_routed = has_ragged((steps[0]["from"], steps[-1]["to"]))
        fixed = None if is_routed else steps_on(self._planned)

        def move(piece: Tensor, routing: Routing, kept: torch.dtype | None) -> Passage:
            own = steps_on(routing.on(self._planned)) if fixed is None else fixed
            return Passage(piece, own, sent, kept or piece.dtype)

        return move

    def _by_position(self, step: Json) -> Json:
        """The plan's ranks say where its hosts are. The device mesh may number them otherwise."""
        positions = {rank: position for position, rank in enumerate(self._ranks)}
        step["group"] = [positions[rank] for rank in step.get("group", ())]
        for message in (*step.get("sends", ()), *step.get("receives", ())):
            message["rank"] = positions[message["rank"]]
        return step

    def _options_of(self, question: Json, steps: list[Json]) -> Json:
        """A plan does not say with which options it was made, but its steps show it. If none gives
        them, as for a plan from another release, the last sends the least."""
        for objective, features in itertools.product(("seconds", "bytes"), ([], "all")):
            options: Json = {"objective": objective, "features": features}
            if shardwise.reshard(question | {"mesh": self._planned}, **options)["steps"] == steps:
                break
        return options
