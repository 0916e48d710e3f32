"""Resharding one tensor by the engine's program."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

import shardwise
from shardwise.torch import _notes, _wire
from shardwise.torch._hooks import dispatch, specs, versions
from shardwise.torch._hooks.specs import Placements, Spec
from shardwise.torch._hooks.tracing import without_modes
from shardwise.torch._layouts import describe, layout_of, position_in
from shardwise.torch._program import Program
from shardwise.torch._routing import Ragged, Routing, joined
from shardwise.torch._strides import in_order_of
from shardwise.torch._values import Inexpressible, Json

Move = Callable[[Tensor], Tensor]

# DTensor is held to bytes, and the default objective would trade some for fewer steps. Ragged
# pieces are for a call whose routing can be read.
OPTIONS: Json = {"features": ["collectives", "strided"], "objective": "bytes"}
ROUTED_OPTIONS: Json = OPTIONS | {"features": "all"}


def move_of(answer: Json, mesh: DeviceMesh) -> Move:
    """What runs an answer of `reshard` for this rank. Its result is contiguous."""
    program = Program(answer["local"], mesh)

    def move(piece: Tensor) -> Tensor:
        moved: Tensor = program({"tensor": piece})[0]
        return moved

    return move


def ask_reshard(
    tensor: Json, to: Sequence[str], mesh: DeviceMesh, routing: Routing | None = None
) -> Json:
    described = mesh.shape if routing is None else routing.on(mesh.shape)
    description = {"mesh": described, "tensor": tensor, "to": to}
    return shardwise.reshard(description, rank=position_in(mesh), **OPTIONS)


class Mover:
    """Reshards pieces, and remembers how. What the engine cannot express goes to DTensor."""

    def __init__(self) -> None:
        self._moves: dict[tuple[Spec, Spec], Move | None] = {}

    def clear(self) -> None:
        self._moves.clear()

    def move(self, piece: Tensor, source: Spec, target: Spec) -> Tensor:
        source = _notes.plain(source)
        move = self._recall(source, target)
        return move(piece) if move else dispatch.redistribute(piece, source, target)

    def whole(self, piece: Tensor, spec: Spec) -> Tensor:
        """It is the piece itself if that is whole."""
        return self.move(piece, spec, replicated(spec))

    def moved(self, tensor: DTensor, placements: Placements) -> DTensor:
        """`redistribute` for use inside an op, where autograd is to see nothing."""
        source = specs.spec_of(tensor)
        if placements == source.placements:
            return tensor
        target = specs.with_placements(source, placements)
        piece = self.move(specs.piece_of(tensor), source, target)
        return specs.wrap(in_order_of(target, piece), target)

    @dispatch.never_compiled
    def redistribute(self, piece: Tensor, source: Spec, target: Spec, **options: Any) -> Tensor:
        """Takes the place of DTensor's function."""
        source, target = _notes.plain(source), _notes.plain(target)
        if (meant := versions.meant_placements(target, options)) != target.placements:
            target = specs.with_placements(target, meant)
        move = None if _suits_dtensor(source, target) else self._recall(source, target)
        return move(piece) if move else dispatch.redistribute(piece, source, target, **options)

    def redistribute_operand(self, piece: Tensor, source: Spec, target: Spec) -> Tensor:
        return in_order_of(source, self.redistribute(piece, source, target))

    def _recall(self, source: Spec, target: Spec) -> Move | None:
        try:
            return self._moves[source, target]
        except TypeError:  # Symbolic sizes have no hash.
            return None
        except KeyError:
            with without_modes():
                if _is_ragged(source, target):  # It serves one routing, and so is not kept.
                    return _plan_ragged(source, target)
                self._moves[source, target] = move = _plan(source, target)
            return move


def replicated(spec: Spec) -> Spec:
    placements = (Replicate(),) * spec.mesh.ndim
    return specs.make_spec(spec.mesh, placements, spec.shape, spec.stride, specs.dtype_of(spec))


def _plan(source: Spec, target: Spec) -> Move | None:
    if source.mesh != target.mesh or source.mesh.get_coordinate() is None:
        return None
    try:
        return move_of(ask_reshard(describe(source), layout_of(target), source.mesh), source.mesh)
    except (Inexpressible, shardwise.Error):
        return None


def _is_ragged(source: Spec, target: Spec) -> bool:
    return Ragged in map(type, (*source.placements, *target.placements))


def _plan_ragged(source: Spec, target: Spec) -> Move:
    """Rows that two routings cut have only the whole in common."""
    mesh = source.mesh
    if (routing := joined((*source.placements, *target.placements), mesh.size())) is None:
        whole = replicated(source)
        gather, cut = _plan_ragged(source, whole), _plan_ragged(whole, target)
        return lambda piece: cut(gather(piece))
    return move_of(ask_reshard(describe(source), layout_of(target), mesh, routing), mesh)


def _suits_dtensor(source: Spec, target: Spec) -> bool:
    """Whether DTensor's own way is as cheap and as right. It can also overlap with compute."""
    if _is_ragged(source, target):
        return False
    changes = [(a, b) for a, b in zip(source.placements, target.placements, strict=False) if a != b]
    # It divides a value among the ranks to make it a pending sum, and `to_local` shows that.
    if source.tensor_meta is None or any(new.is_partial() for _, new in changes):
        return True
    if len(changes) != 1 or specs.dtype_of(source) not in _wire.NATIVE:
        return False
    ((old, new),) = changes
    if type(old) is Partial and old.reduce_op in ("max", "min"):
        return False
    if any(isinstance(p, specs.StridedShard) for p in (*source.placements, *target.placements)):
        return False
    if isinstance(old, Shard):
        return new.is_replicate() and source.placements.count(old) == 1
    return new.is_replicate() or target.placements.count(new) == 1
