"""What users wrote and stored with 0.1.0 still works. tests/released/BUILD compiles the rest."""

import hashlib
import os
import subprocess
import sys

import pytest
from conftest import ROOT

RELEASE = ROOT / "tests/released/0.1.0"
EXAMPLES = RELEASE / "examples"


def test_its_cases_pass(run):
    *cases, total = run("test", "--json", RELEASE / "testdata").answers
    # That release refused a value inside its range, and had a case to say so.
    failed = [
        (case["id"], case["differences"][0]["actual"]) for case in cases if not case["passed"]
    ]
    assert (total["passed"], failed) == (620, [("value-and-range", "no error")])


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
