"""Writes the engine's rules out for those who have only PyTorch."""

import functools
from dataclasses import dataclass, field

import torch

from shardwise._native import Error
from shardwise._reference import Reference
from shardwise.torch._hooks.ops import signature
from shardwise.torch.checking import internals
from shardwise.torch.emitting.form import Form
from shardwise.torch.emitting.regression import cases_of
from shardwise.torch.emitting.remarks import label_of, remarks_on
from shardwise.torch.emitting.rule import Rule, derive
from shardwise.torch.emitting.writing import file_of, function_of, why_a_handler

_EXAMPLES = 3  # Rows for each reason, in a docstring.


@dataclass(frozen=True)
class Emitted:
    source: str  # A Python file that registers the rules when it is imported.
    # By the op, and then by the reason: the samples' rows that its rule lacks or narrows.
    inexpressible: dict[str, dict[str, list[str]]]
    _references: list[Reference] = field(repr=False)

    @functools.cached_property
    def cases(self) -> str:
        """A file for `shardwise test`, with all the rows of each sample."""
        return "".join(f"{line}\n" for own in self._references for line in cases_of(own))

    def __str__(self) -> str:
        return self.source


def emit(*ops: object, seed: int = 0) -> Emitted:
    """The rules of these ops, as functions for DTensor's `register_sharding`.

    An op is an overload in `torch.ops`, or a name that the engine knows. The same seed gives the
    same text. docs/back-ends.md says how far a rule is known to be right.
    """
    if not ops:
        raise Error("expected an op, such as torch.ops.aten.mm.default or 'mm', found none")
    forms = {form.op_name: form for form in (Form(Reference(_name_of(op))) for op in ops)}
    functions, inexpressible = [], {}
    for name, form in forms.items():
        rule = derive(form, seed)
        inexpressible[name] = remarks_on(rule)
        functions.append(function_of(rule, [*_notes(rule), *_listed(inexpressible[name])]))
    return Emitted(file_of(functions), inexpressible, [form.reference for form in forms.values()])


def _name_of(op: object) -> str:
    if isinstance(op, str):
        return op
    overloads = internals.overloads(op)
    if len(overloads) != 1:
        found = ", ".join(map(str, overloads)) or repr(op)
        raise Error(f"expected one overload in torch.ops, or an op's name, found {found}")
    return signature(overloads[0]).name


def _notes(rule: Rule) -> list[str]:
    notes = [f"It was held to shardwise's rule on {rule.tried:,} calls."] * bool(rule.statements)
    if reason := why_a_handler(rule):
        notes.append(f"A handler runs it, since {reason}.")
    if rule.form.is_taken_apart:
        notes.append(
            "PyTorch takes the op apart, so it runs only on a device with a kernel for it."
        )
    if (op := rule.form.op) and torch.Tag.nondeterministic_seeded in op.tags:
        notes.append("Where the op draws numbers, each rank draws from its own generator.")
    return notes


def _listed(remarks: dict[str, list[str]]) -> list[str]:
    return [
        f"{label_of(reason).capitalize()}: {'; '.join(rows[:_EXAMPLES])}"
        + f" and {len(rows) - _EXAMPLES} more" * (len(rows) > _EXAMPLES)
        + f": {reason}."
        for reason, rows in remarks.items()
    ]
