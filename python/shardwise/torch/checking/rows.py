"""Placements of a whole call, and their text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from torch.distributed.tensor import Partial, Placement, Replicate, Shard

Mesh = tuple[int, ...]
Placements = tuple[Placement, ...]  # Of one tensor, for each axis.
Start = tuple[Placements, ...]  # Of each input.

R = Replicate()


def is_plain(placement: Placement) -> bool:
    return type(placement) in (Replicate, Shard, Partial) and getattr(placement, "dim", 0) >= 0


def placement_text(placement: object) -> str:
    """Without the shape that a masked Partial prints, so that a row is the same at any size."""
    if (power := getattr(placement, "norm_type", None)) is not None:
        return f"_NormP({power})"
    text = str(placement)
    return f"{text.partition(',')[0]})" if text.startswith("MaskP(") and "," in text else text


def placements_text(placements: Placements | None) -> str:
    if placements is None:
        return "None"
    text = ", ".join(map(placement_text, placements))
    return text if len(placements) == 1 else f"({text})"


def text_of(tensors: Iterable[Placements | None]) -> str:
    return ", ".join(map(placements_text, tensors)) or "()"


def on_axis(start: Start, axis: int) -> Start:
    return tuple((placements[axis],) for placements in start)


def across(axes: Sequence[Start]) -> Start:
    """One start from a start for each axis."""
    return tuple(sum(placements, ()) for placements in zip(*axes, strict=True))


@dataclass(frozen=True)
class Row:
    """Rows are equal if their text is, since a masked Partial equals no other."""

    inputs: Start = field(compare=False)
    outputs: tuple[Placements | None, ...] = field(compare=False)
    text: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", f"{text_of(self.inputs)} -> {text_of(self.outputs)}")

    def on_axis(self, axis: int) -> "Row":
        return Row(on_axis(self.inputs, axis), tuple(p and (p[axis],) for p in self.outputs))
