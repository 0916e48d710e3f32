"""Keeps a statement to the settings that it was tried with, alone and in pairs.

A call with another may be one that the walk could not make, and that has other rows.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardwise.torch.emitting.explore import Explorer
from shardwise.torch.emitting.learn import Statement, passing
from shardwise.torch.emitting.probes import Probe
from shardwise.torch.emitting.table import Table, calls_at, compiled
from shardwise.torch.emitting.vocabulary import Vocabulary, among

_TRIES = 4  # Calls, for a setting or a pair that none has yet.


@dataclass(frozen=True)
class _Setting:
    """One value of an expression of Vocabulary.settings."""

    key: str  # Of the argument that the expression reads.
    text: str
    spelling: str


class Settings:
    def __init__(self, vocabulary: Vocabulary, table: Table) -> None:
        self._table, self._texts = table, list(vocabulary.settings)
        self._values: dict[_Setting, Any] = {}
        self._calls: dict[_Setting, set[int]] = {}
        for text in self._texts:
            key = table.form.arguments[compiled(table.names, text)[1][0]].key
            by_spelling: dict[str, set[int]] = {}
            for index, value in enumerate(table.each(text)):
                by_spelling.setdefault(repr(value), set()).add(index)
            for spelling, indices in by_spelling.items():
                self._calls[setting := _Setting(key, text, spelling)] = indices
                self._values[setting] = table.each(text)[min(indices)]
        self._never = self._unmet(set(range(len(table.calls))))

    def try_unmet(self, statement: Statement, explorer: Explorer) -> list[Probe]:
        """New calls, near the statement's, with the settings and pairs that none of those has."""
        own = set(calls_at(passing(self._table, statement)))
        wanted = [(own, setting) for setting, calls in self._calls.items() if not calls & own]
        for first, second in self._unmet(own):
            wanted += [(own & self._calls[first], second), (own & self._calls[second], first)]
        found = []
        for starts, setting in wanted:
            donors = self._probes(self._calls[setting])
            found += explorer.cross(self._probes(starts), donors, setting.key, _TRIES)
        return found

    def known(self) -> list[str]:
        """Tests against the pairs that no call has."""
        return list(self._tests_against(self._never))

    def kept_to_those_met(self, statement: Statement) -> Statement:
        indices = set(calls_at(passing(self._table, statement)))
        tests = list(statement.tests)
        for text in self._texts:
            own = [test for test in statement.tests if self._is_decided_by(test, text)]
            allowed = set(calls_at(passing(self._table, Statement(None, (), tuple(own)))))
            met, passed = (self._met(text, calls) for calls in (indices, allowed))
            if len(met) < len(passed) or len(own) > 1:
                tests = [*(test for test in tests if test not in own), among(text, met)]
        tests += self._tests_against([p for p in self._unmet(indices) if p not in self._never])
        return replace(statement, tests=tuple(dict.fromkeys(tests)))

    def _is_decided_by(self, test: str, text: str) -> bool:
        _, used, uses_d = compiled(self._table.names, test)
        return not uses_d and [self._table.names[index] for index in used] == [text]

    def _probes(self, indices: set[int]) -> list[Probe]:
        return [self._table.calls[index] for index in sorted(indices)[-64:]]

    def _met(self, text: str, indices: set[int]) -> list[Any]:
        return [v for s, v in self._values.items() if s.text == text and self._calls[s] & indices]

    def _unmet(self, indices: set[int]) -> list[tuple[_Setting, _Setting]]:
        """The pairs of which each is in one of these calls, and both are in none."""
        met = {s: own for s, calls in self._calls.items() if (own := calls & indices)}
        pairs = itertools.combinations(met, 2)
        return [(a, b) for a, b in pairs if a.text != b.text and met[a].isdisjoint(met[b])]

    def _tests_against(self, pairs: Sequence[tuple[_Setting, _Setting]]) -> Iterator[str]:
        partners: dict[tuple[_Setting, str], list[Any]] = {}
        for first, second in pairs:
            partners.setdefault((first, second.text), []).append(self._values[second])
        firsts: dict[tuple[str, str], list[Any]] = {}
        for (first, text), values in partners.items():
            firsts.setdefault((first.text, among(text, values)), []).append(self._values[first])
        for (text, partner), values in firsts.items():
            yield f"not ({among(text, values)} and {partner})"
