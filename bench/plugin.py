"""A Llama's training steps under DTensor, with and without the plug-in, on a fake process group."""

import argparse
import gc
import logging
import multiprocessing
import signal
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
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
from shardwise.torch._hooks import dispatch
from shardwise.torch._plugin import Plugin

MESHES = ((2, 2), (2, 2, 2))
LATER_STEPS = 60


class OutOfTime(BaseException):
    """No Exception, which DTensor would catch."""


@dataclass
class FirstStep:
    allowed: float
    seconds: float = 0
    deciding: float = 0
    left_to_dtensor: int = 0
    finished: bool = False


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
def timing_decisions(first: FirstStep, with_plugin: bool) -> Iterator[None]:
    """Adds up the time that the calls take which no cache answers, but for that of running them."""
    owner, name = (Plugin, "decide") if with_plugin else dispatch.DECIDING
    decide = getattr(owner, name)

    def timed(*args: Any) -> Any:
        start = time.thread_time()
        try:
            return decide(*args)
        finally:
            first.deciding += time.thread_time() - start

    with patch.object(owner, name, timed):
        yield


def seconds_of(step: Callable[[], None]) -> float:
    start = time.thread_time()
    step()
    return time.thread_time() - start


def time_first_step(step: Callable[[], None], first: FirstStep, with_plugin: bool) -> None:
    def give_up(*_: object) -> None:
        raise OutOfTime

    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, first.allowed)
    with suppress(OutOfTime), timing_decisions(first, with_plugin):
        first.seconds = seconds_of(step)
        first.finished = True
    signal.setitimer(signal.ITIMER_PROF, 0)


def serve(pipe: Connection, shape: tuple[int, ...], with_plugin: bool, allowed: float) -> None:
    """Sends the figures of the first step, and then the seconds of each step that is asked for."""
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    first = FirstStep(allowed)
    with fake_mesh(shape) as mesh:
        step = make_step(mesh)
        if with_plugin:
            shardwise.torch.install()
        gc.freeze()  # One collection of all that is imported would outweigh the decisions.
        time_first_step(step, first, with_plugin)
        first.left_to_dtensor = shardwise.torch.decisions()["dtensor"].total()
        pipe.send(first)
        while pipe.recv():
            pipe.send(seconds_of(step))


@contextmanager
def trainer(
    shape: tuple[int, ...], with_plugin: bool, allowed: float
) -> Iterator[tuple[FirstStep, Connection]]:
    """A process of its own, since DTensor has caches that nothing clears."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs, shape, with_plugin, allowed), daemon=True)
    process.start()
    theirs.close()
    yield ours.recv(), ours
    ours.send(False)
    process.join()


def next_step(pipe: Connection) -> float:
    pipe.send(True)
    return float(pipe.recv())


def rows_of(shape: tuple[int, ...], allowed: float) -> Iterator[list[str]]:
    with (
        trainer(shape, False, allowed) as (theirs, alone),
        trainer(shape, True, allowed) as (ours, plugged),
    ):
        if not theirs.finished:
            figures = (f"over {duration(theirs.deciding)}", duration(ours.deciding))
            gain = f"over {times(theirs.deciding / ours.deciding)}"
            yield [str(list(shape)), "Deciding, in the first step", *figures, gain]
            return
        # In turns, so that a busy machine slows both alike.
        later = [(next_step(alone), next_step(plugged)) for _ in range(LATER_STEPS)]
    if ours.left_to_dtensor:
        print(f"On {list(shape)}, the plug-in left {ours.left_to_dtensor} calls to DTensor.")
    for what, (before, after) in {
        "Deciding, in the first step": (theirs.deciding, ours.deciding),
        "The whole first step": (theirs.seconds, ours.seconds),
        f"A later step, median of {LATER_STEPS}": map(statistics.median, zip(*later, strict=True)),
    }.items():
        yield [str(list(shape)), what, duration(before), duration(after), times(before / after)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench plugin", description=__doc__)
    parser.add_argument(
        "--first-step-seconds",
        type=float,
        default=30,
        help="when to give up on a first step; DTensor alone needs many minutes on three axes",
    )
    allowed = parser.parse_args().first_step_seconds
    rows = [row for shape in MESHES for row in rows_of(shape, allowed)]
    title = "Training a Llama of two layers under DTensor, in CPU time"
    print_table(title, ["Mesh", "What", "DTensor", "With the plug-in", "Faster"], rows)


if __name__ == "__main__":
    main()
