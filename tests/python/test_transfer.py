"""`shardwise.torch.transfer` on real processes."""

import functools
import itertools
import random
from collections import Counter

import pytest
import torch
import torch.distributed as dist
from plugin_models import S0, S1, P, R
from plugin_ranks import on_ranks
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Shard
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._python_dispatch import TorchDispatchMode

import shardwise
from shardwise.torch import collectives, transfer

pytestmark = pytest.mark.parametrize("mesh", [(5,)], ids=["5 ranks"])

PAIRS = {
    "apart": ((0, 1), (3, 2)),
    "overlapping": (((0, 1), (2, 3)), (4, 3, 1)),
    "reshaped": ((0, 1, 2, 3), ((3, 1), (2, 0))),
    "the same": (((0, 1), (2, 3)), ((0, 1), (2, 3))),
    "from one rank": ((4,), ((0, 1), (2, 4))),
}


@functools.cache
def mesh_of(ranks):
    return DeviceMesh("cpu", ranks)


def is_in(mesh):
    return mesh.get_coordinate() is not None


def piece_of(whole, mesh, placements):
    for index, size, placement in zip(mesh.get_coordinate(), mesh.shape, placements, strict=True):
        if isinstance(placement, Shard):
            length = whole.size(placement.dim)
            start, end = (min(length, -(-length // size) * i) for i in (index, index + 1))
            whole = whole.narrow(placement.dim, start, end - start)
    return whole


def placed(whole, mesh, placements):
    """None outside the mesh. A pending sum has unequal terms."""
    if not is_in(mesh):
        return None
    piece = piece_of(whole, mesh, placements)
    for index, size, placement in zip(mesh.get_coordinate(), mesh.shape, placements, strict=True):
        if placement == P:
            piece = torch.full_like(piece, 3) if index else piece - 3 * (size - 1)
    return DTensor.from_local(piece, mesh, placements, shape=whole.shape, stride=whole.stride())


def assert_placed(result, whole, mesh, placements):
    assert (result.device_mesh, result.placements) == (mesh, tuple(placements))
    assert (result.shape, result.dtype) == (whole.shape, whole.dtype)
    piece = result.to_local().clone()
    if not is_in(mesh):
        assert piece.numel() == 0
        return
    for axis, placement in enumerate(placements):
        if placement == P:
            dist.all_reduce(piece, group=mesh.get_group(axis))
    assert piece.tolist() == piece_of(whole, mesh, placements).tolist(), placements


class Exchanges(TorchDispatchMode):
    """The bytes that this rank sends and receives in each of c10d's all_to_alls."""

    def __init__(self):
        super().__init__()
        self.sent, self.received = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.c10d.alltoall_base_.default:
            self.received.append(args[0].nbytes)
            self.sent.append(args[1].nbytes)
        return op(*args, **(kwargs or {}))


def most_of_any_rank(number):
    most = torch.tensor(number)
    dist.all_reduce(most, dist.ReduceOp.MAX)
    return most.item()


def calls_with_data(sent):
    """The ranks agree by all_gathers, and send no tensor by one."""
    calls = Counter()
    for entry in sent:
        calls[entry.kind] += entry.calls
    assert calls.pop("all_gather") == 4
    return dict(calls)


@pytest.mark.parametrize("pair", PAIRS)
@on_ranks
def test_a_tensor_arrives_for_the_engines_price(mesh, pair):
    source, target = map(mesh_of, PAIRS[pair])
    layouts = [list(itertools.product([R, S0, S1, P], repeat=m.ndim)) for m in (source, target)]
    dice = random.Random(0)
    for before, after in dice.sample(list(itertools.product(*layouts)), 16):
        shape = dice.choice([(8, 4), (5, 3), (1, 7)])
        whole = torch.randperm(shape[0] * shape[1]).float().view(shape)
        tensor = {"shape": shape, "placements": before}
        description = {"mesh": source, "tensor": tensor, "to_mesh": target, "to": after}
        steps = shardwise.reshard(description, objective="bytes")["steps"]
        given = placed(whole, source, before)
        with collectives() as sent, Exchanges() as exchanges:
            result = transfer(given, target, after)
        assert_placed(result, whole, target, after)
        prices = [s["bytes"] for s in steps if s["bytes"] and "reduce" not in s["collective"]]
        busiest = map(max, exchanges.sent, exchanges.received)
        assert [most_of_any_rank(n) for n in busiest] == prices, description
        reduced = sum(entry.bytes for entry in sent if "reduce" in entry.kind)
        price = sum(step["bytes"] for step in steps if "reduce" in step["collective"])
        assert most_of_any_rank(reduced) == price, description


def weights():
    dtypes = [torch.bool, torch.float64, torch.bfloat16, torch.int16, torch.complex64]
    dtypes += [torch.float8_e4m3fn, torch.float32]
    return {str(d)[6:]: torch.randn(7, 5).mul(9).round().to(d) for d in dtypes}


@on_ranks
def test_a_state_dict_takes_one_exchange_and_reaches_ranks_that_know_nothing_of_it(mesh):
    source, target = map(mesh_of, PAIRS["overlapping"])
    wholes = weights() | {"by_columns": torch.randn(5, 7).t(), "empty": torch.ones(0, 5)}
    wholes["conjugate"] = wholes["complex64"].conj()
    scale, groups = torch.tensor(2.5), [{"betas": (0.9, 0.99), "fused": None, "params": []}]
    state = {
        "model": {f"layer.{name}": placed(w, source, [S0, R]) for name, w in wholes.items()},
        "scale": placed(scale, source, [R, R]),
        "optimizer": {0: {"step": torch.full((3,), dist.get_rank())}, "groups": groups},
    }
    wanted = {"model": [S1], "model.layer.bool": [Shard(-2)], "scale": [R]}
    with collectives() as sent:
        arguments = (target, wanted) if is_in(target) else ()
        result = transfer(state if is_in(source) else None, *arguments)
    assert calls_with_data(sent) == {"all_to_all": 1}
    assert result["optimizer"]["groups"] == groups
    assert result["optimizer"][0]["step"].tolist() == [dist.get_rank() % 4] * 3
    assert list(result["model"]) == list(state["model"])
    if not is_in(target):
        assert set(result["model"].values()) == {None}
        return
    assert_placed(result["scale"], scale, target, [R])
    for name, whole in wholes.items():
        assert_placed(
            result["model"][f"layer.{name}"], whole, target, [S0 if name == "bool" else S1]
        )


@on_ranks
def test_stages_give_their_own_keys(mesh):
    stages, target = [mesh_of((0, 1)), mesh_of((3, 2))], mesh_of((4, 3, 1))
    wholes = {f"layers.{i}": torch.randperm(12).float().view(4, 3) for i in range(6)}
    own = {
        k: placed(w, stages[i // 3], [[S0, P, R][i % 3]]) for i, (k, w) in enumerate(wholes.items())
    }
    result = transfer({k: v for k, v in own.items() if v is not None}, target, [S1])
    assert list(result) == list(wholes)
    for name, whole in wholes.items():
        assert_placed(result[name], whole, target, [S1])


@pytest.mark.parametrize("pair", ["overlapping", "the same"])
@on_ranks
def test_gradients_share_their_reductions(mesh, pair):
    source, target = map(mesh_of, PAIRS[pair])
    wholes = [torch.randperm(8 * n).float().view(8, n) for n in range(1, 13)]
    after = [S0] * target.ndim
    with collectives() as sent:
        result = transfer([placed(whole, source, [P, P]) for whole in wholes], target, after)
    calls = calls_with_data(sent)
    assert calls.pop("reduce_scatter", 0) == is_in(source)
    assert calls == ({} if source is target else {"all_to_all": 1})
    for moved, whole in zip(result, wholes, strict=True):
        assert_placed(moved, whole, target, after)
        assert moved.to_local().untyped_storage().nbytes() == moved.to_local().nbytes


@on_ranks
def test_every_kind_of_reduction(mesh):
    source = mesh_of((0, 1))
    terms = torch.tensor([[1, -2, 3, float("nan"), 0], [4, 8, -5, 1, 2]])
    folds = {"sum": torch.sum, "avg": torch.mean, "product": torch.prod}
    folds |= {"max": torch.amax, "min": torch.amin}
    for target, kind, is_scalar in itertools.product(
        map(mesh_of, [(3, 2), (4, 3, 1)]), folds, [False, True]
    ):
        own = terms[:, 1] if is_scalar else terms
        given = None
        if is_in(source):
            given = DTensor.from_local(own[dist.get_rank()], source, [Partial(kind)])
        whole, pending = (transfer(given, target, [p]) for p in (R, Partial(kind)))
        if is_in(target):
            arrived = [torch.empty_like(own[0]) for _ in range(target.size())]
            dist.all_gather(arrived, pending.to_local(), target.get_group())
            for value in (whole.to_local(), folds[kind](torch.stack(arrived), 0)):
                torch.testing.assert_close(value, folds[kind](own, 0), equal_nan=True)


@on_ranks
def test_strided_shards_on_either_side(mesh):
    grid, line = map(mesh_of, PAIRS["overlapping"])
    whole = torch.arange(48.0).view(16, 3)
    # As FSDP2 beside tensor parallelism, and as a fused weight of four groups.
    for placements, rows_at in [
        ([_StridedShard(0, split_factor=2), S0], lambda i, j: whole.view(2, 2, 4, 3)[j, i]),
        ([_StridedShard(0, split_factor=4), R], lambda i, _: whole.view(4, 2, 2, 3)[:, i]),
    ]:
        there = transfer(placed(whole, line, [S0]), grid, placements)
        assert there.placements == tuple(placements)
        if is_in(grid):
            assert torch.equal(there.to_local(), rows_at(*grid.get_coordinate()).reshape(-1, 3))
        assert_placed(transfer(there, line, [S1]), whole, line, [S1])


@on_ranks
def test_no_buffer_is_larger_than_a_bucket(mesh):
    source, target = map(mesh_of, PAIRS["overlapping"])
    wholes = weights() | {"large": torch.randn(11, 13, 3)}
    state = {name: placed(whole, source, [R, S0]) for name, whole in wholes.items()}
    with Exchanges() as at_once:
        transfer(state, target, [S1])
    with Exchanges() as in_parts:
        result = transfer(state, target, [S1], bucket_bytes=101)
    assert max(in_parts.sent + in_parts.received) <= 101 + mesh.size()
    assert [sum(in_parts.sent), sum(in_parts.received)] == at_once.sent + at_once.received
    for name, whole in wholes.items():
        assert_placed(result[name], whole, target, [S1])


@on_ranks
def test_a_group_leaves_the_other_ranks_out(mesh):
    source, target = mesh_of((2, 3)), mesh_of((4, 3, 1))
    group, whole = dist.new_group([1, 2, 3, 4]), torch.randn(5, 4)
    if dist.get_rank() == 0:
        with pytest.raises(shardwise.Error, match="rank 0 is not in the process group"):
            transfer(None, group=group)
        return
    given = placed(whole, source, [S0])
    if is_in(source):
        given = given.redistribute(placements=[R], async_op=True)
    assert_placed(transfer(given, target, [S1], group=group), whole, target, [S1])
    with pytest.raises(shardwise.Error, match="to_mesh has rank 0, which is not in the process"):
        transfer(given, mesh, [R], group=group)


@on_ranks
def test_a_result_is_a_copy_outside_autograd(mesh):
    given = placed(torch.ones(5, 2), mesh, [S0]).clone().requires_grad_()
    result = transfer(given, mesh, [S0])
    assert not result.requires_grad
    result.to_local().zero_()
    assert given.to_local().tolist() == [[1, 1]]


@on_ranks
def test_bad_input_on_one_rank_raises_on_all(mesh):
    source, target = map(mesh_of, PAIRS["apart"])
    twice = {"to_mesh": None, "placements": None}
    if dist.get_rank() != 3:  # There PyTorch refuses to make it.
        twice = {"to_mesh": DeviceMesh("cpu", [2, 3, 3], _init_backend=False), "placements": [R]}
    whole = torch.randn(4, 6)
    good = {"source": {"w": placed(whole, source, [S0])}, "to_mesh": target, "placements": [R]}

    def state(piece=None, placements=(S0,), shape=(4, 6), on=source):
        piece = torch.ones(2, 6) if piece is None else piece
        tensor = DTensor.from_local(piece, on, placements, shape=shape, stride=(6, 1))
        return {"source": {"w": tensor}}

    one, every = [1], range(5)
    for ranks, change, message in [
        (one, {"source": {}}, "'w': every rank of its mesh must give it, but rank 1 did not"),
        (one, state(shape=(4, 5)), r"'w': .* shape: rank 0 has \(4, 6\), and rank 1 has \(4, 5\)"),
        (one, state(torch.ones(2, 6).half()), "'w': the ranks disagree on the dtype"),
        (one, state(placements=[R]), "'w': the ranks disagree on the placements"),
        (one, state(on=mesh), "'w': the ranks disagree on the mesh"),
        (
            one,
            state(torch.ones(3, 6)),
            r"on rank 1: 'w': expected a piece \[2, 6\].* found \[3, 6\]",
        ),
        (one, {"source": {"w": whole}}, "'w': the ranks disagree on the kind"),
        (one, {"source": {"w": whole.to("meta")}}, "on rank 1: 'w': .* found a meta tensor"),
        (one, {"source": {"w": {1}}}, "on rank 1: 'w': expected a tensor.* found set"),
        (one, {"placements": [S1]}, "^the ranks disagree on the placements: rank 0 has"),
        (one, {"to_mesh": source}, "disagree on the to_mesh"),
        (one, {"to_mesh": [2, 3]}, "on rank 1: to_mesh: expected a DeviceMesh, found list"),
        (one, {"bucket_bytes": 9}, "disagree on the bucket_bytes"),
        (one, {"bucket_bytes": 0}, "expected a positive integer, found 0"),
        ([2], {"to_mesh": None, "placements": None}, "on rank 2: .* must give to_mesh"),
        (every, {"to_mesh": None, "placements": None}, "no rank gave to_mesh"),
        (every, twice, "to_mesh lists rank 3 twice"),
        (every, {"placements": R}, "placements: expected a list"),
        (every, {"placements": [R, R]}, r"a placement for each axis of to_mesh \[2\]"),
        (every, {"placements": [Shard(2)]}, "out of range for a tensor of 2 dims"),
        (every, {"placements": [_StridedShard(0, split_factor=3)]}, "^'w': .*3 equal groups"),
        (every, {"placements": {"v": [R]}}, "the source has nothing named 'v'"),
        (every, {"placements": {}}, "'w': placements has no entry for it"),
    ]:
        with pytest.raises(shardwise.Error, match=message):
            transfer(**good | (change if dist.get_rank() in ranks else {}))
    assert_placed(transfer(**good)["w"], whole, target, [R])
