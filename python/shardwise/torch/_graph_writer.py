"""Turns a trace into a graph's JSON."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, cast

import torch
from torch import fx

import shardwise
from shardwise.torch._hooks.ops import Op, signature
from shardwise.torch._trace import NEEDS_DATA
from shardwise.torch._values import Inexpressible, Json, as_list, encode, name_of, slots

aten = torch.ops.aten


def tensor_entry(name: str, value: torch.Tensor) -> Json:
    return {"name": name, "shape": list(value.shape), "dtype": name_of(value.dtype)}


def needed_for(nodes: Sequence[Json], outputs: Iterable[Json]) -> list[int]:
    """The indices of the nodes that these outputs depend on, in order."""
    wanted, needed = {output["ref"] for output in outputs}, []
    for index, node in reversed(list(enumerate(nodes))):
        if any(output and output["name"] in wanted for output in node["outputs"]):
            needed.append(index)
            arguments = {str(i): arg for i, arg in enumerate(node["args"])} | node.get("kwargs", {})
            wanted.update(value["ref"] for _, value in slots(arguments, dict))
    return needed[::-1]


class GraphWriter:
    """The trace's placeholders are the `inputs`, in order."""

    def __init__(self, traced: fx.GraphModule, inputs: list[Json]) -> None:
        self._traced, self._inputs = traced, inputs
        self._nodes: list[Json] = []
        self._updates: list[Json] = []
        self._taken = {entry["name"] for entry in inputs}
        self._known = {n for op in shardwise.ops() for n in (op["name"], *op["aliases"])}
        placeholders = traced.graph.find_nodes(op="placeholder")
        self._names = {node: e["name"] for node, e in zip(placeholders, inputs, strict=True)}

    def graph(self, followed: Sequence[str], results: Sequence[Json], axes: int) -> Json:
        """`results` has the keys of each model result among the outputs, but for `ref`."""
        for node in self._traced.graph.nodes:
            if node.op == "get_attr":
                self._add_constant(node, axes)
            elif node.target is torch.ops.shardwise_trace.gradient_of.default:
                self._add_arriving_gradient(node, results)
            elif node.op == "call_function":
                self._add_call(node)
        ends = cast(list[fx.Node | None], self._traced.graph.output_node().args[0])
        outputs = [self._ref(end) | keys for end, keys in zip(ends, results, strict=False)]
        gradients = [
            self._ref(gradient) | {"like": name, "role": "gradient"}
            for name, gradient in zip(followed, ends[len(results) :], strict=True)
            if gradient is not None
        ]
        nodes = self._with_updates_forward(outputs)
        return {
            "inputs": self._inputs,
            "nodes": nodes,
            "outputs": outputs + gradients + self._updates,
        }

    def _with_updates_forward(self, results: Sequence[Json]) -> list[Json]:
        """The trace stores buffers last, but that is a part of the forward pass."""
        end = 1 + max(needed_for(self._nodes, results), default=-1)
        updating = set(needed_for(self._nodes, self._updates))
        order = sorted(range(len(self._nodes)), key=lambda i: i >= end and i not in updating)
        return [self._nodes[index] for index in order]

    def _add_arriving_gradient(self, node: fx.Node, results: Sequence[Json]) -> None:
        position = cast(int, node.args[1])
        self._names[node] = name = f"grad_output_{position}"
        if name in self._taken:
            raise shardwise.Error(f"export: '{name}' names a tensor, and a result's gradient too")
        self._inputs.append(tensor_entry(name, node.meta["val"]) | results[position])

    def _name(self, node: fx.Node) -> str:
        name = node.name
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        self._names[node] = name
        return name

    def _ref(self, node: Any) -> Json:
        return {"ref": self._names[node]}

    def _add_constant(self, node: fx.Node, axes: int) -> None:
        value = getattr(self._traced, str(node.target))
        numbers = encode(value.flatten().tolist(), self._ref, fx.Node)
        entry = tensor_entry(self._name(node), value) | {
            "placements": ["R"] * axes,
            "value": numbers,
        }
        self._inputs.append(entry)

    def _add_call(self, node: fx.Node) -> None:
        if node.target is operator.getitem:
            self._names[node] = f"{self._ref(node.args[0])['ref']}.{node.args[1]}"
        elif node.target is aten.copy_.default:
            updated = self._ref(node.args[0])["ref"]
            self._updates.append(
                self._ref(node.args[1]) | {"like": updated, "role": "buffer_update"}
            )
        else:
            try:
                self._nodes.append(self._describe(node))
            except Inexpressible as error:
                raise shardwise.Error(f"export: {node.target}: {error}") from None

    def _describe(self, node: fx.Node) -> Json:
        op, value = node.target, node.meta.get("val")
        results = as_list(value)
        if not isinstance(op, Op) or isinstance(value, int) or not all(map(_is_static, results)):
            raise Inexpressible(NEEDS_DATA)
        call: Json = {"op": signature(op).name, "args": encode(node.args, self._ref, fx.Node)}
        if node.kwargs:
            call["kwargs"] = {k: encode(v, self._ref, fx.Node) for k, v in node.kwargs.items()}
        if call["op"] not in self._known:
            call["schema"] = signature(op).schema
        name = self._name(node)
        call["outputs"] = [
            tensor_entry(name if result is value else f"{name}.{i}", result)
            if isinstance(result, torch.Tensor)
            else None
            for i, result in enumerate(results)
        ]
        return call


def _is_static(result: object) -> bool:
    if not isinstance(result, torch.Tensor):
        return result is None or isinstance(result, int)  # As attention's lengths.
    return all(isinstance(size, int) for size in result.shape)
