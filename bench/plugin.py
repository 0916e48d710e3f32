"""A Llama's training steps under DTensor, with and without the plug-in, on a fake process group."""

import gc
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
import torch._dynamo  # Or DTensor's first decision would import it, and be charged for that.
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Placement, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.experimental import implicit_replication
from transformers import LlamaConfig, LlamaForCausalLM

import shardwise.torch
from bench.common import duration, print_table, times
from bench.dtensor import fake_mesh
from shardwise.torch import _hooks

MESHES = ((2, 2), (2, 2, 2))
RUNS = 3
LATER_STEPS = 10


@dataclass
class Run:
    deciding: float = 0
    first_step: float = 0
    later_step: float = 0
    left_to_dtensor: int = 0


def weight_placements(name: str, axes: int) -> list[Placement]:
    """Data parallel on the first axis, tensor parallel on the last, and fully sharded between."""
    if "norm" in name:
        return [Replicate()] * axes
    dim = 1 if name.endswith(("o_proj.weight", "down_proj.weight", "embed_tokens.weight")) else 0
    return [Replicate(), *[Shard(1 - dim)] * (axes - 2), Shard(dim)]


def make_step(mesh: DeviceMesh) -> Callable[[], None]:
    sizes: dict[str, Any] = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 128}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 8, "num_key_value_heads": 4}
    # DTensor alone has no rule for the CPU's flash attention.
    sizes["attn_implementation"] = "eager"
    model = LlamaForCausalLM(LlamaConfig(**sizes, use_cache=False))
    for name, parameter in list(model.named_parameters()):
        owner, _, leaf = name.rpartition(".")
        placements = weight_placements(name, mesh.ndim)
        placed = distribute_tensor(parameter, mesh, placements, src_data_rank=None)
        setattr(model.get_submodule(owner), leaf, nn.Parameter(placed))
    optimizer = torch.optim.AdamW(model.parameters())
    by_batch = [*[Shard(0)] * (mesh.ndim - 1), Replicate()]
    tokens = distribute_tensor(torch.randint(256, (8, 16)), mesh, by_batch, src_data_rank=None)

    def step() -> None:
        with implicit_replication():
            model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


@contextmanager
def timing_decisions(run: Run) -> Iterator[None]:
    """Adds up the time that DTensor's misses take, but for that of running a call."""
    deciding = [False]

    def timed(function: Callable[..., Any], is_deciding: bool) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            weight = is_deciding - deciding[-1]
            deciding.append(is_deciding)
            start = time.thread_time()
            try:
                return function(*args)
            finally:
                run.deciding += weight * (time.thread_time() - start)
                deciding.pop()

        return call

    targets: list[tuple[object, str, bool]] = [(*_hooks.MISS_HOOK, True)]
    targets += [(_hooks.Miss, name, False) for name in ("run_uncached", "dispatch_again")]
    with ExitStack() as stack:
        for owner, name, is_deciding in targets:
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name), is_deciding)))
        yield


def seconds_of(step: Callable[[], None]) -> float:
    start = time.thread_time()
    step()
    return time.thread_time() - start


def measure(shape: tuple[int, ...], with_plugin: bool) -> Run:
    torch.set_num_threads(1)
    run = Run()
    with fake_mesh(shape) as mesh:
        step = make_step(mesh)
        if with_plugin:
            shardwise.torch.install()
        gc.freeze()  # One collection of all that is imported would outweigh the decisions.
        with timing_decisions(run):
            run.first_step = seconds_of(step)
        run.later_step = statistics.median(seconds_of(step) for _ in range(LATER_STEPS))
    run.left_to_dtensor = shardwise.torch.decisions()["dtensor"].total()
    return run


def in_new_process(shape: tuple[int, ...], with_plugin: bool) -> Run:
    """DTensor has caches that nothing clears."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(measure, (shape, with_plugin))


def main() -> None:
    rows = []
    for shape in MESHES:
        pairs = [(in_new_process(shape, False), in_new_process(shape, True)) for _ in range(RUNS)]
        for what in ("deciding", "first_step", "later_step"):
            theirs, ours = (min(getattr(pair[side], what) for pair in pairs) for side in (0, 1))
            figures = duration(theirs), duration(ours), times(theirs / ours)
            rows.append([str(list(shape)), what.replace("_", " "), *figures])
        rows.append(
            [str(list(shape)), "calls left to DTensor", "", str(pairs[0][1].left_to_dtensor), ""]
        )
    title = f"Training a Llama of two layers under DTensor: CPU time, best of {RUNS} runs"
    print_table(title, ["Mesh", "What", "DTensor", "With the plug-in", "Faster"], rows)


if __name__ == "__main__":
    main()
