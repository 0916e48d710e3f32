"""Makes a tensor that Python reads as a number hold its true value.

DTensor's `item()`, on which `bool()`, `int()` and `float()` rest, reads the rank's own piece. Often
one rank alone calls it, so a result is reduced by the op that makes it, which every rank runs.
"""

from collections.abc import Sequence

from torch.distributed.tensor import DTensor, Replicate, Shard

from shardwise.torch._call import Call
from shardwise.torch._hooks.specs import Placements, Spec
from shardwise.torch._layouts import Layout, settled
from shardwise.torch._values import Json


def settle_numbers(
    call: Call, layouts: list[Layout | None], answer: Json, is_copy: bool
) -> set[int]:
    """Makes the layouts of the engine's results readable, and returns which those are."""
    numbers = set()
    for index, shape in enumerate(answer["output_shapes"]):
        layout = layouts[index]
        if layout is not None and _may_be_read(call, shape, is_copy):
            layouts[index] = settled(layout) if _splits_a_unit_dim(call) else ["R"] * len(layout)
            numbers.add(index)
    return numbers


def readable(call: Call, spec: Spec, is_copy: bool) -> Placements:
    """Where a result of DTensor's own decision must go."""
    if not _may_be_read(call, spec.shape, is_copy):
        return spec.placements
    return without_partials(spec) if _splits_a_unit_dim(call) else (Replicate(),) * spec.mesh.ndim


def format_number(tensor: DTensor, style: str) -> str:
    """DTensor's `__format__`, which by itself refuses any style, as in f"{loss:.3f}"."""
    if style and tensor.dim() == 0:
        return format(tensor.detach().item(), style)
    return object.__format__(tensor, style)


def without_partials(spec: Spec) -> Placements:
    return tuple(Replicate() if p.is_partial() else p for p in spec.placements)


def _may_be_read(call: Call, shape: Sequence[int], is_copy: bool) -> bool:
    # What is written and a true view keep their storage. A foreach op would need a collective for
    # each tensor, where the op that stacks its results needs one.
    op = call.signature
    stays = op.written or (op.is_view and not is_copy) or op.stem.startswith("_foreach_")
    return not stays and all(map(_is_one, shape))


def _splits_a_unit_dim(call: Call) -> bool:
    """Whether an input of one element is on one rank alone, as a split bias. Results stay there."""
    return any(
        isinstance(p, Shard) and _is_one(spec.shape[p.dim])
        for spec in call.inputs.values()
        for p in spec.placements
    )


def _is_one(size: object) -> bool:
    return isinstance(size, int) and size == 1  # Comparing a symbolic size would add a guard.
