"""Calls like the sample, with other values of its flags and without its optional tensors."""

import itertools
import math
import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from shardwise.torch.checking.call import Call, Outcome, leaves
from shardwise.torch.checking.constants import Constants
from shardwise.torch.checking.draws import names_a_dim
from shardwise.torch.checking.trials import is_among

_MOST_MIXES = 128
_MOST_NUMBERS = 3
# Values that no op names. A kernel that takes them has a branch for all other values.
_STRANGERS = {str: "other", int: 97}


@dataclass(frozen=True, eq=False)
class Variant:
    call: Call
    changes: dict[str, Any] = field(default_factory=dict)
    is_guess: bool = False  # A rule may refuse it, since it may be no value of the op's.
    is_needed: bool = True  # The others are tried while effort is left.

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.changes.items())


@dataclass(frozen=True)
class _Option:
    value: Any
    is_guess: bool = False


class Variants:
    """`probe` is the sample with telling data. `behaviour` says what the rule does with a call."""

    def __init__(
        self, probe: Call, constants: Constants, behaviour: Callable[[Call], Hashable]
    ) -> None:
        self._probe, self._constants, self._behaviour = probe, constants, behaviour
        options = {name: list(self._options(name)) for name in probe.parameters}
        self.options = {name: own for name, own in options.items() if own}
        self.count = math.prod(1 + len(own) for own in self.options.values()) - 1

    def of(self, call: Call) -> list[Variant]:
        """Each change alone, then the tensors and switches together, and then the other mixes."""
        switches = [name for name in self.options if self._is_switch(name)]
        singles = list(self._picks(list(self.options), range(1, 2)))
        joint = list(self._picks(switches, range(2, len(switches) + 1)))
        if len(joint) == _MOST_MIXES:
            joint[-1] = {name: self.options[name][0] for name in switches}
        mixed = self._picks(list(self.options), range(2, len(self.options) + 1))
        variants = []
        for index, pick in enumerate(
            [*singles, *joint, *(p for p in mixed if p.keys() - switches)]
        ):
            changes = {name: option.value for name, option in pick.items()}
            is_guess = any(option.is_guess for option in pick.values())
            is_needed = index < len(singles) + len(joint)
            variants.append(Variant(call.changed(changes), changes, is_guess, is_needed))
        return variants

    def _is_switch(self, name: str) -> bool:
        return bool(re.search("Tensor|bool", self._probe.parameters[name].type))

    def _picks(self, names: list[str], counts: range) -> Iterable[dict[str, _Option]]:
        every = (
            dict(zip(chosen, options, strict=True))
            for count in counts
            for chosen in itertools.combinations(names, count)
            for options in itertools.product(*(self.options[name] for name in chosen))
        )
        return itertools.islice(every, _MOST_MIXES)

    def _options(self, name: str) -> Iterable[_Option]:
        value, declared = self._probe.value(name), self._probe.parameters[name].type
        is_optional = declared.startswith("Optional[")
        kind = declared.removeprefix("Optional[").rstrip("]").replace("SymInt", "int")
        absent: list[Any] = [None] * (is_optional and value is not None)
        if any(isinstance(leaf, torch.Tensor) for leaf in leaves(value)):
            return map(_Option, absent)
        if kind == "bool" and name != "pin_memory":
            return map(_Option, [flag for flag in (False, True) if flag != value] + absent)
        if kind == "List[bool" and value:
            masks = itertools.islice(itertools.product((True, False), repeat=len(value)), 16)
            return [_Option(list(mask)) for mask in masks if list(mask) != list(value)]
        if kind == "str":
            return self._flags(name, absent + self._words(name), _STRANGERS[str], most=8)
        if names_a_dim(name) and kind in ("int", "List[int"):
            return self._dims(name, value, kind != "int", absent)
        if kind == "int" and (value in range(4) or re.search("mode|reduc|type|kind", name)):
            numbers = [*range(4), *(n for n in self._constants.of(int) if 0 <= n < 16), 4, 5, 6]
            most = _MOST_NUMBERS if not re.search("mode|reduc|type|kind", name) else 8
            return self._flags(name, absent + numbers, _STRANGERS[int], most)
        return self._read_by_rule(name, absent + self._numbers(value, kind))

    def _with(self, name: str, value: Any) -> Call:
        return self._probe.changed({name: value})

    def _words(self, name: str) -> list[str]:
        """From the code, and from what the op says to a word that it does not know."""
        refusal = self._with(name, _STRANGERS[str]).outcome
        told = re.findall(r"[\w-]+", str(refusal)) if isinstance(refusal, Exception) else []
        words = [self._probe.parameters[name].default, *self._constants.of(str), *told[:40]]
        words += ["none", "mean", "sum"]
        return [word for word in words if isinstance(word, str) and len(word) < 32][:120]

    def _flags(self, name: str, values: list[Any], stranger: Any, most: int) -> list[_Option]:
        """The values that the op takes and that it, or the rule, treats in a way of their own."""
        own, strange = self._probe.value(name), self._with(name, stranger)
        outcomes, fallback = [self._probe.outcome], []
        options: list[_Option] = []
        for value in dict.fromkeys(v for v in values if v != own):
            call = self._with(name, value)
            if not isinstance(outcome := call.outcome, Outcome) or len(options) == most:
                continue
            if is_among(outcome, [strange.outcome]) and value is not None:
                fallback.append(value)
            elif isinstance(value, str) or not is_among(outcome, outcomes):
                outcomes.append(outcome)
                options.append(_Option(value))
        if not isinstance(strange.outcome, Outcome):
            return options
        # Of the values that the kernel does not name, those that the rule names are real.
        unnamed = self._behaviour(strange)
        named = [v for v in fallback[:16] if self._behaviour(self._with(name, v)) != unnamed]
        options += [_Option(value, isinstance(value, int)) for value in named[:_MOST_NUMBERS]]
        if not named and not (
            is_among(strange.outcome, outcomes) and self._behaviour(self._probe) == unnamed
        ):
            is_number = isinstance(stranger, int) and fallback
            options.append(_Option(fallback[0] if is_number else stranger, is_guess=True))
        return options

    def _dims(self, name: str, value: Any, is_list: bool, absent: list[None]) -> list[_Option]:
        ndim = max(tensor.ndim for tensor in self._probe.tensors)
        if not is_list:
            values = [*range(ndim), -1, -ndim]
        elif len(own := list(value or [0])) == 1:
            values = [*([dim] for dim in range(ndim)), [-1], list(range(ndim))]
        else:
            values = [own[::-1], [(dim + 1) % max(ndim, 1) for dim in own], own[:1], own[1:]]
            values.append([dim - ndim if dim >= 0 else dim for dim in own])
        values = [v for index, v in enumerate(values) if v != value and v not in values[:index]]
        return [_Option(v) for v in [*values, *absent] if self._with(name, v).is_accepted]

    def _numbers(self, value: Any, kind: str) -> list[Any]:
        if kind == "ScalarType":
            return [torch.int64, torch.float32, torch.float64]
        if kind == "List[int" and value:
            own = list(value)
            return [own[::-1]] + [
                [*own[:index], entry, *own[index + 1 :]]
                for index in sorted({0, len(own) - 1})
                for entry in (own[index] + 1, 0, 1)
            ]
        if kind in ("int", "float", "number") or type(value) in (int, float):
            cast: Any = int if kind == "int" or type(value) is int else float
            old = value if type(value) in (int, float) else 1
            named = [*self._constants.of(float), *self._constants.of(int)]
            near = [n + step for n in named if n not in (0, 1) for step in (0, 1)][:8]
            numbers = [cast(n) for n in (-old, 0, 1, old + 1, 2 * old, *near) if abs(n) < 2**31]
            return numbers + [math.inf] * (cast is float)
        return []

    def _read_by_rule(self, name: str, values: list[Any]) -> list[_Option]:
        """A number's domain is not known, so it varies only where the rule's answer hangs on it."""
        if not values:
            return []
        own, default = self._probe.value(name), self._probe.parameters[name].default
        # A default does not reach DTensor. So it shares no cache key, and cannot stand for a value.
        found = {(self._behaviour(self._probe), own == default): own}
        for index, value in enumerate(values):
            if value != own and value not in values[:index] and len(found) <= _MOST_NUMBERS + 1:
                call = self._with(name, value)
                key = self._behaviour(call), value == default
                if key not in found and call.is_accepted:
                    found[key] = value
        if len({behaviour for behaviour, _ in found}) == 1:
            return []
        return [_Option(value, is_guess=value is not None) for value in found.values()][1:]
