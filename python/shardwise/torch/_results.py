"""Making DTensors of a call's local results."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import shardwise
from shardwise.torch._hooks import specs
from shardwise.torch._hooks.specs import Spec
from shardwise.torch._layouts import dim_of, layout_of, spec_with
from shardwise.torch._routing import joined
from shardwise.torch._strides import dense_strides, in_order, order_of


class Result:
    """A result of the engine's decision. `shape` is that of the rank's piece."""

    def __init__(self, spec: Spec, shape: Sequence[int], name: str) -> None:
        self.spec, self._name = spec, name
        self._shape, self._dtype = torch.Size(shape), specs.dtype_of(spec)
        self._strides = dense_strides(shape, order_of(spec.stride))

    def wrap(self, piece: Tensor | None) -> Any:
        if piece is None:
            return None
        spec = self.spec
        if piece.dtype is not self._dtype or piece.shape != self._shape:
            spec = self._as_found(piece)
        if piece.stride() != self._strides:
            piece = in_order(piece, spec.stride)
        return specs.wrap(piece, spec)

    def _as_found(self, piece: Tensor) -> Spec:
        """Devices differ in the dtype and the length of some statistics. The kernel is right."""
        layout, shape = layout_of(self.spec), list(piece.shape)
        for dim in {dim_of(placement) for placement in layout} - {None}:
            assert dim is not None
            if piece.dim() != len(self._shape) or shape[dim] != self._shape[dim]:
                raise shardwise.Error(
                    f"{self._name}: expected a piece of shape {list(self._shape)}, found {shape}"
                )
            shape[dim] = self.spec.shape[dim]
        strides = dense_strides(shape, order_of(piece.stride()))
        routing = joined(self.spec.placements, self.spec.mesh.size())
        return spec_with(layout, self.spec.mesh, shape, strides, piece.dtype, routing)


def outsiders_piece(spec: Spec) -> Tensor:
    """What a rank outside the mesh holds."""
    return torch.zeros((0,) if spec.shape else (), dtype=specs.dtype_of(spec))
