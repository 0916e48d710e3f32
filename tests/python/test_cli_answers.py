"""What each command answers, in JSON and for people."""

import json
import re
import shlex
from pathlib import Path

import pytest

COMMANDS = ["ops", "strategies", "solve", "reshard", "validate", "discover", "test"]
RESHARD = {"mesh": [4], "tensor": {"shape": [8, 4], "placements": ["P"]}, "to": ["S(0)"]}
UNKNOWN = {
    "op": "blur_",
    "schema": "blur_(Tensor(a!) x, Tensor? y=None) -> Tensor(a!)",
    "mesh": [4],
    "args": [{"shape": [8, 4], "placements": ["S(0)"]}],
}


def test_solve_gives_the_whole_decision(run, mm):
    result = run("solve", "--json", "-", stdin={"id": 7, **mm})
    gather = {"collective": "all_gather", "axes": [0], "from": ["S(0)"], "to": ["R"], "bytes": 24}
    assert result.status == 0
    assert result.answer == {
        "id": 7,
        "op": "mm",
        "fallback": False,
        "inputs": [["S(0)"], ["R"]],
        "outputs": [["S(0)"]],
        "output_shapes": [[40, 2]],
        "output_dtypes": ["float32"],
        "mutated": {},
        "reshards": [{"tensor": "mat2", "when": "before", "steps": [gather]}],
        "cost": {"bytes": 24, "seconds": pytest.approx(5e-6 + 24 / 1e11)},
    }


def test_to_counts_in_the_cost(run, mm):
    answer = run("solve", "--json", "--objective=bytes", "-", stdin={**mm, "to": [["S(1)"]]}).answer
    assert (answer["outputs"], answer["cost"]["bytes"]) == ([["S(1)"]], 24 + 80)


def test_the_objective_changes_the_plan(run):
    # One all_reduce has the least latency, but reducing half and gathering it sends less.
    mesh = {"shape": [8, 2], "latency": [1, 1]}
    case = {"mesh": mesh, "tensor": {"shape": [8, 8], "placements": "P,R"}, "to": "R,R"}
    fast = run("reshard", "--json", "-", stdin=case).answer["cost"]
    lean = run("reshard", "--json", "--objective", "bytes", "-", stdin=case).answer["cost"]
    assert (fast["bytes"], lean["bytes"]) == (448, 224 + 128)


def test_the_fallback_restores_and_strict_refuses_it(run, mm):
    answer = run("solve", "--json", "-", stdin=UNKNOWN).answer
    assert answer["fallback"]
    assert (answer["inputs"], answer["mutated"]) == ([["R"], None], {"x": ["S(0)"]})
    assert [reshard["when"] for reshard in answer["reshards"]] == ["before", "after"]
    assert run("solve", "--strict", "-", stdin=UNKNOWN).status == 2
    assert run("solve", "--json", "--no-rule", "-", stdin=mm).answer["inputs"] == [["R"], ["R"]]


def test_a_rank_gets_its_pieces_and_the_rewrite(run):
    ask = ["solve", "--json", "embedding", "--mesh", "3", "f32[7,4]@S(0)", "i64[5]", "--rank"]
    answer = run(*ask, "2").answer
    assert answer["rewrite"] == "mask_vocabulary"
    local = answer["local"]
    assert local["inputs"][0] == {"shape": [1, 4], "offsets": [6, 0]}
    assert "aten.embedding.default" in [step["op"] for step in local["program"]]
    assert local["results"] == [{"ref": local["program"][-1]["outputs"][0]["name"]}]
    outside = run(*ask, "3").answer["local"]
    assert (outside["coordinate"], outside["program"]) == (None, [])


def test_strategies_begin_with_all_r(run, mm):
    strategies = run("strategies", "--json", "-", stdin=mm).answer["strategies"]
    assert strategies[0] == {"inputs": ["R", "R"], "outputs": ["R"]}
    assert {"inputs": ["S(1)", "S(0)"], "outputs": ["P(sum)"]} in strategies


def test_validate_proves_refutes_or_says_that_it_cannot(run, mm):
    for case in (mm, RESHARD):
        proven = run("validate", "--json", "--seed", "5", "-", stdin=case)
        assert (proven.status, proven.answer["ok"], proven.answer["seed"]) == (0, True, 5)
    claim = {"inputs": ["S(1)", "S(0)"], "outputs": ["R"]}
    refuted = run("validate", "--json", "-", stdin={**mm, "strategy": claim})
    assert (refuted.status, refuted.answer["ok"]) == (1, False)
    (failure,) = refuted.answer["failures"]
    assert failure["tensor"] == "result"
    assert failure["expected"] != failure["actual"]
    unknown = run("validate", "--json", "-", stdin=UNKNOWN)
    assert (unknown.status, unknown.answer["ok"]) == (1, None)
    assert "kernel" in unknown.answer["reason"]


def test_a_value_reaches_the_simulation(run, mm):
    mm["strategy"] = {"inputs": ["S(1)", "S(0)"], "outputs": ["R"]}
    mm["args"][1]["value"] = 0
    assert run("validate", "--json", "-", stdin=mm).answer["ok"]


def test_validate_all_takes_names(run):
    result = run("validate", "--json", "--all", "aten.mm.default")
    assert (result.status, result.answers[0]["op"], result.answers[0]["ok"]) == (0, "mm", True)
    assert run("validate", "--all", "no_such_op").status == 2


def test_discover_finds_the_rule(run, mm):
    result = run("discover", "--json", "-", stdin=mm)
    assert (result.status, result.answer["unsound"]) == (0, [])
    assert {"inputs": ["S(1)", "S(0)"], "outputs": ["P(sum)"]} in result.answer["valid"]


def test_every_op_shows_a_description_that_solves(run):
    ops = run("ops", "--json").answers
    assert "aten.mm.default" in next(op for op in ops if op["name"] == "mm")["aliases"]
    shown = run("ops", *[(op["aliases"] or [op["name"]])[0] for op in ops]).out
    descriptions = re.findall(r"^  \{$.*?^  \}$", shown, re.MULTILINE | re.DOTALL)
    assert len(descriptions) > len(ops) / 2
    answers = run("solve", "--json", "-", stdin="\n".join(descriptions)).answers
    assert len(answers) == len(descriptions)
    assert [answer for answer in answers if "error" in answer] == []


def test_the_one_line_form_equals_a_file(run, mm):
    typed = run("solve", "--json", "mm", "--mesh", "2", "f32[40,6]@S(0)", "mat2=f32[6,2]@S(0)")
    assert typed == run("solve", "--json", "-", stdin=mm)
    typed = run("reshard", "--json", "--mesh", "4", "f32[8,4]@P", "--to", "S(0)")
    assert typed == run("reshard", "--json", "-", stdin=RESHARD)


@pytest.mark.parametrize(
    ("scalar", "result"), [("3", "P(max)"), ("-3", "P(min)"), ("-.5", "P(min)")]
)
def test_negative_numbers_are_no_options(run, scalar, result):
    answer = run("solve", "--json", "mul", "--mesh", "2", "f32[4]@P(max)", scalar).answer
    assert answer["outputs"] == [[result]]


def test_lists_and_infinities_pass_as_typed(run):
    answer = run("solve", "--json", "sum", "--mesh", "2", "f32[4,5,6]", "[0,-1]").answer
    assert answer["output_shapes"] == [[5]]
    assert run("solve", "add", "--mesh", "2", "f32[4]", "-inf").status == 0


def test_people_get_axis_names_and_units(run):
    out = run("reshard", "--mesh", "dp=2,tp=4", "bf16[4096,1024]@R,S(1)", "--to", "R,R").out
    assert re.search(r"all_gather +tp +R, S\(1\) +R, R +6.00 MiB +67.9 µs", out)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_examples_in_the_help_run(run, tmp_path, mm, command):
    (tmp_path / "testdata").mkdir()
    for name in ("call.json", "cases.jsonl", "testdata/a.json"):
        (tmp_path / name).write_text(json.dumps(mm))
    (tmp_path / "reshard.json").write_text(json.dumps(RESHARD))
    (tmp_path / "graph.json").symlink_to(Path(__file__).parents[2] / "examples/mlp_graph.json")
    examples = run(command, "--help").out.partition("EXAMPLES:")[2].strip().splitlines()
    assert examples
    for example in examples:
        result = run(*shlex.split(example)[1:])
        assert (result.status, result.err) == (0, ""), example


def test_the_version(run):
    assert re.fullmatch(r"shardwise \d+\.\d+\.\d+\n", run("--version").out)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "a command is needed"),
        ("slove", "did you mean 'solve'?"),
        ("solve", "a FILE is needed"),
        ("solve --jsno -", "did you mean '--json'?"),
        ("solve - --rank", "--rank needs a value"),
        ("solve - --rank -1", "--rank: expected an integer"),
        ("solve - --rank 1 --rank 2", "--rank is given twice"),
        ("solve - --objective byte", "did you mean 'bytes'?"),
        ("solve - --mesh 2", "states its own mesh"),
        ("solve - --to R", "--to needs --mesh"),
        ("solve mm", "give a --mesh"),
        ("solve mm --mesh 2,", "--mesh: expected sizes"),
        ("solve mm --mesh 2 f32[4", "expected ','"),
        ("solve absent.json", "absent.json: cannot open"),
        ("reshard --mesh 2 f32[4]", "needs one --to"),
        ("ops aten.mn.default", "did you mean 'aten.mm.default'"),
    ],
)
def test_usage_errors(run, line, message):
    result = run(*line.split())
    assert (result.status, result.out) == (2, "")
    assert message in result.err
