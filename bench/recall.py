"""Holds the rules to real PyTorch: are they right, and how many right strategies do they offer?"""

import json
import logging
import re
import statistics
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress

import torch
from torch.distributed.tensor import Partial
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.utils._pytree import tree_leaves

from bench import dtensor, oracle
from bench.common import PROGRAM, ROOT, Json, ask, print_table, read_lines

# The placements of the inputs and of the results that are tensors.
Row = tuple[tuple[str, ...], tuple[str, ...]]

KINDS: dict[str, Callable[[str], bool]] = {
    "`R` and `S`": lambda placement: placement[0] != "P",
    "those and `P(sum)`": lambda placement: placement[0] != "P" or placement == "P(sum)",
    "every placement": lambda placement: True,
}


def row_of(strategy: Json) -> Row:
    return tuple(filter(None, strategy["inputs"])), tuple(filter(None, strategy["outputs"]))


def right_rows(case: Json) -> set[Row]:
    # What is right on two ranks alone is an accident of even pieces.
    worlds = (2, 3) if case["mesh"] == [2] else case["mesh"]
    return set(map(row_of, oracle.truth(case, worlds)))


def spelled(specs: object) -> tuple[str, ...]:
    """A masked or norm partial counts as the plain one that it derives from."""
    placements = [
        leaf.placements[0] for leaf in tree_leaves(specs) if isinstance(leaf, DTensorSpec)
    ]
    return tuple(f"P({p.reduce_op})" if isinstance(p, Partial) else str(p) for p in placements)


def dtensor_rows(case: Json, right: set[Row]) -> set[Row]:
    """A rule of DTensor's may read its inputs' placements, so it is asked from each right row's."""
    call, rows = oracle.Call(case), set()
    with dtensor.fake_mesh(case["mesh"]) as mesh:
        for inputs in sorted({inputs for inputs, _ in right}):
            texts = iter(inputs)
            specs = [
                s and dtensor.spec(s | {"placements": [next(texts)]}, mesh) for s in call.slots
            ]
            named = call.arguments(specs)
            declared = [a for a in call.op._schema.arguments if not a.kwarg_only]
            args = [named.pop(a.name, a.default_value) for a in declared]
            with suppress(RuntimeError, AssertionError, ValueError):  # It has no rule, or refuses.
                for choice in dtensor.strategies(dtensor.schema_of(call.op, args, named)):
                    rows.add((spelled(choice[0]), spelled(choice[1])))
    return rows


def refuted(case: Json, strategies: list[Json], right: set[Row]) -> Iterator[Json]:
    """The oracle runs no rewrite, and leaves some right rows out of its search."""
    for strategy in strategies:
        if row_of(strategy) not in right and not strategy.get("rewrite"):
            with suppress(oracle.OutOfScope):
                if not oracle.holds(case, strategy, case["mesh"][0]):
                    yield strategy


def recall(right: list[set[Row]], offered: list[set[Row]], counts: Callable[[str], bool]) -> str:
    wanted = [{row for row in rows if all(map(counts, row[0] + row[1]))} for rows in right]
    shares = (len(rows & own) / len(rows) for rows, own in zip(wanted, offered, strict=True))
    return f"{statistics.mean(shares):.1%}"


def distinct_name(schema: str) -> str:
    """One name for an op's overloads, its in-place and foreach forms, and its namesakes."""
    name = schema.partition("(")[0].rpartition("::")[2].partition(".")[0]
    return re.sub(r"^(_foreach_|__i?)|_+$", "", name)


def main() -> None:
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    listing = subprocess.check_output([PROGRAM, "ops", "--json"]).splitlines()
    names = {distinct_name(json.loads(line)["schema"]) for line in listing}
    print(f"The registry has {len(names):,} distinct ops, in {len(listing):,} forms.", flush=True)

    cases = read_lines(ROOT / "bench/recall.jsonl")
    right = [right_rows(case) for case in cases]
    offered = [answer["strategies"] for answer in ask(["strategies"], cases)]
    ours = [set(map(row_of, strategies)) for strategies in offered]
    theirs = list(map(dtensor_rows, cases, right))
    print_table(
        f"The share of the right strategies that is offered, on {len(cases)} calls",
        ["Strategies made of", "shardwise", "DTensor"],
        [[kind, recall(right, ours, f), recall(right, theirs, f)] for kind, f in KINDS.items()],
    )
    wrong = [
        f"{case['id']}: {strategy}"
        for case, strategies, rows in zip(cases, offered, right, strict=True)
        for strategy in refuted(case, strategies, rows)
    ]
    print(f"\nPyTorch refutes {len(wrong)} of our strategies.", *wrong, sep="\n")
    raise SystemExit(bool(wrong))


if __name__ == "__main__":
    main()
