"""The limits of docs/limits.md, under a memory cap. test_cli_streams.py has those of text."""

import json

import pytest
from conftest import ROOT
from test_cli_streams import cap_memory

import shardwise

CAP = {"preexec_fn": cap_memory(2048)}


def tensor(*shape, **keys):
    return {"shape": list(shape), **keys}


def call(op, *args, mesh=(2,), **keys):
    return {"op": op, "mesh": mesh, "args": args, **keys}


HUGE = tensor(2**27, 2**27, placements=["S(0)"])
MANY = ", ".join(f"int a{i}" for i in range(65))
REFUSED = [
    ("1 to 8 axes", call("neg", tensor(4), mesh=[1] * 9)),
    ("16777216 ranks", call("neg", tensor(4), mesh=[2**24 + 1])),
    ("16777216 ranks", call("neg", tensor(4), mesh=[2**32, 2**32])),
    ("'bandwidth' must be", call("neg", tensor(4), mesh={"shape": [2], "bandwidth": [1e31]})),
    ("'latency' must be", call("neg", tensor(4), mesh={"shape": [2], "latency": [1e10]})),
    ("16 dims", call("neg", tensor(*[1] * 17))),
    ("16 dims", call("unsqueeze", tensor(*[1] * 16), 0)),
    ("2^56", call("neg", tensor(2**54 + 1))),
    ("2^56", call("neg", tensor(2**32, 2**32))),
    ("2^56", call("mm", tensor(2**40, 1), tensor(1, 2**40))),
    ("64 bits", call("neg", tensor(2**64))),
    ("limit of 64", call("neg", *[0] * 65)),
    ("limit of 64", call("f", schema=f"f({MANY}) -> ()")),
    ("limit of 65536", call("cat", [tensor(1)] * 65537)),
    ("limit of 65536", call("unbind", tensor(2**40))),
    ("limit of 65536", call("split", tensor(2**40), 1)),
    ("64 bits", call("f", [HUGE] * 300, schema="f(Tensor[] a) -> ()")),
]


@pytest.mark.parametrize("command", ["solve", "explain", "show"])
@pytest.mark.parametrize(("message", "description"), REFUSED, ids=[text for text, _ in REFUSED])
def test_a_description_past_a_limit_is_refused(run, command, message, description):
    result = run(command, "-", stdin=description, **CAP)
    assert result.status == 2
    assert message in result.err


def test_a_description_at_the_limits_is_solved(run):
    cases = [
        call("neg", tensor(*[1] * 16), mesh=[8] * 8),
        call("neg", tensor(2**54)),
        call("cat", [tensor(1)] * 65536),
    ]
    assert run("explain", "--json", "-", stdin=cases, **CAP).status == 0


def test_lists_on_the_command_line_nest_only_so_deep(run):
    result = run("solve", "--mesh", "2", "cat", "[" * 50_000, **CAP)
    assert (result.status, "limit of 8" in result.err) == (2, True)


def test_too_many_candidates_are_refused(run):
    result = run("strategies", "-", stdin=call("_foreach_neg", [tensor(4)] * 20_000), **CAP)
    assert (result.status, "limit of 33554432" in result.err) == (2, True)


def test_too_many_rows_are_refused(run, tmp_path):
    rows = [{"self": "S(0)", "result": "S(0)"}] * 65_535
    (tmp_path / "r.json").write_text(json.dumps({"ops": [{"op": "neg", "rule": {"rows": rows}}]}))
    result = run("solve", "--rules", "r.json", "-", stdin=call("neg", tensor(4)), **CAP)
    assert (result.status, "limit of 65535" in result.err) == (2, True)


def test_a_graph_of_too_many_bytes_is_refused(run):
    graph = {"mesh": [2], "inputs": [{"name": f"x{i}", **HUGE} for i in range(17)], "nodes": []}
    result = run("plan", "-", stdin=graph, **CAP)
    assert (result.status, "2^60" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("command", "description", "message"),
    [
        ("validate", call("neg", tensor(4), mesh=[1025]), "limit of 1024 ranks"),
        ("validate", call("neg", tensor(99_999, 99_999, value=1)), "limit of 8388608"),
        ("discover", call("_foreach_neg", [tensor(2)] * 65), "limit of 64"),
        ("discover", call("cat", [tensor(2, 2)] * 30), "limit of 2097152"),
        ("discover", call("cat", [tensor(2, 1000)] * 11), "limit of 536870912"),
    ],
)
def test_a_proof_past_a_limit_is_not_checked(run, command, description, message):
    result = run(command, "--json", "-", stdin=description, **CAP)
    assert result.status == 1
    assert message in result.answer["reason"]


def test_a_discovery_of_too_many_strategies_is_not_checked():
    # Zeros are both whole and a pending sum, so 16 results have 2^16 strategies.
    schema = f"zeros(Tensor x) -> ({', '.join(['Tensor'] * 16)})"
    description = call("zeros", tensor(), schema=schema, outputs=[tensor()] * 16)
    answer = shardwise.discover(description, kernel=lambda x: (x * 0,) * 16)
    assert "limit of 32768" in answer["reason"]


def test_a_graph_past_the_load_limit_is_not_checked(run):
    graph = ROOT / "testdata/graphs/gpt2.json.gz"
    result = run("validate", "--json", str(graph), **CAP)
    assert result.status == 1
    assert "the graph is too large to simulate" in result.answer["reason"]


@pytest.mark.parametrize(("command", "load"), [("validate", 2**20), ("discover", 2**17)])
def test_a_call_is_shrunk_only_past_its_load(run, command, load):
    # Four ranks each count an input and a result.
    for elements, is_shrunk in (load // 8 - 64, False), (load // 8 + 64, True):
        result = run(command, "--json", "-", stdin=call("neg", tensor(elements), mesh=[4]), **CAP)
        assert (result.status, "shrunk" in result.answer) == (0, is_shrunk)


@pytest.mark.parametrize("command", ["solve", "explain", "show"])
def test_a_mesh_of_100000_ranks_gets_a_short_answer(run, command):
    operands = ["bf16[400000,8000]@S(0),S(1),R", "bf16[8000,8000]@R,S(0),S(1)"]
    result = run(command, "mm", "--mesh", "dp=1000,tp=10,cp=10", *operands, **CAP)
    assert result.status == 0
    assert "S(0), P(sum), S(1)" in result.out
    assert len(result.out.splitlines()) < 120
    assert max(map(len, result.out.splitlines())) <= 120
