"""Holds what the ranks ended with against the unsharded op's outcome."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Shard

from shardwise.torch.checking import internals
from shardwise.torch.checking.pieces import assemble, piece_shapes
from shardwise.torch.checking.rows import Mesh, Placements, R, placements_text
from shardwise.torch.checking.trials import Trial, are_identical, largest


@dataclass(frozen=True)
class Held:
    """A tensor as one rank holds it."""

    placements: Placements
    shape: Sequence[int]
    dtype: torch.dtype
    piece: Tensor
    whole: Tensor | None = None  # From DTensor, for the placements that only it understands.


def hold(value: Any, axes: int) -> Any:
    """Runs on each rank, since it may take collectives."""
    if isinstance(value, DTensor):
        piece = internals.piece_of(value)
        whole = None if internals.is_laid_out_plainly(value) else value.full_tensor().clone()
        return Held(value.placements, value.shape, internals.declared_dtype(value), piece, whole)
    if isinstance(value, Tensor):
        return Held((R,) * axes, value.shape, value.dtype, value.clone())
    return value


def _describe(value: Any) -> str:
    return "a tensor" if isinstance(value, Tensor | Held) else repr(value)


@dataclass(frozen=True)
class Comparison:
    trial: Trial
    mesh: Mesh
    is_handled: bool  # A handler may compute in any precision.
    ignores_values: bool
    has_summed: bool  # Whether a handler has summed pending terms on the way.

    def difference(self, index: int, ranks: Sequence[Any]) -> str | None:
        """How `trial.values[index]`, as each rank has it, is wrong. It follows the value's name."""
        expected = self.trial.values[index]
        for rank, held in enumerate(ranks):
            if isinstance(expected, Tensor) != isinstance(held, Held) or not (
                isinstance(held, Held) or _are_near(held, expected)
            ):
                return f"is {_describe(held)} on rank {rank}, and not {_describe(expected)}"
        if not isinstance(expected, Tensor):
            return None
        if flaw := self._malformation(expected, ranks):
            return flaw
        first = ranks[0]
        if self.ignores_values:
            return None
        if first.whole is None:
            wholes = assemble([held.piece for held in ranks], first.placements, self.mesh)
        else:
            wholes = [held.whole for held in ranks]
        for whole in wholes:
            if whole.shape != expected.shape:
                return f"adds up to the shape {list(whole.shape)}, and not {list(expected.shape)}"
            if not (whole.dtype == expected.dtype and torch.equal(whole, expected)) and (
                flaw := self._wrong_element(index, whole, ranks)
            ):
                return flaw
        return None

    def _malformation(self, expected: Tensor, ranks: Sequence[Held]) -> str | None:
        first = ranks[0]
        for rank, held in enumerate(ranks):
            if list(map(str, held.placements)) != list(map(str, first.placements)):
                texts = placements_text(first.placements), placements_text(held.placements)
                return f"is {texts[0]} on rank 0, and {texts[1]} on rank {rank}"
            if held.shape != expected.shape:
                shapes = list(held.shape), list(expected.shape)
                return f"claims the shape {shapes[0]} on rank {rank}, and has {shapes[1]}"
            if held.piece.dtype != expected.dtype and not self.trial.is_widened:
                return f"is {held.piece.dtype} on rank {rank}, and not {expected.dtype}"
        for placement in first.placements:
            if isinstance(placement, Shard) and not -expected.ndim <= placement.dim < expected.ndim:
                return f"has no dim {placement.dim} to split"
        if first.whole is None:
            for rank, shape in enumerate(piece_shapes(expected.shape, first.placements, self.mesh)):
                if (found := list(ranks[rank].piece.shape)) != shape:
                    return f"has a piece of shape {found} on rank {rank}, where {shape} belongs"
        return None

    def _wrong_element(self, index: int, whole: Tensor, ranks: Sequence[Held]) -> str | None:
        expected = self.trial.values[index]
        is_wrong = (whole != expected) & ~(whole.isnan() & expected.isnan())
        if expected.is_floating_point() or expected.is_complex():
            pending = {p.reduce_op for p in ranks[0].placements if isinstance(p, Partial)}
            if self.has_summed or pending - {"max", "min"}:  # Infinite terms may give a NaN.
                is_wrong &= whole.isfinite() | expected.isfinite()
            if "product" in pending and not all(map(_can_multiply, (held.piece for held in ranks))):
                return None
            terms = [held.piece for held in ranks] if pending & {"sum", "avg"} else []
            scale = max(map(largest, [expected, *terms]))
            error = (whole.to(torch.complex128) - expected).abs()
            is_wrong &= ~(error <= 1e-12 * scale)
            if is_wrong.any():
                is_wrong &= ~(error <= self.trial.tolerance(index, scale, not self.is_handled))
        if not is_wrong.any():
            return None
        at = tuple(is_wrong.nonzero()[0].tolist())
        place = f" at {list(at)}" if at else ""
        return f"is {_number(whole[at])}{place}, and not {_number(expected[at])}"


def _number(element: Tensor) -> str:
    value = element.item()
    return f"{value:.9g}" if isinstance(value, float) else str(value)


def _are_near(found: Any, expected: Any) -> bool:
    if isinstance(found, float) and isinstance(expected, float) and math.isfinite(expected):
        return math.isclose(found, expected, rel_tol=1e-5)
    return are_identical(found, expected)


def _can_multiply(term: Tensor) -> bool:
    """Whether a product's term is safe from overflow and underflow on the way."""
    limits, sizes = torch.finfo(term.dtype), term.abs()
    return not ((sizes > limits.max**0.2) | ((sizes > 0) & (sizes < limits.tiny**0.2))).any()
