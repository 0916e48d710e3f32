"""One node of a planned graph, ready to run on a rank's pieces."""

from collections.abc import Iterator, Mapping

import torch
from torch.distributed.device_mesh import DeviceMesh

import shardwise
from shardwise.torch._moves import Move, layouts_along
from shardwise.torch._program import BY_POSITION, Program, slots, with_slots
from shardwise.torch._values import (
    Json,
    decode,
    find_op,
    position_in,
    signature,
)

# A graph has no strides, and a collective changes them. Nothing is written in place, so a copy will
# do where no view exists.
_RESHAPES = (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)

type Pieces = dict[str, torch.Tensor]


def move_of(mesh: DeviceMesh, tensor: Json, steps: list[Json]) -> Move:
    """The reshard of a graph's tensor."""
    return Move(mesh, tensor["shape"], dtype_of(tensor), layouts_along(steps))


def dtype_of(tensor: Json) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, tensor.get("dtype", "float32"))
    return dtype


class PlannedNode:
    """`node` is the graph's, `decision` the plan's for it, and `tensors` the graph's by name."""

    def __init__(
        self, node: Json, decision: Json, tensors: Mapping[str, Json], mesh: DeviceMesh
    ) -> None:
        self._op = find_op(node["op"])
        call = signature(self._op)
        if call.written:
            raise shardwise.Error(f"apply: {node['op']} writes in place, as no exported node does")
        given = call.bind(node["args"], node.get("kwargs", {}))
        given = {name: given[name] for name in call.arguments if name in given}
        self._arguments = {name: decode(value, call.types[name]) for name, value in given.items()}
        self._refs = {slot: value["ref"] for slot, value in slots(given, dict)}
        self._outputs = [output and output["name"] for output in node["outputs"]]

        layouts = dict(zip(self._refs, filter(None, decision["inputs"]), strict=True))
        made = dict(zip(self._outputs, decision["outputs"], strict=True))
        self._before: dict[str, list[Move]] = {slot: [] for slot in self._refs}
        self._after: dict[str, list[Move]] = {name: [] for name in self._outputs if name}
        self.copies: dict[str, str] = {}  # For each resharded slot, a name for its copy.
        self.shared: set[str] = set()  # The copies that are there already.
        for reshard in decision["reshards"]:
            slot, ref, steps = reshard["tensor"], reshard["ref"], reshard["steps"]
            if reshard["when"] == "after":
                self._after[ref].append(move_of(mesh, tensors[ref], steps))
                made[ref] = steps[0]["from"]
                continue
            self._before[slot].append(move_of(mesh, tensors[ref], steps))
            self.copies[slot] = f"{ref} as {steps[-1]['to']}"
            if "shared_with" in reshard:
                self.shared.add(self.copies[slot])
        if decision.get("rewrite") == BY_POSITION:
            self._run_whole(layouts, made, tensors, mesh)
        self._program = self._local_program(node, given, layouts, made, tensors, mesh)

    def reads(self) -> Iterator[str]:
        """The tensors and copies that it needs from before."""
        yield from self._refs.values()
        yield from self.shared

    def makes(self) -> Iterator[str]:
        yield from self._after
        yield from (copy for copy in self.copies.values() if copy not in self.shared)

    def __call__(self, pieces: Pieces) -> None:
        """Adds the pieces of what it makes."""
        operands = {slot: self._operand(slot, pieces) for slot in self._refs}
        results = self._program(with_slots(self._arguments, operands))
        for name, result in zip(self._outputs, results, strict=True):
            if name is not None:
                pieces[name] = _moved(result, self._after[name])

    def _operand(self, slot: str, pieces: Pieces) -> torch.Tensor:
        piece, moves = pieces[self._refs[slot]], self._before[slot]
        if (copy := self.copies.get(slot)) is not None:
            if copy not in pieces:
                pieces[copy] = moves[0](piece)
            piece, moves = pieces[copy], moves[1:]
        piece = _moved(piece, moves)
        return piece.contiguous() if self._op in _RESHAPES else piece

    def _run_whole(
        self, layouts: Json, made: Json, tensors: Mapping[str, Json], mesh: DeviceMesh
    ) -> None:
        """Has every rank draw the whole of a random result, and keep its own piece."""
        whole = ["R"] * mesh.ndim
        for slot, layout in layouts.items():
            gather = [{"from": layout, "to": whole}]
            self._before[slot].append(move_of(mesh, tensors[self._refs[slot]], gather))
            layouts[slot] = whole
        for name, moves in self._after.items():
            moves.insert(0, move_of(mesh, tensors[name], [{"from": whole, "to": made[name]}]))
            made[name] = whole

    def _local_program(
        self,
        node: Json,
        given: Json,
        layouts: Json,
        made: Json,
        tensors: Mapping[str, Json],
        mesh: DeviceMesh,
    ) -> Program:
        """Asks for the strategy that takes these layouts to those, which is the plan's."""
        operands = {
            slot: _shape_and_dtype(tensors[ref]) | {"placements": layouts[slot]}
            for slot, ref in self._refs.items()
        }
        call = {"op": node["op"], "mesh": mesh.shape, "args": with_slots(given, operands)}
        call["to"] = [made[name] if name else None for name in self._outputs]
        if "schema" in node:
            outputs = [output and _shape_and_dtype(output) for output in node["outputs"]]
            call |= {"schema": node["schema"], "outputs": outputs}
        answer = shardwise.solve(call, rank=position_in(mesh))
        if answer["reshards"]:
            raise shardwise.Error(
                f"apply: the plan has a strategy that {node['op']} does not offer"
            )
        return Program(self._op, call["args"], answer, mesh.device_type)


def _moved(piece: torch.Tensor, moves: list[Move]) -> torch.Tensor:
    for move in moves:
        piece = move(piece)
    return piece


def _shape_and_dtype(tensor: Json) -> Json:
    return {key: tensor[key] for key in ("shape", "dtype") if key in tensor}
