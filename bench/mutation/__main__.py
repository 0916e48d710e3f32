"""Holds `validate` to PyTorch on mutants of every rule. docs/performance.md has the method."""

import argparse
import json
import os
import random
import re
import signal
import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from bench.common import Json, ask, print_table
from bench.mutation.kernels import has_kernel, is_stood_in_for
from bench.mutation.mutants import Mutant, claim, mutate, read_calls
from bench.mutation.witness import Judge, Unjudged

# Of each kind, for one call.
MOST_MUTANTS = {"sample": 12, "real": 2}
# The draws on which PyTorch must agree to call a mutant right; more if it was refuted by value.
TRIALS = {"sample": (15, 450), "real": (6, 45)}
SECONDS_FOR_MUTANT = 120
HEADINGS = (
    *("wrong", "of those, by value alone", "of the wrong, refuted"),
    *("right", "of those, refuted by value", "of those, refused", "unjudged"),
)


@dataclass
class Outcome:
    call: Json
    mutant: Mutant
    answer: Json  # Of `validate`.
    truth: str = "unjudged"  # Or "right", "shapes" or "values".
    reason: str = "PyTorch crashed or hung"

    @property
    def is_wrong(self) -> bool:
        return self.truth in ("shapes", "values")

    @property
    def is_refuted(self) -> bool:
        return self.answer["ok"] is False

    @property
    def is_refuted_by_value(self) -> bool:
        """Otherwise a rank's call was refused before it ran."""
        return any("index" in failure for failure in self.answer["failures"])


def _judge(outcomes: list[Outcome], seed: int) -> Iterator[tuple[str, str]]:
    judge = None
    for outcome in outcomes:
        signal.alarm(SECONDS_FOR_MUTANT)
        if judge is None or judge.call is not outcome.call:
            judge = Judge(outcome.call, seed)
        is_by_value = outcome.is_refuted_by_value
        try:
            witness = judge.find(outcome.mutant, TRIALS[outcome.call["size"]][is_by_value])
        except Unjudged:
            yield "unjudged", "PyTorch refuses the unsharded call"
            continue
        is_refused = outcome.is_refuted and not is_by_value
        if witness is None and is_refused and is_stood_in_for(outcome.call["op"]):
            yield "unjudged", "no kernel of PyTorch's can say whether these shapes fit"
        elif witness is None and is_by_value and not judge.sees_every_result():
            yield "unjudged", "PyTorch gives no value for a result"
        elif witness is None:
            yield "right", ""
        else:
            yield "values" if witness.is_of_values else "shapes", witness.reason


def judge_in_child(outcomes: list[Outcome], seed: int) -> None:
    """Some of PyTorch's kernels trust their shapes, and die on a mutant's. It stays unjudged."""
    while outcomes:
        reading, writing = os.pipe()
        child = os.fork()
        if child == 0:
            # PyTorch warns of much that mutants do.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
            sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.stdout)
            for verdict in _judge(outcomes, seed):
                os.write(writing, json.dumps(verdict).encode() + b"\n")
            os._exit(0)
        os.close(writing)
        with open(reading) as pipe:
            verdicts = [json.loads(line) for line in pipe]
        if os.WIFEXITED(status := os.waitpid(child, 0)[1]) and status != 0:
            raise RuntimeError(f"the judge failed on {outcomes[len(verdicts)].call}")
        for outcome, verdict in zip(outcomes, verdicts, strict=False):
            outcome.truth, outcome.reason = verdict
        outcomes = outcomes[len(verdicts) + 1 :]


def run(calls: list[Json], seed: int) -> list[Outcome]:
    mutants = mutate(calls, MOST_MUTANTS, seed)
    pairs = [(call, m) for call, own in zip(calls, mutants, strict=True) for m in own]
    answers = ask(["validate", "--seed", str(seed)], [claim(*pair) for pair in pairs])
    # A mutant that puts two kinds of reduction on one tensor, or two routings on one call, is no
    # claim at all.
    outcomes = [Outcome(*pair, a) for pair, a in zip(pairs, answers, strict=True) if "ok" in a]
    by_op: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        by_op.setdefault(outcome.call["op"], []).append(outcome)
    for own in by_op.values():
        judge_in_child(own, seed)
    return outcomes


def _counts(outcomes: list[Outcome]) -> list[str]:
    counts = Counter[str]()
    for outcome in outcomes:
        counts[outcome.truth] += 1
        counts["wrong"] += outcome.is_wrong
        counts["caught"] += outcome.is_wrong and outcome.is_refuted
        if outcome.truth == "right" and outcome.is_refuted:
            counts["accused" if outcome.is_refuted_by_value else "refused"] += 1
    columns = ("wrong", "values", "caught", "right", "accused", "refused", "unjudged")
    return [f"{counts[column]:,}" for column in columns]


def report(outcomes: list[Outcome]) -> bool:
    """Prints each disagreement as a description to validate, and then the totals."""
    survivors = [o for o in outcomes if o.is_wrong and not o.is_refuted]
    accused = [o for o in outcomes if o.truth == "right" and o.is_refuted]
    for outcome in survivors + accused:
        ours = outcome.answer["failures"][0]["message"] if outcome.is_refuted else None
        verdict = outcome.answer.get("reason", "ok")
        note = f"refuted, but right: {ours}" if ours else f"survives: {outcome.reason}; {verdict}"
        print(json.dumps({"note": note, **claim(outcome.call, outcome.mutant)}))
    groups: dict[tuple[str, str], list[Outcome]] = {}
    for outcome in outcomes:
        groups.setdefault((outcome.call["size"], outcome.mutant.kind), []).append(outcome)
    print_table(
        f"Mutants of {len({outcome.call['op'] for outcome in outcomes}):,} ops",
        ("size", "mutation", *HEADINGS),
        [
            *([*key, *_counts(groups[key])] for key in sorted(groups)),
            ["all", "", *_counts(outcomes)],
        ],
    )
    wrong = sum(outcome.is_wrong for outcome in outcomes)
    share = 1 - len(survivors) / max(wrong, 1)
    print(f"\nRefuted: {share:.3%} of {wrong:,} wrong mutants, and {len(accused)} right ones.")
    # A few ops refuse an empty piece that PyTorch's CPU kernel happens to let through.
    return wrong > 0 and share >= 0.999 and not any(o.is_refuted_by_value for o in accused)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench mutation", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--share", type=float, default=1.0, help="of the calls, drawn at random")
    parser.add_argument("--ops", default="", help="a regular expression for the ops' names")
    parser.add_argument("--size", choices=MOST_MUTANTS, help="only the calls of this size")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    rng = random.Random(options.seed)
    calls = [
        call
        for call in read_calls(options.seed)
        if has_kernel(call["op"])
        and re.search(options.ops, call["op"])
        and options.size in (None, call["size"])
        and rng.random() < options.share
    ]
    return 0 if report(run(calls, options.seed)) else 1


if __name__ == "__main__":
    sys.exit(main())
