"""A model's training step as a graph for the planner."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Placement

import shardwise
from shardwise.torch._as_cuda import AsCuda, relabel
from shardwise.torch._graph_writer import GraphWriter, needed_for, tensor_entry
from shardwise.torch._hooks.tracing import tree_leaves
from shardwise.torch._layouts import encode_placement
from shardwise.torch._settings import is_all_in_eval, settings_of
from shardwise.torch._structure import flatten
from shardwise.torch._trace import Tensors, trace, trained_names
from shardwise.torch._values import Json, name_of

Loss = Callable[[Any], torch.Tensor] | Literal[False] | None
Layouts = Mapping[str, Sequence[Placement | str]]


def export(
    model: nn.Module,
    example_inputs: torch.Tensor | Sequence[Any] | Mapping[str, Any],
    mesh: DeviceMesh | Sequence[int] | None = None,
    *,
    placements: Layouts | None = None,
    loss: Loss = None,
    device: torch.device | str | None = None,
    compute_dtype: torch.dtype | None = None,
) -> Json:
    """The graph of the model's forward and backward pass, traced on fake tensors.

    `example_inputs` are the arguments of `forward`, by position or by name. `mesh` is by default
    one axis over all ranks. An input has its first dim split on the first axis, unless `placements`
    has its name; a parameter or buffer that it does not name is the planner's to place. `loss`
    takes the model's result to a scalar. Without it, the result is that scalar or has it as `loss`;
    if neither, or with `loss=False`, the graph gives all results and takes their gradients.
    `device` is the one to trace for, whose kernels the graph then has. By default it is that of a
    device mesh, or else each tensor's own. Parameters and inputs of floats are cast to a
    `compute_dtype`.
    """
    if isinstance(example_inputs, torch.Tensor):
        example_inputs = [example_inputs]
    if isinstance(example_inputs, Mapping):
        args, kwargs = [], dict(example_inputs)
    else:
        args, kwargs = list(example_inputs), {}
    if device is None and isinstance(mesh, DeviceMesh):
        device = mesh.device_type
    if compute_dtype is not None and not getattr(compute_dtype, "is_floating_point", False):
        raise shardwise.Error(
            f"export: expected a dtype of floats to compute in, found {compute_dtype!r}"
        )
    graph_mesh = _describe_mesh(mesh)
    layouts = {
        name: [p if isinstance(p, str) else encode_placement(p) for p in layout]
        for name, layout in (placements or {}).items()
    }
    exporter = _Exporter(
        model, args, kwargs, len(graph_mesh["shape"]), layouts, loss, device, compute_dtype
    )
    graph = exporter.graph()
    graph["source"] |= settings_of(model, exporter.arguments)
    if not is_all_in_eval(model):
        graph["source"]["in_eval"] = exporter.in_eval(graph)
    return {"mesh": graph_mesh, "features": "all", **graph}


class _Exporter:
    def __init__(
        self,
        model: nn.Module,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        axes: int,
        layouts: Mapping[str, list[str]],
        loss: Loss,
        device: torch.device | str | None,
        compute_dtype: torch.dtype | None,
    ) -> None:
        self._model, self._axes, self._layouts = model, axes, layouts
        self._loss, self._device = loss, device
        self.arguments, self._keywords = name_arguments(model, args, kwargs), list(kwargs)
        self._batch = {n: v for n, v in self.arguments.items() if isinstance(v, torch.Tensor)}
        self._parameters, self._buffers = (
            dict(model.named_parameters()),
            dict(model.named_buffers()),
        )
        if twice := sorted((self._parameters | self._buffers).keys() & self._batch.keys()):
            raise shardwise.Error(
                f"export: '{twice[0]}' names an input, and a tensor of the model too"
            )
        self._dtypes = {
            name: compute_dtype
            for name, tensor in (self._parameters | self._batch).items()
            if compute_dtype and tensor.is_floating_point()
        }

    def graph(self, with_backward: bool = True) -> Json:
        needing = [name for name, tensor in self._batch.items() if tensor.requires_grad]
        followed = [*trained_names(self._model), *needing] if with_backward else []
        source: Json = {"followed": needing} if needing else {}
        if cast := {n: name_of(t.dtype) for n, t in self._batch.items() if n in self._dtypes}:
            source["cast"] = cast
        inputs, results = self._inputs(), [{"placements": ["R"] * self._axes, "role": "loss"}]

        def run(given: Tensors) -> torch.Tensor | list[torch.Tensor]:
            result = self._call(given)
            if self._loss:
                return _scalar(self._loss(result))
            own = getattr(result, "loss", result)
            if self._loss is None and isinstance(own, torch.Tensor) and own.dim() == 0:
                return own
            tensors: list[torch.Tensor] = []
            source["results"] = flatten(result, tensors)
            results[:] = [{"placements": self._layout_of(i, t)} for i, t in enumerate(tensors)]
            return tensors

        is_absent = self._device is not None and _is_absent(self._device)
        with AsCuda() if is_absent else contextlib.nullcontext():
            device = "cpu" if is_absent else self._device
            traced = trace(self._model, self._batch, run, device, self._dtypes, followed)
        names = [entry["name"] for entry in inputs]
        names += [f"output_{i}" for i in range(len(results)) if "results" in source]
        if unknown := sorted(self._layouts.keys() - set(names)):
            raise shardwise.Error(f"export: `placements` has '{unknown[0]}', which names no tensor")
        graph = GraphWriter(traced, inputs).graph(followed, results, self._axes)
        for node in graph["nodes"] if is_absent else ():
            relabel(node)
        return {"source": source, **graph}

    def in_eval(self, exported: Json) -> Json | str:
        """ "same" if the model does the same in eval mode, and otherwise its graph then."""
        try:
            with _in_eval(self._model):
                is_same = _forward_of(self.graph(with_backward=False)) == _forward_of(exported)
                return "same" if is_same else self.graph()
        except Exception as error:  # It is for whoever calls the model in that mode.
            return {"error": f"{type(error).__name__}: {error}"}

    def _call(self, given: Tensors) -> Any:
        values = {n: given[n] if n in self._batch else value for n, value in self.arguments.items()}
        named = {name: values.pop(name) for name in self._keywords}
        return self._model(*values.values(), **named)

    def _inputs(self) -> list[Json]:
        inputs = [
            *(tensor_entry(n, t) | {"role": "parameter"} for n, t in self._parameters.items()),
            *(tensor_entry(n, t) | {"role": "buffer"} for n, t in self._buffers.items()),
            *(_batch_input(name, value, self._axes) for name, value in self._batch.items()),
        ]
        for entry in inputs:
            if entry["name"] in self._dtypes:
                entry["dtype"] = name_of(self._dtypes[entry["name"]])
            if entry["name"] in self._layouts:
                entry["placements"] = self._layouts[entry["name"]]
        return inputs

    def _layout_of(self, position: int, result: torch.Tensor) -> list[str]:
        """A result that begins with the batch's dim is split as the batch is by default."""
        has_batch = result.dim() and any(
            t.shape[:1] == result.shape[:1] for t in self._batch.values()
        )
        default = ["S(0)" if has_batch else "R"] + ["R"] * (self._axes - 1)
        return self._layouts.get(f"output_{position}", default) if result.dim() else default


@contextlib.contextmanager
def _in_eval(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for module, mode in modes.items():
            module.train(mode)


def _forward_of(graph: Json) -> tuple[Any, ...]:
    outputs = [output for output in graph["outputs"] if output.get("role") != "gradient"]
    nodes = [graph["nodes"][index] for index in needed_for(graph["nodes"], outputs)]
    read = str(nodes)
    constants = [e for e in graph["inputs"] if "value" in e and repr(e["name"]) in read]
    return nodes, constants, outputs, graph["source"].get("results")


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
    raise shardwise.Error(f"export: expected a scalar loss, found {found}")


def _describe_mesh(mesh: DeviceMesh | Sequence[int] | None) -> Json:
    if mesh is None:
        return {"shape": [dist.get_world_size() if dist.is_initialized() else 1]}
    if not isinstance(mesh, DeviceMesh):
        return {"shape": list(mesh)}
    names = {"names": list(mesh.mesh_dim_names)} if mesh.mesh_dim_names else {}
    return {"shape": list(mesh.shape), **names}


def _batch_input(name: str, value: torch.Tensor, axes: int) -> Json:
    entry = tensor_entry(name, value)
    entry["placements"] = ["S(0)" if value.dim() else "R"] + ["R"] * (axes - 1)
    if value.dtype in (torch.int32, torch.int64) and value.numel() and not value.is_meta:
        entry["range"] = [0, max(int(value.max()), 0) + 1]  # Indices that `validate` may draw.
    return entry
