"""Tries one call on one mesh, from the starts that can tell the most."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

from torch.distributed.tensor import Partial, Shard

from shardwise.torch.checking import internals, starts
from shardwise.torch.checking.findings import Findings
from shardwise.torch.checking.rows import Mesh, R, Row, Start, across, is_plain, text_of
from shardwise.torch.checking.runner import Case, Fault, Kind, Runner
from shardwise.torch.checking.simulation import Decision
from shardwise.torch.checking.variants import Variant

_STARTS_PER_LISTING = 4
_FEW_TRIALS = 5


@dataclass(frozen=True)
class Depth:
    trials: tuple[int | None, int]  # For a new row, on one axis and on two. None is all.
    for_rows: int  # The effort for the rows of two axes. Those of one are all run.
    for_others: int  # The effort for the starts that are no row's own.
    screened: int = 0  # How many starts a `register_sharding` rule is asked about.


class Memory:
    """What the visits of one check have learnt."""

    def __init__(self) -> None:
        # By the tensors of a call: the starts on one axis that lead to a row.
        self.row_starts: defaultdict[Hashable, dict[Start, None]] = defaultdict(dict)
        self.moves: set[Hashable] = set()
        self.reads_placements = False


class Visit:
    """`focus` has the dims that differ from an earlier visit's, as pairs of a slot and a dim."""

    def __init__(
        self,
        runner: Runner,
        findings: Findings,
        memory: Memory,
        variant: Variant,
        mesh: Mesh,
        focus: set[tuple[int, int]] | None = None,
    ) -> None:
        self._runner, self._findings, self._memory = runner, findings, memory
        self._variant, self._call, self._mesh, self._focus = variant, variant.call, mesh, focus
        self._form = tuple(zip(self._call.names, (t.ndim for t in self._call.tensors), strict=True))
        self._listed: dict[Row, Start] = {}  # With a start from which DTensor can take it.
        self._outlines: set[Hashable] = set()
        self._trials: int | None = None
        self.tried: set[Start] = set()
        self.screened: set[Start] = set()
        self.ran: dict[Row, bool] = {}  # Whether it held.
        self.offered: dict[Row, None] = {}

    def run(self, depth: Depth) -> "Visit":
        self._trials = depth.trials[len(self._mesh) - 1]
        if len(self._mesh) == 1:
            self._try_rows_of_one_axis()
        else:
            self._try_all(self._row_starts_of_two_axes(), depth.for_rows, at_least=2)
        self._try_all(self._screened(depth.screened), depth.for_rows + depth.for_others, at_least=8)
        if depth.for_others:
            if len(self._mesh) == 1 and self._focus is None:
                self._try_all(starts.special(self._call), depth.for_others, at_least=2)
            most = depth.for_others // 4
            others = starts.every(self._call, len(self._mesh), most, self._runner.seed)
            others.sort(key=lambda start: (self._rank(start), starts.is_rare(start)))
            self._try_all(others, depth.for_others)
        if len(self._mesh) == 1:
            self._force_the_rest()
        return self

    def _rank(self, start: Start) -> int:
        """Lower for a start that splits a dim of the focus on more axes."""
        split = {
            axis
            for slot, dim in self._focus or ()
            for axis, placement in enumerate(start[slot])
            if isinstance(placement, Shard) and placement.dim == dim
        }
        return -len(split)

    def _is_wanted(self, start: Start) -> bool:
        return not self._focus or self._rank(start) < 0

    def _try_rows_of_one_axis(self) -> None:
        known = [*starts.alike(self._call), *self._memory.row_starts[self._form]]
        if self._focus:
            whole = starts.replicated(self._call, 1)
            known += [
                (*whole[:s], (Shard(d),), *whole[s + 1 :]) for s, d in sorted(self._focus)[:4]
            ]
        for start in filter(self._is_wanted, known):
            self._try(start)
        while waiting := self._listed_starts():
            for start in waiting:
                self._try(start)

    def _listed_starts(self) -> list[Start]:
        listed = (row.inputs for row in self.offered if row.inputs not in self.tried)
        return [s for s in listed if self._is_wanted(s) and starts.can_start(self._call, s)]

    def _row_starts_of_two_axes(self) -> Iterator[Start]:
        known = list(self._memory.row_starts[self._form]) or starts.alike(self._call)
        known = [start for start in known if starts.can_start(self._call, start)]
        paired = sorted(starts.pairs(self._call, known, self._runner.seed), key=self._rank)
        yield from filter(self._is_wanted, paired)
        yield from sorted(self._listed_starts(), key=self._rank)

    def _screened(self, most: int) -> Iterator[Start]:
        """A few of the starts for each list of rows that the rule gives, if it gives several."""
        rule = self._runner.rule
        if not most or rule is None or rule.kind != internals.LISTING:
            return
        whole = Case(self._call, self._mesh, starts.replicated(self._call, len(self._mesh)))
        if isinstance(self._runner.decide(whole), Fault):
            return
        every = starts.every(self._call, len(self._mesh), most, self._runner.seed)
        listing = self._runner.simulation.lister(rule)
        self.screened.update(every)
        counts: Counter[str] = Counter()
        picks = []
        for start in [whole.start, *sorted(every, key=self._rank)]:
            counts[rows := listing(start)] += 1
            if counts[rows] <= _STARTS_PER_LISTING:
                picks.append((counts[rows], start))
        if len(counts) > 1:
            self._memory.reads_placements = True
            yield from (start for _, start in sorted(picks, key=lambda pick: pick[0]))
            yield from self._listed_starts()

    def _try_all(self, queue: Iterable[Start], effort: int, at_least: int = 0) -> None:
        end, fewest = self._runner.effort + effort, len(self.tried) + at_least
        for start in queue:
            if self._runner.effort >= end and len(self.tried) >= fewest:
                return
            self._try(start)

    def _force_the_rest(self) -> None:
        """A row that DTensor did not choose here is one that it may choose at other sizes."""
        for row, start in list(self._listed.items()):
            # DTensor itself moves a tensor to a placement of its own, such as a masked Partial.
            plain = tuple((p if is_plain(p) else R,) for (p,) in row.inputs)
            can_run = starts.can_start(self._call, plain) and self._is_wanted(row.inputs)
            if can_run and row not in self.ran and not self._findings.are_enough:
                self._try_rule(Case(self._call, self._mesh, start, forced=row.text))

    def _try(self, start: Start) -> None:
        is_new = start not in self.tried
        self.tried.add(start)
        if not is_new or self._findings.are_enough:
            return
        case = Case(self._call, self._mesh, start)
        if self._runner.is_handled:
            self._try_handler(case)
        else:
            self._try_rule(case)

    def _try_handler(self, case: Case) -> None:
        if self._findings.explains_start(self._variant, case.start):
            return
        run = self._runner.run(case, 1)
        is_special = not starts.is_usual(case.start)
        outline = text_of(run.outputs or ()), tuple(run.collectives) or case.start, is_special
        splits = tuple(p if p.is_shard() else None for placements in case.start for p in placements)
        is_new = (outline, splits) not in self._outlines
        if is_new and not run.fault:
            is_brief = outline in self._outlines and self._trials is None
            run.fault = self._runner.run_rest(case, _FEW_TRIALS if is_brief else self._trials)
        self._outlines |= {outline, (outline, splits)}
        row = None if run.outputs is None else Row(case.start, run.outputs)
        if row and not is_special and (is_new or run.fault):
            self._note_run(row, run.fault)
            if not run.collectives:
                self.offered[row] = None
        if run.fault:
            self._findings.add_handlers(self._variant, case, row, run.fault)

    def _try_rule(self, case: Case) -> None:
        decision = self._runner.decide(case)
        if isinstance(decision, Fault):
            self._findings.add_refusal(self._variant, case, decision)
            return
        self._note_listing(case, decision)
        row = decision.row
        if self._findings.explains_row(self._variant, row) or self._divides_integers(case, row):
            return
        moves = {
            (self._form, self._mesh, slot, text_of([source, target]))
            for slot, (source, target) in enumerate(zip(case.start, row.inputs, strict=True))
            if source != target
        }
        is_new = row not in self.ran and (not self._focus or _splits(row))
        is_new_move = bool(moves - self._memory.moves) and self._moves_can_fail(case, row)
        if not (is_new or is_new_move or (decision.reads_rank and not self._focus)):
            return
        self._memory.moves |= moves
        fault = self._runner.run(case, self._trials if is_new else 1).fault
        if fault and moves and self._holds_by_itself(case, row):
            self._findings.add_move(self._variant, case, row, fault)
            fault = None
        elif fault:
            self._findings.add_row(self._variant, case, row, fault)
        if is_new or fault:
            self._note_run(row, fault)

    def _moves_can_fail(self, case: Case, row: Row) -> bool:
        """Whether they can by the rule's fault. DTensor's plain moves need no more trying."""
        if self._focus is not None:
            return False
        moved = zip(self._call.slots, case.start, row.inputs, strict=True)
        return any(
            parameter.is_written
            or parameter.is_keyword_only
            or not all(map(is_plain, source))
            or any(new.is_partial() and new != old for old, new in zip(source, target, strict=True))
            for (_, parameter, _), source, target in moved
            if source != target
        )

    def _divides_integers(self, case: Case, row: Row) -> bool:
        """DTensor makes a pending sum by division, and so makes floats, whatever the rule is."""
        for tensor, source, target in zip(self._call.tensors, case.start, row.inputs, strict=True):
            made = [new for old, new in zip(source, target, strict=True) if old != new]
            if Partial() in made and not tensor.is_floating_point():
                self._findings.note(
                    "no start was tried from which DTensor divides integers into a pending sum"
                )
                return True
        return False

    def _holds_by_itself(self, case: Case, row: Row) -> bool:
        """Whether the row is right where no input has to move."""
        if not starts.can_start(self._call, row.inputs):
            return False
        own = replace(case, start=row.inputs, forced=row.text)
        decision = self._runner.decide(own)
        is_taken = isinstance(decision, Decision) and decision.row == row
        return is_taken and not self._runner.run(own, self._trials).fault

    def _note_listing(self, case: Case, decision: Decision) -> None:
        if not starts.is_usual(case.start):
            return
        self.offered.update(dict.fromkeys(decision.listed))
        for row in decision.affordable if len(self._mesh) == 1 else ():
            if row not in self._listed or row.inputs == case.start:
                self._listed[row] = case.start
        if len(self._mesh) == 1:
            self._check_undefined_results(case, decision)

    def _check_undefined_results(self, case: Case, decision: Decision) -> None:
        """On two axes DTensor joins rows, and fails if only some of them place a result."""
        listed = [row for row in decision.listed if len(row.outputs) == len(self._call.results)]
        whole = starts.replicated(self._call, 1)
        # Some versions fail only on the joined row that they take.
        mixed = across([case.start, whole]), across([whole, case.start])
        for index, result in enumerate(self._call.results):
            placing = [row for row in listed if row.outputs[index] is not None]
            if result is not None or len(placing) == len(listed):
                continue
            for row, start in itertools.product(placing, mixed):
                joined = Case(self._call, (2, 2), start)
                fault = self._runner.decide(joined)
                if isinstance(fault, Fault) and fault.kind is Kind.RAISES:
                    self._findings.add_placed_undefined(self._variant, joined, row, index, fault)

    def _note_run(self, row: Row, fault: Fault | None) -> None:
        self.ran[row] = fault is None
        if len(self._mesh) == 1 and fault is None:
            own = [row.inputs, self._listed.get(row, row.inputs)]
            if start := next((s for s in own if starts.can_start(self._call, s)), None):
                self._memory.row_starts[self._form][start] = None


def _splits(row: Row) -> bool:
    placed = (p for placements in (*row.inputs, *row.outputs) for p in placements or ())
    return any(not (p.is_replicate() or p.is_partial()) for p in placed)
