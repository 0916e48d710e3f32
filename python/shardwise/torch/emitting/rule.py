"""An op's rule as statements: learnt from some calls, and then held to the engine on new ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shardwise._native import Error
from shardwise.torch.checking.stand_in import never_arrives
from shardwise.torch.emitting.explore import MOST_DIMS, Explorer
from shardwise.torch.emitting.form import Form
from shardwise.torch.emitting.learn import Learner, Statement, outcome_of, passing
from shardwise.torch.emitting.probes import Probe, operand_specs
from shardwise.torch.emitting.settings import Settings
from shardwise.torch.emitting.table import Table, calls_at, places_in
from shardwise.torch.emitting.vocabulary import PENDING, Vocabulary

_TO_LEARN = 700  # Calls.
_NEAR_SAMPLE = 40  # More, so that the rows of an unusual sample are learnt too.
_TO_TEST = 2500
_NEAR_EACH = 200  # More calls, near those for which one statement gives a row.
_LEAST_TRIES = 25  # New calls for which a statement must have given a right row.
_MOST_ROUNDS = 4
_LESSONS = 40  # The calls that one refuted statement adds to those to learn from.


@dataclass
class Rule:
    form: Form
    vocabulary: Vocabulary
    table: Table  # The calls that it was learnt from. The samples are first.
    samples: list[Probe]
    known: list[str]  # The tests that a call must pass for any row but all-R.
    statements: list[Statement]
    tried: int  # Calls in all.


def derive(form: Form, seed: int) -> Rule:
    explorer = Explorer(form, seed)
    _refuse_if_no_row_is_right(form, explorer.samples)
    scale = 1 + len(form.arguments) // 10
    near = [call for sample in explorer.samples for call in explorer.walk(_NEAR_SAMPLE, [sample])]
    calls = [*explorer.samples, *near, *explorer.walk(_TO_LEARN * scale)]
    sure: list[Statement] = []
    tested: list[Probe] = []
    table = narrow = Table(form, [])
    for _ in range(_MOST_ROUNDS):
        table = Table(form, calls, table)
        vocabulary = Vocabulary(table, explorer.hints)
        known, needed = vocabulary.known(), vocabulary.needed()
        narrow = Table(form, _parted(form, calls, needed)[0], narrow)
        kept = [s for s in sure if not outcome_of(narrow, s).wrong & passing(narrow, s)]
        statements = Learner(narrow, vocabulary, explorer.samples).learn(kept)
        tested += explorer.walk(_TO_TEST // (3 if tested else 1)) if statements else []
        new = _with_unlike_tests([s for s in statements if s not in kept])
        for statement in new:
            starts = _calls_at(narrow, passing(narrow, statement))
            tested += explorer.walk(_NEAR_EACH * scale, starts)
        every = Table(form, _parted(form, [*calls, *tested], [*known, *needed])[0], narrow)
        settings = Settings(vocabulary, every)
        tested += [call for statement in new for call in settings.try_unmet(statement, explorer)]
        inside, outside = _parted(form, tested, [*known, *needed])
        outside = [call for call in outside if call.rows]
        every = Table(form, [*narrow.calls, *inside], every)
        sure, lessons = _test(every, len(narrow.calls), statements)
        if not lessons and not outside:
            break
        lessons += outside[:: 1 + len(outside) // _LESSONS]
        learnt = dict.fromkeys(lessons)
        calls, tested = [*calls, *learnt], [call for call in tested if call not in learnt]
    settings = Settings(vocabulary, every)
    sure = [replace(s, has_one_size=_splits_one_size(s, every)) for s in sure]
    sure = [_kept_from_empty(settings.kept_to_those_met(own), every) for own in sure]
    tests = [*known, *needed, *settings.known()]
    return Rule(form, vocabulary, table, explorer.samples, tests, sure, len(calls) + len(tested))


def _kept_from_empty(statement: Statement, table: Table) -> Statement:
    """It splits an empty input only if it was seen to do so rightly, on a mesh that can take it."""
    rows = outcome_of(table, statement).rows
    targets = (rows[place] for place in places_in(passing(table, statement)) if place in rows)
    met = {i for i, row in targets if any(n.can_be_met for n in table.calls[i].rows[row])}
    unmet = [
        tensor.name
        for tensor, text in zip(table.form.tensors, statement.placements, strict=False)
        if text not in ("R", *PENDING)
        if met.isdisjoint(calls_at(table.where(f"is_empty({tensor.name})", None)))
    ]
    tests = [f"not is_empty({', '.join(unmet)})"] * bool(unmet)
    return replace(statement, tests=tuple(dict.fromkeys([*statement.tests, *tests])))


def _splits_one_size(statement: Statement, table: Table) -> bool:
    """Whether the dims that it splits in the inputs were always of one size."""
    count = len(table.form.tensors)
    if sum(text not in ("R", *PENDING) for text in statement.placements[:count]) == 0:
        return True
    for place in places_in(passing(table, statement)):
        specs = operand_specs(table.form, table.calls[place // MOST_DIMS])
        placed = (table.at(text, place) for text in statement.placements[:count])
        split = [(own, int(p[2:-1])) for own, p in zip(specs, placed, strict=False) if p[0] == "S"]
        if len({spec.shape[dim] for own, dim in split for spec in own}) > 1:
            return False
    return True


def _refuse_if_no_row_is_right(form: Form, samples: Sequence[Probe]) -> None:
    if not samples:
        raise Error(
            f"{form.op_name}: expected an op with samples, since its rule is read from calls like "
            f"those, and found none that has a tensor"
        )
    if form.op and never_arrives(form.op):
        raise Error(f"{form.op_name}: a rule would never run, since PyTorch takes the op apart")
    none = f"{form.op_name}: DTensor can express none of its rows, not even all-replicate"
    whole = {"op": form.reference.name, "mesh": [2], "args": samples[0].arguments}
    if rewrite := form.reference.engine.strategies(whole)["strategies"][0].get("rewrite"):
        raise Error(f"{none}: its kernel communicates, so each needs the rewrite {rewrite}")
    for sample in samples if form.stem.endswith("_") and form.results else ():
        before, after = sample.arguments[form.tensors[0].key], sample.answer["outputs"][0]
        if isinstance(before, dict) and after and before["shape"] != after["shape"]:
            raise Error(f"{none}: it changes a tensor's shape in place")


def _calls_at(table: Table, places: int) -> list[Probe]:
    return [table.calls[index] for index in calls_at(places)]


def _with_unlike_tests(statements: Sequence[Statement]) -> list[Statement]:
    return list({(statement.loop, statement.tests): statement for statement in statements}.values())


def _parted(form: Form, calls: list[Probe], tests: list[str]) -> tuple[list[Probe], list[Probe]]:
    """The calls that pass these tests, and the others."""
    passes = Table(form, calls).each(" and ".join(f"({test})" for test in tests) or "True")
    pairs = list(zip(calls, passes, strict=True))
    return [call for call, flag in pairs if flag], [call for call, flag in pairs if not flag]


def _test(
    table: Table, learnt_from: int, statements: list[Statement]
) -> tuple[list[Statement], list[Probe]]:
    """The statements that hold, and the calls that refute the others. So many calls are not new."""
    sure: list[Statement] = []
    lessons: list[Probe] = []
    for statement in statements:
        outcome, places = outcome_of(table, statement), passing(table, statement)
        if refuting := _calls_at(table, outcome.wrong & places):
            lessons += refuting[:_LESSONS]
        elif sum(i >= learnt_from for i in calls_at(outcome.right & places)) >= _LEAST_TRIES:
            sure.append(statement)
    return sure, lessons
