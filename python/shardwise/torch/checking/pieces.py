"""From a whole tensor to each rank's piece, and back."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import Partial, Placement, Shard

from shardwise.torch.checking.groups import reduce_terms
from shardwise.torch.checking.rows import Mesh, Placements


def _bounds(size: int, count: int, index: int) -> tuple[int, int]:
    """Where a piece starts, and its length."""
    step = -(-size // count)
    first = min(size, index * step)
    return first, min(step, size - first)


def piece_shapes(shape: Sequence[int], placements: Placements, mesh: Mesh) -> list[list[int]]:
    shapes = [list(shape)]
    for placement, count in zip(placements, mesh, strict=True):
        shapes = [list(outer) for outer in shapes for _ in range(count)]
        if isinstance(placement, Shard):
            for rank, piece in enumerate(shapes):
                piece[placement.dim] = _bounds(piece[placement.dim], count, rank % count)[1]
    return shapes


def split(
    whole: Tensor, placements: Placements, mesh: Mesh, random: torch.Generator
) -> list[Tensor]:
    """Each rank's piece. They may share memory."""
    # Terms come before shards, so that replicas and neighbours hold the same terms.
    terms = _all_terms(whole, placements, mesh, random)
    pieces = []
    for coordinate in itertools.product(*map(range, mesh)):
        along = list(zip(placements, mesh, coordinate, strict=True))
        piece = terms[tuple(index for p, _, index in along if p.is_partial())]
        for placement, count, index in along:
            if isinstance(placement, Shard):
                piece = piece.narrow(
                    placement.dim, *_bounds(piece.shape[placement.dim], count, index)
                )
        pieces.append(piece)
    return pieces


def _all_terms(whole: Tensor, placements: Placements, mesh: Mesh, random: Any) -> Tensor:
    """The terms, with a leading dim for each axis on which a reduction is pending."""
    for placement, count in reversed(list(zip(placements, mesh, strict=True))):
        if isinstance(placement, Partial):
            whole = _terms(whole, placement, count, random)
    return whole


def _terms(value: Tensor, placement: Partial, count: int, random: torch.Generator) -> Tensor:
    """Unequal terms, stacked, that reduce to the value exactly and in any order."""
    shape = (count, *value.shape)
    holder = torch.randint(count, value.shape, generator=random)
    holds = torch.arange(count).view(-1, *[1] * value.ndim) == holder
    reduction = placement.reduce_op
    if reduction == "product":
        signs = torch.randint(2, shape, generator=random) * 2 - 1
        signs = signs * signs.roll(1, 0) if value.dtype.is_signed else signs.abs()
        return torch.where(holds, value, torch.ones_like(value)) * signs.to(value.dtype)
    if value.dtype == torch.bool:
        agrees = torch.randint(2, shape, generator=random).bool() | holds
        return torch.where(agrees, value, reduction in ("min", "band"))
    alone = torch.where(holds, value, torch.zeros_like(value))
    if (power := getattr(placement, "norm_type", None)) is not None:
        # Two terms share the value: as 3 and 4 share 5, or else equally.
        shares = (value / 5 * 3, value / 5 * 4) if power == 2 else (value * 0.5 ** (1 / power),) * 2
        return holds * shares[0] + holds.roll(1, 0) * shares[1]
    if type(placement) is not Partial or reduction.startswith("b"):
        return value.expand(shape) if reduction == "band" else alone
    step = _step(value)
    noise = (torch.randint(4, shape, generator=random) * step).to(value.dtype)
    if reduction in ("max", "min"):
        finite = value.masked_fill(value.isinf(), 0)  # One term alone makes an infinite extreme.
        moved = finite - noise if reduction == "max" else finite + noise
        keep = torch.minimum if reduction == "max" else torch.maximum  # Against an overflow.
        return torch.where(holds, value, keep(moved, value))
    plain = value.expand(shape) if reduction == "avg" else alone
    is_exact = ((value + 32 * step) - 32 * step == value) & ((value + step) - value == step)
    return torch.where(is_exact, plain + (noise - noise.roll(1, 0)), plain)


def _step(value: Tensor) -> float:
    """A power of two near the size of a usual element."""
    if not value.is_floating_point():
        return 1
    sizes = value.flatten()[:: value.numel() // 64 + 1].abs().tolist()
    sizes = sorted(size for size in sizes if 0 < size < math.inf)
    return 2.0 ** math.floor(math.log2(sizes[len(sizes) // 2])) if sizes else 1.0


def assemble(pieces: Sequence[Tensor], placements: Sequence[Placement], mesh: Mesh) -> list[Tensor]:
    """The whole tensor, once for each replica that it has."""
    if not mesh:
        return list(pieces)
    size = len(pieces) // mesh[0]
    parts = [
        assemble(pieces[first : first + size], placements[1:], mesh[1:])
        for first in range(0, len(pieces), size)
    ]
    placement = placements[0]
    if isinstance(placement, Shard):
        return [torch.cat(replica, placement.dim) for replica in zip(*parts, strict=True)]
    if isinstance(placement, Partial):
        return [reduce_terms(placement.reduce_op, terms) for terms in zip(*parts, strict=True)]
    return [replica for part in parts for replica in part]
