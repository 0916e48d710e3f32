"""Rules written in Python. They say what the "rule" of docs/rule-files.md says."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NoReturn

from shardwise._call import Call, TensorSpec, remembering
from shardwise._collectives import marks_of
from shardwise._json import dumps
from shardwise._kernel import Kernel, is_large
from shardwise._native import Error
from shardwise._rewrite import Reduce, Rewrite, lines_of

if TYPE_CHECKING:
    from typing_extensions import Self

Rule = Callable[[Call, "Strategies"], object]
Outputs = Sequence[TensorSpec | Mapping[str, Any] | None]
Results = str | Sequence[str]


class Row:
    """Placements that are right together on one mesh axis. Whatever is not named is R.

    An operand is an argument's name, an entry such as "tensors[1]", a result's name, "result" for
    every result, or "result[1]".
    """

    def __init__(self, row: dict[str, Any], rewrites: dict[str, Rewrite] | None = None) -> None:
        self._row = row
        self._rewrites = {} if rewrites is None else rewrites

    def set(self, placement: str, *operands: str) -> Self:
        """`placement` is text, such as "P(sum)"."""
        if not operands:
            raise Error(f"{placement} is given to no operand")
        for operand in operands:
            if not isinstance(operand, str):
                raise Error(f"expected an operand's name, found {operand!r}")
            if self._row.setdefault(operand, placement) != placement:
                raise Error(f"a row makes '{operand}' both {self._row[operand]} and {placement}")
        return self

    def shard(self, dim: int, *operands: str) -> Self:
        """A negative `dim` counts from the end of each operand."""
        return self.set(f"S({dim})", *operands)

    def partial(self, reduce: Reduce, *operands: str) -> Self:
        return self.set(f"P({reduce})", *operands)

    def shard_broadcast(self, dim: int, shape: Sequence[int], *operands: str) -> Self:
        """Splits `dim` of `shape` in operands that broadcast to it, and not in one that repeats."""
        split = {"dim": dim, "shape": shape, "operands": operands}
        self._row.setdefault("shard_broadcast", []).append(split)
        return self

    def even(self, operand: str) -> Self:
        """The row holds only where the dim that it splits in `operand` divides by the ranks."""
        self._conditions("even", []).append(operand)
        return self

    def nonempty(self, operand: str) -> Self:
        """The row holds only where every rank has some of `operand`."""
        self._conditions("nonempty", []).append(operand)
        return self

    def aligned(self, operand: str, other_size: int) -> Self:
        """The row holds only where a dim of `other_size` would be cut at the same fractions."""
        self._conditions("aligned", {}).setdefault(operand, []).append(other_size)
        return self

    def at_least(self, operand: str, piece: int) -> Self:
        """The row holds only where no piece of `operand` is shorter than `piece`."""
        self._conditions("at_least", {}).setdefault(operand, []).append(piece)
        return self

    def local(self, argument: str, operand: str) -> Self:
        """The integer `argument` counts what lies along the dim that the row splits in `operand`,
        as `head_num` does. Each rank passes its share, so the row holds where those are whole."""
        if self._row.setdefault("local", {}).setdefault(argument, operand) != operand:
            raise Error(f"a row makes '{argument}' local to two operands")
        return self

    def with_rewrite(self, rewrite: Rewrite) -> Self:
        """Each rank runs `rewrite` in place of the op. The conditions must hold all the same."""
        return self._attach("with_rewrite", rewrite)

    def else_rewrite(self, rewrite: Rewrite) -> Self:
        """Where a condition fails, `rewrite` mends that. Elsewhere the op runs as it is."""
        return self._attach("else_rewrite", rewrite)

    def also_strided(self) -> Self:
        """The row's rewrite reads no offsets on the dims that it splits, so they may be strided."""
        self._row["also_strided"] = True
        return self

    def _conditions(self, key: str, empty: object) -> Any:
        return self._row.setdefault("if", {}).setdefault(key, empty)

    def _attach(self, key: str, rewrite: Rewrite) -> Self:
        name = getattr(rewrite, "__name__", "")
        if not callable(rewrite) or not name.isidentifier():
            raise Error(
                f"a rewrite is a function with a name, which answers show; found {rewrite!r}"
            )
        # All axes share one program, so one name must not stand for two.
        if self._rewrites.setdefault(name, rewrite) != rewrite:
            raise Error(f"two rewrites are named '{name}'")
        if self._row.setdefault(key, name) != name:
            raise Error(f"a row has one rewrite, found '{self._row[key]}' and '{name}'")
        return self


class Strategies:
    """What a rule is written with.

    The engine adds the row that is all R, passes over tensors that are None, and drops the rows
    that the shapes or dtypes rule out. Where a method takes `results`, it speaks of those alone,
    and the others must not depend on its inputs.
    """

    def __init__(self) -> None:
        self._rule: dict[str, Any] = {}
        self._part = self._rule
        self._rewrites: dict[str, Rewrite] = {}

    def row(self) -> Row:
        """Starts a row."""
        self._add("rows", {})
        return Row(self._part["rows"][-1], self._rewrites)

    def factors(self, factors: str, addends: Sequence[str] = ()) -> Self:
        """A row for each factor of, say, "mk,kn->mn". `addends` are added to the result."""
        if "factors" in self._part:
            raise Error("a rule has one set of factors")
        self._part.update(factors=factors, addends=addends)
        return self

    def pointwise(self) -> Self:
        """A row for each dim of the result, to which all tensors broadcast."""
        self._part["pointwise"] = True
        return self

    def reshapes(self, input: str) -> Self:
        """The first result has the elements of `input`, in their order, under another shape."""
        self._part["reshapes"] = input
        return self

    def linear_in(self, *inputs: str, results: Results = "result") -> Self:
        """f(a + a', b + b') = f(a, b) + f(a', b'): P(sum) and P(avg) pass through all at once."""
        return self._declare("linear_in", inputs, results)

    def linear_in_each(self, *inputs: str, results: Results = "result") -> Self:
        """Linear in each while the others are held fixed, as a product is."""
        return self._declare_each("linear_in", inputs, results)

    def affine_in(self, *inputs: str, results: Results = "result") -> Self:
        """Linear in all of them at once, but for an added term: P(avg) passes."""
        return self._declare("affine_in", inputs, results)

    def selects(self, *inputs: str, results: Results = "result") -> Self:
        """Each element of a result is a copy of one of theirs: every reduction passes."""
        return self._declare("selects", inputs, results)

    def selects_or(self, fill: float, *inputs: str, results: Results = "result") -> Self:
        """Each element is such a copy, or else the constant `fill`."""
        return self._declare("selects_or", inputs, results, fill=_number(fill))

    def increasing_in(self, *inputs: str, results: Results = "result") -> Self:
        """Each element of a result depends on one of an input's, and never falls as that rises."""
        return self._declare_each("increasing_in", inputs, results)

    def decreasing_in(self, *inputs: str, results: Results = "result") -> Self:
        """The same for one that never rises: P(max) becomes P(min)."""
        return self._declare_each("decreasing_in", inputs, results)

    def monotone_in(self, input: str, slope: float = 1, *, results: Results = "result") -> Self:
        """Decreasing if `slope` is negative, neither if it is NaN, and else increasing."""
        return self._declare("monotone_in", [input], results, slope=_number(slope))

    def also_partial(self, operand: str, reduce: Reduce = "sum") -> Self:
        """The rows so far again, with `operand` pending: it is never read, or always zero."""
        return self._repeat_rows({"also_partial": {operand: f"P({reduce})"}})

    def ignores_values_of(self, input: str) -> Self:
        """Only its shape counts, so the rows so far also take it as any pending reduction."""
        return self._repeat_rows({"ignores_values_of": input})

    def fail(self, message: str) -> NoReturn:
        """Makes the rule fail."""
        raise Error(message)

    def _add(self, key: str, entry: object) -> Self:
        self._part.setdefault(key, []).append(entry)
        return self

    def _declare(self, key: str, inputs: Sequence[str], results: Results, **more: object) -> Self:
        if results == "result" and not more and len(inputs) == 1:
            return self._add(key, inputs[0])
        return self._add(key, {"inputs": inputs, "results": results, **more})

    def _declare_each(self, key: str, inputs: Sequence[str], results: Results) -> Self:
        for name in inputs:
            self._declare(key, [name], results)
        return self

    def _repeat_rows(self, statement: dict[str, Any]) -> Self:
        """It must not reach the rows that come after it, so those go into a part of their own."""
        self._part = {}
        self._rule.setdefault("then", []).extend([statement, self._part])
        return self


def _number(number: float) -> str:
    """As a formula, since JSON has no infinity."""
    return f"float('{float(number)}')"


def _apply(rule: Rule, call: Call) -> Strategies:
    strategies = Strategies()
    rule(call, strategies)
    return strategies


def _as_data(outputs: Outputs) -> object:
    if not isinstance(outputs, list | tuple):
        return outputs  # The engine says what it expected.
    return [asdict(output) if isinstance(output, TensorSpec) else output for output in outputs]


def rule_callback(rule: Rule) -> Callable[[Call, str], str]:
    """Answers with the rule for a call, or with a rank's lines of the rewrite that `more` names."""

    def answer(call: Call, more: str) -> str:
        strategies = _apply(rule, call)
        question = json.loads(more) if more else {}
        if (name := question.get("rewrite")) not in strategies._rewrites:
            marks = {name: marks_of(build, call) for name, build in strategies._rewrites.items()}
            return dumps({**strategies._rule, "rewrites": marks})
        lines = lines_of(strategies._rewrites[name], call, question["local"])
        return dumps({"rewrites": {name: lines}})

    return answer


def outputs_callback(
    outputs: Outputs | Callable[[Call], Outputs] | None, rule: Rule, kernel: Kernel | None
) -> Callable[[Call, str], str]:
    """Answers with `outputs`, or what the kernel returns, or the rule that implies them."""

    def infer(call: Call) -> object:
        if outputs is not None:
            return _as_data(outputs(call) if callable(outputs) else outputs)
        if kernel is None:
            return _apply(rule, call)._rule
        written = _apply(rule, call)._rule if is_large(call) else {}
        if written.keys() & {"factors", "pointwise"}:
            return written
        try:
            return _as_data(kernel.outputs(call))
        except Exception as error:
            raise Error(f"without 'outputs' the kernel is run for its shapes: {error}") from error

    # A simulation asks about the same few pieces many times.
    answer = remembering(lambda call: dumps(infer(call)))
    return lambda call, more: answer(call)
