"""Proves the rule that DTensor has for an op, by running it on simulated ranks."""

import contextlib
import inspect
import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch

from shardwise._native import Error
from shardwise.torch import _plugin
from shardwise.torch.checking import internals, shadows, starts
from shardwise.torch.checking.call import Call, only_call, trace
from shardwise.torch.checking.findings import Finding
from shardwise.torch.checking.missing import missing_rows
from shardwise.torch.checking.report import Report, RuleFailure
from shardwise.torch.checking.rows import Mesh, text_of
from shardwise.torch.checking.runner import Case, Fault, Kind, Runner
from shardwise.torch.checking.search import Search
from shardwise.torch.checking.simulation import LOCK, Simulation
from shardwise.torch.checking.smallest import Shrinker, check_source, least, replay_source
from shardwise.torch.checking.stand_in import arrives_whole, lend_for

__all__ = ["Report", "RuleFailure", "check", "replay"]

T = TypeVar("T")

_MOST_RANKS = 1024
_UNSET: Any = object()


def check(
    op: Callable[..., Any],
    /,
    *sample_args: Any,
    ranks: Sequence[int | Sequence[int]] | None = _UNSET,
    complete: bool = _UNSET,
    seed: int = _UNSET,
    **kwargs: Any,
) -> Report:
    """Proves DTensor's rule or handler for `op(*sample_args, **kwargs)`, and for calls like it.

    Raises an AssertionError, with the report as its `report`, if the rule is wrong or could not be
    run, or with `complete` if a row is missing. `ranks` lists the meshes to keep to, and `seed`
    seeds the data. Where the op has an argument of such a name, the keyword goes to the op.
    """
    __tracebackhide__ = True  # pytest then points at the caller.
    given: dict[str, Any] = {"ranks": ranks, "complete": complete, "seed": seed}
    own = {name: value for name, value in given.items() if value is not _UNSET}
    kwargs |= {
        name: own.pop(name) for name in list(own) if _takes(op, name, own[name], sample_args)
    }
    meshes = None if own.get("ranks") is None else read_meshes(own["ranks"])
    complete, seed = own.get("complete", False), own.get("seed", 0)

    def work(simulation: Simulation) -> Report:
        calls = trace(op, sample_args, kwargs)
        if call := shadows.bypassed(op, sample_args, kwargs, calls):
            return _report_bypass(call, calls)
        sample = only_call(calls)
        return _check(Runner(simulation, sample, seed), sample, meshes, complete)

    with lend_for(op, sample_args, kwargs):
        report = simulate(work)
    if report.wrong or report.unchecked or (complete and report.missing != []):
        raise RuleFailure(report)
    return report


def replay(
    op: Callable[..., Any],
    arguments: Mapping[str, Any],
    *,
    mesh: Sequence[int],
    placements: Mapping[str, Sequence[object]] | None = None,
    after: Mapping[str, Any] | None = None,
    row: str | None = None,
    seed: int = 0,
) -> None:
    """Runs one call as `check` does, and raises as it does if DTensor gets the call wrong.

    A tensor starts in its `placements`, or else replicated. `after` has the arguments that differ
    in a call that runs first. DTensor takes `row`, if the rule lists it.
    """
    __tracebackhide__ = True
    (shape,) = read_meshes([mesh])

    def work(simulation: Simulation) -> Report:
        call = only_call(trace(op, (), arguments))
        case = Case(call, shape, starts.read(call, placements or {}, len(shape)), row, after)
        runner, report = Runner(simulation, call, seed), Report(str(call.op), call.names)
        if reason := _why_nothing_runs(runner, call):
            report.unchecked["every row"] = reason
        elif fault := runner.run(case).fault:
            rows = report.unchecked if fault.kind is Kind.UNCHECKED else report.wrong
            if fault.kind is not Kind.REFUSED:
                rows[f"from {text_of(case.start)}"] = Finding(case, fault).reason
        return report

    with lend_for(op, (), arguments, keeps_whole=True):
        report = simulate(work)
    if report.wrong or report.unchecked:
        raise RuleFailure(report)


def _takes(function: Any, name: str, value: Any, args: Sequence[Any]) -> bool:
    """Whether the op has such an argument, and has not been given it by position."""
    for op in internals.overloads(function):
        for index, parameter in enumerate(internals.parameters(op).values()):
            is_open = parameter.is_keyword_only or index >= len(args)
            fits = isinstance(value, list | tuple) <= ("List" in parameter.type)
            if parameter.name == name and is_open and fits:
                return True
    with contextlib.suppress(TypeError, ValueError):
        signature = inspect.signature(function)
        return name in signature.parameters and name not in signature.bind_partial(*args).arguments
    return False


def read_meshes(ranks: Any) -> list[Mesh]:
    listed = list(ranks) if isinstance(ranks, Sequence | set) else []
    meshes = [tuple(entry) if isinstance(entry, Sequence) else (entry,) for entry in listed]
    if not meshes or not all(
        len(mesh) in (1, 2) and all(isinstance(size, int) and size >= 2 for size in mesh)
        for mesh in meshes
    ):
        raise Error(
            f"ranks: expected a list of numbers that are at least 2, or of pairs, found {ranks}"
        )
    if max(map(math.prod, meshes)) > _MOST_RANKS:
        raise Error(f"ranks: a mesh may have {_MOST_RANKS} ranks at most, found {ranks}")
    return sorted(meshes, key=len)


def simulate(work: Callable[[Simulation], T]) -> T:
    """Leaves the process as it was, whatever the checked code draws."""
    with LOCK, _plugin.paused(), torch.random.fork_rng(devices=[]):
        state = random.getstate()
        try:
            with Simulation() as simulation:
                return simulation.ranks.drive(lambda: work(simulation))
        finally:
            random.setstate(state)


def _report_bypass(call: Call, parts: Sequence[Call]) -> Report:
    report = Report(str(call.op), call.names)
    key = str(next(own for own in internals.registrations(call.op) if not own.is_torchs))
    names = ", ".join(dict.fromkeys(str(part.op) for part in parts))
    report.wrong[key] = f"it never runs: PyTorch takes the op apart first, and DTensor sees {names}"
    report.calls[key] = check_source(least(call))
    return report


def _why_nothing_runs(runner: Runner, sample: Call) -> str | None:
    """Raises if there is nothing to check."""
    if not runner.is_handled:
        fault = runner.decide(Case(sample, (2,), starts.replicated(sample, 1)))
        if isinstance(fault, Fault) and sample.op not in runner.simulation.inferred:
            raise Error(f"DTensor cannot infer the results of {sample.op}: {fault.text}")
        if isinstance(fault, Fault) and fault.kind is Kind.UNCHECKED:
            raise Error(f"DTensor cannot place {sample.op} on replicated inputs: {fault.text}")
    if any(tensor.is_complex() for tensor in sample.tensors):
        return "no complex data is drawn"
    return None if runner.is_repeatable(sample) else "two unsharded runs differ"


def prove(runner: Runner, search: Search) -> Report:
    """Runs the search. It does not look for missing rows."""
    sample = search.sample
    report = Report(str(sample.op), sample.names)
    obstacle = _why_nothing_runs(runner, sample)
    if not obstacle:
        search.run()
    may_ask_rule = bool(obstacle) or sample.op in runner.simulation.propagated
    for key, reason in shadows.shadowed(sample.op, runner.is_handled and may_ask_rule):
        report.wrong[key], report.calls[key] = reason, check_source(least(search.small))
    if obstacle:
        report.unchecked["every row"] = obstacle
        return report
    report.proven = [] if report.wrong else search.proven
    for key, finding in search.findings.wrong.items():
        report.wrong[key] = finding.reason
        report.calls[key] = replay_source(Shrinker(runner, finding).smallest(), runner.seed)
    report.unchecked, report.notes = search.findings.unchecked, list(search.findings.notes)
    if runner.has_own_numbers:
        report.notes.append("the integer results are each rank's own, and were not compared")
    if arrives_whole(sample.op):
        report.notes.append("the CPU takes the op apart, so it ran as on a device that does not")
    return report


def _check(runner: Runner, sample: Call, meshes: list[Mesh] | None, complete: bool) -> Report:
    search = Search(runner, sample, meshes)
    report = prove(runner, search)
    if "every row" in report.unchecked:
        return report
    missing = missing_rows(search.small, search.offered, runner.seed, complete)
    if isinstance(missing, str):
        report.notes.append(missing)
    else:
        report.missing = missing
    return report
