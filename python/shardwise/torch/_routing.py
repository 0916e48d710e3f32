"""Where a mixture of experts has sent each token, and the placement of rows that lie by that.

Every rank reads a routing from a tensor that it has whole. So all agree on each piece's size, and
all raise the same error before any of them waits for another.
"""

import dataclasses
import functools
import itertools
import textwrap
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.distributed.tensor import Placement

import shardwise
from shardwise.torch._values import Json

Pairs = tuple[tuple[int, int], ...]


class NoRouting(shardwise.Error):
    """Indices that an op may take, but that give some row to no token or to two."""


@dataclasses.dataclass(frozen=True)
class ByToken:
    tokens: int
    runs: Pairs  # A count of rows, and the first token of the smallest piece that has theirs.
    # Each expert that has rows, and how many; if they are known.
    loads: Pairs = dataclasses.field(default=(), compare=False)

    def cuts_as(self, other: "ByToken", ranks: int) -> bool:
        """Whether they give each rank the same rows, as when one counts visits for tokens."""
        if self.tokens == other.tokens or self.tokens % ranks or other.tokens % ranks:
            return self == other
        return [(n, first * other.tokens) for n, first in self.runs] == [
            (n, first * self.tokens) for n, first in other.runs
        ]


@dataclasses.dataclass(frozen=True)
class Routing:
    by_token: ByToken | None = None
    ends: tuple[int, ...] | None = None  # Of each expert's rows.

    def __or__(self, other: "Routing") -> "Routing":
        """Each part is this one's, unless it lacks that."""
        return Routing(self.by_token or other.by_token, self.ends or other.ends)

    def agrees_with(self, other: "Routing", ranks: int) -> bool:
        if self.ends and other.ends and self.ends != other.ends:
            return False
        return not (self.by_token and other.by_token) or self.by_token.cuts_as(
            other.by_token, ranks
        )

    def on(self, mesh: Json | Sequence[int]) -> Json:
        """The mesh, as the engine is told of it, with this routing."""
        parts: Json = {"ends": self.ends}
        if self.by_token:
            parts |= {"tokens": self.by_token.tokens, "runs": self.by_token.runs}
        return (mesh if isinstance(mesh, dict) else {"shape": mesh}) | {"routing": parts}


class Ragged(Placement):
    """The rows of a rank's own tokens or experts. `text` is the engine's spelling."""

    def __init__(self, text: str, routing: Routing) -> None:
        super().__init__()
        self.text = text
        by_token = "tokens" in text
        self.routing = Routing(routing.by_token) if by_token else Routing(ends=routing.ends)
        self._hash = hash((text, self.routing))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ragged) and (self.text, self.routing) == (
            other.text,
            other.routing,
        )

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"Ragged({self.text})"

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[type, tuple[str, Routing]]:
        return Ragged, (self.text, self.routing)


def is_ragged(placement: str) -> bool:
    return "/tokens" in placement or "/experts" in placement


def has_ragged(layouts: Iterable[Sequence[str] | None]) -> bool:
    return any(is_ragged(placement) for layout in layouts for placement in layout or ())


def joined(placements: Iterable[Placement], ranks: int) -> Routing | None:
    """What the ragged ones among them say together, or None if they differ."""
    routing = Routing()
    for placement in placements:
        if isinstance(placement, Ragged):
            if not routing.agrees_with(placement.routing, ranks):
                return None
            routing |= placement.routing
    return routing


def read(op: str, by: Json, whole: Tensor, mesh: Sequence[int], known: Routing) -> Routing:
    """The part that an argument gives, which must fit what is `known` of the experts' rows.

    `by` is the `routed_by` of an answer.
    """
    name, values = f"{op}: '{by['argument']}'", whole.detach().flatten().long()
    if by["holds"] == "ends":
        return Routing(ends=_read_ends(name, values.tolist(), by["rows"], known))
    if (least := int(values.min())) < 0:
        raise shardwise.Error(f"{name} holds the index {least}, which is out of range")
    ordered, visits = values.sort(stable=True)
    loads: Pairs = ()
    if by["holds"] == "experts":
        loads = _runs_of(ordered[: by["rows"]])
    elif not torch.equal(ordered, torch.arange(len(values), device=values.device)):
        raise NoRouting(f"{name}: expected each of 0 to {len(values) - 1} once")
    elif by["holds"] == "visits":
        visits = values
    tokens = visits[: by["rows"]] // (len(values) // by["tokens"])
    firsts = tokens.new_tensor(_piece_starts(by["tokens"], tuple(mesh)))
    runs = _runs_of(firsts[torch.bucketize(tokens, firsts, right=True) - 1])
    return Routing(ByToken(by["tokens"], tuple((n, first) for first, n in runs), loads))


def _runs_of(values: Tensor) -> Pairs:
    """Each value and how often it comes in a row."""
    return tuple(map(tuple, torch.stack(values.unique_consecutive(return_counts=True), 1).tolist()))


def _read_ends(name: str, given: list[int], rows: int, known: Routing) -> tuple[int, ...]:
    if any(after < before for before, after in zip([0, *given], given, strict=False)):
        raise shardwise.Error(f"{name} must rise from 0, found {_brief(given)}")
    # Counts that were taken before tokens were dropped run past the last row.
    ends = tuple(min(end, rows) for end in given)
    expected = known.ends
    if known.by_token and known.by_token.loads:
        loads = dict(known.by_token.loads)
        if max(loads) >= len(ends):
            raise shardwise.Error(
                f"{name} is for {len(ends)} experts, but a token is routed to expert {max(loads)}, "
                "which is out of range"
            )
        expected = tuple(itertools.accumulate(loads.get(e, 0) for e in range(len(ends))))
    if expected and expected != ends:
        raise shardwise.Error(
            f"{name} disagrees with the routing's counts: expected {_brief(expected)}, "
            f"found {_brief(given)}"
        )
    return ends


def _brief(numbers: Sequence[int]) -> str:
    return textwrap.shorten(str(list(numbers)), 120, placeholder=" ...]")


@functools.lru_cache(maxsize=1024)
def _piece_starts(size: int, mesh: tuple[int, ...]) -> tuple[int, ...]:
    """Where any piece begins, whichever axes split a dim of this size, and in whatever order."""
    starts = {0}
    for axis, ranks in enumerate(mesh):
        others, step = mesh[:axis] + mesh[axis + 1 :], -(-size // ranks)
        for start in range(0, size, step):
            starts.update(start + n for n in _piece_starts(min(step, size - start), others))
    return tuple(sorted(starts))
