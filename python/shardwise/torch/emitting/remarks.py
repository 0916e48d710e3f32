"""The rows of an op's samples that its emitted rule lacks or narrows, and why."""

from collections.abc import Iterator
from dataclasses import replace

from shardwise.torch.emitting.learn import outcome_of, passing
from shardwise.torch.emitting.probes import (
    LOCAL_COUNTS,
    Placements,
    Probe,
    by_operand,
    is_coincidence,
    is_corner,
    obstacle,
    operand_specs,
)
from shardwise.torch.emitting.rule import Rule
from shardwise.torch.emitting.table import Table, places_in

_CONDITIONS = {
    "even": "even pieces",
    "aligned": "pieces that are cut at the same fractions as another dim",
    "at_least": "pieces of a least size",
}
_LISTS = "a rule has one placement for all the tensors of a list"
_CORNER = (
    "it is left out, since it hangs on a size of 1, a factor of 0 or an input that is not read"
)
_UNSURE = "no test was found that tells for which other calls it holds"
_NARROWED = (
    "DTensor cannot ask that of the axes that take the row, so it is offered only where it would "
    "hold on any of them"
)


def label_of(reason: str) -> str:
    return "narrowed" if reason.endswith(_NARROWED) else "not expressed"


def remarks_on(rule: Rule) -> dict[str, list[str]]:
    """The rows, by the reason."""
    table = Table(rule.form, rule.samples)
    given: set[tuple[int, Placements]] = set()
    for statement in rule.statements:
        rows = outcome_of(table, statement).rows
        places = passing(table, replace(statement, tests=(*rule.known, *statement.tests)))
        given.update(rows[place] for place in places_in(places) if place in rows)
    remarks: dict[str, dict[str, None]] = {}
    for index, sample in enumerate(rule.samples):
        own = {row for call, row in given if call == index}
        for reason, row in _remarks(rule, sample, own):
            remarks.setdefault(reason, {})[row] = None
    return {reason: list(rows) for reason, rows in remarks.items()}


def _remarks(rule: Rule, sample: Probe, given: set[Placements]) -> Iterator[tuple[str, str]]:
    form, tensors = rule.form, operand_specs(rule.form, sample)
    count = len(sample.answer["outputs"])
    more = form.reference.rows(sample.arguments, ["collectives"])["rows"]
    more = [
        row
        for row in more
        if {"always": True, "communicates": True}.items() <= row.get("rewrite", {}).items()
    ]
    for row in [*sample.answer["rows"], *more]:
        slots = row["placements"]
        halves = slots[: len(slots) - count], slots[len(slots) - count :]
        text = " -> ".join(", ".join(filter(None, half)) or "()" for half in halves)
        placements = by_operand(tensors, slots)
        if placements is None:
            yield _LISTS, text
        elif reason := obstacle(form, tensors, placements, row):
            yield reason, text
        elif placements not in given:
            is_rare = placements in sample.rows and (
                is_corner(form, sample, placements)
                or is_coincidence(form, sample, placements, is_sample=True)
            )
            yield _CORNER if is_rare else _UNSURE, text
        elif row["conditions"]:
            needs = " and ".join(dict.fromkeys(_CONDITIONS[own[0]] for own in row["conditions"]))
            rewrite = row.get("rewrite", {}).get("name")
            if rewrite == LOCAL_COUNTS:
                counts = " and ".join(sample.rows[placements][0].local)
                needs += f", and a handler for the rewrite {rewrite}, which makes {counts} local"
            elif rewrite:
                needs += f", and the rewrite {rewrite} mends others"
            yield (f"it needs {needs}. {_NARROWED}", text)
