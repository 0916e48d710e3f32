"""What a rewrite sends, stated as data, so that the solver prices it without running it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypedDict

from shardwise._call import Call
from shardwise._native import Error
from shardwise._rewrite import Rewrite

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Stating = Callable[[Call, "Collectives"], object]


class Statistic(TypedDict, total=False):
    """`count` elements for each of the operand's piece, not counting the dims `along`."""

    along: int | Sequence[int]
    like: str
    dtype: str
    count: int


class Collectives:
    """The rewrite then calls the words of the same names in `LocalProgram`, in this order."""

    def __init__(self) -> None:
        self._stated: list[dict[str, Any]] = []

    def all_reduce(self, of: str, **statistic: Unpack[Statistic]) -> Self:
        """It runs over the axes that split the dims `along`."""
        return self._state(all_reduce=of, **statistic)

    def all_reduce_pairs(self, of: str, **statistic: Unpack[Statistic]) -> Self:
        """The statistic is the values; each has an int64 index beside it."""
        return self._state(all_reduce_pairs=of, **statistic)

    def all_gather(self, of: str, **statistic: Unpack[Statistic]) -> Self:
        return self._state(all_gather=of, **statistic)

    def fetch(self, source: str, guide: str, *footprints: Mapping[str, int]) -> Self:
        """Each rank needs the box of `source` that its piece of `guide` depends on."""
        return self._state(fetch=source, guide=guide, footprints=footprints)

    def fail(self, message: str) -> NoReturn:
        """Makes the statement fail."""
        raise Error(message)

    def _state(self, **collective: object) -> Self:
        self._stated.append(collective)
        return self


def rewrite(
    collectives: Stating | None = None, *, composes: bool = False
) -> Callable[[Rewrite], Rewrite]:
    """Marks a rewrite that sends `collectives`, or that minds only the dims that its rows split."""

    def mark(build: Rewrite) -> Rewrite:
        vars(build).update(shardwise_marks=(collectives, composes))
        return build

    return mark


def marks_of(build: Rewrite, call: Call) -> dict[str, Any]:
    """What a rule file's rewrite has beside its lines."""
    state, composes = getattr(build, "shardwise_marks", (None, False))
    if state is None:
        return {"composes": composes}
    collectives = Collectives()
    state(call, collectives)
    return {"collectives": collectives._stated, "composes": composes}
