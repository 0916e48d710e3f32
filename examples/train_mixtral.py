"""Trains a tiny Mixtral with its experts on different ranks, on however many it is started:

python examples/train_mixtral.py
torchrun --nproc-per-node 4 --master-addr 127.0.0.1 examples/train_mixtral.py
"""

import os
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from transformers import MixtralConfig, MixtralForCausalLM

import shardwise
import shardwise.torch

VOCABULARY = 256


def make_model() -> MixtralForCausalLM:
    sizes: dict[str, Any] = {"hidden_size": 32, "intermediate_size": 256, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "num_local_experts": 8}
    sizes |= {"experts_implementation": "grouped_mm", "use_cache": False}
    return MixtralForCausalLM(MixtralConfig(vocab_size=VOCABULARY, **sizes))


def train() -> tuple[list[float], dict[str, Any]]:
    """The loss of each step, and the plan."""
    torch.manual_seed(0)
    model, tokens = make_model(), torch.randint(VOCABULARY, (8, 32))
    # Tiny tensors make latency the whole cost. Without it, the plan is that of a large model.
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))

    shardwise.torch.install()
    graph = shardwise.torch.export(model, {"input_ids": tokens, "labels": tokens}, mesh)
    graph["mesh"]["latency"] = [0]
    plan = shardwise.plan(graph, time_limit=5) if dist.get_rank() == 0 else None
    step = shardwise.torch.apply(model, graph, plan, mesh)

    optimizer = torch.optim.AdamW(model.parameters())
    losses = []
    for _ in range(5):
        loss = step(input_ids=tokens, labels=tokens)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses, plan or {}


def dispatches(plan: dict[str, Any]) -> int:
    """How often a step sends rows to their experts, or back."""
    steps = [step for node in plan["nodes"] for move in node["reshards"] for step in move["steps"]]
    return sum(step["collective"] == "all_to_all" and "experts" in str(step) for step in steps)


if __name__ == "__main__":
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    else:
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
    losses, plan = train()
    if dist.get_rank() == 0:
        print("all-to-alls to and from the experts:", dispatches(plan))
        print("losses:", *(f"{loss:.4f}" for loss in losses))
    dist.destroy_process_group()
