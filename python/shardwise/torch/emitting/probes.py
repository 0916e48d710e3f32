"""Calls of an op, each with the rows of the engine's rule that DTensor can run."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from shardwise.torch.emitting.form import Argument, Form

Arguments = dict[str, Any]  # By the schema's names, as a description has them.
Placements = tuple[str | None, ...]  # For each operand. None where it is absent.

LOCAL_COUNTS = "local_counts"  # The one rewrite that a handler runs.
_MOST_RANKS = 64


class Spec:
    """A tensor as a rule sees it."""

    __slots__ = ("dtype", "ndim", "shape")

    def __init__(self, described: dict[str, Any]) -> None:
        self.shape = tuple(described["shape"])
        self.ndim, self.dtype = len(self.shape), getattr(torch, described["dtype"])


class Needs(NamedTuple):
    """What a row asks of the whole mesh, in a form that is safe whichever axes take it."""

    even: int = 0  # The count of ranks divides it.
    least: frozenset[tuple[int, int]] = frozenset()  # Sizes, each with its least piece.
    local: tuple[str, ...] = ()  # The counts of which a rank passes its share.

    @property
    def can_be_met(self) -> bool:
        return self.even != 1 and all(size >= 2 * piece for size, piece in self.least)

    def implies(self, other: "Needs") -> bool:
        if self.even == 1 or self.local != other.local:
            return self.even == 1  # No mesh meets that.
        is_even = other.even == 0 or (self.even != 0 and other.even % self.even == 0)
        return is_even and all(
            any(size == own and piece <= most for own, most in self.least)
            for size, piece in other.least
        )


@dataclass(eq=False)
class Probe:
    arguments: Arguments
    values: list[Any]  # The arguments and then the results, as the rule's code sees them.
    rows: dict[Placements, list[Needs]]  # A row holds if one of its needs is met.
    absent: tuple[int, ...]  # Among the operands.
    written: set[str]
    answer: dict[str, Any]


def probe(form: Form, arguments: Arguments) -> Probe:
    """Raises if the engine refuses the call."""
    answer = form.reference.rows(arguments)
    values = [_decode(arguments[a.key], a) for a in form.arguments]
    values += [_decode(v, r) for v, r in zip(_results(form, answer), form.results, strict=True)]
    named = zip([*form.arguments, *form.results], values, strict=True)
    tensors = [specs_in(value) for argument, value in named if argument.is_tensor]
    rows: dict[Placements, list[Needs]] = {}
    for row in answer["rows"]:
        placements = by_operand(tensors, row["placements"])
        if not placements or obstacle(form, tensors, placements, row):
            continue
        if (needs := _needs_of(form, arguments, row)) is not None:
            rows.setdefault(placements, []).append(needs)
    # An entry that is None has a slot too, so the written slots are counted among the others.
    slots = [a.name for a in form.tensors for _ in _slots_of(arguments[a.key], a)]
    absent = tuple(index for index, own in enumerate(tensors) if not own)
    return Probe(arguments, values, rows, absent, {slots[s] for s in answer["written"]}, answer)


def is_corner(form: Form, call: Probe, row: Placements) -> bool:
    """Whether the row splits next to nothing, or only lets an input that is not read be pending."""
    if all(needs.even == 1 for needs in call.rows[row]):
        return True
    specs = operand_specs(form, call)
    for index, tensor in enumerate(form.tensors):
        own = str(row[index])
        if own[0] == "S" and any(
            0 in s.shape or s.shape[int(own[2:-1])] == 1 for s in specs[index]
        ):
            return True
        if own == "P(sum)" and index > 0 and tensor.name not in call.written:
            plainer = (*row[:index], "R", *row[index + 1 :])
            if plainer in call.rows or set(plainer) <= {"R", None}:
                return True
    return False


def is_coincidence(form: Form, call: Probe, row: Placements, is_sample: bool) -> bool:
    """Whether a reduction may pass only by a size of 1, or by a number such as a factor of 0."""
    count = len(form.tensors)
    pending = {own for own in row[:count] if str(own)[0] == "P"}
    is_plain_sum = pending == {"P(sum)"} and "P(sum)" in row[count:]
    if not pending or (is_sample and is_plain_sum):
        return False
    numbers = [
        value
        for argument, value in zip(form.arguments, call.values, strict=False)
        if argument.kind in ("Tensor", "float", "number") and isinstance(value, int | float)
        if value != argument.default
    ]
    sizes = [size for own in operand_specs(form, call)[:count] for t in own for size in t.shape]
    return min(sizes, default=0) < 2 or not all(n and math.isfinite(n) for n in numbers)


def operand_specs(form: Form, call: Probe) -> list[list[Spec]]:
    named = zip([*form.arguments, *form.results], call.values, strict=True)
    return [specs_in(value) for argument, value in named if argument.is_tensor]


def specs_in(value: Any) -> list[Spec]:
    if isinstance(value, list):
        return [entry for entry in value if isinstance(entry, Spec)]
    return [value] if isinstance(value, Spec) else []


def by_operand(tensors: Sequence[Sequence[Spec]], slots: Sequence[str | None]) -> Placements | None:
    """None if the entries of a list are not placed alike."""
    supply = filter(None, slots)
    placements = []
    for own in tensors:
        placements.append(first := next(supply) if own else None)
        if len(own) > 1 and {next(supply) for _ in own[1:]} != {first}:
            return None
    return tuple(placements)


def obstacle(
    form: Form, tensors: Sequence[Sequence[Spec]], placements: Placements, row: dict[str, Any]
) -> str | None:
    """Why DTensor cannot be given the row."""
    rewrite = row.get("rewrite", {})
    if rewrite.get("always") and rewrite["name"] != LOCAL_COUNTS:
        does = "runs collectives inside the op" if rewrite["communicates"] else "changes the call"
        return f"its rewrite {rewrite['name']} {does}"
    count = len(form.tensors)
    inputs = set(placements[:count])
    if inputs <= {"R", None}:
        return "for replicated inputs DTensor always takes the first row"
    if "P(product)" in inputs:
        return "DTensor cannot make an input a pending product"
    for index, placement in enumerate(placements):
        if placement is None or placement[0] != "P":
            continue
        exact = {spec.dtype for spec in tensors[index] if not spec.dtype.is_floating_point}
        if exact and index < count:
            return "DTensor makes a pending sum by division, so only floats are left pending"
        if exact - {torch.bool} and placement in inputs & {"P(max)", "P(min)"}:
            return "a term that is too large for the integer result would wrap around"
    return None


def _needs_of(form: Form, arguments: Arguments, row: dict[str, Any]) -> Needs | None:
    """None if the engine does not tell which counts the row makes local."""
    is_local = row.get("rewrite", {}).get("name") == LOCAL_COUNTS
    even, least = 0, set()
    for kind, size, other in row["conditions"]:
        if kind == "at_least":
            least.add((size, other))
        elif kind == "even":
            even = math.gcd(even, size)
        elif size != other or is_local:  # Two sizes are cut alike if both are cut evenly.
            even = math.gcd(even, size, other) if size and other else 1
    if even:  # An even piece is not empty.
        least -= {(size, 1) for size, _ in least if size and size % even == 0}
    local = _local_counts(form, arguments, row, even) if is_local and even > 1 else ()
    return None if local is None else Needs(even, frozenset(least), local)


def _local_counts(
    form: Form, arguments: Arguments, row: dict[str, Any], even: int
) -> tuple[str, ...] | None:
    """The arguments that differ in a rank's program for the row."""
    aligned = {other for kind, _, other in row["conditions"] if kind == "aligned"}
    keys = [key for key, value in arguments.items() if type(value) is int and value in aligned]
    if (question := (*row["placements"], *keys)) in form.local_counts:
        return form.local_counts[question]
    ranks = next((n for n in range(2, _MOST_RANKS) if even % n == 0), None)
    if ranks is None:
        return None
    placed = copy.deepcopy(arguments)
    slots = [slot for a in form.tensors for slot in _slots_of(placed[a.key], a)]
    wanted = [own and [own] for own in row["placements"]]
    for slot, own in zip(slots, wanted, strict=False):
        if slot:
            slot["placements"] = own
    call = {"op": form.reference.name, "mesh": [ranks], "args": placed, "to": wanted[len(slots) :]}
    answer = form.reference.engine.solve(call, rank=0, objective="bytes")
    if answer["reshards"] or answer.get("rewrite") != LOCAL_COUNTS:
        return None
    own = answer["local"]["program"][-1]["args"]
    changed = (key for key, value in arguments.items() if type(value) is int and own[key] != value)
    return form.local_counts.setdefault(question, tuple(changed))


def _slots_of(value: Any, argument: Argument) -> Iterator[Any]:
    entries = (value or []) if argument.is_list else [value]
    return (entry for entry in entries if entry is None or isinstance(entry, dict))


def _results(form: Form, answer: dict[str, Any]) -> Iterator[Any]:
    outputs = answer["outputs"]
    for index, result in enumerate(form.results):
        count = len(outputs) - (len(form.results) - 1 - index) if result.is_list else 1
        own, outputs = outputs[:count], outputs[count:]
        yield own if result.is_list else own[0] if own else None


def _decode(value: Any, argument: Argument) -> Any:
    if isinstance(value, list):
        return [_decode(entry, argument) for entry in value]
    if isinstance(value, dict):
        return Spec(value)
    if isinstance(value, str) and argument.kind in ("float", "number", "Tensor"):
        return float(value)
    return getattr(torch, value) if value is not None and argument.kind == "dtype" else value
