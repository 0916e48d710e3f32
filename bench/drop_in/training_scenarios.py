"""The scenarios. Each runs on every rank, and returns a note or raises."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.distributed.tensor.experimental import implicit_replication
from torch.distributed.tensor.parallel import loss_parallel

import shardwise
import shardwise.torch
from bench.drop_in.training_models import Attention, Config, Experts, Llama, place, split_tensors

RANKS, STEPS = 4, 2
PLAIN = Config()

Record = dict[str, Tensor]
Model = Llama | Experts
Passes = Callable[..., Tensor]  # Runs forward and backward on a batch, and gives the loss.


class Wrong(Exception):
    """The run finished, with other numbers than it should have."""


class Cluster:
    def __init__(self, meter: Any, folder: Path) -> None:
        self.meter, self.folder = meter, folder
        self.line = init_device_mesh("cpu", (RANKS,), mesh_dim_names=("all",))
        self.grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))


def whole(tensor: Tensor) -> Tensor:
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().clone()


def snapshot(tensor: Tensor) -> Tensor:
    """A copy that needs no collective, unless a reduction is pending."""
    if not isinstance(tensor, DTensor) or any(p.is_partial() for p in tensor.placements):
        return whole(tensor)
    piece, layout = tensor.to_local().detach().clone(), tensor.placements
    return DTensor.from_local(
        piece, tensor.device_mesh, layout, shape=tensor.shape, stride=tensor.stride()
    )


def own_rows(tensor: Tensor, mesh: DeviceMesh) -> Tensor:
    return tensor.chunk(mesh.size())[mesh.get_local_rank()]


def mean_over(mesh: DeviceMesh, loss: Tensor) -> Tensor:
    total = whole(loss)
    dist.all_reduce(total, group=mesh.get_group())
    return total / mesh.size()


def both_passes(forward: Callable[..., Tensor], *batch: Tensor) -> Tensor:
    loss = forward(*batch)
    loss.backward()
    return loss


@dataclass(frozen=True)
class Recipe:
    """The part of a training loop that does not depend on the layout."""

    kernel: str = ""  # AdamW's "foreach" or "fused".
    clip: bool = False
    micro_batches: int = 1
    epsilon: float = 1e-3  # A large one keeps Adam from magnifying rounding errors.
    tolerance: float = 2e-4

    def optimizer(self, model: Model) -> torch.optim.AdamW:
        options: dict[str, Any] = {self.kernel: True} if self.kernel else {}
        return torch.optim.AdamW(model.parameters(), lr=1e-2, eps=self.epsilon, **options)

    def train(
        self,
        model: Model,
        passes: Passes | None = None,
        meter: Any = None,
        read_loss: Callable[[Tensor], Tensor] = whole,
        optimizer: torch.optim.AdamW | None = None,
        steps: Iterable[int] = range(STEPS),
    ) -> Record:
        passes, record = passes or partial(both_passes, model), {}
        optimizer = optimizer or self.optimizer(model)
        for step in steps:
            torch.manual_seed(step)
            parts = zip(*(t.chunk(self.micro_batches) for t in model.batch(step)), strict=True)
            with meter.counting() if meter else nullcontext():
                losses = [passes(*part) for part in parts]
                if self.clip:
                    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                optimizer.step()
            record[f"step {step} loss"] = read_loss(losses[-1])
            if self.clip:
                record[f"step {step} gradient norm"] = whole(norm)
            for name, parameter in model.named_parameters():
                assert parameter.grad is not None, f"{name} has no gradient"
                record[f"step {step} gradient of {name}"] = snapshot(parameter.grad)
                record[f"step {step} {name}"] = snapshot(parameter)
            optimizer.zero_grad()
        return record


LOOP, FOREACH, FUSED = Recipe(), Recipe("foreach", clip=True), Recipe("fused", clip=True)
BFLOAT16 = Recipe(epsilon=1.0, tolerance=4e-2)


def compare(found: Record, expected: Record, recipe: Recipe = LOOP) -> str:
    """Each rank checks its own pieces. Errors are relative to a tensor's largest entry."""
    worst = 0.0
    for name, value in expected.items():
        ours, scale = found[name], value.abs().max().clamp(min=1e-12)
        if isinstance(ours, DTensor):
            value = distribute_tensor(value, ours.device_mesh, ours.placements, src_data_rank=None)
            ours, value = ours.to_local(), value.to_local()
        error = float((ours - value).abs().max() / scale) if value.numel() else 0.0
        if not error <= recipe.tolerance:
            raise Wrong(f"{name} is off by {error:.1e}")
        worst = max(worst, error)
    return f"error {worst:.0e}"


def parallel_llama(
    cluster: Cluster, layout: str, config: Config
) -> tuple[Llama, Passes, Callable[[Tensor], Tensor]]:
    """`layout` lists features: tp, sp, dtensor, logits, loss, fsdp, hsdp, compile and item."""
    has, model = set(layout.split()), Llama(config)
    tp, dp = (
        (cluster.grid["tp"], cluster.grid["dp"]) if has >= {"tp", "fsdp"} else [cluster.line] * 2
    )
    split_logits, shards = bool(has & {"logits", "loss"}), bool(has & {"fsdp", "hsdp"})
    if "tp" in has:
        local = "dtensor" not in has
        split_tensors(model, tp, sequence="sp" in has, local=local, split_logits=split_logits)
    if "compile" in has:
        torch.compiler.reset()
        model.blocks[-1].compile(backend="aot_eager", fullgraph=True)
    if shards:
        for module in (*model.blocks, model):
            fully_shard(module, mesh=cluster.grid if "hsdp" in has else dp)

    def passes(*batch: Tensor) -> Tensor:
        tokens, labels = (own_rows(t, dp) if shards else t for t in batch)
        if "logits" in has:
            labels = DTensor.from_local(labels, tp)
        with (
            loss_parallel() if "loss" in has else nullcontext(),
            # With dropout, attention on a CPU makes its causal mask as a plain tensor.
            implicit_replication() if config.dropout else nullcontext(),
        ):
            return both_passes(model, tokens, labels)

    if "item" in has:
        return model, passes, lambda loss: torch.tensor(loss.item())
    return model, passes, partial(mean_over, dp) if shards else whole


def llama(cluster: Cluster, layout: str, recipe: Recipe = LOOP, config: Config = PLAIN) -> str:
    model, passes, read_loss = parallel_llama(cluster, layout, config)
    found = recipe.train(model, passes, cluster.meter, read_loss)
    if not config.dropout:
        return compare(found, recipe.train(Llama(config)))
    # On plain tensors, and on DTensor's own on a CPU, the ranks draw one mask for all their heads.
    # The plug-in must not: it draws what one process would.
    if "dtensor" in layout and shardwise.torch.decisions()["engine"]:
        return compare(found, recipe.train(Llama(config)))
    return compare(found, recipe.train(masked_by_head(config))) + "; one mask for all ranks"


def masked_by_head(config: Config) -> Llama:
    model = Llama(config)
    for module in model.modules():
        if isinstance(module, Attention):
            module.mask_split = (RANKS, 1)
    return model


def resume(cluster: Cluster, first: str, second: str) -> str:
    """Takes a step in one layout, saves, loads into another, and takes the second step there."""
    found: Record = {}
    folder = cluster.folder / f"{first} to {second}"
    for step, layout in enumerate((first, second)):
        model, passes, read_loss = parallel_llama(cluster, layout, PLAIN)
        optimizer = LOOP.optimizer(model)
        if step == 1:
            weights, moments = get_state_dict(model, optimizer)
            load({"model": weights, "optimizer": moments}, checkpoint_id=folder)
            set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
        found |= LOOP.train(model, passes, cluster.meter, read_loss, optimizer, [step])
        if step == 0:
            weights, moments = get_state_dict(model, optimizer)
            save({"model": weights, "optimizer": moments}, checkpoint_id=folder)
    return compare(found, LOOP.train(Llama(PLAIN)))


def propagated(cluster: Cluster, model: Model, layouts: dict[str, Any], recipe: Recipe) -> Record:
    """Places the weights and the batch, and leaves every reshard to DTensor."""
    place(model, cluster.line, layouts)
    by_row = partial(distribute_tensor, placements=[Shard(0)], src_data_rank=None)

    def passes(*batch: Tensor) -> Tensor:
        return both_passes(model, *(by_row(t, cluster.line) for t in batch))

    return recipe.train(model, passes, cluster.meter)


def data_parallel(cluster: Cluster, layouts: dict[str, Any]) -> str:
    found = propagated(cluster, Llama(PLAIN), layouts, LOOP)
    return compare(found, LOOP.train(Llama(PLAIN)))


BY_EXPERT = {"w_in": [Shard(0)], "w_out": [Shard(0)]}


def experts(cluster: Cluster, style: str) -> str:
    found = propagated(cluster, Experts(style), BY_EXPERT, BFLOAT16)
    return compare(found, BFLOAT16.train(Experts("loop")), BFLOAT16)


def experts_by_hand(cluster: Cluster) -> str:
    model, mesh = Experts("all_to_all"), cluster.line
    for name in BY_EXPERT:
        split = distribute_tensor(model.get_parameter(name).detach(), mesh, [Shard(0)])
        setattr(model, name, torch.nn.Parameter(split))

    def passes(*batch: Tensor) -> Tensor:
        loss: Tensor = model(*(own_rows(t, mesh) for t in batch))
        (loss / RANKS).backward()
        for shared in (model.norm.weight, model.router.weight):
            assert shared.grad is not None
            dist.all_reduce(shared.grad)
        return loss

    found = BFLOAT16.train(model, passes, cluster.meter, partial(mean_over, mesh))
    return compare(found, BFLOAT16.train(Experts("loop")), BFLOAT16)


def planned(
    cluster: Cluster,
    make: Callable[[], Model],
    mesh_name: str = "grid",
    memory: float = 1.0,
    recipe: Recipe = LOOP,
    placements: dict[str, Any] | None = None,
) -> str:
    """export, plan and apply. `memory` is the limit, as a share of the unlimited plan's peak."""
    model, mesh = make(), getattr(cluster, mesh_name)
    graph = shardwise.torch.export(model, model.batch(0), mesh, placements=placements)
    # Tiny tensors make latency the whole cost. This gives the plan that a large model would get.
    graph["mesh"]["latency"] = [0] * mesh.ndim
    shared: list[Any] = [None]
    if dist.get_rank() == 0:
        plan_within = partial(shardwise.plan, graph, optimizer_state=8, threads=1, time_limit=5)
        shared = [plan_within()]
        if memory < 1:
            shared = [plan_within(memory_limit=int(memory * shared[0]["peak_bytes"]))]
    dist.broadcast_object_list(shared)
    plan = shared[0]
    step, in_steps = shardwise.torch.apply(model, graph, plan, mesh), torch.zeros(1)

    def passes(*batch: Tensor) -> Tensor:
        before = cluster.meter.sent
        loss = both_passes(step, *batch)
        in_steps.add_(cluster.meter.sent - before)
        return loss

    found = recipe.train(model, passes, cluster.meter)
    dist.all_reduce(in_steps, dist.ReduceOp.MAX)
    note = compare(found, recipe.train(make()), recipe)
    promised = STEPS * (plan["cost"]["bytes"] - plan["saved_by_sharing"]["bytes"])
    note += f"; the passes sent {in_steps.item():.0f} and the plan says {promised}"
    if not plan["fits"]:
        raise Wrong(f"the plan does not fit; {note}")
    if in_steps.item() > 1.05 * promised:
        raise Wrong(f"too many bytes; {note}")
    return note


def planned_experts(cluster: Cluster, style: str, placements: dict[str, Any]) -> str:
    return planned(cluster, partial(Experts, style), "line", 1.0, BFLOAT16, placements)


def llama_of(**options: Any) -> Callable[[], Model]:
    return partial(Llama, Config(**options))


SCENARIOS: dict[str, Callable[[Cluster], str]] = {
    "tp": partial(llama, layout="tp"),
    "tp_dtensor": partial(llama, layout="tp dtensor"),
    "tp_sp": partial(llama, layout="tp sp"),
    "tp_sp_dtensor": partial(llama, layout="tp sp dtensor", recipe=FOREACH),
    "tp_sp_loss_parallel": partial(llama, layout="tp sp loss item"),
    "tp_loss_parallel_uneven": partial(
        llama, layout="tp sp dtensor loss", config=Config(vocabulary=250, tied=True)
    ),
    "tp_split_logits": partial(llama, layout="tp sp logits"),
    "tp_split_logits_item": partial(llama, layout="tp sp logits item"),
    "tp_accumulate": partial(llama, layout="tp sp dtensor", recipe=Recipe("fused", True, 2)),
    "tp_recompute": partial(llama, layout="tp sp dtensor", config=Config(recompute=True)),
    "tp_dropout": partial(llama, layout="tp sp", config=Config(dropout=0.2)),
    "tp_dropout_dtensor": partial(llama, layout="tp sp dtensor", config=Config(dropout=0.2)),
    "tp_compile": partial(llama, layout="tp sp compile"),
    "tp_compile_dtensor": partial(llama, layout="tp sp dtensor compile"),
    "fsdp": partial(llama, layout="fsdp", recipe=FOREACH),
    "hsdp": partial(llama, layout="hsdp", recipe=FUSED),
    "fsdp_tp_foreach": partial(llama, layout="fsdp tp sp loss", recipe=FOREACH),
    "fsdp_tp_fused": partial(llama, layout="fsdp tp sp loss", recipe=FUSED),
    "fsdp_tp_dtensor": partial(
        llama, layout="fsdp tp sp dtensor loss", recipe=FUSED, config=Config(recompute=True)
    ),
    "resume_fsdp_tp_as_tp": partial(resume, first="fsdp tp sp", second="tp sp dtensor"),
    "resume_tp_as_fsdp": partial(resume, first="tp sp dtensor", second="fsdp"),
    "dp_replicated": partial(data_parallel, layouts={}),
    "dp_split_weights": partial(data_parallel, layouts={"weight": [Shard(0)]}),
    "moe_by_hand": experts_by_hand,
    "moe_grouped": partial(experts, style="grouped"),
    "moe_token_ops": partial(experts, style="token_ops"),
    "moe_loop": partial(experts, style="loop"),
    "moe_planned": partial(planned_experts, style="grouped", placements={}),
    "moe_planned_by_expert": partial(planned_experts, style="grouped", placements=BY_EXPERT),
    "moe_planned_token_ops": partial(planned_experts, style="token_ops", placements=BY_EXPERT),
    "planned": partial(planned, make=llama_of()),
    "planned_tight": partial(planned, make=llama_of(batch=32), memory=0.8, recipe=FUSED),
    "planned_uneven": partial(
        planned, make=llama_of(vocabulary=251, batch=6, length=15, tied=True)
    ),
    "planned_dropout": partial(planned, make=llama_of(dropout=0.2)),
    "planned_recompute": partial(planned, make=llama_of(recompute=True)),
}
