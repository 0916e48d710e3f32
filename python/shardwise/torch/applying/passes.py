"""A planned step as autograd sees it.

The outputs depend on a token for each tensor that has a gradient. Going backward, each token's node
runs the step on until its own gradient is there. So autograd adds and frees one gradient after
another, and calls its hooks, as it would for the model itself.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from shardwise.torch._hooks.specs import piece_of, spec_of, wrap
from shardwise.torch._hooks.tracing import retains_graph
from shardwise.torch._kernels import copy_
from shardwise.torch._layouts import is_pending, layout_of, spec_with
from shardwise.torch._moves import Mover
from shardwise.torch._strides import dense_strides
from shardwise.torch._values import Json
from shardwise.torch.applying.moves import dtype_of
from shardwise.torch.applying.state import placed
from shardwise.torch.applying.step import Run, Step


class Passes:
    """`stored` has the dtype of each of the graph's inputs, as the caller has it."""

    def __init__(
        self, graph: Json, plan: Json, mesh: DeviceMesh, stored: Mapping[str, torch.dtype]
    ) -> None:
        self.step, self.mesh, self.mover = Step(graph, plan, mesh, stored), mesh, Mover()
        self.layouts: dict[str, list[str]] = plan["inputs"]
        self.inputs = {entry["name"]: entry for entry in graph["inputs"]}
        made = {o["name"]: o for node in graph["nodes"] for o in node["outputs"] if o} | self.inputs
        pairs = list(enumerate(zip(graph["outputs"], plan["outputs"], strict=True)))
        # Each of the model's results: its index among the outputs, its shape, and its layout.
        self.results = [
            (index, made[output["ref"]]["shape"], planned["placements"])
            for index, (output, planned) in pairs
            if output.get("role") in (None, "loss")
        ]
        self.updates = {o["like"]: i for i, (o, _) in pairs if o.get("role") == "buffer_update"}
        self.is_loss = any(output.get("role") == "loss" for output in graph["outputs"])

    def __call__(self, given: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
        owners = {index: given[self.step.outputs[index]["like"]] for index in self.step.gradients}
        with_backward = torch.is_grad_enabled() and any(t.requires_grad for t in owners.values())
        call = _Call(self, given, with_backward)
        if not with_backward:
            with torch.no_grad():
                return call.forward()
        # Autograd runs the newest node first.
        tokens = [_Gradient.apply(call, i, owners[i]) for i in reversed(self.step.gradients)]
        results: tuple[Tensor, ...] = _Results.apply(call, *tokens)
        return results

    def piece(self, name: str, tensor: Tensor) -> Tensor:
        """Of an input, as the graph reads it."""
        own = piece_of(placed(tensor, self.mesh, self.layouts[name], self.mover))
        return own.to(dtype_of(self.inputs[name]))

    def wrapped(self, piece: Tensor, shape: Sequence[int], layout: Sequence[str]) -> DTensor:
        spec = spec_with(layout, self.mesh, shape, dense_strides(shape), piece.dtype)
        return wrap(piece.contiguous(), spec)


class _Call:
    def __init__(self, passes: Passes, given: Mapping[str, Tensor], with_backward: bool) -> None:
        self._passes, self._given, self._with_backward = passes, dict(given), with_backward
        self._after_forward: Run | None = None
        self._run: Run | None = None
        self._scale: Tensor | None = None

    def forward(self) -> tuple[Tensor, ...]:
        passes = self._passes
        pieces = {name: passes.piece(name, tensor) for name, tensor in self._given.items()}
        # The backward pass may read a buffer as it was.
        pieces.update((name, pieces[name].clone()) for name in passes.updates)
        run = Run(passes.step, pieces, self._with_backward)
        run.forward()
        for name, index in passes.updates.items():
            copy_(piece_of(self._given[name]), run.output(index))  # type: ignore[arg-type]
        self._after_forward = run
        return tuple(
            passes.wrapped(run.output(index).detach(), shape, layout)
            if shape
            else run.output(index).clone()
            for index, shape, layout in passes.results
        )

    def still_needed(self) -> list[Tensor]:
        """The caller's tensors whose memory the backward pass will read."""
        assert self._after_forward is not None
        held = {piece.untyped_storage() for piece in self._after_forward.pieces.values()}
        return [t for t in self._given.values() if _local(t).untyped_storage() in held]

    def begin_backward(self, gradients: Sequence[Tensor | None]) -> None:
        passes, run = self._passes, self._after_forward
        if run is None:
            raise RuntimeError(
                "a planned step's backward pass has run before; pass retain_graph=True"
            )
        self._after_forward = run.again() if retains_graph() else None
        self._run, self._scale = run, gradients[0] if passes.is_loss else None
        for position, (_, shape, _) in enumerate(passes.results):
            name, gradient = f"grad_output_{position}", gradients[position]
            if passes.is_loss or name not in passes.inputs:
                continue
            if gradient is None:
                dtype, device = dtype_of(passes.inputs[name]), passes.mesh.device_type
                gradient = torch.zeros((), dtype=dtype, device=device).expand(shape)
            run.pieces[name] = passes.piece(name, gradient).contiguous()

    def gradient(self, index: int) -> Tensor:
        passes, run = self._passes, self._run
        assert run is not None
        if index == passes.step.gradients[-1]:
            self._run = None
        name = passes.step.outputs[index]["like"]
        owner, (piece, is_ours) = self._given[name], run.gradient(index)
        if not is_ours:
            piece = copy_(piece.new_empty(piece.shape, dtype=owner.dtype), piece)
        if self._scale is not None:
            piece.mul_(self._scale)
        gradient = passes.wrapped(piece, owner.shape, passes.layouts[name])
        if not isinstance(owner, DTensor):
            return passes.mover.whole(piece, spec_of(gradient))
        wanted = layout_of(spec_of(owner))
        return (
            gradient
            if any(map(is_pending, wanted))
            else placed(gradient, passes.mesh, wanted, passes.mover)
        )


def _local(tensor: Tensor) -> Tensor:
    return piece_of(tensor) if isinstance(tensor, DTensor) else tensor


class _Results(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *tokens: Tensor) -> tuple[Tensor, ...]:
        results = call.forward()
        ctx.call, ctx.tokens = call, [token.detach() for token in tokens]
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *(r for r in results if not (r.is_floating_point() or r.is_complex()))
        )
        ctx.save_for_backward(*call.still_needed())
        return results

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        _ = ctx.saved_tensors  # Autograd raises here if one was written.
        ctx.call.begin_backward(gradients)
        return None, *ctx.tokens


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, index: int, owner: Tensor) -> Tensor:
        ctx.call, ctx.index = call, index
        return torch.empty(0, device=owner.device)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor) -> Any:
        return None, None, ctx.call.gradient(ctx.index)
