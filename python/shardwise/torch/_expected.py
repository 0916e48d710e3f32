"""Asks DTensor where it would place a call's results.

Its search over several axes can take minutes, so it is asked about one axis at a time. The axes
bear on each other only where something is sent, and then two are still quick enough together.
"""

from collections.abc import Sequence

from torch.distributed.tensor import Placement, Shard

from shardwise.torch._call import Call
from shardwise.torch._hooks import dispatch, specs
from shardwise.torch._hooks.specs import Placements
from shardwise.torch._layouts import dim_of, encode_placement, layout_of
from shardwise.torch._notes import placements_without
from shardwise.torch._values import Inexpressible, with_slots

_MOST_INPUTS_WITHOUT_RULE = 2  # With more, DTensor may search for many seconds.

# For each axis, each result's placement. It is None where the engine has no such placement, and
# the list is empty where DTensor would fail.
Expected = dict[int, list[str | None]]


def dtensors_results(call: Call, axes: Sequence[int], sends: bool) -> Expected:
    """`sends` says whether the engine's own choice does."""
    has_rule = dispatch.has_rule(call.op)
    if not has_rule and len(call.inputs) > _MOST_INPUTS_WITHOUT_RULE:
        return {axis: [] for axis in axes}
    placed = {name: _as_dtensor_has_it(call, name) for name in call.inputs}
    used = sorted({a for own in placed.values() for a, p in enumerate(own) if not p.is_replicate()})
    is_strided = any(isinstance(p, specs.StridedShard) for own in placed.values() for p in own)
    is_quick = has_rule and len(used) == 2 and not is_strided
    together = _ask(call, placed, used) if sends and is_quick else {}
    expected = {}
    for axis in axes:
        expected[axis] = together.get(axis) or _ask(call, placed, [axis])[axis]
    return expected


def _as_dtensor_has_it(call: Call, name: str) -> Placements:
    """Without the splits that it would have given up, and without turns."""
    spec = call.inputs[name]
    pairs = zip(layout_of(spec), spec.placements, strict=True)
    plain = tuple(Shard(dim_of(text) or 0) if text.endswith("]") else own for text, own in pairs)
    return placements_without(plain, call.kept[name])


def _ask(call: Call, placed: dict[str, Placements], axes: Sequence[int]) -> Expected:
    mesh = dispatch.mesh_to_ask_on(call.mesh.device_type, tuple(map(call.mesh.size, axes)))
    inputs = {}
    for name, spec in call.inputs.items():
        placements = tuple(placed[name][axis] for axis in axes)
        dtype = specs.dtype_of(spec)
        inputs[name] = specs.make_spec(mesh, placements, spec.shape, spec.stride, dtype)
    try:
        results = dispatch.results_of(
            dispatch.propagate(call.op, with_slots(call.arguments, inputs))
        )
    except Exception:
        results = []
    return {
        axis: [None if spec is None else _text(spec.placements[index]) for spec in results]
        for index, axis in enumerate(axes)
    }


def _text(placement: Placement) -> str | None:
    if isinstance(placement, specs.MaskPartial):
        return "P(sum)"
    try:
        return encode_placement(placement)
    except Inexpressible:
        return None
