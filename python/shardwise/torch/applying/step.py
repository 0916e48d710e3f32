"""A planned graph as a list of instructions, and one run of those."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

import shardwise
from shardwise.torch._routing import Routing
from shardwise.torch._values import Json
from shardwise.torch.applying.moves import Passage, PlannedMoves, Transfer
from shardwise.torch.applying.node import Pieces, PlannedNode, Routings, as_planned

Member = tuple[int, int]  # A node's moment, and the index of one of its reshards.


class Instruction(NamedTuple):
    """It runs a node or, before that, takes a transfer one collective further."""

    moment: int
    transfer: int | None = None
    is_last: bool = False  # Of its transfer.


class Step:
    """`stored` has the dtype of each tensor whose gradient the graph may give."""

    def __init__(
        self, graph: Json, plan: Json, mesh: DeviceMesh, stored: Mapping[str, torch.dtype]
    ) -> None:
        planned = [
            (as_planned(graph["nodes"][each.get("node", index)], each), each)
            for index, decision in enumerate(plan["nodes"])
            for each in (*decision.get("recomputed", ()), decision)
        ]
        made = [output for node, _ in planned for output in node["outputs"] if output]
        tensors = {entry["name"]: entry for entry in graph["inputs"] + made}
        moves = PlannedMoves(mesh, plan["mesh"])
        self.nodes = [PlannedNode(node, decision, tensors, moves) for node, decision in planned]
        self.makers = {name: i for i, node in enumerate(self.nodes) for name in node.makes()}
        self._check_dropout()
        self.outputs: list[Json] = graph["outputs"]
        self.last_moves = [
            (
                moves(tensors[output["ref"]], output) if output["steps"] else None,
                output.get("routing"),
            )
            for output in plan["outputs"]
        ]
        refs = [output["ref"] for output in self.outputs]
        early = [o["ref"] for o in self.outputs if o.get("role") != "gradient"]
        self.forward_nodes = 1 + max((self.makers.get(ref, -1) for ref in early), default=-1)
        self.dead = _dead_after(self.nodes, refs)
        self.dead_in_forward = _dead_after(self.nodes[: self.forward_nodes], early)
        # A gradient that nothing else reads is handed over as soon as it is there, in this dtype.
        readers = Counter([*refs, *(name for node in self.nodes for name in node.reads())])
        self.handed_over = {
            output["ref"]: stored[output["like"]]
            for output, (move, _) in zip(self.outputs, self.last_moves, strict=True)
            if output.get("role") == "gradient" and readers[output["ref"]] == 1 and not move
            if output["ref"] in self.makers
        }
        schedule = plan.get("schedule", {"transfers": [], "actions": []})
        self.transfers: list[list[Member]] = [list(map(tuple, t)) for t in schedule["transfers"]]
        self.serial = [Instruction(moment) for moment in range(len(self.nodes))]
        self.scheduled = self._with_actions(schedule["actions"])
        self.gradients = self._in_order_of_arrival()

    def _with_actions(self, actions: Sequence[Sequence[int]]) -> list[Instruction]:
        last = {transfer: index for index, (_, transfer) in enumerate(actions)}
        taken = [Instruction(m, t, last[t] == index) for index, (m, t) in enumerate(actions)]
        return sorted([*taken, *self.serial], key=lambda instruction: instruction.moment)

    def _in_order_of_arrival(self) -> list[int]:
        """The indices of the outputs that are gradients."""
        arrivals: dict[str, int] = {}
        for position, (moment, transfer, _) in enumerate(self.scheduled):
            if transfer is None:
                names = list(self.nodes[moment].makes())
            else:
                names = [self.nodes[m].moves[index][0] for m, index in self.transfers[transfer]]
            arrivals.update((name, position) for name in names if name in self.handed_over)
        gradients = [i for i, output in enumerate(self.outputs) if output.get("role") == "gradient"]
        end = len(self.scheduled)
        return sorted(gradients, key=lambda i: arrivals.get(self.outputs[i]["ref"], end))

    def _check_dropout(self) -> None:
        """Attention's backward draws its forward's mask again, which takes the same pieces."""
        for node in self.nodes:
            maker = self.makers.get(node.repeats_dropout_of() or "")
            if maker is not None and self.nodes[maker].layouts["query"] != node.layouts["query"]:
                raise shardwise.Error(
                    "apply: the plan splits attention with dropout otherwise in the backward pass "
                    "than in the forward pass; pin both with `to`"
                )


def _dead_after(nodes: Sequence[PlannedNode], outputs: Iterable[str]) -> list[set[str]]:
    """For each node, the tensors and copies that no later one reads."""
    live, dead = set(outputs), []
    for node in reversed(nodes):
        reads, makes = set(node.reads()), set(node.makes())
        dead.append((reads | makes) - live)
        live = (live | reads) - makes
    return dead[::-1]


class Run:
    """It starts from the inputs' `pieces`. Without `with_backward`, it keeps nothing for that."""

    def __init__(self, step: Step, pieces: Pieces, with_backward: bool) -> None:
        self._step, self.pieces = step, pieces
        self._instructions = step.scheduled if with_backward else step.serial
        self._dead = step.dead if with_backward else step.dead_in_forward
        self._deferred = {m for members in step.transfers for m in members if with_backward}
        self._position = 0
        self._routings: Routings = {}
        self._passages: dict[Member, Passage] = {}
        self._transfers: dict[int, Transfer] = {}
        self._arrived: dict[int, dict[int, Tensor]] = {}  # By moment and reshard.
        self._fresh: set[str] = set()  # The gradients that share their memory with nothing.

    def __del__(self) -> None:
        """A backward pass may never come, or may end early."""
        for transfer in self._transfers.values():
            transfer.wait()

    def forward(self) -> None:
        while (own := self._next()) is not None and own.moment < self._step.forward_nodes:
            self._advance()

    def again(self) -> "Run":
        """After `forward`: another that has what the backward pass needs."""
        other = Run(self._step, dict(self.pieces), with_backward=True)
        other._instructions, other._deferred = self._step.serial, set()
        other._position, other._routings = self._step.forward_nodes, dict(self._routings)
        return other

    def output(self, index: int) -> Tensor:
        """One that has been made."""
        move, number = self._step.last_moves[index]
        piece = self.pieces[self._step.outputs[index]["ref"]]
        return move(piece, self._routings.get(number, Routing()), None).result() if move else piece

    def gradient(self, index: int) -> tuple[Tensor, bool]:
        """Runs on until that output is there. Also gives whether it is the caller's to write."""
        name = self._step.outputs[index]["ref"]
        is_handed_over = name in self._step.handed_over
        while self._next() is not None and not (is_handed_over and name in self.pieces):
            self._advance()
        if is_handed_over:
            return self.pieces.pop(name), name in self._fresh
        return self.output(index), False

    def _next(self) -> Instruction | None:
        return (
            self._instructions[self._position] if self._position < len(self._instructions) else None
        )

    def _advance(self) -> None:
        moment, transfer, is_last = self._instructions[self._position]
        self._position += 1
        if transfer is None:
            self._run_node(moment)
        else:
            self._tend(transfer, is_last)

    def _run_node(self, moment: int) -> None:
        node, dead = self._step.nodes[moment], self._dead[moment]
        node(self.pieces, self._routings, self._arrived.pop(moment, {}))
        for index in node.after:
            name, move = node.moves[index]
            kept, routing = self._step.handed_over.get(name), node.routing_in(self._routings)
            self._passages[moment, index] = move(self.pieces.pop(name), routing, kept)
        for name in dead:
            self.pieces.pop(name, None)
        for index in node.after:
            if (moment, index) not in self._deferred:
                self._deliver(moment, index)

    def _tend(self, number: int, is_last: bool) -> None:
        members = self._step.transfers[number]
        if number not in self._transfers:
            for moment, index in members:
                if (moment, index) not in self._passages:
                    name, move = self._step.nodes[moment].moves[index]
                    self._passages[moment, index] = move(self._ahead(name), Routing(), None)
            self._transfers[number] = Transfer([self._passages[member] for member in members])
        if not is_last:
            self._transfers[number].advance()
            return
        self._transfers.pop(number).complete()
        for member in members:
            self._deliver(*member)

    def _ahead(self, name: str) -> Tensor:
        """A tensor that is there, or a view of one that its node has yet to take."""
        if name in self.pieces:
            return self.pieces[name]
        node = self._step.nodes[self._step.makers[name]]
        pieces = {base: self._ahead(base) for base in node.reads()}
        node(pieces, {}, {})
        return pieces[name]

    def _deliver(self, moment: int, index: int) -> None:
        node, passage = self._step.nodes[moment], self._passages.pop((moment, index))
        piece, name = passage.result(), node.moves[index][0]
        if index not in node.after:
            self._arrived.setdefault(moment, {})[index] = piece
        elif name not in self._dead[moment]:
            self.pieces[name] = piece
            if passage.has_steps:
                self._fresh.add(name)
