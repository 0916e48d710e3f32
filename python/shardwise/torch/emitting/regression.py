"""An op's rule as cases for `shardwise test`."""

import json
from collections.abc import Iterator
from typing import Any

from shardwise._engine import Engine
from shardwise._native import Error
from shardwise._reference import Reference

# Most samples split evenly on one of these, and unevenly on the other.
_MESHES = ([2], [3])


def cases_of(reference: Reference) -> Iterator[str]:
    """A line for each sample and mesh."""
    for number, sample in enumerate(reference.samples(), 1):
        for mesh in _MESHES:
            call = {"op": reference.name, "mesh": mesh, "args": sample}
            offers = reference.engine.strategies(call)["strategies"]
            never = [
                row for row in _tempting(call, offers) if _is_refuted(reference.engine, call, row)
            ]
            expect = {"offers": offers} | ({"never": never} if never else {})
            yield json.dumps(
                {"id": f"{reference.name}-{number}-on-{mesh[0]}", **call, "expect": expect}
            )


def _tempting(call: dict[str, Any], offers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """What the rule of a pointwise and linear op would offer, and this one does not."""
    plain = [{"inputs": row["inputs"], "outputs": row["outputs"]} for row in offers]
    ranks = [len(v["shape"]) for v in call["args"].values() if isinstance(v, dict)]
    rows = [
        {side: [slot and placement for slot in slots] for side, slots in plain[0].items()}
        for placement in [*(f"S({dim})" for dim in range(min(ranks, default=0))), "P(sum)"]
    ]
    return [row for row in rows if row not in plain]


def _is_refuted(engine: Engine, call: dict[str, Any], row: dict[str, Any]) -> bool:
    try:
        return engine.validate({**call, "strategy": row})["ok"] is False
    except Error:  # It splits a dim that a result lacks.
        return False
