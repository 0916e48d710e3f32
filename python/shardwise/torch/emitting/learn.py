"""Finds statements that give the engine's rows on some calls, and on no call a row that it lacks.

The engine's rule is code, so it can only be asked. A row that no statement gives yet is a seed.
Its placements become the expressions that match the most other rows, and then tests are added to
the statement until it gives no row that the engine lacks.
"""

import functools
import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from shardwise.torch.emitting.explore import MOST_DIMS
from shardwise.torch.emitting.probes import Needs, Placements, Probe, is_coincidence, is_corner
from shardwise.torch.emitting.table import Loop, Table, places_in
from shardwise.torch.emitting.vocabulary import Test, Vocabulary

_MOST_TESTS = 5
_LEAST_ROWS = 10  # That a statement adds. With fewer, it may fit them by chance.
_MOST_FAILURES = 5  # For one pattern of a row.
_MOST_STATEMENTS = 6  # For one pattern too.
_BEAM = 3
_NOTHING = Needs()
_WHOLE = frozenset(("R", None))

Target = tuple[int, Placements]  # A call's index, and a row of it.


@dataclass(frozen=True)
class Statement:
    """`for d in the loop's dims: if all tests: add the row`."""

    loop: Loop
    placements: tuple[str, ...]  # An expression for each operand.
    tests: tuple[str, ...] = ()
    even: tuple[str, ...] = ()  # Sizes that must split evenly.
    least: tuple[tuple[str, int], ...] = ()  # Sizes, each with its least piece.
    local: tuple[str, ...] = ()  # The counts that it makes local, by the schema's names.
    has_one_size: bool = False  # The row is only for inputs whose split dims are of one size.


@dataclass(frozen=True)
class Outcome:
    """Of a statement without its tests, by place."""

    rows: dict[int, Target]  # Where it gives a row of the engine's, and asks no more of the mesh.
    right: int  # The same places, as a mask.
    wrong: int  # Where it gives a row that the engine lacks, or asks too little.


Listed = list[tuple[int, int, Placements]]  # Places, each with its number first and its row last.


def outcome_of(table: Table, statement: Statement) -> Outcome:
    listed, whole = _listed(table, statement)
    needs_at = _needs(table, statement)
    rows, safe = {}, whole
    for number, place, row in listed:
        options, needs = table.calls[place // MOST_DIMS].rows[row], needs_at(number)
        if needs in options:
            rows[place] = place // MOST_DIMS, row
        elif any(map(needs.implies, options)):
            safe.append(place)
    right = table.mask_of(rows)
    return Outcome(rows, right, table.where("True", statement.loop) & ~right & ~table.mask_of(safe))


def _listed(table: Table, statement: Statement) -> tuple[Listed, list[int]]:
    """The places where its placements are a row of the engine's, and those where all are R."""
    loop, calls = statement.loop, table.calls
    columns = [table.placed(index, text, loop) for index, text in enumerate(statement.placements)]
    rows = zip(*columns, strict=True)
    listed, whole = [], []
    for number, (place, row) in enumerate(zip(table.places(loop), rows, strict=True)):
        if row in calls[place // MOST_DIMS].rows:
            listed.append((number, place, row))
        elif _WHOLE.issuperset(row):
            whole.append(place)
    return listed, whole


def passing(table: Table, statement: Statement) -> int:
    """The places where all its tests hold."""
    masks = (table.where(text, statement.loop) for text in ("True", *statement.tests))
    return functools.reduce(int.__and__, masks)


def _needs(table: Table, statement: Statement) -> Callable[[int], Needs]:
    """What it asks of the mesh, by the number of a place."""
    even = [table.values(text, statement.loop) for text in statement.even]
    least = [(table.values(text, statement.loop), piece) for text, piece in statement.least]
    if not even and not least:
        return lambda _: _NOTHING
    return lambda number: Needs(
        math.gcd(*[sizes[number] for sizes in even]),
        frozenset([(sizes[number], piece) for sizes, piece in least]),
        statement.local,
    )


def _pattern(row: Placements) -> tuple[str, ...]:
    return tuple("S" if str(own)[0] == "S" else own or "R" for own in row)


class Learner:
    def __init__(self, table: Table, vocabulary: Vocabulary, samples: Sequence[Probe]) -> None:
        self._table, self._vocabulary = table, vocabulary
        self._samples = sum(call in samples for call in table.calls)  # They come first.
        self._operands = table.form.operands
        self._open = {
            (index, row)
            for index, call in enumerate(table.calls)
            for row in call.rows
            if not is_corner(table.form, call, row)
        }
        self._wanted = frozenset(self._open)
        self._given: dict[Statement, set[Target]] = {}
        self._outcome = functools.cache(functools.partial(outcome_of, table))
        self._tests = functools.cache(self._distinct_tests)
        self._targets = functools.cache(self._targets_of)
        self._matches = functools.cache(self._matches_of)

    def learn(self, kept: Sequence[Statement]) -> list[Statement]:
        """`kept` are right for the table, and stay unless others make them needless."""
        for statement in kept:
            self._adopt(statement)
        seeds = sorted(self._open, key=repr)
        random.Random(0).shuffle(seeds)
        seeds.sort(key=lambda seed: min(seed[0], self._samples))
        failures: dict[object, int] = {}
        successes: dict[object, int] = {}
        for seed in seeds:
            pattern = _pattern(seed[1])
            is_spent = failures.get(pattern, 0) >= _MOST_FAILURES
            if seed not in self._open or is_spent or successes.get(pattern) == _MOST_STATEMENTS:
                continue
            call, is_sample = self._table.calls[seed[0]], seed[0] < self._samples
            if is_coincidence(self._table.form, call, seed[1], is_sample):
                continue
            options = filter(None, (self._guarded(*draft) for draft in self._drafts(seed)))
            best = max(options, key=lambda option: option[0], default=None)
            counts = successes if best else failures
            counts[pattern] = counts.get(pattern, 0) + 1
            if best:
                self._adopt(self._plainest(best[1]))
        return self._without_needless()

    def _adopt(self, statement: Statement) -> None:
        rows = self._outcome(replace(statement, tests=())).rows
        places = places_in(passing(self._table, statement))
        self._given[statement] = {rows[place] for place in places if place in rows} & self._wanted
        self._open -= self._given[statement]

    def _without_needless(self) -> list[Statement]:
        for statement in sorted(self._given, key=lambda own: len(self._given[own])):
            rest = self._given[statement].difference(
                *(given for other, given in self._given.items() if other != statement)
            )
            if len(rest) < _LEAST_ROWS and all(index >= self._samples for index, _ in rest):
                del self._given[statement]
        return list(self._given)

    # ---- A row's placements.

    def _drafts(self, seed: Target) -> Iterator[tuple[Statement, int]]:
        """Statements without tests that give the seed, each with the place where it does."""
        index, row = seed
        split = [a for a, own in zip(self._operands, row, strict=True) if str(own)[0] == "S"]
        split = [a for a in split if a in self._vocabulary.tensors]
        results = [a for a in split if a in self._table.form.results]
        for loop in dict.fromkeys([None, *split[:1], *results[:1]]):
            dim = int(str(row[self._operands.index(loop)])[2:-1]) if loop else 0
            place = index * MOST_DIMS + dim
            for placements in self._placements(seed, loop, place):
                draft = Statement(loop, placements)
                needs = self._table.calls[index].rows[row][0]
                if conditioned := self._with_needs(draft, place, needs) if any(needs) else draft:
                    yield conditioned, place

    def _targets_of(self, loop: Loop) -> list[tuple[int, Target]]:
        """The rows that split the loop's tensor, or all. Each has its index among the places."""
        order = {place: number for number, place in enumerate(self._table.places(loop))}
        targets = []
        for index, call in enumerate(self._table.calls):
            for row in call.rows:
                own = str(row[self._operands.index(loop)]) if loop else "S(0)"
                if own[0] == "S":
                    targets.append((order[index * MOST_DIMS + int(own[2:-1])], (index, row)))
        return targets

    def _matches_of(self, loop: Loop, operand: int, text: str) -> int:
        """The targets in which the operand is placed as the text says, or is absent."""
        values = self._table.values(text, loop)
        return _mask([row[operand] in (None, values[n]) for n, (_, row) in self._targets(loop)])

    def _placements(self, seed: Target, loop: Loop, place: int) -> list[tuple[str, ...]]:
        targets = [target for _, target in self._targets(loop)]
        bit = 1 << targets.index(seed)
        beam: list[tuple[tuple[str, ...], int]] = [((), _mask([t in self._open for t in targets]))]
        for index, operand in enumerate(self._operands):
            texts = self._vocabulary.placements(operand, loop)
            fitting = [t for t in texts if seed[1][index] in (None, self._table.at(t, place))]
            longer: dict[int, tuple[str, ...]] = {}
            for (chosen, matched), text in itertools.product(beam, fitting):
                if (both := matched & self._matches(loop, index, text)) & bit:
                    longer.setdefault(both, (*chosen, text))
            best = sorted(longer, key=int.bit_count, reverse=True)[:_BEAM]
            beam = [(longer[matched], matched) for matched in best]
        return [placements for placements, _ in beam]

    def _with_needs(self, draft: Statement, place: int, needs: Needs) -> Statement | None:
        """With the expressions for the sizes in `needs` that fit the most other rows."""
        texts = self._vocabulary.sizes(draft.loop, draft.placements)
        sizes = {text: self._table.at(text, place) for text in texts}
        multiples = [text for text, size in sizes.items() if needs.even and size % needs.even == 0]
        evens: list[tuple[str, ...]] = [(text,) for text in multiples if sizes[text] == needs.even]
        evens[6:] = [
            (a, b)
            for a, b in itertools.combinations(multiples, 2)
            if sizes[a] != sizes[b] and math.gcd(sizes[a], sizes[b]) == needs.even
        ][:12]
        leasts = [
            [(text, piece) for text in sizes if sizes[text] == size][:4]
            for size, piece in sorted(needs.least)
        ]
        options = [
            replace(draft, even=even, least=least, local=needs.local)
            for even in (evens if needs.even else [()])
            for least in itertools.islice(itertools.product(*leasts), 8)
        ]
        listed, calls = _listed(self._table, draft)[0], self._table.calls
        wanted = [(number, calls[place // MOST_DIMS].rows[row]) for number, place, row in listed]

        def fits(option: Statement) -> int:
            needs_at = _needs(self._table, option)
            return sum(needs_at(number) in own for number, own in wanted[:: 1 + len(wanted) // 300])

        return max(options, key=fits, default=None)

    # ---- A statement's tests.

    def _distinct_tests(self, loop: Loop) -> list[tuple[Test, int]]:
        """With the places where each holds. Of those that hold alike, the cheapest stays."""
        everywhere = self._table.where("True", loop)
        tests: dict[int, Test] = {}
        for test in sorted(self._vocabulary.tests(loop), key=lambda test: test.cost):
            mask = self._table.where(test.opposite or test.text, loop)
            tests.setdefault(everywhere & ~mask if test.opposite else mask, test)
        return [(test, mask) for mask, test in tests.items() if mask not in (0, everywhere)]

    def _guarded(self, draft: Statement, place: int) -> tuple[float, Statement] | None:
        """With a score: how many new rows it gives, and how plainly."""
        outcome = self._outcome(draft)
        wanted = self._table.mask_of(p for p, row in outcome.rows.items() if row in self._open)
        if not wanted >> place & 1:
            return None
        usable = [(test, mask) for test, mask in self._tests(draft.loop) if mask >> place & 1]
        # First the plain tests that cost no row, lest one that fits by chance stand in for several.
        free = {
            t: mask for t, mask in usable if t.cost < 2 and outcome.right & mask == outcome.right
        }
        chosen = dict(free)
        right, wrong = wanted, functools.reduce(int.__and__, free.values(), outcome.wrong)
        while wrong and len(chosen) - len(free) <= _MOST_TESTS + 1:
            usable = [(test, mask) for test, mask in usable if wrong & mask != wrong]
            test, mask = max(usable, key=_gains(right, wrong), default=(None, 0))
            if test is None:
                return None
            chosen[test], right, wrong = mask, right & mask, wrong & mask
        for test in sorted(chosen, key=lambda test: (-test.cost, -chosen[test].bit_count())):
            others = [mask for other, mask in chosen.items() if other != test]
            if not functools.reduce(int.__and__, others, outcome.wrong):
                del chosen[test]
        count = functools.reduce(int.__and__, chosen.values(), wanted).bit_count()
        if wrong or len(chosen.keys() - free) > _MOST_TESTS or count < _LEAST_ROWS:
            return None
        statement = replace(draft, tests=tuple(test.text for test in chosen))
        text = " ".join([draft.loop.name if draft.loop else "", *draft.placements])
        reads_results = any(result.name in text for result in self._table.form.results)
        cost = sum(test.cost for test in chosen) + 0.5 * (bool(draft.loop) + reads_results)
        score = count * (count / wanted.bit_count()) ** 2 / (1 + cost / 4)
        return score, statement

    def _plainest(self, statement: Statement) -> Statement:
        """With the first expressions that mean the same wherever its tests hold."""
        table, loop = self._table, statement.loop
        places = list(places_in(passing(table, statement)))

        def first(texts: Iterable[str], own: str, where: Sequence[int]) -> str:
            alike = (t for t in texts if all(table.at(t, p) == table.at(own, p) for p in where))
            return next(alike, own)

        placements = []
        for index, (operand, own) in enumerate(
            zip(self._operands, statement.placements, strict=True)
        ):
            present = [p for p in places if index not in table.calls[p // MOST_DIMS].absent]
            placements.append(first(self._vocabulary.placements(operand, loop), own, present))
        return replace(statement, placements=tuple(placements))


def _mask(flags: Sequence[bool]) -> int:
    return int("0" + "".join("01"[flag] for flag in reversed(flags)), 2)


def _gains(right: int, wrong: int) -> Callable[[tuple[Test, int]], float]:
    """How much surer a test makes the rows that it keeps. It is the gain of Quinlan's FOIL."""
    before = right.bit_count()
    sureness_before = math.log(before / (before + wrong.bit_count()))

    def gain(option: tuple[Test, int]) -> float:
        test, mask = option
        kept = (right & mask).bit_count()  # The seed is among them.
        sureness = math.log(kept / (kept + (wrong & mask).bit_count()))
        return kept * (sureness - sureness_before) * (kept / before) ** 2 / (1 + test.cost / 8)

    return gain
