"""shardwise.torch.check's interface, on DTensor's own rules and on stand-ins for a back end's."""

import functools
import random
import threading

import pytest
import torch
import torch.distributed as dist
from check_ops import (
    UNARY,
    P,
    R,
    S,
    define,
    failure,
    findings,
    handled,
    ruled,
    unary,
)
from conftest import IS_OLDEST_TORCH, TORCH, skip_on_oldest_torch
from torch.distributed.tensor import DTensor, debug, distribute_tensor, init_device_mesh
from torch.distributed.tensor.experimental import register_sharding

import shardwise.torch
from shardwise import Error
from shardwise.torch import check, replay

aten = torch.ops.aten


def test_proves_a_right_rule_and_lists_what_it_lacks():
    op = unary(lambda x: x.sum(0), (S(1), S(0)), (S(0), P()))
    report = check(op, torch.ones(6, 4))
    assert set(report.proven) == {"R -> R", "S(1) -> S(0)", "S(0) -> P(sum)"}
    assert set(report.missing) == {"P(sum) -> P(sum)", "P(avg) -> P(avg)"}
    assert "missing: P(sum) -> P(sum)" in str(
        failure(op, torch.ones(6, 4), complete=True, ranks=[2])
    )
    assert "S(1) -> S(0)" in check(unary(lambda x: x.sum(0)), torch.ones(6, 4), ranks=[2]).missing
    assert not dist.is_initialized()


@pytest.mark.parametrize(
    ("kernel", "row", "text"),
    [
        (torch.abs, (P(), P()), "P(sum) -> P(sum)"),
        (torch.neg, (P("max"), P("max")), "P(max) -> P(max)"),
        (lambda x: x.cumsum(0), (S(0), S(0)), "S(0) -> S(0)"),
        (lambda x: x.sum(0), (S(0), R), "S(0) -> R"),
        (lambda x: x.t().clone(), (S(0), S(0)), "S(0) -> S(0)"),
        (lambda x: x.sum(0), (S(1), S(1)), "S(1) -> S(1)"),
    ],
)
def test_catches_a_wrong_row_whatever_the_sample_holds(kernel, row, text):
    report = findings(unary(kernel, row), torch.zeros(6, 4), ranks=[2])
    assert list(report.wrong) == [text]
    assert report.proven == ["R -> R"]
    assert f"wrong: {text}" in str(report)


def test_catches_a_row_that_dtensor_would_choose_second():
    op = unary(torch.neg, (S(0), S(1)), (S(0), S(0)))
    assert list(findings(op, torch.zeros(6, 6), ranks=[2]).wrong) == ["S(0) -> S(1)"]


def test_catches_a_row_that_is_wrong_only_on_uneven_pieces():
    op = unary(lambda x: x.mean(0), (S(0), P("avg")))
    assert check(op, torch.ones(12, 2), ranks=[2, 3, 4]).wrong == {}
    assert "on 5 ranks" in failure(op, torch.ones(12, 2)).wrong["S(0) -> P(avg)"]


def unpermute_grad(permuted, grad, order, probs=None):
    """The gradients of a sum over each token's experts, of which there are two with `probs`."""
    slots = grad if probs is None else (grad[:, None] * probs[..., None]).flatten(0, 1)
    grad_permuted = torch.zeros_like(permuted).index_copy(0, order, slots)
    if probs is None:
        return grad_permuted, None
    return grad_permuted, (permuted[order].unflatten(0, probs.shape) * grad[:, None]).sum(-1)


@pytest.mark.parametrize("undefined", [P(), None])
def test_catches_a_placement_for_an_undefined_gradient(undefined):
    signature = (
        "(Tensor permuted, Tensor grad, Tensor order, Tensor? probs=None) -> (Tensor, Tensor)"
    )
    op = define(signature, unpermute_grad)

    @register_sharding(op)
    def rule(permuted, grad, order, probs=None):
        whole, summed = (None, undefined) if probs is None else (R, P())
        return [([R, whole], [R, R, R, whole]), ([S(1), summed], [S(1), S(1), R, whole])]

    permuted, order = torch.ones(6, 4), torch.tensor([4, 0, 2, 5, 1, 3])
    with_probs = check(op, permuted, torch.ones(3, 4), order, probs=torch.ones(3, 2), ranks=[2])
    assert "S(1), S(1), R, R -> S(1), P(sum)" in with_probs.proven
    assert "R, P(sum), R, R -> P(sum), P(sum)" in with_probs.missing
    assert "not tried, since the op refuses: probs=None" in with_probs.notes
    row = f"S(1), S(1), R -> S(1), {undefined}"
    if undefined is None:
        assert row in check(op, permuted, permuted, order, ranks=[2]).proven
    elif IS_OLDEST_TORCH:  # It refuses the row on one axis too.
        wrong = findings(op, permuted, permuted, order, ranks=[2]).wrong
        assert "does not have an associated TensorMeta" in wrong["S(1), S(1), R -> raises"]
    else:
        assert "undefined" in findings(op, permuted, permuted, order, ranks=[2]).wrong[row]


@skip_on_oldest_torch("has no single-dim strategies")
def test_reads_a_single_dim_strategy():
    from torch.distributed.tensor._ops.single_dim_strategy import register_single_dim_strategy

    op = define("(Tensor x, *, int dim) -> Tensor", lambda x, *, dim: x.softmax(dim))
    register_single_dim_strategy(op)(lambda op, args, kwargs: [[S(0), S(0)]])
    assert list(findings(op, X, dim=1, ranks=[2]).wrong) == ["S(0) -> S(0) with dim=0"]
    assert list(findings(op, X, dim=0, ranks=[2]).wrong) == ["S(0) -> S(0)"]


@skip_on_oldest_torch("takes no rule for an op without results")
def test_checks_what_an_op_writes_in_place():
    def step(x, y):
        x.add_(y)

    rows = [([R, R], []), ([S(0), S(0)], []), ([P(), R], [])]
    x = torch.ones(6)
    report = findings(define("_(Tensor(a!) x, Tensor y) -> ()", step, *rows), x, x, ranks=[2])
    assert list(report.wrong) == ["P(sum), R -> ()"]
    assert any("DTensor refuses" in note for note in report.notes)
    # Without the `_` at the end of its name, DTensor does not keep `x` where it is.
    report = findings(define("(Tensor(a!) x, Tensor y) -> ()", step, *rows[:2]), x, x, ranks=[2])
    assert ["writes to the copy" in reason for reason in report.wrong.values()] == [True]
    assert x.tolist() == [1] * 6


X = torch.ones(6, 4)
# Before these versions, their rules passed on masked pending sums, which then had the wrong mask.
MENDED_IN = {
    aten.add_.Tensor: (2, 12),
    aten.index_select.default: (2, 12),
    aten.cat.default: (2, 14),
}


@pytest.mark.parametrize(
    ("op", "args", "row"),
    [
        (torch.mm, (X.bfloat16(), X.T.bfloat16()), "S(1), S(0) -> P(sum)"),
        (aten.mul, (X.clone().requires_grad_(), 2), "P(sum) -> P(sum)"),
        (aten.add_.Tensor, (X, X), "S(0), S(0) -> S(0)"),
        (aten.view.default, (X, [6, 2, 2]), "S(0) -> S(0)"),
        (aten.cat.default, ([X, X], 1), "S(0), S(0) -> S(0)"),
        (aten.split.Tensor, (X, 2, 1), "S(0) -> S(0), S(0)"),
        (aten._foreach_neg.default, ([X[0], X[1]],), "S(0), R -> S(0), R"),
        (aten.index_select.default, (X, 0, torch.tensor([5, 0, 2])), "S(1), R -> S(1)"),
        (aten.log.default, (X,), "S(1) -> S(1)"),
        (aten.embedding.default, (X, torch.tensor([5, 0])), "S(0), MaskP(sum) -> MaskP(sum)"),
        (aten.empty_like.default, (X,), "S(0) -> S(0)"),
    ],
)
def test_proves_built_in_rules(op, args, row):
    is_flawed = MENDED_IN.get(op, TORCH) > TORCH
    assert row in (failure if is_flawed else check)(op, *args, ranks=[2]).proven


@skip_on_oldest_torch("has no rule for mse_loss")
def test_catches_dtensors_mse_loss_on_uneven_pieces():
    report = findings(aten.mse_loss.default, X[:, 0], X[:, 1], ranks=[4])
    assert list(report.wrong) == ["S(0), S(0) -> P(avg)"]


def test_catches_dtensors_argmax_handler_on_ties():
    replay(aten.argmax.default, {"self": X}, mesh=[2], placements={"self": [S(0)]})
    with pytest.raises(AssertionError, match="result 0 is"):
        replay(aten.argmax.default, {"self": X}, mesh=[2], placements={"self": [S(1)]})


def test_falls_back_on_the_samples_data():
    op = unary(lambda x: torch.linalg.cholesky(x) + (x - x.mT).abs().neg().sqrt(), (S(0), S(0)))
    report = check(op, torch.eye(5).repeat(4, 1, 1), ranks=[2])
    assert "S(0) -> S(0)" in report.proven
    assert "the sample's" in str(report)


def only_float32(x):
    assert x.dtype == torch.float32, "takes float32 only"
    return x.clone()


def test_runs_a_kernel_that_refuses_float64():
    report = findings(unary(only_float32, (S(0), S(0)), (P("max"), P("min"))), X, ranks=[2])
    assert list(report.wrong) == ["P(max) -> P(min)"]
    assert "S(0) -> S(0)" in report.proven


@pytest.mark.parametrize(
    ("kernel", "sample", "reason"),
    [
        (torch.rand_like, X, "runs differ"),
        (torch.neg, X.cfloat(), "complex"),
    ],
)
def test_never_passes_what_it_could_not_run(kernel, sample, reason):
    report = failure(unary(kernel), sample)
    assert report.proven == []
    assert reason in report.unchecked["every row"]


def test_never_passes_a_handler_that_it_cannot_simulate():
    report = failure(handled(torch.neg, lambda x: dist.new_group([0])), X, ranks=[2])
    assert (report.proven, report.wrong) == ([], {})
    assert "process group of its own" in str(report.unchecked)


def test_says_what_it_left_out():
    op = define("(Tensor a, Tensor b, Tensor? c) -> Tensor", lambda a, b, c: a + b, ([R, R], [R]))
    notes = "\n".join(check(op, torch.ones(2, 2, 2), X[:2, :2], None, ranks=[(2, 2)]).notes)
    assert "no call had `c`" in notes
    assert "of 2,106 starts were tried" in notes


def test_an_op_may_have_arguments_named_like_the_keywords():
    seen = set()

    def kernel(x, *, seed, ranks=2):
        seen.add((seed, ranks))
        return x * seed + ranks

    op = ruled(kernel, lambda x, **named: [(S(0), S(0))], ", *, int seed, int ranks=2")
    assert "S(0) -> S(0)" in check(op, X[0], seed=50, ranks=70).proven
    assert (50, 70) in seen
    seen.clear()
    check(functools.partial(op, seed=60), X[0], seed=80, ranks=[2])
    assert (60, 2) in seen and (80, 2) not in seen


def test_a_pasted_call_passes_once_the_rule_is_mended():
    rows = [(S(0), P("avg"))]
    op = ruled(lambda x: x.mean(0), lambda x: rows)
    (text,) = findings(op, torch.ones(7, 4), ranks=[2]).calls.values()
    assert '{"x": torch.ones(3, 1)}' in text
    rows.clear()
    exec(text)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"mesh": [1]}, "at least 2"),
        ({"mesh": [2, 2, 2]}, "pairs"),
        ({"mesh": [64, 64]}, "at most"),
        ({"mesh": [2], "placements": {"y": ["R"]}}, "expected some of"),
        ({"mesh": [2], "placements": {"self": ["S(2)"]}}, "one of R, S"),
        ({"mesh": [2, 2], "placements": {"self": ["R"]}}, "for each axis"),
    ],
)
def test_replay_refuses_what_does_not_fit(keywords, message):
    with pytest.raises(Error, match=message):
        replay(aten.neg.default, {"self": X}, **keywords)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (define(UNARY, torch.neg), "does not have a sharding strategy"),
        (lambda x: x.neg().abs(), "found aten.neg.default, aten.abs.default"),
        (define(UNARY, torch.neg, ([R], [R]), key="CPU"), "cannot infer"),
        ("neg", "expected an op"),
    ],
)
def test_refuses_what_has_no_rule_to_check(op, message):
    with pytest.raises(Error, match=message):
        check(op, X)


@pytest.fixture
def host_tensor():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield distribute_tensor(X, init_device_mesh("cpu", (1,)), [S(0)])
    shardwise.torch.uninstall()
    dist.destroy_process_group()


def host_state():
    return [
        dist.group.WORLD,
        dist.get_pg_count(),
        debug._get_fast_path_sharding_prop_cache_stats(),
        debug._get_python_sharding_prop_cache_info(),
        dict(vars(DTensor._op_dispatcher.sharding_propagator)),
        torch.get_rng_state().tolist(),
        random.getstate(),
        threading.active_count(),
    ]


def test_leaves_the_host_as_it_was(host_tensor):
    def reseeds(x):
        torch.manual_seed(random.randrange(9))
        return x.abs()

    op = unary(reseeds, (S(0), S(0)), (P(), P()))
    op(host_tensor)
    before = host_state()
    with torch.inference_mode():
        assert list(failure(op, X, ranks=[2]).wrong) == ["P(sum) -> P(sum)"]
    assert host_state() == before
    assert torch.equal(op(host_tensor).full_tensor(), X)


@skip_on_oldest_torch("has no rule for mse_loss")
def test_judges_dtensors_rule_beside_the_plugin(host_tensor):
    shardwise.torch.install()
    host_tensor.neg()
    decided = shardwise.torch.decisions()
    assert "S(0), S(0) -> P(avg)" in failure(aten.mse_loss.default, X[0], X[1], ranks=[3]).wrong
    host_tensor.neg()
    assert shardwise.torch.decisions() == decided
    host_tensor.abs()
    assert shardwise.torch.decisions()["engine"].total() == decided["engine"].total() + 1
