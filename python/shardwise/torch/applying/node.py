"""One node of a planned graph, ready to run on a rank's pieces."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch

import shardwise
from shardwise.torch import _routing
from shardwise.torch._hooks.ops import find_op, signature
from shardwise.torch._layouts import position_in
from shardwise.torch._moves import OPTIONS, ROUTED_OPTIONS
from shardwise.torch._program import Program, Source
from shardwise.torch._random import Stream, drawn_spec, draws, redraws_mask
from shardwise.torch._routing import Routing, has_ragged
from shardwise.torch._values import Json, decode, slots, with_slots
from shardwise.torch.applying.moves import Move, PlannedMoves

Pieces = dict[str, torch.Tensor]
Routings = dict[int | None, Routing]  # What one run has read so far, by the plan's numbers.

_NO_ROUTING = Routing()


def as_planned(node: Json, decision: Json) -> Json:
    """The graph's node, with the call and the names of tensors that the plan has for it."""
    renamed = decision.get("renamed", {})

    def rename(value: Any) -> Any:
        if isinstance(value, list):
            return [rename(entry) for entry in value]
        if not isinstance(value, dict):
            return value
        return {
            key: renamed.get(entry, entry)
            if key in ("ref", "name") and isinstance(entry, str)
            else rename(entry)
            for key, entry in value.items()
        }

    node = rename(node) if renamed else node
    if (replacement := decision.get("replacement")) is None:
        return node
    return {
        "op": replacement["op"],
        "args": [],
        "kwargs": replacement["args"],
        "outputs": node["outputs"],
    }


class PlannedNode:
    """`node` is as planned, `decision` the plan's for it, and `tensors` the graph's by name."""

    def __init__(
        self, node: Json, decision: Json, tensors: Mapping[str, Json], moves: PlannedMoves
    ) -> None:
        self._op, self._mesh = find_op(node["op"]), moves.mesh
        self._routing: int | None = decision.get("routing")
        self._routed_by = decision["routed_by"] if decision.get("reads_routing") else None
        call = signature(self._op)
        if call.written:
            raise shardwise.Error(f"apply: {node['op']} writes in place, as no exported node does")
        given = call.bind(node["args"], node.get("kwargs", {}))
        given = {name: given[name] for name in call.arguments if name in given}
        self._arguments = {name: decode(value, call.types[name]) for name, value in given.items()}
        self._refs = {slot: value["ref"] for slot, value in slots(given, dict)}
        self._outputs = [output and output["name"] for output in node["outputs"]]

        self.layouts = dict(zip(self._refs, filter(None, decision["inputs"]), strict=True))
        made = dict(zip(self._outputs, decision["outputs"], strict=True))
        # By the index of the decision's reshard: its tensor's name, and its move.
        self.moves: dict[int, tuple[str, Move]] = {}
        self.after: list[int] = []
        self._before: dict[str, int] = {}  # By slot.
        self._kept: list[str] = []  # The slots whose copies take the place of their tensors.
        self.copies: dict[str, str] = {}  # For each resharded slot, a name for its copy.
        self.shared: set[str] = set()  # The copies that are there already.
        for index, reshard in enumerate(decision["reshards"]):
            slot, ref, steps = reshard["tensor"], reshard["ref"], reshard["steps"]
            self.moves[index] = ref, moves(tensors[ref], reshard)
            if reshard["when"] == "after":
                self.after.append(index)
                made[ref] = steps[0]["from"]
                continue
            self._before[slot] = index
            self.copies[slot] = f"{ref} as {steps[-1]['to']}"
            if "shared_with" in reshard:
                self.shared.add(self.copies[slot])
            if reshard.get("kept"):
                self._kept.append(slot)
        price = sum(collective["bytes"] for collective in decision.get("collectives", ()))
        local = self._local_call(node, given, made, tensors)
        self._program_for = functools.partial(self._local_program, local, given, price)
        # With ragged pieces, each run has a program of its own.
        is_routed = has_ragged((*self.layouts.values(), *made.values()))
        self._program = None if is_routed else self._program_for(None)

    def reads(self) -> Iterator[str]:
        """The tensors and copies that it needs from before."""
        yield from self._refs.values()
        yield from self.shared

    def makes(self) -> Iterator[str]:
        yield from filter(None, self._outputs)
        yield from (copy for copy in self.copies.values() if copy not in self.shared)

    def repeats_dropout_of(self) -> str | None:
        """For attention's backward with dropout, the graph's name of the forward's seed."""
        return self._refs["philox_seed"] if redraws_mask(self._arguments) else None

    def routing_in(self, routings: Routings) -> Routing:
        return routings.get(self._routing, _NO_ROUTING)

    def __call__(
        self, pieces: Pieces, routings: Routings, arrived: dict[int, torch.Tensor]
    ) -> None:
        """Adds the pieces that it makes, before any reshard of those, and the part of its routing
        that it is first to know. `arrived` has the results of the reshards that ran ahead."""
        routing = self.routing_in(routings)
        for slot, index in self._before.items():
            if index in arrived:
                pieces[self.copies[slot]] = arrived.pop(index)
        if (by := self._routed_by) is not None:
            whole, name = self._operand(by["argument"], pieces, routing), signature(self._op).name
            routing |= _routing.read(name, by, whole, self._mesh.shape, routing)
            routings[self._routing] = routing
        operands = {slot: self._operand(slot, pieces, routing) for slot in self._refs}
        pieces.update((self._refs[slot], operands[slot]) for slot in self._kept)
        program = self._program or self._program_for(routing)
        results = program(with_slots(self._arguments, operands))
        pieces.update((n, made) for n, made in zip(self._outputs, results, strict=True) if n)

    def _operand(self, slot: str, pieces: Pieces, routing: Routing) -> torch.Tensor:
        if (copy := self.copies.get(slot)) is None:
            return pieces[self._refs[slot]]
        if copy not in pieces:
            ref, move = self.moves[self._before[slot]]
            pieces[copy] = move(pieces[ref], routing, None).result()
        return pieces[copy]

    def _local_call(self, node: Json, given: Json, made: Json, tensors: Mapping[str, Json]) -> Json:
        """The way from the plan's layouts of the operands to those of the results."""
        operands = {
            slot: _shape_and_dtype(tensors[ref]) | {"placements": self.layouts[slot]}
            for slot, ref in self._refs.items()
        }
        call = {"op": node["op"], "args": with_slots(given, operands)}
        call["to"] = [made[name] if name else None for name in self._outputs]
        if all(output is None or "shape" in output for output in node["outputs"]):
            call["outputs"] = [output and _shape_and_dtype(output) for output in node["outputs"]]
        if "schema" in node:
            call["schema"] = node["schema"]
        return call

    def _local_program(
        self, call: Json, given: Json, price: int, routing: Routing | None
    ) -> Program:
        mesh = self._mesh
        options = OPTIONS if routing is None else ROUTED_OPTIONS
        call = call | {"mesh": mesh.shape if routing is None else routing.on(mesh.shape)}
        answer = shardwise.solve(call, rank=position_in(mesh), with_reshards=True, **options)
        if answer["cost"]["bytes"] > price:
            raise shardwise.Error(
                f"apply: the plan has a strategy that {call['op']} does not offer"
            )
        stream = Stream(drawn_spec(answer, mesh)) if draws(self._op, given) else None
        source = Source(self._op, call["args"], "rewrite" in answer, stream)
        return Program(answer["local"], mesh, source)


def _shape_and_dtype(tensor: Json) -> Json:
    return {key: tensor[key] for key in ("shape", "dtype") if key in tensor}
