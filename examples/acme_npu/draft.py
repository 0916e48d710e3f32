"""A first try at two rules. One is wrong, and the other lacks rows."""

from typing import Any

import torch
from torch.distributed.tensor import Shard
from torch.distributed.tensor.experimental import register_sharding

from examples.acme_npu.rules import R


@register_sharding(torch.ops.npu.npu_swiglu.default)
def swiglu(input: Any, dim: int = -1) -> Any:
    kept = [Shard(d) for d in range(input.ndim) if d != dim]
    return [([p], [p, None]) for p in (R, *kept)]


@register_sharding(torch.ops.npu.npu_rms_norm.default)
def rms_norm(input: Any, gamma: Any, epsilon: float = 1e-06) -> Any:
    batch = [Shard(0)] if input.ndim > gamma.ndim else []
    return [([p, p], [p, R, None]) for p in (R, *batch)]
