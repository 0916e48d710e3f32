"""What a program for DTensor counts on stays true under the plug-in, and it sends no more."""

import itertools
import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from plugin_models import S0, S1, P, R, assert_engine_decided, assert_equal, place
from plugin_ranks import on_ranks
from torch.distributed.tensor import DTensor, Partial, distribute_tensor
from torch.distributed.tensor._ops._math_ops import _NormPartial
from torch.distributed.tensor.placement_types import _StridedShard

from shardwise.torch import collectives, decisions, install, uninstall

one_axis = pytest.mark.parametrize("mesh", [(2,)], ids=str)
four_ranks = pytest.mark.parametrize("mesh", [(4,)], ids=str)
two_axes = pytest.mark.parametrize("mesh", [(2, 2)], ids=str)

CALLS = {
    "picked rows": lambda x, picks: x.index_select(0, picks),
    "indexed": lambda x, picks: x[picks],
    "row": lambda x, picks: x[3],
    "activated product": lambda x, picks: (x.t() @ x).relu(),
    "product": lambda x, picks: x @ x.t(),
    "sum of a softmax": lambda x, picks: x.softmax(0).sum(0),
    "gathered from a softmax": lambda x, picks: x.log_softmax(0).gather(0, picks[:, None]),
    "sum of a scan": lambda x, picks: x.cumsum(0).sin().mean(0),
    "variance": lambda x, picks: x.var(0),
    "uneven mean": lambda x, picks: x[:, :3].t().contiguous().t().mean(0),
    "sorted": lambda x, picks: x.sort(0).values,
}


@pytest.mark.parametrize(
    ("mesh", "layout"), [((4,), [S0]), ((4,), [P]), ((2, 2), [S0, S1])], ids=str
)
@on_ranks
def test_results_are_no_more_pending_and_no_dearer_than_dtensors(mesh, layout):
    def run():
        arguments = place(x, mesh, *layout), place(torch.tensor([3, 14, 9]), mesh, R)
        with collectives() as sent:
            result = call(*arguments)
        return result, sent.bytes

    x = torch.randn(16, 8)
    for name, call in CALLS.items():
        uninstall()
        theirs, their_bytes = run()
        install()
        ours, our_bytes = run()
        assert our_bytes <= their_bytes, name
        assert_equal(ours, call(x, torch.tensor([3, 14, 9])), atol=1e-4, rtol=1e-4)
        for own, their in zip(ours.placements, theirs.placements, strict=True):
            assert their.is_partial() or not own.is_partial(), name


@four_ranks
@on_ranks
def test_a_split_that_is_cheap_to_keep_is_kept(mesh):
    install()
    logits, labels = torch.randn(8, 4096, requires_grad=True), torch.randint(4096, (8,))
    split = place(logits, mesh, S1)
    with collectives() as sent:
        loss = F.cross_entropy(split, place(labels, mesh, R))
        loss.backward()
    F.cross_entropy(logits, labels).backward()
    assert split.grad.placements == (S1,)
    assert_equal(split.grad, logits.grad)
    assert 0 < sent.bytes < logits.nbytes / 100


@four_ranks
@on_ranks
def test_a_replicated_parameter_gets_no_split_gradient(mesh):
    install()
    whole = [torch.randn(shape, requires_grad=True) for shape in [(8, 64), (64,), (64,)]]
    split = [place(tensor, mesh, at) for tensor, at in zip(whole, [S1, R, R], strict=True)]
    for x, weight, bias in [split, whole] * 2:
        (F.layer_norm(x, [64], weight) + bias).softmax(1).square().sum().backward()
    for ours, theirs in zip(split, whole, strict=True):
        assert ours.grad.placements == ours.placements
        assert_equal(ours.grad, theirs.grad)


@one_axis
@on_ranks
def test_a_conjugate_view_moves_as_its_value(mesh):
    install()
    x = torch.randn(5, 4, dtype=torch.complex64)
    for view in (lambda t: t.conj()[1:4]), (lambda t: t.conj().imag[2]):
        assert_equal(view(place(x, mesh, S0)), view(x))


@four_ranks
@on_ranks
def test_a_maximum_over_a_split_dim_keeps_a_nan(mesh):
    install()
    dtypes = torch.float32, torch.float64, torch.bfloat16, torch.float16
    for dtype, reduce in itertools.product(dtypes, (torch.amax, torch.amin)):
        x = torch.randn(4, 8).to(dtype)
        x.diagonal().fill_(math.nan)
        x[1, 5], x[2, 6] = math.inf, -math.inf
        split = place(x, mesh, S0)
        for call in (lambda t: reduce(t, 0)), (lambda t: reduce(t, 0).sin()), reduce:  # noqa: B023
            assert_equal(call(split), call(x), equal_nan=True)


@four_ranks
@on_ranks
def test_the_maximum_of_a_pending_sum_has_its_gradient(mesh):
    install()
    whole = [torch.randn(16, 16, requires_grad=True) for _ in range(2)]
    split = [place(whole[0], mesh, S1), place(whole[1], mesh, S0)]
    for a, b in split, whole:
        y = a @ b
        (y.amax(0).sum() + y.amin(1).sum() + y.max() + y.norm(math.inf, 0).sum()).backward()
    for ours, theirs in zip(split, whole, strict=True):
        assert_equal(ours.grad, theirs.grad)


@one_axis
@on_ranks
def test_a_shape_that_depends_on_a_value(mesh):
    install()
    labels = torch.tensor([0, 1, 5, 2])
    assert_equal(F.one_hot(place(labels, mesh, S0)), F.one_hot(labels))


@one_axis
@on_ranks
def test_a_resharded_piece_keeps_its_strides(mesh):
    install()
    x = torch.randn(4, 6, 8)
    for layout in S0, S1, P:
        split = place(x, mesh, layout)
        for call in (
            lambda t: torch.ops.aten._unsafe_view(t.transpose(0, 1).contiguous(), [24, 8]),
            lambda t: t.transpose(0, 2).cumsum(2).sin().transpose(0, 2).reshape(-1),
            lambda t: t.permute(2, 0, 1)[:, 1:3].permute(1, 2, 0).view(2, 48),
        ):
            assert_equal(call(split), call(x))


@one_axis
@on_ranks
def test_the_fallback_warns_once_and_restores_what_it_writes(mesh):
    library = torch.library.Library("plugin_test", "FRAGMENT")
    library.define("spread_(Tensor(a!) self, Tensor other) -> (Tensor(a!), Tensor)")
    library.impl("spread_", lambda a, b: (a.add_(b.flip(0)), a.sum(0)), "CPU")
    install()
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        for rows in 5, 6:
            x, y = torch.randn(2, rows, 3)
            split = place(x, mesh, S0)
            address = split.to_local().data_ptr()
            same, sums = torch.ops.plugin_test.spread_(split, place(y, mesh, P))
            assert same is split
            assert (split.placements, split.to_local().data_ptr()) == ((S0,), address)
            assert_equal(sums, torch.ops.plugin_test.spread_(x, y)[1])
            assert_equal(split, x)
    reason = "the engine has no rule, and DTensor has no rule"
    assert [str(warning.message) for warning in warned if "shardwise" in str(warning.message)] == [
        f"shardwise runs plugin_test.spread_.default on whole tensors: {reason}"
    ]
    assert decisions()["fallback"] == {"plugin_test.spread_.default": 2}
    assert decisions()["reasons"] == {f"plugin_test.spread_.default: {reason}": 2}


@two_axes
@pytest.mark.filterwarnings("ignore:shardwise runs")
@on_ranks
def test_shapes_that_depend_on_the_data(mesh):
    install()
    calls = [torch.nonzero, torch.unique, lambda t: t[t > 2], lambda t: t.flatten().bincount()]
    calls.append(lambda t: torch.nonzero(t, out=t.new_empty(0)))
    for _ in range(2):
        x = torch.randint(6, (5, 3))
        for call in calls:
            assert_equal(call(place(x, mesh, S0, S1)), call(x))


@one_axis
@on_ranks
def test_a_bad_call_raises_as_on_plain_tensors(mesh):
    install()
    x = place(torch.ones(4, 3), mesh, S0)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        x @ x
    with pytest.raises(RuntimeError, match="view size is not compatible"):
        x.t().view(-1)
    with pytest.raises(RuntimeError, match="mixed torch.Tensor and DTensor"):  # noqa: RUF043
        x + torch.ones(4, 3)


@two_axes
@pytest.mark.parametrize("rows", [8, 7])
@on_ranks
def test_fsdps_layout_beside_tensor_parallelism(mesh, rows):
    install()
    layout = [_StridedShard(0, split_factor=2), S0]
    whole = [torch.randn(rows, 3), torch.randn(rows)]
    split = [
        distribute_tensor(whole[0], mesh, layout, src_data_rank=None),
        place(whole[1], mesh["dp"], S0),
    ]
    for tensors in split, whole:
        torch._foreach_add_(tensors, torch._foreach_sin(tensors), alpha=2)
        tensors += [tensors[0].t() @ tensors[0], tensors[0].cumsum(0), tensors[0] * 2]
    for ours, theirs in zip(split, whole, strict=True):
        assert_equal(ours, theirs)
    assert list(split[0].placements) == list(split[-1].placements) == layout
    assert_engine_decided("aten._foreach_add_.List", "aten.cumsum.default")


@one_axis
@on_ranks
def test_dtensors_own_pending_reductions(mesh):
    table, tokens, x = torch.randn(6, 4), torch.tensor([5, 0, 2]), torch.randn(2, 3)
    masked = F.embedding(place(tokens, mesh, R), place(table, mesh, S0))
    assert type(masked.placements[0]) is not Partial
    norms = DTensor.from_local(x[mesh.get_local_rank()].abs(), mesh, [_NormPartial(2)])
    install()
    for _ in range(2):
        assert_equal(masked.sin(), table[tokens].sin())
        assert_equal(norms + 1, x.norm(dim=0) + 1)
    assert_engine_decided("aten.sin.default", "aten.add.Tensor")


@two_axes
@on_ranks
def test_compiled_calls_are_the_engines(mesh):
    def loss(x, w):
        return (F.linear(x, w).softmax(-1).cumsum(1) * x[..., :1]).sum()

    install()
    whole = [torch.randn(2, 4, 6, requires_grad=True), torch.randn(8, 6, requires_grad=True)]
    split = [place(whole[0], mesh, S1, R), place(whole[1], mesh, R, S0)]
    result = torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=False)(*split)
    assert result.item() == pytest.approx(loss(*whole).item(), rel=1e-4)
    result.backward()
    loss(*whole).backward()
    for ours, theirs in zip(split, whole, strict=True):
        assert_equal(ours.grad, theirs.grad, atol=1e-4, rtol=1e-4)
    assert_engine_decided("aten._softmax.default", "aten.cumsum.default")


@one_axis
@on_ranks
def test_symbolic_sizes_are_left_to_dtensor(mesh):
    install()
    compiled = torch.compile(lambda x: (x * 2).sum(), backend="aot_eager", dynamic=True)
    for rows in 4, 6:
        assert compiled(place(torch.ones(rows, 3), mesh, S0)).item() == 6 * rows
    assert "aten.mul.Tensor: its sizes are symbolic" in decisions()["reasons"]
