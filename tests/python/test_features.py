"""What the features promise: exchanges at their true price, free strides, and no dearer answer."""

import itertools
import json
import math
import random
from collections import Counter

import pytest
from conftest import ROOT

import shardwise

MESHES = [[2], [3], [4], [2, 2], [2, 3], [2, 4], [2, 2, 2]]


def read_cases(path):
    return [json.loads(line) for line in (ROOT / path).read_text().splitlines()]


def answer(case, features, objective="bytes"):
    ask = shardwise.solve if "op" in case else shardwise.reshard
    return ask({**case, "features": features}, objective=objective)


def held(shape, splits, mesh, coordinate):
    """A rank's elements, or None if some groups are unequal. A split is a dim and its groups."""
    places = [list(range(size)) for size in shape]
    for split, ranks, rank in zip(splits, mesh, coordinate, strict=True):
        if split is None:
            continue
        dim, groups = split
        length, rest = divmod(len(places[dim]), groups)
        if rest:
            return None
        chunk = -(-length // ranks)
        runs = (places[dim][g * length : (g + 1) * length] for g in range(groups))
        places[dim] = [place for run in runs for place in run[rank * chunk : (rank + 1) * chunk]]
    return set(itertools.product(*places))


def draw_layout(rng, shape, mesh):
    coordinates = list(itertools.product(*map(range, mesh)))
    while True:
        splits = [
            rng.choice([None, *((dim, rng.choice([1, 1, 2])) for dim in range(len(shape)))])
            for _ in mesh
        ]
        pieces = [held(shape, splits, mesh, coordinate) for coordinate in coordinates]
        if None not in pieces:
            return ["R" if s is None else f"S({s[0]}/{s[1]})" for s in splits], pieces


def one_exchange(before, after):
    """The most elements that a rank receives or sends, where replicas share the sending."""
    lacking = [wanted - own for own, wanted in zip(before, after, strict=True)]
    demand = Counter(element for lack in lacking for element in lack)
    sent = (math.ceil(sum(demand[e] for e in own) / before.count(own)) for own in before)
    return max(*map(len, lacking), *sent)


@pytest.mark.parametrize("seed", range(4))
def test_a_reshard_is_right_and_never_dearer_than_one_exchange(seed):
    rng = random.Random(seed)
    exchanges = 0
    for _ in range(60):
        mesh = rng.choice(MESHES)
        shape = [rng.choice([4, 6, 7, 8, 12, 16]) for _ in range(rng.choice([1, 2, 2]))]
        (source, before), (target, after) = (draw_layout(rng, shape, mesh) for _ in range(2))
        case = {"mesh": mesh, "tensor": {"shape": shape, "placements": source}, "to": target}
        plan = answer(case, "all")
        bound = 4 * one_exchange(before, after)
        assert plan["cost"]["bytes"] <= bound, case
        assert plan["cost"]["bytes"] >= 4 * max(map(len, map(set.difference, after, before))), case
        exchanges += any(step["collective"] == "exchange" for step in plan["steps"])
        assert shardwise.validate({**case, "features": "all"}, objective="bytes")["ok"], case
    assert exchanges >= 5


def test_no_call_moves_more_than_xla_does():
    ratios = []
    for case in read_cases("bench/xla/seed0.jsonl"):
        ours, xla = answer(case, "all")["cost"]["bytes"], case["expect"]["max_bytes"]
        assert ours <= xla, case["id"]
        ratios.append(math.log((ours + 1024) / (xla + 1024)))
    assert math.exp(sum(ratios) / len(ratios)) <= 0.65


@pytest.mark.parametrize("objective", ["bytes", "seconds"])
def test_a_feature_never_costs_and_never_appears_unasked(objective):
    for case in read_cases("bench/xla/seed0.jsonl") + read_cases("bench/calls.jsonl"):
        asked = ([], ["collectives"], ["strided"], "all")
        none, collectives, strided, both = (answer(case, names, objective) for names in asked)
        for more, fewer in itertools.product((collectives, strided), (none,)):
            assert both["cost"][objective] <= more["cost"][objective] * (1 + 1e-9), case["id"]
            assert more["cost"][objective] <= fewer["cost"][objective] * (1 + 1e-9), case["id"]
        for plain in (none, strided):
            assert "collectives" not in plain
            assert "exchange" not in json.dumps(plain)
        for plain in (none, collectives):
            assert "/" not in json.dumps({**plain, "id": ""})


def test_a_linear_layer_on_a_flattened_split_sequence_moves_nothing():
    split = ["S(0)", "S(1)"]
    graph = {
        "mesh": [2, 4],
        "inputs": [
            {"name": "x", "shape": [4, 16, 8], "placements": split},
            {"name": "w", "shape": [8, 6], "placements": ["R", "R"]},
        ],
        "nodes": [
            {"op": "view", "args": [{"ref": "x"}, [64, 8]], "outputs": [{"name": "flat"}]},
            {"op": "mm", "args": [{"ref": "flat"}, {"ref": "w"}], "outputs": [{"name": "wide"}]},
            {"op": "view", "args": [{"ref": "wide"}, [4, 16, 6]], "outputs": [{"name": "y"}]},
        ],
        "outputs": [{"ref": "y", "placements": split}],
    }
    assert shardwise.plan(graph)["cost"]["bytes"] > 0
    assert shardwise.plan(graph, features="all")["cost"]["bytes"] == 0
    assert shardwise.validate({**graph, "features": "all"})["ok"]


def test_an_axis_of_a_million_ranks_is_priced():
    x = {"shape": [1 << 24, 4], "placements": ["S(0)"]}
    roll = {"op": "roll", "mesh": [1 << 20], "args": [x, [1], [0]], "to": [["S(0)"]]}
    assert answer(roll, "all")["cost"]["bytes"] == 16


def test_the_table_says_when_features_would_be_cheaper(run):
    call = ["_softmax", "--mesh", "8", "f32[64,4096]@S(1)", "-1", "False", "--to", "S(1)"]
    assert "With --features all it would send 896 B" in run("solve", *call).out
    assert "With --features" not in run("solve", "--features", "all", *call).out


def own_softmax(collectives=None, last_line=None):
    entries = json.loads((ROOT / "examples/rules.json").read_text())["ops"]
    (entry,) = (entry for entry in entries if "vocab_softmax" in entry["schema"])
    rewrite = entry["rule"]["rewrites"]["two_passes"]
    rewrite["collectives"] = collectives or rewrite["collectives"]
    rewrite["lines"][-1] = last_line or rewrite["lines"][-1]
    return {"version": 1, "ops": [entry]}


ROWS = {"all_reduce": "x", "along": "dim"}
LOCAL_SUM = "return run('div', e, run('sum.dim_IntList', e, [dim], True))"


@pytest.mark.parametrize(
    ("rules", "complaint"),
    [
        (own_softmax(), None),
        (own_softmax([ROWS]), "collective"),
        (own_softmax([ROWS] * 3), "states 3 collectives"),
        (own_softmax([ROWS, {**ROWS, "count": 0}]), "stated"),
        (own_softmax([ROWS, {**ROWS, "dtype": "float16"}]), "stated"),
        (own_softmax([ROWS], LOCAL_SUM), "expected"),
    ],
)
def test_a_rule_is_held_to_the_collectives_that_it_states(run, tmp_path, rules, complaint):
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    x = {"shape": [3, 400], "placements": ["S(1)"]}
    call = {"op": "vocab_softmax", "mesh": [4], "args": [x], "features": "all", "to": [["S(1)"]]}
    result = run(
        "validate", "--rules", "rules.json", "--objective", "bytes", "--json", "-", stdin=call
    )
    if complaint is None:
        assert result.answer["ok"]
        assert result.answer["bytes"] == {"priced": 36, "sent": 36}
    else:
        assert result.status != 0
        assert complaint in result.out
