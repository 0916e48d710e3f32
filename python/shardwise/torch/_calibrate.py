"""Measures the cluster that this job runs on, for `--cluster`. docs/clusters.md has the method."""

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist

import shardwise
from shardwise.torch._values import Json

RINGS = ("all_gather", "reduce_scatter", "all_reduce")
_REPEATS = 9
_USABLE_MEMORY = 0.9  # The rest is for kernels' workspace and the allocator's slack.


class _Sample(NamedTuple):
    crosses_hosts: bool
    hops: int
    bytes: float
    seconds: float


def calibrate(ranks_per_host: int, device: torch.device, largest: int) -> Json:
    """Every rank of the world must call it. `largest` is the most bytes to send at once."""
    hosts, odd = divmod(dist.get_world_size(), max(ranks_per_host, 1))
    if odd or ranks_per_host < 1 or dist.get_world_size() < 2:
        raise shardwise.Error(
            f"calibrate: expected two ranks or more, in hosts of {ranks_per_host}, found "
            f"{dist.get_world_size()}; start it with torchrun"
        )
    if largest < 1 << 16:
        raise shardwise.Error(
            f"calibrate: expected a largest size of 65536 or more, found {largest}"
        )
    launch, links = _fit(list(_samples(hosts, ranks_per_host, device, largest)))
    return {
        "note": f"Measured with {dist.get_backend()} on {device.type}.",
        "hosts": hosts,
        "ranks_per_host": ranks_per_host,
        "launch_latency": launch,
        **links,
        "device": _device(device),
    }


def seconds_of(work: Callable[[], object], device: torch.device, repeats: int = _REPEATS) -> float:
    """The slowest rank's median, with all ranks at it together."""
    times = []
    for _ in range(repeats + 1):
        dist.barrier()
        _synchronize(device)
        started = time.perf_counter()
        work()
        _synchronize(device)
        times.append(time.perf_counter() - started)
    slowest = torch.tensor(statistics.median(times[1:]), device=device)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return slowest.item()


def collective_of(kind: str, whole: torch.Tensor, group: dist.ProcessGroup) -> Callable[[], object]:
    """`whole` is the gathered tensor, or the terms to reduce."""
    part = whole[: len(whole) // group.size()].clone()
    calls: dict[str, Callable[..., object]] = {
        "all_gather": functools.partial(dist.all_gather_into_tensor, whole, part),
        "reduce_scatter": functools.partial(dist.reduce_scatter_tensor, part, whole),
        "all_reduce": functools.partial(dist.all_reduce, whole),
    }
    return functools.partial(calls[kind], group=group)


def _synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def _samples(hosts: int, per_host: int, device: torch.device, largest: int) -> Iterator[_Sample]:
    """Pairs tell a launch from a hop. All groups run at once, as they do in training."""
    by_host = torch.arange(hosts * per_host).view(hosts, per_host)
    for crosses, rows in ((False, by_host), (True, by_host.t())):
        length = rows.size(1)
        for ranks in sorted({length, 2 if length % 2 == 0 else length} - {1}):
            group, _ = dist.new_subgroups_by_enumeration(rows.reshape(-1, ranks).tolist())
            assert isinstance(group, dist.ProcessGroup)  # Every rank is in a row.
            for kind, size in itertools.product(
                RINGS, (1 << 10, largest >> 6, largest >> 3, largest)
            ):
                whole = torch.zeros(max(size // 4 // ranks, 1) * ranks, device=device)
                laps = 2 if kind == "all_reduce" else 1
                seconds = seconds_of(collective_of(kind, whole, group), device)
                yield _Sample(
                    crosses, laps * (ranks - 1), laps * (1 - 1 / ranks) * whole.nbytes, seconds
                )


def _fit(samples: list[_Sample]) -> tuple[float, Json]:
    """The launch's latency and the links with the least relative error, none of them negative."""
    kinds = sorted({sample.crosses_hosts for sample in samples})
    rows = [
        [1, *(x * (s.crosses_hosts == kind) for kind in kinds for x in (s.hops, s.bytes))]
        for s in samples
    ]
    terms = np.array(rows) / np.array([[sample.seconds] for sample in samples])
    scales = terms.max(0)
    fits = []
    for has_latency in itertools.product((1, 0), repeat=1 + len(kinds)):
        mask = np.array([has_latency[0], *(x for has in has_latency[1:] for x in (has, 1))])
        weights = (
            np.linalg.lstsq(terms / scales * mask, np.ones(len(samples)), rcond=None)[0]
            * mask
            / scales
        )
        if (weights >= 0).all() and (weights[2::2] > 0).all():
            fits.append((np.square(terms @ weights - 1).sum(), weights.tolist()))
    launch, *rest = min(fits)[1]
    links = {
        "between_hosts" if crosses else "within_host": {
            "bandwidth": _rounded(1 / slowness),
            "latency": _rounded(hop),
        }
        for crosses, hop, slowness in zip(kinds, rest[::2], rest[1::2], strict=True)
    }
    return _rounded(launch), links


def _device(device: torch.device) -> Json:
    is_cpu = device.type == "cpu"
    size, dtype = (768, torch.float32) if is_cpu else (8192, torch.bfloat16)
    square = torch.randn(size, size, dtype=dtype, device=device)
    long = torch.ones(1 << (23 if is_cpu else 27), device=device)
    rates = {
        "flops": 2 * size**3 / seconds_of(lambda: square @ square, device),
        "memory_bandwidth": 2 * long.nbytes / seconds_of(long.neg_, device),
    }
    found: Json = {name: _rounded(rate) for name, rate in rates.items()}
    if not is_cpu:
        total = getattr(torch, device.type).get_device_properties(device).total_memory
        found["memory"] = int(_USABLE_MEMORY * total)
    return found


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")
