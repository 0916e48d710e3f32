"""The plug-in's reshards on real processes."""

import itertools

import pytest
import torch
from plugin_models import S0, S1, P, R, assert_equal, place
from plugin_ranks import on_ranks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.distributed.tensor._utils import ExplicitRedistributionContext
from torch.distributed.tensor.debug import CommDebugMode

import shardwise
from shardwise.torch import install
from shardwise.torch._moves import Move, layouts_along


def assert_moves(mesh, whole, source, target):
    tensor = {"shape": whole.shape, "dtype": whole.dtype, "placements": source}
    steps = shardwise.reshard({"mesh": mesh, "tensor": tensor, "to": target})["steps"]
    piece = place(whole, mesh, *source).to_local()
    before = piece.clone()
    moved = Move(mesh, whole.shape, whole.dtype, layouts_along(steps))(piece)
    assert torch.equal(piece, before)
    if P in target:
        result = DTensor.from_local(moved, mesh, target, shape=whole.shape, stride=whole.stride())
        assert_equal(result, whole)
    else:
        expected = distribute_tensor(whole, mesh, target, src_data_rank=None).to_local()
        torch.testing.assert_close(moved, expected, msg=lambda text: f"{source} {target}: {text}")


@pytest.mark.parametrize("mesh", [(4,), (2, 2)], ids=str)
@pytest.mark.parametrize("shape", [(8, 4), (6, 4), (1, 4), (4, 3)], ids=str)
@on_ranks
def test_every_reshard_gives_each_rank_its_piece(mesh, shape):
    whole = torch.randn(shape)
    layouts = itertools.product([R, S0, S1, P], repeat=mesh.ndim)
    for source, target in itertools.permutations(layouts, 2):
        assert_moves(mesh, whole, source, target)


@pytest.mark.parametrize("mesh", [(2, 2, 2)], ids=str)
@pytest.mark.parametrize("shape", [(8, 8), (4, 6)], ids=str)
@on_ranks
def test_reshards_on_three_axes(mesh, shape):
    whole = torch.randn(shape)
    pairs = itertools.permutations(itertools.product([R, S0, S1, P], repeat=3), 2)
    for source, target in itertools.islice(pairs, 0, None, 23):
        assert_moves(mesh, whole, source, target)


@pytest.mark.parametrize("mesh", [(2, 2)], ids=str)
@on_ranks
def test_flattened_axes_share_a_collective(mesh):
    install()
    own = init_device_mesh("cpu", mesh.shape, mesh_dim_names=("x", "y"))
    own._flatten()
    whole = torch.randn(1)
    pending = place(whole, own, P)
    with CommDebugMode() as traffic:
        result = pending.sin()
    assert traffic.get_total_counts() == 1
    assert_equal(result, whole.sin())


@pytest.mark.parametrize("mesh", [(2,)], ids=str)
@on_ranks
def test_pieces_of_any_dtype_move(mesh):
    for dtype in torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.complex64:
        whole = torch.randint(2, (4, 6)).to(dtype)
        for source, target in itertools.permutations([(R,), (S0,), (S1,)], 2):
            assert_moves(mesh, whole, source, target)


@pytest.mark.parametrize("mesh", [(2,)], ids=str)
@on_ranks
def test_a_tensor_that_is_read_twice_moves_once(mesh):
    install()
    moment, first, second = torch.randn(3, 4, 6)
    split, pending = place(moment, mesh, S0), [place(x, mesh, P) for x in (first, second)]
    for other, collectives in (0, 1), (1, 2):
        with CommDebugMode() as traffic:
            split.addcmul_(pending[0], pending[other])
        assert traffic.get_total_counts() == collectives
        assert_equal(split, moment.addcmul_(first, (first, second)[other]))


@pytest.mark.parametrize("mesh", [(2,)], ids=str)
@on_ranks
def test_dtensors_ban_on_implicit_reshards_holds(mesh):
    install()
    pending = place(torch.randn(4, 6), mesh, P)
    with ExplicitRedistributionContext(), pytest.raises(RuntimeError, match="shardwise reshards"):
        pending.sin()
