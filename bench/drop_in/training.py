"""Trains tiny models on 4 gloo ranks, and holds each run against the unsharded model.

The bytes are what the busiest rank sent in two training steps, set-up and checking apart.
"""

import argparse
import logging
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, cast

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves

import shardwise.torch
from bench.common import print_table
from bench.drop_in import sides
from bench.drop_in.training_scenarios import RANKS, SCENARIOS, Cluster, Wrong

GRACE_SECONDS = 10  # How long the other ranks get once one has raised.
MOST_BYTES = 1.01  # Of what DTensor alone sends.

Formula = Callable[[tuple[Any, ...], dist.ProcessGroup], float]


def size_of(tensors: Any) -> int:
    return sum(tensor.nbytes for tensor in tree_leaves(tensors))


def to_each_peer(argument: int) -> Formula:
    return lambda args, group: (group.size() - 1) * size_of(args[argument])


def all_reduce(args: tuple[Any, ...], group: dist.ProcessGroup) -> float:
    return 2 * (group.size() - 1) / group.size() * size_of(args[0])


def all_to_all(args: tuple[Any, ...], group: dist.ProcessGroup) -> float:
    splits = args[4] or [1] * group.size()
    return float(size_of(args[1]) * (1 - splits[group.rank()] / max(sum(splits), 1)))


# What a rank sends on a ring, for each op that a process group hands to its back end.
FORMULAS: dict[str, Formula] = {
    "allreduce_": all_reduce,
    "allreduce_coalesced_": all_reduce,
    "allgather_": to_each_peer(1),
    "_allgather_base_": to_each_peer(1),
    "allgather_coalesced_": to_each_peer(1),
    "allgather_into_tensor_coalesced_": to_each_peer(1),
    "reduce_scatter_": to_each_peer(0),
    "_reduce_scatter_base_": to_each_peer(0),
    "reduce_scatter_tensor_coalesced_": to_each_peer(0),
    "alltoall_base_": all_to_all,
    "alltoall_": lambda args, group: size_of(args[1]) - size_of(args[1][group.rank()]),
    "scatter_": lambda args, group: size_of(args[1]) * (1 - 1 / group.size()),
    "broadcast_": lambda args, group: size_of(args[0]),
    "send": lambda args, group: size_of(args[0]),
}


class Meter:
    """Counts bytes in c10d's dispatcher ops, which lie below DTensor, FSDP and compiled code."""

    def __init__(self) -> None:
        self.sent = 0.0
        self._on = False
        self._library = torch.library.Library("c10d", "IMPL")
        for name, formula in FORMULAS.items():
            counted = self._counted(name, formula)
            self._library.impl(name, counted, "BackendSelect", with_keyset=True)

    def _counted(self, name: str, formula: Formula) -> Callable[..., Any]:
        op = getattr(torch.ops.c10d, name).default
        group_at = [str(a.type).endswith("ProcessGroup") for a in op._schema.arguments].index(True)

        def counted(keys: Any, *args: Any, **kwargs: Any) -> Any:
            if self._on:
                self.sent += formula(args, dist.ProcessGroup.unbox(args[group_at]))
            # This releases the GIL, for which gloo's threads may be waiting with a lock held.
            return op.redispatch(keys.remove(torch.DispatchKey.BackendSelect), *args, **kwargs)

        return counted

    @contextmanager
    def counting(self) -> Iterator[None]:
        self._on = True
        try:
            yield
        finally:
            self._on = False


@dataclass(frozen=True)
class Result:
    verdict: str
    sent: int
    reason: str


def run_here(name: str, cluster: Cluster, stock: bool) -> Result:
    cluster.meter.sent = 0
    if not stock:
        shardwise.torch.install()
    try:
        verdict, reason = "PASS", SCENARIOS[name](cluster)
    except Wrong as error:
        verdict, reason = "WRONG", str(error)
    except Exception as error:
        if os.environ.get("TRAINING_TRACEBACK"):
            traceback.print_exc()
        verdict, reason = "RAISE", f"{type(error).__name__}: {error}"
    shardwise.torch.uninstall()
    return Result(verdict, round(cluster.meter.sent), " ".join(reason.split())[:180])


def serve(pipe: Connection, folder: str, rank: int, stock: bool) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), RANKS, rank)
    cluster = Cluster(Meter(), Path(folder))
    while True:
        pipe.send(run_here(pipe.recv(), cluster, stock))


class Ranks:
    """The processes of one group. They are forked from a server that has imported PyTorch."""

    def __init__(self, stock: bool) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["bench.drop_in.training_scenarios", "torch._dynamo"])
        self._folder = tempfile.TemporaryDirectory()
        self.in_step = True
        self._pipes, self._processes = [], []
        for rank in range(RANKS):
            ours, theirs = context.Pipe()
            process = context.Process(target=serve, args=(theirs, self._folder.name, rank, stock))
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)

    def run(self, name: str, seconds: float) -> Result:
        """The worst of the ranks' results. Ranks that did not all end alike are out of step."""
        deadline, waiting = time.monotonic() + seconds, list(self._pipes)
        results: list[Result] = []
        failure = f"hangs after {seconds:g} s"
        try:
            for pipe in waiting:
                pipe.send(name)
            while waiting and (ready := wait(waiting, deadline - time.monotonic())):
                for pipe in cast(list[Connection], ready):
                    waiting.remove(pipe)
                    results.append(pipe.recv())
                    if results[-1].verdict == "RAISE":
                        deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
        except (EOFError, OSError):
            failure = "a rank died"
        errors = [result.reason for result in results if result.verdict == "RAISE"]
        self.in_step = len(results) == RANKS and (not errors or errors == errors[:1] * RANKS)
        if errors or not self.in_step:
            return Result("RAISE", 0, errors[0] if errors else failure)
        worst = max(results, key=lambda result: (result.verdict == "WRONG", result.sent))
        return Result(worst.verdict, max(result.sent for result in results), worst.reason)

    def stop(self) -> None:
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.join()
        self._folder.cleanup()


def run_all(names: list[str], side: str, seconds: float) -> dict[str, Result]:
    results, ranks = {}, None
    try:
        for name in names:
            ranks = ranks or Ranks(side == sides.STOCK)
            results[name] = result = ranks.run(name, seconds)
            print(f"{side}: {name} {result.verdict} {result.sent} {result.reason}", flush=True)
            if not ranks.in_step:
                ranks.stop()
                ranks = None
    finally:
        if ranks:
            ranks.stop()
    return results


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench training", description=__doc__)
    parser.add_argument("--seconds", type=float, default=300, help="the limit for each scenario")
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    sides.add_option(parser)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in SCENARIOS]:
        parser.error(f"no scenario is called {unknown[0]}")

    names = options.names or list(SCENARIOS)
    results = {side: run_all(names, side, options.seconds) for side in sides.chosen(options)}
    ours, theirs = (results.get(side, {}) for side in (sides.PLUGIN, sides.STOCK))
    ratios = {
        name: ours[name].sent / theirs[name].sent
        for name in ours.keys() & theirs.keys()
        if ours[name].verdict == theirs[name].verdict == "PASS"
    }

    def cell(result: Result) -> str:
        return f"{result.sent:,}" if result.verdict == "PASS" else result.verdict

    shown = {name: f"{ratio:.3f}" for name, ratio in ratios.items()}
    rows = [
        [name, *(cell(found[name]) for found in results.values()), shown.get(name, "")]
        for name in names
    ]
    right = [sum(r.verdict == "PASS" for r in found.values()) for found in results.values()]
    rows.append([f"Right, of {len(names)}", *map(str, right), ""])
    print_table("Bytes in two training steps", ["Recipe", *results, "Ratio"], rows)
    is_right = all(result.verdict == "PASS" for result in ours.values())
    return int(not is_right or max(ratios.values(), default=0) > MOST_BYTES)


if __name__ == "__main__":
    sys.exit(main())
