"""Puts shardwise descriptions to DTensor, on a mesh whose ranks never communicate."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Placement,
    Replicate,
    Shard,
    _redistribute,
    _sharding_prop,
)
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

    return schema_of(_overload(call), with_specs(call["args"]), {})


def schema_of(op: Any, args: Sequence[Any], kwargs: Json) -> OpSchema:
    info = _PROPAGATOR.op_to_schema_info_for_single_dim_strategy.get(op)
    return OpSchema(op, tuple(args), kwargs, info or _PROPAGATOR.op_to_schema_info.get(op))


def decide(schema: OpSchema) -> OutputSharding:
    decision: OutputSharding = _PROPAGATOR.propagate_op_sharding_non_cached(schema)
    return decision


def strategies(schema: OpSchema) -> list[tuple[Any, Any]]:
    """The input and output specs of all that DTensor chooses among for the call."""
    found: list[tuple[Any, Any]] = []
    select = _sharding_prop._select_min_cost_strategy

    def record(strategy: Any, *arguments: Any) -> Any:
        found.extend((choice.input_specs, choice.output_specs) for choice in strategy.strategies)
        return select(strategy, *arguments)

    with patch.object(_sharding_prop, "_select_min_cost_strategy", record):
        decision = decide(schema)
    wanted = decision.redistribute_schema or schema
    return [*found, ((wanted.args_schema, wanted.kwargs_schema), decision.output_spec)]


@contextmanager
def planning(*, min_cost: bool) -> Iterator[None]:
    """Chooses the planner that prices strategies. The greedy one is the default."""
    _redistribute._gen_transform_infos.cache_clear()
    with _redistribute.use_min_cost_redistribution_plan(min_cost):
        yield


def reshard_steps(source: DTensorSpec, target: DTensorSpec, *, min_cost: bool) -> list[Any]:
    _redistribute.clear_redistribute_planner_cache()
    return _redistribute._gen_transform_infos_non_cached(source, target, min_cost)


def _median_seconds(work: Callable[[], object]) -> float:
    """CPU time of one run of `work`, after one that warms up."""
    work()
    samples: list[float] = []
    while len(samples) < 3 or sum(samples) < _MEASURING_SECONDS:
        start = time.process_time()
        work()
        samples.append(time.process_time() - start)
    return statistics.median(samples)


def uncached_seconds(description: Json) -> float:
    """The time of a decision, or of the min-cost planner for a reshard."""
    with fake_mesh(description["mesh"]) as mesh:
        if "op" in description:
            schema = op_schema(description, mesh)
            return _median_seconds(lambda: decide(schema))
        source = spec(description["tensor"], mesh)
        target = spec({**description["tensor"], "placements": description["to"]}, mesh)
        return _median_seconds(lambda: reshard_steps(source, target, min_cost=True))
