"""Rules with a seeded fault, which `check` must catch, and right ones, which it must pass."""

import itertools

import pytest
import torch
from check_ops import (
    UNARY,
    P,
    R,
    S,
    define,
    failure,
    findings,
    ruled,
    unary,
)
from conftest import skip_on_oldest_torch
from torch.distributed.tensor._ops._math_ops import _NormPartial
from torch.distributed.tensor.experimental import register_sharding

from shardwise.torch import check
from shardwise.torch.checking.internals import MaskPartial

X, V = torch.ones(6, 4), torch.ones(4)


def is_even(x, dim=0):
    return x.shape[dim] % x.mesh.size() == 0


def alike(*placements):
    return [(p, p) for p in placements]


def with_rule(signature, kernel, rule):
    op = define(signature, kernel)
    register_sharding(op)(rule)
    return op


def mean(offers):
    return ruled(lambda x: x.mean(0), lambda x: [(S(0), P("avg"))] * offers(x))


@pytest.mark.parametrize(
    ("op", "sample", "row", "smallest"),
    [
        (
            mean(lambda x: all(x.shape[0] % ranks == 0 for ranks in x.mesh.shape)),
            torch.ones(12),
            "(S(0), S(0)) -> (P(avg), P(avg))",
            "torch.ones(6)",
        ),
        (
            mean(lambda x: x.shape[0] > 4096),
            torch.ones(6000).bfloat16(),
            "S(0) -> P(avg)",
            "(6000,",
        ),
        (unary(lambda x: x.repeat_interleave(2), (S(0), S(0))), V, "S(0) -> S(0)", "ones(3)"),
        (unary(lambda x: x.amax(0), (S(0), P("max"))), torch.ones(12), "S(0) -> P(max)", "(4)"),
        (
            ruled(lambda x: x.view(-1, 2).sum(1), lambda x: alike(S(0)) * is_even(x)),
            torch.ones(48),
            "S(0) -> S(0)",
            "ones(2)",
        ),
    ],
    ids=["two axes", "large only", "uneven", "empty", "pairs apart"],
)
def test_catches_pieces_that_the_sample_lacks(op, sample, row, smallest):
    assert smallest in findings(op, sample).calls[row]


def test_passes_a_rule_that_minds_its_pieces():
    assert "S(0) -> P(avg)" in check(mean(is_even), torch.ones(6)).proven


@pytest.mark.parametrize(
    ("op", "args"),
    [
        (unary(lambda x: x.amax(1), (S(1), R)), [torch.ones(4, 32000)]),
        (unary(lambda x: x.amax(1), (S(1), R)), [torch.zeros(2, 500, dtype=torch.int64)]),
        (unary(lambda x: x.all(1), (S(1), R)), [torch.ones(2, 500, dtype=torch.bool)]),
        (unary(lambda x: x.isnan().any(), (S(0), R)), [X]),
        (unary(lambda x: (x == 0.3).any(), (S(0), R)), [X]),
        (unary(lambda x: x + 1e-12, (P(), P())), [X]),
        (ruled(torch.clamp_max, lambda x, high: alike(P()), ", float high"), [X, 1e15]),
    ],
    ids=["maximum", "integers", "bools", "nan", "constant", "tiny", "scalar"],
)
def test_draws_hostile_data(op, args):
    assert len(findings(op, *args, ranks=[2]).wrong) == 1


@pytest.mark.parametrize(
    ("op", "sample"),
    [
        (unary(lambda x: (x.float() * 0.3).sum(0).to(x.dtype), (S(0), P()), (P(), P())), X),
        (unary(lambda x: (x * 0.3).bfloat16().sum(0), (S(0), P()), (P(), P())), X),
        (unary(lambda x: x * 0.1 - (x * 0.1).mean(0), *alike(P(), P("avg"))), X),
        (unary(lambda x: x.prod(0), (S(0), P("product"))), torch.ones(300, 2)),
        (unary(lambda x: x == 0.3, (S(0), S(0))), X),
    ],
    ids=["float32 inside", "bfloat16", "cancellation", "overflow", "step"],
)
def test_takes_rounding_for_no_fault(op, sample):
    assert len(check(op, sample, ranks=[3]).proven) > 1


def refuses_columns(x):
    if S(1) in x.placements:
        raise ValueError("the last dim cannot be split")
    return alike(S(0))


@pytest.mark.parametrize(
    ("kernel", "rows", "row"),
    [
        (torch.exp, refuses_columns, "S(1) -> raises"),
        (torch.relu, lambda x: alike(*x.placements), "P(sum) -> P(sum)"),
        (
            lambda x: x.softmax(1),
            lambda x: alike(S(0)) + alike(S(1)) * (x.placements == (S(0), S(1))),
            "(S(0), S(1)) -> (S(0), S(1))",
        ),
        (
            torch.neg,
            lambda x: alike(*(p for p in x.placements if p.is_partial("sum"))),
            "_NormP(2) -> _NormP(2)",
        ),
        (torch.exp, lambda x: alike(S(0)) * (x.mesh.get_coordinate()[0] == 0), "S(0) -> S(0)"),
    ],
    ids=["raises", "echoes", "two axes", "norm", "rank"],
)
def test_catches_a_rule_that_reads_where_it_is(kernel, rows, row):
    assert row in findings(ruled(kernel, rows), X, ranks=[2, (2, 2)]).wrong


def affine(x, scale, bias):
    return x * (1 if scale is None else scale) + (0 if bias is None else bias)


@pytest.mark.parametrize("pending_scale", [P(), R])
def test_tries_each_subset_of_the_optional_tensors(pending_scale):
    def rule(x, scale, bias):
        rows = [([R], [R, scale and R, bias and R])]
        return rows + [([P()], [P(), scale and pending_scale, None])] * (bias is None)

    op = with_rule("(Tensor x, Tensor? scale, Tensor? bias) -> Tensor", affine, rule)
    if pending_scale == R:
        assert check(op, V, V, V, ranks=[2]).proven == ["R, R, R -> R"]
    else:
        wrong = findings(op, V, V, V, ranks=[2]).wrong
        assert list(wrong) == ["P(sum), P(sum) -> P(sum) with bias=None"]


def loss(x, weight, reduction):
    return {"sum": torch.sum, "highest": torch.amax}[reduction](x) * weight


@pytest.mark.parametrize(
    ("op", "args", "other"),
    [
        (
            ruled(lambda x, relu: x.relu() if relu else -x, lambda *_: alike(P()), ", bool relu"),
            [False],
            "relu=True",
        ),
        (
            ruled(loss, lambda *_: [(S(0), P())], ", int weight, str reduction"),
            [7, "sum"],
            "reduction='highest'",
        ),
        (
            ruled(torch.cumsum, lambda x, dim: alike(S(int(dim != 1))), ", int dim"),
            [0],
            "dim=-1",
        ),
    ],
)
def test_tries_each_value_of_a_flag(op, args, other):
    (row,) = findings(op, X, *args, ranks=[2]).wrong
    assert row.endswith(f" with {other}")


def scan(x, way):
    return x.cumsum(1 if way == "across" else 0)


def scan_rows(x, way):
    return alike(S(0) if way == "across" else S(1))


@pytest.mark.parametrize(
    ("kernel", "rows", "extra", "value"),
    [
        (scan, scan_rows, ", str way", "across"),
        (scan, scan_rows, ", str way", "down"),
        (lambda x, keep: x.sum(0, keep), lambda x, keep: [], ", bool keep", True),
        (torch.add, lambda x, shift: alike(P()) * (shift == 0), ", float shift", 1.5),
        (
            lambda x, by=1.0: x * by,
            lambda x, by=1.0: alike(P("max")) * (by > 0),
            ", float by=1.0",
            1.0,
        ),
        (torch.flip, lambda x, dims: alike(S(0)) * (dims == [1]), ", int[] dims", [0]),
    ],
)
def test_catches_an_argument_that_the_cache_key_lacks(kernel, rows, extra, value):
    (reason,) = findings(ruled(kernel, rows, extra), X, value, ranks=[2]).wrong.values()
    assert f"{extra.split()[2].partition('=')[0]} is not in its cache key" in reason


def test_passes_a_keyed_string_whose_other_value_only_the_rule_names():
    op = ruled(
        lambda x, factor, way: scan(x, way) * factor,
        lambda x, factor, way: alike(S(1) if way == "down" else S(0)),
        ", int factor, str way",
    )
    assert "S(0) -> S(0)" in check(op, X, 7, "across", ranks=[2]).proven


def test_catches_a_keyword_only_tensor_that_dtensor_does_not_move():
    op = define("(Tensor a, *, Tensor b) -> Tensor", lambda a, *, b: a * b, ([R, R], [R]))
    (reason,) = findings(op, V, b=V, ranks=[2]).wrong.values()
    assert "does not move a keyword-only tensor" in reason


def test_catches_a_mean_that_overlooks_ignored_targets():
    op = with_rule(
        "(Tensor x, Tensor target, int ignore_index=-100) -> Tensor",
        lambda x, target, ignore_index=-100: torch.nn.functional.nll_loss(x, target),
        lambda x, *_: [([R], [R, R])] + [([P("avg")], [S(0), S(0)])] * is_even(x),
    )
    assert "S(0), S(0) -> P(avg)" in findings(op, X, torch.arange(6) % 4, ranks=[2]).wrong


@pytest.mark.parametrize("is_right", [True, False])
def test_judges_masked_and_norm_partials(is_right):
    def lookup_rule(table, ids):
        masked = MaskPartial(offset_shape=table.shape, offset_dim=0 if is_right else 1)
        return [([R], [R, R]), ([masked], [S(0), masked])]

    lookup = with_rule("(Tensor table, Tensor ids) -> Tensor", lambda t, i: t[i], lookup_rule)
    norm = unary(lambda x: x.norm(3), (S(0), _NormPartial(3 if is_right else 2)))
    for op, args in ((lookup, [X, torch.tensor([5, 0, 2])]), (norm, [V])):
        if is_right:
            assert len(check(op, *args, ranks=[2]).proven) == 2
        else:
            assert len(findings(op, *args, ranks=[2]).wrong) == 1


def test_starts_from_the_norm_that_a_row_asks_for():
    norm = _NormPartial(3)
    assert len(check(unary(lambda x: x * 2, (norm, norm)), V, ranks=[2]).proven) == 2
    assert (
        "_NormP(3) -> _NormP(3)" in findings(unary(torch.square, (norm, norm)), V, ranks=[2]).wrong
    )


def test_stops_at_a_dozen_findings_and_then_proves_nothing():
    placements = [S(0), P(), P("avg"), P("max"), P("min")]
    op = unary(torch.cos, *itertools.product(placements[1:], placements))
    report = failure(op, V[:2], ranks=[2])
    assert (len(report.wrong), report.proven) == (12, [])


@skip_on_oldest_torch("has no single-dim strategies")
def test_catches_a_rule_that_a_single_dim_strategy_shadows(monkeypatch):
    propagator = torch.distributed.tensor.DTensor._op_dispatcher.sharding_propagator
    for table in ("op_strategy_funcs", "op_to_schema_info"):
        monkeypatch.setattr(propagator, table, dict(getattr(propagator, table)))
    register_sharding(torch.ops.aten.sinh.default)(lambda x: [([R], [R])])
    report = findings(torch.sinh, V, ranks=[2])
    assert report.proven == []
    assert "single-dim strategy" in str(report.wrong)


def test_catches_a_rule_for_an_op_that_is_taken_apart():
    op = define(UNARY, torch.neg, ([R], [R]), key="CompositeImplicitAutograd")
    assert "DTensor sees aten.neg.default" in str(findings(op, X).wrong)
