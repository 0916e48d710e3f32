"""Runs user code on DTensors over 4 gloo ranks and on plain tensors, and compares on every rank.

Each public function of a module is a case, called with `put`. `put(tensor, "S0")` splits it on the
mesh [4], `put(tensor, "R S1")` places it on [2, 2], and in the plain run either only copies it.
"""

import argparse
import importlib
import logging
import multiprocessing
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from bench.common import print_table
from bench.drop_in import sides

Put = Callable[[torch.Tensor, str], torch.Tensor]
Case = Callable[[Put], object]
RANKS, LIMIT_SECONDS, GRACE_SECONDS = 4, 120, 15


def may_refuse(case: Case) -> Case:
    """Marks a case that also passes if every rank raises. A silent wrong answer is still WRONG."""
    vars(case)["may_refuse"] = True
    return case


def whole(value: Any) -> Any:
    return tree_map_only(DTensor, DTensor.full_tensor, value)


def run_rank(pipe: Connection, case: Case, rank: int, store: str, stock: bool) -> None:
    def put(tensor: torch.Tensor, text: str) -> torch.Tensor:
        placements = [Replicate() if p == "R" else Shard(int(p[1:])) for p in text.split()]
        mesh = meshes[len(placements) - 1]
        return distribute_tensor(tensor.clone(), mesh, placements, src_data_rank=None)

    verdict = "BROKEN"  # The fault is the case's own, or the set-up's.
    try:
        dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
        meshes = [init_device_mesh("cpu", shape) for shape in ((4,), (2, 2))]
        torch.manual_seed(0)
        expected = case(lambda tensor, _: tensor.clone())
        if not stock:
            importlib.import_module("shardwise.torch").install()
        verdict, results = "RAISE", []
        for _ in range(2):  # The second run meets DTensor's caches.
            torch.manual_seed(0)
            results.append(whole(case(put)))
        verdict = "WRONG"
        for got, wanted in zip(tree_leaves(results), tree_leaves([expected] * 2), strict=True):
            slack = 1e-4 if torch.as_tensor(wanted).is_floating_point() else 0
            torch.testing.assert_close(got, wanted, rtol=slack, atol=slack)
        pipe.send(("PASS", ""))
    except Exception as error:
        line = " ".join(f"{type(error).__name__}: {error}".split())[:160]
        pipe.send((verdict, f"rank {rank}: {line}\n{traceback.format_exc()}"))
    time.sleep(LIMIT_SECONDS)  # Leaving now would make the ranks that wait for this one raise too.


def run_case(case: Case, stock: bool) -> tuple[str, str]:
    """Forks fresh ranks for the case, and ends them whether they have answered or not."""
    context, deadline = multiprocessing.get_context("fork"), time.monotonic() + LIMIT_SECONDS
    pipes = [context.Pipe(duplex=False) for _ in range(RANKS)]
    reports: list[tuple[str, str]] = []
    with tempfile.TemporaryDirectory() as folder:
        jobs = [(end, case, rank, f"{folder}/store", stock) for rank, (_, end) in enumerate(pipes)]
        ranks = [context.Process(target=run_rank, args=job, daemon=True) for job in jobs]
        for process in ranks:
            process.start()
        while len(reports) < RANKS and time.monotonic() < deadline:
            reports += [end.recv() for end, _ in pipes if end.poll(0.01)]
            if reports or not all(process.is_alive() for process in ranks):
                deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
        for process in ranks:
            process.kill()
            process.join()
    if hasattr(case, "may_refuse") and [verdict for verdict, _ in reports] == ["RAISE"] * RANKS:
        return "PASS", f"refused, {min(reports)[1]}"
    if len(reports) < RANKS:
        reports.append(("RAISE", "some ranks hung or died"))
    verdict, reason = min(reports, key=lambda report: (report[0] == "PASS", report))
    return ("RAISE", f"broken case, {reason}") if verdict == "BROKEN" else (verdict, reason)


def cases_in(names: Mapping[str, Any]) -> dict[str, Case]:
    """The cases among a module's names."""
    return {
        name: value
        for name, value in names.items()
        if name[0] != "_" and getattr(value, "__module__", "") == names["__name__"]
    }


def main(command: str, names: Mapping[str, Any]) -> int:
    cases = cases_in(names)
    parser = argparse.ArgumentParser(prog=command, description=names["__doc__"])
    parser.add_argument("names", metavar="CASE", nargs="*", help=", ".join(cases))
    parser.add_argument("-v", action="store_true", help="print tracebacks")
    sides.add_option(parser)
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in cases]:
        parser.error(f"no case is called {unknown[0]}")
    logging.captureWarnings(True)
    logging.disable(logging.NOTSET if options.v else logging.CRITICAL)
    for module in ("torch._dynamo", "shardwise.torch"):
        importlib.import_module(module)  # Or each forked rank would import it again.
    verdicts: dict[str, list[str]] = {side: [] for side in sides.chosen(options)}
    for side, found in verdicts.items():
        for name in options.names or cases:
            verdict, reason = run_case(cases[name], side == sides.STOCK)
            found.append(verdict)
            reason = reason if options.v else reason.split("\n")[0]
            print(f"{side}: {name} {verdict} {reason}".strip(), flush=True)
    rows = [
        [side, *(str(found.count(verdict)) for verdict in ("PASS", "RAISE", "WRONG"))]
        for side, found in verdicts.items()
    ]
    print_table("Everyday code", ["", "Right", "Raises", "Silently wrong"], rows)
    return int(any(verdict != "PASS" for verdict in verdicts.get(sides.PLUGIN, ())))
