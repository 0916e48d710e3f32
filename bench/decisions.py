"""Times the engine's decisions beside DTensor's, on the same calls."""

import json
import statistics
import subprocess

from bench.common import CALLS, ROOT, Json, duration, print_table, read_lines, times
from bench.dtensor import cached_overhead_seconds

Seconds = dict[str, float]


def run_google_benchmark() -> Seconds:
    """The median time of an iteration of each benchmark of engine_bench.cc."""
    command = [
        str(ROOT / "bazel-bin/bench/engine_bench"),
        "--benchmark_format=json",
        "--benchmark_min_time=0.2s",
        "--benchmark_repetitions=5",
    ]
    run = subprocess.run(command, cwd=ROOT, text=True, stdout=subprocess.PIPE, check=True)
    medians = [
        b for b in json.loads(run.stdout)["benchmarks"] if b.get("aggregate_name") == "median"
    ]
    return {
        b["run_name"]: 1 / b["items_per_second"] if "items_per_second" in b else b["cpu_time"] / 1e9
        for b in medians
    }


def compare(title: str, kind: str, ours: Seconds, theirs: Seconds) -> list[float]:
    """Prints a table of the calls in `theirs`, and returns the ratios."""
    ratios = {name: seconds / ours[f"{kind}/{name}"] for name, seconds in theirs.items()}
    rows = [
        (f"`{name}`", duration(ours[f"{kind}/{name}"]), duration(theirs[name]), times(ratio))
        for name, ratio in ratios.items()
    ]
    print_table(title, ("Call and mesh", "shardwise", "DTensor", "Faster by"), rows)
    return list(ratios.values())


def spread(ratios: list[float]) -> str:
    mean = statistics.geometric_mean(ratios)
    return f"geometric mean {times(mean)} faster; at least {times(min(ratios))}"


def thread_gain(ours: Seconds, kind: str) -> float:
    return ours[f"threads/{kind}/real_time/threads:1"] / ours[f"threads/{kind}/real_time/threads:2"]


def report(uncached: Seconds) -> dict[str, str]:
    """Prints the details, and returns a result for each measure. `uncached` is DTensor's."""
    ours = run_google_benchmark()
    calls: list[Json] = read_lines(CALLS)
    ops = {call["id"]: uncached[call["id"]] for call in calls if "op" in call}
    reshards = {name: seconds for name, seconds in uncached.items() if name not in ops}
    binary = [call for call in calls if call["id"].startswith(("add/", "mm/"))]
    overheads = {call["id"]: cached_overhead_seconds(call) for call in binary}
    many_axes = max(seconds for name, seconds in ours.items() if name.startswith("many_axes/"))
    three_axes = uncached["mm/4x4x8"]
    return {
        "Uncached decision": spread(compare("Uncached decisions", "uncached", ours, ops)),
        "Cached decision": spread(compare("Cached decisions", "cached", ours, overheads)),
        "Exact reshard plan": spread(compare("Reshard plans", "reshard", ours, reshards)),
        "`mm` on 5 and 6 axes": (
            f"at most {duration(many_axes)}; DTensor takes {duration(three_axes)} on 3"
        ),
        "Foreach op on 1,000 tensors": (
            f"{duration(ours['foreach/1000'])}, "
            f"{times(ours['foreach/1000'] / ours['foreach/100'])} the time for 100"
        ),
        "Two threads on one engine": (
            f"{times(thread_gain(ours, 'uncached'))} the throughput of one uncached, "
            f"{times(thread_gain(ours, 'cached'))} cached"
        ),
    }
