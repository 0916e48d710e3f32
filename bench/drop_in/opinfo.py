"""Runs the samples of PyTorch's operator database on DTensors, on two gloo ranks. Each tensor is
replicated, split or a pending sum, as the seed decides. The results, and the arguments as the call
leaves them, are compared on both ranks with those of the plain op."""

import argparse
import importlib
import itertools
import multiprocessing
import random
import signal
import sys
import tempfile
import types
import unittest
import warnings
from collections.abc import Callable, Iterator
from datetime import timedelta
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.utils._pytree import tree_leaves, tree_map_only

from bench.common import print_table
from bench.drop_in import sides

RANDOM = """bernoulli cauchy exponential geometric log_normal multinomial normal uniform rand_like
    randint_like randn_like alpha_dropout dropout dropout2d dropout3d feature_alpha_dropout rrelu
    fractional_max_pool2d fractional_max_pool3d multi_head_attention_forward pca_lowrank
    svd_lowrank"""
UNINITIALISED = "empty_like new_empty new_empty_strided resize_ resize_as_"
NOT_UNIQUE = "max_unpool1d max_unpool2d max_unpool3d"
LEFT_OUT = frozenset(f"{RANDOM} {UNINITIALISED} {NOT_UNIQUE}".split())
DTYPES = (torch.float32, torch.int64, torch.complex64, torch.float64, torch.bool)
# Seconds: for a collective, for a rank whose peer has raised, and of processor time for a sample.
TIMEOUT, GRACE, BUDGET = 30, 2, 10


class Case(NamedTuple):
    name: str
    sample: int
    op: Callable[..., Any]
    call: Any  # The arguments and the keyword arguments.
    placements: list[Placement]
    expected: dict[str, Any]


class Report(NamedTuple):
    verdict: str
    reason: str = ""
    declined: str = ""  # The ATen ops of which the engine declined a call, and why.


def load_op_db() -> list[Any]:
    sys.modules["expecttest"] = stand_in = types.ModuleType("expecttest")  # Imported, never used.
    vars(stand_in).update(TestCase=unittest.TestCase, ACCEPT=False)
    database = importlib.import_module("torch.testing._internal.common_methods_invocations")
    on_cpu = (info for info in database.op_db if set(DTYPES) & set(info.supported_dtypes("cpu")))
    return [info for info in on_cpu if info.name.rpartition(".")[2] not in LEFT_OUT]


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def fresh(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def outcome(op: Callable[..., Any], call: Any) -> dict[str, Any]:
    """The results of a call, and its tensor arguments afterwards."""
    results = {f"result {i}": r for i, r in enumerate(tree_leaves(op(*call[0], **call[1])))}
    return results | {f"argument {i}": tensor for i, tensor in enumerate(tensors_in(call))}


def choices(t: torch.Tensor) -> list[Placement]:
    return [Replicate(), *map(Shard, range(t.ndim)), *[Partial()] * t.is_floating_point()]


def cases_of(info: Any, name: str, op: Callable[..., Any], seed: int) -> Iterator[Case]:
    """The samples that the plain op accepts, shuffled, with those of tiny tensors last."""
    dtype = next(d for d in DTYPES if d in info.supported_dtypes("cpu"))
    for seed_generator in (torch.manual_seed, np.random.seed, random.seed):
        seed_generator(seed)
    rng = random.Random(f"{seed} {name}")
    samples = itertools.islice(info.sample_inputs_func(info, "cpu", dtype, False), 500)
    calls = [(i, ((s.input, *s.args), s.kwargs)) for i, s in enumerate(samples)]
    rng.shuffle(calls)
    calls.sort(key=lambda entry: all(tensor.numel() < 2 for tensor in tensors_in(entry[1])[:1]))
    for index, call in calls:
        tensors = tensors_in(call)
        if {tensor.layout for tensor in tensors} != {torch.strided} or call[1].get("dropout_p"):
            continue
        try:
            expected = outcome(op, tree_map_only(torch.Tensor, fresh, call))
        except Exception:  # As when an in-place variant would have to broadcast.
            continue
        yield Case(name, index, op, call, [rng.choice(choices(t)) for t in tensors], expected)


def all_cases(names: list[str], seed: int, count: int, share: float) -> Iterator[Case]:
    for info in load_op_db():
        if random.Random(f"{seed} {info.name}").random() >= share:
            continue
        variant = f".{info.variant_test_name}" if info.variant_test_name else ""
        ops = {info.name + variant: info.op, f"{info.name}_{variant}": info.inplace_variant}
        for name, op in ops.items():
            if op is not None and (not names or name in names or info.name in names):
                yield from itertools.islice(cases_of(info, name, op, seed), count)


def distribute(whole: torch.Tensor, placement: Placement, mesh: DeviceMesh) -> DTensor:
    piece, rank = fresh(whole), mesh.get_rank()
    shape, stride = piece.shape, piece.stride()
    if isinstance(placement, Shard):
        piece = piece.tensor_split([(shape[placement.dim] + 1) // 2], placement.dim)[rank]
    elif isinstance(placement, Partial):
        # 2x - x, -x + 2x, 0 + x and x + 0 are exact, and so is any x + -0.0.
        weight = torch.randint(-1, 3, shape)
        share = piece * (1 - weight if rank else weight)
        piece = share.where((2 * piece).isfinite() & (piece != 0), -0.0 if rank else piece)
    return DTensor.from_local(fresh(piece), mesh, [placement], shape=shape, stride=stride)


def difference(actual: Any, expected: Any) -> str:
    """How a value differs from the plain op's by more than rounding, or nothing."""
    if not isinstance(expected, torch.Tensor | float | complex):
        return "" if actual == expected else f"is {actual!r}, not {expected!r}"
    tolerance = 1e-4 if torch.as_tensor(expected).real.is_floating_point() else 0
    try:
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    except (AssertionError, TypeError) as error:
        return str(error)
    return ""


def judge(case: Case, mesh: DeviceMesh) -> Report:
    torch.manual_seed(case.sample)  # The ranks must draw the same weights for a pending sum.
    placements = iter(case.placements)
    call = tree_map_only(torch.Tensor, lambda t: distribute(t, next(placements), mesh), case.call)
    try:
        values = outcome(case.op, call)
        wholes = tree_map_only(DTensor, lambda value: value.full_tensor(), values)
    except Exception as error:
        return Report("raises", f"{type(error).__name__}: {error}")
    if wholes.keys() != case.expected.keys():
        return Report("WRONG", "another number of results")
    for key, expected in case.expected.items():
        if isinstance(values[key], DTensor) and values[key].shape != expected.shape:
            return Report("WRONG", f"{key} claims {values[key].shape}, not {expected.shape}")
        if reason := difference(wholes[key], expected):
            return Report("WRONG", f"{key}: {reason}")
    return Report("right")


def serve(rank: int, store: str, parent: Connection, cases: list[Case], plugin: Any) -> None:
    dist.init_process_group("gloo", store, timedelta(seconds=TIMEOUT), world_size=2, rank=rank)
    mesh = init_device_mesh("cpu", (2,))
    signal.signal(signal.SIGPROF, lambda *_: parent.send(Report("raises", f"rank {rank} too slow")))
    while parent.poll(10 * TIMEOUT):
        case = cases[parent.recv()]
        signal.setitimer(signal.ITIMER_PROF, BUDGET)
        if plugin:  # Afresh, since `decisions` counts a call only once.
            plugin.uninstall()
            plugin.install()
        report, left = judge(case, mesh), plugin.decisions()["reasons"] if plugin else ()
        parent.send(report._replace(declined="; ".join(left)))


def collect(pipes: list[Connection]) -> list[Report]:
    """The reports of the ranks that answer in time."""
    reports: dict[Connection, Report] = {}
    patience = 10 * TIMEOUT
    while len(reports) < 2 and (ready := wait([p for p in pipes if p not in reports], patience)):
        for pipe in (pipe for pipe in pipes if pipe in ready):
            try:
                reports[pipe] = pipe.recv()
            except (EOFError, ConnectionError):
                reports[pipe] = Report("raises", "a rank died")
            patience = GRACE if reports[pipe].verdict == "raises" else patience
    return [reports[pipe] for pipe in pipes if pipe in reports]


def run(cases: list[Case], plugin: Any) -> Iterator[Report]:
    """A report for each case. Ranks that may be out of step are replaced before the next."""
    context, pending = multiprocessing.get_context("fork"), list(reversed(range(len(cases))))
    while pending:
        with tempfile.TemporaryDirectory() as folder:
            pipes, ranks, in_step = [], [], True
            for rank in range(2):
                ours, theirs = context.Pipe()
                arguments = (rank, f"file://{folder}/store", theirs, cases, plugin)
                ranks.append(context.Process(target=serve, args=arguments, daemon=True))
                ranks[-1].start()
                theirs.close()
                pipes.append(ours)
            while pending and in_step:
                index = pending.pop()
                for pipe in pipes:
                    pipe.send(index)
                reports = collect(pipes) or [Report("raises", "both ranks hang")]
                errors = [report.reason for report in reports if report.verdict == "raises"]
                agree = len(errors) == 2 and errors[0] == errors[1] != "a rank died"
                in_step = len(reports) == 2 and (agree or not errors)
                yield min(reports, key=lambda r: ("raises", "WRONG", "right").index(r.verdict))
            for process in ranks:
                process.kill()
                process.join()


def line(case: Case, report: Report) -> str:
    placed = zip(tensors_in(case.call), case.placements, strict=True)
    placements = ",".join(f"{list(tensor.shape)}{p}".replace(", ", "x") for tensor, p in placed)
    left = report.declined and f"[{report.declined}]"
    text = f"{case.name} {case.sample} {placements} {report.verdict} {report.reason[:240]} {left}"
    return " ".join(text.split())


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench opinfo", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--samples", type=int, default=3, metavar="K", help="for each op")
    parser.add_argument("--share", type=float, default=1, help="of the ops, as the seed decides")
    parser.add_argument("-v", "--verbose", action="store_true", help="print right samples too")
    parser.add_argument("ops", nargs="*", metavar="OP", help="such as add, add_ or max.binary")
    sides.add_option(parser)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # A pool of threads would not survive the fork.
    cases = list(all_cases(options.ops, options.seed, options.samples, options.share))
    if not cases:
        parser.error("no sample is chosen")
    plugin = importlib.import_module("shardwise.torch")
    importlib.import_module("torch._dynamo")  # Or each new pair of ranks would.

    verdicts: dict[str, list[str]] = {side: [] for side in sides.chosen(options)}
    for side, found in verdicts.items():
        reports = run(cases, plugin if side == sides.PLUGIN else None)
        for case, report in zip(cases, reports, strict=True):
            found.append(report.verdict)
            if report.verdict != "right" or options.verbose:
                print(f"{side}: {line(case, report)}", flush=True)
    rows = [
        [side, *(f"{found.count(verdict):,}" for verdict in ("right", "raises", "WRONG"))]
        for side, found in verdicts.items()
    ]
    print_table(f"{len(cases):,} samples", ["", "Right", "Raises", "Silently wrong"], rows)
    ours = verdicts.get(sides.PLUGIN, [])
    pairs = list(zip(verdicts.get(sides.STOCK, []), ours, strict=False))
    lost = sum(theirs == "right" != own for theirs, own in pairs)
    if pairs:
        print(f"\nRight with DTensor alone, and not with the plug-in: {lost}")
    return int(lost > 0 or "WRONG" in ours)


if __name__ == "__main__":
    sys.exit(main())
