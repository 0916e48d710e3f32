"""What `check` returns and raises."""

import textwrap
from dataclasses import dataclass, field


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
    calls: dict[str, str] = field(
        default_factory=dict
    )  # For each of `wrong`, Python that shows it.

    def __str__(self) -> str:
        lines = [f"{self.op}({', '.join(self.inputs)}): {len(self.proven)} rows proven"]
        for row, reason in self.wrong.items():
            lines.append(f"  wrong: {row}\n    {reason}")
            if row in self.calls:
                lines += ["    The smallest call:", textwrap.indent(self.calls[row], " " * 6)]
        lines += [f"  not checked: {row}\n    {reason}" for row, reason in self.unchecked.items()]
        lines += [f"  missing: {row}" for row in self.missing or ()]
        return "\n".join(lines + [f"  note: {note}" for note in self.notes])


class RuleFailure(AssertionError):
    """What `check` raises."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report
