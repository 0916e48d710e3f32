"""Expert parallelism on real processes, under the plug-in and by a plan."""

import runpy

import pytest
import torch
from conftest import ROOT
from plugin_models import S0, S1, R, assert_equal, place
from plugin_ranks import on_ranks
from torch import nn
from torch.distributed.tensor import Shard
from torch.nn import functional

import shardwise
from shardwise.torch import apply, collectives, decisions, export, install, moe

HIDDEN, INNER, TOP_K = 32, 96, 2
S2 = Shard(2)
# Tokens, and the two weights. On two axes, the last is the experts' unless it is the columns'.
LAYOUTS = {
    "experts": ((4,), [S0], [S0], [S0]),
    "data and experts": ((2, 2), [S0, S0], [R, S0], [R, S0]),
    "experts twice": ((2, 2), [S0, S0], [S0, S0], [S0, S0]),
    "experts and columns": ((2, 2), [S0, R], [S0, S2], [S0, S1]),
}
ROUTINGS = {
    "random": lambda tokens, experts: torch.randint(experts, (tokens, TOP_K)),
    "one expert": lambda tokens, experts: torch.full((tokens, TOP_K), experts - 1),
    "two experts": lambda tokens, experts: torch.randint(2, (tokens, TOP_K)),
}


def ends_of(choices, ids, rows):
    return (choices.reshape(-1, 1) == ids).sum(0).cumsum(0).clamp(max=rows).int()


def layer(tokens, up, down, probs, choices, ids, kept=None):
    rows, order = moe.token_permute(tokens, choices, kept)
    ends = ends_of(choices, ids, len(rows))
    gate, value = torch._grouped_mm(rows, up, ends).chunk(2, 1)
    # This weight lies as transformers has it, so its gradient is of a transposed view.
    rows = torch._grouped_mm(functional.silu(gate) * value, down.transpose(1, 2), ends)
    return moe.token_unpermute(rows, order, probs)


def tensors_of(mesh, name, tokens=24, experts=8, routing="random"):
    """Whole and placed."""
    by_token, of_up, of_down = LAYOUTS[name][1:]
    of_down = [S2 if placement == S1 else placement for placement in of_down]
    shapes = [(tokens, HIDDEN), (experts, HIDDEN, 2 * INNER), (experts, HIDDEN, INNER)]
    whole = [torch.randn(shape).div_(4).requires_grad_() for shape in (*shapes, (tokens, TOP_K))]
    whole += [ROUTINGS[routing](tokens, experts), torch.arange(experts)]
    layouts = (by_token, of_up, of_down, by_token, by_token, [R])
    return whole, [place(tensor, mesh, *at) for tensor, at in zip(whole, layouts, strict=True)]


def check_layer(whole, split, weighted=True, kept=None):
    if not weighted:
        whole[3] = split[3] = None
    results = [layer(*tensors, kept) for tensors in (split, whole)]
    assert_equal(*results, atol=1e-4, rtol=1e-4)
    for result in results:
        result.square().sum().backward()
    for ours, theirs in zip(split[:4], whole[:4], strict=True):
        if theirs is not None:
            assert_equal(ours.grad, theirs.grad, atol=1e-3, rtol=1e-3)
    assert not decisions()["reasons"]


@pytest.mark.parametrize(("mesh", "name"), [(at[0], name) for name, at in LAYOUTS.items()], ids=str)
@pytest.mark.parametrize("routing", ROUTINGS)
@on_ranks
def test_a_layer_equals_one_process(mesh, name, routing):
    install()
    check_layer(*tensors_of(mesh, name, routing=routing))
    check_layer(*tensors_of(mesh, name, routing=routing), weighted=False)
    # A rank without a token, a rank without an expert, and dropped tokens.
    check_layer(*tensors_of(mesh, name, 5, 3, routing), kept=7)
    check_layer(*tensors_of(mesh, name, 5, 3, routing), weighted=False)


@pytest.mark.parametrize("mesh", [(4,)], ids=str)
@on_ranks
def test_the_rows_travel_four_times_and_the_weights_never(mesh):
    install()
    whole, split = tensors_of(mesh, "experts", tokens=64)
    split[4] = place(torch.arange(128).view(64, 2) % 8, mesh, S0)
    with collectives() as sent:
        layer(*split).square().sum().backward()
    four_dispatches = 4 * (whole[0].nbytes * TOP_K // 4) * 3 // 4
    assert four_dispatches <= sent.bytes < 1.1 * four_dispatches, sent
    placements = [tensor.grad.placements for tensor in split[:4]]
    assert placements == [(S0,)] * 4, placements


@pytest.mark.parametrize("mesh", [(2, 2)], ids=str)
@on_ranks
def test_ragged_rows_behave_as_any_tensor(mesh):
    install()
    whole, split = tensors_of(mesh, "data and experts")

    def uses(tokens, up, down, probs, choices, ids):
        rows, order = moe.token_permute(tokens, choices)
        others = moe.token_permute(tokens, (choices + 3) % 8)[0]
        ends = ends_of(choices, ids, len(rows))
        written = rows.clone()
        before = torch._grouped_mm(written, up, ends)
        written[:, :4].mul_(2)
        written[3] = 0
        written += others
        after = torch._grouped_mm(written, up, ends)
        twice = order.clamp(max=40)  # No routing: one row comes several times.
        made = [rows, rows * others, before, after, moe.token_unpermute(rows, twice, probs)]
        return [*made, rows.sum(0), rows.mean(), rows.cumsum(0), rows.t() @ before, rows.flatten()]

    for ours, theirs in zip(uses(*split), uses(*whole), strict=True):
        assert_equal(ours, theirs, atol=1e-4, rtol=1e-4)
    rows = moe.token_permute(split[0], split[4])[0]
    assert str(rows.placements[0]) == "S(0/tokens)"
    assert rows.sum(0).placements == (R, R)
    rows.redistribute(placements=[S1, S0]).full_tensor().square().sum().backward()
    assert_equal(split[0].grad, 2 * TOP_K * whole[0].detach())


@pytest.mark.parametrize("mesh", [(4,)], ids=str)
@on_ranks
def test_a_bad_routing_raises_on_every_rank(mesh):
    install()
    whole, (tokens, up, _, _, choices, ids) = tensors_of(mesh, "experts")

    def with_last(index):
        """Only the last rank has the bad index."""
        changed = whole[4].clone()
        changed[-1, -1] = index
        return place(changed, mesh, S0)

    with pytest.raises(
        shardwise.Error, match="'indices' holds the index -1, which is out of range"
    ):
        moe.token_permute(tokens, with_last(-1))
    rows = moe.token_permute(tokens, with_last(8))[0]
    with pytest.raises(shardwise.Error, match="for 8 experts, but a token is routed to expert 8"):
        torch._grouped_mm(rows, up, ends_of(with_last(8), ids, len(rows)))
    rows = moe.token_permute(tokens, choices)[0]
    other = ends_of((choices + 1) % 8, ids, len(rows))
    with pytest.raises(shardwise.Error, match="'offs' disagrees with the routing's counts"):
        torch._grouped_mm(rows, up, other)
    inner = torch._grouped_mm(rows, up, ends_of(choices, ids, len(rows)))
    with pytest.raises(shardwise.Error, match="'offs' disagrees with the routing's counts"):
        torch._grouped_mm(inner, up.transpose(1, 2), other)
    with pytest.raises(shardwise.Error, match="'offs' must rise from 0"):
        torch._grouped_mm(rows, up, other.flip(0))


class Layer(nn.Module):
    def __init__(self, experts, kept):
        super().__init__()
        self.kept, self.scale = kept, nn.Parameter(torch.ones(HIDDEN))
        self.up = nn.Parameter(torch.randn(experts, HIDDEN, 2 * INNER) / 4)
        self.down = nn.Parameter(torch.randn(experts, HIDDEN, INNER) / 4)
        self.register_buffer("ids", torch.arange(experts))

    def forward(self, tokens, probs, choices):
        weights = self.up, self.down
        made = layer(tokens * self.scale, *weights, probs, choices, self.ids, self.kept)
        return made.square().mean()


@pytest.mark.parametrize(
    ("mesh", "tokens", "experts", "kept"),
    [((4,), 64, 8, None), ((4,), 61, 6, 100), ((2, 2), 64, 8, None)],
    ids=str,
)
@on_ranks
def test_a_plan_serves_every_routing(mesh, tokens, experts, kept):
    model, alone = Layer(experts, kept), Layer(experts, kept)
    alone.load_state_dict(model.state_dict())
    batch = torch.randn(tokens, HIDDEN), torch.rand(tokens, TOP_K)
    split = dict.fromkeys(("tokens", "probs", "choices", "up", "down"), [S0] * mesh.ndim)
    graph = export(model, (*batch, ROUTINGS["random"](tokens, experts)), mesh, placements=split)
    graph["mesh"]["latency"] = [0] * mesh.ndim
    plan = shardwise.plan(graph, work_limit=100_000)
    assert "experts=" in str(plan["nodes"])
    step = apply(model, graph, plan, mesh)
    for draw in ROUTINGS.values():
        choices = draw(tokens, experts)
        losses = [run(*batch, choices) for run in (step, alone)]
        torch.testing.assert_close(*losses, atol=1e-4, rtol=1e-4)
        for loss in losses:
            loss.backward()
        for ours, theirs in zip(model.parameters(), alone.parameters(), strict=True):
            assert_equal(ours.grad, theirs.grad, atol=1e-3, rtol=1e-3)
    if kept is None:
        with pytest.raises(shardwise.Error, match="which is out of range"):
            step(*batch, choices + experts - 1)


@pytest.mark.parametrize("mesh", [(4,)], ids=str)
@on_ranks
def test_the_mixtral_example_equals_one_process(mesh):
    example = runpy.run_path(str(ROOT / "examples/train_mixtral.py"))
    losses, plan = example["train"]()
    assert mesh.get_rank() > 0 or example["dispatches"](plan) >= 8
    torch.manual_seed(0)
    model, tokens = example["make_model"](), torch.randint(example["VOCABULARY"], (8, 32))
    optimizer = torch.optim.AdamW(model.parameters())
    assert losses[-1] < losses[0]
    for loss in losses:
        expected = model(tokens, labels=tokens).loss
        assert loss == pytest.approx(expected.item(), rel=1e-4)
        expected.backward()
        optimizer.step()
        optimizer.zero_grad()
