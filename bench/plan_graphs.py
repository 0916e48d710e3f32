"""Graphs for the planner's benchmark and tests: stored, deepened, pinned by hand, and random."""

import copy
import gzip
import json
import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

Graph = dict[str, Any]

FOLDER = Path(__file__).resolve().parent.parent / "testdata" / "graphs"
NAMES = ["llama-tiny", "resnet-50", "gpt2", "bert-base", "llama3-8b", "mixtral-8x7b"]
LAYER = re.compile(r"(?<=layers\.)\d+")


def path_of(name: str) -> Path:
    return FOLDER / f"{name}.json.gz"


def load(name: str) -> Graph:
    graph: Graph = json.loads(gzip.decompress(path_of(name).read_bytes()))
    return graph


def on_mesh(graph: Graph, shape: list[int]) -> Graph:
    """What is fixed keeps its placement on the first axis, and is whole on the others."""

    def placed(entry: dict[str, Any]) -> dict[str, Any]:
        if "placements" not in entry:
            return entry
        return entry | {"placements": entry["placements"][:1] + ["R"] * (len(shape) - 1)}

    kept = {key: value for key, value in graph.items() if key not in ("expect", "features")}
    ends = {key: list(map(placed, graph[key])) for key in ("inputs", "outputs")}
    return kept | ends | {"mesh": shape}


def _renamed(value: Any, rename: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_renamed(entry, rename) for entry in value]
    if isinstance(value, dict):
        names = ("ref", "name", "like")
        return {k: rename(v) if k in names else _renamed(v, rename) for k, v in value.items()}
    return value


def deepened(graph: Graph, extra: int, layer: int = 16) -> Graph:
    """A decoder with `extra` more copies of one middle layer, forward and backward."""
    nodes = graph["nodes"]
    loss = next(i for i, node in enumerate(nodes) if "nll_loss_forward" in node["op"])

    def readers(index: int) -> list[int]:
        weight = {"ref": f"model.layers.{index}.input_layernorm.weight"}
        return [i for i, node in enumerate(nodes) if weight in node["args"]]

    (forward, backward), (next_forward, next_backward) = readers(layer), readers(layer + 1)

    def place(i: int) -> tuple[int, str]:
        """A node's layer, and a name for its place within any layer."""
        if i < loss:
            steps, offset = divmod(i - forward, next_forward - forward)
        else:
            steps, offset = divmod(backward - i, backward - next_backward)
        return layer + steps, f"{'forward' if i < loss else 'backward'}_{offset}"

    names = {}
    for i, node in enumerate(nodes):
        for k, result in enumerate(node["outputs"]):
            index, where = place(i)
            names[result["name"]] = f"layers.{max(index, 0)}.{where}_{k}" + "_before" * (index < 0)

    def shifted(entry: Any, shift: int) -> Any:
        def move(match: re.Match[str]) -> str:
            return str(int(match[0]) + shift * (int(match[0]) >= layer - 1))

        return _renamed(entry, lambda name: LAYER.sub(move, names.get(name, name)))

    def shifts(index: int) -> range:
        return range(extra * (index > layer), extra * (index >= layer) + 1)

    def by_name(entries: list[Any], key: str) -> list[Any]:
        found = [(entry, LAYER.search(entry.get(key, ""))) for entry in entries]
        last = 2 * len(nodes)
        return [
            shifted(entry, shift)
            for entry, match in found
            for shift in shifts(int(match[0]) if match else last)
        ]

    timed = [
        ((i >= loss, (place(i)[0] + shift) * (1 if i < loss else -1), i), shifted(node, shift))
        for i, node in enumerate(nodes)
        for shift in shifts(place(i)[0])
    ]
    return graph | {
        "inputs": by_name(graph["inputs"], "name"),
        "nodes": [node for _, node in sorted(timed, key=lambda entry: entry[0])],
        "outputs": by_name(graph["outputs"], "like"),
    }


def pinned_llama(graph: Graph, tensor_parallel: bool) -> Graph:
    """Fully sharded data parallelism on both axes, or on the first beside tensor parallelism.

    It pins every parameter and the result of every forward projection, and leaves the rest free.
    """
    graph = copy.deepcopy(graph)
    products = {}
    for tensor in graph["inputs"]:
        if tensor.get("role") != "parameter":
            continue
        name = tensor["name"]
        if not tensor_parallel:
            tensor["placements"], products[name] = ["S(0)", "S(0)"], ["S(0)", "S(0)"]
        elif len(tensor["shape"]) == 1:
            tensor["placements"] = ["S(0)", "R"]
        elif "o_proj" in name or "down_proj" in name:
            tensor["placements"], products[name] = ["S(0)", "S(1)"], ["S(0)", "P(sum)"]
        else:
            tensor["placements"], products[name] = ["S(1)", "S(0)"], ["S(0)", "S(1)"]
    transposed = {}
    for node in graph["nodes"]:
        if node["op"] == "aten.t.default" and node["args"][0]["ref"] in products:
            transposed[node["outputs"][0]["name"]] = products[node["args"][0]["ref"]]
        elif node["op"] == "aten.mm.default" and node["args"][1]["ref"] in transposed:
            node["to"] = [transposed[node["args"][1]["ref"]]]
    return graph


def random_graph(seed: int, nodes: int, mesh: list[int], in_place: bool = False) -> Graph:
    """Products, sums, views and perhaps writes, on matrices that the mesh may split unevenly."""
    draw = random.Random(seed)
    rows, columns = draw.choice([(8, 12), (6, 6), (16, 4), (5, 7)])
    inputs: list[dict[str, Any]] = [
        {"name": "x", "shape": [rows, columns], "placements": ["S(0)"] + ["R"] * (len(mesh) - 1)}
    ]
    shapes = {"x": [rows, columns]}
    made = []
    ops = ["mm", "mm", "add", "mul", "tanh", "t", "view"] + ["tanh_", "mul_", "slice"] * in_place
    for i in range(nodes):
        op, name = draw.choice(ops), f"v{i}"
        source = draw.choice(list(shapes)[-3:])
        m, n = shapes[source]
        args: list[Any] = [{"ref": source}]
        shape = [m, n]
        if op == "mm":
            shape = [m, draw.choice([4, 6, 12])]
            inputs.append({"name": f"w{i}", "shape": [n, shape[1]], "role": "parameter"})
            args.append({"ref": f"w{i}"})
        elif op in ("add", "mul"):
            args.append({"ref": draw.choice([k for k, s in shapes.items() if s == shape])})
        elif op == "mul_":
            args.append(0.5)
        elif op == "slice":
            shape = [m, (n + 1) // 2]
            args += [1, 0, shape[1]]
        elif op in ("t", "view"):
            shape = [n, m]
            args += [shape] * (op == "view")
        shapes[name] = shape
        made.append({"op": op, "args": args, "outputs": [{"name": name, "shape": shape}]})
    outputs: list[dict[str, Any]] = [{"ref": f"v{nodes - 1}", "placements": ["R"] * len(mesh)}]
    outputs += [{"ref": name} for name in draw.sample(list(shapes), 2)]
    device = {"flops": 1e6, "memory_bandwidth": 1e7}
    return {"mesh": mesh, "device": device, "inputs": inputs, "nodes": made, "outputs": outputs}
