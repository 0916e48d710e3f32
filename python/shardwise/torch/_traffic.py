"""Lists the collectives of a block of code, so that a hidden gather is found."""

import contextlib
import inspect
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from shardwise.torch._hooks import dispatch, tracing
from shardwise.torch._hooks.groups import group_in
from shardwise.torch._hooks.ops import Op, signature
from shardwise.torch._plugin import Plugin

_LIBRARIES = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(__file__) + os.sep,
    contextlib.__file__,
)
_NAMESPACES = ("c10d", "_c10d_functional", "_dtensor")
# By a part of an op's name, in the order to try them.
_KINDS = {
    "reducescatter": "reduce_scatter",
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    **{kind: kind for kind in ("broadcast", "scatter", "gather", "reduce", "send")},
}


class Collective(NamedTuple):
    """The calls of one kind that one op made at one line."""

    bytes: int  # What this rank sent in all of them.
    calls: int
    kind: str
    op: str  # The op on DTensors, or "redistribute"; empty for a collective that is called as such.
    source: str  # "file:line". In a backward pass, that of the forward op, with " (backward)".


class Collectives(list[Collective]):
    """Dearest first. It prints as a table."""

    @property
    def bytes(self) -> int:
        return sum(entry.bytes for entry in self)

    def __str__(self) -> str:
        rows = [("bytes", "calls", "collective", "op", "source")]
        rows += [(f"{e.bytes:,}", str(e.calls), e.kind, e.op, e.source) for e in self]
        w = [max(len(row[column]) for row in rows) for column in range(4)]
        return "\n".join(
            f"{a:>{w[0]}}  {b:>{w[1]}}  {c:<{w[2]}}  {d:<{w[3]}}  {e}" for a, b, c, d, e in rows
        )


@contextlib.contextmanager
def collectives() -> Iterator[Collectives]:
    """Gives a list, which when the block ends holds the collectives that this rank ran in it."""
    found, listener = Collectives(), _Listener()
    try:
        with listener:
            yield found
    finally:
        found += [Collective(math.ceil(n), listener.calls[k], *k) for k, n in listener.sent.items()]
        found.sort(key=lambda entry: -entry.bytes)


class _Listener(tracing.TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.sent: dict[tuple[str, str, str], float] = {}
        self.calls: Counter[tuple[str, str, str]] = Counter()
        self._lines: dict[int, str] = {}  # Where each of autograd's nodes was made.

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Or compiled code would run uncompiled here.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not tracing.is_in_backward() and tracing.newest_node() not in self._lines:
            self._lines[tracing.newest_node()] = _users_line()
        if any(issubclass(kind, DTensor) for kind in types):
            return NotImplemented  # It runs first, and its ops on pieces come here.
        if isinstance(op, Op) and op.namespace in _NAMESPACES:
            self._note(op, signature(op).bind(args, kwargs or {}))
        return op(*args, **(kwargs or {}))

    def _note(self, op: Op, arguments: Mapping[str, Any]) -> None:
        letters = signature(op).stem.replace("_", "")
        if kind := next((kind for part, kind in _KINDS.items() if part in letters), None):
            node = tracing.running_node()
            line = _users_line() if node is None else self._lines.get(node) or _users_line()
            key = (kind, _cause(), line if node is None else f"{line} (backward)")
            self.sent[key] = self.sent.get(key, 0) + _sent(kind, arguments)
            self.calls[key] += 1


def _sent(kind: str, arguments: Mapping[str, Any]) -> float:
    """By the engine's formulas, which are those of a ring."""
    group = group_in(arguments.get("process_group", arguments.get("group_name")))
    inputs = [v for name, v in arguments.items() if name.startswith(("input", "tensor"))][:1]
    tensors = [leaf for leaf in tracing.tree_leaves(inputs) if isinstance(leaf, Tensor)]
    size, ranks = sum(tensor.nbytes for tensor in tensors), group.size()
    if kind == "all_to_all":
        shares = arguments.get("input_split_sizes") or [tensor.nbytes for tensor in tensors]
        shares = shares if len(shares) == ranks else [1] * ranks
        return float(size * (sum(shares) - shares[group.rank()]) / max(sum(shares), 1))
    others = (ranks - 1) / ranks
    factors = {"all_gather": ranks - 1, "all_reduce": 2 * others}
    return size * (factors | {"reduce_scatter": others, "scatter": others}).get(kind, 1)


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _users_line() -> str:
    for frame in _frames():
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return "?"


def _cause() -> str:
    """The outermost op on DTensors that is running."""
    cause = ""
    for frame in _frames():
        if frame.f_code is Plugin.run.__code__:
            cause = signature(frame.f_locals["op"]).name
        else:
            cause = dispatch.doing(frame) or cause
    return cause
