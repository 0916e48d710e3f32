"""What a check has found, with each cause once."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from shardwise.torch.checking.rows import Row, Start, on_axis, text_of
from shardwise.torch.checking.runner import Case, Fault, Kind
from shardwise.torch.checking.variants import Variant

MOST_FINDINGS = 12


@dataclass(frozen=True)
class Finding:
    case: Case
    fault: Fault
    row: Row | None = None  # The row that is wrong, if one is.
    advice: str = ""

    @property
    def reason(self) -> str:
        case = self.case
        shapes = (f"{name} {list(tensor.shape)}" for name, _, tensor in case.call.slots)
        ranks = "x".join(map(str, case.mesh))
        return f"on {ranks} ranks, for {', '.join(shapes)}: {self.fault.text}{self.advice}"


class Findings:
    def __init__(self) -> None:
        self.wrong: dict[str, Finding] = {}
        self.unchecked: dict[str, str] = {}
        self.notes: dict[str, None] = {}
        self.doubted: set[str] = set()  # The rows of one axis that have a part in a finding.
        self._causes: set[Hashable] = set()

    @property
    def are_enough(self) -> bool:
        return len(self.wrong) >= MOST_FINDINGS

    def note(self, text: str) -> None:
        self.notes[text] = None

    def explains_row(self, variant: Variant, row: Row) -> bool:
        parts = [row.on_axis(axis) for axis in range(len(row.inputs[0]))]
        return any((*variant.call.names, part.text) in self._causes for part in (row, *parts))

    def explains_start(self, variant: Variant, start: Start) -> bool:
        parts = [on_axis(start, axis) for axis in range(len(start[0]))]
        return any((*variant.call.names, text_of(part)) in self._causes for part in (start, *parts))

    def drop_explained(self) -> None:
        """Drops what was found on two axes, and later on one of them alone."""
        for key, finding in list(self.wrong.items()):
            row, names = finding.row, finding.case.call.names
            if row and len(finding.case.mesh) > 1:
                parts = [row.on_axis(axis) for axis in range(len(finding.case.mesh))]
                texts = [text for part in parts for text in (part.text, text_of(part.inputs))]
                if any((*names, text) in self._causes for text in texts):
                    del self.wrong[key]

    def add_row(self, variant: Variant, case: Case, row: Row, fault: Fault) -> None:
        axes = [row.on_axis(axis) for axis in range(len(case.mesh))]
        placed = [r for r in axes if any(not p[0].is_replicate() for p in r.inputs)] or axes
        self.doubted.update(part.text for part in placed)
        # Rows that fail only together would fail with each other's axes too.
        self._causes.update((*variant.call.names, other.text) for other in _turned(row))
        self._add(variant, row.text, None, Finding(case, fault, row))

    def add_placed_undefined(
        self, variant: Variant, case: Case, row: Row, index: int, fault: Fault
    ) -> None:
        if not self.explains_row(variant, row):
            advice = f". Result {index} is undefined, so it must be None in every row or in none"
            self._causes.update([(*variant.call.names, row.text), fault.origin])
            self.doubted.add(row.text)
            self._add(variant, row.text, None, Finding(case, fault, advice=advice))

    def add_move(self, variant: Variant, case: Case, row: Row, fault: Fault) -> None:
        """The row is right, and the call goes wrong on the way to it."""
        advice = ". The row is right once the inputs are so placed"
        for (name, parameter, _), old, new in zip(
            case.call.slots, case.start, row.inputs, strict=True
        ):
            if old != new and parameter.is_keyword_only:
                advice += f", but DTensor does not move a keyword-only tensor such as {name}"
                break
            if old != new and parameter.is_written:
                advice += f", but DTensor moves {name} and then writes to the copy"
                break
        key = f"{row.text} from {text_of(case.start)}"
        self._add(variant, key, advice, Finding(case, fault, advice=advice))

    def add_refusal(self, variant: Variant, case: Case, fault: Fault) -> None:
        if variant.is_guess and fault.kind is Kind.RAISES:
            self.note(f"the rule refuses {variant.label}, which was a guess")
        else:
            self._add(
                variant, f"{text_of(case.start)} -> raises", fault.origin, Finding(case, fault)
            )

    def add_handlers(self, variant: Variant, case: Case, row: Row | None, fault: Fault) -> None:
        if row is None and variant.is_guess and fault.kind is Kind.RAISES:
            self.note(f"the handler refuses {variant.label}, which was a guess")
            return
        self._causes.add((*variant.call.names, text_of(case.start)))
        if row is None:
            key = f"{text_of(case.start)} -> {'raises' if fault.kind is Kind.RAISES else '?'}"
            self._add(variant, key, fault.origin, Finding(case, fault))
        else:
            self.doubted.update(row.on_axis(axis).text for axis in range(len(case.mesh)))
            cause = fault.origin, frozenset(text_of(other.outputs) for other in _turned(row))
            self._add(variant, row.text, cause, Finding(case, fault, row))

    def add_stale(self, variant: Variant, case: Case, name: str, fault: Fault) -> None:
        assert case.after is not None
        key = f"{text_of(case.start)} with {name}={case.call.value(name)!r}"
        key += f" after {name}={case.after[name]!r}"
        advice = f". DTensor reuses the earlier call's answer, since {name} is not in its cache key"
        self._add(replace(variant, changes={}), key, name, Finding(case, fault, advice=advice))

    def _add(self, variant: Variant, key: str, cause: Hashable, finding: Finding) -> None:
        key += f" with {variant.label}" * bool(variant.changes)
        if finding.fault.kind is Kind.REFUSED:
            cause = finding.fault.origin
        if cause is not None and cause in self._causes:
            return
        self._causes.add(cause)
        if finding.fault.kind is Kind.REFUSED:
            start = text_of(finding.case.start)
            self.note(f"DTensor refuses some starts, such as {start} {finding.reason}")
        elif finding.fault.kind is Kind.UNCHECKED:
            self.unchecked.setdefault(key, finding.reason)
        else:
            self.wrong.setdefault(key, finding)


def _turned(row: Row) -> list[Row]:
    """The row, and the row with its axes in the other order."""
    return [row, Row(tuple(p[::-1] for p in row.inputs), tuple(p and p[::-1] for p in row.outputs))]
