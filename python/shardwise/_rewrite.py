"""Rewrites written in Python. They give the lines that a rule file's "rewrites" have."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from shardwise._call import Call, TensorSpec
from shardwise._json import dumps
from shardwise._native import Error

Reduce = Literal["sum", "avg", "max", "min", "product"]
Rewrite = Callable[[Call, "LocalProgram"], object]


@dataclass(frozen=True)
class Piece:
    """A box within a tensor."""

    offsets: tuple[int, ...]
    shape: tuple[int, ...]


class Variable:
    """A tensor of a rank's program, or a part of one. It has no value yet: pass it to a step."""

    def __init__(self, formula: str) -> None:
        self._formula = formula

    def __repr__(self) -> str:
        return self._formula

    @property
    def shape(self) -> "Variable":
        return Variable(f"{self}.shape")

    @property
    def dtype(self) -> "Variable":
        return Variable(f"{self}.dtype")

    def __getitem__(self, index: int) -> "Variable":
        return Variable(f"{self}[{_formula(index)}]")

    def _has_no_value(self) -> NoReturn:
        raise Error("a rewrite's tensors have no values yet; piece_of() gives a piece's shape")

    def __bool__(self) -> bool:
        self._has_no_value()

    def __eq__(self, other: object) -> bool:
        self._has_no_value()

    def __iter__(self) -> Iterator[object]:
        self._has_no_value()


def _formula(value: object) -> str:
    if isinstance(value, Variable):
        return repr(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_formula, value))}]"
    plain = json.loads(dumps(value))
    if isinstance(plain, list):
        return _formula(plain)
    if isinstance(plain, str):
        quote = '"' if "'" in plain else "'"
        if quote in plain:
            raise Error(f"a step cannot take a string with both kinds of quotes, found {plain!r}")
        return f"{quote}{plain}{quote}"
    if isinstance(plain, float) and not math.isfinite(plain):
        return f"float('{plain}')"
    return repr(plain)


class LocalProgram:
    """What one rank runs in place of the op: a short program of ordinary ops and collectives.

    The rewrite returns the op's results: one, or a list with None for each that is undefined.
    """

    def __init__(self, call: Call, local: Mapping[str, Any]) -> None:
        self._call = call
        self._local = local
        self._lines: list[str] = []

    @property
    def mesh(self) -> tuple[int, ...]:
        """The count of ranks on each axis."""
        return tuple(self._local["mesh"])

    @property
    def coordinate(self) -> tuple[int, ...]:
        """This rank's place on each axis."""
        return tuple(self._local["coordinate"])

    def arg(self, name: str) -> Any:
        """An argument as this rank has it: tensors are its pieces, the size argument is local."""
        if name not in self._local["args"]:
            raise Error(f"no argument is named {name!r}")
        local = self._local["args"][name]
        if isinstance(local, list) and all(isinstance(entry, int) for entry in local):
            return local
        return _with_variables(self._call[name], Variable(f"arg('{name}')"))

    def piece_of(self, operand: str) -> Piece:
        """This rank's piece of an input or a result. One that is absent is whole and 0-d."""
        piece = self._piece(operand)
        return Piece(tuple(piece["offsets"]), tuple(piece["shape"]))

    def layout_of(self, operand: str) -> tuple[str, ...]:
        """Its placement on each axis: ("S(0)", "R")."""
        return tuple(self._piece(operand)["placements"])

    def piece_count(self, operand: str, dim: int) -> int:
        """Into how many pieces the mesh cuts `dim`, counting empty ones."""
        counts: list[int] = self._piece(operand)["counts"]
        return counts[dim] if -len(counts) <= dim < len(counts) else 1

    def piece_index(self, operand: str, dim: int) -> int:
        """Which of those pieces is this rank's."""
        indices: list[int] = self._piece(operand)["indices"]
        return indices[dim] if -len(indices) <= dim < len(indices) else 0

    def run(self, op: object, /, *args: object, **kwargs: object) -> Variable:
        """Appends a step, and gives its first result."""
        return self._step("run", (str(op), *args), kwargs)

    def run_all(self, op: object, /, *args: object, **kwargs: object) -> Variable:
        """The same, but it gives all results, to index or to return."""
        return self._step("run_all", (str(op), *args), kwargs)

    def run_itself(self, /, **changed: object) -> list[Variable | None]:
        """Appends the op itself on this rank's arguments, but for those that are `changed`."""
        results = self._step("run_itself", (), changed)
        outputs = enumerate(self._call.outputs)
        return [None if output is None else results[i] for i, output in outputs]

    def all_reduce(self, statistic: Variable, reduce: Reduce) -> Variable:
        """Like the three below, it is the next collective that the rewrite states."""
        return self._step("all_reduce", (statistic, reduce), {})

    def all_reduce_pairs(
        self, values: Variable, indices: Variable, reduce: Literal["max", "min"]
    ) -> tuple[Variable, Variable]:
        """The best of the values, and the least index that has it. A NaN beats any number."""
        pair = self._step("all_reduce_pairs", (values, indices, reduce), {})
        return pair[0], pair[1]

    def all_gather(self, statistic: Variable, dim: int) -> Variable:
        """The ranks' statistics joined along `dim`, in the order of their pieces."""
        return self._step("all_gather", (statistic, dim), {})

    def fetch(self, fill: float = 0) -> Variable:
        """The box that the footprints give, with `fill` where it lies past the source's edges."""
        return self._step("fetch", (fill,), {})

    def fail(self, message: str) -> NoReturn:
        """Makes the rewrite fail."""
        raise Error(message)

    def _piece(self, operand: str) -> Any:
        if operand not in self._local["pieces"]:
            raise Error(f"no operand is named {operand!r}")
        return self._local["pieces"][operand]

    def _step(self, word: str, args: Sequence[object], kwargs: Mapping[str, object]) -> Variable:
        arguments = [*map(_formula, args), *(f"{k}={_formula(v)}" for k, v in kwargs.items())]
        variable = Variable(f"step{len(self._lines)}")
        self._lines.append(f"{variable} = {word}({', '.join(arguments)})")
        return variable


def _with_variables(value: object, variable: Variable) -> object:
    if isinstance(value, list):
        return [_with_variables(entry, variable[i]) for i, entry in enumerate(value)]
    return variable if isinstance(value, TensorSpec) else value


def lines_of(rewrite: Rewrite, call: Call, local: Mapping[str, Any]) -> list[str]:
    """The program that `rewrite` gives the rank which `local` describes."""
    program = LocalProgram(call, local)
    results = rewrite(call, program)
    if results is None and call.outputs:
        raise Error("a rewrite must return the op's results, found None")
    return [*program._lines, f"return {_formula([] if results is None else results)}"]
