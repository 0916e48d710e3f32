"""shardwise.torch.check, on DTensor's own rules and on stand-ins for a back end's."""

import itertools

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import (
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
)
from torch.distributed.tensor._ops.single_dim_strategy import register_single_dim_strategy
from torch.distributed.tensor.experimental import register_sharding

from shardwise import Error
from shardwise.torch import check

aten = torch.ops.aten
R, S, P = Replicate(), Shard, Partial
LIBRARY = torch.library.Library("test_check", "DEF")
NUMBERS = itertools.count()
UNARY = "(Tensor x) -> Tensor"


def define(signature, kernel, *rows):
    """A new op whose rule has these rows of (inputs, outputs)."""
    name = LIBRARY.define(f"op{next(NUMBERS)}{signature}")
    LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    op = getattr(torch.ops.test_check, name).default
    if rows:
        register_sharding(op)(lambda *args, **kwargs: [(out, ins) for ins, out in rows])
    return op


def unary(kernel, *rows):
    return define(UNARY, kernel, ([R], [R]), *(([x], [y]) for x, y in rows))


def failure(*args, **kwargs):
    with pytest.raises(AssertionError) as raised:
        check(*args, **kwargs)
    return raised.value.report


def test_proves_a_right_rule_and_lists_what_it_lacks():
    op = unary(lambda x: x.sum(0), (S(1), S(0)), (S(0), P()))
    report = check(op, torch.ones(6, 4))
    assert set(report.proven) == {"R -> R", "S(1) -> S(0)", "S(0) -> P(sum)"}
    assert set(report.missing) == {"P(sum) -> P(sum)", "P(avg) -> P(avg)"}
    assert "missing: P(sum) -> P(sum)" in str(failure(op, torch.ones(6, 4), complete=True))
    assert "S(1) -> S(0)" in check(unary(lambda x: x.sum(0)), torch.ones(6, 4)).missing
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
    report = failure(unary(kernel, row), torch.zeros(6, 4))
    assert list(report.wrong) == [text]
    assert report.proven == ["R -> R"]
    assert f"wrong: {text}" in str(report)


def test_catches_a_row_that_dtensor_would_choose_second():
    op = unary(torch.neg, (S(0), S(1)), (S(0), S(0)))
    assert list(failure(op, torch.zeros(6, 6)).wrong) == ["S(0) -> S(1)"]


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


@pytest.mark.parametrize("undefined", [P(), S(0), None])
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
    with_probs = check(op, permuted, torch.ones(3, 4), order, probs=torch.ones(3, 2))
    assert "S(1), S(1), R, R -> S(1), P(sum)" in with_probs.proven
    assert "R, P(sum), R, R -> P(sum), P(sum)" in with_probs.missing
    if undefined is None:
        assert "S(1), S(1), R -> S(1), None" in check(op, permuted, permuted, order).proven
    else:
        wrong = failure(op, permuted, permuted, order).wrong
        assert "undefined" in wrong[f"S(1), S(1), R -> S(1), {undefined}"]


def test_reads_a_single_dim_strategy():
    op = define("(Tensor x, *, int dim) -> Tensor", lambda x, *, dim: x.softmax(dim))
    register_single_dim_strategy(op)(lambda op, args, kwargs: [[S(0), S(0)]])
    assert "S(0) -> S(0)" in check(op, torch.ones(6, 4), dim=1).proven
    assert list(failure(op, torch.ones(6, 4), dim=0).wrong) == ["S(0) -> S(0)"]


def test_checks_what_an_op_writes_in_place():
    def step(x, y):
        x.add_(y)

    rows = [([R, R], []), ([S(0), S(0)], []), ([P(), R], [])]
    x = torch.ones(6)
    report = failure(define("(Tensor(a!) x, Tensor y) -> ()", step, *rows), x, x)
    assert list(report.wrong) == ["P(sum), R -> ()"]
    assert x.tolist() == [1] * 6


X = torch.ones(6, 4)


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
    ],
)
def test_proves_built_in_rules(op, args, row):
    assert row in check(op, *args).proven


def test_catches_dtensors_mse_loss_on_uneven_pieces():
    assert list(failure(aten.mse_loss.default, X[:, 0], X[:, 1]).wrong) == ["S(0), S(0) -> P(avg)"]


def test_falls_back_on_the_samples_data():
    op = unary(lambda x: torch.linalg.cholesky(x) + (x - x.mT).abs().neg().sqrt(), (S(0), S(0)))
    report = check(op, torch.eye(5).repeat(4, 1, 1))
    assert "S(0) -> S(0)" in report.proven
    assert "the sample's" in str(report)


def only_float32(x):
    assert x.dtype == torch.float32, "takes float32 only"
    return x.clone()


@pytest.mark.parametrize(
    ("kernel", "sample", "reason"),
    [
        (only_float32, X, "takes float32 only"),
        (torch.rand_like, X, "runs differ"),
        (torch.neg, X.cfloat(), "complex"),
    ],
)
def test_never_passes_what_it_could_not_run(kernel, sample, reason):
    report = failure(unary(kernel), sample)
    assert report.proven == []
    assert reason in report.unchecked["every row"]


def test_never_passes_a_placement_that_it_cannot_simulate():
    report = failure(aten.embedding.default, X, torch.tensor([5, 0, 2]))
    assert any("MaskPartial" in reason for reason in report.unchecked.values())


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (define(UNARY, torch.neg), "does not have a sharding strategy"),
        (lambda x: x.neg().abs(), "found aten.neg.default, aten.abs.default"),
        (torch.argmax, "handler"),
        ("neg", "expected an op"),
    ],
)
def test_refuses_what_has_no_rule_to_check(op, message):
    with pytest.raises(Error, match=message):
        check(op, X)


def test_works_beside_a_process_group():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        x = distribute_tensor(X, init_device_mesh("cpu", (1,)), [S(0)])
        assert "S(0) -> S(0)" in check(aten.view.default, X, [6, 2, 2]).proven
        assert torch.equal(x.view(6, 2, 2).full_tensor(), X.view(6, 2, 2))
    finally:
        dist.destroy_process_group()
