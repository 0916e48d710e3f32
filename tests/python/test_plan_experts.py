"""The planner finds expert parallelism, and the simulator proves its plans."""

import json

import pytest
import torch
from conftest import ROOT
from test_plan import plan, plan_graphs, run, validate
from transformers import MixtralConfig, MixtralForCausalLM

from shardwise.torch import export

LAYER = ROOT / "testdata/graphs/moe-layer.json"
TOKENS, HIDDEN = 65536, 4096


def layer(ranks, experts, top_k):
    """The stored layer at other sizes. Its nodes infer their own shapes."""
    graph = json.loads(LAYER.read_text())
    graph["mesh"]["shape"] = [ranks]
    for tensor in graph["inputs"]:
        if tensor["name"] in ("up", "down"):
            tensor["shape"][0] = experts
        elif tensor["name"] in ("experts", "probs"):
            tensor["shape"][1] = top_k
    for node in graph["nodes"]:
        node["outputs"] = [{"name": output["name"]} for output in node["outputs"]]
        if "histc" in node["op"]:
            node["args"][1:] = [experts, 0, experts - 1]
    return graph


@pytest.mark.parametrize(("ranks", "experts", "top_k"), [(8, 8, 2), (16, 128, 8), (64, 256, 8)])
def test_a_layer_sends_its_rows_four_times(ranks, experts, top_k):
    dispatch = TOKENS * top_k // ranks * HIDDEN * 2 * (ranks - 1) // ranks
    for objective in ("bytes", "seconds"):
        sent = plan(layer(ranks, experts, top_k), "--objective", objective)["cost"]["bytes"]
        assert 4 * dispatch <= sent < 4.04 * dispatch


def test_a_load_factor_costs_time_and_memory():
    even, loaded = (plan(LAYER, "--objective", "bytes", "--load-factor", n) for n in (1, 2))
    assert loaded["cost"]["bytes"] == pytest.approx(2 * even["cost"]["bytes"], rel=0.01)
    assert loaded["compute_seconds"] > 1.9 * even["compute_seconds"]
    assert loaded["peak_bytes"] > 1.4 * even["peak_bytes"]
    assert (
        "at a load factor of 2"
        in run("plan", LAYER, "--objective", "bytes", "--load-factor", 2).stdout
    )


def test_without_the_feature_no_placement_is_ragged():
    answer = plan(json.loads(LAYER.read_text()) | {"features": ["collectives", "strided"]})
    assert "/tokens" not in str(answer)
    assert "/experts" not in str(answer)
    assert answer["cost"]["bytes"] > 4 * plan(LAYER)["cost"]["bytes"]


@pytest.mark.parametrize("mesh", ["2", "3", "4"])
def test_the_tiny_layer_validates(mesh):
    flags = ("--mesh", mesh, "--objective", "bytes")
    tiny = LAYER.with_name("moe-layer-tiny.json")
    assert "/experts" in str(plan(tiny, *flags)["nodes"])
    assert validate(tiny, *flags)["trials"] > 2


def test_mixtral_sends_under_32_gib():
    answer = plan(
        plan_graphs.path_of("mixtral-8x7b"), "--features", "all", "--memory-limit", "80GB"
    )
    assert answer["cost"]["bytes"] < 32 << 30
    assert len({node["routing"] for node in answer["nodes"] if "routing" in node}) == 32


@pytest.mark.parametrize(
    "flags", [(), ("--recompute", "--memory-limit", 0)], ids=["", "recomputed"]
)
def test_routing_by_sort_is_replaced_and_proven(flags):
    sizes = {"hidden_size": 16, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 32}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_local_experts": 4}
    config = MixtralConfig(experts_implementation="grouped_mm", use_cache=False, **sizes)
    tokens = torch.randint(32, (4, 32))
    graph = export(MixtralForCausalLM(config).eval(), {"input_ids": tokens, "labels": tokens}, [2])
    graph["mesh"]["latency"] = [0]
    budget = ("--work-limit", 200_000)
    if flags:
        flags = (*flags[:2], plan(graph, *budget)["peak_bytes"] * 3 // 4)
    answer = plan(graph, *flags, *budget)
    replacements = {node["replacement"]["op"] for node in answer["nodes"] if "replacement" in node}
    assert {"moe_gather_rows", "moe_sum_rows"} <= replacements
    assert "/experts=4" in str(answer["nodes"])
    assert any("recomputed" in node for node in answer["nodes"]) == bool(flags)
    validate(graph, *flags, *budget)
