"""Runs one case through DTensor, on simulated ranks."""

import enum
import functools
import math
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from shardwise.torch.checking import internals
from shardwise.torch.checking.call import Call
from shardwise.torch.checking.compare import Comparison, Held, hold
from shardwise.torch.checking.constants import Constants
from shardwise.torch.checking.pieces import assemble, split
from shardwise.torch.checking.ranks import Stuck, Unsimulated
from shardwise.torch.checking.rows import Mesh, Placements, Start, is_plain
from shardwise.torch.checking.simulation import Decision, Simulation
from shardwise.torch.checking.stand_in import has_own_numbers
from shardwise.torch.checking.trials import Trial, Trials, are_identical, make_trial

_MASKED_OUT = 7  # What a masked term holds, and must not add.


@dataclass(frozen=True)
class Case:
    call: Call
    mesh: Mesh
    start: Start
    forced: str | None = None  # A row that DTensor lists and would not choose.
    after: Mapping[str, Any] | None = None  # The other arguments of a call that comes first.


class Kind(enum.Enum):
    WRONG = enum.auto()
    RAISES = enum.auto()
    REFUSED = enum.auto()  # DTensor raises, since a tensor that is written or viewed cannot move.
    UNCHECKED = enum.auto()


@dataclass(frozen=True)
class Fault:
    kind: Kind
    text: str
    origin: str  # The value that is wrong, or the line that raised.


@dataclass
class Run:
    fault: Fault | None = None
    outputs: tuple[Placements | None, ...] | None = None  # None if it did not get so far.
    collectives: list[str] = field(default_factory=list)


class Runner:
    def __init__(self, simulation: Simulation, sample: Call, seed: int) -> None:
        self.simulation = simulation
        self.seed = seed
        self.rule = next(iter(internals.registrations(sample.op)), None)
        self.is_handled = self.rule is not None and self.rule.kind == internals.HANDLER
        self.constants = Constants()
        if self.rule and not self.rule.is_torchs:
            self.constants.read(self.rule.function)
        self.constants.watch(lambda: sample.run_on_copies(sample.tensors))
        # What `empty_like` and its kin return means nothing.
        self.ignores_values = sample.op.namespace == "aten" and "empty" in sample.op.name()
        self.has_own_numbers = has_own_numbers(sample.op)
        self._trials: dict[tuple[Call, bool], Trials] = {}
        self._steps = 0

    @property
    def effort(self) -> int:
        """The work so far, in units of some 50 µs. Unlike a clock, it is the same each time."""
        return self._steps + 2 * self.simulation.rows_weighed

    def trials(self, call: Call, widens: bool = True) -> Trials:
        if (call, widens) not in self._trials:
            self._trials[call, widens] = Trials(call, self.seed, self.constants.of(float), widens)
        return self._trials[call, widens]

    def is_repeatable(self, call: Call) -> bool:
        return self.ignores_values or all(t.is_repeatable for t in self.trials(call).first(2))

    def decide(self, case: Case) -> Decision | Fault:
        """What the rule makes of the case. Not for a handler, which can only be run."""
        mesh = self._prepare(case)
        self._steps += 10 + 2 * len(case.start)
        tensors = [
            internals.wrap(tensor, internals.spec(mesh, placements, tensor.shape, tensor.dtype))
            for tensor, placements in zip(case.call.tensors, case.start, strict=True)
        ]
        try:
            return self.simulation.decide(lambda: case.call.run(tensors))
        except Exception as error:
            if internals.has_no_rule(error) and self.rule is None:
                return Fault(Kind.UNCHECKED, str(error), "no rule")
            return self._raised(case, "the rule", error)

    def run(self, case: Case, count: int | None = None) -> Run:
        """Runs the first `count` trials, or all."""
        if not self.is_handled:
            return self._run(case, self.trials(case.call).first(count))
        run = self._run(case, self.trials(case.call, widens=False).first(1))
        return run if run.fault or count == 1 else replace(run, fault=self.run_rest(case, count))

    def run_rest(self, case: Case, count: int | None) -> Fault | None:
        """A handler's trials after the first, which is in the sample's dtypes. These are in
        float64, unless the handler refuses that."""
        fault = self._run(case, self.trials(case.call).first(count)[1:]).fault
        if fault and fault.kind is Kind.RAISES:
            return self._run(case, self.trials(case.call, widens=False).first(count)).fault
        return fault

    def _prepare(self, case: Case) -> Any:
        self.simulation.forced = (case.call.op, case.forced) if case.forced else None
        return self.simulation.use_mesh(case.mesh)

    def _run(self, case: Case, trials: Sequence[Trial]) -> Run:
        mesh, ranks = self._prepare(case), math.prod(case.mesh)
        if any(isinstance(p, internals.NormPartial) for ps in case.start for p in ps):
            trials = list(self._as_norms(case, trials))
        earlier = [] if case.after is None else [case.call.changed(case.after)]
        steps = [(call, trial) for trial in trials[:1] for call in earlier]
        steps += [(case.call, trial) for trial in trials]
        inputs = [_Inputs(case, trial, mesh, self.seed, self.is_handled) for _, trial in steps]
        ended: list[list[Any]] = [[] for _ in steps]
        collectives: list[str] = []

        def job(rank: int) -> None:
            self.simulation.forget()
            for (call, _), own, ends in zip(steps, inputs, ended, strict=True):
                tensors = own.on_rank(rank)
                results = call.run(tensors)
                if rank == 0 and own is inputs[0]:
                    collectives.extend(self.simulation.ranks.collectives)
                held = [hold(result, len(case.mesh)) for result in results]
                ends.append((rank, held + own.left_on_rank(rank, tensors)))

        failure = self.simulation.ranks.run(ranks, job)
        each = 2 + 2 * len(case.start) + 4 * self.is_handled + 8 * len(collectives)
        self._steps += ranks * (4 + len(steps) * (each + case.call.elements // 4000))
        run = Run(collectives=collectives)
        has_summed = self.is_handled and any(n.endswith(("(sum)", "(avg)")) for n in collectives)
        for (_, trial), ends in list(zip(steps, ended, strict=True))[len(earlier) :]:
            if len(ends) < ranks or run.fault:
                break
            values = [held for _, held in sorted(ends, key=lambda end: end[0])]
            results = values[0][: -len(case.start)]
            run.outputs = tuple(r.placements if isinstance(r, Held) else None for r in results)
            run.fault = self._judge(case, trial, values, has_summed)
        if failure and not run.fault:
            run.fault = self._raised(case, f"rank {failure[0]}", failure[1])
        return run

    def _as_norms(self, case: Case, trials: Sequence[Trial]) -> Iterator[Trial]:
        """The trials, with sizes times 5/8 where a norm is pending. Those split exactly."""
        for trial in trials:
            tensors = [
                tensor.abs() * 0.625
                if any(isinstance(p, internals.NormPartial) for p in ps)
                else tensor
                for tensor, ps in zip(trial.tensors, case.start, strict=True)
            ]
            if all(tensor.isfinite().all() for tensor in tensors) and (
                changed := make_trial(case.call, tensors, trial.number)
            ):
                yield changed

    def _judge(
        self, case: Case, trial: Trial, values: list[list[Any]], has_summed: bool
    ) -> Fault | None:
        count = len(trial.expected.results)
        names = [f"result {index}" for index in range(count)] + case.call.names
        comparison = Comparison(trial, case.mesh, self.is_handled, self.ignores_values, has_summed)
        for rank, held in enumerate(values):
            if len(held) != len(names):
                text = f"rank {rank} has {len(held) - len(case.start)} results, and not {count}"
                return Fault(Kind.WRONG, text, "results")
        for index, name in enumerate(names):
            ranks = [held[index] for held in values]
            if index >= count and not trial.writes[index - count]:
                is_kept = _is_kept(case, trial, index - count, ranks)
                flaw = None if is_kept else "is changed, though the op does not write it"
            elif index < count and self._is_ranks_own(trial.expected.results[index]):
                flaw = None
            else:
                flaw = comparison.difference(index, ranks)
            if flaw and not (self.ignores_values or trial.is_repeatable):
                return Fault(Kind.UNCHECKED, "two unsharded runs differ", "chance")
            if flaw:
                return Fault(Kind.WRONG, f"{name} {flaw}", name)
        return None

    def _is_ranks_own(self, result: object) -> bool:
        return self.has_own_numbers and type(result) is int

    def _raised(self, case: Case, who: str, error: BaseException) -> Fault:
        if "Sharding propagation failed" in str(error) and error.__cause__:
            error = error.__cause__
        message = next(iter(str(error).strip().splitlines()), "")
        if isinstance(error, Unsimulated):
            return Fault(Kind.UNCHECKED, f"simulated ranks cannot run it: {message}", message)
        if isinstance(error, Stuck):
            return Fault(Kind.WRONG, f"{who} hangs: {message}", "hang")
        frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
        origin = f"{type(error).__name__} at {frame.f_code.co_filename}:{line}"
        aliased = [parameter for _, parameter, _ in case.call.slots if parameter.is_aliased]
        is_dtensors = internals.cannot_place(error) or bool(self.rule and self.rule.is_torchs)
        is_placed = any(not p.is_replicate() for placements in case.start for p in placements)
        kind = Kind.REFUSED if aliased and is_dtensors and is_placed else Kind.RAISES
        return Fault(kind, f"{who} raises {type(error).__name__}: {message}", origin)


def _is_kept(case: Case, trial: Trial, slot: int, pieces: Sequence[Any]) -> bool:
    """Whether an input has its value yet. A pending reduction may have it in other terms."""
    if all(are_identical(before, after) for before, after in pieces):
        return True
    if not all(map(is_plain, case.start[slot])) or any(a.shape != b.shape for a, b in pieces):
        return False
    wholes = assemble([after for _, after in pieces], case.start[slot], case.mesh)
    return all(are_identical(whole, trial.tensors[slot]) for whole in wholes)


class _Inputs:
    """A trial's tensors as DTensors."""

    def __init__(self, case: Case, trial: Trial, mesh: Any, seed: int, is_handled: bool) -> None:
        random = torch.Generator().manual_seed(seed + trial.number)
        self._case, self._trial = case, trial
        # A rule sees the sample's dtypes, though the kernel computes in float64.
        declared = trial.tensors if is_handled else case.call.tensors
        self._spec_of = [
            functools.partial(internals.spec, mesh, shape=tensor.shape, dtype=tensor.dtype)
            for tensor in declared
        ]
        self._specs = [make(ps) for make, ps in zip(self._spec_of, case.start, strict=True)]
        self._pieces = [
            split(tensor, placements, case.mesh, random)
            for tensor, placements in zip(trial.tensors, case.start, strict=True)
        ]
        self._masked = [isinstance(ps[0], internals.MaskPartial) for ps in case.start]

    def on_rank(self, rank: int) -> list[Any]:
        tensors = []
        for slot, spec in enumerate(self._specs):
            piece = self._pieces[slot][rank].clone(memory_format=torch.contiguous_format)
            if self._masked[slot]:
                spec = self._spec_of[slot]((internals.masked(piece == 0),))
                piece[piece == 0] = _MASKED_OUT
            tensors.append(internals.wrap(piece, spec))
        return tensors

    def left_on_rank(self, rank: int, tensors: list[Any]) -> list[Any]:
        """Each input that the op writes, and of any other its piece before and after."""
        left: list[Any] = []
        for slot, tensor in enumerate(tensors):
            before = self._pieces[slot][rank]
            if self._trial.writes[slot]:
                left.append(hold(tensor, len(self._case.mesh)))
            else:
                left.append((before, before if self._masked[slot] else internals.piece_of(tensor)))
        return left
