"""Keeps a view that had to be made from a resharded copy in step with its base.

A write to the view is passed on to the base at once. A write to the base, or to another of its
views, only marks the copy as stale, and it is made again when it is next read. So each collective
belongs to an op that all ranks run, and none hangs on which tensors a rank happens to keep alive.
"""

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from shardwise.torch import _notes, _scalars, _strides
from shardwise.torch._call import Args, Kwargs, Runner
from shardwise.torch._hooks import dispatch, specs
from shardwise.torch._hooks.ops import Op
from shardwise.torch._hooks.specs import Spec
from shardwise.torch._kernels import copy_
from shardwise.torch._moves import Mover, replicated
from shardwise.torch._values import as_list


class _Family:
    """A tensor and all its views, which as DTensors have one storage, though it holds no data."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.storage = storage  # Keeps its id from coming again.
        self.writes = 0


# Those that have a copy among them, by the id of the storage.
FAMILIES: weakref.WeakValueDictionary[int, _Family] = weakref.WeakValueDictionary()


def _family_of(tensor: Tensor) -> _Family:
    storage = tensor.untyped_storage()
    return FAMILIES.setdefault(id(storage), _Family(storage))


class _Copy:
    """The views that one call made. It holds pieces and specs, and so nothing of autograd's."""

    def __init__(
        self, op: Op, args: Args, kwargs: Kwargs, run: Runner, views: list[DTensor], mover: Mover
    ) -> None:
        self._op, self._others, self._kwargs = op, args[1:], kwargs
        self._run, self._mover = run, mover
        self._base, self._base_spec = specs.piece_of(args[0]), specs.spec_of(args[0])
        self._views = [(specs.piece_of(view), specs.spec_of(view)) for view in views]
        self._family = _family_of(args[0])
        self._seen = self._family.writes

    def refresh(self) -> None:
        if self._seen == self._family.writes:
            return
        refresh(self._base_spec)
        with torch.no_grad():
            base = specs.wrap(self._base.detach(), _notes.plain(self._base_spec))
            pieces = (specs.piece_of(base), *self._others)
            made = self._run((base, *self._others), self._kwargs, pieces, self._kwargs)
            for (piece, _), view in zip(self._views, as_list(made), strict=True):
                _overwrite(piece, specs.piece_of(view))
        self._seen = self._family.writes

    def write_back(self, index: int) -> None:
        """It gathers the view, and never the base."""
        piece, spec = self._views[index]
        base = _notes.plain(self._base_spec)
        whole = replicated(base)
        values, view = self._blank_with_view(specs.dtype_of(base), index)
        copy_(view, self._mover.whole(piece, spec))
        update = self._mover.move(values, whole, base)
        if view.dtype == values.dtype:  # A view as another dtype covers its base.
            mask, view = self._blank_with_view(torch.bool, index)
            view.fill_(True)
            own = specs.with_placements(base, _scalars.without_partials(base))
            masks = (specs.with_dtype(spec, torch.bool) for spec in (whole, own))
            update = torch.where(self._mover.move(mask, *masks), update, self._base)
        copy_(self._base, update)
        self._seen = self._family.writes
        _write_back(self._base_spec)

    def _blank_with_view(self, dtype: torch.dtype, index: int) -> tuple[Tensor, Tensor]:
        spec = self._base_spec
        blank = _strides.in_order(self._base.new_zeros(spec.shape, dtype=dtype), spec.stride)
        return blank, as_list(self._op(blank, *self._others, **self._kwargs))[index]


def _overwrite(piece: Tensor, new: Tensor) -> None:
    for dim, stride in enumerate(piece.stride()):
        if stride == 0 and piece.size(dim) > 1:  # Expanded.
            piece, new = piece.narrow(dim, 0, 1), new.narrow(dim, 0, 1)
    copy_(piece, new)


def tracking(op: Op, run: Runner, is_copy: bool, mover: Mover) -> Runner:
    """The runner of a view op, made to note its results that rest on a copy."""

    def run_view(args: Args, kwargs: Kwargs, pieces: Args, named: Kwargs, /) -> Any:
        made = run(args, kwargs, pieces, named)
        base = _notes.NOTES.get(id(specs.spec_of(args[0])))
        if is_copy:
            copy = _Copy(op, args, kwargs, run, as_list(made), mover)
            for index, view in enumerate(as_list(made)):
                _note(view, copy, index)
        elif base is not None and base.copy is not None:
            for view in as_list(made):
                _note(view, base.copy, base.which)
        return made

    return run_view


def _note(view: DTensor, copy: _notes.Copy, which: int) -> None:
    note = _notes.note_of(specs.spec_of(view))._replace(copy=copy, which=which)
    specs.rebind(view, specs.piece_of(view), _notes.noted(note))


@dispatch.never_compiled
def refresh(spec: Spec) -> None:
    """Brings the piece of a tensor with this spec up to date."""
    if (note := _notes.NOTES.get(id(spec))) is not None and note.copy is not None:
        note.copy.refresh()


def after_write(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        if isinstance(tensor, DTensor):
            if (family := FAMILIES.get(id(tensor.untyped_storage()))) is not None:
                family.writes += 1
            _write_back(specs.spec_of(tensor))


def _write_back(spec: Spec) -> None:
    if (note := _notes.note_of(spec)).copy is not None:
        note.copy.write_back(note.which)
