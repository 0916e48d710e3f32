"""What the plug-in knows of a tensor beyond its spec.

A note hangs on a spec object that is made for it, and is kept beside that object rather than in it,
so that nothing of the plug-in's is pickled, compared or traced with a DTensor.
"""

import weakref
from typing import NamedTuple, Protocol

from torch.distributed.tensor import Replicate, Shard

from shardwise.torch._hooks.specs import Placements, Spec, twin_of

# The axes whose split the tensor has kept where DTensor alone would have moved it, each with the
# dim that it would then split, or None for a replica.
Kept = tuple[tuple[int, int | None], ...]


def placements_without(placements: Placements, kept: Kept) -> Placements:
    """The placements as DTensor alone would have them."""
    moved = {axis: Replicate() if dim is None else Shard(dim) for axis, dim in kept}
    return tuple(moved.get(axis, own) for axis, own in enumerate(placements))


class Copy(Protocol):
    """The views that one call made from a resharded copy of their base."""

    def refresh(self) -> None: ...

    def write_back(self, index: int) -> None: ...


class Note(NamedTuple):
    plain: Spec  # An equal spec without the note, which a cache may keep.
    kept: Kept = ()
    copy: Copy | None = None  # If the tensor is one of those views, or a view of one,
    which: int = 0  # and which.


NOTES: dict[int, Note] = {}  # By the id of the spec.


def noted(note: Note) -> Spec:
    if not note.kept and note.copy is None:
        return note.plain
    spec = twin_of(note.plain)
    NOTES[id(spec)] = note
    weakref.finalize(spec, NOTES.pop, id(spec), None)
    return spec


def note_of(spec: Spec) -> Note:
    return NOTES.get(id(spec)) or Note(spec)


def plain(spec: Spec) -> Spec:
    note = NOTES.get(id(spec))
    return spec if note is None else note.plain
