"""Ops that are another op on other arguments, with Paddle's signatures as the examples."""

import json

import pytest

import shardwise
from shardwise import Error

# A schema, what it is the same as, and samples where the target's do not do.
ADAPTERS = [
    ("acos(Tensor x) -> Tensor out", "acos"),
    ("square(Tensor x) -> Tensor out", "mul(x, x)"),
    ("add_(Tensor(a!) x, Tensor y) -> Tensor(a!)", "add_(x, y)"),
    ("concat(Tensor[] x, Scalar axis=0) -> Tensor out", "cat"),
    ("split(Tensor x, int[] sections, int axis) -> Tensor[] out", "split_with_sizes"),
    ("reshape(Tensor x, int[] shape) -> Tensor out", "view"),
    ("mean(Tensor x, int[] axis=[], bool keepdim=False) -> Tensor out", "mean.dim"),
    ("triu(Tensor x, int diagonal) -> Tensor out", "triu"),
    ("argmax(Tensor x, int axis) -> Tensor out", "max.dim(x, axis)[1]"),
    ("swapped(Tensor x, int axis) -> (Tensor at, Tensor most)", "max.dim(x, axis)[1, 0]"),
    ("embedding(Tensor x, Tensor weight) -> Tensor out", "embedding(weight, x)"),
    (
        "gelu(Tensor x, bool approximate=False) -> Tensor out",
        "gelu(x, approximate='tanh' if approximate else 'none')",
        "f32[6,5], True",
    ),
    (
        "silu_grad(Tensor x, Tensor out, Tensor out_grad) -> Tensor x_grad",
        "silu_backward(out_grad, x)",
        "f32[6,5], f32[6,5], f32[6,5]",
    ),
    (
        "softmax_grad(Tensor out, Tensor out_grad, int axis) -> Tensor x_grad",
        "_softmax_backward_data(out_grad, out, axis, out.dtype)",
    ),
    (
        "reshape_grad(Tensor x, Tensor out_grad) -> Tensor x_grad",
        "view(out_grad, x.shape)",
        "f32[6,4], f32[24]",
        "f32[6,4], f32[6,4]",
    ),
    (
        "layer_norm(Tensor x, int begin_norm_axis=1) -> Tensor out",
        "native_layer_norm(x, x.shape[begin_norm_axis:], None, None, 1e-5)[0]",
        "f32[6,5,4], 2",
    ),
    ("per_row(Tensor x) -> Tensor out", "div.Scalar(x, x.shape[0])", "f32[6,5]"),
    ("row_mean(Tensor x) -> Tensor out", "mean.dim(x, [0 if x.shape[0] > 5 else 1])", "f32[6,5]"),
    ("lookup(Tensor table, Tensor ids) -> Tensor out", "lab.embedding(ids, table)"),
]


def entry_of(schema, same_as, *samples):
    return {"schema": f"lab::{schema}", "same_as": same_as, "samples": samples}


@pytest.fixture
def load(tmp_path):
    def load(*entries):
        (tmp_path / "rules.json").write_text(json.dumps({"ops": entries}))
        engine = shardwise.Engine()
        engine.load_rules(tmp_path / "rules.json")
        return engine

    return load


@pytest.fixture
def engine(load):
    return load(*(entry_of(*adapter) for adapter in ADAPTERS))


def call(op, *args, mesh=(2,)):
    args = [{"shape": arg} if isinstance(arg, tuple) else arg for arg in args]
    return {"op": f"lab.{op}", "mesh": mesh, "args": args}


def offered(engine, description):
    """The rewrite of each row, or None."""
    return {
        " ".join([*row["inputs"], "->", *row["outputs"]]): row.get("rewrite")
        for row in engine.strategies(description)["strategies"]
    }


def test_each_is_proven_with_its_targets_rule_and_kernel(engine, run):
    names = [f"lab.{schema.partition('(')[0]}.default" for schema, *_ in ADAPTERS]
    result = run("validate", "--rules", "rules.json", "--json", "--all", *names)
    assert [answer["ok"] for answer in result.answers] == [True] * len(ADAPTERS), result.out


def test_rows_follow_the_arguments(engine):
    ids = {"shape": [6], "dtype": "int64"}
    rows = offered(engine, call("embedding", ids, (8, 4)))
    assert (rows["R S(1) -> S(1)"], rows["R S(0) -> P(sum)"]) == (None, "mask_vocabulary")
    assert offered(engine, call("lookup", (8, 4), ids))["S(0) R -> P(sum)"] == "mask_vocabulary"
    assert offered(engine, call("square", (6,))) == {"R -> R": None, "S(0) -> S(0)": None}
    assert "S(1) S(1) S(1) -> S(1)" in offered(engine, call("silu_grad", *[(6, 4)] * 3))
    answer = engine.solve(call("swapped", (6, 4), 1))
    assert answer["output_dtypes"] == ["int64", "float32"]


def test_conditions_come_along(engine):
    assert offered(engine, call("mean", (8,), [0], mesh=[4]))["S(0) -> P(avg)"] is None
    assert offered(engine, call("mean", (6,), [0], mesh=[4]))["S(0) -> P(avg)"] == "weigh_mean"


def test_a_size_that_the_mapping_reads_stays_the_whole_ones(engine):
    rows = offered(engine, call("per_row", (6, 4)))
    assert (rows["S(0) -> S(0)"], rows["S(1) -> S(1)"]) == ("whole_sizes", None)
    claim = {**call("per_row", (6, 4)), "strategy": {"inputs": ["S(0)"], "outputs": ["S(0)"]}}
    assert engine.validate(claim)["ok"] is False
    assert offered(engine, call("layer_norm", (6, 4)))["S(0) -> S(0)"] is None


def test_a_rank_runs_the_adapter_itself(engine):
    split = {"shape": [6, 4], "placements": ["S(0)"]}
    (step,) = engine.solve(call("reshape", split, [24]), rank=1)["local"]["program"]
    assert (step["op"], step["args"]["shape"]) == ("lab.reshape.default", [12])


def test_it_follows_a_new_rule_of_its_target_and_may_have_its_own(load):
    acos = entry_of(*ADAPTERS[0])
    engine = load(acos, {"op": "aten.acos.default", "rule": {"linear_in": ["self"]}})
    assert "P(sum) -> P(sum)" in offered(engine, call("acos", (4,)))
    assert engine.validate(call("acos", (4,)))["ok"] is False
    engine = load({**acos, "rule": {"rows": [{"x": "S(1)", "out": "S(1)"}]}})
    assert list(offered(engine, call("acos", (4, 4)))) == ["R -> R", "S(1) -> S(1)"]
    assert engine.validate(call("acos", (4, 4)))["ok"]


def test_with_a_condition_it_is_its_target_only_where_that_holds(load):
    entry = entry_of("f(Tensor x, bool negate) -> Tensor", "neg(x) if negate")
    with pytest.raises(Error, match="fail the condition"):
        load(entry).solve(call("f", (4,), False))
    engine = load({**entry, "outputs": [{"like": "x"}], "rule": {"pointwise": True}})
    assert offered(engine, call("f", (4,), True))["P(sum) -> P(sum)"] is None
    assert engine.validate(call("f", (4,), True))["ok"]
    assert list(offered(engine, call("f", (4,), False))) == ["R -> R", "S(0) -> S(0)"]
    assert engine.validate(call("f", (4,), False))["ok"] is None


def test_its_kernel_can_be_borrowed(load):
    borrower = {"schema": "lab::f(Tensor x) -> Tensor", "kernel": "lab.square"}
    engine = load(entry_of(*ADAPTERS[1]), {**borrower, "rule": {"pointwise": True}})
    assert engine.validate(call("f", (4,)))["ok"]


@pytest.mark.parametrize(
    ("schema", "same_as", "message"),
    [
        ("f(Tensor x) -> Tensor", "acoss", "did you mean"),
        ("f(Tensor x) -> Tensor", "acos(y)", "no argument 'y'"),
        ("f(Tensor x) -> Tensor", "acos(x, x)", "argument 1 has no place"),
        ("f(Tensor x) -> Tensor", "acos(x, self=x)", "'self' has no place"),
        ("f(Tensor x) -> Tensor", "mm(x)", "'mat2' of mm is missing"),
        ("f(Tensor x) -> Tensor", "acos(x) + 1", "expected the end"),
        ("f(Tensor x) -> Tensor", "mul(-x, 2)", "found the tensor 'x'"),
        ("f(Tensor x) -> Tensor", "max.dim(x, 0)", "pick some"),
        ("f(Tensor x) -> Tensor", "max.dim(x, 0)[2]", "2 results"),
        ("f(Tensor x) -> Tensor", "split(x, 2)[0]", "returns a list"),
        ("f(Tensor x) -> Tensor", "neg_", "marked as written"),
        ("f(Tensor(a!) x) -> Tensor", "neg", "no result is stored there"),
        ("f(Tensor[] x) -> Tensor[]", "_foreach_neg", "form over lists"),
        ("aten::relu(Tensor x) -> Tensor", "neg", "cannot replace"),
    ],
)
def test_a_mistake_is_named_at_load(load, schema, same_as, message):
    with pytest.raises(Error, match=message):
        load({"schema": schema, "same_as": same_as})


def test_a_long_chain_is_refused(load):
    links = [entry_of(f"f{i + 1}(Tensor x) -> Tensor", f"f{i}") for i in range(8)]
    first = entry_of("f0(Tensor x) -> Tensor", "neg")
    assert load(first, *links[:7]).validate(call("f7", (4,)))["ok"]
    with pytest.raises(Error, match="limit of 8"):
        load(first, *links)
