"""The plug-in's reshards on real processes, and the list of collectives that counts them."""

import inspect
import itertools

import pytest
import torch
import torch.distributed as dist
from plugin_models import S0, S1, P, R, assert_equal, place
from plugin_ranks import on_ranks
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor._utils import ExplicitRedistributionContext
from torch.distributed.tensor.debug import CommDebugMode

from shardwise.torch import collectives, install
from shardwise.torch._moves import ask_reshard, move_of


def piece_of(whole, mesh, layout):
    for axis, placement in enumerate(layout):
        if isinstance(placement, Shard):
            size, index = whole.size(placement.dim), mesh.get_coordinate()[axis]
            chunk = -(-size // mesh.size(axis))
            start = min(size, index * chunk)
            whole = whole.narrow(placement.dim, start, min(chunk, size - start))
    return whole


def assert_moves(mesh, whole, source, target, is_even=False):
    """The rank ends up with its piece, by the engine's steps and for the engine's price."""
    tensor = {"shape": whole.shape, "dtype": whole.dtype, "placements": source}
    answer = ask_reshard(tensor, target, mesh)
    has_terms = P in source
    piece = place(whole, mesh, *source).to_local() if has_terms else piece_of(whole, mesh, source)
    before, move = piece.clone(), move_of(answer, mesh)
    with collectives() as sent:
        moved = move(piece)
    assert torch.equal(piece, before)
    assert sent.bytes <= answer["cost"]["bytes"], (source, target)
    steps = [step["collective"] for step in answer["steps"] if step["bytes"]]
    if is_even:
        assert sum(entry.calls for entry in sent) == len(steps), (source, target)
        if not {"permute", "exchange"} & set(steps):  # There some ranks keep what they have.
            assert sent.bytes == answer["cost"]["bytes"], (source, target)
            assert {entry.kind for entry in sent} == set(steps)
    if P in target:
        result = DTensor.from_local(moved, mesh, target, shape=whole.shape, stride=whole.stride())
        assert_equal(result, whole)
    else:
        expected = piece_of(whole, mesh, target)
        torch.testing.assert_close(moved, expected, msg=lambda text: f"{source} {target}: {text}")


@pytest.mark.parametrize("mesh", [(4,), (2, 2)], ids=str)
@pytest.mark.parametrize("shape", [(8, 4), (6, 4), (1, 4), (4, 3)], ids=str)
@on_ranks
def test_every_reshard_gives_each_rank_its_piece(mesh, shape):
    whole = torch.randn(shape)
    layouts = itertools.product([R, S0, S1, P], repeat=mesh.ndim)
    for source, target in itertools.permutations(layouts, 2):
        assert_moves(mesh, whole, source, target, is_even=shape == (8, 4))


@pytest.mark.parametrize("mesh", [(2, 2, 2)], ids=str)
@pytest.mark.parametrize("shape", [(8, 8), (4, 6)], ids=str)
@on_ranks
def test_reshards_on_three_axes(mesh, shape):
    whole = torch.randn(shape)
    pairs = itertools.permutations(itertools.product([R, S0, S1, P], repeat=3), 2)
    for source, target in itertools.islice(pairs, 0, None, 23):
        assert_moves(mesh, whole, source, target, is_even=shape == (8, 8))


@pytest.mark.parametrize("mesh", [(2, 2, 2)], ids=str)
@on_ranks
def test_a_group_that_only_some_ranks_need_disturbs_no_other(mesh):
    install()
    fresh = DeviceMesh("cpu", [[[0, 3], [5, 6]], [[1, 2], [4, 7]]], mesh_dim_names=tuple("abc"))
    stage, whole = fresh["b", "c"], torch.randn(8, 4)
    if fresh.get_coordinate()[0] == 0:
        assert_moves(stage, whole, (S0, S0), (S1, S1), is_even=True)
    later = init_device_mesh("cpu", (4, 2))
    assert_moves(later, whole, (S0, R), (R, R))


@pytest.mark.parametrize("mesh", [(2, 2)], ids=str)
@on_ranks
def test_a_step_over_two_axes_is_one_collective(mesh):
    install()
    whole = torch.randn(8, 8)
    with CommDebugMode() as traffic:
        result = place(whole, mesh, P).sin()
    assert traffic.get_total_counts() == 1
    assert_equal(result, whole.sin())
    split = place(whole, mesh, S0)
    with collectives() as sent:
        moved = split.redistribute(placements=[S1, S1])
    assert [entry[:4] for entry in sent] == [(48, 1, "all_to_all", "redistribute")]
    assert_equal(moved, whole)


@pytest.mark.parametrize("mesh", [(2,)], ids=str)
@on_ranks
def test_pieces_of_any_dtype_move(mesh):
    install()
    dtypes = [torch.bool, torch.uint8, torch.int16, torch.uint32, torch.int64, torch.bfloat16]
    for dtype in *dtypes, torch.float8_e4m3fn, torch.complex64:
        whole = torch.randint(2, (5, 6)).to(dtype)
        for source, target in itertools.permutations([R, S0, S1], 2):
            moved = place(whole, mesh, source).redistribute(placements=[target]).to_local()
            assert moved.tolist() == piece_of(whole, mesh, [target]).tolist()
        total = DTensor.from_local(whole, mesh, [P]).full_tensor()
        assert total.tolist() == (whole.to(torch.complex64) * 2).real.to(dtype).tolist()


@pytest.mark.parametrize("mesh", [(2,)], ids=str)
@on_ranks
def test_a_tensor_that_is_read_twice_moves_once(mesh):
    install()
    moment, first, second = torch.randn(3, 4, 6)
    split, pending = place(moment, mesh, S0), [place(x, mesh, P) for x in (first, second)]
    for other, count in (0, 1), (1, 2):
        with CommDebugMode() as traffic:
            split.addcmul_(pending[0], pending[other])
        assert traffic.get_total_counts() == count
        assert_equal(split, moment.addcmul_(first, (first, second)[other]))


@pytest.mark.parametrize("mesh", [(2,)], ids=str)
@on_ranks
def test_dtensors_ban_on_implicit_reshards_holds(mesh):
    install()
    pending, split = place(torch.randn(4, 6), mesh, P), place(torch.randn(4, 6), mesh, S1)
    with ExplicitRedistributionContext():
        for call in pending.sin, lambda: split.softmax(1):
            with pytest.raises(RuntimeError, match="shardwise reshards"):
                call()
        assert (split + place(torch.ones(4, 6), mesh, R)).placements == (S1,)


@pytest.mark.parametrize("mesh", [(2,)], ids=str)
@pytest.mark.parametrize("installed", [True, False])
@on_ranks
def test_collectives_are_listed_dearest_first(mesh, installed):
    if installed:
        install()
    x, w = place(torch.ones(64, 8), mesh, R), place(torch.ones(8, 4), mesh, S1)
    x.requires_grad_()
    pending = place(torch.ones(4, 4), mesh, P)
    line = inspect.currentframe().f_lineno
    with collectives() as sent:
        y = x.sin() @ w
        for _ in range(2):
            pending.cos()
        dist.all_reduce(torch.ones(3))
        y.full_tensor().sum().backward()
        x.grad.redistribute(placements=[R])
    assert [(*entry[:4], entry.source.removeprefix(f"{__file__}:")) for entry in sent] == [
        (2048, 1, "all_reduce", "redistribute", f"{line + 7}"),
        (512, 1, "all_gather", "redistribute", f"{line + 6}"),
        (128, 2, "all_reduce", "aten.cos.default", f"{line + 4}"),
        (12, 1, "all_reduce", "", f"{line + 5}"),
    ]
    assert str(sent).splitlines()[1].startswith("2,048      1  all_reduce  redistribute ")

    with collectives() as sent:
        y = x.redistribute(placements=[S0]).to_local()
        y.sum().backward()
    assert [entry.source for entry in sent] == [f"{__file__}:{line + 17} (backward)"]
