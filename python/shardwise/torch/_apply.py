"""Running a plan of an exported graph on a device mesh."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, distribute_tensor

import shardwise
from shardwise.torch._export import name_arguments
from shardwise.torch._hooks.specs import piece_of, spec_of, wrap
from shardwise.torch._layouts import layout_of, placed_as, spec_with
from shardwise.torch._moves import Mover
from shardwise.torch._planned_node import Pieces, PlannedMoves, PlannedNode, Routings, dtype_of
from shardwise.torch._routing import Routing
from shardwise.torch._settings import check_settings, settings_in
from shardwise.torch._strides import dense_strides
from shardwise.torch._trace import state_of
from shardwise.torch._values import Json, decode, name_of


def apply(model: nn.Module, graph: Json, plan: Json | None, mesh: DeviceMesh) -> "PlannedStep":
    """Places the model's parameters and buffers as the plan says, and returns its training step.

    `graph` is what `export` made of the model. Every rank of the mesh must call this. All take the
    first rank's plan and weights, so the others may pass None for the plan.
    """
    shared = [plan]
    for axis in range(mesh.ndim):
        dist.broadcast_object_list(shared, group=mesh.get_group(axis), group_src=0)
    if (plan := shared[0]) is None:
        raise shardwise.Error("apply: expected a plan on the first rank, found None")
    _check(model, graph, plan, mesh)
    step = PlannedStep(model, graph, plan, mesh)
    _distribute(model, plan, mesh)
    return step


def _check(model: nn.Module, graph: Json, plan: Json, mesh: DeviceMesh) -> None:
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
        _check_tensor(entry, state[name])


def _check_tensor(entry: Json, value: object) -> None:
    def text(dtype: torch.dtype, shape: Sequence[int]) -> str:
        return f"{name_of(dtype)}{list(shape)}"

    expected = text(dtype_of(entry), entry["shape"])
    found = text(value.dtype, value.shape) if isinstance(value, torch.Tensor) else repr(value)
    if found != expected:
        raise shardwise.Error(f"'{entry['name']}': expected {expected} as exported, found {found}")


def _placed(tensor: torch.Tensor, mesh: DeviceMesh, layout: Sequence[str], mover: Mover) -> DTensor:
    """A plain tensor is a replica, of which each rank cuts its own piece."""
    if not isinstance(tensor, DTensor):
        tensor = DTensor.from_local(tensor.detach(), mesh)
    if tensor.device_mesh != mesh:
        raise shardwise.Error(f"expected a DTensor on {mesh}, found one on {tensor.device_mesh}")
    source = spec_of(cast(DTensor, tensor.detach()))
    target = placed_as(source, layout)
    return wrap(mover.move(piece_of(tensor).detach(), source, target), target)


def _distribute(model: nn.Module, plan: Json, mesh: DeviceMesh) -> None:
    replacements: dict[torch.Tensor, torch.Tensor] = {}
    mover = Mover()
    for name, old in state_of(model).items():
        first = old if isinstance(old, DTensor) else distribute_tensor(old.detach(), mesh)
        new = _placed(first, mesh, plan["inputs"][name], mover)
        is_parameter = isinstance(old, nn.Parameter)
        replacements[old] = nn.Parameter(new, old.requires_grad) if is_parameter else new
    # By tensor and not by name, so that tied weights stay tied.
    for module in model.modules():
        own = {"recurse": False, "remove_duplicate": False}
        for name, old in [*module.named_parameters("", **own), *module.named_buffers("", **own)]:
            setattr(module, name, replacements[old])


class PlannedStep:
    """Called as the model is, it runs the whole plan and returns the loss, alike on every rank.
    The loss's `backward` then hands the gradients to the parameters."""

    def __init__(self, model: nn.Module, graph: Json, plan: Json, mesh: DeviceMesh) -> None:
        self._model, self._mesh, self._layouts = model, mesh, plan["inputs"]
        self._inputs, self._outputs = graph["inputs"], graph["outputs"]
        made = [output for node in graph["nodes"] for output in node["outputs"] if output]
        tensors = {entry["name"]: entry for entry in self._inputs + made}
        pairs = zip(graph["nodes"], plan["nodes"], strict=True)
        moves, self._mover = PlannedMoves(mesh, plan["mesh"]), Mover()
        self._nodes = [PlannedNode(node, decision, tensors, moves) for node, decision in pairs]
        _check_dropout(self._nodes)
        self._last_moves = [
            moves(tensors[output["ref"]], output["steps"]) if output["steps"] else None
            for output in plan["outputs"]
        ]
        self._last_routings = [output.get("routing") for output in plan["outputs"]]
        self._dead = _dead_after(self._nodes, {output["ref"] for output in self._outputs})
        self._constants = {e["name"]: _constant(e) for e in self._inputs if "value" in e}
        self._trained = [out["like"] for out in self._outputs if out.get("role") == "gradient"]
        self._settings = settings_in(graph, model)

    def __call__(self, /, *args: Any, **kwargs: Any) -> torch.Tensor:
        arguments = name_arguments(self._model, args, kwargs)
        given = state_of(self._model) | self._constants | arguments
        for entry in self._inputs:
            _check_tensor(entry, given.get(entry["name"]))
        for name, value in given.items():
            if isinstance(value, torch.Tensor) and name not in self._layouts:
                raise shardwise.Error(f"'{name}' is a tensor, and was none when exported")
        check_settings(self._settings, self._model, arguments)
        with torch.no_grad():
            loss, gradients = self._run(given)
        parameters = [given[name] for name in self._trained]
        result: torch.Tensor = _KnownGradients.apply(loss, gradients, *parameters)
        return result

    def _run(self, given: Mapping[str, Any]) -> tuple[torch.Tensor, list[DTensor]]:
        inputs = {
            name: _placed(given[name], self._mesh, layout, self._mover)
            for name, layout in self._layouts.items()
        }
        pieces: Pieces = {name: piece_of(tensor) for name, tensor in inputs.items()}
        routings: Routings = {}
        for node, dead in zip(self._nodes, self._dead, strict=True):
            node(pieces, routings)
            for name in dead:
                del pieces[name]
        ends: dict[str, Pieces] = {"loss": {}, "gradient": {}, "buffer_update": {}}
        lasts = zip(self._outputs, self._last_moves, self._last_routings, strict=True)
        for output, move, number in lasts:
            piece, routing = pieces[output["ref"]], routings.get(number, Routing())
            ends[output["role"]][output.get("like", "")] = move(piece, routing) if move else piece
        # An update may be a view of another buffer, so all are read before any is written.
        for name, update in [(name, new.clone()) for name, new in ends["buffer_update"].items()]:
            piece_of(inputs[name]).copy_(update)
        return ends["loss"][""], [_like(inputs[n], ends["gradient"][n]) for n in self._trained]


def _constant(entry: Json) -> torch.Tensor:
    numbers = decode(entry["value"], "Tensor")
    return torch.tensor(numbers, dtype=dtype_of(entry)).reshape(entry["shape"])


def _like(model: DTensor, piece: torch.Tensor) -> DTensor:
    spec = spec_with(
        layout_of(spec_of(model)),
        model.device_mesh,
        model.shape,
        dense_strides(model.shape),
        piece.dtype,
    )
    return wrap(piece.contiguous(), spec)


def _check_dropout(nodes: Sequence[PlannedNode]) -> None:
    """Attention's backward draws its forward's mask again, which takes the same pieces."""
    makers = {name: node for node in nodes for name in node.makes()}
    for node in nodes:
        forward = makers.get(node.repeats_dropout_of() or "")
        if forward and forward.layouts["query"] != node.layouts["query"]:
            raise shardwise.Error(
                "apply: the plan splits attention with dropout otherwise in the backward pass "
                "than in the forward pass; pin both with `to`"
            )


def _dead_after(nodes: Sequence[PlannedNode], outputs: set[str]) -> list[set[str]]:
    """For each node, the tensors and copies that no later one reads."""
    live, dead = set(outputs), []
    for node in reversed(nodes):
        reads, makes = set(node.reads()), set(node.makes())
        dead.append((reads | makes) - live)
        live = (live | reads) - makes
    return dead[::-1]


class _KnownGradients(torch.autograd.Function):
    """Ties a loss to parameters whose gradients are computed already."""

    @staticmethod
    def forward(ctx: Any, loss: torch.Tensor, gradients: list[DTensor], *_: DTensor) -> Any:
        ctx.save_for_backward(*gradients)
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, scale: torch.Tensor) -> Any:
        scaled = [_like(each, piece_of(each) * scale) for each in ctx.saved_tensors]
        return None, None, *scaled
