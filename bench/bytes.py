"""Prices DTensor's choices on random calls with our byte formulas, beside our own choices."""

import itertools
import logging
import math
import operator
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Partial, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.utils._pytree import tree_leaves

from bench import dtensor
from bench.common import Json, ask, print_table

# The calls on each mesh. DTensor takes far longer on three axes.
_COUNTS = {(2, 2): 200, (2, 4): 200, (3, 2): 200, (2, 2, 2): 20, (2, 3, 2): 20}
_SIZES = (8, 12, 24, 24, 48, 10)


@dataclass
class Choice:
    """DTensor's strategy as a claim for `validate`, and the bytes of its reshards."""

    call: Json
    claim: Json
    greedy_bytes: int
    min_cost_bytes: int


def random_call(rng: random.Random, mesh: Sequence[int]) -> Json:
    def tensor(*shape: int) -> Json:
        options = ["R", "P(sum)", *(f"S({dim})" for dim in range(len(shape)))]
        return {"shape": list(shape), "placements": [rng.choice(options) for _ in mesh]}

    m, k, n = (rng.choice(_SIZES) for _ in range(3))
    dim = rng.randrange(2)
    calls: dict[str, list[Any]] = {
        "add.Tensor": [tensor(m, n), rng.choice([tensor(m, n), tensor(n)])],
        "mul.Tensor": [tensor(m, n), tensor(m, n)],
        "gelu.default": [tensor(m, n)],
        "mm.default": [tensor(m, k), tensor(k, n)],
        "addmm.default": [tensor(n), tensor(m, k), tensor(k, n)],
        "bmm.default": [tensor(4, m, k), tensor(4, k, n)],
        "sum.dim_IntList": [tensor(4, m, n), [dim]],
        "mean.dim": [tensor(m, n), [dim]],
        "amax.default": [tensor(m, n), [dim]],
        "cumsum.default": [tensor(m, n), dim],
        "_softmax.default": [tensor(4, m, n), -1, False],
        "native_layer_norm.default": [tensor(4, m, n), [n], tensor(n), tensor(n), 1e-5],
        "cat.default": [[tensor(m, n), tensor(m, n)], dim],
        "slice.Tensor": [tensor(m, n), dim, 1, 5],
    }
    op = rng.choice(list(calls))
    return {"op": f"aten.{op}", "mesh": list(mesh), "args": calls[op]}


def piece_bytes(tensor: DTensorSpec, *layouts: Sequence[Placement]) -> int:
    """The bytes that the largest pieces of these layouts have in common."""
    assert tensor.tensor_meta is not None

    def parts(dim: int, layout: Sequence[Placement]) -> int:
        return math.prod(
            n for n, p in zip(tensor.mesh.shape, layout, strict=True) if p.is_shard(dim)
        )

    sizes = (
        math.ceil(size / max(parts(dim, layout) for layout in layouts))
        for dim, size in enumerate(tensor.shape)
    )
    return math.prod(sizes) * tensor.tensor_meta.dtype.itemsize


def reshard_bytes(source: DTensorSpec, target: DTensorSpec, *, min_cost: bool) -> int:
    total, layout = 0, list(source.placements)
    for step in dtensor.reshard_steps(source, target, min_cost=min_cost):
        before, ranks = list(layout), source.mesh.size(step.mesh_dim)
        old, layout[step.mesh_dim] = step.src_dst_placements
        if old.is_partial() and not layout[step.mesh_dim].is_shard():
            total += math.ceil(2 * (ranks - 1) * piece_bytes(source, before) / ranks)
        elif not old.is_replicate():
            # A gather sends the piece before, a reduce_scatter the piece after, and an all_to_all
            # what the two have in common: in each case, their overlap.
            total += (ranks - 1) * piece_bytes(source, before, layout)
    return total


def spelled(tensor: DTensorSpec) -> list[str]:
    if any(type(p) not in (Replicate, Shard, Partial) for p in tensor.placements):
        raise NotImplementedError("a placement that only DTensor has")
    return [str(p) for p in tensor.placements]


def dtensor_choice(call: Json, mesh: DeviceMesh, *, min_cost: bool) -> Choice | None:
    """None where DTensor refuses the call. `min_cost` is the planner that prices its strategies."""

    def specs(tree: object) -> list[DTensorSpec]:
        return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, DTensorSpec)]

    schema = dtensor.op_schema(call, mesh)
    try:
        with dtensor.planning(min_cost=min_cost):
            decision = dtensor.decide(schema)
        given = specs(schema.args_schema)
        wanted = specs((decision.redistribute_schema or schema).args_schema)
        claim = {
            "inputs": [spelled(tensor) for tensor in wanted],
            "outputs": [spelled(tensor) for tensor in specs(decision.output_spec)],
        }
        moves = [(old, new) for old, new in zip(given, wanted, strict=True) if old != new]
        greedy, least = (sum(reshard_bytes(*m, min_cost=on) for m in moves) for on in (False, True))
        return Choice(call, claim, greedy, least)
    except (RuntimeError, AssertionError):
        return None


def right_choices(calls: Sequence[Json], *, min_cost: bool) -> list[Choice]:
    """DTensor's, on the calls that it takes and where the simulator confirms its strategy."""
    choices: list[Choice] = []
    for shape, group in itertools.groupby(calls, lambda call: call["mesh"]):
        with dtensor.fake_mesh(shape) as mesh:
            choices += filter(None, (dtensor_choice(c, mesh, min_cost=min_cost) for c in group))
    verdicts = ask(["validate"], [{**choice.call, "strategy": choice.claim} for choice in choices])
    return [choice for choice, verdict in zip(choices, verdicts, strict=True) if verdict.get("ok")]


def rows(planner: str, choices: Sequence[Choice], theirs: Sequence[int]) -> Iterator[list[str]]:
    for objective, flags in {"default": [], "bytes": ["--objective", "bytes"]}.items():
        ours = [a["cost"]["bytes"] for a in ask(["solve", *flags], [c.call for c in choices])]
        yield [
            planner,
            objective,
            f"{len(choices):,}",
            f"{sum(ours):,} against {sum(theirs):,}",
            f"{1 - sum(ours) / sum(theirs):.1%}",
            str(sum(map(operator.lt, ours, theirs))),
            str(sum(map(operator.gt, ours, theirs))),
        ]


def comparisons(calls: Sequence[Json]) -> Iterator[list[str]]:
    usual = right_choices(calls, min_cost=False)
    yield from rows("greedy", usual, [choice.greedy_bytes for choice in usual])
    yield from rows("min-cost, for the steps", usual, [choice.min_cost_bytes for choice in usual])
    # Pricing every strategy with the min-cost planner is slow, and on three axes far slower.
    few = right_choices([call for call in calls if len(call["mesh"]) == 2][::15], min_cost=True)
    yield from rows("min-cost, for the strategy too", few, [c.min_cost_bytes for c in few])


def main() -> None:
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    rng = random.Random(0)
    calls = [random_call(rng, shape) for shape, count in _COUNTS.items() for _ in range(count)]
    print_table(
        f"Bytes moved on {len(calls):,} random calls",
        ["DTensor's planner", "Objective", "Calls", "Bytes", "Fewer by", "Cheaper on", "Dearer on"],
        comparisons(calls),
    )


if __name__ == "__main__":
    main()
