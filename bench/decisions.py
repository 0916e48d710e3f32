"""Times the engine's decisions beside DTensor's, on the same calls."""

import json
import statistics
import subprocess
from collections import defaultdict

from bench.common import CALLS, ROOT, Json, duration, print_table, read_lines, times

Seconds = dict[str, float]


def sample(pattern: str, count: int) -> dict[str, list[float]]:
    """Times of an iteration, for the benchmarks of engine_bench.cc that match. They take turns."""
    command = [
        str(ROOT / "bazel-bin/bench/engine_bench"),
        f"--benchmark_filter={pattern}",
        "--benchmark_format=json",
        "--benchmark_min_time=0.1s",
        f"--benchmark_repetitions={count}",
        "--benchmark_enable_random_interleaving",
    ]
    output = subprocess.check_output(command, cwd=ROOT)
    samples = defaultdict(list)
    for run in json.loads(output)["benchmarks"]:
        if run["run_type"] == "iteration":
            rate = run.get("items_per_second")
            samples[run["run_name"]].append(1 / rate if rate else run["cpu_time"] / 1e9)
    return samples


def medians(pattern: str, count: int = 5) -> Seconds:
    return {name: statistics.median(runs) for name, runs in sample(pattern, count).items()}


def bests(pattern: str, count: int = 25) -> Seconds:
    """For a ratio of two of our own times, which a busy machine would otherwise decide."""
    return {name: min(runs) for name, runs in sample(pattern, count).items()}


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


def foreach_growth() -> str:
    ours = medians("^foreach", count=25)
    growth = ours["foreach/1000"] / ours["foreach/100"]
    return f"{duration(ours['foreach/1000'])}, {times(growth)} the time for 100"


def cost_of_features(calls: list[str]) -> str:
    ours = bests("^(uncached|features)/", count=5)
    ratios = [ours[f"features/{name}"] / ours[f"uncached/{name}"] for name in calls]
    mean = statistics.geometric_mean(ratios)
    return f"geometric mean {times(mean)} as long; at most {times(max(ratios))}"


def report(uncached: Seconds) -> dict[str, str]:
    """Prints the details, and returns a result for each measure. `uncached` is DTensor's."""
    ours, threads = medians("-^(features|foreach|threads)"), bests("^threads")
    calls: list[Json] = read_lines(CALLS)
    ops = {call["id"]: uncached[call["id"]] for call in calls if "op" in call}
    reshards = {name: seconds for name, seconds in uncached.items() if name not in ops}
    cached = [ours[f"cached/{name}"] for name in ops if name.startswith(("add/", "mm/"))]
    many_axes = max(seconds for name, seconds in ours.items() if name.startswith("many_axes/"))
    three_axes = uncached["mm/4x4x8"]
    return {
        "Uncached decision": spread(compare("Uncached decisions", "uncached", ours, ops)),
        "The same with all features, against ours without": cost_of_features(list(ops)),
        # DTensor's cache lies inside its dispatch, and cannot be timed alone.
        "Cached decision of `add` or `mm`": f"{duration(min(cached))} to {duration(max(cached))}",
        "Exact reshard plan": spread(compare("Reshard plans", "reshard", ours, reshards)),
        "`mm` on 5 and 6 axes": (
            f"at most {duration(many_axes)}; DTensor takes {duration(three_axes)} on 3"
        ),
        "Foreach op on 1,000 tensors": foreach_growth(),
        "Two threads on one engine": (
            f"{times(thread_gain(threads, 'uncached'))} the throughput of one uncached, "
            f"{times(thread_gain(threads, 'cached'))} cached"
        ),
    }
