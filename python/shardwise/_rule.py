"""Rules written in Python. They say what the "rule" of docs/rule-files.md says."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Literal, Self

from shardwise._call import Call, TensorSpec, remembering
from shardwise._json import dumps
from shardwise._kernel import Kernel, is_large
from shardwise._native import Error

type Rule = Callable[[Call, Strategies], object]
type Outputs = Sequence[TensorSpec | Mapping[str, Any] | None]


class Row:
    """Placements that are right together on one mesh axis. Whatever is not named is R.

    An operand is an argument's name, an entry such as "tensors[1]", a result's name, "result" for
    every result, or "result[1]".
    """

    def __init__(self, row: dict[str, Any]) -> None:
        self._row = row

    def shard(self, dim: int, *operands: str) -> Self:
        """A negative `dim` counts from the end of each operand."""
        return self._place(f"S({dim})", operands)

    def partial(
        self, reduce: Literal["sum", "avg", "max", "min", "product"], *operands: str
    ) -> Self:
        return self._place(f"P({reduce})", operands)

    def even(self, operand: str) -> Self:
        """The row holds only where the dim that it splits in `operand` divides by the ranks."""
        return self._require("even", operand)

    def nonempty(self, operand: str) -> Self:
        """The row holds only where every rank has some of `operand`."""
        return self._require("nonempty", operand)

    def _place(self, placement: str, operands: Sequence[str]) -> Self:
        if not operands:
            raise Error(f"{placement} is given to no operand")
        for operand in operands:
            if not isinstance(operand, str):
                raise Error(f"expected an operand's name, found {operand!r}")
            if self._row.setdefault(operand, placement) != placement:
                raise Error(f"a row makes '{operand}' both {self._row[operand]} and {placement}")
        return self

    def _require(self, condition: str, operand: str) -> Self:
        self._row.setdefault("if", {}).setdefault(condition, []).append(operand)
        return self


class Strategies:
    """What a rule is written with.

    The engine adds the row that is all R, passes over tensors that are None, and drops the rows
    that the shapes or dtypes rule out.
    """

    def __init__(self) -> None:
        self._rule: dict[str, Any] = {}

    def row(self) -> Row:
        """Starts a row."""
        self._add("rows", {})
        return Row(self._rule["rows"][-1])

    def factors(self, factors: str, addends: Sequence[str] = ()) -> Self:
        """A row for each factor of, say, "mk,kn->mn". `addends` are added to the result."""
        if "factors" in self._rule:
            raise Error("a rule has one set of factors")
        self._rule.update(factors=factors, addends=addends)
        return self

    def pointwise(self) -> Self:
        """A row for each dim of the result, to which all tensors broadcast."""
        self._rule["pointwise"] = True
        return self

    def linear_in(self, *inputs: str) -> Self:
        """f(a + a', b + b') = f(a, b) + f(a', b'): P(sum) and P(avg) pass through all at once."""
        return self._add("linear_in", inputs)

    def linear_in_each(self, *inputs: str) -> Self:
        """Linear in each while the others are held fixed, as a product is."""
        return self._add("linear_in", *inputs)

    def affine_in(self, *inputs: str) -> Self:
        """Linear in all of them at once, but for an added term: P(avg) passes."""
        return self._add("affine_in", inputs)

    def selects(self, *inputs: str) -> Self:
        """Each element of a result is a copy of one of theirs: every reduction passes."""
        return self._add("selects", inputs)

    def increasing_in(self, *inputs: str) -> Self:
        """Each element of a result depends on one of an input's, and never falls as that rises."""
        return self._add("increasing_in", *inputs)

    def decreasing_in(self, *inputs: str) -> Self:
        """The same for one that never rises: P(max) becomes P(min)."""
        return self._add("decreasing_in", *inputs)

    def _add(self, key: str, *entries: object) -> Self:
        self._rule.setdefault(key, []).extend(entries)
        return self


def _apply(rule: Rule, call: Call) -> dict[str, Any]:
    strategies = Strategies()
    rule(call, strategies)
    return strategies._rule


def _as_data(outputs: Outputs) -> object:
    if not isinstance(outputs, list | tuple):
        return outputs  # The engine says what it expected.
    return [asdict(output) if isinstance(output, TensorSpec) else output for output in outputs]


def rule_callback(rule: Rule) -> Callable[[Call, str], str]:
    return lambda call, more: dumps(_apply(rule, call))


def outputs_callback(
    outputs: Outputs | Callable[[Call], Outputs] | None, rule: Rule, kernel: Kernel | None
) -> Callable[[Call, str], str]:
    """Answers with `outputs`, or what the kernel returns, or the rule that implies them."""

    def infer(call: Call) -> object:
        if outputs is not None:
            return _as_data(outputs(call) if callable(outputs) else outputs)
        if kernel is None:
            return _apply(rule, call)
        if is_large(call) and (written := _apply(rule, call)).keys() & {"factors", "pointwise"}:
            return written
        try:
            return _as_data(kernel.outputs(call))
        except Exception as error:
            raise Error(f"without 'outputs' the kernel is run for its shapes: {error}") from error

    # A simulation asks about the same few pieces many times.
    answer = remembering(lambda call: dumps(infer(call)))
    return lambda call, more: answer(call)
