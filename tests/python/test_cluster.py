"""Steps priced on a cluster, and plans that are made for one."""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict

import pytest
from test_plan import node, plan, plan_graphs, validate
from test_plan import run as run_plan

import shardwise

TINY = plan_graphs.path_of("llama-tiny")
LLAMA = plan_graphs.path_of("llama3-8b")
LINKS = {"within_host": {"bandwidth": 2e9}, "between_hosts": {"bandwidth": 5e8}}
SLOW = json.dumps(
    {"ranks_per_host": 2, **LINKS, "device": {"flops": 1e10, "memory_bandwidth": 1e10}}
)
BRIEF = ("--work-limit", 200_000)
MIB = 1 << 20


def step(mesh, start, end, shape=(64, 64 * MIB), cluster="h100"):
    tensor = {"shape": shape, "dtype": "uint8", "placements": start}
    question = {"mesh": mesh, "tensor": tensor, "to": end}
    answer = shardwise.reshard(question, cluster=cluster, objective="bytes")
    (only,) = answer["steps"]
    return only["collective"], pytest.approx(answer["cost"]["seconds"], rel=1e-9)


def test_a_step_is_priced_by_its_hosts_and_hops():
    launch, lap, piece = 6.6e-6, 56 * 0.6e-6 + 7 * 2.7e-6, 64 * MIB
    assert step([64], ["P"], ["R"], [32]) == ("all_reduce", launch + 2 * lap + 63 / 360e9)
    assert step([8], ["S(0)"], ["R"]) == ("all_gather", launch + 7 * 0.6e-6 + 56 * piece / 360e9)
    across = launch + 7 * 2.7e-6 + 56 * piece / 50e9
    assert step([8, 8], ["S(0)", "R"], ["R", "R"]) == ("all_gather", across)
    assert step({"shape": [8], "ranks": [*range(0, 64, 8)]}, ["P"], ["S(0)"]) == (
        "reduce_scatter",
        across,
    )
    # Two members on each host lend the ring two links.
    pairs = {"shape": [4], "ranks": [0, 1, 8, 9]}
    assert step(pairs, ["S(0)"], ["R"]) == ("all_gather", launch + 3.9e-6 + 48 * piece / 100e9)
    direct = 7 * MIB / 360e9 + 56 * MIB / 50e9
    assert step([64], ["S(0)"], ["S(1)"]) == ("all_to_all", launch + lap + direct)


def test_a_move_between_meshes_takes_the_link_between_their_hosts():
    def seconds(ranks):
        question = {"mesh": [1], "tensor": {"shape": [MIB]}, "to": ["R"]}
        question["to_mesh"] = {"shape": [1], "ranks": ranks}
        return shardwise.reshard(question, cluster="h100")["cost"]["seconds"]

    assert seconds([7]) == pytest.approx(7.2e-6 + 4 * MIB / 360e9)
    assert seconds([8]) == pytest.approx(9.3e-6 + 4 * MIB / 50e9)


def test_every_way_to_give_a_cluster_is_the_same(run, tmp_path, mm):
    described = {"preset": "H100", "hosts": 1}
    (tmp_path / "c.json").write_text(json.dumps(described))
    own = mm | {"mesh": {"shape": [2], "cluster": described}}
    costs = [
        run("solve", "-", "--json", "--cluster", "c.json", stdin=mm).answer["cost"],
        run("explain", "-", "--json", "--cluster", "h100", stdin=mm).answer["cost"],
        run("solve", "-", "--json", stdin=own).answer["cost"],
        shardwise.solve(mm, cluster=tmp_path / "c.json")["cost"],
        shardwise.solve(mm, cluster=described)["cost"],
    ]
    assert costs == [{"bytes": 24, "seconds": pytest.approx(7.2e-6 + 24 / 360e9)}] * 5
    assert shardwise.solve(mm)["cost"]["seconds"] < 6e-6
    assert shardwise.validate(mm, cluster="h100")["ok"]


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        (
            {"preset": "h100", "hosts": 2},
            "cannot hold mesh [8, 8], which needs rank 63: it has 2 hosts",
        ),
        ({"preset": "b200"}, "expected the preset 'a100', 'h100' or 'h200', found 'b200'"),
        (LINKS, "'ranks_per_host'"),
        ({"ranks_per_host": 8, "within_host": {"bandwidth": 1e9}}, "'between_hosts'"),
        ({"preset": "h100", "between_hosts": {"bandwidth": 50}}, "bytes a second, found 50"),
        ({"preset": "h100", "launch_latency": 6.6}, "seconds, found 6.6"),
        ({"preset": "h100", "device": {"memory": 80}}, "bytes, found 80"),
        ({"preset": "h100", "ranks_per_host": 0}, "'ranks_per_host' must be from 1"),
        ({"preset": "h100", "host": 2}, "did you mean 'hosts'"),
        ([], "c.json"),
    ],
)
def test_a_wrong_cluster_is_refused_with_the_cause(run, tmp_path, cluster, message):
    (tmp_path / "c.json").write_text(json.dumps(cluster))
    done = run("reshard", "--cluster", "c.json", "--mesh", "8,8", "f32[4]", "--to", "R,R")
    assert done.status == 2
    assert message in done.err


def test_what_does_not_go_together_is_refused(mm):
    with pytest.raises(shardwise.Error, match="no 'bandwidth' or 'latency'"):
        shardwise.solve(mm | {"mesh": {"shape": [2], "cluster": "h100", "latency": [0]}})
    with pytest.raises(shardwise.Error, match=r"h1000.*expected the preset"):
        shardwise.solve(mm, cluster="h1000")
    for flags, message in {
        ("--choose-mesh",): "to choose a mesh, give a cluster",
        ("--reduce-dtype", "int8"): "expected a float of 16 bits or more",
        ("--compute-dtype", "float16"): "export it again with that compute_dtype",
    }.items():
        assert message in run_plan("plan", TINY, *flags).stderr


def layouts_by_part(answer):
    layouts = defaultdict(set)
    for name, layout in answer["inputs"].items():
        layouts[re.sub(r"\d+", "#", name)].add(tuple(layout))
    return layouts


def test_llama_overlaps_with_uniform_layers(tmp_path):
    flags = ("--cluster", "h100", "--optimizer-state", 8, "--parameter-dtype", "f32", *BRIEF)
    answer = plan(LLAMA, *flags)
    assert answer["peak_bytes"] <= 72e9
    assert answer["step_lower_bound"] <= answer["compute_seconds"] <= answer["step_seconds"]
    assert answer["step_seconds"] < min(
        1.02 * answer["compute_seconds"], 0.9 * answer["cost"]["seconds"]
    )
    assert answer["lower_bound"] <= answer["cost"]["seconds"]
    assert answer["free_layers"]["step_seconds"] <= answer["step_seconds"]
    assert all(len(layouts) == 1 for layouts in layouts_by_part(answer).values())
    summary = run_plan("plan", LLAMA, *flags, "--html", tmp_path / "plan.html").stdout
    assert re.search(r"layers.\{0-31\}.mlp.up_proj.weight .* FSDP", summary)
    assert "Repeated layers have one layout, which costs" in summary
    assert "Gradients are reduced in bfloat16" in summary
    assert "Optimizer state is not counted" not in summary
    assert "<h2>Timeline</h2>" in (tmp_path / "plan.html").read_text()


def test_without_a_cluster_the_answer_has_nothing_new():
    assert not {"step_seconds", "schedule", "free_layers", "meshes"} & plan(TINY, *BRIEF).keys()
    assert "Optimizer state is not counted" in run_plan("plan", TINY, *BRIEF).stdout


@pytest.mark.parametrize("limit", ["700KB", "900KB"])
def test_uniform_layers_cost_no_less_than_free_ones(limit):
    free, uniform = (
        plan(TINY, "--layers", how, "--memory-limit", limit, *BRIEF) for how in ("free", "uniform")
    )
    assert all(len(layouts) == 1 for layouts in layouts_by_part(uniform).values())
    assert uniform["cost"]["seconds"] >= max(free["lower_bound"], uniform["lower_bound"])


@pytest.mark.parametrize(
    "cluster", [(), ("--cluster", SLOW, "--reduce-dtype", "float64")], ids=["", "cluster"]
)
def test_recomputation_fits_where_nothing_else_does_and_validates(cluster):
    flags = ("--memory-limit", "450KB", *cluster, *BRIEF)
    plan(TINY, *flags, status=1)
    answer = plan(TINY, *flags, "--recompute")
    assert len(answer["nodes"]) == len(plan_graphs.load("llama-tiny")["nodes"])
    assert any("recomputed" in entry for entry in answer["nodes"])
    validate(TINY, *flags, "--recompute")
    assert not any("recomputed" in entry for entry in plan(TINY, "--recompute", *BRIEF)["nodes"])


def test_a_random_op_is_never_recomputed():
    nodes, last = [], "x"
    for i in range(8):
        nodes += [
            node("aten.rand_like.default", f"r{i}", last),
            node("mul", f"m{i}", last, f"r{i}"),
        ]
        nodes += [node("sin", f"s{i}", f"m{i}"), node("tanh", last := f"t{i}", f"s{i}")]
    nodes.append(node("sum", "loss", last))
    for name in reversed([entry["outputs"][0]["name"] for entry in nodes[:-1]]):
        nodes.append(node("add", f"d{name}", last, name))
        last = f"d{name}"
    graph = {"mesh": [2], "inputs": [{"name": "x", "shape": [64, 8]}], "nodes": nodes}
    graph["outputs"] = [
        {"ref": "loss", "role": "loss"},
        {"ref": last, "like": "x", "role": "gradient"},
    ]
    flags = ("--recompute", "--memory-limit", 24 * 1024)
    again = [
        each["op"] for entry in plan(graph, *flags)["nodes"] for each in entry.get("recomputed", ())
    ]
    assert "sin" in again
    assert "rand_like" not in again
    validate(graph, *flags)


def test_dtypes_and_accumulation_are_in_the_price():
    weight = {"name": "w", "shape": [256, 256], "dtype": "bfloat16", "placements": ["S(0)"]}
    rows = {"shape": [1 << 16, 256], "dtype": "bfloat16", "placements": ["S(0)"]}
    graph = {
        "mesh": [4],
        "inputs": [weight | {"role": "parameter"}, rows | {"name": "x"}],
        "nodes": [
            node("mm", "y", "x", "w"),
            node("t", "yt", "y"),
            node("mm", "dt", "yt", "x"),
            node("t", "d", "dt"),
        ],
        "outputs": [{"ref": "d", "like": "w", "role": "gradient"}],
    }
    piece = 64 * 256
    plain, wide = (
        plan(graph),
        plan(graph, "--reduce-dtype", "float32", "--parameter-dtype", "float32"),
    )
    assert (plain["cost"]["bytes"], wide["cost"]["bytes"]) == (
        3 * piece * (2 + 2),
        3 * piece * (2 + 4),
    )
    assert wide["nodes"][-1]["reshards"][0]["dtype"] == "float32"
    assert wide["peak_bytes"] == plain["peak_bytes"] + 4 * piece
    assert plan(graph, "--accumulate")["peak_bytes"] == plain["peak_bytes"] + 2 * piece


def test_the_mesh_is_chosen_from_the_cluster():
    cluster = json.dumps(json.loads(SLOW) | {"hosts": 3})
    answer = plan(TINY, "--cluster", cluster, "--choose-mesh", *BRIEF)
    shapes = [entry["mesh"]["shape"] for entry in answer["meshes"]]
    assert sorted(shapes) == [[3, 2], [3, 2], [6, 1]]
    steps = [entry["step_seconds"] for entry in answer["meshes"]]
    assert steps == sorted(steps)
    assert (answer["mesh"], answer["step_seconds"]) == (answer["meshes"][0]["mesh"], steps[0])


def test_calibration_writes_a_cluster_that_the_program_takes(tmp_path):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    command = [
        "-m",
        "shardwise.torch",
        "calibrate",
        "--largest",
        "262144",
        "-o",
        tmp_path / "c.json",
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    subprocess.run(
        [*launch, "--nproc-per-node=2", *command], env=environment, check=True, timeout=300
    )
    cluster = json.loads((tmp_path / "c.json").read_text())
    assert (cluster["hosts"], cluster["ranks_per_host"]) == (1, 2)
    assert plan(TINY, "--cluster", tmp_path / "c.json", "--mesh", "2,1", *BRIEF)["step_seconds"] > 0


def test_the_fit_finds_the_links_that_made_its_samples():
    from shardwise.torch._calibrate import _fit, _Sample

    links = {False: (1e-6, 3e11), True: (4e-6, 2e10)}
    samples = [
        _Sample(crosses, hops, size, 7e-6 + hops * latency + size / bandwidth)
        for crosses, (latency, bandwidth) in links.items()
        for hops in (1, 2, 7)
        for size in (1e3, 1e6, 1e8)
    ]
    within, between = (
        {"bandwidth": bandwidth, "latency": hop} for hop, bandwidth in links.values()
    )
    assert _fit(samples) == (7e-6, {"within_host": within, "between_hosts": between})
