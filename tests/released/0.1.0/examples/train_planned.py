"""Trains a small Llama by a plan, on however many processes it is started:

python examples/train_planned.py
torchrun --nproc-per-node 4 --master-addr 127.0.0.1 examples/train_planned.py
"""

import os
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from transformers import LlamaConfig, LlamaForCausalLM

import shardwise
import shardwise.torch

VOCABULARY = 256


def make_model() -> LlamaForCausalLM:
    sizes: dict[str, Any] = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    config = LlamaConfig(vocab_size=VOCABULARY, num_attention_heads=8, use_cache=False, **sizes)
    return LlamaForCausalLM(config)


def train() -> list[float]:
    """The loss of each step."""
    torch.manual_seed(0)
    model, tokens = make_model(), torch.randint(VOCABULARY, (8, 16))
    ranks = dist.get_world_size()
    mesh = init_device_mesh("cpu", (ranks // 2, 2) if ranks % 2 == 0 else (ranks,))

    shardwise.torch.install()
    graph = shardwise.torch.export(model, {"input_ids": tokens, "labels": tokens}, mesh)
    plan = None
    if dist.get_rank() == 0:
        plan = shardwise.plan(graph, memory_limit=4_000_000 // ranks, time_limit=2)
    step = shardwise.torch.apply(model, graph, plan, mesh)

    optimizer = torch.optim.AdamW(model.parameters())
    losses = []
    for _ in range(5):
        loss = step(input_ids=tokens, labels=tokens)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    else:
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
    losses = train()
    if dist.get_rank() == 0:
        print("losses:", *(f"{loss:.4f}" for loss in losses))
    dist.destroy_process_group()
