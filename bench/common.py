"""What the benchmarks share: paths, running the program, and printing tables."""

import itertools
import json
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = ROOT / "bazel-bin/cli/shardwise"
CALLS = ROOT / "bench/calls.jsonl"


def read_lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def ask(arguments: Sequence[str], descriptions: Sequence[Json]) -> list[Json]:
    """The program's answer to each description."""
    text = "".join(json.dumps(description) + "\n" for description in descriptions)
    command = [str(PROGRAM), *arguments, "--json", "-"]
    run = subprocess.run(command, input=text, text=True, capture_output=True, check=False)
    answers = [json.loads(line) for line in run.stdout.splitlines()]
    if len(answers) != len(descriptions):
        raise RuntimeError(f"{len(answers)} answers to {len(descriptions)} lines: {run.stderr}")
    return answers


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def times(ratio: float) -> str:
    return f"{float(f'{ratio:.3g}'):,.10g} times"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n### {title}\n")
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(row) + " |", flush=True)
