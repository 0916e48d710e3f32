"""Calls whose rows lie by a routing, as under expert parallelism.

Their programs depend on the data, so each run reads its routing and is then decided anew.
"""

import contextlib
import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate
from torch.utils.weak import WeakIdKeyDictionary

import shardwise
from shardwise.torch import _notes, _routing
from shardwise.torch._call import Args, Call, Kwargs, Runner, unwrap
from shardwise.torch._choice import foresee_routed
from shardwise.torch._hooks import dispatch, specs
from shardwise.torch._hooks.ops import Op
from shardwise.torch._hooks.specs import Spec
from shardwise.torch._hooks.tracing import is_fake, is_tracing, without_modes
from shardwise.torch._layouts import dim_of, layout_of, placed_as, spec_with
from shardwise.torch._moves import Mover, replicated
from shardwise.torch._routing import NoRouting, Ragged, Routing, has_ragged, joined
from shardwise.torch._strides import dense_strides
from shardwise.torch._values import Inexpressible, Json, with_slots

Decide = Callable[[Call], Runner]


def begins_routing(call: Call) -> bool:
    """Whether an op on plain pieces is best run by its routing, which takes real data."""
    if "moe_" not in call.signature.stem or not call.is_member or call.device.type == "meta":
        return False
    if is_tracing() or any(map(is_fake, call.tensors.values())):
        return False
    return has_ragged(_foreseen(call, Routing()).get("outputs", ()))


class Router:
    """`decide` gives the runner of a call that has its routing, or that is to have none."""

    def __init__(self, mover: Mover, decide: Decide) -> None:
        self._mover, self._decide = mover, decide
        # By a tensor's storage. Both passes read the rows that go to the experts, and those that
        # come back, and each is to travel once.
        self._sent: WeakIdKeyDictionary = WeakIdKeyDictionary()

    def run(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        call = Call(op, args, kwargs)
        for name in call.written:
            self._sent.pop(call.tensors[name].untyped_storage(), None)
        routing, changed = self._route(call)
        arguments = with_slots(call.signature.bind(args, kwargs), changed)
        args = [arguments[name] for name in call.signature.arguments[: len(args)]]
        kwargs = {name: arguments[name] for name in kwargs}
        with without_modes():
            runner = self._decide(Call(op, args, kwargs, routing))
        named = dict(zip(kwargs, unwrap(kwargs.values(), [], []), strict=True))
        return runner(args, kwargs, unwrap(args, [], []), named)

    def _route(self, call: Call) -> tuple[Routing | None, dict[str, DTensor]]:
        """The call's routing, if it has one; and the tensors that have moved on the way."""
        ranks = call.mesh.size()
        known = joined((p for spec in call.inputs.values() for p in spec.placements), ranks)
        if known is None:
            return self._under_one_routing(call)
        answer = _foreseen(call, known)
        by = answer.get("routed_by")
        if by is None or not has_ragged(answer["inputs"] + answer["outputs"]):
            return known, {}
        key, spec = call.tensors[by["argument"]], call.inputs[by["argument"]]
        moved = {}
        if isinstance(key, DTensor):
            moved[by["argument"]] = self._moved(key, replicated(spec))
            key = specs.piece_of(moved[by["argument"]])
        try:
            read = _routing.read(call.signature.name, by, key, call.mesh.shape, known)
        except NoRouting:
            return None, self._gathered(call, call.ragged_inputs()) | moved
        if not read.agrees_with(known, ranks):
            return read, self._gathered(call, call.ragged_inputs()) | moved
        routing = read | known
        return routing, moved | self._dispatched(call, answer, routing)

    def _under_one_routing(self, call: Call) -> tuple[Routing | None, dict[str, DTensor]]:
        """Only a tensor that is written must keep its own."""
        staying = [name for name in call.written if name in call.ragged_inputs()]
        others = [name for name in call.ragged_inputs() if name not in staying]
        own = (p for name in staying for p in call.inputs[name].placements)
        return joined(own, call.mesh.size()) if staying else None, self._gathered(call, others)

    def _gathered(self, call: Call, names: Sequence[str]) -> dict[str, DTensor]:
        moved = {}
        for name in names:
            tensor, spec = call.tensors[name], call.inputs[name]
            assert isinstance(tensor, DTensor)
            whole = tuple(Replicate() if type(p) is Ragged else p for p in spec.placements)
            moved[name] = self._moved(tensor, specs.with_placements(spec, whole))
        return moved

    def _moved(self, tensor: DTensor, target: Spec) -> DTensor:
        if tensor.placements != target.placements:
            dispatch.announce(specs.spec_of(tensor), target)
        return self._mover.moved(tensor, target.placements)

    def _dispatched(self, call: Call, answer: Json, routing: Routing) -> dict[str, DTensor]:
        """The ragged matrices that the answer moves, as it wants them."""
        moved = {}
        for reshard in answer["reshards"]:
            name, layout = reshard["tensor"], reshard["steps"][-1]["to"]
            if reshard["when"] != "before" or name not in call.ragged_inputs():
                continue
            tensor = call.tensors[name]
            assert isinstance(tensor, DTensor)
            if has_ragged([layout]) and _is_whole_matrix(tensor):
                with contextlib.suppress(Inexpressible):  # Then the decision moves it.
                    target = placed_as(call.inputs[name], layout, routing)
                    moved[name] = self._once(tensor, target, routing)
        return moved

    def _once(self, tensor: DTensor, target: Spec, routing: Routing) -> DTensor:
        """A matrix and its transpose share the copy."""
        source, piece = _notes.plain(specs.spec_of(tensor)), specs.piece_of(tensor)
        is_transposed = source.stride != dense_strides(source.shape)
        ends = [_transposed(s, routing) if is_transposed else s for s in (source, target)]
        copies: dict[Hashable, Tensor] = self._sent.setdefault(tensor.untyped_storage(), {})
        key = (*((end.shape, end.placements) for end in ends), piece.dtype, specs.version_of(piece))
        if key not in copies:
            dispatch.announce(source, target)
            copies.clear()
            copies[key] = self._mover.move(piece.t() if is_transposed else piece, *ends)
        return specs.wrap(copies[key].t() if is_transposed else copies[key], target)


def _foreseen(call: Call, routing: Routing) -> Json:
    """Empty if the engine cannot take the call, which whoever decides it then finds too."""
    call = copy.copy(call)
    call.routing = routing
    try:
        with without_modes():
            return foresee_routed(call)
    except (Inexpressible, shardwise.Error):
        return {}


def _is_whole_matrix(tensor: DTensor) -> bool:
    """Whether it has all the elements of its storage, and is no stale copy of another's."""
    if tensor.dim() != 2 or _notes.note_of(specs.spec_of(tensor)).copy is not None:
        return False
    is_dense = tensor.stride() in (dense_strides(tensor.shape, o) for o in ((0, 1), (1, 0)))
    return is_dense and tensor.untyped_storage().nbytes() == tensor.numel() * tensor.element_size()


def _transposed(spec: Spec, routing: Routing) -> Spec:
    layout = [
        text if (dim := dim_of(text)) is None else f"S({1 - dim}{text[3:]}"
        for text in layout_of(spec)
    ]
    shape = spec.shape[::-1]
    return spec_with(layout, spec.mesh, shape, dense_strides(shape), specs.dtype_of(spec), routing)
