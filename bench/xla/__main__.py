"""Holds our bytes to those of XLA's partitioner, on seeded calls, and proves our answers."""

import argparse
import json
import statistics
import sys
from collections import defaultdict

from bench.common import Json, ask, print_table
from bench.xla.cases import FAMILIES, draw_call
from bench.xla.partitioner import configure_jax, describe, tensor_json

# Keeps a ratio finite where one side moves nothing.
FLOOR = 1024


def draw(seed: int, count: int) -> list[Json]:
    configure_jax()
    described = (
        describe(f"{family}/{k}", *draw_call(family, seed, k))
        for family in FAMILIES
        for k in range(count)
    )
    return [json.loads(json.dumps(case, default=tensor_json)) for case in described]


def our_bytes(cases: list[Json]) -> dict[str, int]:
    moved = {}
    for command, key in (("solve", "op"), ("reshard", "tensor")):
        for answer in ask([command, "--objective", "bytes"], [c for c in cases if key in c]):
            moved[answer["id"]] = answer["cost"]["bytes"]
    return moved


def row(name: str, pairs: list[tuple[int, int]]) -> list[str]:
    cheaper = sum(ours < xla for ours, xla in pairs)
    dearer = sum(ours > xla for ours, xla in pairs)
    mean = statistics.geometric_mean((ours + FLOOR) / (xla + FLOOR) for ours, xla in pairs)
    return [name, str(cheaper), str(len(pairs) - cheaper - dearer), str(dearer), f"{mean:.3f}"]


def compare(cases: list[Json]) -> bool:
    ours = our_bytes(cases)
    plain = our_bytes([{**case, "features": []} for case in cases])
    xla = {case["id"]: case["expect"]["max_bytes"] for case in cases}
    families = defaultdict(list)
    for name, moved in xla.items():
        families[name.split("/")[0]].append((ours[name], moved))
    print_table(
        "Bytes, as a share of XLA's",
        ("family", "cheaper", "equal", "dearer", "geometric mean"),
        [
            *(row(name, pairs) for name, pairs in families.items()),
            row("all", [(ours[name], moved) for name, moved in xla.items()]),
            row("all, with no features", [(plain[name], moved) for name, moved in xla.items()]),
        ],
    )
    dearer = [case for case in cases if ours[case["id"]] > xla[case["id"]]]
    for case in dearer:
        print(json.dumps(case))
    return not dearer


def prove(cases: list[Json]) -> bool:
    answers = ask(["validate", "--objective", "bytes"], cases)
    for answer in answers:
        if answer.get("ok") is not True:
            print(json.dumps(answer))
    proven = [answer["bytes"] for answer in answers if answer.get("ok") is True]
    exact = len([counts for counts in proven if counts["sent"] == counts["priced"]])
    print(f"\nProven: {len(proven)} of {len(cases)}. The simulator sends the price in {exact}.")
    return exact == len(cases)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench xla", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=10, help="calls of each family")
    options = parser.parse_args()
    cases = draw(options.seed, options.count)
    return 0 if all([compare(cases), prove(cases)]) else 1


if __name__ == "__main__":
    sys.exit(main())
