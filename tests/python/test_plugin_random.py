"""Random ops keep their splits. Pieces draw different numbers, and replicas the same."""

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from conftest import TORCH
from plugin_models import S0, S1, P, R, assert_engine_decided, assert_equal, place
from plugin_ranks import on_ranks
from torch.distributed.tensor import distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from shardwise.torch import _random, collectives, install

two_axes = pytest.mark.parametrize("mesh", [(2, 2)], ids=str)

FILLS = {
    "uniform_": lambda x: x.uniform_(-1, 2),
    "normal_": lambda x: x.normal_(1, 2),
    "exponential_": lambda x: x.exponential_(2),
    "rand_like": torch.rand_like,
    "randint_like": lambda x: torch.randint_like(x, 1000),
    "dropout": lambda x: F.dropout(x, 0.4),
    "native_dropout": lambda x: torch.native_dropout(x, 0.4, True)[0],
    "with a generator": lambda x: x.uniform_(generator=torch.Generator().manual_seed(3)),
}
OTHERS = {
    "bernoulli": lambda x: torch.bernoulli(x / 2),
    "normal": lambda x: torch.normal(x, x),
    "multinomial": lambda x: torch.multinomial(x, 8),
}
if TORCH < (2, 13):  # Neither it nor the engine has a rule.
    del OTHERS["multinomial"]


def pieces_of(tensor):
    piece = tensor.to_local().contiguous()
    pieces = [torch.empty_like(piece) for _ in range(4)]
    dist.all_gather(pieces, piece)
    return pieces


@two_axes
@pytest.mark.parametrize("layout", [[S0, S1], [S1, S1], [P, S0]], ids=str)
@on_ranks
def test_small_draws_equal_one_process(mesh, layout):
    install()
    for name, call in FILLS.items():
        results = []
        for x in place(torch.ones(7, 5), mesh, *layout), torch.ones(7, 5):
            torch.manual_seed(1)
            results += [call(x), torch.rand(())]
        assert_equal(results[0], results[2], msg=name)
        assert results[1] == results[3], name
    assert_engine_decided("aten.uniform_.default", "aten.native_dropout.default")


@two_axes
@pytest.mark.parametrize("most_drawn_whole", [0, _random._MOST_DRAWN_WHOLE])
@on_ranks
def test_pieces_differ_and_replicas_agree(mesh, most_drawn_whole):
    install()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_random, "_MOST_DRAWN_WHOLE", most_drawn_whole)
        for name, call in (FILLS | OTHERS).items():
            x = place(torch.ones(16, 16), mesh, S0, R)
            with collectives() as sent:
                result = call(x)
            assert (result.placements, sent) == ((S0, R), []), name
            first, replica, second, _ = pieces_of(result)
            assert torch.equal(first, replica), name
            assert not torch.equal(first, second), name
        assert len({piece.sum().item() for piece in pieces_of(place(torch.rand(2), mesh, R))}) == 1


@two_axes
@on_ranks
def test_strided_pieces_stay_where_they_are(mesh):
    install()
    turns = distribute_tensor(torch.ones(32, 8), mesh, [_StridedShard(0, split_factor=2), S0])
    groups = place(torch.ones(4, 8, 8), mesh, S0, S1).view(32, 8)
    for x in turns, groups:
        for name in "normal_", "dropout", "native_dropout":
            with collectives() as sent:
                result = FILLS[name](x)
            assert (result.placements, sent) == (x.placements, []), name
            assert len({str(piece.eq(0) + piece) for piece in pieces_of(result)}) == 4, name
