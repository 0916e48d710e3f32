"""Under the plug-in, views and their bases see each other's writes, however they are split."""

import copy
import gc
import io
import itertools

import pytest
import torch
from plugin_models import S0, S1, P, R, assert_equal, place
from plugin_ranks import on_ranks
from torch import nn

import shardwise
from shardwise.torch import _views, collectives, decisions, install

layouts = pytest.mark.parametrize(
    ("mesh", "layout"), [((2,), [S0]), ((2,), [P]), ((2, 2), [S0, S1])], ids=str
)
one_axis = pytest.mark.parametrize("mesh", [(2,)], ids=str)

VIEWS = {
    "select": lambda x: x[2],
    "slice": lambda x: x[1:6],
    "split": lambda x: x.split(3)[1],
    "unbind": lambda x: x.unbind(0)[5],
    "of a view": lambda x: x[1:6].t()[1:3, 2:],
    "detached": lambda x: x[1:6].detach(),
    "data": lambda x: x[1:6].data,
    "flat": lambda x: x.view(-1),
    "diagonal": lambda x: x.diagonal(1),
    "unfolded": lambda x: x.unfold(0, 2, 3),
    "strided": lambda x: x.as_strided((2, 3), (5, 1), 2),
    "bits": lambda x: x.view(torch.int32),
}


@layouts
@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.filterwarnings("ignore:shardwise runs")
@on_ranks
def test_writes_go_both_ways(mesh, layout, inference):
    def run(x, view_of):
        alias, view, sibling = x.data.t(), view_of(x), x[2:5]
        view.add_(1)
        seen = [x * 1, sibling * 1]
        alias.mul_(2)
        seen.append(view * 1)
        sibling.zero_()
        return [*seen, view, x]

    install()
    with torch.inference_mode(inference):
        for name, view_of in VIEWS.items():
            x = torch.randperm(28).view(7, 4).float()
            pairs = zip(run(place(x, mesh, *layout), view_of), run(x, view_of), strict=True)
            for ours, theirs in pairs:
                assert_equal(ours, theirs, msg=lambda text, name=name: f"{name}: {text}")


@one_axis
@on_ranks
def test_every_way_to_read_a_view_sees_the_write(mesh):
    def saved(view):
        torch.save(view, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), weights_only=False).to_local()

    install()
    x = place(torch.zeros(4, 2), mesh, S0)
    row = x[3]
    readers = [lambda v: v.to_local(), lambda v: copy.deepcopy(v).to_local(), saved]
    for count, read in enumerate([*readers, lambda v: v.full_tensor()], 1):
        x.add_(1)
        assert read(row).tolist() == [count] * 2


@one_axis
@on_ranks
def test_a_view_costs_nothing_until_it_is_read_again(mesh):
    install()
    x = place(torch.zeros(4, 2), mesh, S0)
    row = x[3]
    with collectives() as sent:
        row.add_(1)
        row.add_(1)
        x.mul_(3)
    assert not sent
    assert row.full_tensor().tolist() == [6, 6]
    del row
    gc.collect()
    assert id(x.untyped_storage()) not in _views.FAMILIES


@one_axis
@on_ranks
def test_a_view_in_inference_mode_of_a_tensor_from_outside(mesh):
    install()
    weight = nn.Parameter(place(torch.ones(4, 2), mesh, S0))
    with torch.inference_mode():
        weight.t()[0].zero_()
    assert weight.full_tensor().tolist() == [[0, 1]] * 4


RESHAPES = [
    lambda x: x.squeeze_(),
    lambda x: x.squeeze_(1),
    lambda x: x.unsqueeze_(0),
    lambda x: x.transpose_(0, 2),
    lambda x: x.squeeze_(1).t_(),
    lambda x: x.resize_(2, 10),
]


@one_axis
@on_ranks
def test_ops_that_change_a_shape_in_place(mesh):
    install()
    for reshape, layout in itertools.product(RESHAPES, [R, S0, S1, P]):
        x = torch.randn(5, 1, 4)
        split = place(x, mesh, layout)
        pairs = [(tensor, tensor.detach()) for tensor in (split, x)]
        for tensor, alias in pairs:
            assert reshape(tensor) is tensor
            tensor.mul_(2)
            alias.neg_()
        assert (split.shape, split.stride()) == (x.shape, x.stride())
        for ours, theirs in zip(*pairs, strict=True):
            assert_equal(ours, theirs)
    assert {"aten.squeeze_.default", "aten.t_.default"} <= set(decisions()["engine"])
    assert (place(x[0, :5], mesh, R) @ place(torch.ones(5, 3), mesh, S1)).shape == (3,)


@one_axis
@on_ranks
def test_what_cannot_share_storage_raises_on_every_rank(mesh):
    install()
    x = place(torch.zeros(4, 2), mesh, S1)
    with pytest.raises(shardwise.Error, match="keeps all its elements or none"):
        x.resize_(3)
    with pytest.raises(shardwise.Error, match="fills its storage"):
        x[1:].as_strided((2,), (1,), 0)
