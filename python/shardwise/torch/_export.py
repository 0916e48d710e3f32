"""A model's training step as a graph for the planner."""

import contextlib
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import fx, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Placement

import shardwise
from shardwise.torch._as_cuda import AsCuda, relabel
from shardwise.torch._hooks.ops import Op, signature
from shardwise.torch._hooks.tracing import tree_leaves
from shardwise.torch._layouts import encode_placement
from shardwise.torch._settings import settings_of
from shardwise.torch._trace import NEEDS_DATA, Tensors, trace, trained_names
from shardwise.torch._values import Inexpressible, Json, as_list, encode, name_of

aten = torch.ops.aten


def export(
    model: nn.Module,
    example_inputs: torch.Tensor | Sequence[Any] | Mapping[str, Any],
    mesh: DeviceMesh | Sequence[int] | None = None,
    *,
    placements: Mapping[str, Sequence[Placement | str]] | None = None,
    loss: Callable[[Any], torch.Tensor] | None = None,
    device: torch.device | str | None = None,
) -> Json:
    """The graph of the model's forward and backward pass, traced on fake tensors.

    `example_inputs` are the arguments of `forward`, by position or by name. `mesh` is by default
    one axis over all ranks. An input has its first dim split on the first axis, unless `placements`
    has its name; a parameter or buffer that it does not name is the planner's to place. `loss`
    takes the model's result to a scalar. Without it, the result is that scalar or has it as `loss`.
    `device` is the one to trace for, whose kernels the graph then has. By default it is that of a
    device mesh, or else each tensor's own.
    """
    if isinstance(example_inputs, torch.Tensor):
        example_inputs = [example_inputs]
    if isinstance(example_inputs, Mapping):
        args, kwargs = [], dict(example_inputs)
    else:
        args, kwargs = list(example_inputs), {}
    arguments = name_arguments(model, args, kwargs)
    batch = {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}
    parameters, buffers = dict(model.named_parameters()), dict(model.named_buffers())
    if twice := sorted((parameters | buffers).keys() & batch.keys()):
        raise shardwise.Error(f"export: '{twice[0]}' names an input, and a tensor of the model too")

    def loss_of(given: Tensors) -> torch.Tensor:
        values = [given[name] if name in batch else value for name, value in arguments.items()]
        result = model(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))
        return _scalar(loss(result) if loss else getattr(result, "loss", result))

    graph_mesh = _describe_mesh(mesh)
    axes = len(graph_mesh["shape"])
    inputs = [
        *(_tensor(name, value) | {"role": "parameter"} for name, value in parameters.items()),
        *(_tensor(name, value) | {"role": "buffer"} for name, value in buffers.items()),
        *(_batch_input(name, value, axes) for name, value in batch.items()),
    ]
    _place(inputs, placements or {})
    source = settings_of(model, arguments)
    if device is None and isinstance(mesh, DeviceMesh):
        device = mesh.device_type
    is_absent = device is not None and _is_absent(device)
    with AsCuda() if is_absent else contextlib.nullcontext():
        traced = trace(model, batch, loss_of, "cpu" if is_absent else device)
    graph = _Writer(traced, inputs).graph(trained_names(model), axes)
    for node in graph["nodes"] if is_absent else ():
        relabel(node)
    return {"mesh": graph_mesh, "features": "all", "source": source, **graph}


def name_arguments(model: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Json:
    """The arguments of a call of the model, under their names in the graph."""
    declared = inspect.signature(model.forward).parameters.values()
    names = [p.name for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names += [f"input_{index}" for index in range(len(names), len(args))]
    arguments = dict(zip(names, args, strict=False), **kwargs)
    for name, value in arguments.items():
        leaves = tree_leaves(value)
        if any(isinstance(leaf, torch.Tensor) and leaf is not value for leaf in leaves):
            raise shardwise.Error(f"input '{name}': expected a tensor, found a collection of them")
    return arguments


def _is_absent(device: torch.device | str) -> bool:
    """Whether it is CUDA, and this process has none."""
    here = torch.accelerator.current_accelerator(check_available=True)
    kinds = dict.fromkeys(["cpu", "meta", "cuda", *([here.type] if here else [])])
    if (kind := str(device).partition(":")[0]) not in kinds:
        raise shardwise.Error(f"export: expected a device among {', '.join(kinds)}, found {device}")
    return kind == "cuda" and not torch.cuda.is_available()


def _scalar(loss: object) -> torch.Tensor:
    if isinstance(loss, torch.Tensor) and loss.dim() == 0:
        return loss
    found = f"shape {list(loss.shape)}" if isinstance(loss, torch.Tensor) else type(loss).__name__
    raise shardwise.Error(f"export: expected a scalar loss, found {found}; `loss=` can make one")


def _describe_mesh(mesh: DeviceMesh | Sequence[int] | None) -> Json:
    if mesh is None:
        return {"shape": [dist.get_world_size() if dist.is_initialized() else 1]}
    if not isinstance(mesh, DeviceMesh):
        return {"shape": list(mesh)}
    names = {"names": list(mesh.mesh_dim_names)} if mesh.mesh_dim_names else {}
    return {"shape": list(mesh.shape), **names}


def _tensor(name: str, value: torch.Tensor) -> Json:
    return {"name": name, "shape": list(value.shape), "dtype": name_of(value.dtype)}


def _batch_input(name: str, value: torch.Tensor, axes: int) -> Json:
    entry = _tensor(name, value)
    entry["placements"] = ["S(0)" if value.dim() else "R"] + ["R"] * (axes - 1)
    if value.dtype in (torch.int32, torch.int64) and value.numel() and not value.is_meta:
        entry["range"] = [0, max(int(value.max()), 0) + 1]  # Indices that `validate` may draw.
    return entry


def _place(inputs: list[Json], placements: Mapping[str, Sequence[Placement | str]]) -> None:
    by_name = {entry["name"]: entry for entry in inputs}
    for name, layout in placements.items():
        if name not in by_name:
            raise shardwise.Error(f"export: `placements` has '{name}', which names no tensor")
        texts = [p if isinstance(p, str) else encode_placement(p) for p in layout]
        by_name[name]["placements"] = texts


class _Writer:
    """Turns a trace into the graph's JSON. Its placeholders are the `inputs`, in order."""

    def __init__(self, traced: fx.GraphModule, inputs: list[Json]) -> None:
        self._traced, self._inputs = traced, inputs
        self._nodes: list[Json] = []
        self._updates: list[Json] = []
        self._taken = {entry["name"] for entry in inputs}
        self._known = {n for op in shardwise.ops() for n in (op["name"], *op["aliases"])}
        placeholders = traced.graph.find_nodes(op="placeholder")
        self._names = {node: e["name"] for node, e in zip(placeholders, inputs, strict=True)}

    def graph(self, trained: Sequence[str], axes: int) -> Json:
        for node in self._traced.graph.nodes:
            if node.op == "get_attr":
                self._add_constant(node, axes)
            elif node.op == "call_function":
                self._add_call(node)
        loss, *gradients = cast(list[fx.Node | None], self._traced.graph.output_node().args[0])
        outputs = [self._ref(loss) | {"placements": ["R"] * axes, "role": "loss"}]
        outputs += [
            self._ref(gradient) | {"like": name, "role": "gradient"}
            for name, gradient in zip(trained, gradients, strict=True)
            if gradient is not None
        ]
        return {"inputs": self._inputs, "nodes": self._nodes, "outputs": outputs + self._updates}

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
        entry = _tensor(self._name(node), value) | {"placements": ["R"] * axes, "value": numbers}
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
            _tensor(name if result is value else f"{name}.{i}", result)
            if isinstance(result, torch.Tensor)
            else None
            for i, result in enumerate(results)
        ]
        return call


def _is_static(result: object) -> bool:
    if not isinstance(result, torch.Tensor):
        return result is None or isinstance(result, int)  # As attention's lengths.
    return all(isinstance(size, int) for size in result.shape)
