"""A rule makes a count local and takes a dim from an argument, in a file and in Python."""

import json

import numpy as np
import pytest
from conftest import ROOT

import shardwise

SCHEMA = "acme::centre(Tensor x, int head_num, str layout) -> (Tensor, int)"
OUTPUTS = [{"like": "x"}, None]
ROW = {"x": "S(layout.index('H'))", "result[0]": "S(layout.index('H'))", "if": {"nonempty": "x"}}


def centre(x, head_num, layout):
    """Takes each head's mean from its features, and also returns a number."""
    heads = np.split(x, head_num, layout.index("H"))
    means = [head.mean(layout.index("H"), keepdims=True) for head in heads]
    return np.concatenate(np.subtract(heads, means), layout.index("H")), x.size


def call(shape, placements, head_num, layout, mesh):
    x = {"shape": shape, "placements": placements}
    return {"op": "centre", "mesh": mesh, "args": [x, head_num, layout]}


def from_file(tmp_path, row, **rule):
    entry = {"schema": SCHEMA, "outputs": OUTPUTS, "rule": {"rows": [row], **rule}}
    (tmp_path / "rules.json").write_text(json.dumps({"ops": [entry]}))
    engine = shardwise.Engine()
    engine.load_rules(tmp_path / "rules.json")
    return engine


def in_python(finish=lambda row: row.local("head_num", "x")):
    engine = shardwise.Engine()

    @engine.rule(SCHEMA, outputs=OUTPUTS)
    def rule(call, s):
        finish(s.row().shard(call["layout"].index("H"), "x", "result[0]").nonempty("x"))

    return engine


@pytest.fixture(params=["file", "python"])
def engine(request, tmp_path):
    if request.param == "python":
        return in_python()
    return from_file(tmp_path, ROW | {"local": {"head_num": "x"}})


@pytest.mark.parametrize(
    ("description", "counts"),
    [
        (call([3, 8], ["S(1)"], 4, "SH", [2]), [2, 2]),
        (call([8, 2, 3], ["S(0)", "S(0)"], 4, "HBS", [2, 2]), [1, 1, 1, 1]),
        (call([2, 16], ["S(1/2)"], 8, "SH", [2]), [4, 4]),
        (call([2, 5], ["S(1)"], 5, "SH", [3]), [2, 2, 1]),
        # Half of the features would part a head, so they are gathered.
        (call([2, 6], ["S(1)"], 3, "SH", [2]), [3, 3]),
    ],
)
def test_each_rank_passes_its_share_and_the_rule_is_proven(engine, description, counts):
    programs = [engine.solve(description, rank=r)["local"]["program"] for r in range(len(counts))]
    assert [program[-1]["args"]["head_num"] for program in programs] == counts
    assert engine.validate(description, kernel=centre)["ok"] is True


def test_the_rule_is_refuted_without_it():
    description = call([3, 16], ["S(1)"], 4, "SH", [2])
    assert in_python(lambda row: row).validate(description, kernel=centre)["ok"] is False


def test_the_example_is_proven(run):
    result = run(
        "validate", "--json", "--rules", ROOT / "examples/rules.json", "--all", "self_attention"
    )
    assert result.answer["ok"] is True


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"local": {"layout": "x"}}, "only an integer can be made local, but 'layout' is str"),
        ({"local": {"heads": "x"}}, "has no argument 'heads'"),
        ({"local": "head_num"}, "expected an object such as"),
        ({"x": "R", "if": {}, "local": {"head_num": "x"}}, "the row does not split 'x'"),
        ({"local": {"head_num": "x"}, "with_rewrite": "same"}, "a row has one rewrite"),
    ],
)
def test_mistakes_are_refused_at_load(tmp_path, more, message):
    with pytest.raises(shardwise.Error, match=message):
        from_file(tmp_path, ROW | more, rewrites={"same": ["return run_itself()"]})


def test_a_letter_that_the_layout_lacks_is_an_error(tmp_path):
    with pytest.raises(shardwise.Error, match=r"index of .*H.*, which is not in .*SD"):
        from_file(tmp_path, ROW).strategies(call([2, 4], ["R"], 2, "SD", [2]))
