"""`check` on ops that DTensor runs through a handler."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from check_ops import P, R, S, findings, handled, keeping, placed_like
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.experimental import register_sharding

from shardwise.torch import check, replay

V = torch.ones(12)


def softmax(x):
    return x.softmax(0)


def split_softmax(x, most_axes=2, skips_empty=False):
    x = keeping(x, S(0))
    axes = [axis for axis, p in enumerate(x.placements) if p == S(0)][:most_axes]
    piece = x.to_local()
    if skips_empty and not len(piece):
        return placed_like(x, piece)
    highest = torch.cat([piece, piece.new_full([1], -torch.inf)]).amax()
    for axis in axes:
        dist.all_reduce(highest, dist.ReduceOp.MAX, group=x.device_mesh.get_group(axis))
    powers = (piece - highest).exp()
    total = powers.sum()
    for axis in axes:
        total = collectives.all_reduce(total, "sum", (x.device_mesh, axis))
    return placed_like(x, powers / total)


def test_passes_a_handler_that_communicates():
    assert "S(0) -> S(0)" in check(handled(softmax, split_softmax), V).proven


def test_catches_ranks_that_would_hang():
    op = handled(softmax, lambda x: split_softmax(x, skips_empty=True))
    (reason,) = findings(op, V[:4], ranks=[3]).wrong.values()
    assert "hangs" in reason


def local_softmax(x):
    x = keeping(x, S(0))
    return placed_like(x, x.to_local().softmax(0))


def forgets_the_shape(x):
    x = keeping(x, S(0))
    return DTensor.from_local(x.to_local().relu(), x.device_mesh, x.placements)


def reduces_its_input(x):
    if x.placements != (P(),):
        return placed_like(keeping(x), x.full_tensor().relu())
    dist.all_reduce(x.to_local())
    return DTensor.from_local(x.to_local().relu(), x.device_mesh, [R])


def takes_the_last_of_equals(x):
    whole = x.full_tensor()
    index = len(whole) - 1 - whole.flip(0).argmax() if S(0) in x.placements else whole.argmax()
    return DTensor.from_local(index, x.device_mesh, [R])


@pytest.mark.parametrize(
    ("kernel", "handler", "mesh", "reason"),
    [
        (softmax, local_softmax, 2, "result 0 is"),
        (softmax, lambda x: split_softmax(x, most_axes=1), (2, 2), "result 0 is"),
        (torch.relu, forgets_the_shape, 5, "claims the shape"),
        (torch.relu, reduces_its_input, 2, "x is changed"),
        (torch.argmax, takes_the_last_of_equals, 2, "result 0 is"),
        (torch.relu, lambda x: x.double().relu(), 2, "is torch.float64"),
    ],
)
def test_catches_a_faulty_handler(kernel, handler, mesh, reason):
    assert reason in str(findings(handled(kernel, handler), V, ranks=[mesh]).wrong)


def test_catches_a_rule_that_a_handler_shadows():
    op = handled(torch.neg, torch.neg)
    register_sharding(op)(lambda x: [([R], [R])])
    (reason,) = findings(op, V, ranks=[2]).wrong.values()
    assert "the handler `<lambda>` takes precedence" in reason


def test_ranks_can_use_each_collective():
    def talks(x):
        rank, size = dist.get_rank(), dist.get_world_size()
        mine, got = torch.tensor([rank + 1.0]), torch.zeros(1)
        everyone, each = torch.arange(1.0, size + 1), [torch.zeros(1) for _ in range(size)]
        sends = [(dist.irecv, got, (rank + 1) % size), (dist.isend, mine, (rank - 1) % size)]
        for work in dist.batch_isend_irecv([dist.P2POp(*send) for send in sends]):
            work.wait()
        assert got == (rank + 1) % size + 1
        dist.all_gather(each, mine)
        assert torch.equal(torch.cat(each), everyone)
        dist.scatter(got, each if rank == 1 else None, src=1)
        assert got == mine
        dist.reduce_scatter(got, each)
        assert got == size * mine
        dist.broadcast(got, src=2)
        assert got == size * 3
        dist.reduce(got, dst=0)
        assert got == size * 3 * (size if rank == 0 else 1)
        swapped = collectives.all_to_all_single(everyone * mine, None, None, dist.group.WORLD)
        assert torch.equal(swapped + 0, everyone * mine)
        names = [None] * size
        dist.all_gather_object(names, str(rank))
        assert names == list(map(str, range(size)))
        dist.barrier()
        heard.add(rank)
        return -x

    heard = set()
    replay(handled(torch.neg, talks), {"x": V}, mesh=[3])
    assert heard == {0, 1, 2}
