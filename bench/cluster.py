"""Calibrates this machine on gloo, and holds the cluster's model to what then really happens.

./dev bench cluster [--ranks N]
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from transformers import LlamaConfig, LlamaForCausalLM

import shardwise
import shardwise.torch
from bench.common import print_table
from bench.live_memory import LiveMemory
from shardwise.torch._calibrate import RINGS, calibrate, collective_of, seconds_of

CPU = torch.device("cpu")
ENDS = {"all_gather": ("S(0)", "R"), "reduce_scatter": ("P", "S(0)"), "all_reduce": ("P", "R")}
Json = dict[str, Any]
Row = list[str]


def collective_rows(cluster: Json) -> Iterator[Row]:
    """At sizes that the calibration did not use."""
    ranks, world = dist.get_world_size(), dist.group.WORLD
    assert world is not None
    for kind in RINGS:
        errors = []
        for elements in (ranks * 3 * 4**power for power in range(3, 10)):
            start, end = ENDS[kind]
            tensor = {"shape": [elements], "placements": [start]}
            answer = shardwise.reshard(
                {"mesh": [ranks], "tensor": tensor, "to": [end]}, cluster=cluster
            )
            measured = seconds_of(collective_of(kind, torch.zeros(elements), world), CPU, 21)
            errors.append(answer["cost"]["seconds"] / measured - 1)
        yield [
            kind,
            f"{statistics.median(map(abs, errors)):.0%}",
            f"{min(errors):+.0%} to {max(errors):+.0%}",
        ]


def step_row(
    name: str, cluster: Json, mesh: DeviceMesh, tokens: tuple[int, int], **options: Any
) -> Row:
    torch.manual_seed(0)
    sizes: Json = {"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 4}
    model = LlamaForCausalLM(
        LlamaConfig(vocab_size=1024, num_attention_heads=8, use_cache=False, **sizes)
    )
    batch = dict.fromkeys(("input_ids", "labels"), torch.randint(1024, tokens))
    split = {name: ["S(0)"] for name, _ in model.named_parameters()}
    graph = shardwise.torch.export(model, batch, mesh, placements=split)
    plans: list[Any] = [None]
    if dist.get_rank() == 0:
        free = shardwise.plan(graph, cluster=cluster, accumulate=options.get("accumulate", False))
        limit = int(free["peak_bytes"] * options.pop("share"))
        plans = [(limit, shardwise.plan(graph, cluster=cluster, memory_limit=limit, **options))]
    dist.broadcast_object_list(plans)
    limit, plan = plans[0]
    if not plan["fits"]:
        raise SystemExit(f"{name}: {plan['message']}")
    step = shardwise.torch.apply(model, graph, plan, mesh)

    def train() -> None:
        if not options.get("accumulate"):
            step.zero_grad()
        step(**batch).backward()

    with LiveMemory([*step.parameters(), *step.buffers()]) as live:
        train()
        train()
    measured = seconds_of(train, CPU, 5)
    return [
        name,
        f"{1e3 * plan['step_seconds']:.0f}",
        f"{1e3 * measured:.0f}",
        f"{plan['step_seconds'] / measured - 1:+.0%}",
        f"{live.peak / plan['peak_bytes']:.3f}",
        f"{live.peak / limit:.3f}",
    ]


def run(rank: int, ranks: int, store: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", world_size=ranks, rank=rank)
    cluster, mesh = calibrate(ranks, CPU, 1 << 23), init_device_mesh("cpu", (ranks,))
    collectives = list(collective_rows(cluster))
    few, many = (ranks, 8), (4 * ranks, 128)
    steps = [
        step_row("weights dominate", cluster, mesh, few, share=1.03),
        step_row("the same, accumulating", cluster, mesh, few, share=1.03, accumulate=True),
        step_row("activations dominate", cluster, mesh, many, share=0.97),
        step_row("the same, recomputing", cluster, mesh, many, share=0.6, recompute=True),
    ]
    if rank == 0:
        print(f"Calibrated: {cluster}")
        print_table(
            "Predicted over measured time", ["collective", "median error", "range"], collectives
        )
        headings = ["a Llama's step", "predicted (ms)", "measured (ms)", "error"]
        print_table(
            "Planned steps", [*headings, "peak over the plan's", "peak over the limit"], steps
        )
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures the cluster's model on gloo.")
    parser.add_argument("--ranks", type=int, default=2, help="at most one for each core")
    ranks = parser.parse_args().ranks
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run, (ranks, f"{folder}/store"), ranks)  # type: ignore[attr-defined,no-untyped-call]


if __name__ == "__main__":
    main()
