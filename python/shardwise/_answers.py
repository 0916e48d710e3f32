"""The answers that are more than a dict."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Progress:
    """How the search for a plan goes. Costs are in the objective's unit."""

    elapsed_seconds: float
    cost: float | None  # Of the best plan that fits, once there is one.
    lower_bound: float


class Drawing:
    """What the program prints. `print` gives `text`, and a notebook shows `html`."""

    def __init__(self, text: str, html: str) -> None:
        self.text = text
        self.html = html

    def __repr__(self) -> str:
        return self.text.rstrip("\n")

    def _repr_html_(self) -> str:
        return self.html

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


class Explanation(Drawing, dict[str, Any]):
    """The dict that `explain --json` gives, which prints as `explain` does."""

    def __init__(self, answer: dict[str, Any]) -> None:
        super().__init__(answer.pop("text"), answer.pop("html"))
        self.update(answer)
