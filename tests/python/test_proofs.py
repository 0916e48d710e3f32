"""The prover, on claims that once fooled it, on users' kernels, on graphs and on mutants."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import ROOT
from transformers import BertConfig, BertForMaskedLM

import shardwise
from shardwise.torch import export

CLAIMS = [json.loads(line) for line in (ROOT / "testdata/claims.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("seed", [1, 2])
def test_each_claim_gets_its_verdict_on_any_seed(run, seed):
    answers = run("validate", "--json", "--seed", str(seed), "-", stdin=CLAIMS).answers
    assert {a["id"]: a["ok"] for a in answers} == {c["id"]: c["expect"]["ok"] for c in CLAIMS}


def blocks_over_their_peak(x):
    blocks = [x[start : start + 4096] for start in range(0, len(x), 4096)]
    return np.concatenate([block / np.abs(block).max() for block in blocks])


@pytest.mark.parametrize(
    ("kernel", "size", "claim", "is_right"),
    [
        (lambda x: np.minimum(x, 1e20), 8, "P(sum)", False),
        (lambda x: np.minimum(x, 1e20), 8, "P(max)", True),
        (lambda x: np.where(np.abs(x) < 1e-15, 0, x), 8, "P(sum)", False),
        (lambda x: np.where(np.abs(x) > 1e20, 0, x), 1 << 16, "P(sum)", False),
        (np.nan_to_num, 8, "P(sum)", False),
        (lambda x: x - x.max(), 1 << 16, "S(0)", False),
        (lambda x: x * np.isfinite(x).all(), 1 << 16, "S(0)", False),
        (blocks_over_their_peak, 4096 * 128, "S(0)", True),
        (blocks_over_their_peak, 4096 * 129, "S(0)", False),
    ],
)
def test_a_kernel_cannot_hide_a_threshold_or_a_size(kernel, size, claim, is_right):
    call = {"op": "own", "schema": "own(Tensor x) -> Tensor", "mesh": [2]}
    call |= {"args": [{"shape": [size]}], "outputs": [{"shape": [size]}]}
    call["strategy"] = {"inputs": [claim], "outputs": [claim]}
    answer = shardwise.validate(call, kernel=kernel)
    assert (answer["ok"], "shrunk" in answer) == (is_right, False)


def write_rules(folder, schema, kernel, row):
    entry = {"schema": schema, "kernel": kernel, "rule": {"rows": [row]}}
    (folder / "rules.json").write_text(json.dumps({"version": 1, "ops": [entry]}))


def test_a_borrowed_kernel_shrinks_by_what_its_arguments_mean_to_the_lender(run, tmp_path):
    schema = "acme::band(Tensor x, int size) -> Tensor"
    write_rules(tmp_path, schema, "tril", {"x": "S(0)", "result": "S(0)"})
    operands = ["--rules", "rules.json", "--json", "--mesh", "2", "acme.band.default"]
    wrong = run("validate", *operands, "f32[65536,65536]", "100").answer
    assert (wrong["ok"], wrong["shrunk"][-5:], "caveat" in wrong) == (False, ", 100", False)
    right = run("validate", *operands, "f32[65536,256,256]", "100").answer
    assert (right["ok"], "shrunk" in right) == (True, True)


def test_discovery_writes_no_row_that_only_a_small_call_allows(run):
    written = run("discover", "--as-rules", "--mesh", "4", "tril", "f32[8,4096,4096]", "40")
    assert written.status == 0
    assert "S(0)" in written.out
    assert "S(1)" not in written.out and "S(2)" not in written.out


def test_a_graph_is_refuted_where_its_own_mild_data_shows_nothing(run, tmp_path):
    schema = "acme::cap(Tensor x, Scalar most) -> Tensor"
    write_rules(tmp_path, schema, "clamp_max", {"x": "P(sum)", "result": "P(sum)"})
    result = {"name": "y", "shape": [8, 8]}
    graph = {
        "mesh": [2],
        "inputs": [{"name": "x", "shape": [8, 8], "placements": ["P(sum)"]}],
        "nodes": [{"op": "acme.cap.default", "args": [{"ref": "x"}, 1e9], "outputs": [result]}],
        "outputs": [{"ref": "y", "placements": ["P(sum)"]}],
    }
    answer = run("validate", "--rules", "rules.json", "--json", "-", stdin=graph).answer
    assert answer["ok"] is False
    assert answer["failures"][0]["message"].startswith("nodes[0]")


def test_an_exported_bert_validates():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    model = BertForMaskedLM(BertConfig(vocab_size=40, num_hidden_layers=1, **sizes)).eval()
    tokens = torch.zeros(4, 6, dtype=torch.long)
    graph = export(model, {"input_ids": tokens, "labels": tokens}, [2])
    answer = shardwise.validate(graph)
    assert answer["ok"] is True, answer


@pytest.mark.parametrize(("size", "share"), [("sample", "0.03"), ("real", "0.02")])
def test_a_slice_of_the_mutants_is_judged_as_pytorch_judges_it(size, share):
    command = [sys.executable, "-m", "bench.mutation", "--size", size, "--share", share]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
