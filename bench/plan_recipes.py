"""Training recipes as people write them by hand, as pins on a decoder's graph.

A recipe pins how each parameter is stored, how each product reads it, and how products, norms and
residual sums leave their results. The planner fills in the rest and schedules it, as for any graph.
Ragged rows cannot be pinned, so in every recipe it also chooses how the experts' products run.
"""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bench.plan_graphs import Graph

RANKS_PER_HOST = 8
ROW_PARALLEL = ("o_proj", "down_proj")


@dataclass(frozen=True)
class Recipe:
    """Its mesh is [the rest, `inner`]. The batch is split on every axis that has no other job."""

    inner: int
    job: str  # Of the inner axis: "FSDP", "TP", "TP and SP", "EP", or "EP, TP and SP".
    shards_outer: bool  # Or else the outer axis replicates, as in HSDP.

    def __str__(self) -> str:
        if self.job == "FSDP":
            return "FSDP" if self.shards_outer else "HSDP"
        return f"{'FSDP' if self.shards_outer else 'replicas'} with {self.job} on {self.inner}"


def recipes(has_experts: bool) -> Iterator[Recipe]:
    jobs = ["FSDP", "TP", "TP and SP"] + ["EP", "EP, TP and SP"] * has_experts
    for job, shards_outer in itertools.product(jobs, (True, False)):
        sizes = (2, 4, 8) if job.startswith("TP") and shards_outer else (RANKS_PER_HOST,)
        yield from (Recipe(inner, job, shards_outer) for inner in sizes)


def pinned(graph: Graph, recipe: Recipe) -> Graph:
    graph = copy.deepcopy(graph)
    outer = graph["mesh"]["shape"][0] * graph["mesh"]["shape"][1] // recipe.inner
    graph["mesh"] = {"shape": [outer, recipe.inner]}
    splits = {}
    for tensor in graph["inputs"]:
        if tensor.get("role") == "parameter":
            splits[tensor["name"]] = split = _split_dim(tensor, recipe)
            tensor["placements"] = _stored(tensor, split, recipe)
    _pin_nodes(graph, splits, recipe, outer)
    return graph


def _split_dim(tensor: dict[str, Any], recipe: Recipe) -> int | None:
    """The dim that stays split on the inner axis while the parameter is used."""
    name, dims = tensor["name"], len(tensor["shape"])
    if dims == 3 and "EP" in recipe.job:
        return 0
    if dims == 1 or "TP" not in recipe.job or name.endswith("mlp.gate.weight"):
        return None
    return dims - 1 if any(part in name for part in ROW_PARALLEL) else dims - 2


def _stored(tensor: dict[str, Any], split: int | None, recipe: Recipe) -> list[str]:
    free = max(
        (d for d in range(len(tensor["shape"])) if d != split),
        key=lambda d: (tensor["shape"][d] >= 512, -d),
    )
    inner = f"S({split})" if split is not None else "R" if "TP" in recipe.job else f"S({free})"
    return [f"S({free})" if recipe.shards_outer else "R", inner]


def _pin_nodes(graph: Graph, splits: dict[str, int | None], recipe: Recipe, outer: int) -> None:
    batch, length = next(t["shape"] for t in graph["inputs"] if t["name"] == "input_ids")
    has_tp = "TP" in recipe.job
    # With fewer sequences than ranks, data parallelism goes on to split their positions.
    data = "S(0)" if batch >= outer * recipe.inner else "S(1)"
    stream = ["S(0)", data if not has_tp else "S(1)" if "SP" in recipe.job else "R"]
    hidden = next(t["shape"][1] for t in graph["inputs"] if "embed_tokens" in t["name"])
    transposed = {}
    for node in graph["nodes"]:
        refs = [arg.get("ref") if isinstance(arg, dict) else None for arg in node["args"]]
        result = node["outputs"][0]
        if node["op"] == "aten.t.default" and refs[0] in splits:
            transposed[result["name"]] = splits[refs[0]]
        elif node["op"] == "aten.mm.default" and refs[1] in transposed:
            split = transposed[refs[1]]
            if split is not None:
                node["to"] = [["S(0)", "P(sum)" if split else "S(1)"]]
            elif not has_tp:
                node["to"] = [
                    ["S(0)", "S(0)" if data == "S(0)" else f"S(0/{max(batch // outer, 1)})"]
                ]
        elif node["op"] == "aten.add.Tensor" and result["shape"] == [batch, length, hidden]:
            node["to"] = [stream]


def llama_70b() -> Graph:
    """Llama 3 70B on the meta device, with a sequence of 4,096 tokens for each of 512 ranks."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    import shardwise.torch

    sizes: dict[str, Any] = {
        "hidden_size": 8192,
        "intermediate_size": 28672,
        "num_hidden_layers": 80,
    }
    sizes |= {"num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 128256}
    with torch.device("meta"):
        model = LlamaForCausalLM(LlamaConfig(use_cache=False, **sizes)).eval()
        tokens = torch.empty(512, 4096, dtype=torch.int64)
    batch = {"input_ids": tokens, "labels": tokens}
    return shardwise.torch.export(model, batch, [64, 8], compute_dtype=torch.bfloat16)
