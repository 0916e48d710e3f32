"""Which calls a check tries, on which meshes."""

import functools
import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace

from shardwise.torch._hooks import versions
from shardwise.torch.checking import internals, starts
from shardwise.torch.checking.call import Call
from shardwise.torch.checking.findings import MOST_FINDINGS, Findings
from shardwise.torch.checking.rows import Mesh, Row, Start, text_of
from shardwise.torch.checking.runner import Case, Fault, Runner
from shardwise.torch.checking.sizes import Resizer, changed_dims, reduced, sizes_of
from shardwise.torch.checking.trials import is_among
from shardwise.torch.checking.variants import Variant, Variants
from shardwise.torch.checking.visit import Depth, Memory, Visit

# A size and a mesh, for each way in which a dim's pieces can turn out.
_LAYOUTS: list[tuple[int, Mesh]] = [
    (3, (2,)),  # 2, 1
    (4, (3,)),  # 2, 2, 0
    (12, (3,)),  # Even, for the rows that ask for that.
    (6, (2, 2)),  # Even on each axis, and 2, 1, 2, 1 on both.
    (7, (3,)),  # 3, 3, 1
    (1, (2,)),  # 1, 0
    (6, (2,)),  # Even, and odd in each piece.
    (8, (2,)),
    (7, (2,)),
    (6, (4,)),  # 2, 2, 2, 0
    (5, (4,)),  # 2, 2, 1, 0
    (12, (4,)),
    (12, (2, 2)),
    (5, (2, 2)),
    (3, (2, 2)),  # 1, 1, 1, 0
    (12, (2, 3)),
    (8, (2, 3)),  # Even on the first axis alone, and 2, 2, 0 twice.
    (9, (2, 3)),  # Even on the second alone.
    (10, (2, 3)),  # A multiple of the axes' sum.
]
_LAYOUTS_OF_A_VARIANT = 5
_VARIANTS_IN_DEPTH = 6
_PAIRS_PER_ARGUMENT = 4
_FOR_MIXES = 8000  # Effort.
_HUGE = 2**20  # Elements.

_THOROUGH = Depth(trials=(None, 3), for_rows=6000, for_others=6000, screened=2000)
_ROWS = Depth(trials=(None, 2), for_rows=1500, for_others=300, screened=400)
_BRIEF = Depth(trials=(3, 2), for_rows=400, for_others=0)


class Search:
    """With `meshes`, it keeps to those and to the sample's own sizes."""

    def __init__(self, runner: Runner, sample: Call, meshes: Sequence[Mesh] | None) -> None:
        self._runner, self.sample = runner, sample
        self._may_resize = meshes is None
        self._meshes = list(meshes or _meshes_for(sample))
        self._first = self._meshes[0]
        self._memory = Memory()
        self.findings = Findings()
        self.small = reduced(sample) if self._may_resize else sample
        self.proven: list[str] = []
        self.offered: list[Row] = []
        self.offered_at_any_size: set[Row] = set()
        self.unrun: list[Row] = []  # Of one axis.

    def run(self) -> None:
        visits = self._visit_sample()
        variants = self._visit_variants()
        if self._may_resize:
            self._visit_sizes(Variant(self.small), _LAYOUTS)
            for variant in variants:
                self._visit_sizes(variant, _LAYOUTS[:_LAYOUTS_OF_A_VARIANT])
        else:
            self.findings.note("since `ranks` was given, no other mesh or size was tried")
        wanted = (p for row in self.offered for placements in row.inputs for p in placements)
        if versions.confuses_reductions() and any(p.is_partial() for p in wanted):
            self.findings.note(
                "without the plug-in, this version of DTensor takes any pending reduction for the "
                "one that a row asks for. The check reduces it first"
            )
        self.findings.drop_explained()
        held = (row.text for visit in visits for row, held in visit.ran.items() if held)
        self.proven = [text for text in dict.fromkeys(held) if text not in self.findings.doubted]
        if self.findings.are_enough:
            self.proven = []
            self.findings.note(f"the check stopped at {MOST_FINDINGS} findings")

    def _visit(
        self, variant: Variant, mesh: Mesh, depth: Depth, focus: set[tuple[int, int]] | None = None
    ) -> Visit:
        if self._hangs_on_start:  # Then a start that is no row's own can lead to any row.
            others, screened = max(depth.for_others, depth.for_rows // 2), max(depth.screened, 100)
            depth = replace(depth, for_others=others, screened=screened)
        visit = Visit(self._runner, self.findings, self._memory, variant, mesh, focus).run(depth)
        if len(mesh) == 1 and not variant.changes:
            self.offered_at_any_size.update(visit.offered)
        return visit

    @property
    def _hangs_on_start(self) -> bool:
        rule = self._runner.rule
        is_opaque = rule is None or rule.kind not in (internals.LISTING, internals.SINGLE_DIM)
        return is_opaque or self._memory.reads_placements

    def _visit_sample(self) -> list[Visit]:
        """Returns the visits on one axis."""
        visits, thorough = [], set()
        for mesh in self._meshes:
            is_first = len(mesh) not in thorough
            thorough.add(len(mesh))
            depth = _THOROUGH if is_first else replace(_ROWS, trials=(6, 2))
            if is_first and len(mesh) == 1 and self._deserves_every_start:
                depth = replace(depth, for_others=4 * depth.for_others)
            own = [self._visit(Variant(self.small), mesh, depth)]
            if self.small is not self.sample:
                own += self._visit_at_full_size(Variant(self.sample), self.small, mesh)
            if is_first:
                self._note_coverage(own[0], mesh)
            visits += own * (len(mesh) == 1)
        self.offered = list(visits[0].offered if visits else ())
        if not self._runner.trials(self.small).drawn:
            self.findings.note("the op took no drawn data, so it ran on the sample's")
        return visits

    @property
    def _deserves_every_start(self) -> bool:
        return self._hangs_on_start or starts.count(self.small, 1) <= 400

    def _visit_at_full_size(self, variant: Variant, small: Call, mesh: Mesh) -> list[Visit]:
        """A rule, and an argument such as a diagonal, may mean something else for large tensors."""
        is_first = mesh == self._first and not variant.changes
        depth = replace(_BRIEF, trials=(None if is_first else 3, 2), screened=400)
        if variant.call.elements > _HUGE:
            depth = replace(depth, trials=(2, 2))
            if not is_first and (
                self._runner.is_handled
                or self._listing(variant.call, mesh) <= self._listing(small, mesh)
            ):
                self.findings.note("most meshes were tried only on a smaller call than the sample")
                return []
        return [self._visit(variant, mesh, depth)]

    def _listing(self, call: Call, mesh: Mesh) -> set[Row]:
        cases = (Case(call, mesh, tuple(p * len(mesh) for p in s)) for s in starts.alike(call))
        decisions = (d for d in map(self._runner.decide, cases) if not isinstance(d, Fault))
        return {row for decision in decisions for row in decision.listed}

    def _note_coverage(self, visit: Visit, mesh: Mesh) -> None:
        every = starts.count(self.small, len(mesh))
        tried = len({start for start in visit.tried | visit.screened if starts.is_usual(start)})
        ranks = "x".join(map(str, mesh))
        if tried < every:
            self.findings.note(f"on {ranks} ranks, {tried:,} of {every:,} starts were tried")
        variant = Variant(self.small)
        unrun = [row for row in visit.offered if row not in visit.ran]
        if unrun := [row for row in unrun if not self.findings.explains_row(variant, row)]:
            self.unrun += unrun * (len(mesh) == 1)
            self.findings.note(
                f"on {ranks} ranks, {len(unrun):,} of the {len(visit.offered):,} rows did not run, "
                f"such as {unrun[0].text}"
            )

    def _visit_variants(self) -> list[Variant]:
        """Returns those that are worth more visits."""
        small, note = self.small, self.findings.note
        for name, parameter in small.parameters.items():
            if "Tensor" in parameter.type and small.value(name) is None:
                note(f"no call had `{name}`, since the sample lacks it")
        probe = small.with_tensors(self._runner.trials(small, widens=False).first(1)[0].tensors)
        source = Variants(probe, self._runner.constants, self._behaviour)
        variants = source.of(small)
        depth = _ROWS if len(variants) <= 8 else replace(_BRIEF, trials=(6, 2), screened=50)
        listings: dict[Variant, frozenset[Row]] = {}
        end, left_out = self._runner.effort + _FOR_MIXES, source.count - len(variants)
        for variant in self._runnable(variants):
            if variant.is_needed or self._runner.effort < end:
                listings[variant] = frozenset(self._visit(variant, self._first, depth).offered)
            else:
                left_out += 1
        if left_out:
            note(
                f"{left_out:,} of {source.count:,} ways to mix the arguments' values were left out"
            )
        deep = self._most_unlike(probe, listings)
        for variant in listings:
            for mesh in self._meshes[1 : 4 if variant in deep else 1 + variant.is_needed]:
                self._visit(variant, mesh, _BRIEF)
        for variant in deep if small is not self.sample else ():
            if (call := self.sample.changed(variant.changes)).is_accepted:
                self._visit_at_full_size(replace(variant, call=call), variant.call, self._first)
        self._try_cache_keys([Variant(small), *listings])
        return deep

    def _most_unlike(self, probe: Call, listings: dict[Variant, frozenset[Row]]) -> list[Variant]:
        """First the variants with rows of their own, and then those with results of their own."""
        firsts = {listing: variant for variant, listing in reversed(listings.items())}
        novel = [v for v, own in listings.items() if firsts[own] is v and own != set(self.offered)]
        picked, outcomes = [], [probe.outcome]
        for variant in dict.fromkeys([*novel, *listings]):
            outcome = probe.changed(variant.changes).outcome
            if variant in novel or not is_among(outcome, outcomes):
                picked.append(variant)
                outcomes.append(outcome)
        return picked[:_VARIANTS_IN_DEPTH]

    def _runnable(self, variants: list[Variant]) -> list[Variant]:
        runnable, refused, random = [], [], []
        for variant in variants:
            if not variant.call.is_accepted or not variant.call.tensors:
                refused.append(variant.label)
            elif self._runner.is_repeatable(variant.call):
                runnable.append(variant)
            else:
                random.append(variant.label)
        for labels, why in ((refused, "the op refuses"), (random, "two runs differ")):
            if labels:
                more = f" and {len(labels) - 3} more" * (len(labels) > 3)
                self.findings.note(f"not tried, since {why}: {'; '.join(labels[:3])}{more}")
        return runnable

    def _telling_starts(self, call: Call) -> list[Start]:
        known = [s for own in self._memory.row_starts.values() for s in own]
        known = [start for start in known if starts.can_start(call, start)]
        return list(dict.fromkeys([*starts.alike(call), *known]))[:16]

    def _outline(self, call: Call, start: Start, listing: bool = False) -> Hashable:
        """What DTensor does from a start, with no regard to values."""
        case = Case(call, self._first, tuple(p * len(self._first) for p in start))
        if self._runner.is_handled:
            if not call.is_accepted:
                return None
            run = self._runner.run(case, 1)
            shapes = [getattr(result, "shape", None) for result in call.results]
            return text_of(run.outputs or ()), *run.collectives, *shapes
        decision = self._runner.decide(case)
        if isinstance(decision, Fault):
            return decision.origin
        return frozenset(decision.listed) if listing else decision.row, decision.forms

    def _behaviour(self, call: Call) -> Hashable:
        probes = self._telling_starts(call)[: 8 if self._hangs_on_start else 2]
        return tuple(self._outline(call, start, listing=True) for start in probes)

    def _try_cache_keys(self, variants: list[Variant]) -> None:
        """Runs one call after another that differs in one argument, where the answers differ."""
        outline = functools.cache(self._outline)
        pairs: dict[str, int] = {}
        for first, second in itertools.permutations(variants, 2):
            names = [
                name
                for name in {**first.changes, **second.changes}
                if first.call.value(name) is not second.call.value(name)
            ]
            if len(names) != 1 or first.call.names != second.call.names:
                continue
            # Shapes are in the key, and an `out` takes its own from the other arguments.
            if [t.shape for t in first.call.tensors] != [t.shape for t in second.call.tensors]:
                continue
            if pairs.get(name := names[0], 0) >= 2 * _PAIRS_PER_ARGUMENT:
                continue
            differing = [
                start
                for start in self._telling_starts(second.call)
                if outline(first.call, start) != outline(second.call, start)
            ]
            pairs[name] = pairs.get(name, 0) + bool(differing)
            for start in differing:
                placed = tuple(p * len(self._first) for p in start)
                earlier = Case(first.call, self._first, placed)
                case = Case(second.call, self._first, placed, after={name: first.call.value(name)})
                fault = self._runner.run(case, 2).fault
                if fault and not any(
                    self._runner.run(alone, 2).fault
                    for alone in (earlier, replace(case, after=None))
                ):
                    self.findings.add_stale(second, case, name, fault)
                    pairs[name] = 2 * _PAIRS_PER_ARGUMENT
                    break

    def _visit_sizes(self, variant: Variant, layouts: Sequence[tuple[int, Mesh]]) -> None:
        resizer = Resizer(variant.call)
        sizes = sizes_of(variant.call)
        depth = replace(_BRIEF, for_rows=_BRIEF.for_rows * 2 // max(2, len(sizes)))
        for size in sizes:
            calls = [(resizer.near(size, count), mesh) for count, mesh in layouts]
            others = [(c, m) for c, m in dict.fromkeys(calls) if c and c is not variant.call]
            for call, mesh in others:
                if call.elements <= 16 * variant.call.elements:
                    focus = changed_dims(variant.call, call)
                    self._visit(replace(variant, call=call), mesh, depth, focus)
            for mesh in [m for c, m in dict.fromkeys(calls) if c is variant.call]:
                if variant.changes or mesh not in self._meshes:
                    self._visit(variant, mesh, depth, _dims_of_size(variant.call, size))
            if not others and size > 1 and not variant.changes:
                self.findings.note(f"the op took no other size in place of {size}")


def _dims_of_size(call: Call, size: int) -> set[tuple[int, int]]:
    tensors = enumerate(call.tensors)
    return {(slot, dim) for slot, t in tensors for dim in range(t.ndim) if t.shape[dim] == size}


def _meshes_for(sample: Call) -> list[Mesh]:
    """They split each of the sample's dims unevenly at least once."""
    sizes = {size for tensor in sample.tensors for size in tensor.shape if size > 2}
    uneven = {next(n for n in itertools.count(2) if size % n) for size in sizes}
    return [(2,), (3,), (2, 2), *((n,) for n in sorted(uneven - {2, 3})), (3, 2)]
