"""The back end's rules."""

from typing import Any

import torch
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

R = Replicate()


@register_sharding(torch.ops.npu.npu_swiglu.default)
def swiglu(input: Any, dim: int = -1) -> Any:
    kept = [Shard(d) for d in range(input.ndim) if d != dim % input.ndim]
    return [([p], [p, None]) for p in (R, *kept)]


@register_sharding(torch.ops.acme.running_sum.default)
def running_sum(x: Any) -> Any:
    return [([p], [p]) for p in (R, *map(Shard, range(x.ndim - 1)))]
