"""The expressions that a rule may be made of, the plainest first. None raises for any call."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shardwise.torch.checking.draws import names_a_dim
from shardwise.torch.checking.smallest import source
from shardwise.torch.emitting.form import Argument
from shardwise.torch.emitting.table import Loop, Table

PENDING = ["Partial()", *(f'Partial("{op}")' for op in ("avg", "max", "min", "product"))]

_FEW_VALUES = 12  # An argument with no more than these has a list of settings, and not a range.
_LEAST_EXCLUDED = 3  # Calls, for a test that every row needs. Fewer may be chance.
_MOST_COMPARED = 6  # Tensors. Past the first few, each is compared only with those.
_SIGNS = ("==", ">", "<", ">=", "<=")
_OPPOSITES = {" == ": " != ", " is ": " is not ", " in ": " not in "}


@dataclass(frozen=True)
class Test:
    text: str
    cost: float = 1  # Higher for one that is more likely to fit by chance.
    opposite: str | None = None  # That of which this is the negation.

    def negated(self) -> "Test":
        signs = [sign for sign in _OPPOSITES if sign in self.text]
        if len(signs) == 1 and " for " not in self.text:
            text = self.text.replace(signs[0], _OPPOSITES[signs[0]])
        elif " < " in self.text and re.search("ndim|^d ", self.text):  # No NaN is among those.
            text = self.text.replace(" < ", " >= ")
        else:
            text = self.text[4:] if self.text.startswith("not ") else f"not {self.text}"
        return Test(text, self.cost + 0.1, self.text)


class Vocabulary:
    def __init__(self, table: Table, hints: Sequence[Any]) -> None:
        self._table, self._form = table, table.form
        self._numbers = [n for n in hints if not isinstance(n, str) and n not in (0, 1)][:24]
        self._plain = {a for a in self._form.operands if all(table.each(f"is_tensor({a.name})"))}
        self.tensors = [
            a
            for a in self._form.operands
            if any(table.each(f"tensors_in({a.name})"))
            and (a in self._form.tensors or self._form.has_meta_kernel)
        ]
        self._others = [a for a in self._form.arguments if not a.is_tensor]
        self._dims = [a for a in self._others if a.kind == "int" and self._are_dims(a)]
        self._lists = [a for a in self._form.arguments if a.is_list and a not in self._dims]
        self.settings = dict(self._settings())
        self._letters = {a.name: own for a in self._others if (own := self._letters_of(a))}
        local = {k for c in table.calls for own in c.rows.values() for n in own for k in n.local}
        self._counts = [a for a in self._others if a.key in local]

    def ndim(self, tensor: Argument) -> str:
        return f"{tensor.name}.ndim" if tensor in self._plain else f"ndim_of({tensor.name})"

    def size(self, tensor: Argument, dim: object, loop: Loop) -> str:
        is_safe = tensor in self._plain and (
            (tensor is loop and dim == "d")
            or (isinstance(dim, int) and max(dim, -dim - 1) < min(self._ranks(tensor)))
        )
        return f"{tensor.name}.shape[{dim}]" if is_safe else f"size_of({tensor.name}, {dim})"

    def _ranks(self, tensor: Argument) -> list[int]:
        return sorted(set(self._table.each(self.ndim(tensor))))

    def _seen(self, text: str) -> list[Any]:
        return distinct(self._table.each(text))

    def _are_dims(self, argument: Argument) -> bool:
        seen = self._table.each(argument.name)
        numbers = {n for v in seen for n in (v if isinstance(v, list) else [v]) if n is not None}
        is_bounded = bool(numbers) and -9 <= min(numbers) < -1 and max(numbers) <= 8
        return names_a_dim(argument.key) or is_bounded

    def _letters_of(self, argument: Argument) -> list[str]:
        """Of a layout such as "BSND": each letter, and each two that never stand together."""
        words = list(filter(None, self._seen(argument.name))) if argument.kind == "str" else []
        if len(words) < 2 or not all(re.fullmatch("[A-Z]{2,8}", str(word)) for word in words):
            return []
        letters = sorted(set("".join(words)))
        pairs = itertools.combinations(letters, 2)
        return letters + [a + b for a, b in pairs if not any(a in w and b in w for w in words)]

    def _named_dims(self) -> list[str]:
        return [f'dim_named({n}, "{own}")' for n, named in self._letters.items() for own in named]

    def _other_counts(self) -> Iterator[str]:
        """As the key has fewer heads than the query's `head_num`."""
        for count, other in itertools.product(self._counts, self.tensors[1:3]):
            for dim in self._named_dims() or range(4):
                yield f"count_in({other.name}, {dim}, {count.name}, {self.tensors[0].name})"

    # ---- The calls that a rule knows.

    def _settings(self) -> Iterator[tuple[str, list[Any]]]:
        """Each expression that picks one of a few ways for the op to work, with its values."""
        for argument in self._form.arguments:
            name = argument.name
            if argument.is_tensor and argument.is_list:
                texts = [f"not {name}"]
            elif argument.is_tensor and self._form.takes_numbers:
                texts = [f"is_tensor({name})"]
            elif argument.is_tensor:
                texts = [f"{name} is None"] * (argument.is_optional or argument not in self._plain)
            elif argument.kind not in ("bool", "str", "int", "float", "number"):
                texts = []
            elif argument.kind == "str" or (
                len(self._seen(name)) <= (2 if argument.is_list else _FEW_VALUES)
                and argument not in self._dims
            ):
                texts = [name]
            else:
                lacks = self._seen(f"{name} is None")
                is_telling = argument not in self._dims or len(lacks) == 1
                texts = [f"{name} is None"] * (argument.is_optional and is_telling)
            yield from ((text, self._seen(text)) for text in texts)

    def known(self) -> list[str]:
        """Holds for every call that the engine took. Of any other kind, nothing is known."""
        tests = [
            among(text, seen)
            for text, seen in self.settings.items()
            if not {False, True} <= {value for value in seen if type(value) is bool}
        ]
        for tensor in (t for t in self.tensors if t in self._form.tensors):
            ranks, ndim = self._ranks(tensor), self.ndim(tensor)
            if len(ranks) > 2 and ranks == list(range(ranks[0], ranks[-1] + 1)):
                has_floor = ranks[0] or tensor.is_list
                tests.append(f"{ranks[0]} <= " * bool(has_floor) + f"{ndim} <= {ranks[-1]}")
            else:
                tests.append(among(ndim, ranks))
            if tensor.is_list and max(lengths := self._seen(f"len({tensor.name} or ())")) < 20:
                tests.append(among(f"len({tensor.name} or ())", lengths))
        by_kinds: dict[frozenset[str], list[str]] = {}
        for argument in self._form.arguments:
            if argument.kind in ("Tensor", "dtype"):
                kinds = frozenset().union(*self._table.each(f"kinds_of({argument.name})"))
                by_kinds.setdefault(kinds, []).append(argument.name)
        for kinds, names in by_kinds.items():
            listed = ", ".join(map(source, sorted(kinds)))
            if kinds == {"float"}:
                tests.append(f"is_float({', '.join(names)})")
            elif 0 < len(kinds) < 5:
                tests.append(f"kinds_of({', '.join(names)}) <= {{{listed}}}")
        return tests

    def needed(self) -> list[str]:
        """Plain tests of arguments that every call with a row passes, and not every other."""
        with_rows = self._table.mask(None, [call.rows for call in self._table.calls])
        rest, needed = self._table.where("True", None), []
        for test in self._of_values():
            for own in (test, test.negated()) if test.cost == 1 and with_rows else ():
                passing = self._table.where(own.text, None)
                if not with_rows & ~passing and (rest & ~passing).bit_count() >= _LEAST_EXCLUDED:
                    needed.append(own.text)
                    rest &= passing
        return needed

    # ---- Placements.

    def placements(self, tensor: Argument, loop: Loop) -> list[str]:
        splits = [f"Shard({dim})" for dim in self.dims(tensor, loop)]
        if loop and tensor is not loop and tensor in self.tensors:
            both = f"{tensor.name}, {loop.name}, d"
            splits[1:1] = [f"along({both})", f"along({both}, otherwise=Partial())"]
        if tensor is not loop and tensor in self._form.tensors and tensor not in self._plain:
            splits += [f"unless_repeated({tensor.name}, {dim})" for dim in range(-4, 0)]
        return ["R", *PENDING, *splits]

    def dims(self, tensor: Argument, loop: Loop) -> Iterator[str]:
        if tensor is loop:
            yield "d"
            return
        is_seen = tensor in self.tensors
        if loop:
            yield from ("d", "d - 1", "d + 1", "d - 2", "d + 2")
            yield from [f"d + {self.ndim(tensor)} - {self.ndim(loop)}"] * is_seen
            for dims in self._dims:
                yield f"without(d, {self._dims_in(dims.name, loop)})"
                if dims.is_list and is_seen:
                    yield f"entry_of({self._dims_in(dims.name, tensor)}, d)"
            for pair in self._pairs_of_dims():
                yield f"swapped(d, {self._dims_in(pair, loop)})"
                yield f"without(d, {self._dims_in(pair, loop)})"
            for other in self.tensors[:3] if is_seen else ():
                if other is not tensor:
                    yield f"d + {self.ndim(other)} - 1"
                    yield f"d - {self.ndim(loop)} + {self.ndim(other)}"
            yield from (f"d - {self._dims_in(a.name, loop)}[0]" for a in self._single_dims())
            if tensor in self._plain and loop in self._plain and is_seen:
                yield f"same_start({loop.name}, d, {tensor.name})"
        yield from map(str, range(5))
        yield from () if loop else self._named_dims()
        is_result = tensor in self._form.results  # To know its dims takes a run on meta tensors.
        for own in self.tensors[:1] * is_result + [tensor] * is_seen:
            yield from (f"{self.ndim(own)} - {count}" for count in range(1, 5))

    def _dims_in(self, dims: str, tensor: Argument) -> str:
        return f"dims_in({dims}, {self.ndim(tensor)})"

    def _single_dims(self) -> list[Argument]:
        return [a for a in self._dims if not a.is_list and not a.is_optional]

    def _pairs_of_dims(self) -> list[str]:
        return [f"[{a.name}, {b.name}]" for a, b in itertools.combinations(self._single_dims(), 2)]

    def sizes(self, loop: Loop, placements: Sequence[str]) -> Iterator[str]:
        """Those that may have to split evenly. The dims that the placements split come first."""
        for tensor, text in zip(self._form.operands, placements, strict=True):
            if tensor in self._form.tensors and (dim := re.fullmatch(r"Shard\((.*)\)", text)):
                yield self.size(tensor, int(dim[1]) if dim[1].isdigit() else dim[1], loop)
        yield from (f"({a.name} or 0)" if a.is_optional else a.name for a in self._counts)
        yield from self._other_counts()
        for tensor in self.tensors:
            dims = [*(["d", self._from_end(loop)] if loop else []), 0, 1, 2, 3, -1, -2]
            yield from (self.size(tensor, dim, loop) for dim in dims)
            if loop in self._plain and tensor in self._plain and loop and tensor is not loop:
                yield self.size(tensor, f"same_start({loop.name}, d, {tensor.name})", loop)
        for argument in self._others:
            if argument.kind == "int" and not (argument.is_list or argument.is_optional):
                yield argument.name
        for tensor in self.tensors[:1]:
            yield from (f"{self.size(tensor, d, loop)} // 2" for d in [-1, "d"][: 1 + bool(loop)])

    def _from_end(self, loop: Argument) -> str:
        return f"d - {self.ndim(loop)}"

    # ---- Tests.

    def tests(self, loop: Loop) -> list[Test]:
        tests = [*(self._of_dim(loop) if loop else ()), *self._of_values(), *self._of_tensors()]
        return [own for test in dict.fromkeys(tests) for own in (test, test.negated())]

    def _of_dim(self, loop: Argument) -> Iterator[Test]:
        ndim, size = self.ndim(loop), self.size(loop, "d", loop)
        for dims in [*(a.name for a in self._dims), *self._pairs_of_dims()]:
            yield Test(f"d in {self._dims_in(dims, loop)}")
        for argument in self._single_dims():
            own = f"{self._dims_in(argument.name, loop)}[0]"
            yield from (Test(f"d < {own}", 2), Test(f"{own} < d", 2))
            for other in self.tensors[:3]:
                if other is not loop:
                    start = f"{self._dims_in(argument.name, other)}[0]"
                    yield from (Test(f"d < {start}", 3), Test(f"d == {start}", 3))
        for count in range(1, 5):
            yield from (Test(f"d < {ndim} - {count}"), Test(f"d < {count}"))
            yield from (Test(f"d == {ndim} - {count}", 2), Test(f"d == {count - 1}", 2))
        for entries in self._lists:
            length = f"len({entries.name}{' or ()' * entries.is_optional})"
            yield from (Test(f"d < {ndim} - {length}"), Test(f"d < {length}", 2))
            yield Test(f"d < {ndim} - {length} // 2", 2)
            if entries.has_optional_entries:
                yield Test(f"entry_of({entries.name}, d) is None")
            for value in (0, 1) if entries.kind == "int" else ():
                yield Test(f"entry_of({entries.name}, {self._from_end(loop)}) == {value}", 2)
            if entries.kind == "int" and not entries.is_optional:
                yield Test(f"any({entries.name}[2 * ({ndim} - 1 - d) :][:2])", 2)
        yield from (Test(f"{size} == 1", 2), Test(f"{size} == 0", 3))
        for number in self._numbers:
            yield from (Test(f"{size} {sign} {number}", 3) for sign in ("==", "<", ">"))
            yield from [Test(f"{size} % {number} == 0", 3)] * (number >= 2)
        for other in self.tensors:
            if other is not loop:
                yield Test(f"d < {ndim} - {self.ndim(other)}")
                yield Test(f"d < {self.ndim(other)}", 2)
                for dim in ("d", self._from_end(loop)):
                    yield Test(f"{self.size(other, dim, loop)} == {size}", 3)
                    yield Test(f"{self.size(other, dim, loop)} == 1", 3)
                if other in self._plain and loop in self._plain and other in self._form.results:
                    start = f"same_start({loop.name}, d, {other.name})"
                    yield Test(f"{start} == -1", 3)
                    yield Test(f"{self.size(other, start, loop)} == {size}", 3)

    def _of_values(self) -> Iterator[Test]:
        for text, seen in self.settings.items():
            if all(type(value) is bool for value in seen):
                yield Test(text)
            else:
                yield from (Test(among(text, [value])) for value in seen)
        for argument in self._form.arguments:
            name = argument.name
            is_number = argument.kind in ("int", "float", "number") and argument not in self._dims
            if argument.kind == "dtype":
                yield from (Test(f"is_float({name})"), Test(f"{name} is None"))
            elif argument.is_list and argument.kind == "bool":
                count = max(len(value or ()) for value in self._table.each(name))
                yield from (Test(f"entry_of({name}, {index})") for index in range(min(count, 8)))
            elif argument.is_list and argument.kind == "int":
                yield Test(name, 2)
                for value in (0, 1) if not argument.is_optional else ():
                    yield Test(f"all(entry == {value} for entry in {name})", 2)
            elif is_number or (argument.is_tensor and self._form.takes_numbers):
                is_plain = argument.kind in ("int", "float") and not argument.is_optional
                own = f"entry_of({name}, 0)" if argument.is_list else name
                own = own if is_plain and not argument.is_list else f"number_in({own})"
                for number in (0, 1, *self._numbers, -1, 2):
                    cost = 1 if number in (0, 1) else 2
                    yield from (Test(f"{own} {sign} {number}", cost) for sign in _SIGNS)
                if argument.kind != "int":
                    yield Test(f"math.isfinite({own})")
                    yield from (Test(f"{own} == {sign}math.inf") for sign in ("", "-"))
        for name, named in self._letters.items():
            has_word = None not in self._seen(name)
            yield from (
                Test(f'"{own}" in {name}', 0.9) for own in named if has_word and not own[1:]
            )
        for dims, tensor in itertools.product(self._dims, self.tensors[:1]):
            own = self._dims_in(dims.name, tensor)
            yield from (
                Test(own),
                Test(f"0 in {own}", 2),
                Test(f"{self.ndim(tensor)} - 1 in {own}", 2),
            )

    def _of_tensors(self) -> Iterator[Test]:
        yield from (Test(f"{count} == 1", 2) for count in self._other_counts())
        for tensor, dim in itertools.product(self.tensors[:3], self._named_dims()):
            yield Test(f"{self.size(tensor, dim, None)} == 1", 2)
        for tensor in self.tensors:
            name, ndim = tensor.name, self.ndim(tensor)
            cost = 1 + (tensor in self._form.results)
            yield from (Test(f"is_float({name})", cost), Test(f"is_empty({name})", cost + 1))
            for kind in ("bool", "int", "complex"):
                yield Test(f'"{kind}" in kinds_of({name})', cost + 1)
            for rank in self._ranks(tensor)[:6]:
                yield from (Test(f"{ndim} == {rank}", cost + 1), Test(f"{ndim} < {rank}", cost))
            for index in (0, 1, -1, -2):
                size = self.size(tensor, index, None)
                yield Test(f"{size} == 1", 3)
                for number in self._numbers if tensor in self._form.tensors else ():
                    yield from (Test(f"{size} {sign} {number}", 3) for sign in ("==", "<", ">"))
            if tensor.is_list:
                yield Test(f"len({name} or ()) == 1", 2)
        for a, b in itertools.combinations(self.tensors, 2):
            if self.tensors.index(a) < _MOST_COMPARED:
                yield Test(f"dtype_of({a.name}) == dtype_of({b.name})", 3)
                yield Test(f"{self.ndim(a)} == {self.ndim(b)}", 3)
                if a in self._plain and b in self._plain:
                    yield Test(f"{a.name}.shape == {b.name}.shape", 3)


def distinct(values: Iterable[Any]) -> list[Any]:
    """They may be lists, and 1 is not True."""
    return list({repr(value): value for value in values}.values())


def among(text: str, values: Sequence[Any]) -> str:
    """A test that the expression has one of these values."""
    if len(values) > 1:
        in_order = sorted(values, key=lambda v: (type(v).__name__, v if v is not None else 0))
        return f"{text} in ({', '.join(map(source, in_order))})"
    if type(values[0]) is not bool:
        return f"{text} {'is' if values[0] is None else '=='} {source(values[0])}"
    return text if values[0] else Test(text).negated().text
