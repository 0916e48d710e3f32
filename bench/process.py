"""Times the whole program: a stream of lines whose shapes never repeat, and a single question."""

import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import shardwise
from bench.common import CALLS, PROGRAM, Json, duration, read_lines, times
from bench.decisions import Seconds, compare, spread

_LINES = 1_500


def write_lines(call: Json, count: int, path: Path) -> None:
    """Copies of `call` whose first dim grows, in steps that keep it divisible as it was."""
    first = call["args"][0]["shape"]
    # The second operand of mm has the contracted dim first, and the weights of a norm lack the dim.
    grows = 1 if "mm" in call["op"] else len(call["args"])
    args = [
        {**arg, "shape": ["SIZE", *arg["shape"][1:]]}
        if i < grows and isinstance(arg, dict) and arg["shape"] == first
        else arg
        for i, arg in enumerate(call["args"])
    ]
    template = json.dumps({**call, "args": args}, separators=(",", ":")) + "\n"
    step = math.prod(call["mesh"])
    with path.open("w") as file:
        file.writelines(template.replace('"SIZE"', str(first[0] + i * step)) for i in range(count))


def wall_seconds(command: Sequence[str | Path], runs: int) -> float:
    samples = []
    for _ in range(runs):
        start = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def peak_megabytes(path: Path) -> float:
    """Read while the program waits for more input: a child's own account includes its parent's."""
    command = [str(PROGRAM), "solve", "--json", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        subprocess.run(["cat", path], stdout=process.stdin, check=True)
        status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1000


def from_python(call: Json, path: Path) -> str:
    def seconds_each(questions: list[Json]) -> float:
        samples = []
        for _ in range(9):
            shardwise.clear_cache()
            start = time.process_time()
            for question in questions:
                shardwise.solve(question)
            samples.append((time.process_time() - start) / len(questions))
        return statistics.median(samples)

    write_lines(call, 20_000, path)
    fresh = read_lines(path)
    first, again = seconds_each(fresh), seconds_each(fresh[:1] * len(fresh))
    return f"{duration(first)} fresh, {duration(again)} repeated"


def report(uncached: Seconds) -> dict[str, str]:
    """Prints the details, and returns a result for each measure. `uncached` is DTensor's."""
    calls = [call for call in read_lines(CALLS) if "op" in call]
    per_line, peaks = {}, []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "lines.jsonl"
        solve: list[str | Path] = [PROGRAM, "solve", "--json", path]
        for call in calls:
            write_lines(call, _LINES, path)
            per_line[f"line/{call['id']}"] = wall_seconds(solve, runs=9) / _LINES
        for count in (100_000, 1_000_000):
            write_lines(calls[0], count, path)
            peaks.append(peak_megabytes(path))
        in_python = from_python(calls[0], path)
        write_lines(calls[0], 1, path)
        single = wall_seconds(solve, runs=31)
    import_torch = wall_seconds([sys.executable, "-c", "import torch"], runs=3)
    theirs = {call["id"]: uncached[call["id"]] for call in calls}
    return {
        "`solve --json` on 1,500 lines, start-up included": spread(
            compare("Lines of JSON", "line", per_line, theirs)
        ),
        "Its peak memory": f"{peaks[0]:.1f} MB for 100,000 lines, {peaks[1]:.1f} MB for 1,000,000",
        "Python's `solve` of `add` on one axis": in_python,
        "One `solve`, start to exit": (
            f"{duration(single)}, {times(import_torch / single)} faster than `import torch` "
            f"({duration(import_torch)})"
        ),
    }
