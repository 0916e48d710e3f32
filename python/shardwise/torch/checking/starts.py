"""The placements that a call's inputs can start in."""

import itertools
import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor
from torch.distributed.tensor import Partial, Placement, Shard

from shardwise._native import Error
from shardwise.torch.checking import internals
from shardwise.torch.checking.call import Call
from shardwise.torch.checking.groups import REDUCTIONS
from shardwise.torch.checking.rows import Placements, R, Start, across, is_plain, placement_text

# What DTensor's own rules for `embedding` and for norms hand on to the next op.
SPECIAL = (internals.MaskPartial(), internals.NormPartial(2))


def choices(tensor: Tensor) -> list[Placement]:
    reductions = ["sum", "avg", "max", "min"]
    if not tensor.is_floating_point():
        reductions = ["max", "min"] if tensor.dtype == torch.bool else ["sum", "max", "min"]
    return [R, *map(Shard, range(tensor.ndim)), *map(Partial, reductions)]


def _can_mix(placements: Placements) -> bool:
    """DTensor holds only reductions that commute."""
    pending = {str(p) for p in placements if p.is_partial()}
    return len(pending) < 2 or pending == {"P(sum)", "P(avg)"}


def can_start(call: Call, start: Start) -> bool:
    def fits(tensor: Tensor, placement: Placement) -> bool:
        if isinstance(placement, internals.NormPartial):
            return tensor.is_floating_point() and 0 < placement.norm_type < math.inf
        if type(placement) is Partial and placement.reduce_op in REDUCTIONS:
            if placement.reduce_op == "product":
                return tensor.dtype != torch.bool
            if placement.reduce_op.startswith("b"):
                return not tensor.is_floating_point()
        return str(placement) in map(str, choices(tensor))

    return len(start) == len(call.tensors) and all(
        _can_mix(placements) and all(fits(tensor, p) for p in placements)
        for tensor, placements in zip(call.tensors, start, strict=True)
    )


def is_usual(start: Start) -> bool:
    return all(is_plain(placement) for placements in start for placement in placements)


def is_rare(start: Start) -> bool:
    """Whether something other than a sum is pending, and something else is placed besides."""
    placed = [str(p) for placements in start for p in placements if p != R]
    return len(placed) > 1 and any(text.startswith("P(") and text != "P(sum)" for text in placed)


def replicated(call: Call, axes: int) -> Start:
    return ((R,) * axes,) * len(call.tensors)


def alike(call: Call) -> list[Start]:
    """On one axis: each placement, on all the tensors that can have it. All-R is first."""
    own = [choices(tensor) for tensor in call.tensors]
    placements = dict.fromkeys(itertools.chain(*sorted(own, key=len, reverse=True)))
    return [tuple((p if p in allowed else R,) for allowed in own) for p in placements]


def special(call: Call) -> Iterator[Start]:
    """On one axis: each special Partial, on all the floats and on each alone."""
    floats = [s for s, t in enumerate(call.tensors) if t.is_floating_point() and t.numel()]
    for placement, slots in itertools.product(SPECIAL, [floats, *([s] for s in floats[:4])]):
        yield tuple((placement if slot in slots else R,) for slot in range(len(call.tensors)))


def pairs(call: Call, starts: list[Start], seed: int) -> list[Start]:
    """On two axes: these starts of one axis, each with itself and then with each other."""
    others = list(itertools.permutations(starts[:64], 2))
    random.Random(seed).shuffle(others)
    joined = map(across, [*((start, start) for start in starts), *others])
    return [start for start in joined if all(map(_can_mix, start))]


def _options(call: Call, axes: int) -> list[list[Placements]]:
    return [
        list(filter(_can_mix, itertools.product(choices(tensor), repeat=axes)))
        for tensor in call.tensors
    ]


def count(call: Call, axes: int) -> int:
    return math.prod(map(len, _options(call, axes)))


def every(call: Call, axes: int, most: int, seed: int) -> list[Start]:
    """All starts in a random order. If they are too many: those that place one tensor, and more."""
    options, chance = _options(call, axes), random.Random(seed)
    if count(call, axes) <= most:
        starts = list(itertools.product(*options))
        chance.shuffle(starts)
        return starts
    whole = replicated(call, axes)
    singles = [(*whole[:s], p, *whole[s + 1 :]) for s, own in enumerate(options) for p in own]
    chance.shuffle(singles)
    drawn = [tuple(map(chance.choice, options)) for _ in range(most)]
    return [*singles, *drawn][:most]


def read(call: Call, placements: Mapping[str, Sequence[object]], axes: int) -> Start:
    """From placements or their text, by the tensor's name."""
    if unknown := placements.keys() - set(call.names):
        raise Error(f"placements: expected some of {call.names}, found {sorted(unknown)}")
    start = []
    for name, _, tensor in call.slots:
        known = [*choices(tensor), *map(Partial, REDUCTIONS), *SPECIAL[: 2 * (axes == 1)]]
        by_text = {placement_text(placement): placement for placement in known}
        texts = [placement_text(placement) for placement in placements.get(name, [R] * axes)]
        for norm in filter(None, (re.fullmatch(r"_NormP\((\d+)(\.\d+)?\)", t) for t in texts)):
            power = float(norm[1] + norm[2]) if norm[2] else int(norm[1])
            by_text[norm[0]] = internals.NormPartial(power)
        if len(texts) != axes or not by_text.keys() >= set(texts):
            raise Error(
                f"placements of {name}: expected a list with one of {', '.join(by_text)} for each "
                f"axis, found {placements[name]!r}"
            )
        start.append(tuple(by_text[text] for text in texts))
    return tuple(start)
