"""Puts shardwise descriptions to DTensor, on a mesh whose ranks never communicate."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard, _redistribute
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.testing._internal.distributed.fake_pg import FakeStore

from bench.common import Json

_PROPAGATOR: Any = DTensor._op_dispatcher.sharding_propagator
_MEASURING_SECONDS = 0.25


@contextmanager
def fake_mesh(shape: Sequence[int]) -> Iterator[DeviceMesh]:
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=math.prod(shape))
    try:
        yield init_device_mesh("cpu", tuple(shape))
    finally:
        dist.destroy_process_group()


def placement(text: str) -> Placement:
    kind, _, detail = text.rstrip(")").partition("(")
    if kind == "S":
        return Shard(int(detail))
    return Partial(detail) if kind == "P" else Replicate()


def spec(tensor: Json, mesh: DeviceMesh) -> DTensorSpec:
    dtype = getattr(torch, tensor.get("dtype", "float32"))
    empty = torch.empty(tensor["shape"], dtype=dtype, device="meta")
    meta = TensorMeta(empty.shape, empty.stride(), dtype)
    return DTensorSpec(mesh, tuple(map(placement, tensor["placements"])), meta)


def _overload(call: Json) -> Any:
    _, name, overload = call["op"].split(".")
    return getattr(getattr(torch.ops.aten, name), overload)


def op_schema(call: Json, mesh: DeviceMesh) -> OpSchema:
    def with_specs(value: Any) -> Any:
        if isinstance(value, list):
            return [with_specs(entry) for entry in value]
        return spec(value, mesh) if isinstance(value, dict) else value

    op = _overload(call)
    info = _PROPAGATOR.op_to_schema_info_for_single_dim_strategy.get(op)
    return OpSchema(
        op, tuple(with_specs(call["args"])), {}, info or _PROPAGATOR.op_to_schema_info.get(op)
    )


def decide(schema: OpSchema) -> OutputSharding:
    decision: OutputSharding = _PROPAGATOR.propagate_op_sharding_non_cached(schema)
    return decision


def reshard_steps(source: DTensorSpec, target: DTensorSpec, *, min_cost: bool) -> list[Any]:
    _redistribute.clear_redistribute_planner_cache()
    return _redistribute._gen_transform_infos_non_cached(source, target, min_cost)


def _median_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """CPU time of one run of `work`, after one that warms up."""
    work()
    samples: list[float] = []
    while len(samples) < 3 or sum(samples) < _MEASURING_SECONDS:
        start = time.process_time()
        for _ in range(repeats):
            work()
        samples.append(time.process_time() - start)
    return statistics.median(samples) / repeats


def uncached_seconds(description: Json) -> float:
    """The time of a decision, or of the min-cost planner for a reshard."""
    with fake_mesh(description["mesh"]) as mesh:
        if "op" in description:
            schema = op_schema(description, mesh)
            return _median_seconds(lambda: decide(schema))
        source = spec(description["tensor"], mesh)
        target = spec({**description["tensor"], "placements": description["to"]}, mesh)
        return _median_seconds(lambda: reshard_steps(source, target, min_cost=True))


def cached_overhead_seconds(call: Json) -> float:
    """What dispatching through DTensor adds to a binary op, with nothing to reshard."""
    op = _overload(call)
    local = torch.ones(4, 4)
    with fake_mesh(call["mesh"]) as mesh:
        whole = DTensor.from_local(local, mesh, [Replicate()] * mesh.ndim)
        distributed = _median_seconds(lambda: op(whole, whole), repeats=500)
        return distributed - _median_seconds(lambda: op(local, local), repeats=500)
