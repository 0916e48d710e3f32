"""Prices DTensor's choices on random calls with our byte formulas, beside our own choices."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Partial, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.utils._pytree import tree_leaves

from bench import dtensor
from bench.common import Json, ask

_CALLS_PER_MESH = 200
_MESHES = ([2, 2], [2, 4], [3, 2], [2, 2, 2], [2, 3, 2])
_SIZES = (8, 12, 24, 24, 48, 10)


@dataclass
class Choice:
    """DTensor's strategy as a claim for `validate`, and the bytes of its reshards."""

    call: Json
    claim: Json
    bytes: int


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


def reshard_bytes(source: DTensorSpec, target: DTensorSpec) -> int:
    total, layout = 0, list(source.placements)
    for step in dtensor.reshard_steps(source, target, min_cost=False):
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


def dtensor_choice(call: Json, mesh: DeviceMesh) -> Choice | None:
    """None where DTensor refuses the call."""

    def specs(tree: object) -> list[DTensorSpec]:
        return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, DTensorSpec)]

    schema = dtensor.op_schema(call, mesh)
    try:
        decision = dtensor.decide(schema)
        given = specs(schema.args_schema)
        wanted = specs((decision.redistribute_schema or schema).args_schema)
        claim = {
            "inputs": [spelled(tensor) for tensor in wanted],
            "outputs": [spelled(tensor) for tensor in specs(decision.output_spec)],
        }
        return Choice(call, claim, sum(map(reshard_bytes, given, wanted)))
    except (RuntimeError, AssertionError):
        return None


def report() -> dict[str, str]:
    rng = random.Random(0)
    choices: list[Choice] = []
    refused = 0
    for count, shape in enumerate(_MESHES, start=1):
        with dtensor.fake_mesh(shape) as mesh:
            while len(choices) < count * _CALLS_PER_MESH:
                choice = dtensor_choice(random_call(rng, shape), mesh)
                choices += [choice] if choice else []
                refused += choice is None
    verdicts = ask(["validate"], [{**choice.call, "strategy": choice.claim} for choice in choices])
    right = [choice for choice, verdict in zip(choices, verdicts, strict=True) if verdict.get("ok")]
    answers = ask(["solve", "--objective", "bytes"], [choice.call for choice in right])
    pairs = [(a["cost"]["bytes"], choice.bytes) for a, choice in zip(answers, right, strict=True)]
    for (own, other), choice in zip(pairs, right, strict=True):
        if own > other:
            print(f"dearer than DTensor, {own} bytes against {other}: {choice}")
    ours, theirs = (sum(side) for side in zip(*pairs, strict=True))
    return {
        f"Bytes moved on {len(choices):,} random calls": (
            f"{1 - ours / theirs:.1%} fewer ({ours:,} against {theirs:,}) on the {len(right):,} "
            f"where the simulator confirms DTensor's strategy: cheaper on "
            f"{sum(a < b for a, b in pairs)}, dearer on {sum(a > b for a, b in pairs)}. "
            f"DTensor refused {refused} more"
        )
    }
