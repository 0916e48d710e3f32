"""Running a plan of an exported graph on a device mesh."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh

import shardwise
from shardwise.torch._export import name_arguments
from shardwise.torch._hooks.tracing import share_state
from shardwise.torch._settings import check_settings, is_all_in_eval, settings_in
from shardwise.torch._structure import unflatten
from shardwise.torch._trace import state_of
from shardwise.torch._values import Json, decode, name_of
from shardwise.torch.applying.moves import dtype_of
from shardwise.torch.applying.passes import Passes
from shardwise.torch.applying.state import Initialise, distribute

_SECONDS_TO_PLAN_EVAL = 5


def apply(
    model: nn.Module,
    graph: Json,
    plan: Json | None,
    mesh: DeviceMesh,
    *,
    initialise: Initialise | None = None,
) -> "PlannedModule":
    """Places the model's parameters and buffers by the plan, and returns a module that runs it.

    `graph` is what `export` made of the model. Every rank of the mesh must call this. All take the
    first rank's plan and weights, so the others may pass None for the plan. A module on the meta
    device gets its values from `initialise(module)`, or else from its `reset_parameters`.
    """
    if (plan := _from_first_rank(plan, mesh)) is None:
        raise shardwise.Error("apply: expected a plan on the first rank, found None")
    stored = _stored_dtypes(graph, plan)
    _check(model, graph, plan, mesh, stored)
    module = PlannedModule(model, graph, plan, mesh)
    distribute(model, mesh, plan["inputs"], stored, initialise)
    return module


def _from_first_rank(value: Any, mesh: DeviceMesh) -> Any:
    shared = [value]
    for axis in range(mesh.ndim):
        dist.broadcast_object_list(shared, group=mesh.get_group(axis), group_src=0)
    return shared[0]


def _stored_dtypes(graph: Json, plan: Json) -> dict[str, torch.dtype]:
    """Of each input, outside the graph."""
    stored = {entry["name"]: dtype_of(entry) for entry in graph["inputs"]}
    if isinstance(source := graph.get("source"), dict):
        stored |= {name: getattr(torch, dtype) for name, dtype in source.get("cast", {}).items()}
    for entry in graph["inputs"] if "parameter_dtype" in plan else ():
        if entry.get("role") == "parameter" and dtype_of(entry).is_floating_point:
            stored[entry["name"]] = getattr(torch, plan["parameter_dtype"])
    return stored


def _check(
    model: nn.Module, graph: Json, plan: Json, mesh: DeviceMesh, stored: Mapping[str, torch.dtype]
) -> None:
    planned = plan["mesh"]["shape"] if isinstance(plan["mesh"], dict) else plan["mesh"]
    if planned != list(mesh.shape):
        raise shardwise.Error(f"apply: the plan is for mesh {planned}, found {list(mesh.shape)}")
    shapes = [[output and output["shape"] for output in node["outputs"]] for node in graph["nodes"]]
    if shapes != [decision["output_shapes"] for decision in plan["nodes"]]:
        raise shardwise.Error("apply: the plan is for another graph")
    state = state_of(model)
    expected = {entry["name"]: entry for entry in graph["inputs"] if "role" in entry}
    if odd := sorted(state.keys() ^ expected.keys()):
        raise shardwise.Error(f"apply: only one of the model and the graph has '{odd[0]}'")
    for name, entry in expected.items():
        dtype, wanted = state[name].dtype, stored[name]
        if dtype != wanted and entry["role"] == "parameter" and wanted.is_floating_point:
            # It is widened to the dtype that the plan stores, but never rounded.
            if torch.promote_types(dtype, wanted) != wanted:
                raise shardwise.Error(
                    f"apply: the plan stores '{name}' as {name_of(wanted)}, "
                    f"found {name_of(dtype)}; plan with that parameter_dtype, or convert the model"
                )
            wanted = dtype
        _check_tensor(entry, wanted, state[name])


def _check_tensor(entry: Json, dtype: torch.dtype, value: object) -> None:
    def text(dtype: torch.dtype, shape: Sequence[int]) -> str:
        return f"{name_of(dtype)}{list(shape)}"

    expected = text(dtype, entry["shape"])
    found = text(value.dtype, value.shape) if isinstance(value, torch.Tensor) else repr(value)
    if found != expected:
        raise shardwise.Error(f"'{entry['name']}': expected {expected} as exported, found {found}")


class PlannedModule(nn.Module):
    """Called as the model is, and with its parameters, buffers and submodules under their names."""

    def __init__(self, model: nn.Module, graph: Json, plan: Json, mesh: DeviceMesh) -> None:
        super().__init__()
        share_state(self, model)
        self.training = model.training
        self._modes = _Modes(model, graph, plan, mesh)
        # A plan is a program already, with its collectives in their places.
        self._run: Callable[..., Any] = torch.compiler.disable(self._modes.run)

    def train(self, mode: bool = True) -> "PlannedModule":
        self._modes.model.train(mode)
        self.training = mode
        return self

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(args, kwargs)


class _Modes:
    """The model as it was exported, and in eval mode."""

    def __init__(self, model: nn.Module, graph: Json, plan: Json, mesh: DeviceMesh) -> None:
        self.model, self._plan, self._mesh = model, plan, mesh
        self._settings = settings_in(graph, model)
        self._exported = _Mode(graph, plan, mesh)
        self._in_eval: _Mode | None = None

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        arguments = name_arguments(self.model, args, kwargs)
        in_eval = self._settings.get("in_eval") if is_all_in_eval(self.model) else None
        if isinstance(in_eval, dict) and "error" in in_eval:
            raise shardwise.Error(f"the model has no graph for eval(): {in_eval['error']}")
        mode = self._mode_of(in_eval) if isinstance(in_eval, dict) else self._exported
        given = mode.checked(state_of(self.model) | arguments)
        check_settings(self._settings, self.model, arguments, with_modes=in_eval is None)
        return mode.run(given)

    def _mode_of(self, graph: Json) -> "_Mode":
        """It is planned when it is first needed, with the parameters where they are."""
        if self._in_eval is None:
            graph = self._pinned(graph)
            options = {
                k: self._plan[k] for k in ("parameter_dtype", "reduce_dtype") if k in self._plan
            }
            options |= {
                "memory_limit": self._plan["peak_bytes"],
                "time_limit": _SECONDS_TO_PLAN_EVAL,
            }
            plan: Json | str | None = None
            try:
                plan = (
                    None
                    if any(self._mesh.get_coordinate() or ())
                    else shardwise.plan(graph, **options)
                )
            except shardwise.Error as error:
                plan = str(error)
            if isinstance(plan := _from_first_rank(plan, self._mesh), str):
                raise shardwise.Error(f"the model has no plan for eval(): {plan}")
            assert isinstance(plan, dict)
            self._in_eval = _Mode(graph, plan, self._mesh)
        return self._in_eval

    def _pinned(self, graph: Json) -> Json:
        def on_mesh(entry: Json) -> Json:
            layout = self._plan["inputs"].get(entry.get("name")) if "value" not in entry else None
            if (layout := layout or entry.get("placements")) is None:
                return entry
            return entry | {"placements": [*layout, *["R"] * (self._mesh.ndim - len(layout))]}

        ends = {key: list(map(on_mesh, graph[key])) for key in ("inputs", "outputs")}
        return graph | ends | {"mesh": self._plan["mesh"], "features": "all"}


class _Mode:
    def __init__(self, graph: Json, plan: Json, mesh: DeviceMesh) -> None:
        self._stored = _stored_dtypes(graph, plan)
        self._passes = Passes(graph, plan, mesh, self._stored)
        source = graph["source"] if isinstance(graph.get("source"), dict) else {}
        self._structure = source.get("results", {"output": 0})
        late = {f"grad_output_{i}" for i in range(len(self._passes.results)) if "results" in source}
        self._inputs = [entry for entry in graph["inputs"] if entry["name"] not in late]
        self._constants = {
            e["name"]: _constant(e).to(mesh.device_type) for e in self._inputs if "value" in e
        }
        self._followed = {
            *source.get("followed", ()),
            *(e["name"] for e in self._inputs if "role" in e),
        }

    def checked(self, values: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        given = {**values, **self._constants}
        for entry in self._inputs:
            _check_tensor(entry, self._stored[entry["name"]], given.get(entry["name"]))
        tensors = {entry["name"]: given[entry["name"]] for entry in self._inputs}
        for name, value in values.items():
            if not isinstance(value, torch.Tensor):
                continue
            if name not in tensors:
                raise shardwise.Error(f"'{name}' is a tensor, and was none when exported")
            if value.requires_grad and torch.is_grad_enabled() and name not in self._followed:
                raise shardwise.Error(f"'{name}' needs a gradient, and needed none when exported")
        return tensors

    def run(self, given: Mapping[str, torch.Tensor]) -> Any:
        return unflatten(self._structure, self._passes(given))


def _constant(entry: Json) -> torch.Tensor:
    numbers = decode(entry["value"], "Tensor")
    return torch.tensor(numbers, dtype=dtype_of(entry)).reshape(entry["shape"])
