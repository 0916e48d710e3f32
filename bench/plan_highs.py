"""A problem in the contest's format as an integer program, solved by HiGHS.

A binary variable picks each node's strategy. Each allowed pair on an edge has a continuous one, and
those add up to the ends' variables. The memory in use is a running sum over time.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import highspy
import numpy as np

FORBIDDEN = 10**18
Terms = list[tuple[int, float]]


@dataclass
class Outcome:
    """The best cost, if any solution was found, and the seconds and cost of each improvement."""

    cost: int | None = None
    is_optimal: bool = False
    seconds: float = 0
    history: list[tuple[float, float]] = field(default_factory=list)


def cost_of(problem: dict[str, Any], solution: list[int]) -> int:
    costs, edges = problem["nodes"]["costs"], problem["edges"]
    total: int = sum(own[pick] for own, pick in zip(costs, solution, strict=True))
    for (a, b), table in zip(edges["nodes"], edges["costs"], strict=True):
        total += table[solution[a] * len(costs[b]) + solution[b]]
    return total


class _Program:
    def __init__(self, problem: dict[str, Any]) -> None:
        self.costs: list[float] = []
        self.rows: list[tuple[Terms, float]] = []
        self.picks = [[self.add(cost) for cost in own] for own in problem["nodes"]["costs"]]
        self.binaries = len(self.costs)
        self.rows += [([(pick, 1.0) for pick in own], 1) for own in self.picks]
        for (a, b), table in zip(problem["edges"]["nodes"], problem["edges"]["costs"], strict=True):
            self.add_edge(self.picks[a], self.picks[b], table)
        if "usage_limit" in problem:
            self.add_memory(problem["nodes"], problem["usage_limit"])

    def add(self, cost: float) -> int:
        """A variable between 0 and 1."""
        self.costs.append(cost)
        return len(self.costs) - 1

    def add_edge(self, first: list[int], second: list[int], table: list[int]) -> None:
        sums: list[Terms] = [[(pick, -1.0)] for pick in first + second]
        for index, cost in enumerate(table):
            if cost < FORBIDDEN:
                pair = (self.add(cost), 1.0)
                sums[index // len(second)].append(pair)
                sums[len(first) + index % len(second)].append(pair)
        self.rows += [(terms, 0) for terms in sums]

    def add_memory(self, nodes: dict[str, Any], limit: int) -> None:
        changes: dict[int, Terms] = defaultdict(list)
        for picks, span, usages in zip(
            self.picks, nodes["intervals"], nodes["usages"], strict=True
        ):
            for time, sign in zip(span, (1, -1), strict=True) if span[0] < span[1] else ():
                changes[time] += [(p, sign * u / limit) for p, u in zip(picks, usages, strict=True)]
        before: Terms = []
        for time in sorted(changes):
            share = self.add(0)
            self.rows.append(([*before, *changes[time], (share, -1.0)], 0))
            before = [(share, 1.0)]

    def load(self, highs: Any, scale: float) -> None:
        count = len(self.costs)
        highs.addVars(count, np.zeros(count), np.ones(count))
        highs.changeColsCost(count, np.arange(count, dtype=np.int32), np.array(self.costs) / scale)
        integer = np.ones(self.binaries, dtype=np.uint8)
        highs.changeColsIntegrality(
            self.binaries, np.arange(self.binaries, dtype=np.int32), integer
        )
        sides = np.array([side for _, side in self.rows], dtype=float)
        starts = np.cumsum([0] + [len(terms) for terms, _ in self.rows[:-1]], dtype=np.int32)
        columns, values = zip(*(term for terms, _ in self.rows for term in terms), strict=True)
        indices = np.array(columns, dtype=np.int32)
        highs.addRows(len(sides), sides, sides, len(values), starts, indices, np.array(values))


def solve(problem: dict[str, Any], seconds: float, threads: int = 1) -> Outcome:
    """The time counts from when the program is loaded."""
    program = _Program(problem)
    scale = max(max(program.costs), 1) / 1e6
    highs = highspy.Highs()
    options = {"output_flag": False, "time_limit": seconds, "threads": threads, "mip_rel_gap": 1e-9}
    for name, value in options.items():
        highs.setOptionValue(name, value)
    program.load(highs, scale)
    outcome = Outcome()
    highs.cbMipImprovingSolution.subscribe(
        lambda event: outcome.history.append(
            (event.data_out.running_time, event.data_out.objective_function_value * scale)
        )
    )
    highs.run()
    outcome.seconds = highs.getRunTime()
    outcome.is_optimal = highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    if outcome.history or outcome.is_optimal:
        values = highs.getSolution().col_value
        solution = [int(np.argmax([values[pick] for pick in own])) for own in program.picks]
        outcome.cost = cost_of(problem, solution)
    return outcome
