"""The package turns dicts into text and back by itself, and remembers repeated questions."""

import collections
import json
import subprocess

import pytest
from test_plan import PROGRAM

import shardwise


def add(**more):
    args = [{"shape": [8, 8], "placements": [placement]} for placement in ("S(0)", "S(1)")]
    return {"op": "add", "mesh": [2], "args": args, **more}


@pytest.mark.parametrize(
    "label",
    [
        "",
        'a "b" \\ \n \x00 \x7f é \u2028 😀',
        -7,
        2**63 - 1,
        2**80,
        -0.0,
        1e-320,
        1e300,
        True,
        [[], {}, None],
    ],
    ids=range(10),
)
def test_an_answer_is_what_the_program_prints(label):
    question = add(id=label)
    done = subprocess.run(
        [PROGRAM, "solve", "--json", "-"],
        input=json.dumps(question),
        capture_output=True,
        text=True,
        check=False,
    )
    printed = json.loads(done.stdout)
    for _ in range(3):
        if "error" in printed:
            with pytest.raises(shardwise.Error):
                shardwise.solve(question)
        else:
            assert repr(shardwise.solve(question)) == repr(printed)


def test_other_containers_are_read_too():
    assert shardwise.solve(collections.OrderedDict(add(mesh=range(2, 3)))) == shardwise.solve(
        add(mesh=(2,))
    )
    endless = add()
    endless["args"].append(endless)
    with pytest.raises(shardwise.Error, match="Circular"):
        shardwise.solve(endless)


def test_each_answer_is_the_callers_own():
    for _ in range(4):
        answer = shardwise.solve(add())
        assert len(answer["inputs"]) == 2
        answer["inputs"].clear()


def test_a_new_rule_outdates_what_is_remembered():
    engine = shardwise.Engine()
    assert all(engine.solve(add())["outputs"] != [["R"]] for _ in range(3))
    engine.rule("add")(lambda call, s: None)
    assert engine.solve(add())["outputs"] == [["R"]]


def test_a_clusters_file_is_read_again(tmp_path):
    path, seconds = tmp_path / "cluster.json", []
    for bandwidth in (1e5, 1e5, 1e5, 1e9):
        link = {"bandwidth": bandwidth}
        path.write_text(
            json.dumps({"ranks_per_host": 2, "within_host": link, "between_hosts": link})
        )
        seconds.append(shardwise.solve(add(), cluster=path)["cost"]["seconds"])
    assert seconds[3] < seconds[2] / 10
