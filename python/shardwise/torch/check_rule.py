"""Proves the rule that DTensor has for an op, in one process."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.distributed.tensor import Partial, Placement, Replicate, Shard

from shardwise._engine import Answer, Engine
from shardwise._native import Error
from shardwise.torch import _hooks
from shardwise.torch.check_sample import Sample, SampleKernel

_REDUCTIONS = ("sum", "avg", "max", "min")
# The rule is asked about every way to place the inputs, if there are no more than this.
_MAX_PROBES = 400
# Past this many ways, the search for missing rows takes too long to run unasked.
_MAX_SEARCHED = 50_000


@dataclass
class Report:
    """Rows are text, with inputs and then results: "S(1), S(0) -> P(sum)"."""

    op: str
    inputs: list[str]  # The tensors' names, in the order of a row.
    proven: list[str] = field(default_factory=list)
    wrong: dict[str, str] = field(default_factory=dict)  # With the reason.
    unchecked: dict[str, str] = field(default_factory=dict)
    missing: list[str] | None = None  # None if they were not searched for.
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"{self.op}({', '.join(self.inputs)}): {len(self.proven)} rows proven"]
        for label, rows in (("wrong", self.wrong), ("not checked", self.unchecked)):
            lines += [f"  {label}: {row}\n    {reason}" for row, reason in rows.items()]
        lines += [f"  missing: {row}" for row in self.missing or ()]
        return "\n".join(lines + [f"  note: {note}" for note in self.notes])


class RuleFailure(AssertionError):
    """What `check` raises."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def check(
    op: Callable[..., Any],
    /,
    *sample_args: Any,
    ranks: Sequence[int] | None = None,
    complete: bool = False,
    seed: int = 0,
    **kwargs: Any,
) -> Report:
    """Proves each row of DTensor's rule for `op(*sample_args, **kwargs)`, by running the op.

    Raises an AssertionError, with the report as its `report`, if a row is wrong or could not be
    run, or with `complete` if one is missing. `ranks` lists the sizes of axis to try; by default
    they are 2, 3, and those that it takes to split every dim unevenly.
    """
    __tracebackhide__ = True  # pytest then points at the caller.
    sample = Sample(op, sample_args, kwargs)
    if _hooks.bypasses_rule(sample.op):
        raise Error(f"DTensor runs {sample.op} through a handler, and not by a rule")
    counts = _rank_counts(sample) if ranks is None else list(ranks)
    if not counts or min(counts) < 2:
        raise Error(f"ranks: expected a list of numbers that are at least 2, found {ranks}")
    report = _Check(sample, seed).run(counts, complete)
    if report.wrong or report.unchecked or (complete and report.missing != []):
        raise RuleFailure(report)
    return report


def _rank_counts(sample: Sample) -> list[int]:
    sizes = {size for spec in sample.specs if spec for size in spec.shape if size > 2}
    return sorted({2, 3, *(next(n for n in itertools.count(2) if size % n) for size in sizes)})


def _choices(tensor: torch.Tensor) -> list[Placement]:
    return [Replicate(), *map(Shard, range(tensor.ndim)), *map(Partial, _REDUCTIONS)]


def _ways_to_place(sample: Sample) -> int:
    return math.prod(len(_choices(tensor)) for tensor in sample.tensors)


def _probes(sample: Sample) -> Iterator[Sequence[Placement]]:
    """Placements to ask the rule about, since what it lists may depend on them. All R is first."""
    choices = [_choices(tensor) for tensor in sample.tensors]
    if _ways_to_place(sample) <= _MAX_PROBES:
        yield from itertools.product(*choices)
        return
    for placement in max(choices, key=len):
        alike = [placement if placement in own else Replicate() for own in choices]
        yield alike
        for slot in range(len(alike)):
            yield [alike[slot] if i == slot else Replicate() for i in range(len(alike))]


def _rows(sample: Sample, ranks: int, rank: int) -> list[_hooks.RuleRow]:
    probes = _probes(sample)
    try:
        reader = _hooks.RuleReader(sample.op, tuple(sample.arguments), ranks, rank)
        rows = list(reader.rows_from(next(probes)))
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        raise Error(f"DTensor cannot place {sample.op} on replicated inputs: {reason}") from error
    for probe in probes:
        with contextlib.suppress(Exception):  # To refuse a placement corrupts nothing.
            for row in reader.rows_from(probe):
                rows.append(row)
    return list(dict.fromkeys(rows))


def _text(inputs: Sequence[object], outputs: Sequence[object]) -> str:
    return f"{', '.join(map(str, inputs))} -> {', '.join(map(str, outputs)) or '()'}"


def _piece(shape: Sequence[int], placement: Placement | None, ranks: int, rank: int) -> list[int]:
    piece = list(shape)
    if isinstance(placement, Shard):
        size = shape[placement.dim]
        step = -(-size // ranks)
        piece[placement.dim] = max(0, min(step, size - rank * step))
    return piece


class _Check:
    def __init__(self, sample: Sample, seed: int) -> None:
        self._sample = sample
        self._seed = seed
        self._engine = Engine()
        self._keeps_values = False
        self._rows = functools.cache(functools.partial(_rows, sample))
        self._report = Report(str(sample.op), sample.names)

    def run(self, counts: Sequence[int], complete: bool) -> Report:
        report = self._report
        rows = {ranks: self._rows(ranks, 0) for ranks in counts}
        if not self._can_run():
            return report
        offered: dict[str, None] = {}
        for ranks in counts:
            for row in rows[ranks]:
                text = _text(row.inputs, self._outputs(row))
                offered[text] = None
                if fault := self._malformation(row, rows[ranks]):
                    report.wrong.setdefault(text, fault)
                elif text not in report.wrong:
                    self._prove(row, text, ranks)
        faulty = report.wrong.keys() | report.unchecked.keys()
        report.proven = [text for text in offered if text not in faulty]
        self._search(rows[counts[0]], complete)
        return report

    def _can_run(self) -> bool:
        """Whether replicas agree, on drawn data or else on the sample's own."""
        whole = ["R"] * len(self._sample.tensors), ["R"] * len(self._sample.outputs)
        answer = self._validate(*whole, 2, SampleKernel(self._sample))
        if answer["ok"] is None:
            self._keeps_values = True
            answer = self._validate(*whole, 2, SampleKernel(self._sample))
        if not answer["ok"]:
            reason = answer.get("reason") or f"runs differ: {answer['failures'][0]['message']}"
            self._report.unchecked["every row"] = reason
        elif self._keeps_values:
            self._report.notes.append("the op took no drawn data, so it ran on the sample's")
        return bool(answer["ok"])

    def _outputs(self, row: _hooks.RuleRow) -> tuple[Placement | None, ...]:
        """DTensor has a bare None for an op of which it wraps no result."""
        return row.outputs if any(row.outputs) else (None,) * len(self._sample.outputs)

    def _malformation(self, row: _hooks.RuleRow, rows: list[_hooks.RuleRow]) -> str | None:
        results, outputs = self._sample.outputs, self._outputs(row)
        if len(outputs) != len(results):
            return f"it places {len(outputs)} results, and the op has {len(results)}"
        for index, (result, placement) in enumerate(zip(results, outputs, strict=True)):
            if result is not None:
                if placement is None and result.shape:
                    return f"result {index} is a tensor, and has no placement"
            elif placement is not None:
                others_omit_it = any(other.outputs[index : index + 1] == (None,) for other in rows)
                if placement.is_partial() or others_omit_it:
                    return f"result {index} is undefined, so it must be None, not {placement}"
        return None

    def _prove(self, row: _hooks.RuleRow, text: str, ranks: int) -> None:
        outputs = [placement or Replicate() for placement in self._outputs(row)]
        for placement in (*row.inputs, *outputs):
            if type(placement) not in (Replicate, Shard, Partial):
                self._report.unchecked[text] = f"the simulator has no {type(placement).__name__}"
                return
        try:
            answer = self._validate(row.inputs, outputs, ranks, self._kernel_for(row, ranks))
        except Error as error:
            self._report.wrong[text] = str(error)
            return
        if answer["ok"] is None:
            self._report.unchecked[text] = answer["reason"]
        elif not answer["ok"]:
            reason = answer["failures"][0]["message"].removeprefix(f"{text}: ")
            self._report.wrong[text] = f"on {ranks} ranks, {reason}"

    def _validate(
        self,
        inputs: Sequence[object],
        outputs: Sequence[object],
        ranks: int,
        kernel: SampleKernel,
    ) -> Answer:
        results = zip(self._sample.outputs, outputs, strict=True)
        claim = {"inputs": [[p] for p in inputs], "outputs": [r and [p] for r, p in results]}
        description = {**self._sample.description(ranks, self._keeps_values), "strategy": claim}
        return self._engine.validate(description, kernel=kernel, seed=self._seed)

    def _kernel_for(self, row: _hooks.RuleRow, ranks: int) -> SampleKernel:
        """Where DTensor changes the arguments, a rank's are known by the shapes of its pieces."""
        sample = self._sample
        if row.local_call is None:
            return SampleKernel(sample)
        placed = list(zip(sample.specs, row.inputs + row.outputs, strict=True))
        local_calls = {}
        for rank in range(ranks):
            shapes = tuple(tuple(_piece(s.shape, p, ranks, rank)) for s, p in placed if s)
            local_calls[shapes] = next(r.local_call for r in self._rows(ranks, rank) if r == row)
        return SampleKernel(sample, local_calls)

    def _search(self, rows: list[_hooks.RuleRow], complete: bool) -> None:
        sample, report = self._sample, self._report
        if _ways_to_place(sample) > _MAX_SEARCHED and not complete:
            report.notes.append("with so many tensors, only complete=True looks for missing rows")
            return
        description = sample.description(2, self._keeps_values)
        answer = self._engine.discover(description, kernel=SampleKernel(sample), seed=self._seed)
        if "reason" in answer:
            report.notes.append(f"missing rows were not searched for: {answer['reason']}")
            return
        offered = {self._as_found(row) for row in rows}
        valid = (_text(found["inputs"], found["outputs"]) for found in answer["valid"])
        report.missing = [text for text in valid if text not in offered]

    def _as_found(self, row: _hooks.RuleRow) -> str:
        results = zip(self._sample.outputs, self._outputs(row), strict=False)
        return _text(row.inputs, [result and (placement or "R") for result, placement in results])
