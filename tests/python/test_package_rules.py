"""Rules and kernels written in Python."""

import math

import numpy as np
import pytest
import torch

import shardwise
from shardwise import Error, TensorSpec

UNARY = "f(Tensor x) -> Tensor"
BINARY = "f(Tensor a, Tensor b) -> Tensor"


@pytest.fixture
def engine():
    return shardwise.Engine()


def call(*args, op="f", mesh=(2,), **keys):
    """A tuple stands for a float tensor of that shape."""
    args = [{"shape": arg} if isinstance(arg, tuple) else arg for arg in args]
    return {"op": op, "mesh": mesh, "args": args, **keys}


def rows(strategies):
    return {" ".join(map(str, [*s["inputs"], "->", *s["outputs"]])) for s in strategies}


def offered(engine, description):
    return rows(engine.strategies(description)["strategies"])


def no_rows(call, s):
    pass


@pytest.mark.parametrize(
    "kernel",
    [
        np.matmul,
        torch.matmul,
        torch.ops.aten.mm,
        torch.ops.aten.mm.default,
        lambda a, b: np.einsum("mk,kn->mn", a, b),
        lambda a, b: torch.einsum("mk,kn->mn", a, b),
        lambda a, b: a.mm(b),
        "mm",
    ],
)
def test_any_callable_is_a_kernel(engine, kernel):
    engine.rule(BINARY, kernel=kernel)(lambda call, s: s.factors("mk,kn->mn"))
    assert engine.validate(call((5, 4), (4, 3), mesh=[2, 3]))["ok"]
    found = engine.discover(call((5, 4), (4, 3)))
    assert found["unsound"] == []
    assert {"P(sum) R -> P(sum)", "R P(sum) -> P(sum)"} <= rows(found["missing"])


@pytest.mark.parametrize(
    ("rule", "kernel", "expected"),
    [
        (lambda s: s.pointwise(), np.maximum, {"S(0) S(0) -> S(0)"}),
        (lambda s: s.linear_in("a", "b"), np.subtract, {"P(sum) P(sum) -> P(sum)"}),
        (lambda s: s.linear_in_each("a", "b"), np.multiply, {"R P(sum) -> P(sum)"}),
        (lambda s: s.affine_in("a"), np.add, {"P(avg) R -> P(avg)"}),
        (lambda s: s.selects("a", "b"), np.append, {"P(max) P(max) -> P(max)"}),
        (lambda s: s.increasing_in("a", "b"), np.add, {"R P(max) -> P(max)"}),
        (lambda s: s.decreasing_in("b"), np.subtract, {"R P(max) -> P(min)"}),
        (
            lambda s: s.factors("n,->", addends=["b"]),
            lambda a, b: a.sum() + b,
            {"S(0) P(sum) -> P(sum)"},
        ),
        (
            lambda s: s.row().shard(-1, "a", "b").partial("sum", "result"),
            np.dot,
            {"S(0) S(0) -> P(sum)"},
        ),
    ],
)
def test_each_word_of_the_builder_gives_right_rows(engine, rule, kernel, expected):
    engine.rule(BINARY, kernel=kernel)(lambda call, s: rule(s))
    description = call((6,), () if "S(0) P(sum) -> P(sum)" in expected else (6,))
    assert expected <= offered(engine, description)
    assert engine.validate(description)["ok"]


@pytest.mark.parametrize(
    ("kernel", "reduce", "condition", "fits", "misfits"),
    [(np.mean, "avg", "even", 8, 7), (np.max, "max", "nonempty", 7, 6)],
)
def test_conditions(engine, kernel, reduce, condition, fits, misfits):
    @engine.rule(UNARY, kernel=kernel)
    def rule(call, s):
        getattr(s.row().shard(0, "x").partial(reduce, "result"), condition)("x")

    assert offered(engine, call((fits,), mesh=[4])) == {"R -> R", f"S(0) -> P({reduce})"}
    assert offered(engine, call((misfits,), mesh=[4])) == {"R -> R"}


def test_a_rule_reads_its_call(engine):
    heard = []
    schema = 'f(Tensor x, Tensor?[] ys, int[] dims=[0, 1], *, float t=0.5, str s="a, b") -> Tensor'
    engine.rule(schema, outputs=[{"like": "x"}])(lambda call, s: heard.append(call))
    engine.solve(call((2, 3), [None, {"shape": [1], "dtype": "int8"}], kwargs={"t": math.inf}))
    assert heard[0].args == {
        "x": TensorSpec((2, 3), "float32"),
        "ys": [None, TensorSpec((1,), "int8")],
        "dims": [0, 1],
        "t": math.inf,
        "s": "a, b",
    }
    assert heard[0].outputs == (heard[0]["x"],)


@pytest.mark.parametrize(
    "source",
    [
        {},
        {"outputs": [{"shape": ["a.shape[0]", "b.shape[1]"]}]},
        {"outputs": lambda call: [TensorSpec((call["a"].shape[0], call["b"].shape[1]), "bf16")]},
        {"kernel": np.matmul},
        {"kernel": "mm"},
    ],
)
@pytest.mark.parametrize("size", [4, 2**20])
def test_sources_of_result_shapes(engine, source, size):
    engine.rule(BINARY, **source)(lambda call, s: s.factors("mk,kn->mn"))
    a, b = ({"shape": shape, "dtype": "bfloat16"} for shape in ([size, size], [size, 3]))
    answer = engine.solve(call(a, b))
    assert (answer["output_shapes"], answer["output_dtypes"]) == ([[size, 3]], ["bfloat16"])


def test_a_large_call_without_factors_is_never_allocated(engine):
    huge = call((2**20, 2**20))
    engine.rule(UNARY, kernel=lambda x: torch.argmax(x, 1))(no_rows)
    assert engine.solve(huge)["output_dtypes"] == ["int64"]
    engine.rule(UNARY, kernel=np.sort)(no_rows)
    with pytest.raises(Error, match="without 'outputs'"):
        engine.solve(huge)


def test_an_undefined_result(engine):
    schema = "f(Tensor x, Tensor? w=None) -> (Tensor y, Tensor dw)"

    @engine.rule(schema, kernel=lambda x, w: (-x, None if w is None else x.sum(0) * w))
    def rule(call, s):
        s.row().shard(0, "x", "y").partial("sum", "dw")

    assert "S(0) None -> S(0) None" in offered(engine, call((4, 3)))
    assert "S(0) R -> S(0) P(sum)" in offered(engine, call((4, 3), (3,)))
    assert engine.validate(call((4, 3)))["ok"]
    assert engine.validate(call((4, 3), (3,)))["ok"]


def add_in_place(x, y):
    x += y


@pytest.mark.parametrize("result", ["()", "Tensor(a!)"])
@pytest.mark.parametrize("kernel", [add_in_place, torch.Tensor.add_])
def test_a_kernel_that_writes_in_place(result, kernel):
    schema = f"f(Tensor(a!) x, Tensor y) -> {result}"
    found = rows(shardwise.discover(call((4,), (4,), schema=schema), kernel=kernel)["valid"])
    inputs = {row.partition(" ->")[0] for row in found}
    assert {"S(0) S(0)", "P(sum) P(sum)"} <= inputs
    assert "P(sum) R" not in inputs


def test_a_write_that_the_schema_hides_is_refuted():
    description = call((4,), schema=UNARY)
    answer = shardwise.validate(description, kernel=lambda x: x.mul_(2))
    assert answer["ok"] is False


def test_a_kernel_for_one_call_leaves_the_ops_own(engine):
    description = call((4,), (4,), op="add")
    assert engine.validate(description, kernel=lambda a, b: a + b)["ok"]
    assert engine.validate(description, kernel=np.multiply)["ok"] is False
    assert engine.validate(description)["ok"]
    scaled = {**description, "kwargs": {"alpha": 2}}
    assert engine.validate(scaled, kernel=torch.add)["ok"]
    assert "alpha" in engine.validate(scaled, kernel=lambda a, b: a + b)["reason"]


def test_derived_forms_run_the_ops_kernel(engine):
    engine.rule("add", kernel=lambda a, b: a + b)(lambda call, s: s.pointwise())
    assert engine.validate(call((4,), (4,), op="add_"))["ok"]
    assert engine.validate(call((4,), (4,), op="add.out", kwargs={"out": {"shape": [4]}}))["ok"]


def test_floats_run_as_float64():
    heard = set()

    def kernel(x: torch.Tensor, index, dtype):
        heard.add((x.dtype, index.dtype, dtype))
        return x.to(dtype)

    schema = "f(Tensor x, Tensor index, ScalarType dtype) -> Tensor"
    x, index = {"shape": [4], "dtype": "bfloat16"}, {"shape": [2], "dtype": "int32"}
    assert shardwise.validate(call(x, index, "float16", schema=schema), kernel=kernel)["ok"]
    assert heard == {(torch.float64, torch.int32, torch.float64)}


def test_ranges_and_the_size_argument(engine):
    @engine.rule(
        "f(Tensor x, Tensor index, int[] size) -> Tensor",
        kernel=lambda x, index, size: np.broadcast_to(x[index], size),
        ranges={"index": [0, "x.shape[0]"]},
        size_argument="size",
        aliases=["acme.f.default"],
    )
    def rule(call, s):
        s.row().shard(0, "result")

    description = call((3,), {"shape": [5], "dtype": "int64"}, [4, 5], op="acme.f.default")
    answer = engine.validate(description)
    assert answer["ok"]
    assert answer["checked"] > 2


def test_an_overload_of_torch_brings_its_schema_and_kernel(engine):
    @torch.library.custom_op("test_package::scale", mutates_args=())
    def scale(x: torch.Tensor, *, by: float = 2.0) -> torch.Tensor:
        return x * by

    op = torch.ops.test_package.scale.default
    engine.rule(op)(lambda call, s: s.pointwise().increasing_in("x"))
    assert engine.validate(call((4,), op=op))["ok"]
    assert engine.validate(call((4,), op=op, kwargs={"by": -1}))["ok"] is False


def raises_on_a_piece(x):
    return x.reshape(6)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (raises_on_a_piece, "cannot reshape"),
        (lambda x: np.zeros(6), "expected float32[3], found float64[6]"),
        (lambda x: x if x.size == 6 else None, "found None"),
        (lambda x: x if x.size == 6 else (x, x), "results number 2"),
        (lambda x: x if x.size == 6 else "text", "found <U4"),
    ],
)
def test_a_kernel_that_fails_on_a_piece_refutes_the_strategy(kernel, message):
    description = call((6,), schema=UNARY, outputs=[{"shape": [6]}])
    claim = {"inputs": [["S(0)"]], "outputs": [["S(0)"]]}
    answer = shardwise.validate({**description, "strategy": claim}, kernel=kernel)
    assert answer["ok"] is False
    assert message in answer["failures"][0]["message"]
    assert "S(0) -> S(0)" not in rows(shardwise.discover(description, kernel=kernel)["valid"])


def test_a_kernel_that_never_runs_proves_nothing():
    description = call((6,), schema=UNARY, outputs=[{"shape": [6]}])
    answer = shardwise.validate(description, kernel=lambda x: 1 / 0)
    assert answer["ok"] is None
    assert "ZeroDivisionError" in answer["reason"]


def test_an_interruption_is_passed_on(engine, mm):
    def kernel(a, b):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        engine.discover(mm, kernel=kernel)
    assert engine.validate(mm, kernel=np.matmul)["ok"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda call, s: s.linear_in("slef"), "did you mean 'self'"),
        (lambda call, s: s.factors("mk->m"), "2 words"),
        (lambda call, s: s.row().shard(0, "self").partial("sum", "self"), "both S"),
        (lambda call, s: s.row().shard(0, ["self"]), "an operand's name"),
        (lambda call, s: call["nothing"], "KeyError"),
    ],
)
def test_a_faulty_rule_raises_error(engine, mm, rule, message):
    engine.rule("mm")(rule)
    with pytest.raises(Error, match=message):
        engine.solve(mm)


def test_a_rule_may_ask_its_engine_and_not_change_it(engine, mm):
    engine.rule("mm")(lambda call, s: engine.ops())
    assert offered(engine, mm) == {"R R -> R"}
    engine.rule("mm")(lambda call, s: engine.rule("mm")(no_rows))
    with pytest.raises(Error, match="cannot add ops"):
        engine.solve(mm)


@pytest.mark.parametrize(
    ("op", "keys", "message"),
    [
        ("nothing", {}, "unknown op"),
        ("f(Tensr x) -> Tensor", {}, "did you mean 'Tensor'"),
        ("mm", {"outputs": []}, "keeps its shape inference"),
        (UNARY, {"kernel": 3}, "expected a callable"),
        (UNARY, {"ranges": {"y": [0, 1]}}, "no argument 'y'"),
        (no_rows, {}, "expected an op's name"),
    ],
)
def test_a_faulty_definition_raises_error(engine, op, keys, message):
    with pytest.raises(Error, match=message):
        engine.rule(op, **keys)(no_rows)


def mask_vocabulary(call, p):
    table, ids = p.arg("weight"), p.arg("indices")
    held = p.piece_of("weight")
    if held.shape[0] == 0:
        return p.run("new_zeros", table, p.piece_of("result").shape)
    shifted = p.run("sub.Scalar", ids, held.offsets[0])
    nearest = p.run(torch.ops.aten.clamp.default, shifted, np.int64(0), held.shape[0] - 1)
    is_foreign = p.run("unsqueeze", p.run("ne.Tensor", shifted, nearest), -1)
    return p.run("masked_fill.Scalar", p.run_itself(indices=nearest)[0], is_foreign, 0)


def test_a_rewrite_gives_the_programs_of_the_built_in_one(engine):
    @engine.rule("aten.embedding.default")
    def rule(call, s):
        s.row().shard(0, "weight").partial("sum", "result").with_rewrite(mask_vocabulary)

    table = {"shape": [5, 64], "placements": ["S(0)"]}
    description = call(table, {"shape": [3], "dtype": "int64"}, op="embedding", mesh=[4])
    assert engine.validate(description)["ok"]
    for rank in range(4):
        assert engine.solve(description, rank=rank) == shardwise.solve(description, rank=rank)


def test_a_rewrite_takes_lists_and_any_float(engine):
    def fill(call, p):
        joined = p.run("cat", p.arg("tensors"), 1)
        return p.run("clamp", joined, -math.inf, math.inf)

    engine.rule("cat")(lambda call, s: s.row().shard(0, "tensors", "result").with_rewrite(fill))
    description = call([{"shape": [5, 2]}, {"shape": [5, 3]}], 1, op="cat")
    assert engine.strategies(description)["strategies"][1]["rewrite"] == "fill"
    assert engine.validate(description)["ok"]


def forgets(call, p):
    p.run_itself()


def branches(call, p):
    return p.arg("x") if p.arg("x").shape[0] == 0 else p.run_itself()


def misspells(call, p):
    return p.piece_of("y")


@pytest.mark.parametrize(
    ("rewrites", "message"),
    [
        ([forgets], "must return"),
        ([branches], "no values yet"),
        ([misspells], "no operand is named 'y'"),
        ([lambda call, p: p.run_itself()], "a function with a name"),
        ([forgets, branches], "a row has one rewrite"),
    ],
)
def test_a_mistake_in_a_rewrite(engine, rewrites, message):
    @engine.rule(UNARY, kernel="neg")
    def rule(call, s):
        row = s.row().shard(0, "x", "result")
        for rewrite in rewrites:
            row.with_rewrite(rewrite)

    with pytest.raises(Error, match=message):
        engine.solve(call({"shape": [4], "placements": ["S(0)"]}), rank=0)


def test_two_rewrites_cannot_share_a_name(engine):
    @engine.rule(UNARY, kernel="neg")
    def rule(call, s):
        for dim in range(2):

            def same(call, p):
                return p.run_itself()

            s.row().shard(dim, "x", "result").with_rewrite(same)

    with pytest.raises(Error, match="two rewrites are named 'same'"):
        engine.solve(call((4, 4)))
