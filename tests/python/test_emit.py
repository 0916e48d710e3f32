"""`shardwise.torch.emit`. `./dev bench emit` puts every op through the same two trials."""

import contextlib
from unittest.mock import patch

import pytest
import torch
from check_ops import define
from torch.distributed.tensor import DTensor

import shardwise
import shardwise.torch
from bench import emit as sweep
from shardwise._reference import Reference
from shardwise.torch._hooks import dispatch
from shardwise.torch.emitting.form import Form
from shardwise.torch.emitting.probes import probe

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def own_tables(monkeypatch):
    """An emitted file changes DTensor's tables, and a test's rule changes the shared engine."""
    monkeypatch.setattr(shardwise, "_shared", shardwise.Engine())
    dispatcher = DTensor._op_dispatcher
    tables = [t for name, t in vars(dispatcher.sharding_propagator).items() if name[:3] == "op_"]
    with contextlib.ExitStack() as stack:
        for table in [dispatcher._custom_op_handlers, *tables]:
            stack.enter_context(patch.dict(table))
        yield
    dispatch.forget_decisions()


def emitted(op):
    """It is registered, once it is seen to agree with the engine on calls that are new to it."""
    result = shardwise.torch.emit(op)
    assert "shardwise." not in result.source.partition('"""\n')[2]
    function, outcome = sweep.load(result.source), sweep.Result(str(op))
    sweep.compare(outcome, function, count=100)
    assert outcome.status == "agrees" and outcome.calls > 50, outcome
    return result, function


def test_a_rule_reads_its_dims_and_keeps_to_even_pieces(run):
    result, _ = emitted(aten.mean.dim)
    report = shardwise.torch.check(aten.mean.dim, torch.randn(6, 4), [0], ranks=[2, (2, 2)])
    assert {"S(0) -> P(avg)", "S(1) -> S(0)", "P(sum) -> P(sum)"} <= set(report.proven)
    reasons = result.inexpressible["aten.mean.dim"]
    assert any("even pieces" in why and "S(0) -> P(avg)" in reasons[why] for why in reasons)
    assert '"never"' in result.cases
    assert run("test", "-", stdin=result.cases).status == 0


def test_none_the_cache_key_and_a_value_that_no_sample_has():
    def kernel(x, bias=None, *, way="down", scale=1.0):
        y = x.cumsum(int(way == "across" or scale == 7.25))
        return y, None if bias is None else y + bias

    signature = (
        "(Tensor x, Tensor? bias=None, *, str way='down', float scale=1.) -> (Tensor, Tensor)"
    )
    op = define(signature, kernel)

    @shardwise._shared.rule(op, samples=["f32[4,3], f32[4,3]", "f32[4,3]"])
    def rule(call, s):
        is_across = call["way"] == "across" or call["scale"] == 7.25
        if call["x"].ndim == 2 and (not call["bias"] or call["bias"].shape == call["x"].shape):
            s.row().shard(0 if is_across else 1, "x", "bias", "result")

    _, function = emitted(op)
    call = {"x": {"shape": [8, 8], "dtype": "float32"}, "bias": None, "way": "down", "scale": 1.0}
    form = Form(Reference(str(op)))

    def splits(**changes):
        return {row[0] for row in sweep.listed(function, form, call | changes, ranks=2)} - {"R"}

    assert (splits(), splits(way="across"), splits(way="new")) == ({"S(1)"}, {"S(0)"}, set())
    assert "S(1)" not in splits(scale=7.25)
    report = shardwise.torch.check(op, torch.randn(4, 3), torch.randn(4, 3), ranks=[2])
    assert "S(1), S(1) -> S(1), S(1)" in report.proven


def test_a_handler_moves_and_writes_back_a_keyword_only_tensor():
    result, _ = emitted("aten.neg.out")
    assert "@register_handler" in result.source
    x, out = torch.randn(3, 2), torch.empty(3, 2)
    report = shardwise.torch.check(aten.neg.out, x, out=out, ranks=[2])
    assert "S(0), S(0) -> S(0)" in report.proven


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (aten.t_.default, "changes a tensor's shape in place"),
        ("npu.npu_all_gather_base_mm.default", "its kernel communicates"),
        (aten.add, "expected one overload"),
        ("no_such_op", "no_such_op"),
    ],
)
def test_what_cannot_be_emitted_is_refused(op, message):
    with pytest.raises(shardwise.Error, match=message):
        shardwise.torch.emit(op)


def test_an_out_of_another_shape_is_no_stale_cache():
    emitted("aten.any.dims_out")
    x, out = torch.ones(5, 2, dtype=torch.bool), torch.ones(2, dtype=torch.bool)
    assert shardwise.torch.check(aten.any.dims_out, x, [0], out=out, ranks=[2]).proven


def test_a_name_that_ends_in_an_underscore_is_not_taken_for_a_write():
    emitted("aten.__lshift__.Tensor")
    x = torch.arange(6).view(3, 2)
    report = shardwise.torch.check(aten.__lshift__.Tensor, x, x + 1, ranks=[2])
    assert "S(0), S(0) -> S(0)" in report.proven


def test_a_pending_maximum_does_not_pass_to_an_integer():
    form = Form(Reference("aten._to_copy.default"))
    x = {"shape": [4], "dtype": "float32"}
    defaults = {argument.key: argument.default for argument in form.arguments}
    rows = {
        dtype: probe(form, defaults | {"self": x, "dtype": dtype}).rows
        for dtype in ("float64", "int32")
    }
    assert ("P(max)", "P(max)") in rows["float64"]
    assert ("P(max)", "P(max)") not in rows["int32"]
