"""What `audit` returns, and its table."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

from shardwise.torch._values import name_of
from shardwise.torch.checking.call import Call

WRONG, NOT_CHECKED, PROVEN, MISSING = "wrong", "not checked", "proven", "missing"


@dataclass(frozen=True)
class WrongRow:
    row: str
    reason: str
    call: str | None  # Python that fails until the rule is mended.


@dataclass(frozen=True)
class MissingRow:
    row: str
    bytes: int  # What a rank would not send, on two ranks and at the sample's size.
    sample: str


@dataclass
class Verdict:
    """Of one op, over all its samples."""

    op: str
    rules: list[str]  # What is registered for it, in words.
    proven: list[str] = field(default_factory=list)  # The rows that held, whatever the status.
    wrong: list[WrongRow] = field(default_factory=list)  # The smallest call first.
    missing: list[MissingRow] = field(default_factory=list)  # The largest saving first.
    unchecked: list[str] = field(default_factory=list)  # Why it is not proven.
    untried: list[str] = field(default_factory=list)  # What the proof does not speak of.
    notes: list[str] = field(default_factory=list)  # Those of `check`.
    samples: int = 0

    @property
    def status(self) -> str:
        return WRONG if self.wrong else NOT_CHECKED if self.unchecked or not self.proven else PROVEN

    @property
    def summary(self) -> str:
        if self.wrong:
            first, others = self.wrong[0], self.wrong[1:]
            lines = [f"{first.row}: {first.reason}", *filter(None, [first.call])]
            return "\n".join(lines + [f"also {other.row}" for other in others])
        held = f"{_counted(len(self.proven), 'row')} on {_counted(self.samples, 'sample')}"
        if self.status == NOT_CHECKED:
            return "\n".join(self.unchecked + [f"{held} held"] * bool(self.proven))
        return "; ".join([held, *self.untried])

    def __str__(self) -> str:
        return f"{self.op}, {' and '.join(self.rules)}: {self.status}\n{self.summary}"


@dataclass
class Audit:
    target: str
    verdicts: dict[str, Verdict]  # By the op's name.
    notes: list[str]

    @property
    def ok(self) -> bool:
        """Whether nothing is wrong. An op that was not checked is not wrong."""
        return not self.with_status(WRONG)

    def with_status(self, status: str) -> list[Verdict]:
        return [verdict for verdict in self.verdicts.values() if verdict.status == status]

    def __str__(self) -> str:
        entries = [("VERDICT", "OP", "FINDING"), *self._entries()]
        widths = [max(len(entry[column]) for entry in entries) + 2 for column in (0, 1)]
        lines = []
        for status, op, text in entries:
            first, _, rest = text.partition("\n")
            lines.append(f"{status:{widths[0]}}{op:{widths[1]}}{first}")
            lines += textwrap.indent(rest, " " * (widths[0] + 2)).splitlines()
        counts = [f"{len(self.with_status(s))} {s}" for s in (PROVEN, WRONG, NOT_CHECKED)]
        missing = sum(len(verdict.missing) for verdict in self.verdicts.values())
        total = f"{self.target}: {', '.join(counts)}; {_counted(missing, 'row')} missing"
        return "\n".join([*lines, *self.notes, total])

    def _entries(self) -> Iterator[tuple[str, str, str]]:
        for status in (PROVEN, WRONG, NOT_CHECKED):
            yield from ((status, v.op, v.summary) for v in self.with_status(status))
        missing = [(row, v.op) for v in self.verdicts.values() for row in v.missing]
        for row, op in sorted(missing, key=lambda entry: -entry[0].bytes):
            yield MISSING, op, f"{row.row} would save {row.bytes:,} bytes for {row.sample}"


def call_text(call: Call) -> str:
    return ", ".join(f"{name} {name_of(t.dtype)}{list(t.shape)}" for name, _, t in call.slots)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
