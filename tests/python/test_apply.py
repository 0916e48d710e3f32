"""What `apply` gives behaves as a module, and runs a cluster's plan as that was priced."""

import copy
import json
import tempfile
from typing import NamedTuple

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from plugin_models import S0, VOCABULARY, R, assert_equal, llama, place
from plugin_ranks import on_ranks
from test_export import assert_same_gradients, plan_once
from torch import nn
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode

import shardwise
from bench.live_memory import LiveMemory
from shardwise.torch import apply, collectives, export

# So slow that a tiny model's compute can hide its collectives.
CLUSTER = {
    "hosts": 2,
    "ranks_per_host": 2,
    "within_host": {"bandwidth": 2e9},
    "between_hosts": {"bandwidth": 5e8},
    "device": {"flops": 2e10, "memory_bandwidth": 1e10},
}


def seeded(make):
    torch.manual_seed(1)
    return make()


def planned(model, inputs, mesh, **options):
    graph = json.loads(json.dumps(export(model, inputs, mesh)))
    return apply(model, graph, plan_once(graph, cluster=CLUSTER, **options), mesh)


def batch_of(rows, length):
    tokens = torch.randint(VOCABULARY, (rows, length))
    return {"input_ids": tokens, "labels": tokens}


def sharded(model, mesh):
    return {name: [S0] * mesh.ndim for name, _ in model.named_parameters()}


class Order(TorchDispatchMode):
    """Notes when collectives start and end, and the products between."""

    def __init__(self):
        super().__init__()
        self.events = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        if op.namespace == "_c10d_functional":
            self.events.append("wait" if "wait" in str(op) else "start")
        elif op is torch.ops.aten.mm.default:
            self.events.append("mm")
        return op(*args, **kwargs or {})

    def hidden_products(self):
        running = hidden = 0
        for event in self.events:
            running += (event == "start") - (event == "wait")
            hidden += event == "mm" and running > 0
        assert running == 0
        return hidden


@pytest.mark.parametrize("mesh", [(4,), (2, 2)], ids=str)
@on_ranks
def test_a_schedule_overlaps_and_trains_right(mesh):
    whole, split, batch = llama(), llama(), batch_of(8, 32)
    graph = export(split, batch, mesh, placements=sharded(split, mesh))
    if mesh.ndim == 2:
        graph["mesh"]["ranks"] = [0, 2, 1, 3]
    plan = plan_once(graph, cluster=CLUSTER | {"launch_latency": 5e-5})  # So that buckets pay.
    transfers = plan["schedule"]["transfers"]
    assert plan["step_lower_bound"] <= plan["step_seconds"] < 0.95 * plan["cost"]["seconds"]
    assert any(len(members) > 1 for members in transfers)
    step = apply(split, graph, plan, mesh)
    with Order() as order, collectives() as sent:
        loss = step(**batch)
        loss.backward()
    assert order.hidden_products() > order.events.count("mm") / 3
    promised = plan["cost"]["bytes"] - plan["saved_by_sharing"]["bytes"]
    assert 0.98 * promised <= sent.bytes <= promised + len(sent)
    expected = whole(**batch).loss
    expected.backward()
    torch.testing.assert_close(loss, expected)
    assert_same_gradients(split, whole)


@pytest.mark.parametrize("mesh", [(2, 2)], ids=str)
@on_ranks
def test_recomputation_fits_where_nothing_else_does(mesh):
    whole, split = llama(), llama()
    batch = batch_of(8, 64)
    graph = export(split, batch, mesh)
    smallest = shardwise.plan(graph, cluster=CLUSTER, memory_limit=0, work_limit=50_000, threads=1)
    limit = int(0.8 * smallest["peak_bytes"])
    plan = plan_once(graph, cluster=CLUSTER, memory_limit=limit, recompute=True)
    assert sum(len(node.get("recomputed", ())) for node in plan["nodes"]) > 20
    step = apply(split, graph, plan, mesh)
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in (step, whole)]
    for _ in range(2):
        with LiveMemory(step.parameters()) as live:
            loss = step(**batch)
            loss.backward()
        assert live.peak <= limit
        expected = whole(**batch).loss
        expected.backward()
        torch.testing.assert_close(loss, expected)
        assert_same_gradients(split, whole)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


@pytest.mark.parametrize("mesh", [(2, 2)], ids=str)
@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize(("rows", "length"), [(4, 2), (16, 64)], ids=["weights", "activations"])
@on_ranks
def test_the_peak_is_the_plans(mesh, accumulate, rows, length):
    model, batch = llama(), batch_of(rows, length)
    is_small = rows * length < 100
    graph = export(model, batch, mesh, placements=sharded(model, mesh) if is_small else None)
    options = {"cluster": CLUSTER, "accumulate": accumulate}
    limit = int(plan_once(graph, **options)["peak_bytes"] * 0.97)
    plan = plan_once(graph, memory_limit=limit, **options)
    step = apply(model, graph, plan, mesh)
    with LiveMemory([*step.parameters(), *step.buffers()]) as live:
        for _ in range(1 + accumulate):
            step(**batch).backward()
    assert live.peak <= limit
    if dist.get_rank() == 0:
        assert live.peak == pytest.approx(plan["peak_bytes"], rel=0.05), (
            live.peak / plan["peak_bytes"]
        )


@pytest.mark.parametrize("mesh", [(4,)], ids=str)
@on_ranks
def test_mixed_precision(mesh):
    def make():
        return nn.Sequential(
            nn.Linear(32, 64, bias=False), nn.Tanh(), nn.Linear(64, 32, bias=False)
        )

    def loss_of(y):
        return y.float().square().sum()

    model, narrow, x = seeded(make), seeded(make).bfloat16(), torch.randn(512, 32)
    graph = export(
        model, x, mesh, loss=loss_of, compute_dtype=torch.bfloat16, placements=sharded(model, mesh)
    )
    options = {"cluster": CLUSTER, "compute_dtype": torch.bfloat16}
    with pytest.raises(shardwise.Error, match=r"stores '0\.weight' as bfloat16, found float32"):
        apply(model, graph, plan_once(graph, **options), mesh)
    plan = plan_once(graph, parameter_dtype=torch.float32, reduce_dtype="float32", **options)
    step = apply(model, graph, plan, mesh)
    with collectives() as sent:
        step(x).backward()
    moved = dict.fromkeys(("all_gather", "reduce_scatter"), 0)
    for entry in sent:
        moved[entry.kind] = moved.get(entry.kind, 0) + entry.bytes
    elements = 3 * 2 * 32 * 64 // 4
    assert (moved["all_gather"], moved["reduce_scatter"]) == (2 * elements, 4 * elements)
    assert sent.bytes == plan["cost"]["bytes"] - plan["saved_by_sharing"]["bytes"]
    # Each rank's term is in bfloat16, and their sum is not rounded to that again.
    for index, ours in enumerate(model.parameters()):
        weight = list(narrow.parameters())[index]
        terms = [
            torch.autograd.grad(loss_of(narrow(rows)), weight)[0] for rows in x.bfloat16().chunk(4)
        ]
        assert ours.dtype == ours.grad.dtype == torch.float32
        assert_equal(ours.grad, torch.stack(terms).float().sum(0))


class Results(NamedTuple):
    hidden: torch.Tensor
    extras: dict


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(0.25), nn.Linear(8, 6)
        )
        self.scale = nn.Parameter(torch.ones(6))

    def reset_parameters(self):
        nn.init.ones_(self.scale)

    def forward(self, x):
        y = self.layers(x) * self.scale
        extras = {"best": y.argmax(1), "sums": [y.sum(0), y.square().mean()], "none": None}
        return Results(y.tanh(), extras)


def whole_of(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def run_both(step, whole, x, seed=0):
    """The losses, once all results are seen to agree."""
    results = []
    for model, given in zip((step, whole), x, strict=True):
        torch.manual_seed(seed)
        results.append(model(given))
    ours, theirs = results
    assert type(ours) is Results
    assert ours.extras.keys() == theirs.extras.keys()
    assert_equal(ours.hidden, theirs.hidden)
    assert_equal(ours.extras["best"], theirs.extras["best"])
    assert_equal(ours.extras["sums"][0], theirs.extras["sums"][0])
    # The first of the sums gets no gradient.
    return [whole_of(r.hidden).sin().sum() + 3 * r.extras["sums"][1] for r in results]


@pytest.mark.parametrize("mesh", [(2,), (2, 2)], ids=str)
@on_ranks
def test_any_results_and_the_gradients_of_inputs(mesh):
    whole, split, x = seeded(Block), seeded(Block), torch.randn(7, 6, requires_grad=True)
    step = planned(split, x, mesh)
    for given in (x.detach().clone().requires_grad_(), place(x, mesh, R)):
        # Two forward passes, and only then their backward passes.
        first, second = (run_both(step, whole, (given, x), seed) for seed in range(2))
        for loss in (*second, *first):
            loss.backward()
        assert_same_gradients(step, whole)
        torch.testing.assert_close(whole_of(given.grad), x.grad)
        x.grad = None
    for ours, theirs in zip(step.buffers(), whole.buffers(), strict=True):
        assert_equal(ours, theirs)


@pytest.mark.parametrize("mesh", [(2,)], ids=str)
@on_ranks
def test_autograd_treats_it_as_any_module(mesh):
    whole, split, x = seeded(Block), seeded(Block), torch.randn(7, 6)
    step = planned(split, x, mesh)
    ours, theirs = run_both(step, whole, (x, x))
    for weights in (lambda m: [m.scale], lambda m: list(m.parameters())):
        pairs = zip((ours, theirs), (step, whole), strict=True)
        found = [torch.autograd.grad(loss, weights(m), retain_graph=True) for loss, m in pairs]
        for pair in zip(*found, strict=True):
            assert_equal(*pair)
    assert step.scale.grad is None
    ours.backward()
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        ours.backward()
    loss = run_both(step, whole, (x, x))[0]
    with torch.no_grad():
        step.layers[3].weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(shardwise.Error, match="'x' needs a gradient, and needed none"):
        step(x.requires_grad_())


@pytest.mark.parametrize("mesh", [(2,)], ids=str)
@on_ranks
def test_eval_and_no_grad(mesh):
    whole, split, x = seeded(Block), seeded(Block), torch.randn(7, 6)
    step = planned(split, x, mesh)
    for mode in (True, False, True):
        step.train(mode)
        whole.train(mode)
        for loss in run_both(step, whole, (x, x)):
            loss.backward()
        assert_same_gradients(step, whole)
        with torch.no_grad():
            assert not any(loss.requires_grad for loss in run_both(step, whole, (x, x)))
    model, batch = llama(), batch_of(8, 64)
    assert export(model, batch, mesh)["source"]["in_eval"] == "same"
    step, peaks = planned(model, batch, mesh).eval(), []
    for is_enabled in (True, False):
        with torch.set_grad_enabled(is_enabled), LiveMemory([]) as live:
            step(**batch)
        peaks.append(live.peak)
    assert peaks[1] < peaks[0] / 2


@pytest.mark.parametrize("mesh", [(2, 2)], ids=str)
@on_ranks
def test_a_checkpoint_fills_a_model_that_began_on_the_meta_device(mesh):
    def make():
        return nn.Sequential(*(nn.Linear(64, 64) for _ in range(16)), nn.BatchNorm1d(64))

    whole, x = seeded(make), torch.randn(8, 64)
    folder = [tempfile.TemporaryDirectory() if dist.get_rank() == 0 else None]
    path = [folder[0] and folder[0].name]
    dist.broadcast_object_list(path)
    saved = planned(copy.deepcopy(whole), x, mesh)
    assert list(saved.state_dict()) == list(whole.state_dict())
    dcp.save(get_model_state_dict(saved), checkpoint_id=path[0])

    with torch.device("meta"):
        model = make()
    graph = export(model, x, mesh, placements=sharded(model, mesh))
    plan = plan_once(graph, cluster=CLUSTER)
    with LiveMemory([]) as live:
        step = apply(model, graph, plan, mesh)
    assert live.peak < sum(parameter.nbytes for parameter in whole.parameters()) / 2
    assert all(0.05 < layer.weight.full_tensor().std() < 0.1 for layer in model[:-1])
    state = get_model_state_dict(step)
    dcp.load(state, checkpoint_id=path[0])
    set_model_state_dict(step, state)
    assert_equal(step(x), whole(x), atol=1e-3, rtol=1e-3)
    dist.barrier()


@pytest.mark.parametrize("mesh", [(2,)], ids=str)
@on_ranks
def test_a_meta_module_needs_a_way_to_be_filled(mesh):
    with torch.device("meta"):
        model = llama(tie_word_embeddings=True)
    batch = batch_of(4, 8)
    graph = export(model, batch, mesh)
    plan = plan_once(graph)
    with pytest.raises(shardwise.Error, match=r"LlamaRMSNorm .* has no `reset_parameters`"):
        apply(model, graph, plan, mesh)
    step = apply(model, graph, plan, mesh, initialise=model._init_weights)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    whole = llama(tie_word_embeddings=True)
    whole.load_state_dict({name: value.full_tensor() for name, value in step.state_dict().items()})
    torch.testing.assert_close(step(**batch), whole(**batch).loss)


@pytest.mark.parametrize("mesh", [(2,)], ids=str)
@on_ranks
def test_torch_compile(mesh):
    whole, split, x = seeded(Block), seeded(Block), torch.randn(7, 6)
    step = planned(split, x, mesh)
    for compiled in (
        torch.compile(step, backend="aot_eager"),
        torch.compile(lambda x: step(x.neg().neg()), backend="aot_eager"),
    ):
        for loss in run_both(compiled, whole, (x, x)):
            loss.backward()
        assert_same_gradients(step, whole)
