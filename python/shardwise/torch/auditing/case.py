"""The audit of one op."""

import math
import re
import unittest
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardwise.torch._hooks.ops import signature
from shardwise.torch.auditing.savings import savings
from shardwise.torch.auditing.verdict import NOT_CHECKED, WRONG, Verdict, WrongRow, call_text
from shardwise.torch.check_rule import prove, simulate
from shardwise.torch.checking import internals
from shardwise.torch.checking.call import Call, cpu_copy, leaves, map_leaves, only_call, trace
from shardwise.torch.checking.internals import Op, Registration
from shardwise.torch.checking.rows import Mesh
from shardwise.torch.checking.runner import Runner
from shardwise.torch.checking.search import Search
from shardwise.torch.checking.simulation import Simulation
from shardwise.torch.checking.stand_in import StandIn, lend, never_arrives

Sample = Sequence[Any] | Mapping[str, Any]  # A call's arguments, by position or by name.

# The notes of `check` that a reader of "proven" must see.
_NARROWING = "`ranks` was given|two runs differ|took no drawn data|were not compared"


@dataclass(frozen=True, repr=False)
class AuditCase:
    op: Op
    registrations: Sequence[Registration]
    samples: Sequence[Sample]  # Beside the registry's.
    meshes: list[Mesh] | None
    seed: int

    @property
    def __name__(self) -> str:
        """pytest names a parameter by it."""
        return str(self.op)

    def __repr__(self) -> str:
        return self.__name__

    def check(self, *, strict: bool = False) -> Verdict:
        """Fails the test if the rule is wrong. If it is not checked, this skips the test, or with
        `strict` fails it."""
        __tracebackhide__ = True
        verdict = self.judge()
        if verdict.status == WRONG or (strict and verdict.status == NOT_CHECKED):
            raise AssertionError(verdict)
        if verdict.status == NOT_CHECKED:
            raise unittest.SkipTest(str(verdict))
        return verdict

    def judge(self) -> Verdict:
        rules = [str(r).removeprefix("the ") for r in self.registrations]
        verdict = Verdict(str(self.op), rules, wrong=self._never_run())
        stand_in = StandIn.of(self.op)
        if verdict.wrong:
            return verdict
        if stand_in and stand_in.communicates:
            verdict.unchecked.append("its kernel communicates, and the reference kernel does not")
            return verdict
        try:
            self._judge_samples(verdict, stand_in)
        except Exception as error:  # One op must not end the audit of the others.
            verdict.unchecked.append(_first_line(error))
        return _tidied(verdict)

    def _never_run(self) -> list[WrongRow]:
        """What needs no sample to be seen. Whether a handler asks the rule, only a run shows."""
        op, first = self.op, internals.registrations(self.op)[0]
        if never_arrives(op):
            return [WrongRow(str(first), "it never runs: PyTorch takes the op apart", None)]
        rules = [r for r in internals.registrations(op) if r.kind != internals.HANDLER]
        return [
            WrongRow(str(hidden), f"it never runs: {rules[0]} takes precedence", None)
            for hidden in rules[1:]
            if hidden in self.registrations
        ]

    def _judge_samples(self, verdict: Verdict, stand_in: StandIn | None) -> None:
        known = stand_in.samples(self.seed) if stand_in else []
        given = [self._call_of(sample) for sample in self.samples]
        if not known + given:
            has = "has no sample that fits it" if stand_in else "does not know the op"
            verdict.unchecked.append(f"the registry {has}, and none was given")
            return
        with lend(self.op, known + given, keeps_whole=True) as disagreements:
            verdict.unchecked += [str(d) for d in disagreements if not d.is_of_unused_results][:1]
            verdict.notes += map(str, disagreements)
            calls = [call for call in known + given if call.is_accepted]
            for call in known + given:
                if isinstance(error := call.outcome, Exception):
                    gaps = verdict.untried if calls and call in known else verdict.unchecked
                    gaps.append(f"the op refuses {call_text(call)}: {_first_line(error)}")
            for call in calls:
                self._judge_sample(verdict, call, stand_in)
        for name, parameter in internals.parameters(self.op).items():
            is_known = bool(known and stand_in and name not in stand_in.unknown_arguments)
            is_absent = all(leaf is None for call in calls for leaf in leaves(call.value(name)))
            if calls and "Tensor" in parameter.type and is_absent:
                # The registry's samples have every tensor that the op is known to support.
                (verdict.untried if is_known else verdict.unchecked).append(f"no call had `{name}`")
            elif stand_in and name in stand_in.unknown_arguments and not given:
                verdict.unchecked.append(f"the registry's op has no argument `{name}`")

    def _call_of(self, sample: Sample) -> Call:
        args, kwargs = ((), sample) if isinstance(sample, Mapping) else (sample, {})
        return Call(self.op, map_leaves(cpu_copy, signature(self.op).bind(args, kwargs)))

    def _judge_sample(self, verdict: Verdict, call: Call, stand_in: StandIn | None) -> None:
        def work(simulation: Simulation) -> None:
            sample = only_call(trace(self.op, *call.arguments(call.tensors)))
            runner = Runner(simulation, sample, self.seed)
            search = Search(runner, sample, self.meshes)
            report = prove(runner, search)
            verdict.wrong += [WrongRow(r, why, report.calls[r]) for r, why in report.wrong.items()]
            verdict.unchecked += [f"{row}: {why}" for row, why in report.unchecked.items()]
            verdict.unchecked += [f"{row.text} could not be run" for row in search.unrun[:1]]
            verdict.proven += report.proven
            verdict.notes += report.notes
            verdict.untried += [note for note in report.notes if re.search(_NARROWING, note)]
            if not report.unchecked:
                verdict.samples += 1
                verdict.missing += savings(runner, search, stand_in)

        try:
            simulate(work)
        except Exception as error:
            verdict.unchecked.append(f"for {call_text(call)}: {_first_line(error)}")


def _first_line(error: Exception) -> str:
    if isinstance(error, NotImplementedError) and "backend" in str(error):
        return "it has no CPU kernel"
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def _tidied(verdict: Verdict) -> Verdict:
    """With each thing once, and in order."""
    wrong = sorted(verdict.wrong, key=_intricacy)
    verdict.wrong = [own for i, own in enumerate(wrong) if all(own.row != w.row for w in wrong[:i])]
    largest = {own.row: own for own in sorted(verdict.missing, key=lambda own: own.bytes)}
    verdict.missing = sorted(largest.values(), key=lambda own: -own.bytes)
    refuted = {own.row.partition(" with ")[0] for own in verdict.wrong}
    verdict.proven = [row for row in dict.fromkeys(verdict.proven) if row not in refuted]
    for texts in (verdict.unchecked, verdict.untried, verdict.notes):
        texts[:] = dict.fromkeys(texts)
    return verdict


def _intricacy(wrong: WrongRow) -> tuple[bool, int, int]:
    """Whether it has one of DTensor's special partials, its call's elements, and its length."""
    source = wrong.call or ""
    shapes = re.findall(r"torch\.ones\(([\d, ]*)", source)
    elements = sum(math.prod(map(int, re.findall(r"\d+", shape))) for shape in shapes)
    return bool(re.search("NormP|MaskP", wrong.row)), elements, len(source)
