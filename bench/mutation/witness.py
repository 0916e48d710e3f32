"""Looks for data on which PyTorch, run on each rank's pieces, shows a mutant to be wrong."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from bench.common import Json
from bench.mutation.data import EXTREME, SCALED, STYLES, Drawer
from bench.mutation.kernels import Kernel, Slots
from bench.mutation.mutants import Mutant
from bench.mutation.routing import RAGGED, Routing
from bench.oracle import REDUCTIONS, piece, shard_dim

REFUSALS = (RuntimeError, IndexError, ValueError, ZeroDivisionError)


@dataclass(frozen=True)
class Witness:
    reason: str
    is_of_values: bool  # Otherwise the pieces do not even fit the op.


class Unjudged(Exception):
    """PyTorch runs the unsharded call on no draw."""


def _bounds(size: int, mesh: tuple[int, ...]) -> list[tuple[int, int]]:
    """Each rank's start and length, where every axis splits the dim."""
    bounds = [(0, size)]
    for ranks in mesh:
        cuts = ((start, piece(length, ranks, r)) for start, length in bounds for r in range(ranks))
        bounds = [(start + offset, length) for start, (offset, length) in cuts]
    return bounds


def _cut(placement: str) -> tuple[int | None, int]:
    """The dim that it splits, and in how many groups."""
    plain, _, groups = placement.rstrip(")").partition("/")
    return shard_dim(plain + ")" if placement != "R" else plain), int(groups or 1)


def _pieces(whole: Tensor, placement: str, mesh: tuple[int, ...]) -> list[Tensor]:
    dim, groups = _cut(placement)
    if dim is None:
        return [whole] * math.prod(mesh)
    if groups == 1:
        return [whole.narrow(dim, *bounds) for bounds in _bounds(whole.size(dim), mesh)]
    grouped = whole.unflatten(dim, (groups, whole.size(dim) // groups))
    cuts = _bounds(grouped.size(dim + 1), mesh)
    return [grouped.narrow(dim + 1, *bounds).flatten(dim, dim + 1) for bounds in cuts]


def _joined(parts: list[Tensor], dim: int, groups: int) -> Tensor:
    grouped = [part.unflatten(dim, (groups, part.size(dim) // groups)) for part in parts]
    return torch.cat(grouped, dim + 1).flatten(dim, dim + 1)


def _largest(tensor: Tensor) -> float:
    return float(tensor.nan_to_num(0, 0, 0).abs().max()) if tensor.numel() else 0.0


class Trial:
    def __init__(self, call: Json, kernel: Kernel, style: str, seed: int) -> None:
        self.call, self.kernel, self.style, self.seed = call, kernel, style, seed
        self.drawer = Drawer(call, style, seed)
        self.inputs: Slots = [
            tensor and self.drawer.whole(tensor, domain)
            for tensor, domain in zip(call["inputs"], call["domains"], strict=True)
        ]
        self.routing = Routing(call, self.inputs, seed)
        self.expected = kernel(self.inputs, seed)
        outputs = (len(self.inputs) + i for i, output in enumerate(call["outputs"]) if output)
        self.compared = [s for s in (*call["written"], *outputs) if self.expected[s] is not None]

    @cached_property
    def nudged(self) -> Slots:
        """The results of inputs that differ in their last bits: a measure of the op's rounding."""
        return self.kernel(
            [
                t * (1 - 1e-13 * torch.rand_like(t))
                if t is not None and t.is_floating_point()
                else t
                for t in self.inputs
            ],
            self.seed,
        )

    def find(self, mutant: Mutant) -> Witness | None:
        held = [self._deal(slot, mutant) for slot in range(len(self.inputs))]
        first = self.expected[len(self.inputs)] if self.call["size_argument"] else None
        ranks = []
        for rank in range(math.prod(mutant.mesh)):
            size = None
            if first is not None:
                own = self._pieces(first, str(mutant.row[len(self.inputs)]), mutant.mesh)[rank]
                size = None if own.shape == first.shape else own.shape
            try:
                ranks.append(
                    self.kernel([own[rank] if own else None for own in held], self.seed, size)
                )
            except REFUSALS as refusal:
                return Witness(f"rank {rank} raises: {str(refusal)[:80]}", is_of_values=False)
        found = (self._compare(slot, mutant, [r[slot] for r in ranks]) for slot in self.compared)
        return min(filter(None, found), key=lambda witness: witness.is_of_values, default=None)

    def _pieces(self, whole: Tensor, placement: str, mesh: tuple[int, ...]) -> list[Tensor]:
        if (ragged := RAGGED.fullmatch(placement)) is None:
            return _pieces(whole, placement, mesh)
        dim, (ranks,) = int(ragged[1]), mesh
        rows = self.routing.rows(placement, whole.size(dim), ranks)
        return [whole.index_select(dim, own) for own in rows]

    def _terms(self, parts: list[Tensor], whole: Tensor, placement: str) -> Tensor:
        """Stacked: each rank's, or the one that their pieces make."""
        if (ragged := RAGGED.fullmatch(placement)) is None:
            dim, groups = _cut(placement)
            return torch.stack(parts) if dim is None else _joined(parts, dim, groups)[None]
        dim = int(ragged[1])
        rows = torch.cat(self.routing.rows(placement, whole.size(dim), len(parts)))
        return torch.cat(parts, dim).index_select(dim, rows.argsort())[None]

    def _deal(self, slot: int, mutant: Mutant) -> list[Tensor] | None:
        whole, placement = self.inputs[slot], mutant.row[slot]
        if whole is None or placement is None:
            return None
        if not placement.startswith("P"):
            return self._pieces(whole, placement, mutant.mesh)
        declared = getattr(torch, self.call["inputs"][slot]["dtype"])
        return list(self.drawer.terms(whole, declared, placement[2:-1], math.prod(mutant.mesh)))

    def _compare(self, slot: int, mutant: Mutant, results: Slots) -> Witness | None:
        expected, placement = self.expected[slot], str(mutant.row[slot])
        assert expected is not None
        due = self._pieces(expected, placement, mutant.mesh)
        parts = [result for result in results if result is not None]
        if [(t.shape, t.dtype) for t in parts] != [(t.shape, t.dtype) for t in due]:
            return Witness(f"slot {slot} has pieces of other types", is_of_values=False)
        if placement not in REDUCTIONS and all(map(torch.equal, parts, due)):
            return None
        terms = self._terms(parts, expected, placement)
        differs = self._differs(slot, terms, placement)
        if self.style in EXTREME:
            # How far a NaN spreads depends on the path that PyTorch takes for a shape.
            differs = differs & ~terms.isnan()
        if not differs.any():
            return None
        return Witness(f"slot {slot} differs on {self.style} data", is_of_values=True)

    def _differs(self, slot: int, terms: Tensor, placement: str) -> Tensor:
        expected = self.expected[slot]
        assert expected is not None
        is_pending, is_product = placement in REDUCTIONS, placement == "P(product)"
        if not expected.is_floating_point():
            if placement == "P(avg)" and expected.dtype != torch.bool:
                return (terms != expected).any(0) & (terms.double().mean(0).trunc() != expected)
            reduce = REDUCTIONS.get("P(sum)" if placement == "P(avg)" else placement)
            return (reduce(terms, 0).to(expected.dtype) if reduce else terms) != expected
        actual = REDUCTIONS[placement](terms, 0) if is_pending else terms
        is_extreme = self.style in EXTREME
        gap = (actual - expected).abs_()
        if gap.numel() == 0 or gap.max() <= 1e-11 * _largest(expected):
            return torch.zeros_like(terms, dtype=torch.bool)
        allowed = 1e-9 * (
            expected.abs() + (terms.abs().sum(0) if is_pending and not is_product else 0)
        )
        if expected.dtype != torch.float64:
            allowed = allowed * 1e5
        allowed = allowed + (1e-6 if is_extreme else 1e-11) * _largest(expected)
        differs = ~((actual == expected) | (gap <= allowed.nan_to_num(0, 0)))
        differs &= ~expected.isnan()
        if is_extreme:
            differs &= expected.isfinite()
        if is_pending and (is_extreme or placement in ("P(sum)", "P(avg)")):
            differs &= actual.isfinite() if is_extreme else expected.isfinite() | ~actual.isnan()
        if is_pending and is_extreme:
            differs &= terms.isfinite().all(0)
        if is_product and self.style != "signs":
            sizes = torch.cat([terms, actual[None], expected[None]]).abs()
            differs &= ((sizes > 1e-300) & (sizes < 1e300)).all(0)
        if not differs.any():
            return differs
        return differs & ~(gap <= self._rounding(slot))

    def _rounding(self, slot: int) -> float:
        expected = self.expected[slot]
        assert expected is not None
        if self.style not in SCALED:
            return 2e-9 * (1 if _largest(expected) < 1e-12 else min(1, _largest(expected) * 1e2))
        try:
            moved = self.nudged[slot]
        except REFUSALS:
            return math.inf
        return math.inf if moved is None else 1e4 * _largest(moved - expected)


class Judge:
    """Keeps one call's trials, which all its mutants share."""

    def __init__(self, call: Json, seed: int) -> None:
        self.call, self.seed, self.kernel = call, seed, Kernel(call)
        self.trials: dict[int, Trial | None] = {}

    def find(self, mutant: Mutant, trials: int) -> Witness | None:
        for index in range(trials):
            trial = self._trial(index)
            if trial is not None and (witness := trial.find(mutant)):
                return witness
        if not any(self.trials.values()):
            raise Unjudged
        return None

    def sees_every_result(self) -> bool:
        """A formula gives no value for what depends on a device's random numbers."""
        defined = sum(output is not None for output in self.call["outputs"])
        trial = next(filter(None, self.trials.values()))
        return len(trial.compared) == defined + len(self.call["written"])

    def _trial(self, index: int) -> Trial | None:
        if index not in self.trials:
            style = STYLES[index % len(STYLES)]
            try:
                self.trials[index] = Trial(self.call, self.kernel, style, self.seed << 20 | index)
            except REFUSALS:
                self.trials[index] = None
        return self.trials[index]
