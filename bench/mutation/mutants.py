"""Mutants of the registry's rules, each a claim about one call."""

import json
import random
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

from bench.common import ROOT, Json, ask

CALLS_PROGRAM = ROOT / "bazel-bin/bench/mutation_calls"
# Between them they leave most dims even, uneven, and with empty pieces.
RANKS = (2, 3, 4, 7)
PARTIALS = ("P(sum)", "P(avg)", "P(max)", "P(min)", "P(product)")

Row = tuple[str | None, ...]


@dataclass(frozen=True)
class Mutant:
    """A row that every axis of the mesh takes, with the op unchanged."""

    kind: str
    mesh: tuple[int, ...]
    row: Row


def read_calls(seed: int) -> list[Json]:
    printed = subprocess.run([CALLS_PROGRAM, str(seed)], capture_output=True, check=True)
    return [json.loads(line) for line in printed.stdout.splitlines()]


def describe(call: Json, mesh: tuple[int, ...]) -> Json:
    return {"op": call["op"], "mesh": mesh, "args": call["args"], "outputs": call["outputs"]}


def claim(call: Json, mutant: Mutant) -> Json:
    layouts = [placement and [placement] * len(mutant.mesh) for placement in mutant.row]
    inputs = len(call["inputs"])
    strategy = {"inputs": layouts[:inputs], "outputs": layouts[inputs:]}
    return {**describe(call, mutant.mesh), "strategy": strategy}


def _rows(answer: Json) -> dict[Row, bool]:
    """Each offered row, and whether it needs a rewrite."""
    return {(*row["inputs"], *row["outputs"]): "rewrite" in row for row in answer["strategies"]}


def _changed(call: Json, row: Row, rng: random.Random) -> Row:
    tensors = call["inputs"] + call["outputs"]
    slot = rng.choice([slot for slot, tensor in enumerate(tensors) if tensor])
    splits = [f"S({dim})" for dim in range(len(tensors[slot]["shape"]))]
    is_ordered = not tensors[slot]["dtype"].startswith("complex")
    partials = [p for p in PARTIALS if is_ordered or p not in ("P(max)", "P(min)")]
    other = rng.choice([p for p in ("R", *splits, *partials) if p != row[slot]])
    return (*row[:slot], other, *row[slot + 1 :])


def _strided(call: Json, row: Row, rng: random.Random) -> Row:
    """Most of the row's splits, in as many groups as the dims allow."""
    groups = rng.choice((2, 2, 3))

    def stride(tensor: Json, placement: str | None) -> str | None:
        if placement is None or not re.fullmatch(r"S\(\d+\)", placement) or rng.random() < 0.1:
            return placement
        fits = tensor["shape"][int(placement[2:-1])] % groups == 0
        return f"{placement[:-1]}/{groups})" if fits else placement

    return tuple(map(stride, call["inputs"] + call["outputs"], row))


def _ragged(call: Json, row: Row, rng: random.Random) -> Row:
    """Most of the row's splits, by token or by expert. A ragged row may lose a ragged split."""
    offs = call["args"].get("offs")
    experts = offs["shape"][0] if isinstance(offs, dict) and offs["shape"] else 3
    patterns = ("tokens", f"experts={experts}")
    usual = rng.choice(patterns)

    def route(placement: str | None) -> str | None:
        if placement is None or (split := re.match(r"S\(\d+", placement)) is None:
            return placement
        if rng.random() < 0.1:
            return rng.choice((f"{split[0]})", f"{split[0]}/{rng.choice(patterns)})"))
        return placement if "/" in placement else f"{split[0]}/{usual})"

    return tuple(map(route, row))


def _weakened(offers: dict[int, dict[Row, bool]]) -> Iterator[Mutant]:
    """On one rank every condition holds, so a row that more ranks lack has a condition."""
    for row, always_rewrites in offers[1].items():
        lacking = [ranks for ranks in RANKS if row not in offers[ranks]]
        rewritten = [ranks for ranks in RANKS if offers[ranks].get(row)]
        yield from (Mutant("rewrite", (ranks,), row) for ranks in rewritten)
        if (lacking or rewritten) and not always_rewrites:
            yield from (Mutant("condition", (ranks,), row) for ranks in lacking)
            yield Mutant("condition", (2, 2), row)


def mutate(calls: list[Json], most: dict[str, int], seed: int) -> list[list[Mutant]]:
    """For each call, up to `most[its size]` mutants of each kind."""
    counts = (1, *RANKS)
    asked = [describe(call, (n,)) for call in calls for n in counts]
    answers = iter(ask(["strategies", "--features", "all"], asked))
    mutants = []
    for call in calls:
        rng = random.Random(f"{seed} {call['op']} {call['args']}")
        offers = {ranks: _rows(next(answers)) for ranks in counts}
        found = list(_weakened(offers))
        limit = most[call["size"]]
        for _ in range(limit if any(call["inputs"] + call["outputs"]) else 0):
            ranks = rng.choice(RANKS)
            row = rng.choice([row for row, rewrites in offers[ranks].items() if not rewrites])
            found.append(Mutant("placement", (ranks,), _changed(call, row, rng)))
            if (strided := _strided(call, row, rng)) != row:
                found.append(Mutant("stride", (ranks,), strided))
        for _ in range(limit // 2 if any(call["inputs"] + call["outputs"]) else 0):
            ranks = rng.choice(RANKS)
            row = rng.choice(list(offers[ranks]))
            if (ragged := _ragged(call, row, rng)) != row:
                found.append(Mutant("ragged", (ranks,), ragged))
        found = list(dict.fromkeys(found))
        rng.shuffle(found)
        kinds = ("placement", "condition", "rewrite", "stride", "ragged")
        mutants.append([m for kind in kinds for m in [m for m in found if m.kind == kind][:limit]])
    return mutants
