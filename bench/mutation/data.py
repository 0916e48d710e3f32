"""Hostile data for PyTorch to find a witness in. It shares no code with the simulator's."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bench.common import Json

PLAIN = ("normal", "ties", "signs", "one_hot", "small", "wide", "high", "low", "all_but_one")
SCALES = {"large": 1e10, "huge": 1e35, "tiny": 1e-17}
SCALED = ("scalars", *SCALES)
EXTREME = (*SCALED, "nan", "infinite")
STYLES = (*PLAIN[:4], *EXTREME, *PLAIN[4:])
# Wide integers are taken not to overflow their own range.
INTEGER_SCALES = {1: 120.0, 2: 3e4, 4: 1e5, 8: 1e10}


def numbers_in(value: object) -> list[float]:
    if isinstance(value, list):
        return [number for entry in value for number in numbers_in(entry)]
    return [float(value)] if isinstance(value, int | float) and not isinstance(value, bool) else []


class Drawer:
    """One trial's whole tensors, and terms for them."""

    def __init__(self, call: Json, style: str, seed: int) -> None:
        self.style = style
        # Converting a float past an integer's range is undefined.
        results = {output["dtype"] for output in call["outputs"] if output}
        self.largest = 1e7 if "int32" in results else 1e15 if "int64" in results else math.inf
        self.scalars = [n for value in call["args"].values() for n in numbers_in(value)]
        self.rng = np.random.default_rng(seed)

    def whole(self, tensor: Json, domain: Json) -> Tensor:
        """Floats come as float64, and complex numbers as a last dim of two of them."""
        shape, dtype = tensor["shape"], getattr(torch, tensor["dtype"])
        if dtype.is_complex:
            shape, dtype = [*shape, 2], dtype.to_real()
        if math.prod(shape) == 0:
            values = torch.zeros(shape)
        elif domain["kind"] not in ("any", "nonzero"):
            values = self._bounded(shape, dtype, domain)
        elif dtype == torch.bool:
            values = self._mask(shape)
        else:
            values = self._free(shape, dtype)
        values = values.double() if dtype.is_floating_point else _as_integers(values, dtype)
        return values.masked_fill(values == 0, 1) if domain["kind"] == "nonzero" else values

    def terms(self, whole: Tensor, declared: torch.dtype, reduce: str, ranks: int) -> Tensor:
        """Stacked terms that reduce to `whole`."""
        shape, declared = (ranks, *whole.shape), declared.to_real()
        owns = torch.arange(ranks).view(-1, *[1] * whole.dim()) == self._below(ranks, whole.shape)
        if whole.numel() == 0 or (reduce == "avg" and not whole.is_floating_point()):
            return whole.expand(shape)
        if whole.dtype == torch.bool:
            other = self._uniform(shape) < 0.5
            hidden = whole & other if reduce in ("sum", "max") else whole | other
            return torch.where(owns, whole, hidden)
        value = whole.double()
        if reduce == "product":
            terms = self._factors(value, owns, is_exact=not whole.is_floating_point())
        elif reduce in ("max", "min"):
            stays_float = whole.is_floating_point() and self.largest == math.inf
            noise = self._noise(value, shape, with_infinities=stays_float)
            side = 1 if reduce == "max" else -1
            gap = (value - noise).abs().nan_to_num(0, math.inf)
            hidden = torch.where(side * noise <= side * value, noise, value - side * gap)
            if not declared.is_signed:
                hidden = hidden.clamp(min=0)
            terms = torch.where(owns | hidden.isnan(), value, hidden)
        else:
            noise = self._noise(value, shape, with_infinities=False)
            others = (noise if whole.is_floating_point() else noise.round()).masked_fill(owns, 0)
            total = value * ranks if reduce == "avg" else value
            terms = torch.where(owns, total - others.sum(0), others)
        wraps = reduce == "sum" and declared.itemsize <= 2 and not declared.is_floating_point
        if (
            not wraps
            and not _fits(torch.stack(terms.nan_to_num(0, 0, 0).aminmax()), declared).all()
        ):
            plain = torch.where(owns, value, {"sum": 0, "product": 1}.get(reduce, value))
            terms = torch.where(_fits(terms, declared).all(0), terms, plain)
        return terms if whole.is_floating_point() else terms.long().to(whole.dtype)

    def _uniform(self, shape: Sequence[int]) -> Tensor:
        return torch.from_numpy(self.rng.random(tuple(shape)))

    def _below(self, count: int, shape: Sequence[int]) -> Tensor:
        return torch.from_numpy(self.rng.integers(count, size=tuple(shape)))

    def _among(self, values: Sequence[float], shape: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.float64)[self._below(len(values), shape)]

    def _one(self, shape: Sequence[int]) -> Tensor:
        one = torch.zeros(math.prod(shape), dtype=torch.bool)
        one[self._below(len(one), ())] = True
        return one.view(tuple(shape))

    def _mask(self, shape: Sequence[int]) -> Tensor:
        if self.style in ("one_hot", "all_but_one"):
            return self._one(shape) ^ (self.style == "all_but_one")
        density = {"small": 0.1, "wide": 0.9, "high": 2, "low": -1}.get(self.style, 0.5)
        return self._uniform(shape) < density

    def _free(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        either = 2 * self._uniform(shape) - 1
        is_float = dtype.is_floating_point
        match self.style:
            case "ties":
                near = [s + step for s in self.scalars if abs(s) < 1e6 for step in (-1, 0, 0, 1)]
                values = self._among([-1, 0, 1, *near], shape)
            case "signs":
                is_scaled = self._uniform(shape) < 12 / max(24, math.prod(shape))
                values = either.sign() * torch.where(is_scaled, self._among([0.5, 2, 3], shape), 1)
            case "one_hot" | "all_but_one":
                values = 4 * either * self._mask(shape)
            case "scalars":
                scalars = self._among([s for s in self.scalars if 0 < abs(s) < 1e13] or [1], shape)
                values = torch.where(self._uniform(shape) < 0.25, scalars, 3 * either * scalars)
            case "large" | "huge" if not is_float:
                values = either * INTEGER_SCALES[dtype.itemsize]
            case "large" | "huge" | "tiny":
                room = torch.finfo(dtype).max / 4 if is_float else 1
                values = either * min(SCALES[self.style], room, self.largest)
            case "nan" if is_float:
                values = (4 * either).masked_fill(self._one(shape), math.nan)
            case "infinite" if is_float:
                values = torch.where(self._one(shape), either * math.inf, 4 * either)
            case _:
                shift = {"high": 4, "low": -4}.get(self.style, 0)
                values = either * {"small": 0.7, "wide": 20}.get(self.style, 4) + shift
        may_overflow = is_float and self.style in ("ties", "scalars")
        return torch.where(_fits(values, dtype), values, 1) if may_overflow else values

    def _bounded(self, shape: Sequence[int], dtype: torch.dtype, domain: Json) -> Tensor:
        low, high, count = float(domain["low"]), float(domain["high"]), math.prod(shape)
        if domain["kind"] == "values":
            given = torch.tensor([float(v) for v in domain["values"]], dtype=torch.float64)
            return given.expand(count).reshape(tuple(shape)).clone()
        if domain["kind"] == "distinct":
            chosen = torch.from_numpy(self.rng.permutation(int(high - low))[:count])
            return (chosen + low).view(tuple(shape))
        low = low if dtype.is_floating_point else math.ceil(low)
        share = self._uniform(shape)
        if self.style in ("one_hot", "all_but_one"):
            share = self._mask(shape) * (1 - 2.0**-23)
        share = {"high": (share + 1) / 2, "low": share / 2}.get(self.style, share)
        values = low + (high - low) * share.double()
        values = values if dtype.is_floating_point else values.floor()
        if self.style in ("ties", "signs"):
            free = self._free(shape, torch.float64)
            free = free if dtype.is_floating_point else free.round()
            values = torch.where((free >= low) & (free < high), free, values)
        if "also" in domain:
            values = values.masked_fill(self._uniform(shape) < 0.25, float(domain["also"]))
        return values.sort().values if domain["kind"] == "sorted" else values

    def _noise(self, value: Tensor, shape: Sequence[int], *, with_infinities: bool) -> Tensor:
        if self.style == "ties":
            return self._free(shape, torch.float64)
        noise = (
            self._uniform(shape).sub_(0.5).mul_(12 * value.abs() if self.style in SCALED else 12)
        )
        if self.style == "infinite" and with_infinities:
            return torch.where(self._uniform(shape) < 0.2, noise * math.inf, noise)
        return noise

    def _factors(self, value: Tensor, owns: Tensor, *, is_exact: bool) -> Tensor:
        factors = self._among([-1, 1], owns.shape)
        is_scaled = self._uniform(owns.shape) < 24 / max(32, value.numel())
        factors = torch.where(is_scaled, factors * self._among([2, 2, 0.5], owns.shape), factors)
        factors = factors.masked_fill(owns, 1)
        if is_exact:
            divides = (value % factors.prod(0) == 0) & (factors.abs() >= 1).all(0)
            factors = torch.where(divides, factors, factors.sign())
        return torch.where(owns, value / factors.prod(0), factors)


def _as_integers(values: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype == torch.bool:
        return values.bool()
    values = values.double()
    whole = values.sign() * values.abs().ceil()
    return (whole if dtype.is_signed else whole.abs()).long().to(dtype)


def _fits(values: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype.is_floating_point:
        return (values.abs() <= torch.finfo(dtype).max) | ~values.isfinite()
    return (values >= torch.iinfo(dtype).min) & (values <= torch.iinfo(dtype).max)
