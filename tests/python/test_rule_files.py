"""Rule files, through the program."""

import json
import math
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
    ops = ["project", "column_mean", "mean_along", "acme.gelu"]
    result = run("validate", "--rules", EXAMPLE, "--json", "--all", *ops)
    assert [answer["ok"] for answer in result.answers] == [True] * 4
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


FORMULA_SCHEMA = "f(Tensor x, int k, float t, str mode, int[] dims, Tensor? w=None) -> Tensor"


def sizes_of(ask, formula):
    entry = {"schema": FORMULA_SCHEMA, "outputs": [{"shape": formula}]}
    return ask(
        entry, "solve", "--json", "--mesh", "2", "f", "f16[6,4,3]", "-2", "0.5", "up", "[2,0]"
    )


def test_formulas_mean_what_they_do_in_python(ask):
    formulas = [
        "k % x.ndim",
        "9 + 7 // k",
        "-k * (3 - 1) - -1",
        "x.shape[k] + x.shape[dims[0]]",
        "len(x.shape[1:]) + len(x.shape[:k]) + len(x.shape[5:2])",
        "sum([d + 1 for d in range(1, x.ndim) if d not in dims])",
        "max(dims) + min(5, 3, 4) + abs(k) + prod(x.shape)",
        "int(t * 5) + int(1e1) + int(25e-1) + int(float(7) / 2 * 2)",
        "1 if mode == 'up' and w is None and not k > 0 else 2",
        "3 if w is not None and w.shape[0] or dims != [2, 0] else 4",
        "(0 or 5) + (k <= -2) + (k >= 0) + (t < 1) + (2 in dims)",
    ]

    class Tensor:
        shape, ndim = (6, 4, 3), 3

    names = {"x": Tensor, "k": -2, "t": 0.5, "mode": "up", "dims": [2, 0], "w": None}
    expected = [eval(formula, {**names, "prod": math.prod}) for formula in formulas]
    for half in (slice(0, 6), slice(6, None)):
        assert sizes_of(ask, formulas[half]).answer["output_shapes"] == [expected[half]]


def test_where_formulas_differ_from_python(ask):
    formulas = ["9 + 7 / k", "1 if x.dtype == 'f16' and x.dtype != 'float32' else 0"]
    assert sizes_of(ask, formulas).answer["output_shapes"] == [[6, 1]]
    assert sizes_of(ask, "x.shape[:k] + dims").answer["output_shapes"] == [[6, 2, 0]]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("t", "expected a size that is not negative, found '0.5'"),
        ("dims[t]", "expected an integer for 't', found '0.5'"),
        ("w.shape[0]", "expected a tensor for 'w', found 'None'"),
        ("dims[2]", "has an entry 2"),
        ("mode + 1", "cannot work out"),
        ("min([])", "does not take"),
        ("k % 0", "divides by zero"),
        ("9223372036854775807 * 2", "overflows"),
        ("int(inf)", "overflows"),
        ("99999999999999999999", "fits 64 bits"),
        ("0 < k < 2", "do not chain"),
        ("x.size", "no 'size'"),
        ("maxx(1)", "did you mean 'max'"),
        ("len(range(100000))", "limit of 65536"),
        ("len([[0 for a in range(9999)] for b in range(9999)])", "limit of 1048576"),
        pytest.param("(" * 9999 + "1", "limit of 32", id="brackets"),
        pytest.param("[0 for a in " * 9999, "limit of 32", id="comprehensions"),
        pytest.param("1" + "+1" * 9999, "limit of 256", id="operators"),
    ],
)
def test_a_formula_that_has_no_value(ask, formula, message):
    result = sizes_of(ask, [formula])
    assert (result.status, message in result.out + result.err) == (2, True), result


@pytest.mark.parametrize(
    ("kernel", "row", "condition", "sample"),
    [
        ("view", {"x": "S(0)", "result": "S(0)"}, {"aligned": {"x": "n[0]"}}, "f32[6,2], [12]"),
        ("squeeze.dims", {"x": "S(0)", "result": "S(0)"}, {"at_least": {"x": 2}}, "f32[6], [0]"),
    ],
)
def test_conditions_with_a_size(ask, kernel, row, condition, sample):
    entry = {"schema": "f(Tensor x, int[] n) -> Tensor", "kernel": kernel, "samples": [sample]}
    entry["size_argument"] = "n" if kernel == "view" else None
    assert ask({**entry, "rule": {"rows": [row]}}, "validate", "--all", "f").status == 1
    entry["rule"] = {"rows": [{**row, "if": condition}]}
    assert ask(entry, "validate", "--all", "f").status == 0
    assert "S(0) -> S(0)" in offered(
        ask, entry, "f", *sample.replace("6", "8").replace("12", "16").split(", ")
    )


def shifting(*lines):
    """A rule for triu, whose rewrite has these lines."""
    row = {"for": {"d": [-2, -1]}, "x": "S(d)", "result": "S(d)", "with_rewrite": "shift"}
    return {
        "schema": "f(Tensor x, int k) -> Tensor",
        "kernel": "triu",
        "rule": {"rows": [row], "rewrites": {"shift": lines}},
        "samples": ["f32[6,5], 1"],
    }


def test_a_rewrite_is_proven_or_refuted(ask):
    offsets = "row, column = piece_of('x').offsets"
    right = shifting(offsets, "return run_itself(k=k + row - column)")
    assert ask(right, "validate", "--all", "f").status == 0
    wrong = shifting(offsets, "return run_itself(k=k + row)")
    assert ask(wrong, "validate", "--all", "f").status == 1


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["return run('aten.neg.default', x, x)"], "at most 1 argument"),
        (["y = run('sum', x)", "return y"], "but its piece is"),
        (["return x, x"], "expected 1 result, found 2"),
        (["a, b = x.shape + [1]", "return x"], "line 1: expected 2 values, found 3"),
        (["return piece_of(x)"], "takes a name in quotes"),
        (["return run('mm', x, run('sum', x)).shape"], "'mat2'"),
        (["for i in range(9999): x = run('neg', x)", "return x"], "limit of 4096"),
    ],
)
def test_a_rewrite_that_cannot_run(ask, lines, message):
    call = ["--mesh", "2", "--rank", "0", "f", "f32[6,5]@S(0)", "0"]
    result = ask(shifting(*lines), "solve", *call)
    assert (result.status, "rewrite shift" in result.err) == (2, True), result.err
    assert message in result.err


def test_an_operand_hides_a_keyword(ask):
    entry = {"schema": "f(Tensor when) -> Tensor", "kernel": "neg"}
    entry["rule"] = {"rows": [{"when": "S(0)", "result": "S(0)"}]}
    assert offered(ask, entry, "f", "f32[4]") == {"R -> R", "S(0) -> S(0)"}


def test_loops_are_bounded(ask):
    row = {"for": {"a": "range(999)", "b": "range(999)"}, "x": "S(a)"}
    entry = {"schema": UNARY, "kernel": "neg", "rule": {"rows": [row]}}
    assert "limit of 4096" in ask(entry, "solve", "--mesh", "2", "f", "f32[4]").err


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


def with_row(**keys):
    return {"schema": UNARY, "rule": {"rows": [{"x": "S(0)", **keys}]}}


def with_lines(*lines):
    return {"schema": UNARY, "rule": {"rewrites": {"r": lines}}}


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
        (with_row(result="S(dim)"), ".rule.rows[0].result", "no argument 'dim'"),
        (with_row(result="S(0/4)"), ".rule.rows[0].result", "write //"),
        (with_row(result="S(99)"), ".rule.rows[0].result", "99"),
        (with_row(whn="x.ndim"), ".rule.rows[0].whn", "did you mean 'when'"),
        (with_row(**{"for": {"x": [0]}}), ".rule.rows[0].for.x", "would hide"),
        (with_row(**{"if": {"aligned": "x"}}), ".rule.rows[0].if.aligned", "a size by operand"),
        (with_row(**{"if": {"at_least": {"result": 2}}}), ".rule.rows[0].if", "does not split"),
        (with_row(with_rewrite="r"), ".rule.rows[0].with_rewrite", "none named 'r'"),
        (with_row(else_rewrite="r"), ".rule.rows[0].else_rewrite", "has no 'if'"),
        (with_lines("y = x"), ".rule.rewrites.r", "last line"),
        (with_lines("return run('negg', x)"), ".rule.rewrites.r[0]", "unknown op 'negg'"),
        (with_lines("return run_itself(y=x)"), ".rule.rewrites.r[0]", "no argument 'y'"),
        (with_lines("return piece_of('y')"), ".rule.rewrites.r[0]", "no tensor named 'y'"),
        (with_lines("if x.ndim: y = x", "return y"), ".rule.rewrites.r[0]", "earlier line"),
        ({"schema": UNARY, "rule": {"selects_or": [{"inputs": "x"}]}}, ".rule", "'fill'"),
        ({"schema": UNARY, "rule": {"also_partial": {"x": "R"}}}, ".rule", "pending reduction"),
        ({"schema": UNARY, "kernel": "neg", "same_as": "neg"}, ".kernel", "already"),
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
