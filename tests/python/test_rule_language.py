"""Holds C++, rule files and Python to one rule language.

The C++ classes define it. tests/rulefile/language_test.cc holds a rule in C++ that says every word
to the same rule in a file, and this holds the same rule in Python to that file.
"""

import inspect
import itertools
import json
import re

import pytest
from conftest import ROOT

import shardwise
from shardwise import Error

EVERY_WORD = ROOT / "tests/rulefile/every_word.json"
ENTRY = json.loads(EVERY_WORD.read_text())["ops"][0]
DEFINITIONS = json.loads((ROOT / "schemas/rules.json").read_text())["$defs"]

# Not words: what the engine itself calls, and the names of an earlier release.
NOT_WORDS = {"SetSlot", "Finish", "Rewriting", "AlwaysRewriting", "features"}
# A file spells these as a key's value, or as a statement.
FILE_SYNTAX = {
    "Strategies": {"row"},
    "RowBuilder": {"set", "shard", "partial"},
    "LocalProgram": {"return"},
    "Collectives": {"fail"},
}
# A file needs these for what C++ and Python have in themselves: parameters, control flow, functions
# and the call.
FILE_GLUE = {"addends", "rows", "if", "for", "when", "then", "rewrites", "wholeshape"}
HEADERS = {
    "Strategies": "strategies.h",
    "RowBuilder": "strategies.h",
    "LocalProgram": "program.h",
    "Collectives": "collectives.h",
}
PYTHON = {
    "Strategies": shardwise.Strategies,
    "RowBuilder": shardwise.Row,
    "LocalProgram": shardwise.LocalProgram,
    "Collectives": shardwise.Collectives,
}


def spelled_alike(names):
    return {name.replace("_", "").lower() for name in names}


def cpp_words(name):
    header = re.sub(r"//.*", "", (ROOT / "engine/op" / HEADERS[name]).read_text())
    public = re.search(rf"class {name} {{\n public:(.*?)\n private:", header, re.DOTALL)[1]
    return set(re.findall(r"^  \S[^(\n]*[ &*](\w+)\(", public, re.MULTILINE)) - NOT_WORDS


def python_words(name):
    return {word for word in vars(PYTHON[name]) if not word.startswith("_")}


def schema_words(name):
    if name == "Strategies":
        return set(DEFINITIONS["rule"]["properties"])
    row = DEFINITIONS["row"]["properties"]
    return {*row, *row["if"]["properties"]}


def file_words(name):
    """What the reader's own tables hold."""
    source = "".join(path.read_text() for path in (ROOT / "engine/rulefile").glob("*.cc"))
    tables = {
        "Strategies": "kOtherKeys",
        "RowBuilder": "kRowKeys|kConditionKeys",
        "LocalProgram": "kProgramWords",
        "Collectives": "kCollectiveKeys",
    }
    lists = re.findall(rf"(?:{tables[name]}) = {{(.*?)}};", source, re.DOTALL)
    if name == "Strategies":
        lists += re.findall(r'{("\w+"),\s+(?:true|false),', source)
    return set(re.findall(r'"(\w+)"', "".join(lists)))


@pytest.mark.parametrize("name", HEADERS)
def test_the_three_have_the_same_words(name):
    words = spelled_alike(cpp_words(name))
    assert len(words) >= (5 if name == "Collectives" else 10)
    assert spelled_alike(python_words(name)) == words - {"return"}
    assert spelled_alike(file_words(name)) - FILE_GLUE == words - FILE_SYNTAX[name]
    if name in ("Strategies", "RowBuilder"):
        assert schema_words(name) == file_words(name)


@pytest.mark.parametrize("name", HEADERS)
def test_each_word_is_in_the_manual_and_in_the_rule_that_is_compared(name):
    cpp = (ROOT / "tests/rulefile/language_test.cc").read_text()
    python = "".join(map(inspect.getsource, [every_word, shift, state_send, send]))
    file = json.dumps(ENTRY["rule"])
    manual = (ROOT / "docs/rule-files.md").read_text()
    assert [word for word in cpp_words(name) if f".{word}(" not in cpp] == []
    assert [word for word in python_words(name) if not re.search(rf"\.{word}\b", python)] == []
    assert [word for word in file_words(name) if not re.search(rf'\b{word}["(]', file)] == []
    assert [word for word in file_words(name) if f"`{word}" not in manual] == []


def shift(call, p):
    if p.mesh[0] == 5:
        p.fail("five ranks are too many")
    dim = call["dim"]
    moved = p.run("add.Scalar", p.arg("x"), p.piece_of("x").offsets[dim])
    for placement, place in zip(p.layout_of("x"), p.coordinate, strict=True):
        if placement != "R":
            moved = p.run("mul.Scalar", moved, place)
    first, second = p.run_itself(x=moved, scale=p.piece_count("x", dim) / call["x"].shape[dim])
    second = p.run("new_zeros", second, p.piece_of("second").shape, dtype=moved.dtype)
    return first, p.run_all("sort", second)[0]


def state_send(call, c):
    c.all_reduce("x", along=0).all_reduce_pairs("x", along=[-2])
    c.fetch("x", "second", {"dim": 0, "offset": -1})
    c.all_gather("x", along=[0], dtype="float64", count=2)


@shardwise.rewrite(state_send, composes=True)
def send(call, p):
    sums = p.all_reduce(p.run("sum.dim_IntList", p.arg("x"), [0], True), "sum")
    best, _ = p.all_reduce_pairs(sums, p.run("argmax", sums, 0, True), "max")
    both = p.run("_to_copy", p.run("cat", [best, sums]), dtype="float64")
    moved = p.run("add.Scalar", p.fetch(1), p.piece_index("x", 0))
    return p.run(
        "new_zeros", p.all_gather(both, 0), p.piece_of("first").shape, dtype=sums.dtype
    ), moved


def every_word(call, s):
    x, dim, scale = call["x"], call["dim"], call["scale"]
    for d in range(x.ndim):
        if d != dim % x.ndim:
            row = s.row().partial("max", "second").shard_broadcast(d, x.shape, "x", "y", "first")
            row.aligned("x", x.shape[d] // 2)
    s.row().shard(dim, "x", "result").even("x").else_rewrite(shift)
    s.row().shard(dim, "x", "first").at_least("x", 2).with_rewrite(shift)
    for i in range(len(call["more"])):
        s.row().set("S(0)", f"more[{i}]").nonempty(f"more[{i}]")
    s.row().shard(1, "x").shard(0, "second").local("count", "x")
    s.row().shard(0, "x", "second").with_rewrite(send).also_strided()
    s.also_partial("second", "min")
    if scale > 9:
        s.fail("the scale is too large")
    s.factors("aB,__,_,_->aB,aB", addends=["bias"]).pointwise().reshapes("x").ignores_values_of(
        "bias"
    )
    s.linear_in("x", "bias", results="first").linear_in_each("y", "more")
    s.affine_in("y", results="second").selects("x", "y").selects_or(scale, "x", results="second")
    s.increasing_in("y", results="first").decreasing_in("bias")
    s.monotone_in("x", scale, results="first")


@pytest.fixture(scope="module")
def engines():
    from_file, in_python = shardwise.Engine(), shardwise.Engine()
    from_file.load_rules(EVERY_WORD)
    in_python.rule(ENTRY["schema"], outputs=ENTRY["outputs"])(every_word)
    return from_file, in_python


def describe(mesh, placements, dim, scale, dtype="float32"):
    x = {"shape": [14, 9], "dtype": dtype, "placements": placements}
    others = [{"shape": [1, 9], "dtype": dtype}, [{"shape": [6]}, {"shape": [4]}]]
    bias = {"shape": [9], "dtype": dtype} if scale > 0 else None
    return {"op": "every_word", "mesh": mesh, "args": [x, *others, dim, scale, bias]}


def solved(engine, call, rank):
    try:
        return engine.solve(call, rank=rank)
    except Error as error:  # The rule is not right, so some rows' pieces do not fit the op.
        return {"error": str(error)}


@pytest.mark.parametrize(
    ("dim", "scale", "dtype"), [(0, 2.0, "float32"), (-1, -0.5, "float32"), (1, 0.0, "int64")]
)
def test_python_gives_the_strategies_and_programs_of_the_file(engines, dim, scale, dtype):
    programs = 0
    for mesh in ([2], [4], [3, 2]):
        for placements in itertools.product(["R", "S(0)", "S(1)"], repeat=len(mesh)):
            call = describe(mesh, placements, dim, scale, dtype)
            theirs, ours = (engine.strategies(call) for engine in engines)
            assert ours == theirs
            for rank in range(mesh[0]):
                theirs, ours = (solved(engine, call, rank) for engine in engines)
                assert ours == theirs
                programs += "rewrite" in ours
    assert programs >= 4


def test_python_sends_what_the_file_sends(engines):
    call = {**describe([2], ["S(0)"], 1, 1.0), "to": [["R"], ["S(0)"]], "features": "all"}
    call["args"][0]["shape"] = [1400, 9]
    theirs, ours = (engine.solve(call, rank=1, objective="bytes") for engine in engines)
    assert ours == theirs
    assert ours["rewrite"] == "send"
    kinds = [step["collective"] for step in ours["collectives"]]
    # Pairs travel as two all_reduces: of the values, and then of the indices.
    assert kinds == ["all_reduce"] * 3 + ["exchange", "all_gather"]


def test_both_fail_alike(engines):
    for engine in engines:
        with pytest.raises(Error, match="the scale is too large"):
            engine.strategies(describe([2], ["R"], 0, 10.0))
        call = describe([5], ["S(0)"], 0, 1.0)
        with pytest.raises(Error, match=r"rewrite shift: .*five ranks are too many"):
            engine.solve({**call, "to": [["S(0)"], ["R"]]}, rank=0)
