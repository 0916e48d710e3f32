"""A call's data, with what the unsharded op makes of it, and how near a result must come."""

import functools
import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from shardwise.torch.checking.call import Call, Outcome
from shardwise.torch.checking.draws import Drawer, index_slots

# A call gets as many trials as have this many elements in all, and _FEWEST at least.
_ELEMENTS = 2**20
_FEWEST = 4
_NUDGES = 8


def are_identical(left: Any, right: Any) -> bool:
    if not (isinstance(left, Tensor) and isinstance(right, Tensor)):
        return type(left) is type(right) and (left == right or (left != left and right != right))
    if left.shape != right.shape:
        return False
    return torch.equal(left, right) or bool(
        ((left == right) | (left.isnan() & right.isnan())).all()
    )


def are_alike(left: Outcome, right: Outcome) -> bool:
    values = itertools.zip_longest([*left.results, *left.inputs], [*right.results, *right.inputs])
    return all(itertools.starmap(are_identical, values))


def is_among(outcome: Outcome | Exception, others: Sequence[Outcome | Exception]) -> bool:
    known = (other for other in others if isinstance(other, Outcome))
    return isinstance(outcome, Outcome) and any(are_alike(outcome, other) for other in known)


def largest(tensor: Tensor) -> float:
    """The size of the largest finite element."""
    return float(tensor.abs().double().nan_to_num(0, 0, 0).max()) if tensor.numel() else 0.0


def _is_inexact(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


@dataclass(eq=False)
class Trial:
    call: Call
    tensors: list[Tensor]
    expected: Outcome
    number: int

    @functools.cached_property
    def writes(self) -> list[bool]:
        """For each input. Some ops write one without saying so, as batch norm does."""
        inputs = zip(self.call.slots, self.tensors, self.expected.inputs, strict=True)
        return [slot[1].is_written or not are_identical(old, new) for slot, old, new in inputs]

    @property
    def values(self) -> list[Any]:
        return [*self.expected.results, *self.expected.inputs]

    @property
    def is_widened(self) -> bool:
        return any(
            t.dtype != own.dtype for t, own in zip(self.tensors, self.call.tensors, strict=True)
        )

    @functools.cached_property
    def is_repeatable(self) -> bool:
        return are_alike(self.expected, self.call.run_on_copies(self.tensors))

    def tolerance(self, index: int, scale: float, trusts_precision: bool) -> float:
        """How far `values[index]` may be off, if `scale` is the size of it and of its terms.

        A kernel may round to the sample's precision even when it is given float64. So the op is
        run on slightly moved inputs: the steps of its result show how large its terms are, and
        their unevenness how much it rounds.
        """
        path = [values[index] for values in self._nudged]
        path = [v for v in path if _is_inexact(v) and v.shape == self.values[index].shape]
        steps = [after - before for before, after in itertools.pairwise(path)]
        slope = statistics.median(map(largest, steps)) / (4 * self._epsilon) if steps else 0.0
        coarse = self._epsilon**0.7 * max(scale, min(slope, 1e6 * scale) if scale else slope)
        fine = 1e-9 * max(scale, slope)
        noise = max((largest(b - a) for a, b in itertools.pairwise(steps)), default=math.inf)
        # A result in float32 can step evenly by chance.
        is_wide = self.values[index].dtype in (torch.float64, torch.complex128)
        is_precise = trusts_precision and is_wide and slope > 0 and noise < fine / 100
        return fine if is_precise else max(coarse, fine)

    @functools.cached_property
    def _epsilon(self) -> float:
        floats = filter(_is_inexact, [*self.call.tensors, *self.call.results])
        return max(torch.finfo(dtype).eps for dtype in [torch.float32, *(t.dtype for t in floats)])

    @functools.cached_property
    def _nudged(self) -> list[list[Any]]:
        random = torch.Generator().manual_seed(0)
        ways = [torch.rand(t.shape, generator=random).double() * 2 - 1 for t in self.tensors]
        path = []
        for count in range(1, _NUDGES + 1):
            moved = [
                (t.double() * (1 + way * 4 * self._epsilon * count)).to(t.dtype)
                if t.is_floating_point()
                else t
                for t, way in zip(self.tensors, ways, strict=True)
            ]
            if isinstance(outcome := self.call.with_tensors(moved).outcome, Outcome):
                values = [*outcome.results, *outcome.inputs]
                path.append([_widen(value) for value in values])
        return path


def _widen(value: Any) -> Any:
    return value.double() if isinstance(value, Tensor) and value.is_floating_point() else value


class Trials:
    """The trials of one call. Each is made when it is first asked for."""

    def __init__(self, call: Call, seed: int, constants: Sequence[float], widens: bool) -> None:
        self.call = call
        self.drawn = 0
        self._drawer = Drawer(call, constants, torch.Generator().manual_seed(seed))
        self._widens = widens and call.with_tensors(map(_widen, call.tensors)).is_accepted
        self._numbers = itertools.count()
        self._made: list[Trial] = []
        self._supply = itertools.islice(
            self._make(), max(_FEWEST, _ELEMENTS // max(call.elements, 1))
        )

    def first(self, count: int | None) -> list[Trial]:
        missing = None if count is None else max(0, count - len(self._made))
        self._made += itertools.islice(self._supply, missing)
        return self._made[:count]

    def _make(self) -> Iterator[Trial]:
        own, indices = self.call.tensors, index_slots(self.call)
        for number, kind in enumerate(self._drawer.kinds()):
            drawn = [self._drawer.draw(kind, slot, slot in indices) for slot in range(len(own))]
            # A tensor whose values must be just so keeps the sample's, and the others are drawn.
            mixes = [[*drawn[:slot], own[slot], *drawn[slot + 1 :]] for slot in range(len(own))]
            mixes += [[*own[:slot], drawn[slot], *own[slot + 1 :]] for slot in range(len(own))]
            for tensors in [drawn, *(mixes[: len(own)] if len(own) < 3 else mixes)][:13]:
                is_new = any(a is not b for a, b in zip(tensors, own, strict=True))
                if is_new and (trial := self._trial(tensors, kind == self._drawer.not_finite)):
                    self.drawn += 1
                    yield trial
                    break
            if number == 2:
                tensors = self._cast(own)
                yield Trial(
                    self.call, tensors, self.call.run_on_copies(tensors), next(self._numbers)
                )
        if trial := self._trial([_scaled_by_entry(tensor) for tensor in own]):
            yield trial

    def _cast(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(tensors, self.call.tensors, strict=True)
        return [(_widen(t) if self._widens else t.to(own.dtype)).contiguous() for t, own in pairs]

    def _trial(self, tensors: Sequence[Tensor], must_be_finite: bool = False) -> Trial | None:
        return make_trial(self.call, self._cast(tensors), next(self._numbers), must_be_finite)


def make_trial(
    call: Call, tensors: list[Tensor], number: int, must_be_finite: bool = False
) -> Trial | None:
    """None if the values lie outside the op's domain."""
    outcome = call.with_tensors(tensors).outcome
    if isinstance(outcome, Exception):
        return None
    trial = Trial(call, tensors, outcome, number)
    for value in filter(
        _is_inexact, [*outcome.results, *itertools.compress(outcome.inputs, trial.writes)]
    ):
        if (~value.isfinite() if must_be_finite else value.isnan()).any():
            return None
    return trial


def _scaled_by_entry(tensor: Tensor) -> Tensor:
    """Makes the entries of a batch differ, and keeps most of what each has to be."""
    if not (tensor.is_floating_point() and tensor.ndim):
        return tensor
    return tensor * (1 + torch.arange(len(tensor)) % 7).view(-1, *[1] * (tensor.ndim - 1))
