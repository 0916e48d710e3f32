"""Makes DTensor take its decisions from the engine."""

import contextlib
import functools
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

import shardwise
from shardwise.torch import _detours, _gradients, _scalars, _views
from shardwise.torch._call import Args, Call, Kwargs, Runner, unwrap
from shardwise.torch._decision import Decision
from shardwise.torch._experts import Router, begins_routing
from shardwise.torch._fallback import Fallback
from shardwise.torch._hooks import dispatch
from shardwise.torch._hooks.ops import Op, signature
from shardwise.torch._hooks.specs import Spec
from shardwise.torch._hooks.tracing import without_modes
from shardwise.torch._moves import Mover
from shardwise.torch._routing import Ragged
from shardwise.torch._stock import StockDecision, Unsafe
from shardwise.torch._values import Inexpressible, slots

# A scalar that changes with each step may add to the cache without end.
_MOST_DECISIONS = 1 << 16
_COUNTS = ("engine", "dtensor", "fallback", "reasons")


class Plugin:
    """Decides each different call once, and runs them all, from `start` until `stop`."""

    def __init__(self) -> None:
        self.counts: dict[str, Counter[str]] = {who: Counter() for who in _COUNTS}
        self._runners: dict[Hashable, Runner] = {}
        self._mover = Mover()
        self._router = Router(self._mover, lambda call: self._decide_call(call)[0])
        self._warned: set[str] = set()

    def start(self) -> None:
        self._takeover = dispatch.Takeover(
            self.run, self._mover.redistribute, self._mover.redistribute_operand, _views.refresh
        )
        DTensor.__format__ = _scalars.format_number  # type: ignore[method-assign,assignment]

    def stop(self) -> None:
        del DTensor.__format__
        self._takeover.undo()

    @dispatch.never_compiled
    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        parts: list[Any] = [op, *kwargs]
        floats: list[float] = []
        pieces = unwrap(args, parts, floats)
        named = kwargs and dict(zip(kwargs, unwrap(kwargs.values(), parts, floats), strict=True))
        key: Hashable = tuple(parts)
        try:
            runner = self._runners.get(key)
        except TypeError:  # It has a symbolic size.
            return self.decide(op, args, kwargs)[0](args, kwargs, pieces, named)
        if runner is None:
            exact = (key, *map(float.hex, floats))
            if (runner := self._runners.get(exact)) is None:
                with without_modes():
                    runner, serves_any_float = self.decide(op, args, kwargs)
                if any(type(p) is Spec and Ragged in map(type, p.placements) for p in parts):
                    return runner(args, kwargs, pieces, named)  # It serves one routing.
                if len(self._runners) >= _MOST_DECISIONS:
                    self._runners.clear()
                    self._mover.clear()
                self._runners[key if serves_any_float or not floats else exact] = runner
        return runner(args, kwargs, pieces, named)

    def decide(self, op: Op, args: Args, kwargs: Kwargs) -> tuple[Runner, bool]:
        """How to run a call, and whether that also serves calls that differ in a float alone."""
        call = Call(op, args, kwargs)
        if (detour := _detours.detour(call, self._mover)) is not None:
            if _detours.changes_shape(op):
                self.counts["engine"][call.signature.name] += 1
            return detour, True
        if call.ragged_inputs() or begins_routing(call):
            return lambda args, kwargs, *_: self._router.run(op, args, kwargs), False
        return self._decide_call(call)

    def _decide_call(self, call: Call) -> tuple[Runner, bool]:
        op = call.op
        try:
            if _depends_on_data(call):
                raise Inexpressible("the shape of its result depends on the data")
            decision = Decision(call)
        except (Inexpressible, shardwise.Error) as error:
            return self._decide_otherwise(call, _reason(error)), False
        self.counts["engine"][call.signature.name] += 1
        runner = _gradients.guarding(call, self._watching(op, decision), self._mover)
        # An optimizer's step size is new at each step, and is not worth a new decision.
        return runner, _is_elementwise(op) and not decision.uses_algebra

    def _decide_otherwise(self, call: Call, reason: str) -> Runner:
        op, name = call.op, call.signature.name
        handler = self._takeover.displaced.get(op)
        runner: Runner
        try:
            if handler is not None and _suits_handler(call) and not call.ragged_inputs():
                who, runner = "dtensor", lambda args, kwargs, *_: handler(op, args, kwargs)
            else:
                who, runner = "dtensor", self._watching(op, StockDecision(call, self._mover))
        except Unsafe as unsafe:
            if call.signature.is_composite:
                return _detours.decomposed(op)
            is_one_mesh = all(spec.mesh == call.mesh for spec in call.inputs.values())
            if not is_one_mesh or call.signature.stem == "set_":
                raise shardwise.Error(f"{name}: {reason}, and {unsafe}") from unsafe.__cause__
            if "hcom" in call.arguments:  # On whole tensors it would gather or add up copies.
                raise shardwise.Error(f"{name}: {reason}, and its kernel communicates") from None
            if not _depends_on_data(call):
                reason = f"{reason}, and {unsafe}"
            fallback = Fallback(call, self._mover, reason, self._warned)
            who, runner = "fallback", self._watching(op, fallback)
        self.counts[who][name] += 1
        self.counts["reasons"][f"{name}: {reason}"] += 1
        return runner

    def _watching(self, op: Op, decision: Decision | StockDecision | Fallback) -> Runner:
        """The decision, made to keep views and their bases in step."""
        if signature(op).is_view:
            return _views.tracking(op, decision, decision.is_copy, self._mover)
        if not (written := decision.written):
            return decision

        def write(args: Args, kwargs: Kwargs, pieces: Args, named: Kwargs, /) -> Any:
            result = decision(args, kwargs, pieces, named)
            if _views.FAMILIES:
                tensors = dict(slots(signature(op).bind(args, kwargs), Tensor))
                _views.after_write(tensors[name] for name in written)
            return result

        return write


def _depends_on_data(call: Call) -> bool:
    if call.signature.stem == "index":
        indices = (tensor for name, tensor in call.tensors.items() if name.startswith("indices"))
        return any(index.dtype in (torch.bool, torch.uint8) for index in indices)
    return torch.Tag.dynamic_output_shape in call.op.tags


def _suits_handler(call: Call) -> bool:
    """DTensor's handlers serve for symbolic sizes, and for an `as_strided` that permutes dims."""
    if call.signature.stem != "as_strided":
        return any(not isinstance(n, int) for spec in call.inputs.values() for n in spec.shape)
    return dispatch.permutes(call.tensors["self"], call.arguments)


def _reason(error: Exception) -> str:
    if isinstance(error, Inexpressible):
        return str(error)
    if "unknown op" in str(error) or "has no rule" in str(error):
        return "the engine has no rule"
    return f"the engine refuses it ({error})"


@functools.cache
def _is_elementwise(op: Op) -> bool:
    stem = signature(op).stem
    is_step = stem.startswith(("_foreach_", "_fused_")) and stem.endswith("_")
    return is_step or stem == "npu_apply_adam_w" or torch.Tag.pointwise in op.tags


_installed: list[Plugin] = []


def install() -> None:
    """Makes DTensor take its decisions from the engine. Call it on every rank."""
    if not _installed:
        _installed.append(Plugin())
        _installed[0].start()


def uninstall() -> None:
    """Gives DTensor its own decisions back. It does nothing if the plug-in is not installed."""
    if _installed:
        _installed.pop().stop()


def decisions() -> dict[str, Counter[str]]:
    """By op, how many different calls since `install` the "engine" has decided, how many it has
    left to "dtensor", and how many took the "fallback". "reasons" counts the last two kinds by op
    and reason."""
    counts = _installed[0].counts if _installed else {}
    return {who: Counter(counts.get(who, ())) for who in _COUNTS}


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Gives DTensor its own decisions back for a while. The plug-in keeps what it has decided."""
    plugins = list(_installed)
    uninstall()
    try:
        yield
    finally:
        for plugin in plugins:
            _installed.append(plugin)
            plugin.start()
