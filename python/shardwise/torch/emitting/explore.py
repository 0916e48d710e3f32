"""A random walk over an op's calls, from its samples. It looks for calls with other rows."""

import functools
import json
import math
import random
import re
from collections.abc import Sequence
from typing import Any

from shardwise._native import Error
from shardwise.torch.checking.constants import Constants
from shardwise.torch.checking.draws import names_a_dim
from shardwise.torch.emitting.form import Argument, Form
from shardwise.torch.emitting.probes import Arguments, Probe, probe

MOST_DIMS = 8

_MENDS_IN_A_WALK = 1  # Tries to make a refused call one that the engine takes.
_MENDS = 6
_NESTED = (dict, list)
_MOST_TO_RUN = 2**15  # Elements.
_DTYPES = (
    *("float32", "float64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "complex64"),
    *("bool", "uint8", "int8", "int16", "int32", "int64", "int64", "float32"),
)
_FLOATS = (0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.0, -2.0, 3.0, 1e-6, 1e6, "inf", "-inf", "nan")
_INTS = (*range(-3, 9), 0, 1, 1, 2, -1, -100, 2**31 - 1, 2**63 - 1)
_SIZES = (0, 1, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 30, 64, 1000, 4096, 50257)


class Explorer:
    def __init__(self, form: Form, seed: int) -> None:
        self._form, self._random = form, random.Random(seed)
        self._seen: set[str] = set()
        self._alike: dict[object, list[Probe]] = {}  # By their ranks and rows.
        self._groups: list[list[Probe]] = []
        self._refusal = ""  # What the engine said to the last call that was tried.
        samples = form.reference.samples()
        constants = Constants()
        for sample in samples:
            constants.watch(functools.partial(form.reference.rows, sample))
        self.hints = _hints(form, constants)
        # An op in Python may have its kernel run for its results' shapes.
        self._most_elements = _MOST_TO_RUN if constants.has_read_code else math.inf
        self._is_entrywise = any(form.reference.rows(s)["is_entrywise"] for s in samples[:1])
        if self._is_entrywise:
            samples = [_one_entry(sample) for sample in samples]
        self.samples = list(filter(None, map(self._try, samples)))
        self._given = {a.key: [s[a.key] for s in samples] for a in form.arguments}
        self._words = {a.key: self._words_for(a) for a in form.arguments if a.kind == "str"}
        # A word that no sample has may lead to rows of its own.
        worded = [
            call
            for key, words in self._words.items()
            for word in dict.fromkeys(words)
            for start in self._random.sample(self.samples, min(4, len(self.samples)))
            if (call := self._try({**start.arguments, key: word}))
        ]
        self._roots = [*self.samples, *{frozenset(call.rows): call for call in worded}.values()]

    def walk(self, count: int, starts: Sequence[Probe] = ()) -> list[Probe]:
        """Up to `count` new calls that the engine takes, each near one of `starts` or of any."""
        found: list[Probe] = []
        for _ in range(6 * count * bool(self.samples)):
            arguments = _copied(self._random.choice(starts or self._group()).arguments)
            for _ in range(self._random.choice((1, 1, 1, 2, 2, 3))):
                self._change(arguments)
            if call := self._mended(arguments, _MENDS_IN_A_WALK):
                found.append(call)
            if len(found) == count:
                break
        return found

    def cross(
        self, starts: Sequence[Probe], donors: Sequence[Probe], key: str, count: int
    ) -> list[Probe]:
        """Up to `count` of `starts`, each with that argument as one of the donors has it."""
        found = []
        for _ in range(count * bool(starts)):
            donor = self._random.choice(donors).arguments
            arguments = _copied({**self._random.choice(starts).arguments, key: donor[key]})
            found.append(self._mended(arguments, _MENDS, kept=key))
        return list(filter(None, found))

    def _mended(self, arguments: Arguments, tries: int, kept: str = "") -> Probe | None:
        """A refusal names the argument that does not fit the others, so that one is changed."""
        call = self._try(arguments)
        blamed: list[Argument] = []
        for _ in range(tries):
            words = re.findall(r"'(\w+)'", self._refusal)
            blamed = [a for a in self._form.arguments if a.key in words and a.key != kept] or blamed
            if call or not blamed:
                break
            arguments = _copied(arguments)
            self._set(self._random.choice(blamed), arguments)
            call = self._try(arguments)
        return call

    def _group(self) -> list[Probe]:
        """Mostly one with rows: the calls that tell where they end are a step away from those."""
        drawn = self._random.choices(self._groups, k=self._random.choice((1, 2, 3)))
        return self._roots if self._chance(0.25) else max(drawn, key=lambda g: bool(g[0].rows))

    def _try(self, arguments: Arguments) -> Probe | None:
        self._refusal = ""
        lists = [v for v in arguments.values() if isinstance(v, list) and _tensors_in(v)]
        if any(len({len(t["shape"]) for t in _tensors_in(own)}) > 1 for own in lists):
            return None  # A rule has one placement for all of a list.
        tensors = _tensors_in(list(arguments.values()))
        if (key := repr(arguments)) in self._seen or not tensors:
            return None
        self._seen.add(key)
        sizes = [math.prod(tensor["shape"]) for tensor in tensors]
        if self._groups and max(sizes) > self._most_elements:
            return None
        try:
            call = probe(self._form, arguments)
        except Error as error:
            self._refusal = str(error)
            return None
        if any(len(t["shape"]) > MOST_DIMS for t in _tensors_in([tensors, call.answer["outputs"]])):
            return None
        outline = (*(len(t["shape"]) for t in tensors[:4]), call.absent, frozenset(call.rows))
        if outline not in self._alike:
            self._groups.append(self._alike.setdefault(outline, []))
        self._alike[outline].append(call)
        return call

    def _words_for(self, argument: Argument) -> list[Any]:
        """From the samples, the rule's text, and what the engine says to a word that is none."""
        told = ""
        for sample in self.samples[:1]:
            try:
                self._form.reference.rows({**sample.arguments, argument.key: "?"})
            except Error as error:
                told = str(error)
        quoted = re.findall(r"['\"]([\w-]+)['\"]", told) or re.findall(r"[\w-]+", told)
        hinted = [word for word in self.hints if isinstance(word, str) and len(word) < 32]
        return [*self._given[argument.key], *quoted, *hinted]

    # ---- Changes, in place.

    def _change(self, arguments: Arguments) -> None:
        changes = (self._resize, self._reshape, self._retype, self._set_size, self._set_any)
        weights = (3, 2, 1, 1, max(5, len(self._form.arguments) // 2))
        self._random.choices(changes, weights)[0](arguments)
        for argument in self._form.arguments:  # Or a long walk would end with every option set.
            if argument.has_default and self._chance(0.04):
                arguments[argument.key] = _copied(self._random.choice(self._given[argument.key]))

    def _chance(self, odds: float) -> bool:
        return self._random.random() < odds

    def _some_tensors(self, arguments: Arguments) -> list[dict[str, Any]]:
        tensors = _tensors_in(list(arguments.values()))
        if self._chance(0.5):
            return tensors
        if self._chance(0.5):
            groups = [_tensors_in([value]) for value in arguments.values()]
            return [tensor for group in groups if self._chance(0.6) for tensor in group]
        return self._random.sample(tensors, min(1, len(tensors)))

    def _size(self, arguments: Arguments) -> int:
        if self._chance(0.25):
            sizes = [size for shape in _shapes(arguments) for size in shape]
            return max(0, self._random.choice(sizes or [1]) + self._random.choice((-1, 0, 0, 0, 1)))
        return abs(int(self._hinted(int))) if self._chance(0.2) else self._random.choice(_SIZES)

    def _hinted(self, kind: type) -> Any:
        """A number of the rule's own text, or one beside it."""
        numbers = [n for n in self.hints if not isinstance(n, str) and abs(n) < 2**31]
        return kind(self._random.choice(numbers or [2]) + self._random.choice((-1, 0, 0, 1)))

    def _resize(self, arguments: Arguments) -> None:
        """Changes a size wherever it stands, so that what had to agree still does."""
        tensors = self._some_tensors(arguments)
        old = self._random.choice([n for tensor in tensors for n in tensor["shape"]] or [1])
        new, with_multiples = self._size(arguments), self._chance(0.3) and old > 1
        odds = self._random.choice((1, 1, 1, 0.5))

        def resized(size: Any) -> Any:
            is_met = size == old or (with_multiples and type(size) is int and size % old == 0)
            return (size // old * new if old else new) if is_met and self._chance(odds) else size

        for tensor in tensors:
            tensor["shape"] = list(map(resized, tensor["shape"]))
        for argument in self._form.arguments:
            value = arguments[argument.key]
            if argument.kind == "int" and not names_a_dim(argument.key) and self._chance(0.7):
                is_list = isinstance(value, list)
                arguments[argument.key] = list(map(resized, value)) if is_list else resized(value)

    def _set_size(self, arguments: Arguments) -> None:
        """Changes the size at one place, counted from the front or from the end."""
        dim, size = self._random.randrange(-4, 4), self._size(arguments)
        for tensor in self._some_tensors(arguments):
            if -len(tensor["shape"]) <= dim < len(tensor["shape"]):
                tensor["shape"][dim] = size

    def _reshape(self, arguments: Arguments) -> None:
        """Adds or removes a dim."""
        shapes = [tensor["shape"] for tensor in self._some_tensors(arguments)]
        most = max(map(len, shapes), default=0)
        if self._chance(0.5):
            shapes = [shape for shape in shapes if len(shape) >= most - self._chance(0.3)]
        place = self._random.choice((0, 0, self._random.randint(-most - 1, most)))
        size, is_added = self._size(arguments), self._chance(0.6 if most < 4 else 0.35)
        edits = [(shape, size) for shape in shapes]
        for argument in self._form.arguments:
            if argument.kind == "int" and argument.is_list and arguments[argument.key]:
                own = arguments[argument.key]
                if sorted(entry % len(own) for entry in own) == list(range(most)):
                    arguments[argument.key] = self._permutation(most + (1 if is_added else -1))
                elif self._chance(0.5):
                    edits.append((own, self._random.choice((size, size, 1, own[0]))))
        for entries, entry in edits:
            if is_added:
                entries.insert(place if place >= 0 else max(0, len(entries) + 1 + place), entry)
            elif -len(entries) <= place < len(entries):
                del entries[place]

    def _permutation(self, count: int) -> list[int]:
        return self._random.sample(range(count), count)

    def _retype(self, arguments: Arguments) -> None:
        tensors, new = self._some_tensors(arguments), self._random.choice(_DTYPES)
        old = self._random.choice(tensors)["dtype"] if tensors else None
        for tensor in tensors:
            tensor["dtype"] = new if tensor["dtype"] == old else tensor["dtype"]

    def _set_any(self, arguments: Arguments) -> None:
        self._set(self._random.choice(self._form.arguments), arguments)

    def _set(self, argument: Argument, arguments: Arguments) -> None:
        value = arguments[argument.key]
        may_lack = argument.is_optional or (argument.is_tensor and not argument.is_list)
        if may_lack and value is not None and self._chance(0.25):
            value = None
        elif self._chance(0.15):
            value = _copied(self._random.choice(self._given[argument.key]))
        elif argument.is_list:
            value = self._list(argument, list(value or []), arguments)
        else:
            value = self._value(argument, arguments)
        arguments[argument.key] = value

    def _value(self, argument: Argument, arguments: Arguments) -> Any:
        choice, kind = self._random.choice, argument.kind
        may_be_number = self._form.takes_numbers and argument is not self._form.tensors[0]
        if kind == "Tensor" and not (may_be_number and self._chance(0.6)):
            known = _tensors_in([self._given[argument.key], *arguments.values()])
            return _copied(choice(known)) if known else None
        if kind == "number" or kind == "Tensor":
            kind = choice(("int", "float", "float"))
        if kind == "int":
            if names_a_dim(argument.key):
                return self._random.randint(-(most := choice((2, 4, MOST_DIMS))), most - 1)
            return choice((choice(_INTS), choice(_INTS), self._size(arguments), self._hinted(int)))
        if kind == "float":
            drawn = round(
                self._random.uniform(-4, 4) if self._chance(0.5) else self._random.random(), 3
            )
            return choice((choice(_FLOATS), choice(_FLOATS), drawn, self._hinted(float)))
        options = {"bool": (False, True), "dtype": _DTYPES, "str": self._words.get(argument.key)}
        return choice(options.get(kind) or self._given[argument.key])

    def _list(self, argument: Argument, entries: list[Any], arguments: Arguments) -> list[Any]:
        way, index = self._random.randrange(8), self._random.randrange(max(1, len(entries)))
        if self._is_entrywise or (entries and way < 3):
            is_gap = argument.has_optional_entries and self._chance(0.5)
            entries[index : index + 1] = [None if is_gap else self._value(argument, arguments)]
        elif argument.is_tensor and entries and way < 6:  # Lists often go together.
            count = self._random.choice((1, 2, 3, 4, len(entries) + 1, 20))
            for key, own in arguments.items():
                if isinstance(own, list) and len(own) == len(entries) and _tensors_in(own):
                    arguments[key] = _copied((own * count)[:count])
            entries = _copied((entries * count)[:count])
        elif way == 3 and argument.kind == "int":
            entries = _regrouped(self._random.choice([*_shapes(arguments), entries]), self._random)
        elif way == 4:
            self._random.shuffle(entries)
        elif way == 5 and argument.kind == "int":
            entries = [self._random.randint(-2, 2) for _ in entries]
        else:
            for _ in range(self._random.choice((1, 1, 2))):
                if entries and self._chance(0.5):
                    entries.pop(min(index, len(entries) - 1))
                else:
                    is_gap = argument.has_optional_entries and self._chance(0.5)
                    entries.insert(index, None if is_gap else self._value(argument, arguments))
        return entries


def _copied(value: Any) -> Any:
    """Unlike a deep copy, it is quick, and parts what stands in it twice."""
    if isinstance(value, dict):
        return {k: _copied(v) if isinstance(v, _NESTED) else v for k, v in value.items()}
    if isinstance(value, list):
        return [_copied(v) if isinstance(v, _NESTED) else v for v in value]
    return value


def _tensors_in(values: list[Any]) -> list[dict[str, Any]]:
    tensors = []
    for value in values:
        if isinstance(value, dict):
            tensors.append(value)
        elif isinstance(value, list):
            tensors += _tensors_in(value)
    return tensors


def _shapes(arguments: Arguments) -> list[list[int]]:
    return [tensor["shape"] for tensor in _tensors_in(list(arguments.values()))]


def _regrouped(shape: Sequence[int], chance: random.Random) -> list[int]:
    """A shape with as many elements, perhaps with a -1."""
    sizes = list(shape) or [1]
    for _ in range(chance.randrange(3)):
        at = chance.randrange(len(sizes))
        factor = chance.choice([n for n in range(1, 9) if sizes[at] % n == 0])
        is_joined = chance.random() < 0.5
        parts = [math.prod(sizes[at : at + 2])] if is_joined else [factor, sizes[at] // factor]
        sizes[at : at + 1 + is_joined] = parts[:: chance.choice((1, -1))]
    if chance.random() < 0.3:
        sizes[chance.randrange(len(sizes))] = -1
    return sizes


def _one_entry(sample: Arguments) -> Arguments:
    return {key: value[:1] if isinstance(value, list) else value for key, value in sample.items()}


def _hints(form: Form, constants: Constants) -> list[Any]:
    """The numbers and words of a rule that is written in Python or in a rule file."""
    hints = [value for kind in (int, float, str) for value in constants.of(kind)]
    for file in form.reference.rule_files:
        if form.stem in (text := file.decode(errors="replace")):
            hints += re.findall(r"'([\w-]+)'", text)
            hints += map(json.loads, re.findall(r"(?<![\w.])(?:0|[1-9]\d*)(?:\.\d+)?", text))
    return list(dict.fromkeys(hints))
