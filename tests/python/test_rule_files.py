"""Rule files, through the program."""

import json
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/rules.json"
UNARY = "f(Tensor x) -> Tensor"
BINARY = "f(Tensor a, Tensor b) -> Tensor"


@pytest.fixture
def ask(run, tmp_path):
    """Runs a command with a rule file that has these entries, each on a line from the second."""

    def ask(entries, command, *arguments):
        entries = entries if isinstance(entries, list) else [entries]
        text = ",\n".join(map(json.dumps, entries))
        (tmp_path / "rules.json").write_text(f'{{"version": 1, "ops": [\n{text}\n]}}')
        return run(command, "--rules", "rules.json", *arguments)

    return ask


def rows(strategies):
    return {" ".join(map(str, [*s["inputs"], "->", *s["outputs"]])) for s in strategies}


def offered(ask, entry, *call):
    result = ask(entry, "strategies", "--json", "--mesh", "4", *call)
    assert result.status == 0, result.out + result.err
    return rows(result.answer["strategies"])


def test_the_example_is_proven_on_its_samples(run):
    result = run("validate", "--rules", EXAMPLE, "--json", "--all", "project", "column_mean")
    assert [answer["ok"] for answer in result.answers] == [True, True]
    unproven = run("validate", "--rules", EXAMPLE, "--all", "acme.fused_swiglu.default")
    assert (unproven.status, "no reference kernel" in unproven.out) == (1, True)


@pytest.mark.parametrize(
    ("kernel", "rule", "row"),
    [
        ("maximum", {"pointwise": True}, "S(1) S(1) -> S(1)"),
        ("mm", {"factors": "mk,kn->mn"}, "S(1) S(0) -> P(sum)"),
        ("mm", {"rows": [{"b": "S(-1)", "result": "S(-1)"}]}, "R S(1) -> S(1)"),
        ("sub", {"linear_in": [["a", "b"]]}, "P(sum) P(sum) -> P(sum)"),
        ("mul", {"linear_in": ["a", "b"]}, "R P(sum) -> P(sum)"),
        ("add", {"affine_in": ["a"]}, "P(avg) R -> P(avg)"),
        ("copy", {"selects": ["b"]}, "R P(min) -> P(min)"),
        ("sub", {"increasing_in": ["a"]}, "P(max) R -> P(max)"),
        ("sub", {"decreasing_in": ["b"]}, "R P(max) -> P(min)"),
    ],
)
def test_each_key_of_a_rule_gives_right_rows(ask, kernel, rule, row):
    entry = {"schema": BINARY, "kernel": kernel, "rule": rule, "samples": ["f32[4,4], f32[4,4]"]}
    assert row in offered(ask, entry, "f", "f32[4,4]", "f32[4,4]")
    assert ask(entry, "validate", "--all", "f").status == 0


@pytest.mark.parametrize(
    ("kernel", "reduce", "condition", "fits", "misfits"),
    [("mean", "avg", "even", 8, 7), ("amax", "max", "nonempty", 7, 6)],
)
def test_conditions(ask, kernel, reduce, condition, fits, misfits):
    row = {"x": "S(0)", "result": f"P({reduce})"}
    entry = {"schema": UNARY, "kernel": kernel, "rule": {"rows": [row]}, "samples": ["f32[6]"]}
    assert ask(entry, "validate", "--all", "f").status == 1
    row["if"] = {condition: "x"}
    assert ask(entry, "validate", "--all", "f").status == 0
    assert len(offered(ask, entry, "f", f"f32[{fits}]")) == 2
    assert offered(ask, entry, "f", f"f32[{misfits}]") == {"R -> R"}


@pytest.mark.parametrize(
    ("output", "shape", "dtype"),
    [
        ({"like": "x"}, [6, 4], "float16"),
        ({"like": "x", "dtype": "bool"}, [6, 4], "bool"),
        ({"shape": "size", "dtype": "to"}, [2, 3], "int8"),
        ({"shape": [1, "k", "x.shape[-1] / 2 + k * 2 - 1"]}, [1, 5, 11], "float16"),
        ({"like": "w"}, None, None),
        ({"like": "x", "if": "w"}, None, None),
        (None, None, None),
    ],
)
def test_outputs(ask, output, shape, dtype):
    schema = "f(Tensor x, int k, int[] size, ScalarType to, Tensor? w=None) -> Tensor"
    call = ["f", "f16[6,4]", "5", "[2,3]", "int8"]
    answer = ask({"schema": schema, "outputs": [output]}, "solve", "--json", "--mesh", "2", *call)
    assert answer.answer["output_shapes"] == [shape]
    assert answer.answer["output_dtypes"] == [dtype]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"rule": {"factors": "k,k->"}}, "argument 'b'"),
        ({"rule": {"pointwise": True}, "outputs": [{"like": "a"}]}, "broadcast"),
        ({"outputs": [{"shape": ["a.shape[0] - 9"]}]}, "-5"),
        ({"outputs": [{"shape": ["a.shape[1]"]}]}, "has a dim 1"),
        ({"outputs": [{"shape": ["4 / 0"]}]}, "divides by zero"),
        ({}, "give 'outputs'"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(ask, entry, message):
    result = ask({"schema": BINARY, **entry}, "solve", "--mesh", "2", "f", "f32[4]", "f32[5]")
    assert (result.status, message in result.err) == (2, True), result.err


def test_size_argument(ask):
    entry = {
        "schema": "f(Tensor x, int[] size) -> Tensor",
        "kernel": "expand",
        "rule": {"rows": [{"result": "S(0)"}]},
        "samples": ["f32[3], [6,3]"],
    }
    assert ask(entry, "validate", "--all", "f").status == 1
    assert ask({**entry, "size_argument": "size"}, "validate", "--all", "f").status == 0


def test_ranges_bound_what_is_drawn(ask):
    entry = {"schema": UNARY, "kernel": "abs", "rule": {"rows": [{"x": "S(0)", "result": "S(0)"}]}}
    call = ["--json", "--mesh", "2", "f", "f32[4]"]
    assert ask({**entry, "kernel": "log", "ranges": {"x": [-2, -1]}}, "validate", *call).status == 1
    positive = {**entry, "kernel": "log", "ranges": {"x": [1, "x.shape[0]"]}}
    assert ask(positive, "validate", *call).answer["ok"]
    # A range that does not apply to the call must not leave it with zeros, which abs passes.
    wrong = {**entry, "rule": {"linear_in": ["x"]}, "ranges": {"x": [0, "x.shape[3]"]}}
    assert ask(wrong, "validate", *call).answer["ok"] is False


def test_a_borrowed_kernel_brings_its_domain_and_writes_in_place(ask):
    lookup = {
        "schema": "f(Tensor table, Tensor ids) -> Tensor",
        "kernel": "embedding",
        "rule": {"factors": "Vh,n->nh"},
        "samples": ["f32[3,4], i64[5]"],
    }
    step = {
        "schema": "g_(Tensor(a!) x, Tensor y) -> Tensor(a!)",
        "kernel": "add_",
        "rule": {"pointwise": True, "linear_in": [["x", "y"]]},
        "samples": ["f32[6], f32[6]"],
    }
    assert ask([lookup, step], "validate", "--all", "f", "g_").status == 0


def test_overriding_a_rule_reaches_the_derived_forms(ask):
    entry = {"op": "aten.abs.default", "rule": {"linear_in": ["self"]}}
    assert "P(sum) -> P(sum)" in offered(ask, entry, "abs_", "f32[4]")
    assert "S(0) -> S(0)" not in offered(ask, entry, "abs", "f32[4]")
    assert ask(entry, "validate", "--all", "abs").status == 1


def test_an_op_may_replace_the_one_whose_kernel_it_borrows(ask):
    entry = {
        "schema": "aten::mm(Tensor a, Tensor b) -> Tensor",
        "kernel": "mm",
        "rule": {"factors": "mK,Kn->mn"},
        "samples": ["f32[4,3], f32[3,5]"],
    }
    assert len(offered(ask, entry, "mm", "f32[4,4]", "f32[4,4]")) == 3
    assert ask(entry, "validate", "--all", "mm").status == 0


def test_an_op_of_another_namespace_leaves_the_built_in_one(ask):
    entry = {"schema": "acme::mm(Tensor x) -> Tensor", "kernel": "neg", "rule": {"pointwise": True}}
    assert ask(entry, "validate", "--mesh", "2", "acme::mm", "f32[4]").status == 0
    assert ask(entry, "validate", "--mesh", "2", "mm", "f32[4,3]", "f32[3,5]").status == 0


@pytest.mark.parametrize(
    "call",
    [
        ["mm", "f32[6,4]", "f32[4,5]"],
        ["cat", "[f32[6,4],f32[6,5]]", "1"],
        ["max.dim", "f32[6,4]", "1"],
        ["split", "f32[6,4]", "2", "1"],
        ["moe_token_unpermute", "f32[6,4]", "i32[6]"],
        ["add_", "f32[6]", "f32[6]"],
        ["add.out", "f32[6]", "f32[6]", "out=f32[6]"],
    ],
)
def test_discovered_rules_load_back(run, tmp_path, call):
    (tmp_path / "found.json").write_text(run("discover", "--as-rules", "--mesh", "2", *call).out)
    again = run("discover", "--rules", "found.json", "--json", "--mesh", "2", *call)
    assert again.status == 0, again.err
    assert (again.answer["unsound"], again.answer["missing"]) == ([], [])
    assert len(again.answer["valid"]) > 1


def test_a_form_over_lists_gives_no_rule_file(run):
    result = run("discover", "--as-rules", "--mesh", "2", "_foreach_neg", "[f32[4],f32[6]]")
    assert (result.status, result.out) == (2, "")
    assert "takes its rule from neg" in result.err


def test_a_rule_file_is_written_for_one_call(run):
    calls = [{"op": op, "mesh": [2], "args": [{"shape": [4]}]} for op in ("neg", "exp")]
    result = run("discover", "--as-rules", "-", stdin=calls)
    assert (result.status, "for one call" in result.err) == (2, True)
    assert [entry["op"] for entry in json.loads(result.out)["ops"]] == ["aten.neg.default"]


@pytest.mark.parametrize(
    ("entry", "path", "message"),
    [
        ({"shema": UNARY}, ".shema", "did you mean 'schema'"),
        ({"rule": {}}, "", "needs a 'schema'"),
        ({"op": "mmm", "rule": {}}, ".op", "unknown op"),
        ({"op": "mm"}, "", "'rule'"),
        ({"op": "add_", "rule": {}}, "", "takes its rule from add"),
        ({"schema": "f(Tensor x"}, ".schema", "expected"),
        ({"schema": UNARY, "kernel": "mm"}, ".kernel", "mat2"),
        ({"schema": UNARY, "size_argument": "x"}, "", "size argument"),
        ({"schema": UNARY, "aliases": "g"}, ".aliases", "a list"),
        ({"schema": UNARY, "outputs": []}, ".outputs", "1 result"),
        ({"schema": UNARY, "outputs": [{"like": "y"}]}, ".outputs[0].like", "'y'"),
        ({"schema": UNARY, "outputs": [{"shape": ["x"]}]}, ".outputs[0].shape[0]", ".shape["),
        ({"schema": UNARY, "outputs": [{"shape": [-1]}]}, ".outputs[0].shape[0]", "-1"),
        ({"schema": UNARY, "ranges": {"x": [1, 0]}}, ".ranges.x", "low < high"),
        ({"schema": UNARY, "kernel": "neg", "samples": ["3, 4"]}, ".samples[0]", "at most 1"),
        ({"schema": UNARY, "rule": {"factors": "a,b->a"}}, ".rule.factors", "1 word"),
        ({"schema": UNARY, "rule": {"addends": ["x"]}}, ".rule.addends", "needs 'factors'"),
        ({"schema": UNARY, "rule": {"linear_in": ["y"]}}, ".rule.linear_in[0]", "'y'"),
        ({"schema": UNARY, "rule": {"rows": [{"x": "Q"}]}}, ".rule.rows[0].x", "'Q'"),
        ({"schema": UNARY, "rule": {"rows": [{"x[1]": "S(0)"}]}}, ".rule.rows[0]", "not a list"),
        (
            {"schema": UNARY, "rule": {"rows": [{"result[1]": "S(0)"}]}},
            ".rule.rows[0]",
            "1 result",
        ),
        (
            {"schema": UNARY, "rule": {"rows": [{"x": "P(sum)", "if": {"even": "x"}}]}},
            ".rule.rows[0].if.even",
            "does not split",
        ),
    ],
)
def test_a_mistake_is_named_at_load(ask, entry, path, message):
    result = ask([{"schema": "g(Tensor x) -> Tensor"}, entry], "ops", "mm")
    assert (result.status, result.out) == (2, "")
    assert f"rules.json:3: ops[1]{path}" in result.err
    assert message in result.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 2, "ops": []}', "version 1"),
        ('{"version": 2, "macros": [], "ops": []}', "version 1"),
        ("{}", "'ops'"),
        ("[]", "empty"),
        ("", "rules.json"),
    ],
)
def test_a_file_that_is_no_rule_file(run, tmp_path, text, message):
    (tmp_path / "rules.json").write_text(text)
    result = run("ops", "--rules", "rules.json")
    assert (result.status, message in result.err) == (2, True), result.err
