"""A call on DTensors: its pieces and its key for each run, and its specs for a decision."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from shardwise.torch import _notes
from shardwise.torch._hooks import dispatch
from shardwise.torch._hooks.ops import Op, signature
from shardwise.torch._hooks.specs import Spec, piece_of, spec_of
from shardwise.torch._notes import NOTES
from shardwise.torch._routing import Ragged, Routing
from shardwise.torch._values import slots, with_slots

Args = Sequence[Any]
Kwargs = Mapping[str, Any]

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Runner(Protocol):
    """Runs a call that has been decided, given its arguments with DTensors and with pieces."""

    def __call__(self, args: Args, kwargs: Kwargs, pieces: Args, named: Kwargs, /) -> Any: ...


def unwrap(values: Iterable[Any], key: list[Any], floats: list[float]) -> list[Any]:
    """The values with a piece for each DTensor, and that piece up to date.

    All that a decision may rest on is added to `key`, but for the values of the `floats`. A key
    with a symbolic value has no hash.
    """
    pieces = []
    for value in values:
        kind = type(value)
        if kind is DTensor:
            spec = spec_of(value)
            if (note := NOTES.get(id(spec))) is None:
                key.append(spec)
            else:
                key += note.plain, note.kept
                if note.copy is not None:
                    note.copy.refresh()
            value = piece_of(value)
        elif kind is int or value is None:
            key.append(value)
        elif kind is float:
            key.append(float)
            floats.append(value)
        elif kind is list or kind is tuple:
            key.append((list, len(value)))
            value = unwrap(value, key, floats)
        elif isinstance(value, Tensor):
            key.append((value.shape, value.stride(), value.dtype, dispatch.replicates_implicitly()))
        elif kind is torch.Generator:
            key.append(kind)
        else:
            key.append([] if isinstance(value, _SYMBOLIC) else (kind, value))
        pieces.append(value)
    return pieces


class Call:
    """`arguments` are by name, with a spec for each tensor; `inputs` are those specs by slot.
    With a `routing`, its decision may have ragged pieces."""

    def __init__(self, op: Op, args: Args, kwargs: Kwargs, routing: Routing | None = None) -> None:
        self.op, self.signature, self.routing = op, signature(op), routing
        self.mesh, given = dispatch.specs_in(op, args, kwargs)
        notes = {name: _notes.note_of(spec) for name, spec in slots(given, Spec)}
        self.inputs = {name: note.plain for name, note in notes.items()}
        self.kept = {name: note.kept for name, note in notes.items()}
        self.arguments = with_slots(given, self.inputs)
        self.tensors: dict[str, Tensor] = dict(slots(self.signature.bind(args, kwargs), Tensor))
        self.device = next(t.device for t in self.tensors.values() if isinstance(t, DTensor))
        self.is_member = self.mesh.get_coordinate() is not None
        self.written = [n for n in self.inputs if n.partition("[")[0] in self.signature.written]

    def ragged_inputs(self) -> list[str]:
        return [n for n, spec in self.inputs.items() if Ragged in map(type, spec.placements)]
