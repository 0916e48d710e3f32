"""Paddle's signatures, its placements and meshes, and answers in its notation."""

import json
import re

import pytest
from conftest import ROOT

import shardwise
from shardwise import Error

LISTED = dict(
    line.split("\t")
    for line in (ROOT / "testdata/coverage/paddle_ops.txt").read_text().splitlines()
)


def normalised(schema):
    """Without spaces, a namespace, or brackets around a lone result."""
    arguments, _, results = schema.removeprefix("paddle::").replace(" ", "").partition("->")
    return arguments, re.sub(r"^\((.*)\)$", r"\1", results)


def test_every_listed_signature_is_an_op():
    signed = {name: schema for name, schema in LISTED.items() if schema}
    ours = {op["name"]: op["schema"] for op in shardwise.ops()}
    assert len(signed) == 257
    found = {name: normalised(ours.get(f"paddle.{name}.default", "")) for name in signed}
    assert found == {name: normalised(schema) for name, schema in signed.items()}


def test_the_docs_name_each_op_that_is_left():
    page = (ROOT / "docs/paddle.md").read_text()
    assert [name for name, schema in LISTED.items() if not schema and f"`{name}`" not in page] == []


def test_no_short_name_is_paddles():
    with pytest.raises(Error, match="unknown op"):
        shardwise.ops("one_hot")


def test_an_adapter_is_proven_at_real_size():
    call = {"op": "paddle.relu", "mesh": [2, 4], "args": [{"shape": [8, 4096, 4096]}]}
    assert shardwise.validate(call)["ok"]


# ---- Stand-ins for Paddle's classes, with the methods that those have.


class OldShard:
    def __init__(self, dim):
        self.dim = dim

    def get_dim(self):
        return self.dim


class Shard(OldShard):
    def __init__(self, dim, shard_order=0, split_factor=1):
        super().__init__(dim)
        self.order, self.factor = shard_order, split_factor

    def get_co_shard_order(self):
        return self.order

    def get_split_factor(self):
        return self.factor


class Replicate:
    pass


class Partial:
    def __str__(self):
        return "Partial(reduce_type=MAX)"


class ProcessMesh:
    shape = (2, 2)
    process_ids = (5, 4, 0, 1)
    dim_names = ("dp", "mp")


def clone(mesh=(2, 2), **keys):
    return {"op": "paddle.assign", "mesh": mesh, "args": [{"shape": [8, 4], **keys}]}


@pytest.mark.parametrize(
    ("placements", "expected"),
    [
        ([Shard(0, shard_order=1), Shard(0, shard_order=0)], ["S(0)[1]", "S(0)[0]"]),
        ([Shard(0), Shard(0, shard_order=1)], ["S(0)", "S(0)"]),
        ([Shard(0, split_factor=2), Replicate()], ["S(0/2)", "R"]),
        ([OldShard(1), Partial()], ["S(1)", "P(max)"]),
        ("[Shard(dim=0, shard_order=7), Shard(dim=0, shard_order=3)]", ["S(0)[1]", "S(0)[0]"]),
        (["Shard(1, shard_order=1)", "Shard(dim=0, split_factor=2)"], ["S(1)", "S(0/2)"]),
    ],
)
def test_placements_are_read(placements, expected):
    assert shardwise.solve(clone(placements=placements))["inputs"] == [expected]


@pytest.mark.parametrize(("orders", "rows"), [((0, 1), [0, 2, 4, 6]), ((1, 0), [0, 4, 2, 6])])
def test_the_lowest_order_cuts_first(orders, rows):
    call = clone(placements=[f"Shard(dim=0, shard_order={order})" for order in orders])
    pieces = [shardwise.solve(call, rank=rank)["local"]["inputs"][0] for rank in range(4)]
    assert [piece["offsets"][0] for piece in pieces] == rows


@pytest.mark.parametrize(
    "mesh",
    [
        ProcessMesh(),
        {"shape": [2, 2], "process_ids": [5, 4, 0, 1], "dim_names": ["dp", "mp"]},
        "ProcessMesh([[5, 4], [0, 1]], dim_names=['dp', 'mp'])",
        "dist.ProcessMesh(mesh=[[5, 4], [0, 1]], dim_names=['dp', 'mp'])",
        "ProcessMesh(shape=[2, 2], process_ids=[5, 4, 0, 1], dim_names=['dp', 'mp'])",
        "{shape: [2,2], process_ids: [5,4,0,1], dim_names: [dp,mp]}",
        "shape [2, 2], process_ids [5, 4, 0, 1], dim_nams ['dp', 'mp']",
    ],
)
def test_a_rank_is_where_process_ids_has_it(mesh):
    local = shardwise.solve(clone(mesh, dims_mapping=["mp", "dp"]), rank=4)["local"]
    assert (local["coordinate"], local["inputs"][0]["offsets"]) == ([0, 1], [4, 0])


def test_a_process_mesh_names_its_own_axes():
    call = clone("ProcessMesh([[0, 1], [2, 3]])", dims_mapping=["d1", -1])
    assert shardwise.solve(call)["inputs"] == [["R", "S(0)"]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (clone(placements=["Shard(0, shard_order=1)"] * 2), "two axes have shard_order 1"),
        (clone(placements=["Shard(0, shard_order=-1)", "R"]), "a shard_order from 0"),
        (clone(placements=[Shard(0, shard_order=1, split_factor=2), "R"]), "no split_factor"),
        (clone({"shape": [2], "ranks": [0, 1], "process_ids": [0, 1]}), "not both"),
        (clone("ProcessMesh([[0, 1], [2]])"), "a list of 2 entries"),
        (clone("ProcessMesh([0, 1], names=['x'])"), "has no 'names'"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(Error, match=message):
        shardwise.solve(call)


@pytest.mark.parametrize(
    "layout",
    [
        {"dims_mapping": [-1, 1], "partial": [0]},
        {"dims_mapping": [[1, 0], []], "partial": []},
        {"dims_mapping": [0, -1], "partial": {"1": "max"}},
        {"dims_mapping": [1, -1], "partial": [], "split_factor": {"1": 2}},
    ],
)
def test_an_answer_is_written_as_the_question_was(layout):
    answer = shardwise.solve(clone(**layout), notation="paddle")
    assert (answer["inputs"], answer["outputs"]) == ([layout], [layout])


def test_each_ability_answers_in_it(run):
    split, whole = ({"dims_mapping": [axis, -1], "partial": []} for axis in (0, -1))
    call = {**clone([2], placements=["S(0)"]), "to": [["R"]]}
    rows = shardwise.strategies(call, notation="paddle")["strategies"]
    assert {"inputs": [split], "outputs": [split]} in rows
    reshard = {"mesh": [2], "tensor": call["args"][0], "to": ["R"]}
    (step,) = shardwise.reshard(reshard, notation="paddle")["steps"]
    assert (step["from"], step["to"]) == (split, whole)
    why = shardwise.explain(call, notation="paddle")
    assert (why["outputs"], why["reshards"][0]["steps"][0]["to"]) == ([whole], whole)
    assert "[0, -1]" in why.text
    assert "S(0)" not in why.text
    assert run("solve", "--json", "--notation", "paddle", "-", stdin=call).answer["outputs"] == [
        whole
    ]
    graph = json.loads((ROOT / "examples/mlp_graph.json").read_text())
    plan = shardwise.plan(graph, notation="paddle")
    for tensor in graph["inputs"]:
        assert len(plan["inputs"][tensor["name"]]["dims_mapping"]) == len(tensor["shape"])
    assert "needs --json" in run("plan", "--notation", "paddle", "-", stdin=graph).err
    with pytest.raises(Error, match="did you mean 'paddle'"):
        shardwise.solve(call, notation="padle")


def test_a_tensor_that_is_reshaped_in_place_has_its_new_dims():
    x = {"shape": [2, 2, 6], "dims_mapping": [-1, -1, 0]}
    call = {"op": "paddle.reshape_", "mesh": [3], "args": [x, [4, 6]]}
    answer = shardwise.solve(call, notation="paddle")
    assert answer["mutated"] == {"x": {"dims_mapping": [-1, 0], "partial": []}}


@pytest.mark.parametrize(
    ("before", "shape", "after"),
    [
        ([0, 4], [0, -1], [0, 4]),
        ([0, 4, 2], [0, -1], [0, 8]),
        ([4, 0], [0, 4], [0, 4]),
        ([3, 0], [0, -1], [3, 0]),
        ([3, 2, 0], [10, 0], [10, 0]),
        ([0], [2, 0, 3], [2, 0, 3]),
        ([0, 4], [-1, 2], [0, 2]),
    ],
)
def test_an_empty_tensor_is_reshaped(before, shape, after):
    call = {
        "op": "reshape_",
        "mesh": [3],
        "args": [{"shape": before, "placements": ["S(0)"]}, shape],
    }
    answer = shardwise.solve(call)
    assert (answer["output_shapes"], answer["cost"]["bytes"]) == ([after], 0)
    assert shardwise.validate(call)["ok"]


@pytest.mark.parametrize("features", [None, "all"])
@pytest.mark.parametrize("mesh", [[2], [3], [7]])
@pytest.mark.parametrize(
    ("before", "after"),
    [([2, 3, 4], [6, 4]), ([8, 6], [48]), ([12, 5], [4, 3, 5]), ([4, 0], [0, 4])],
)
def test_reshape_has_the_rows_of_view(before, after, mesh, features):
    def rows(op):
        call = {"op": op, "mesh": mesh, "args": [{"shape": before}, after]}
        listed = shardwise.strategies(call, features=features)["strategies"]
        return sorted((row["inputs"], row["outputs"]) for row in listed)

    assert rows("reshape_") == rows("paddle.reshape") == rows("view")
