"""All that differs between versions of PyTorch.

Each difference is found by looking, and never by a version's number, so that a build between two
releases is served too. A comment names the tested versions that take the older way.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, cast
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch._prims import rng_prims
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Placement,
    Replicate,
    _dispatch,
    _redistribute,
    _sharding_prop,
    placement_types,
)
from torch.distributed.tensor._collective_utils import redistribute_cost
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._op_schema import RuntimeSchemaInfo
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils import checkpoint

from shardwise.torch._hooks.ops import Op
from shardwise.torch._hooks.support import refusal, small_dtensor

Placements = tuple[Placement, ...]

_DISPATCHER: Any = DTensor._op_dispatcher
_PROPAGATOR = _DISPATCHER.sharding_propagator


def _either(newer: tuple[object, str], older: tuple[object, str]) -> tuple[Any, str]:
    """The owner and the name of what has been renamed or moved."""
    for owner, name in newer, older:
        if hasattr(owner, name):
            return owner, name
    raise refusal(f"lacks both {newer[1]} and {older[1]}")


# ---- Other names, in 2.10.

MaskPartial: Any = getattr(
    *_either((placement_types, "_MaskPartial"), (placement_types, "MaskPartial"))
)
# What picks the cheapest of a rule's rows.
SELECTING = _either(
    (_sharding_prop, "_select_min_cost_strategy"), (_PROPAGATOR, "_select_strategy")
)
# The cache of results' shapes.
SHAPE_CACHE = _either(
    (_PROPAGATOR, "_propagate_tensor_meta_cached"), (_PROPAGATOR, "_propagate_tensor_meta")
)
_EAGER_CHECKPOINTS = _either(
    (torch.compiler, "_non_strict_tracing_context"), (checkpoint, "_is_compiling")
)


def as_if_eager() -> contextlib.AbstractContextManager[Any]:
    """Under it a selective checkpoint keeps only what it would keep without a tracer."""
    owner, name = _EAGER_CHECKPOINTS
    if owner is checkpoint:
        return patch.object(owner, name, lambda *_: False)
    return cast(contextlib.AbstractContextManager[Any], getattr(owner, name)())


# ---- Rules. 2.10 has no single-dim strategies.

SINGLE_DIM_RULES: Mapping[Op, Any] = getattr(_PROPAGATOR, "op_single_dim_strategy_funcs", {})
_SINGLE_DIM_KEYS = getattr(_PROPAGATOR, "op_to_schema_info_for_single_dim_strategy", {})


def cache_key_of(op: Op) -> RuntimeSchemaInfo | None:
    """Which arguments DTensor's decisions for the op rest on."""
    key: RuntimeSchemaInfo | None = _PROPAGATOR.op_to_schema_info.get(op)
    return key or _SINGLE_DIM_KEYS.get(op)


# ---- Lists of tensors. 2.10 looks into them only where the op's rule says so. For an op without a
# rule it finds no mesh, and raises before it has called any hook but the op's handler.


@functools.cache
def _looks_into_lists() -> bool:
    try:
        _DISPATCHER.unwrap_to_op_info(torch.ops.prim.device.default, ([small_dtensor()],), {})
    except AssertionError:
        return False
    return True


def claim_unreachable_ops(claim: Callable[[Op], object], undo: contextlib.ExitStack) -> None:
    """Calls `claim` for the ops that need a handler before their first call, and until `undo` is
    closed for each new one. An op's object is made when it is first named or called."""
    if _looks_into_lists():
        return
    for space in [getattr(torch.ops, name) for name in torch.ops]:
        for packet in [getattr(space, name, None) for name in space]:
            for overload in list(packet) if isinstance(packet, torch._ops.OpOverloadPacket) else ():
                claim(getattr(packet, overload))
    make = Op.__init__

    def make_and_claim(op: Op, *args: Any, **kwargs: Any) -> None:
        make(op, *args, **kwargs)
        claim(op)

    undo.enter_context(patch.object(Op, "__init__", make_and_claim))


# ---- Strided shards. Later versions mark whether they stand for an order of the axes, or for
# groups within a dim. 2.10 reads an order wherever it can, which for equal groups is the same
# layout. Few of its rules know them.

MARKS_TURNS = hasattr(DTensorSpec, "use_strided_shard_as_shard_order")


def reads_as_turns(spec: DTensorSpec) -> bool:
    """Whether the spec's strided shards stand for an order of the axes, if they spell one."""
    if MARKS_TURNS:
        return bool(spec.use_strided_shard_as_shard_order)
    return _has_strided(spec.placements)


def bare_spec(mesh: DeviceMesh, placements: Placements, as_turns: bool) -> DTensorSpec:
    """A shared spec with all fields set but the mesh and the tensor."""
    needs_sizes = not MARKS_TURNS and _has_strided(placements)
    return _bare_spec(placements, as_turns, tuple(mesh.shape) if needs_sizes else ())


@functools.lru_cache(maxsize=1024)  # A ragged placement is new for each routing.
def _bare_spec(placements: Placements, as_turns: bool, sizes: tuple[int, ...]) -> DTensorSpec:
    mesh = cast(DeviceMesh, SimpleNamespace(size=sizes.__getitem__))
    if MARKS_TURNS:
        return DTensorSpec(mesh, placements, use_strided_shard_as_shard_order=as_turns)
    return DTensorSpec(mesh, placements)


def rule_may_misread(op: Op, placements: Placements) -> bool:
    """Whether DTensor's rule for the op may take a strided shard for a replica."""
    is_elementwise = torch.Tag.pointwise in op.tags or op._opname.startswith("_fused_")
    return not MARKS_TURNS and not is_elementwise and _has_strided(placements)


def _has_strided(placements: Placements) -> bool:
    return any(isinstance(placement, _StridedShard) for placement in placements)


# ---- The backward pass of a reshard. 2.10 asks for the forward's pending reductions, and then
# calls the result a replica even where the gradient is pending too.


def meant_placements(target: DTensorSpec, options: Mapping[str, Any]) -> Placements:
    """Where a piece must go, if `redistribute_local_tensor` is called with these options."""
    if not options.get("is_backward"):
        return target.placements
    return tuple(Replicate() if p.is_partial() else p for p in target.placements)


# ---- Reshards. 2.10 takes a pending reduction for one of another kind, at no cost and with no
# step, and so gives wrong numbers under any rule that has a row with one.


@functools.cache
def confuses_reductions() -> bool:
    mesh = DeviceMesh("cpu", [0, 1], _init_backend=False, _rank=0)
    meta = TensorMeta(torch.Size([2]), (1,), torch.float32)
    source, target = (DTensorSpec(mesh, (Partial(kind),), meta) for kind in ("max", "sum"))
    return redistribute_cost(source, target) == 0


def mended(plan: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """A planner of DTensor's, made to finish one reduction before it begins another."""

    def through_replicas(*specs: Any) -> list[Any]:
        steps = []
        for step in plan(*specs):
            old, new = step.src_dst_placements
            is_confused = old.is_partial() and new.is_partial() and old != new
            pairs = [(old, Replicate()), (Replicate(), new)] if is_confused else []
            steps += [step._replace(src_dst_placements=pair) for pair in pairs] or [step]
        return steps

    return through_replicas if confuses_reductions() else plan


def forget_planners_rank() -> None:
    """A planner of 2.10's keeps the coordinate of the rank that made it."""
    for key, planner in list(_redistribute._planner_cache.items()):
        if hasattr(planner, "coordinate"):
            del _redistribute._planner_cache[key]


# ---- Gradients that autograd puts together with plain zeros or ones.

_WITH_PLAIN_TENSORS = {
    # In 2.10.
    *("Topk", "Sort", "Max", "Min", "Mode", "Kthvalue", "Median", "Nanmedian"),
    *("Cummax", "Cummin", "Cumprod"),
    # In every version.
    *("IndexPut", "DiagonalScatter", "SelectScatter", "SliceScatter", "Trace"),
}


def formula_makes_replicas() -> bool:
    """Whether autograd is running a formula whose plain tensors are the same on every rank."""
    formula, _, overload = type(torch._C._current_autograd_node()).__name__.partition("Backward")
    return formula in _WITH_PLAIN_TENSORS and overload.isdigit()  # A user's function has no number.


# ---- `as_strided`. Up to 2.13 DTensor's handler takes only the tensor's own size and strides.


def handler_permutes(tensor: DTensor, size: Sequence[int], stride: Sequence[int]) -> bool:
    find_order = getattr(_dispatch, "_as_strided_permutation", None)
    return find_order is not None and find_order(tensor, size, stride) is not None


# ---- Random numbers. 2.10 has no op that keeps a piece's offset in a trace.

run_traced_at_offset: Callable[..., Any] | None = getattr(rng_prims, "run_dtensor_rng_op", None)

# ---- The methods of a process group, up to 2.12.

_OLDER_METHODS = {
    "all_gather_single": "_allgather_base",
    "all_gather_single_coalesced": "allgather_into_tensor_coalesced",
    "all_to_all_single": "alltoall_base",
    "reduce_scatter_single": "_reduce_scatter_base",
    "reduce_scatter_single_coalesced": "reduce_scatter_tensor_coalesced",
}


def add_older_methods(group: type[dist.ProcessGroup]) -> None:
    """Gives a subclass each of its methods under the name that this version calls."""
    for newer, older in _OLDER_METHODS.items():
        setattr(group, older, getattr(group, newer))
