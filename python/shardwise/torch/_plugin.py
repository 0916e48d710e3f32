"""Makes DTensor take its decisions from the engine."""

import contextlib
import functools
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate

import shardwise
from shardwise.torch import _hooks, _scalars
from shardwise.torch._decision import Decision
from shardwise.torch._hooks import CopySpec, Miss, Op
from shardwise.torch._program import slots
from shardwise.torch._values import Inexpressible, signature

# A scalar that changes with each step, as Adam's step size does, adds to the caches without end.
_MOST_MISSES = 1 << 16


class Plugin:
    """Answers the calls that DTensor's cache cannot, until `undo`."""

    def __init__(self) -> None:
        self.takeover = _hooks.Takeover(self._answer)
        self.counts: dict[str, Counter[str]] = {"engine": Counter(), "dtensor": Counter()}
        self._decisions: dict[Hashable, Decision | None] = {}
        self._misses = 0
        DTensor.__format__ = _scalars.format_number  # type: ignore[method-assign,assignment]

    def undo(self) -> None:
        del DTensor.__format__
        self.takeover.undo()

    def _answer(self, miss: Miss) -> object:
        if _scalars.reads_number(miss):
            return _scalars.read_number(miss)
        if _hooks.is_tracing() or not _may_take(miss.op):
            return self._leave_to_dtensor(miss)
        if not self.takeover.keys_every_scalar(miss.op):
            # DTensor has made this call's key already, without them.
            self.takeover.key_every_scalar(miss.op)
            return miss.dispatch_again()
        self._misses += 1
        if self._misses > _MOST_MISSES:
            self._misses = 0
            self._decisions.clear()
            _hooks.clear_cache()
            return miss.dispatch_again()

        decision = self._recall(miss)
        if decision is None:
            return self._leave_to_dtensor(miss)
        if decision.writes_to_copy:
            result = miss.run_uncached(decision.sharding)
            _write_through(miss)
            return result
        answer: object = decision.sharding
        if decision.hangs_on_number:
            answer = miss.run_uncached(decision.sharding)
        return _scalars.reduce_results(miss, answer, decision.copies_view, decision.is_rewritten)

    def _leave_to_dtensor(self, miss: Miss) -> object:
        answer = self.takeover.leave_to_dtensor(miss)
        return _scalars.reduce_results(miss, answer, copies_view=False, is_rewritten=False)

    def _recall(self, miss: Miss) -> Decision | None:
        call = (miss.op, miss.spec_args, list(miss.spec_kwargs.items()))
        # An optimizer's step size is new at each step, and is not worth a new decision.
        key_for_any_float = _freeze(call, with_floats=False) if _is_elementwise(miss.op) else None
        if (decision := self._decisions.get(key_for_any_float)) is not None:
            return decision
        key = _freeze(call, with_floats=True)
        if key not in self._decisions:
            self._decisions[key] = decision = self._decide(miss)
            self.counts["engine" if decision else "dtensor"][signature(miss.op).name] += 1
            if key_for_any_float and decision and not decision.uses_algebra:
                self._decisions[key_for_any_float] = decision
        return self._decisions[key]

    def _decide(self, miss: Miss) -> Decision | None:
        try:
            decision = Decision(miss)
        except (Inexpressible, shardwise.Error):
            return None
        return None if decision.copies_view and self._dtensor_keeps_view(miss) else decision

    def _dtensor_keeps_view(self, miss: Miss) -> bool:
        """Whether DTensor has a true view, by a strided shard, where the engine needs a copy."""
        base = miss.spec_args[0]
        # Its views of uneven pieces can be wrong.
        is_even = all(s % n == 0 for s, n in zip(base.shape, base.num_shards_map, strict=True))
        if miss.op is not torch.ops.aten.view.default or isinstance(base, CopySpec) or not is_even:
            return False
        try:
            return _hooks.is_strided_view(miss, self.takeover.leave_to_dtensor(miss))
        except RuntimeError:
            return False


@functools.cache
def _may_take(op: Op) -> bool:
    """False for an op that draws with DTensor's generator or with the caller's, changes a tensor's
    shape in place, or has results that depend on the data."""
    tags = (torch.Tag.inplace_view, torch.Tag.data_dependent_output)
    return not (
        _hooks.has_own_generator(op)
        or "Generator" in signature(op).types.values()
        or any(tag in op.tags for tag in tags)
    )


@functools.cache
def _is_elementwise(op: Op) -> bool:
    is_step = op._opname.startswith(("_foreach_", "_fused_")) and op._opname.endswith("_")
    return is_step or torch.Tag.pointwise in op.tags


def _freeze(value: Any, with_floats: bool) -> Hashable:
    if isinstance(value, (list, tuple)):
        return tuple([_freeze(entry, with_floats) for entry in value])
    if isinstance(value, float) and not with_floats:
        return float
    return type(value), value  # Or 1, 1.0 and True would be one key.


def _write_through(miss: Miss) -> None:
    """Passes a write on to the base of each view that was made from a resharded copy."""
    call = signature(miss.op)
    arguments = call.bind(miss.args, miss.kwargs)
    for _, view in slots({name: arguments.get(name) for name in call.written}, DTensor):
        base = view._base
        if isinstance(_hooks.spec_of(view), CopySpec) and base is not None:
            with torch.no_grad():
                whole = base.redistribute(placements=[Replicate()] * base.device_mesh.ndim).clone()
                view._view_func_unsafe(whole).copy_(view)
                base.copy_(whole)


_installed: list[Plugin] = []


def install() -> None:
    """Makes DTensor take its decisions from the engine. Call it on every rank."""
    if not _installed:
        _installed.append(Plugin())


def uninstall() -> None:
    """Gives DTensor its own decisions back. It does nothing if the plug-in is not installed."""
    if _installed:
        _installed.pop().undo()


def decisions() -> dict[str, Counter[str]]:
    """By op, how many different calls the "engine" has decided since `install`, and how many it has
    left to "dtensor"."""
    counts = _installed[0].counts if _installed else {}
    return {who: Counter(counts.get(who, ())) for who in ("engine", "dtensor")}


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Gives DTensor its own decisions back for a while. The plug-in keeps what it has decided."""
    old = _installed[0] if _installed else None
    uninstall()
    try:
        yield
    finally:
        if old is not None:
            install()
            _installed[0].counts, _installed[0]._decisions = old.counts, old._decisions
