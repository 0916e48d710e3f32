"""What users wrote and stored with 0.1.0 still works. tests/released/BUILD compiles the rest."""

import hashlib
import json
import os
import subprocess
import sys

import pytest
from conftest import ROOT

RELEASE = ROOT / "tests/released/0.1.0"
EXAMPLES = RELEASE / "examples"


def test_its_cases_pass(run):
    *cases, total = run("test", "--json", RELEASE / "testdata").answers
    # That release refused a value inside its range, and strides, and had cases to say so.
    failed = {case["id"]: case["differences"][0]["actual"] for case in cases if not case["passed"]}
    assert "needs 4 equal groups" in failed.pop("dtensor-strided-uneven")
    assert failed == {"value-and-range": "no error", "dtensor-stride-of-a-view": "no error"}
    assert total["passed"] == 618


def test_its_graphs_and_hostile_inputs_are_still_the_ones_that_are_tested():
    """They have no copy. To change one, first copy it into the release's folder and test that."""
    lines = (RELEASE / "unchanged.sha256").read_text().splitlines()
    assert lines
    for digest, name in map(str.split, lines):
        assert hashlib.sha256((ROOT / name).read_bytes()).hexdigest() == digest, name


@pytest.mark.parametrize("command", ["strategies", "solve", "explain", "validate"])
def test_its_description_is_answered(run, command):
    result = run(command, "--json", EXAMPLES / "moe_token_unpermute_grad_v2.json")
    assert (result.status, result.answer["op"]) == (0, "moe_token_unpermute_grad_v2")


def test_its_graph_is_planned_and_proven(run):
    graph = EXAMPLES / "mlp_graph.json"
    assert run("plan", "--json", graph, "--objective", "bytes").answer["cost"]["bytes"] == 1536
    assert run("validate", "--json", graph).answer["ok"] is True


@pytest.mark.parametrize(
    ("file", "op", "ok"),
    [
        ("rules.json", "project", True),
        ("rules.json", "column_mean", True),
        ("rules.json", "acme::swiglu", None),
        ("draft_rules.json", "column_mean", False),
    ],
)
def test_its_rule_files_get_the_same_verdicts(run, file, op, ok):
    assert run("validate", "--json", "--rules", EXAMPLES / file, "--all", op).answer["ok"] is ok


def test_its_python_example_trains():
    printed = subprocess.check_output(
        [sys.executable, EXAMPLES / "train_planned.py"],
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        text=True,
    )
    losses = [float(word) for word in printed.rpartition("losses:")[2].split()]
    assert len(losses) == 5
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("name", ["softmax", "dropout", "pad"])
def test_an_op_of_ones_own_keeps_a_name_that_a_built_in_op_has_gained(run, tmp_path, name):
    schema = f"acme::{name}(Tensor x) -> Tensor"
    entry = {"schema": schema, "rule": {"pointwise": True}}
    (tmp_path / "own.json").write_text(json.dumps({"version": 1, "ops": [entry]}))
    x = {"shape": [8], "placements": ["S(0)"]}
    call = {"op": name, "mesh": [2], "args": [x]}
    loaded = run("solve", "--json", "--rules", "own.json", "-", stdin=call).answer
    assert (loaded["op"], loaded["outputs"]) == (name, [["S(0)"]])
    described = {**call, "schema": schema, "outputs": [{"shape": [8]}]}
    assert run("solve", "--json", "-", stdin=described).answer["fallback"]
    atens = {**call, "op": "aten.softmax.int", "args": [x, 0]}
    assert "error" not in run("solve", "--json", "--rules", "own.json", "-", stdin=atens).answer


def test_an_op_that_was_built_in_keeps_its_name(run, tmp_path):
    entry = {"schema": "acme::neg(Tensor x) -> Tensor", "rule": {"pointwise": True}}
    (tmp_path / "own.json").write_text(json.dumps({"version": 1, "ops": [entry]}))
    call = {"op": "neg", "mesh": [2], "args": {"self": {"shape": [8]}}}
    assert run("solve", "--json", "--rules", "own.json", "-", stdin=call).status == 0


def test_a_described_op_keeps_its_own_argument_names(run):
    described = {
        "op": "aten.pad.default",
        "schema": "aten::pad(Tensor input) -> Tensor",
        "mesh": [2],
        "args": {"input": {"shape": [8]}},
        "outputs": [{"shape": [8]}],
    }
    assert run("solve", "--json", "-", stdin=described).answer["fallback"]
