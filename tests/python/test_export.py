"""Exporting a model, planning its graph and running the plan."""

import json
import runpy
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from plugin_models import S1, VOCABULARY, assert_equal, llama
from plugin_ranks import on_ranks
from torch import nn
from torch.distributed.tensor import distribute_tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import shardwise
from shardwise.torch import apply, export, moe
from shardwise.torch._layouts import spec_with


def decode_layout(layout, mesh, shape):
    return spec_with(layout, mesh, shape, shape, torch.float32).placements


class Odd(nn.Module):
    """It has tied, frozen and unused weights, buffers that change, a constant, a write to a view,
    dropout, the MoE ops, and an op without a rule."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.first, self.second, self.unused = (nn.Linear(6, 6) for _ in range(3))
        self.second.weight = self.first.weight
        self.second.bias.requires_grad_(False)
        self.norm = nn.BatchNorm1d(6)

    def forward(self, x, scale=1.0):
        y = self.norm(self.first(x)).relu() * torch.tensor([1.0, 2, 3, 4, 5, 6])
        y[:, :2] *= scale
        y = nn.functional.dropout(self.second(y), 0.25)
        rows, order = moe.token_permute(y, x.topk(2).indices)
        y = moe.token_unpermute(rows.sin(), order, x[:, :2])
        return y.square().mean() + torch.trace(x)


class Recomputed(nn.Module):
    """One block runs twice, the second time in nested checkpoints, and its weight outside them."""

    def __init__(self, dropout=0.0, **options):
        super().__init__()
        torch.manual_seed(1)
        self.first = nn.Linear(6, 6)
        self.block = nn.Sequential(nn.Linear(6, 6), nn.Dropout(dropout), nn.Tanh())
        self.register_buffer("average", torch.zeros(6))
        self.recompute = partial(checkpoint, **options)

    def forward(self, x):
        y = self.recompute(self.block, self.first(x) - self.average)
        y = self.recompute(lambda z: self.recompute(self.block, z).sin(), y)
        self.average = 0.5 * self.average + y.detach().mean(0)
        return (y @ self.block[0].weight).square().mean()


class Products(TorchDispatchMode):
    """Notes the shapes that each matrix product is given."""

    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.mm.default:
            self.shapes.append([list(operand.shape) for operand in args])
        return op(*args, **kwargs or {})


def planned_products(graph, plan, mesh):
    """What the plan's placements leave this rank of each product's operands."""
    tensors = graph["inputs"] + [out for node in graph["nodes"] for out in node["outputs"] if out]
    shapes = {tensor["name"]: tensor["shape"] for tensor in tensors}

    def piece(operand, layout):
        whole = torch.empty(shapes[operand["ref"]])
        splits = decode_layout(["R" if t[0] == "P" else t for t in layout], mesh, whole.shape)
        return list(distribute_tensor(whole, mesh, splits, src_data_rank=None).to_local().shape)

    return [
        list(map(piece, node["args"], decision["inputs"]))
        for node, decision in zip(graph["nodes"], plan["nodes"], strict=True)
        if node["op"] == "aten.mm.default"
    ]


def plan_once(graph, **options):
    shared = [None]
    if dist.get_rank() == 0:
        budgets = 200_000, 1_500_000  # A tight memory limit may need the larger.
        plans = (shardwise.plan(graph, work_limit=steps, **options) for steps in budgets)
        shared = [next(plan for plan in plans if plan["fits"])]
    dist.broadcast_object_list(shared)
    return shared[0]


def assert_same_gradients(split, whole):
    for (name, ours), theirs in zip(split.named_parameters(), whole.parameters(), strict=True):
        assert (ours.grad is None) == (theirs.grad is None), name
        if theirs.grad is not None:
            assert ours.grad.placements == ours.placements, name
            assert_equal(ours.grad, theirs.grad)


@pytest.mark.parametrize("mesh", [(2, 2)], ids=str)
@on_ranks
def test_a_planned_llama_equals_one_process(mesh):
    whole, split = llama(), llama()
    tokens = torch.randint(VOCABULARY, (4, 8))
    graph = export(split, {"input_ids": tokens, "labels": tokens}, mesh)
    # Less than whole parameters and their gradients take.
    limit = int(1.5 * sum(parameter.nbytes for parameter in whole.parameters()))
    plan = plan_once(graph, memory_limit=limit)
    assert not any(node["fallback"] for node in plan["nodes"])

    step = apply(split, graph, plan if dist.get_rank() == 0 else None, mesh)
    for name, parameter in split.named_parameters():
        assert parameter.placements == decode_layout(plan["inputs"][name], mesh, parameter.shape), (
            name
        )
    assert 2 * sum(parameter.to_local().nbytes for parameter in split.parameters()) < limit

    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in (split, whole)]
    for _ in range(2):
        tokens = torch.randint(VOCABULARY, (4, 8))
        with Products() as products:
            loss = step(tokens, labels=tokens)
            (loss / 2).backward()
        assert products.shapes
        assert products.shapes == planned_products(graph, plan, mesh)
        expected = whole(tokens, labels=tokens).loss
        torch.testing.assert_close(loss, expected)
        (expected / 2).backward()
        assert_same_gradients(split, whole)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


@pytest.mark.parametrize("mesh", [(2,), (2, 2)], ids=str)
@on_ranks
def test_an_odd_model_equals_one_process(mesh):
    whole, split, x = Odd(), Odd(), torch.randn(7, 6)
    graph = export(split, (x, 3.0), mesh, placements={"first.weight": [S1] * mesh.ndim})
    # On so slow a device, splitting the work is worth its collectives.
    step = apply(
        split, graph, plan_once(graph | {"device": {"flops": 1, "memory_bandwidth": 1}}), mesh
    )
    assert split.second.weight is split.first.weight
    assert set(split.first.weight.placements) == {S1}
    for seed in range(2):
        losses = []
        for model in step, whole:
            torch.manual_seed(seed)
            losses.append(model(x, 3.0))
            losses[-1].backward()
        torch.testing.assert_close(*losses)
        assert_same_gradients(split, whole)
    for ours, theirs in zip(split.buffers(), whole.buffers(), strict=True):
        assert_equal(ours, theirs)


CHECKPOINTS = {
    "reentrant": {"use_reentrant": True},
    "not reentrant": {"use_reentrant": False},
    "selective": {
        "use_reentrant": False,
        "context_fn": partial(create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default]),
    },
}


@pytest.mark.parametrize("mesh", [(2,)], ids=str)
@pytest.mark.parametrize("dropout", [0.0, 0.5])
@pytest.mark.parametrize("kind", CHECKPOINTS)
@on_ranks
def test_a_model_with_checkpoints_equals_one_process(mesh, kind, dropout):
    def penalty(model):
        return model.first.weight.square().sum() / 10

    whole, split = (Recomputed(dropout, **CHECKPOINTS[kind]) for _ in range(2))
    x, generator = torch.randn(8, 6), torch.get_rng_state()
    graph = export(split, x, mesh, loss=lambda loss: loss + penalty(split))
    assert torch.equal(torch.get_rng_state(), generator)
    assert not [entry["name"] for entry in graph["inputs"] if "value" in entry]
    assert [node["op"] for node in graph["nodes"]].count("aten.tanh.default") > 2
    step = apply(split, graph, plan_once(graph), mesh)
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.5) for model in (split, whole)]
    for seed in range(3):
        losses = []
        for run in step, lambda x: whole(x) + penalty(whole):
            torch.manual_seed(seed)
            losses.append(run(x))
            losses[-1].backward()
        torch.testing.assert_close(*losses)
        assert_same_gradients(split, whole)
        assert_equal(split.average, whole.average)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


@pytest.mark.parametrize("mesh", [(2,)], ids=str)
@on_ranks
def test_a_step_refuses_other_settings_than_were_exported(mesh):
    model, x = Odd(), torch.randn(7, 6)
    model.norm.eval()
    graph = json.loads(json.dumps(export(model, x, mesh)))
    plan = plan_once(graph)
    model.eval()
    model.first.train()
    step = apply(model, graph, plan, mesh)
    with pytest.raises(shardwise.Error, match=r"the model: expected train\(\).* found eval"):
        step(x)
    model.train()
    with pytest.raises(shardwise.Error, match=r"module 'norm': expected eval\(\).* found train"):
        step(x)
    model.norm.eval()
    step(x, scale=1.0)
    with pytest.raises(shardwise.Error, match=r"'scale': expected 1\.0 as exported, found 3\.0"):
        step(x, 3.0)
    model.second.bias.requires_grad_()
    with pytest.raises(shardwise.Error, match=r"'second\.bias' needs a gradient"):
        step(x)

    del graph["source"]
    model = Odd()
    model.norm.eval()
    step = apply(model, graph, plan, mesh)
    step(x, scale=1.0)
    model.eval()
    with pytest.raises(shardwise.Error, match="found eval"):
        step(x)


@pytest.mark.parametrize("mesh", [(4,)], ids=str)
@on_ranks
def test_the_example_equals_one_process(mesh):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/train_planned.py"))
    losses = example["train"]()
    torch.manual_seed(0)
    model, tokens = example["make_model"](), torch.randint(example["VOCABULARY"], (8, 16))
    optimizer = torch.optim.AdamW(model.parameters())
    assert losses[-1] < losses[0]
    for loss in losses:
        expected = model(tokens, labels=tokens).loss
        assert loss == pytest.approx(expected.item(), rel=1e-4)
        expected.backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize("mesh", [(2,)], ids=str)
@on_ranks
def test_apply_refuses_what_was_not_planned(mesh):
    model, x = nn.Linear(4, 2), torch.randn(6, 4)
    graph = export(model, x, loss=torch.sum)
    plan = plan_once(graph)
    for message, arguments in {
        r"for mesh \[4\], found \[2\]": (model, graph, shardwise.plan(graph | {"mesh": [4]})),
        "for another graph": (model, export(model, x[:2], loss=torch.sum), plan),
        "only one of the model and the graph has 'bias'": (nn.Linear(4, 2, False), graph, plan),
        r"expected float32\[2, 4\] as exported, found float32\[3, 4\]": (
            nn.Linear(4, 3),
            graph,
            plan,
        ),
        "expected a plan on the first rank": (model, graph, None),
    }.items():
        with pytest.raises(shardwise.Error, match=message):
            apply(*arguments, mesh)
    with pytest.raises(shardwise.Error, match=r"'input': expected float32\[6, 4\]"):
        apply(model, graph, plan, mesh)(x[:2])


def test_the_graph_of_a_model_without_data():
    with torch.device("meta"):
        model, x = nn.Linear(1 << 20, 1 << 20, bias=False), torch.empty(8, 1 << 20)
    graph = export(model, [x], [2, 4], loss=torch.mean)
    assert graph["mesh"] == {"shape": [2, 4]}
    assert graph["inputs"] == [
        {"name": "weight", "shape": [1 << 20, 1 << 20], "dtype": "float32", "role": "parameter"},
        {"name": "input", "shape": [8, 1 << 20], "dtype": "float32", "placements": ["S(0)", "R"]},
    ]
    loss, gradient = graph["outputs"]
    assert (loss["role"], loss["placements"]) == ("loss", ["R", "R"])
    assert (gradient["role"], gradient["like"]) == ("gradient", "weight")


def test_export_refuses_what_no_graph_can_hold():
    model, x = nn.Linear(4, 2), torch.randn(6, 4)
    with pytest.raises(shardwise.Error, match=r"expected a scalar loss, found shape \[6, 2\]"):
        export(model, x, loss=torch.tanh)
    with pytest.raises(shardwise.Error, match="'wieght', which names no tensor"):
        export(model, x, placements={"wieght": ["R"]}, loss=torch.sum)
    with pytest.raises(shardwise.Error, match="found a collection"):
        export(model, [[x]], loss=torch.sum)
    with pytest.raises(shardwise.Error, match="depend on the data"):
        export(model, x, loss=lambda y: y[y > 0].sum())
    with pytest.raises(shardwise.Error, match="depend on the data"):
        export(model, x, loss=lambda y: y.sum() if y.max() > 0 else y.mean())


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_export_refuses_a_weight_that_would_become_a_constant(device):
    with torch.device(device):
        model, x = nn.BatchNorm1d(4), torch.randn(6, 4)
        outside = nn.Parameter(torch.ones(4))
    for message, kept in [
        ("'weight'", model.weight),
        ("'bias'", model.bias.detach()[:1]),
        ("'running_var'", model.running_var),
        (r"a weight of shape \[4\]", outside),
        (r"a weight of shape \[4\]", outside * 2),
    ]:
        with pytest.raises(shardwise.Error, match=f"{message} would become a constant"):
            export(model, x, loss=lambda y, kept=kept: (y * kept).sum())
    assert model.weight.grad is None
    assert outside.grad is None


def test_export_refuses_a_checkpoint_whose_draws_it_cannot_tell_apart():
    def reseeded(y):
        torch.manual_seed(0)
        return nn.functional.dropout(y)

    def loss(y):
        return checkpoint(reseeded, reseeded(y), use_reentrant=False).sum()

    with pytest.raises(shardwise.Error, match="leaves the seed alone"):
        export(nn.Linear(4, 4), torch.randn(6, 4), loss=loss)
