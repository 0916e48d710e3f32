"""`shardwise.torch.audit`. tests/python/test_docs.py runs its table and its pytest cases."""

import json
import os
import subprocess
import sys
import unittest

import pytest
import torch
from check_ops import LIBRARY, UNARY, R, S, define, paste, unary
from conftest import ROOT
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.experimental import register_sharding

import shardwise
import shardwise.torch
from shardwise.torch.__main__ import main

SAMPLE = [(torch.randn(4, 2),)]
UNKNOWN = torch.library.Library("unknown_ops", "DEF")
UNKNOWN.define(f"op{UNARY}")
register_sharding(torch.ops.unknown_ops.op.default)(lambda x: [([R], [R])])


@pytest.fixture(scope="module")
def mock():
    """The verdicts on mock_npu, by the op's name without namespace and overload."""
    path = os.pathsep.join([str(ROOT / "tests/python"), *sys.path])
    command = [
        sys.executable,
        "-m",
        "shardwise.torch",
        "audit",
        "mock_npu",
        "--json",
        "--ranks",
        "2",
    ]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 1, done.stderr
    return {v["op"].split(".")[1]: v for v in map(json.loads, done.stdout.splitlines())}


def test_every_kind_of_rule_is_found_and_judged(mock):
    assert {op: verdict["status"] for op, verdict in mock.items()} == {
        **dict.fromkeys(["npu_swiglu", "fast_gelu"], "proven"),
        **dict.fromkeys(["npu_layer_norm_eval", "npu_gather_backward", "npu_transpose"], "wrong"),
        **dict.fromkeys(["_npu_dtype_cast", "isfinite", "swapaxes"], "wrong"),
        **dict.fromkeys(["npu_secret", "npu_fast_gelu"], "not checked"),
        "npu_mm_reduce_scatter_base": "not checked",
    }


@pytest.mark.parametrize(
    ("op", "row"),
    [
        ("_npu_dtype_cast", "P(sum) -> P(sum)"),
        ("isfinite", "P(max) -> P(max)"),
        ("npu_gather_backward", "S(0), S(0) -> S(0)"),
        ("npu_layer_norm_eval", "S(2), S(0), S(0) -> S(2)"),
    ],
)
def test_a_flaw_comes_with_a_call(mock, op, row):
    calls = {wrong["row"]: wrong["call"] for wrong in mock[op]["wrong"]}
    assert calls[row].startswith("shardwise.torch.replay(")


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        ("npu_secret", "does not know the op"),
        ("npu_fast_gelu", "no argument `exact`"),
        ("npu_mm_reduce_scatter_base", "communicates"),
    ],
)
def test_what_is_not_checked_says_why(mock, op, reason):
    assert reason in mock[op]["unchecked"][0]


def test_missing_rows_are_ranked_and_useful(mock):
    missing = mock["npu_fast_gelu"]["missing"]
    assert missing and all(row["row"].startswith("S(") for row in missing)
    assert [row["bytes"] for row in missing] == sorted(
        (row["bytes"] for row in missing), reverse=True
    )
    assert mock["npu_swiglu"]["missing"] == mock["fast_gelu"]["missing"] == []


def verdict_on(op, samples=SAMPLE):
    options = {"samples": {op: samples}, "only": [op], "ranks": [2], "quiet": True}
    return shardwise.torch.audit(torch.ops.test_check, **options).verdicts[str(op)]


def test_an_op_that_the_registry_lacks_has_its_missing_rows_searched_for():
    verdict = verdict_on(unary(lambda x: x * 2, (S(0), S(0))))
    assert verdict.status == "proven"
    saved = {row.row: row.bytes for row in verdict.missing}
    assert saved == {"P(sum) -> P(sum)": 16, "S(1) -> S(1)": 16}  # A reduce_scatter, and a gather.


def test_an_op_with_only_a_schema_borrows_the_kernel_of_a_rule_file(monkeypatch, tmp_path):
    monkeypatch.setattr(shardwise, "_shared", shardwise.Engine())
    entry = {"schema": "test_check::scan(Tensor x, int dim=0) -> Tensor", "kernel": "cumsum"}
    (tmp_path / "rules.json").write_text(json.dumps({"ops": [{**entry, "samples": ["f32[4,2]"]}]}))
    shardwise._shared.load_rules(tmp_path / "rules.json")
    LIBRARY.define(entry["schema"].removeprefix("test_check::"))
    op = torch.ops.test_check.scan.default
    register_sharding(op)(lambda x, dim=0: [([R], [R]), ([S(0)], [S(0)])])
    (wrong,) = verdict_on(op, []).wrong
    with pytest.raises(AssertionError, match=r"wrong: from S\(0\)"):
        paste(wrong.call)
    with pytest.raises(NotImplementedError):
        op(torch.ones(2, 2))


def test_no_gap_passes_for_a_proof():
    biased = define(
        "(Tensor x, Tensor? bias=None) -> Tensor", lambda x, bias=None: x + 1, ([R], [R])
    )
    assert verdict_on(biased).unchecked == ["no call had `bias`"]
    assert "two unsharded runs differ" in verdict_on(unary(torch.rand_like)).unchecked[0]
    on_device = define(UNARY, torch.clone, ([R], [R]), key="PrivateUse1")
    assert "no CPU kernel" in verdict_on(on_device).unchecked[0]


def test_a_rule_that_cannot_run_is_wrong_without_a_sample():
    composite = define(UNARY, torch.neg, ([R], [R]), key="CompositeImplicitAutograd")
    hidden = unary(torch.neg)
    DTensor._op_dispatcher.sharding_propagator.register_sharding_prop_rule(hidden, lambda _: None)
    for op in (composite, hidden):
        assert "never runs" in verdict_on(op, []).wrong[0].reason


def test_a_single_dim_strategy_is_audited():
    module = pytest.importorskip("torch.distributed.tensor._ops.single_dim_strategy")
    op = define(UNARY, lambda x: x.cumsum(0))
    module.register_single_dim_strategy(op)(lambda *_: [[module._ShardingPlaceholder(0)] * 2])
    assert [wrong.row for wrong in verdict_on(op).wrong] == ["S(0) -> S(0)"]


def test_a_case_that_is_not_checked_skips_or_fails():
    (case,) = shardwise.torch.audit_cases("unknown_ops")
    with pytest.raises(unittest.SkipTest):
        case.check()
    with pytest.raises(AssertionError, match="none was given"):
        case.check(strict=True)
    assert main(["audit", "unknown_ops"]) == 0
    assert main(["audit", "unknown_ops", "--strict"]) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no_such_back_end"], "found no rule or handler, and no module has that name"),
        (["json.absent"], "cannot import json.absent"),
        (["unknown_ops", "--only", "absent"], "has no rule or handler for absent"),
        (["unknown_ops", "--samples", "math:pi"], "samples: expected a dict"),
    ],
)
def test_bad_input_is_no_pass(arguments, message, capsys):
    assert main(["audit", *arguments]) == 2
    assert message in capsys.readouterr().err
