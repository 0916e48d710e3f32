"""Under the plug-in, a tensor that Python reads as a number gives its true value."""

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from conftest import TORCH, skip_on_oldest_torch
from plugin_models import S0, S1, P, R, place
from plugin_ranks import on_ranks
from torch.distributed.tensor.debug import CommDebugMode

from shardwise.torch import decisions, install

layouts = pytest.mark.parametrize(
    ("mesh", "layout"),
    [((4,), [S0]), ((4,), [S1]), ((2,), [P]), ((2, 2), [S0, S1]), ((2, 2), [P, S0])],
    ids=str,
)
one_axis = pytest.mark.parametrize("mesh", [(2,)], ids=str)

NUMBERS = {
    "cross entropy": lambda x, labels: F.cross_entropy(x, labels),
    "summed": lambda x, labels: F.cross_entropy(x, labels, reduction="sum", ignore_index=1),
    "derived": lambda x, labels: (F.cross_entropy(x, labels) / 4 + x.sum()).detach().double(),
    "stacked": lambda x, labels: torch.stack([x.sum(), x.mean()])[1],
    "squared error": lambda x, labels: F.mse_loss(x, x.sin()),
    "any": lambda x, labels: (x == 34).any(),
    "all": lambda x, labels: (x != 34).all(),
    "any of a column": lambda x, labels: (x == 34).any(0)[3],
    "count": lambda x, labels: (x > 9).sum(),
    "sum with dims": lambda x, labels: x.sum((0, 1), keepdim=True),
    "mean": lambda x, labels: x.mean(),
    "max": lambda x, labels: x.max(),
    "min": lambda x, labels: x.amin(),
    "product": lambda x, labels: (x / 20 + 0.5).prod(),
    "norm": lambda x, labels: x.norm(),
    "1-norm": lambda x, labels: x.norm(1),
    "total norm": lambda x, labels: torch.nn.utils.get_total_norm([x, x], 1, foreach=True),
    "variance": lambda x, labels: x.var(),
    "argmax": lambda x, labels: x.argmax(),
    "dot": lambda x, labels: x[:, 0] @ x[:, 1],
    "one by one": lambda x, labels: x[:, :1].t() @ x[:, 1:2],
    "row of a column": lambda x, labels: x.sin()[:, :1].cumsum(0)[5],
    "lookup": lambda x, labels: x.sin()[:, 2].index_select(0, labels[:1]),
}
if TORCH < (2, 13):  # Its `any` is pending, and reading a view of that is a collective.
    del NUMBERS["any of a column"]


def data(mesh, layout):
    x, labels = torch.randperm(35).view(7, 5).float(), torch.randint(5, (7,))
    x[x == 34], x[6, 3] = x[6, 3].item(), 34
    by_row = [placement if placement == S0 else R for placement in layout]
    return (place(x, mesh, *layout), place(labels, mesh, *by_row)), (x, labels)


def readings(tensor):
    return [tensor.item(), float(tensor), bool(tensor), tensor.is_nonzero(), complex(tensor).real]


@layouts
@pytest.mark.parametrize("inference", [False, True])
@on_ranks
def test_a_result_is_read_without_a_collective(mesh, layout, inference):
    install()
    with torch.inference_mode(inference):
        split, whole = data(mesh, layout)
        for name, call in [*NUMBERS.items()] * 2:
            ours, theirs = call(*split), call(*whole)
            with CommDebugMode() as traffic:
                assert readings(ours) == pytest.approx(readings(theirs), rel=1e-4), name
                assert ours.to_local().item() == ours.item(), name
            assert traffic.get_total_counts() == 0, name


@one_axis
@on_ranks
def test_one_rank_alone_logs_the_loss(mesh):
    install()
    (x, labels), (whole, whole_labels) = data(mesh, [S0])
    loss, expected = (
        F.cross_entropy(x.requires_grad_(), labels),
        F.cross_entropy(whole, whole_labels),
    )
    count, mean = (labels >= 0).sum(), x.mean(0)
    if dist.get_rank() == 0:
        assert f"{loss:.2f}" == f"{expected:.2f}"
        assert f"{loss.item():.4f}" in f"{loss}"
        assert (loss.detach() * 2).item() == pytest.approx(2 * expected.item())
        assert (int(count), len(range(count)), f"{count:03d}") == (7, 7, "007")
        assert mean[1].item() == pytest.approx(whole[:, 1].mean().item())
    dist.barrier()
    assert torch.equal(count, place(torch.tensor(7), mesh, R))


@layouts
@pytest.mark.parametrize("inference", [False, True])
@on_ranks
def test_a_pending_value_is_reduced_when_every_rank_reads_it(mesh, layout, inference):
    install()
    with torch.inference_mode(inference):
        (x, _), (whole, _) = data(mesh, layout)
        made = place(torch.tensor(5.0), mesh, P)
        pairs = [(x.sum(0)[1], whole.sum(0)[1]), (made, torch.tensor(5.0))]
        pairs.append((torch._foreach_norm([x], 1)[0], whole.norm(1)))
        for ours, theirs in pairs * 2:
            assert readings(ours) == pytest.approx(readings(theirs))
        assert f"{made:.1f}" == "5.0"
        assert set(made.placements) == {P}


@one_axis
@on_ranks
def test_an_element_of_a_pending_sum_is_still_a_view(mesh):
    install()
    sums = place(torch.ones(4, 3), mesh, S0).sum(0)
    element = sums[1]
    sums.mul_(2)
    assert element.item() == 8


@one_axis
@on_ranks
def test_what_one_rank_holds_stays_there(mesh):
    install()
    bias = place(torch.full((1,), 4.0), mesh, S0)
    with CommDebugMode() as traffic:
        root = bias.sqrt()
        if dist.get_rank() == 0:
            assert root.item() == 2
    assert (root.placements, traffic.get_total_counts()) == ((S0,), 0)


@skip_on_oldest_torch("has no rule for aminmax")
@one_axis
@on_ranks
def test_a_result_that_dtensor_decides_is_reduced_too(mesh):
    install()
    x = torch.randn(6, 4)
    split = place(x, mesh, S1)
    extremes = split.aminmax()
    assert "aten.aminmax.default" in decisions()["dtensor"]
    for ours, theirs in zip(extremes, x.aminmax(), strict=True):
        assert ours.placements == (R,)
        assert ours.item() == theirs.item()
