"""Makes a tensor that Python reads as a number hold its true value.

DTensor's `item()`, on which `bool()`, `int()` and `float()` rest, reads the rank's own piece. Often
one rank alone calls it, so a result is reduced by the op that makes it, which every rank runs.
"""

from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.utils._pytree import tree_leaves

from shardwise.torch import _hooks
from shardwise.torch._hooks import Miss, Sharding, Spec, dtype_of
from shardwise.torch._program import as_list
from shardwise.torch._values import Layout, signature

_aten = torch.ops.aten


def reduce_results(miss: Miss, answer: object, copies_view: bool, is_rewritten: bool) -> object:
    """The call's results, if any must be reduced or gathered to be read; otherwise `answer`.

    `answer` is a decision, or the results themselves.
    """
    call = signature(miss.op)
    # What is written and a true view keep their storage. A foreach op would need a collective for
    # each tensor, where the op that stacks its results needs one.
    if call.written or (call.is_view and not copies_view) or "._foreach_" in call.name:
        return answer
    # DTensor gathers the input of such a reduction, as for the mean of uneven pieces.
    is_whole_in_dtensor = is_rewritten and torch.Tag.reduction in miss.op.tags

    def wanted(spec: Spec) -> Layout:
        if _has_one_element(spec):
            return (
                _without_partials(spec)
                if _splits_a_unit_dim(miss)
                else (Replicate(),) * spec.mesh.ndim
            )
        # DTensor never leaves a truth value pending either.
        is_reduced = is_whole_in_dtensor or dtype_of(spec) is torch.bool
        return _without_partials(spec) if is_reduced else spec.placements

    def reduced(result: object) -> object:
        if isinstance(result, DTensor):
            return _hooks.moved(result, wanted(_hooks.spec_of(result)))
        return type(result)(map(reduced, result)) if isinstance(result, (list, tuple)) else result

    if isinstance(answer, Sharding):
        specs = [spec for spec in as_list(answer.output_spec) if spec and spec.tensor_meta]
        if all(wanted(spec) == spec.placements for spec in specs):
            return answer
        answer = miss.run_uncached(answer)
    return reduced(answer)


def reads_number(miss: Miss) -> bool:
    """Whether the call reads a number that DTensor would get wrong, or fail on."""
    if miss.op is _aten._local_scalar_dense.default:
        return any(p.is_partial() for p in miss.spec_args[0].placements)
    return miss.op in (_aten.item.default, _aten.is_nonzero.default)  # Whole in inference mode.


def read_number(miss: Miss) -> Any:
    """If the tensor is still a pending reduction, every rank must read it."""
    (tensor,) = miss.args
    if miss.op is not _aten._local_scalar_dense.default:
        return miss.op.decompose(tensor)
    return miss.op(_hooks.moved(tensor, _without_partials(_hooks.spec_of(tensor))))


def format_number(tensor: DTensor, style: str) -> str:
    """DTensor's `__format__`, which by itself refuses any style, as in f"{loss:.3f}"."""
    if style and tensor.dim() == 0:
        return format(tensor.detach().item(), style)
    return object.__format__(tensor, style)


def _without_partials(spec: Spec) -> Layout:
    return tuple(Replicate() if p.is_partial() else p for p in spec.placements)


def _has_one_element(spec: Spec) -> bool:
    return all(map(_is_one, spec.shape))


def _splits_a_unit_dim(miss: Miss) -> bool:
    """Whether an input is on one rank alone, as a split bias of size 1. Results stay there."""
    specs = [s for s in tree_leaves((miss.spec_args, miss.spec_kwargs)) if isinstance(s, Spec)]
    return any(
        isinstance(p, Shard) and _is_one(s.shape[p.dim]) for s in specs for p in s.placements
    )


def _is_one(size: object) -> bool:
    return isinstance(size, int) and size == 1  # Comparing a symbolic size would add a guard.
