"""Measures the planner, and prints Markdown tables.

    ./dev bench plan [SECTION...]

The sections are gaps, highs, hand and layers, which take about four minutes together; axes and
limits, which take four more; and recipes, which takes about ten.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bench import plan_graphs, plan_highs, plan_recipes
from bench.common import PROGRAM, print_table

HIGHS_SECONDS = 30
THREADS = 2

Row = list[str]


@dataclass
class Run:
    answer: dict[str, Any]
    seconds: float
    cpu_seconds: float
    megabytes: float

    @property
    def cost(self) -> float:
        seconds: float = self.answer["cost"]["seconds"]
        return seconds

    @property
    def gap(self) -> str:
        return f"{self.cost / self.answer['lower_bound'] - 1:.2%}"


def plan(path: Path, *flags: str) -> Run:
    """Times the whole program, from reading the file to writing the answer."""
    command = [str(PROGRAM), "plan", "--json", "--threads", str(THREADS), str(path), *flags]
    with tempfile.TemporaryFile() as output:
        started = time.monotonic()
        with subprocess.Popen(command, stdout=output) as process:
            peak = _peak_megabytes(process)
            usage = os.wait4(process.pid, 0)[2]
        seconds = time.monotonic() - started
        output.seek(0)
        answer = json.load(output)
    if "error" in answer:
        raise SystemExit(answer["error"]["message"])
    return Run(answer, seconds, usage.ru_utime + usage.ru_stime, peak)


def _peak_megabytes(process: subprocess.Popen[bytes]) -> float:
    """Watches until the process ends. What wait4 reports would include this script's own peak."""
    peak = 0.0
    while True:
        status = Path(f"/proc/{process.pid}/status").read_text()
        if "VmHWM:" not in status:
            return peak
        peak = int(status.split("VmHWM:")[1].split()[0]) / 1024
        time.sleep(0.002)


def saved(graph: plan_graphs.Graph, folder: Path) -> Path:
    path = folder / "graph.json"
    path.write_text(json.dumps(graph))
    return path


def baseline_text(totals: dict[str, Any]) -> str:
    return f"{totals['cost']['seconds']:.4g}" + ("" if totals["fits"] else " (does not fit)")


def gaps(_: Path) -> None:
    def row(name: str) -> Row:
        run = plan(plan_graphs.path_of(name), "--memory-limit", "80GB", "--time-limit", "8")
        nodes = run.answer["nodes"]
        return [
            name,
            str(len(nodes)),
            str(sum(node["fallback"] for node in nodes)),
            baseline_text(run.answer),
            run.gap,
            f"{run.answer['peak_bytes'] / 1e9:.3g}",
            f"{run.seconds:.2f}",
            baseline_text(run.answer["greedy"]),
            baseline_text(run.answer["data_parallel"]),
        ]

    headings = ["graph", "nodes", "fallbacks", "plan (s)", "gap", "peak (GB)", "planned in (s)"]
    headings += ["greedy (s)", "data parallel (s)"]
    print_table("At 80 GB a rank, with 8 s to plan", headings, map(row, plan_graphs.NAMES))


def more_axes(folder: Path) -> None:
    meshes = ([4, 4, 4], [4, 4, 2, 2], [4, 2, 2, 2, 2])
    graphs = {name: plan_graphs.load(name) for name in plan_graphs.NAMES}
    graphs["moe-layer"] = json.loads((plan_graphs.FOLDER / "moe-layer.json").read_text())

    def cell(graph: plan_graphs.Graph, shape: list[int], flags: list[str]) -> str:
        run = plan(
            saved(plan_graphs.on_mesh(graph, shape), folder), "--memory-limit", "80GB", *flags
        )
        return f"{run.gap} in {run.seconds:.1f} s, {run.megabytes:.0f} MB"

    for title, flags in (("without features", []), ("with all features", ["--features", "all"])):
        print_table(
            f"The gap at 80 GB a rank, {title}",
            ["graph", *map(str, meshes)],
            ([name, *(cell(g, shape, flags) for shape in meshes)] for name, g in graphs.items()),
        )


def limits(folder: Path) -> None:
    def tight(name: str, limit: str, objective: str) -> Row:
        run = plan(plan_graphs.path_of(name), "--memory-limit", limit, "--objective", objective)
        gap = run.answer["cost"][objective] / run.answer["lower_bound"] - 1
        return [name, limit, objective, f"{gap:.2%}"]

    binding = [
        ("llama-tiny", "1MB"),
        ("gpt2", "8GB"),
        ("llama3-8b", "80GB"),
        ("mixtral-8x7b", "80GB"),
    ]
    rows = [tight("llama-tiny", "1MB", "seconds"), *(tight(*each, "bytes") for each in binding)]
    print_table("Where memory binds, in 10 s", ["graph", "limit", "objective", "gap"], rows)

    def hurried(name: str) -> Row:
        path = saved(plan_graphs.on_mesh(plan_graphs.load(name), [3, 2, 2, 3, 2, 2, 2, 2]), folder)
        runs = (plan(path, "--time-limit", "2", *flags) for flags in ([], ["--features", "all"]))
        return [name, *(f"{run.seconds:.2f}" for run in runs)]

    headings = ["graph", "without features", "with all"]
    print_table("Seconds taken of 2, on eight axes", headings, map(hurried, plan_graphs.NAMES))


def race(name: str, flags: list[str], folder: Path) -> Row:
    """Both solve one file. Our time includes reading it, and HiGHS's does not."""
    path = folder / "problem.json"
    plan(plan_graphs.path_of(name), *flags, "--time-limit", "0", "--write-iopddl", str(path))
    highs = plan_highs.solve(json.loads(path.read_text())["problem"], HIGHS_SECONDS, THREADS)
    for limit in (0.01 * 1.5**step for step in range(16)):
        ours = plan(path, "--iopddl", "--time-limit", str(limit))
        target = 1.01 * (highs.cost or ours.answer["lower_bound"])
        if ours.answer["fits"] and ours.answer["cost"] <= target:
            break
    else:
        return [f"{name} `{' '.join(flags)}`", "", "not within 1%", "", ""]
    theirs = min((when for when, cost in highs.history if cost <= target), default=highs.seconds)
    beyond = "" if highs.cost else "over "
    return [
        f"{name} `{' '.join(flags)}`",
        f"{beyond}{theirs:.2f}",
        f"{ours.seconds:.3f}",
        f"{beyond}{theirs / ours.seconds:.0f}",
        f"{ours.answer['cost'] / highs.cost:.4f}" if highs.cost else "HiGHS found none",
    ]


def against_highs(folder: Path) -> None:
    races = [
        ("llama-tiny", ["--mesh", "4,1", "--memory-limit", "1MB"]),
        ("llama-tiny", ["--memory-limit", "1MB"]),
        ("gpt2", ["--mesh", "8,1", "--memory-limit", "80GB"]),
        ("llama3-8b", ["--mesh", "64,1", "--memory-limit", "80GB"]),
    ]
    print_table(
        f"Seconds to come within 1% of the best cost that HiGHS finds in {HIGHS_SECONDS} s",
        ["problem", "HiGHS", "shardwise", "times sooner", "our cost over theirs"],
        (race(name, flags, folder) for name, flags in races),
    )
    path, equal, count = folder / "problem.json", 0, 20
    for seed in range(count):
        graph = saved(plan_graphs.random_graph(seed, 8, [3]), folder)
        limit = plan(graph, "--memory-limit", "0").answer["peak_bytes"] * 5 // 4
        plan(graph, "--memory-limit", str(limit), "--write-iopddl", str(path))
        highs = plan_highs.solve(json.loads(path.read_text())["problem"], HIGHS_SECONDS, THREADS)
        ours = plan(path, "--iopddl").answer["cost"]
        equal += highs.is_optimal and abs(ours - (highs.cost or 0)) <= 1e-9 * ours
    print(f"\nOn {equal} of {count} small random graphs, the cost equals HiGHS's optimum.")


def against_hand(folder: Path) -> None:
    llama = plan_graphs.load("llama3-8b")
    graphs = {
        "the planner's": llama,
        "fully sharded data parallel": plan_graphs.pinned_llama(llama, tensor_parallel=False),
        "that with tensor parallelism": plan_graphs.pinned_llama(llama, tensor_parallel=True),
    }

    def rows() -> Iterator[Row]:
        for name, graph in graphs.items():
            run = plan(saved(graph, folder), "--memory-limit", "80GB", "--time-limit", "8")
            yield [name, baseline_text(run.answer), f"{run.answer['peak_bytes'] / 1e9:.3g}"]

    print_table("Llama 3 8B on 8 by 8 ranks of 80 GB", ["plan", "seconds", "peak (GB)"], rows())


def against_recipes(folder: Path) -> None:
    training = ["--cluster", "h100", "--features", "all", "--optimizer-state", "8"]
    training += ["--parameter-dtype", "float32", "--reduce-dtype", "float32"]

    def step_of(run: Run) -> float:
        return run.answer["step_seconds"] if run.answer["fits"] else math.inf

    def recomputes(run: Run) -> str:
        return ", recomputing" if any("recomputed" in node for node in run.answer["nodes"]) else ""

    def row(name: str, graph: plan_graphs.Graph) -> Row:
        ours = plan(
            saved(graph, folder), *training, "--recompute", "--choose-mesh", "--time-limit", "50"
        )
        by_hand = {}
        for recipe in plan_recipes.recipes(has_experts="mixtral" in name):
            # That is the best with recomputation or without, and the best amount of it.
            run = plan(saved(plan_recipes.pinned(graph, recipe), folder), *training, "--recompute")
            by_hand[f"{recipe}{recomputes(run)}"] = step_of(run)
            print(f"{name}: {recipe}{recomputes(run)}: {step_of(run):.4g} s", file=sys.stderr)
        best = min(by_hand, key=by_hand.__getitem__)
        return [
            name,
            f"{ours.answer['mesh']['shape']}{recomputes(ours)}",
            f"{step_of(ours):.4g}",
            f"{ours.seconds:.0f}",
            best,
            f"{by_hand[best]:.4g}",
            f"{step_of(ours) / by_hand[best]:.3f}",
        ]

    graphs = {name: partial(plan_graphs.load, name) for name in ("llama3-8b", "mixtral-8x7b")}
    graphs["llama3-70b"] = partial(plan_recipes.llama_70b)
    headings = [
        "model",
        "our mesh",
        "our step (s)",
        "found in (s)",
        "best recipe",
        "its step (s)",
        "ours over it",
    ]
    print_table(
        "On H100s, with Adam", headings, (row(name, make()) for name, make in graphs.items())
    )


def layers(folder: Path) -> None:
    llama = plan_graphs.load("llama3-8b")
    deep = saved(plan_graphs.deepened(llama, 9 * 32), folder)

    def rows() -> Iterator[Row]:
        for gigabytes in (80, 40):
            few, many = (
                plan(path, "--memory-limit", f"{gigabytes * scale}GB", "--time-limit", seconds)
                for path, scale, seconds in [
                    (plan_graphs.path_of("llama3-8b"), 1, "8"),
                    (deep, 10, "45"),
                ]
            )
            yield [
                f"{gigabytes} GB",
                f"{few.seconds:.2f} and {many.seconds:.2f}",
                f"{many.seconds / few.seconds:.1f}",
                f"{many.cpu_seconds / few.cpu_seconds:.1f}",
                f"{few.megabytes:.0f} and {many.megabytes:.0f}",
                f"{many.megabytes / few.megabytes:.1f}",
                f"{few.gap} and {many.gap}",
            ]

    headings = [
        "limit for 32 layers",
        "seconds",
        "ratio",
        "ratio of CPU time",
        "MB",
        "ratio",
        "gap",
    ]
    print_table("Llama 3 8B with 32 layers, and with 320 and ten times the limit", headings, rows())


def main() -> None:
    sections = {"gaps": gaps, "highs": against_highs, "hand": against_hand, "layers": layers}
    sections |= {"axes": more_axes, "limits": limits, "recipes": against_recipes}
    parser = argparse.ArgumentParser(description="Measures the planner.")
    parser.add_argument("sections", nargs="*", choices=sections)
    with tempfile.TemporaryDirectory() as folder:
        for name in parser.parse_args().sections or sections:
            sections[name](Path(folder))


if __name__ == "__main__":
    main()
