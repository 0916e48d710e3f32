"""Python expressions, evaluated over many calls of an op.

A rule is made of the very texts that are evaluated here, so it means what was tested. A set of
places is the bits of an int: each call has a place for each value of the loop's variable `d`.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any

from shardwise.torch.emitting import prelude
from shardwise.torch.emitting.explore import MOST_DIMS
from shardwise.torch.emitting.form import Argument, Form
from shardwise.torch.emitting.probes import Probe

Loop = Argument | None  # The tensor over whose dims `d` runs.


def _namespace() -> dict[str, Any]:
    """The prelude, with placements as the engine spells them."""
    names = dict(vars(prelude), R="R", Shard="S({})".format, Partial=lambda op="sum": f"P({op})")
    for name, value in vars(prelude).items():
        if isinstance(value, FunctionType) and value.__module__ == prelude.__name__:
            defaults = tuple("R" if v is prelude.R else v for v in value.__defaults__ or ())
            names[name] = FunctionType(value.__code__, names, name, defaults)
    return names


_ALL_DIMS = (1 << MOST_DIMS) - 1
_ONE = ord("1")
_NAMESPACE = _namespace()


@functools.lru_cache(maxsize=8192)
def compiled(names: tuple[str, ...], text: str) -> tuple[Callable[..., Any], list[int], bool]:
    """A function of `d` and of those of the names that it uses, their indices, and whether it
    uses `d`."""
    words = set(compile(text, "<rule>", "eval").co_names)
    used = [index for index, name in enumerate(names) if name in words]
    parameters = ", ".join(["d", *(names[index] for index in used)])
    return eval(f"lambda {parameters}: {text}", _NAMESPACE), used, "d" in words


class Table:
    def __init__(self, form: Form, calls: Sequence[Probe], earlier: "Table | None" = None) -> None:
        """If the calls begin with those of an `earlier` table, what that knows is used again."""
        self.form, self.calls = form, list(calls)
        self.names = tuple(a.name for a in (*form.arguments, *form.results))
        self.where = functools.cache(self._where)
        self.places = functools.cache(self._places)
        self.placed = functools.cache(self._placed)
        self._given = functools.cache(self._given_at_places)
        self._columns: dict[tuple[str, Loop], list[Any]] = {}
        if earlier and earlier.calls == self.calls[: len(earlier.calls)]:
            self._columns = dict(earlier._columns)

    def _places(self, loop: Loop) -> list[int]:
        """Without a loop, a call has its first place alone."""
        counts = self.each(f"ndim_of({loop.name})") if loop else [1] * len(self.calls)
        return [i * MOST_DIMS + d for i, count in enumerate(counts) for d in range(count)]

    def each(self, text: str) -> list[Any]:
        """For each call. The text has no `d`."""
        return self.values(text, None)

    def at(self, text: str, place: int) -> Any:
        function, used, _ = compiled(self.names, text)
        index, dim = divmod(place, MOST_DIMS)
        return function(dim, *(self.calls[index].values[own] for own in used))

    def values(self, text: str, loop: Loop) -> list[Any]:
        """For each of the loop's places."""
        places, column = self.places(loop), self._columns.get((text, loop), [])
        if len(column) == len(places):
            return column
        function, used, uses_d = compiled(self.names, text)
        if loop and not uses_d:
            each = self.each(text)
            more = [each[place // MOST_DIMS] for place in places[len(column) :]]
        else:
            given = (self._given(own, loop)[len(column) :] for own in (None, *used))
            more = list(map(function, *given))
        self._columns[text, loop] = column = column + more
        return column

    def _given_at_places(self, name: int | None, loop: Loop) -> list[Any]:
        """The values of a name by its index, or those of `d`."""
        if name is None:
            return [place % MOST_DIMS for place in self.places(loop)]
        return [self.calls[place // MOST_DIMS].values[name] for place in self.places(loop)]

    def _placed(self, operand: int, text: str, loop: Loop) -> list[str | None]:
        """The values of an operand's placement, with None where the operand is absent."""
        pairs = zip(self.places(loop), self.values(text, loop), strict=True)
        return [None if operand in self.calls[p // MOST_DIMS].absent else own for p, own in pairs]

    def _where(self, text: str, loop: Loop) -> int:
        if loop and not compiled(self.names, text)[2]:
            return self.where(text, None) * _ALL_DIMS & self.where("d >= 0", loop)
        return self.mask(loop, self.values(text, loop))

    def mask(self, loop: Loop, flags: Sequence[object]) -> int:
        return self.mask_of(itertools.compress(self.places(loop), flags))

    def mask_of(self, places: Iterable[int]) -> int:
        bits = bytearray(b"0" * (len(self.calls) * MOST_DIMS + 1))
        for place in places:
            bits[-1 - place] = _ONE
        return int(bits, 2)


def calls_at(mask: int) -> list[int]:
    """The indices of the calls that have these places."""
    return list(dict.fromkeys(place // MOST_DIMS for place in places_in(mask)))


def places_in(mask: int) -> Iterator[int]:
    return (found.start() for found in re.finditer("1", bin(mask)[:1:-1]))
