"""One node of a planned graph, ready to run on a rank's pieces."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping

import torch
from torch.distributed.device_mesh import DeviceMesh

import shardwise
from shardwise.torch import _routing
from shardwise.torch._hooks.ops import find_op, signature
from shardwise.torch._layouts import position_in
from shardwise.torch._moves import OPTIONS, ROUTED_OPTIONS, Move, move_of
from shardwise.torch._program import Program, Source
from shardwise.torch._random import Stream, drawn_spec, draws, redraws_mask
from shardwise.torch._routing import Routing, has_ragged
from shardwise.torch._values import Json, decode, slots, with_slots

Pieces = dict[str, torch.Tensor]
Routings = dict[int | None, Routing]  # What one run has read so far, by the plan's numbers.
RoutedMove = Callable[[torch.Tensor, Routing], torch.Tensor]


class PlannedMoves:
    """This rank's programs for a plan's reshards. `planned` is the plan's mesh."""

    def __init__(self, mesh: DeviceMesh, planned: Json | list[int]) -> None:
        self.mesh = mesh
        # Its links may differ in speed. Its ranks count by position here.
        self._planned = planned | {"ranks": None} if isinstance(planned, dict) else planned
        self._moves: dict[str, RoutedMove] = {}

    def __call__(self, tensor: Json, steps: list[Json]) -> RoutedMove:
        start = _shape_and_dtype(tensor) | {"placements": steps[0]["from"]}
        if (key := str((start, steps))) not in self._moves:
            self._moves[key] = self._move({"tensor": start, "to": steps[-1]["to"]}, steps)
        return self._moves[key]

    def _move(self, question: Json, steps: list[Json]) -> RoutedMove:
        options = self._options_of(question, steps) | {"rank": position_in(self.mesh)}

        def move_on(mesh: Json | list[int]) -> Move:
            return move_of(shardwise.reshard(question | {"mesh": mesh}, **options), self.mesh)

        if has_ragged((steps[0]["from"], steps[-1]["to"])):
            return lambda piece, routing: move_on(routing.on(self._planned))(piece)
        move = move_on(self._planned)
        return lambda piece, _: move(piece)

    def _options_of(self, question: Json, steps: list[Json]) -> Json:
        """A plan does not say with which options it was made, but its steps show it. If none gives
        them, as for a plan from another release, the last sends the least."""
        for objective, features in itertools.product(("seconds", "bytes"), ([], "all")):
            options: Json = {"objective": objective, "features": features}
            if shardwise.reshard(question | {"mesh": self._planned}, **options)["steps"] == steps:
                break
        return options


def dtype_of(tensor: Json) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, tensor.get("dtype", "float32"))
    return dtype


class PlannedNode:
    """`node` is the graph's, `decision` the plan's for it, and `tensors` the graph's by name."""

    def __init__(
        self, node: Json, decision: Json, tensors: Mapping[str, Json], moves: PlannedMoves
    ) -> None:
        if (replacement := decision.get("replacement")) is not None:
            node = {"op": replacement["op"], "outputs": node["outputs"]}
            node |= {"args": [], "kwargs": replacement["args"]}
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
        self._before: dict[str, RoutedMove] = {}
        self._after: dict[str, RoutedMove] = {}
        self._kept: list[str] = []  # The slots whose copies take the place of their tensors.
        self.copies: dict[str, str] = {}  # For each resharded slot, a name for its copy.
        self.shared: set[str] = set()  # The copies that are there already.
        for reshard in decision["reshards"]:
            slot, ref, steps = reshard["tensor"], reshard["ref"], reshard["steps"]
            if reshard["when"] == "after":
                self._after[ref] = moves(tensors[ref], steps)
                made[ref] = steps[0]["from"]
                continue
            self._before[slot] = moves(tensors[ref], steps)
            self.copies[slot] = f"{ref} as {steps[-1]['to']}"
            if "shared_with" in reshard:
                self.shared.add(self.copies[slot])
            if reshard.get("kept"):
                self._kept.append(slot)
        price = sum(collective["bytes"] for collective in decision.get("collectives", ()))
        call = self._local_call(node, given, made, tensors)
        self._program_for = functools.partial(self._local_program, call, given, price)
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

    def __call__(self, pieces: Pieces, routings: Routings) -> None:
        """Adds the pieces of what it makes, and the part of its routing that it is first to know."""
        routing = routings.get(self._routing, Routing())
        if (by := self._routed_by) is not None:
            whole, name = self._operand(by["argument"], pieces, routing), signature(self._op).name
            routing |= _routing.read(name, by, whole, self._mesh.shape, routing)
            routings[self._routing] = routing
        operands = {slot: self._operand(slot, pieces, routing) for slot in self._refs}
        pieces.update((self._refs[slot], operands[slot]) for slot in self._kept)
        program = self._program or self._program_for(routing)
        results = program(with_slots(self._arguments, operands))
        for name, result in zip(self._outputs, results, strict=True):
            if name is not None:
                pieces[name] = self._after[name](result, routing) if name in self._after else result

    def _operand(self, slot: str, pieces: Pieces, routing: Routing) -> torch.Tensor:
        if (copy := self.copies.get(slot)) is None:
            return pieces[self._refs[slot]]
        if copy not in pieces:
            pieces[copy] = self._before[slot](pieces[self._refs[slot]], routing)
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

    def _local_program(self, call: Json, given: Json, price: int, routing: Routing | None) -> Program:
        mesh = self._mesh
        options = OPTIONS if routing is None else ROUTED_OPTIONS
        call = call | {"mesh": mesh.shape if routing is None else routing.on(mesh.shape)}
        answer = shardwise.solve(call, rank=position_in(mesh), with_reshards=True, **options)
        if answer["cost"]["bytes"] > price:
            raise shardwise.Error(f"apply: the plan has a strategy that {call['op']} does not offer")
        stream = Stream(drawn_spec(answer, mesh)) if draws(self._op, given) else None
        source = Source(self._op, call["args"], "rewrite" in answer, stream)
        return Program(answer["local"], mesh, source)


def _shape_and_dtype(tensor: Json) -> Json:
    return {key: tensor[key] for key in ("shape", "dtype") if key in tensor}
