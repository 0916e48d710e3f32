"""Puts a call to the engine, and keeps its results where a program for DTensor expects them.

The strategy that is cheapest for one op may cost the next ones more, and may leave a reduction
pending for code that reads the piece. So wherever the engine's first answer sends anything or
leaves anything pending, DTensor is asked where its own results would lie, and the engine is asked
again for the cheapest way there. Later ops then start as they would have, and each sends no more.

The one exception is a split that DTensor would give up and the engine keeps for little or nothing.
That axis is noted as *kept*, and DTensor is from then on asked as if it had moved the tensor.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

import shardwise
from shardwise.torch import _scalars
from shardwise.torch._call import Call
from shardwise.torch._expected import dtensors_results
from shardwise.torch._hooks import specs
from shardwise.torch._hooks.specs import Spec
from shardwise.torch._layouts import (
    Layout,
    describe,
    dim_of,
    is_pending,
    layout_of,
    position_in,
    settled,
    spec_with,
    splits_evenly,
)
from shardwise.torch._moves import OPTIONS, ROUTED_OPTIONS
from shardwise.torch._notes import Kept
from shardwise.torch._random import draws
from shardwise.torch._routing import Routing, is_ragged
from shardwise.torch._strides import without_data
from shardwise.torch._values import Inexpressible, Json, encode, name_of, slots, with_slots

# The rewrites after which a view is still a view of the piece.
_VIEWING_REWRITES = (None, "name_squeezed_dims")
# The engine gives their statistics as the CPU does, unless it is told of another device's.
_NORMS = ("native_layer_norm", "native_batch_norm", "_native_batch_norm", "_batch_norm")

Layouts = list[Layout | None]


class Choice(NamedTuple):
    described: Json  # The call's arguments.
    answer: Json
    kept: list[Kept]  # For each result.


def choose(call: Call) -> Choice:
    """It raises `Inexpressible` or `shardwise.Error` for a call that the engine cannot take."""
    described = _described(call)
    if call.routing is not None:
        answer = _choose_routed(call, _Question(call, described))
        return Choice(described, answer, [()] * len(answer["outputs"]))
    if draws(call.op, call.arguments) and (drawn := _draw_in_groups(call, described)):
        kept = next(iter(call.kept.values()))
        return Choice(described, drawn, [kept] * len(drawn["outputs"]))
    question = _Question(call, described)
    if (model := _model_layout(call, described)) is not None:
        return Choice(described, question.ask([model]), [call.kept["self"]])
    own = question.ask(None)
    if call.signature.written:
        return Choice(described, own, [()] * len(own["outputs"]))
    return Choice(described, *_follow_dtensor(call, question, own))


def foresee_routed(call: Call) -> Json:
    """The answer that a call will get once its routing is read, but for the rank's program."""
    return _choose_routed(call, _Question(call, _described(call), with_program=False))


def _described(call: Call) -> Json:
    if any(spec.mesh != call.mesh for spec in call.inputs.values()):
        raise Inexpressible("its tensors lie on several meshes")
    return {
        name: None if name == "generator" else encode(value, describe, Spec)
        for name, value in call.arguments.items()
    }


def _choose_routed(call: Call, question: "_Question") -> Json:
    """DTensor cannot be asked about ragged rows. It would have had them whole, so no reduction over
    them stays pending, but for the gradient of the experts' weights."""
    own = question.ask(None)
    if call.signature.written:
        return own
    wanted: Layouts = [layout and list(layout) for layout in own["outputs"]]
    _scalars.settle_numbers(call, wanted, own, copies(own))
    multiplies = call.signature.stem == "_grouped_mm"
    for name in call.ragged_inputs():
        for axis, placement in enumerate(layout_of(call.inputs[name])):
            for layout in filter(None, wanted):
                if not is_ragged(placement):
                    continue
                # It is no dearer to send rows back to their tokens than to split their columns.
                if "moe_" in call.signature.stem and layout[axis] == "S(1)":
                    layout[:] = _with_placement(layout, axis, "S(0)")
                if not is_pending(layout[axis]):
                    continue
                if not multiplies:
                    layout[axis] = "R"
                elif "experts" in placement:  # Or each rank would have a term for every expert.
                    layout[:] = _with_placement(layout, axis, "S(0)")
    return own if wanted == own["outputs"] else question.ask(wanted)


def copies(answer: Json) -> bool:
    """Whether the results of a view op are made from a copy. It is alike on all ranks."""
    moves = answer["reshards"] or answer.get("collectives")
    return bool(moves) or answer.get("rewrite") not in _VIEWING_REWRITES


class _Question:
    def __init__(self, call: Call, described: Json, with_program: bool = True) -> None:
        self._mesh, stem = call.mesh, call.signature.stem
        self._options = OPTIONS if call.routing is None else ROUTED_OPTIONS
        if with_program:
            self._options = self._options | {"rank": position_in(call.mesh), "with_reshards": True}
        self._description: Json = {
            "op": call.signature.name,
            "mesh": call.mesh.shape if call.routing is None else call.routing.on(call.mesh.shape),
            "args": described,
        }
        if call.device.type != "cpu" and stem.startswith(_NORMS) and "backward" not in stem:
            self._description["outputs"] = [
                None if t is None else {"shape": list(t.shape), "dtype": name_of(t.dtype)}
                for t in without_data(call)
            ]

    def ask(self, to: Layouts | None) -> Json:
        answer = self._solve(to)
        layouts = list(answer["outputs"])
        for index, shape in enumerate(answer["output_shapes"]):
            try:
                if shape is not None:
                    spec_with(layouts[index], self._mesh, shape, shape, torch.float32, Routing())
            except Inexpressible:
                layouts[index] = [_plainly(placement) for placement in layouts[index]]
        return answer if layouts == answer["outputs"] else self._solve(layouts)

    def _solve(self, to: Layouts | None) -> Json:
        description = self._description | ({} if to is None else {"to": to})
        return shardwise.solve(description, strict=True, **self._options)


def _plainly(placement: str) -> str:
    dim = dim_of(placement)
    return placement if dim is None or is_ragged(placement) else f"S({dim})"


def _draw_in_groups(call: Call, described: Json) -> Json | None:
    """The engine draws by a piece's offsets, which a strided piece lacks. But for random numbers
    any place that no other piece has will do, as that of the plain piece of the same size."""
    tensor, *others = (value for _, value in slots(described, dict))
    layout = tensor["placements"]
    if "/" not in str(layout) or any(other != tensor for other in others):
        return None
    if not splits_evenly(tensor["shape"], layout, call.mesh.shape):
        return None
    plain = tensor | {"placements": [_plainly(placement) for placement in layout]}
    answer = _Question(call, with_slots(described, dict.fromkeys(call.inputs, plain))).ask(None)
    if answer["reshards"] or any(made != plain["placements"] for made in answer["outputs"]):
        return None
    return answer | {"outputs": [layout] * len(answer["outputs"])}


def _model_layout(call: Call, described: Json) -> Layout | None:
    """A tensor that is made after another is split like it, as optimizers and autograd expect."""
    stem, model = call.signature.stem, described.get("self")
    if call.signature.written or not isinstance(model, dict):
        return None
    if stem.endswith("_like") or (stem.startswith("new_") and described["size"] == model["shape"]):
        return settled(model["placements"])
    return None


def _follow_dtensor(call: Call, question: _Question, own: Json) -> tuple[Json, list[Kept]]:
    """The answer whose results lie as DTensor's would but for the kept axes, and those axes."""
    keeping: Layouts = [layout and list(layout) for layout in own["outputs"]]
    numbers = _scalars.settle_numbers(call, keeping, own, copies(own))
    following = list(keeping)
    kept: list[Kept] = [()] * len(keeping)
    open_results = [i for i, layout in enumerate(keeping) if layout and i not in numbers]
    doubts = _axes_in_doubt(call, own) if open_results else []
    for axis, theirs in dtensors_results(call, doubts, bool(own["cost"]["bytes"])).items():
        for index in open_results if len(theirs) == len(keeping) else ():
            ours, their = own["outputs"][index][axis], theirs[index]
            if their is None or not _must_follow(ours, their):
                continue
            following[index] = _with_placement(following[index] or [], axis, their)
            dim = dim_of(ours)
            if dim is not None and own["output_shapes"][index][dim] > 1:
                kept[index] += ((axis, dim_of(their)),)
            else:
                keeping[index] = _with_placement(keeping[index] or [], axis, their)
    answer = own if keeping == own["outputs"] else question.ask(keeping)
    if any(kept) and answer["cost"]["bytes"]:
        followed = question.ask(following)
        if not _is_worth_keeping(call, answer, followed, kept):
            return followed, [()] * len(kept)
    return answer, kept


def _is_worth_keeping(call: Call, answer: Json, followed: Json, kept: list[Kept]) -> bool:
    """A later op may need DTensor's move after all, so keeping must be cheap beside it."""
    if 2 * answer["cost"]["bytes"] > followed["cost"]["bytes"]:
        return False
    sent = [r["tensor"] for r in answer["reshards"] if any(step["bytes"] for step in r["steps"])]
    if any(dim is not None for axes in kept for _, dim in axes):
        return not sent  # Or it is only another choice of which input to move.
    sizes = {n: math.prod(s.shape) * specs.dtype_of(s).itemsize for n, s in call.inputs.items()}
    return all(sizes.get(name) != max(sizes.values()) for name in sent)


def _must_follow(ours: str, theirs: str) -> bool:
    # From a replica or a split, any later op is as near as from a pending reduction.
    return not is_pending(theirs) and (is_pending(ours) or dim_of(ours) != dim_of(theirs))


def _with_placement(layout: Sequence[str], axis: int, placement: str) -> Layout:
    """The axes on the dims that it leaves and joins go back to splitting from left to right."""
    dims = {dim_of(layout[axis]), dim_of(placement)}
    changed = [_plainly(other) if dim_of(other) in dims else other for other in layout]
    changed[axis] = _plainly(placement)
    return changed


def _axes_in_doubt(call: Call, answer: Json) -> list[int]:
    steps = [step for reshard in answer["reshards"] for step in reshard["steps"]]
    axes = {
        a for step in steps + answer.get("collectives", []) if step["bytes"] for a in step["axes"]
    }
    for layout in filter(None, answer["outputs"]):
        axes.update(axis for axis, placement in enumerate(layout) if is_pending(placement))
        if "rewrite" in answer:
            axes.update(axis for axis, placement in enumerate(layout) if placement != "R")
    return sorted(axes.union(axis for kept in call.kept.values() for axis, _ in kept))
