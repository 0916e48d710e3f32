"""DTensor's way of keeping an accelerator's random numbers apart: an offset for each piece."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.distributed.tensor import DTensor, _random

from shardwise.torch._hooks.ops import Op
from shardwise.torch._hooks.specs import Spec
from shardwise.torch._hooks.tracing import is_tracing
from shardwise.torch._hooks.versions import run_traced_at_offset


def dtensor_offsets(op: Op) -> bool:
    """Whether DTensor does so by itself when it runs this op."""
    return op in DTensor._op_dispatcher._random_ops


def run_at_offset(
    spec: Spec,
    generator: torch.Generator | None,
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
) -> Any:
    """Runs a function that draws this rank's piece of a tensor, from the default generator."""
    if _random._rng_tracker is None:
        _random._rng_tracker = _random.OffsetBasedRNGTracker(spec.mesh, not is_tracing())
    tracker: Any = _random._rng_tracker
    if not tracker.distribute_region_enabled:
        return function(**arguments)
    is_traced = is_tracing() and spec.mesh.device_type == "cuda" and isinstance(function, Op)
    if is_traced and run_traced_at_offset is not None:
        first, *others = arguments.items()
        offsets = tracker._compute_rng_offsets(spec)
        return run_traced_at_offset(*offsets, function, first[1], **dict(others))
    with tracker._distribute_region(spec, generator=generator):
        return function(**arguments)
