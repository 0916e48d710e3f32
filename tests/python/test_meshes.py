"""Reshards with a `to_mesh`, through the program and the package."""

import pytest

import shardwise

OVERLAPPING = {
    "mesh": [2],
    "tensor": {"shape": [4, 6], "placements": ["P(sum)"]},
    "to_mesh": {"shape": [1, 2], "ranks": [1, 2]},
    "to": ["R", "S(0)"],
}


def test_each_step_is_spelled_for_its_own_mesh(run):
    answer = run("reshard", "--json", "-", stdin=OVERLAPPING).answer
    assert answer == shardwise.reshard(OVERLAPPING)
    scatter, exchange = answer["steps"]
    assert (scatter["collective"], scatter["bytes"]) == ("reduce_scatter", 48)
    assert "between_meshes" not in scatter
    assert (exchange["from"], exchange["to"]) == (scatter["to"], ["R", "S(0)"])
    assert (exchange["collective"], exchange["between_meshes"]) == ("exchange", True)
    assert shardwise.explain(OVERLAPPING)["walk"][1]["after"] == [2, 6]
    assert shardwise.validate(OVERLAPPING)["bytes"] == {"priced": 96, "sent": 96}


@pytest.mark.parametrize(
    ("rank", "coordinates", "shapes", "steps", "words"),
    [
        (0, [[0], None], [[4, 6], [0]], 2, "at [0] in the first mesh, and not in the second"),
        (1, [[1], [0, 0]], [[4, 6], [2, 6]], 2, "and at [0, 0] in the second"),
        (2, [None, [0, 1]], [[0], [2, 6]], 1, "not in the first mesh, and at [0, 1]"),
        (3, [None, None], [[0], [0]], 0, "outside both meshes"),
    ],
)
def test_a_rank_in_either_mesh_both_or_neither(run, rank, coordinates, shapes, steps, words):
    local = shardwise.reshard(OVERLAPPING, rank=rank)["local"]
    assert [local["coordinate"], local["to_coordinate"]] == coordinates
    assert [local[side][0]["shape"] for side in ("inputs", "outputs")] == shapes
    assert len(local["program"]) == steps
    assert [step["group"] for step in local["program"][-1:]] == [[0, 1, 2]][:steps]
    assert words in run("reshard", "--rank", str(rank), "-", stdin=OVERLAPPING).out


def test_the_exchange_takes_the_slowest_link_of_either_mesh():
    to_mesh = OVERLAPPING["to_mesh"] | {"bandwidth": [2, 1e9], "latency": [3, 0]}
    walk = shardwise.explain(OVERLAPPING | {"to_mesh": to_mesh})["walk"]
    assert walk[1]["cost"] == {"bytes": 48, "seconds": 27}


@pytest.mark.parametrize("command", ["reshard", "explain", "show", "validate"])
def test_the_flag_is_the_key(run, command):
    typed = run(command, "--mesh", "2", "f32[4,6]@P", "--to-mesh", "1,3", "--to", "R,S(0)")
    assert typed.out == run(command, "-", stdin=OVERLAPPING | {"to_mesh": [1, 3]}).out
    assert "from mesh [2] (ranks 0, 1) to mesh [1, 3] (ranks 0, 1, 2)" in typed.out
    assert "needs one --to" in run(command, "--mesh", "2", "f32[4]", "--to-mesh", "3").err
    assert "--to-mesh needs --mesh" in run(command, "-", "--to-mesh", "3").err


def test_a_program_among_thousands_of_ranks():
    """Each of 2,048 pieces has two replicas, and every receiver needs a part of every piece."""
    description = {
        "mesh": [2, 2048],
        "tensor": {"shape": [4096, 8192], "placements": ["R", "S(0)"]},
        "to_mesh": {"shape": [4096], "ranks": list(range(4096, 8192))},
        "to": ["S(1)"],
    }
    (sender,), (receiver,) = (
        shardwise.reshard(description, rank=rank)["local"]["program"] for rank in (2049, 8000)
    )
    assert [message["rank"] for message in sender["sends"]] == list(range(6144, 8192))
    assert [message["rank"] for message in receiver["receives"]] == list(range(2048, 4096))
    assert sender["bytes"] == 4096 * 2 * 4
