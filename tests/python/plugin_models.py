"""What the tests of the PyTorch plug-in share: a small Llama, and ways to place and compare."""

import torch
import torch._dynamo  # Optimizers and fake tensors import it on first use, which takes seconds.
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from transformers import LlamaConfig, LlamaForCausalLM

import shardwise.torch

R, S0, S1, S2, P = Replicate(), Shard(0), Shard(1), Shard(2), Partial()
VOCABULARY = 250


def llama(**changes):
    torch.manual_seed(1)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 4}
    config = LlamaConfig(vocab_size=VOCABULARY, use_cache=False, **sizes, **heads, **changes)
    return LlamaForCausalLM(config)


def place(tensor, mesh, *placements):
    """A copy of a tensor that every rank has. One placement stands for every axis.

    A pending sum has unequal terms.
    """
    placements = placements * (mesh.ndim // len(placements))
    whole = [R if placement == P else placement for placement in placements]
    piece = distribute_tensor(tensor.detach().clone(), mesh, whole, src_data_rank=None).to_local()
    for axis, placement in enumerate(placements):
        if placement == P:
            is_first = mesh.get_local_rank(axis) == 0
            piece = piece - 3 * (mesh.size(axis) - 1) if is_first else torch.full_like(piece, 3)
    placed = DTensor.from_local(piece, mesh, placements, shape=tensor.shape, stride=tensor.stride())
    return placed.requires_grad_(tensor.requires_grad)


def assert_equal(placed, expected, **tolerances):
    torch.testing.assert_close(placed.full_tensor(), expected, **tolerances)


def assert_engine_decided(*ops):
    """The engine has decided calls of these ops, and has left nothing to DTensor."""
    decisions = shardwise.torch.decisions()
    assert not decisions["reasons"], decisions["reasons"]
    assert set(ops) <= set(decisions["engine"]), decisions["engine"]
