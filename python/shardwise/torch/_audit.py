"""Checks every rule and handler that a package registers with DTensor."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shardwise._native import Error
from shardwise.torch.auditing.case import AuditCase, Sample
from shardwise.torch.auditing.discovery import Found, discover
from shardwise.torch.auditing.verdict import Audit
from shardwise.torch.check_rule import read_meshes
from shardwise.torch.checking import internals

Samples = Mapping[Any, Sequence[Sample]]  # By an op or its name.
Ranks = Sequence[int | Sequence[int]]


def audit(
    module_or_namespace: object,
    /,
    *,
    samples: Samples | None = None,
    only: Iterable[object] | None = None,
    ranks: Ranks | None = None,
    seed: int = 0,
    quiet: bool = False,
) -> Audit:
    """Checks what a module registers, or the rules of a namespace's ops, and prints one table.

    It takes a module, a namespace such as `torch.ops.npu`, or the name of either. An op that the
    registry knows needs no sample and no kernel; `samples` has calls for the others. `only` lists
    the ops to keep to. `ranks` and `seed` are those of `check`. A wrong rule raises nothing: look
    at `ok`.
    """
    found = discover(module_or_namespace)
    verdicts = {str(case.op): case.judge() for case in _cases(found, samples, only, ranks, seed)}
    result = Audit(found.name, verdicts, found.notes)
    if not quiet:
        print(result)
    return result


def audit_cases(
    module_or_namespace: object,
    /,
    *,
    samples: Samples | None = None,
    only: Iterable[object] | None = None,
    ranks: Ranks | None = None,
    seed: int = 0,
) -> list[AuditCase]:
    """The same audit as a case for each op, for `pytest.mark.parametrize`. Call `case.check()`."""
    return _cases(discover(module_or_namespace), samples, only, ranks, seed)


def _cases(
    found: Found,
    samples: Samples | None,
    only: Iterable[object] | None,
    ranks: Ranks | None,
    seed: int,
) -> list[AuditCase]:
    meshes = None if ranks is None else read_meshes(ranks)
    if not isinstance(samples, Mapping | None):
        raise Error(f"samples: expected a dict from ops to lists of calls, found {samples!r}")
    calls: dict[internals.Op, list[Sample]] = {}
    for key, own in (samples or {}).items():
        if not isinstance(own, Sequence) or not all(isinstance(c, tuple | dict) for c in own):
            raise Error(f"samples of {key}: expected a list of tuples or dicts, found {own!r}")
        for op in _named(found, key, "samples"):
            calls.setdefault(op, []).extend(own)
    if isinstance(only, str):
        only = [only]
    wanted = found.rules if only is None else [op for k in only for op in _named(found, k, "only")]
    return [
        AuditCase(op, registrations, calls.get(op, []), meshes, seed)
        for op, registrations in found.rules.items()
        if op in wanted
    ]


def _named(found: Found, key: object, keyword: str) -> list[internals.Op]:
    """The audited ops that this is, or names: with or without the namespace and the overload."""
    meant = internals.overloads(key)
    text = f".{str(key).removeprefix('torch.ops.').replace('::', '.')}."
    ops = [op for op in found.rules if op in meant or text in f".{op}."]
    if not ops:
        raise Error(f"{keyword}: {found.name} has no rule or handler for {key}")
    return ops
