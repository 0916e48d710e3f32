"""Plans problems of the ASPLOS 2025 contest on intra-operator parallelism (google/iopddl), and
prices each solution with code of its own."""

import argparse
import gzip
import itertools
import json
import statistics
from collections import Counter
from pathlib import Path

from bench.common import Json, print_table
from bench.plan import plan

# The best cost of any contest entry, on 8 cores in 60 to 300 s.
RECORDS = {
    "A": 6_548_641_531,
    "B": 532_843,
    "C": 84_102_445_260,
    "D": 313_613_524_736,
    "G": 217_039,
    "K": 2_274_276_676,
    "L": 1_970_993_742,
    "M": 49_928_460_991,
    "N": 202_739_586_553,
    "P": 662_197_407_330,
    "Q": 526_776_842_042,
    "R": 371_899_551_572,
    "S": 1_534_613_444,
    "T": 682_895_254_913,
    "U": 2_569_342_178,
    "V": 1_632_051,
}
# Writing the answer comes on top of the time limit.
GRACE_SECONDS = 1


def price(problem: Json, solution: list[int]) -> int:
    """Raises ValueError for a solution that is malformed or over the memory limit."""
    nodes, edges = problem["nodes"], problem["edges"]
    costs = nodes["costs"]
    if not all(0 <= choice < len(row) for choice, row in zip(solution, costs, strict=True)):
        raise ValueError("a node has no such strategy")
    changes: Counter[int] = Counter()
    for (start, end), row, choice in zip(
        nodes["intervals"], nodes["usages"], solution, strict=True
    ):
        if start < end:
            changes[start] += row[choice]
            changes[end] -= row[choice]
    peak = max(itertools.accumulate(changes[time] for time in sorted(changes)), default=0)
    if peak > problem.get("usage_limit", peak):
        raise ValueError("over the memory limit")
    total: int = sum(row[choice] for row, choice in zip(costs, solution, strict=True))
    for (first, second), table in zip(edges["nodes"], edges["costs"], strict=True):
        total += table[solution[first] * len(costs[second]) + solution[second]]
    return total


def letter_of(path: Path) -> str:
    return path.name.partition(".")[0].removeprefix("asplos-2025-iopddl-")


def score(path: Path, seconds: float) -> tuple[float, float]:
    """The record over our cost, and our gap. Raises ValueError for an answer that is void."""
    record = RECORDS[letter_of(path)]
    run = plan(path, "--iopddl", "--time-limit", str(seconds))
    if run.seconds > seconds + GRACE_SECONDS:
        raise ValueError(f"took {run.seconds:.0f} s")
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        cost = price(json.load(file)["problem"], run.answer["solution"])
    claimed, bound = run.answer["cost"], run.answer["lower_bound"]
    if cost != claimed or bound > min(cost, record):
        raise ValueError(f"claims {claimed} with a bound of {bound}, and costs {cost}")
    return record / cost, cost / max(bound, 1) - 1


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench contest", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="as asplos-2025-iopddl-A.json[.gz]")
    parser.add_argument("--seconds", type=float, default=60, help="for each problem; default: 60")
    options = parser.parse_args()
    for path in options.files:
        if not path.is_file():
            parser.error(f"{path}: no such file")
        if letter_of(path) not in RECORDS:
            parser.error(f"{path}: expected the name of one of the problems {', '.join(RECORDS)}")
    rows, scores = [], []
    for path in options.files:
        try:
            scored, gap = score(path, options.seconds)
            scores.append(scored)
            rows.append([letter_of(path), f"{scored:.4f}", f"{gap:.1%}"])
        except ValueError as error:
            scores.append(0)
            rows.append([letter_of(path), f"0: {error}", ""])
    rows.append(["mean", f"{statistics.mean(scores):.4f}", ""])
    print_table(
        f"The record over our cost after {options.seconds:g} s",
        ["Problem", "Score", "Above our bound"],
        rows,
    )
    raise SystemExit(not all(scores))


if __name__ == "__main__":
    main()
