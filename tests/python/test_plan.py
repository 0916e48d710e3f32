"""The plan command, and validate on a graph."""

import gzip
import html.parser
import json
import math
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT

from bench import plan_graphs

PROGRAM = os.environ.get("SHARDWISE", str(ROOT / "bazel-bin/cli/shardwise"))


# The clock and the threads play no part, so a slow machine gives the same plans.
BUDGET = {"--work-limit": 1_000_000, "--threads": 1}


def run(command, graph, *flags):
    source = str(graph) if isinstance(graph, Path) else "-"
    text = (
        None if isinstance(graph, Path) else graph if isinstance(graph, str) else json.dumps(graph)
    )
    budget = [f"{flag}={value}" for flag, value in BUDGET.items() if flag not in flags]
    arguments = [PROGRAM, command, source, *map(str, flags), *budget]
    return subprocess.run(arguments, input=text, capture_output=True, text=True, check=False)


def plan(graph, *flags, status=0):
    done = run("plan", graph, "--json", *flags)
    assert done.returncode == status, done.stdout[-500:] + done.stderr
    return json.loads(done.stdout)


def validate(graph, *flags):
    done = run("validate", graph, "--json", *flags)
    answer = json.loads(done.stdout)
    assert answer.get("ok") is True, answer
    assert done.returncode == 0
    return answer


def node(op, name, *args, **more):
    def value(arg):
        if isinstance(arg, list):
            return [value(entry) for entry in arg]
        return {"ref": arg} if isinstance(arg, str) else arg

    return {
        "op": op,
        "args": value(list(args)),
        "outputs": [{"name": name}] if name else [],
        **more,
    }


def tensor(name, shape, *placements, **more):
    return {
        "name": name,
        "shape": shape,
        **({"placements": placements} if placements else {}),
        **more,
    }


def graph_of(inputs, nodes, outputs, mesh=(4,)):
    return {"mesh": mesh, "inputs": inputs, "nodes": nodes, "outputs": outputs}


def mlp():
    return json.loads((ROOT / "examples/mlp_graph.json").read_text())


def check_is_executable(graph, answer):
    """Follows every tensor's placements through the answer alone, and adds up its costs."""
    placed = dict(answer["inputs"])
    copies = set()
    sent = 0

    def moved(start, steps):
        for step in steps:
            assert step["from"] == start
            start = step["to"]
        return start

    for index, (given, planned) in enumerate(zip(graph["nodes"], answer["nodes"], strict=True)):
        for reshard in planned["reshards"]:
            sent += sum(step["bytes"] for step in reshard["steps"])
            if reshard["when"] == "before":
                end = moved(placed[reshard["ref"]], reshard["steps"])
                assert end in planned["inputs"]
                if "shared_with" in reshard:
                    assert (reshard["shared_with"], reshard["ref"], *end) in copies
                copies.add((index, reshard["ref"], *end))
        for result, placements in zip(given["outputs"], planned["outputs"], strict=True):
            if result:
                placed[result["name"]] = placements
    for given, planned in zip(graph["outputs"], answer["outputs"], strict=True):
        sent += sum(step["bytes"] for step in planned["steps"])
        assert moved(placed[given["ref"]], planned["steps"]) == planned["placements"]
        wanted = answer["inputs"][given["like"]] if "like" in given else given.get("placements")
        assert wanted in (None, planned["placements"])
    assert sent == answer["cost"]["bytes"]


@pytest.mark.parametrize("name", plan_graphs.NAMES)
def test_every_node_of_a_real_graph_has_a_rule_and_gives_its_recorded_results(name):
    graph = plan_graphs.load(name)
    answer = plan(plan_graphs.path_of(name), "--strict", "--work-limit", 50_000)
    for given, planned in zip(graph["nodes"], answer["nodes"], strict=True):
        assert not planned["fallback"]
        for key, field in [("shape", "output_shapes"), ("dtype", "output_dtypes")]:
            assert planned[field] == [result and result[key] for result in given["outputs"]]
    check_is_executable(graph, answer)
    seconds = answer["cost"]["seconds"]
    assert seconds == pytest.approx(sum(n["cost"]["seconds"] for n in answer["nodes"]))
    assert 0 < answer["lower_bound"] <= seconds <= answer["greedy"]["cost"]["seconds"] * (1 + 1e-9)
    assert not any("P" in "".join(placements) for placements in answer["inputs"].values())


def test_llama_tiny_trains_as_unsharded_under_a_limit_that_forces_sharding():
    path = plan_graphs.path_of("llama-tiny")
    flags = ["--memory-limit", "1MB", "--optimizer-state", 8, "--work-limit", 100_000]
    answer = plan(path, *flags)
    assert not answer["data_parallel"]["fits"]
    assert answer["peak_bytes"] <= 10**6
    assert answer["inputs"]["lm_head.weight"] != ["R", "R"]
    assert validate(path, *flags)["checked"] == 2 * len(answer["outputs"])


@pytest.mark.parametrize("tensor_parallel", [False, True])
def test_a_hand_made_plan_for_llama_is_no_cheaper(tensor_parallel):
    llama = plan_graphs.load("llama3-8b")
    flags = ["--memory-limit", "80GB"]
    by_hand = plan(plan_graphs.pinned_llama(llama, tensor_parallel), *flags)
    assert plan(llama, *flags)["cost"]["seconds"] <= by_hand["cost"]["seconds"]


@pytest.mark.parametrize("mesh", [[3], [2, 2], [1, 2], [2, 2, 2], [2, 1, 2, 3]])
@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_with_views_and_writes_run_as_unsharded(seed, mesh):
    graph = plan_graphs.random_graph(seed, 12, mesh, in_place=True)
    del graph["inputs"][0]["placements"]
    answer = plan(graph, "--work-limit", 50_000)
    check_is_executable(graph, answer)
    validate(graph, "--work-limit", 50_000)


@pytest.mark.parametrize("seed", range(8))
def test_small_random_graphs_reach_the_optimum_of_highs(seed, tmp_path):
    from bench import plan_highs  # Only the newest PyTorch's environment has HiGHS.

    graph = plan_graphs.random_graph(seed, 8, [3])
    limit = plan(graph, "--memory-limit", 0, status=1)["peak_bytes"] * 5 // 4
    answer = plan(graph, "--memory-limit", limit, "--write-iopddl", tmp_path / "p.json")
    assert answer["lower_bound"] == pytest.approx(answer["cost"]["seconds"], rel=1e-9)
    problem = json.loads((tmp_path / "p.json").read_text())["problem"]
    highs = plan_highs.solve(problem, math.inf)
    ours = plan(tmp_path / "p.json", "--iopddl")
    assert highs.is_optimal
    assert ours["cost"] == plan_highs.cost_of(problem, ours["solution"])
    assert ours["cost"] == pytest.approx(highs.cost, rel=1e-9)


def test_a_work_limit_gives_the_same_plan_each_time_and_a_time_limit_still_holds():
    path = plan_graphs.path_of("llama-tiny")
    # So tight a limit leaves a gap that the search never closes.
    flags = ["--memory-limit", "1MB", "--optimizer-state", 8]
    first, second = (run("plan", path, "--json", *flags, "--work-limit", 50_000) for _ in range(2))
    assert first.stdout == second.stdout
    assert json.loads(first.stdout)["fits"]
    assert not plan(path, *flags, "--time-limit", 0, status=1)["fits"]


def test_a_perceptron_that_must_be_split_needs_one_all_reduce():
    answer = plan(mlp(), "--objective", "bytes")
    assert answer["inputs"] == {"x": ["S(0)", "R"], "up": ["R", "S(1)"], "down": ["R", "S(0)"]}
    assert answer["cost"]["bytes"] == answer["lower_bound"] == 8 * 32 * 4 * 2 * 3 // 4
    assert answer["nodes"][2]["outputs"] == [["S(0)", "R"]]
    validate(mlp())


def test_compute_is_a_roofline_on_the_local_pieces():
    inputs = [tensor("x", [8, 16], "S(0)"), tensor("w", [16, 32], "R")]
    graph = graph_of(inputs, [node("mm", "y", "x", "w"), node("t", "z", "y")], [{"ref": "z"}])
    graph["device"] = {"flops": 1e3, "memory_bandwidth": 1e9}
    seconds = [n["compute_seconds"] for n in plan(graph)["nodes"]]
    assert seconds == [pytest.approx(2 * 8 * 16 * 32 / 4 / 1e3), 0]
    answer = plan(graph, "--device-flops", 1e18, "--device-bandwidth", 1e12)
    assert answer["cost"]["seconds"] == pytest.approx(4 * (2 * 16 + 16 * 32 + 2 * 32) / 1e12)


def test_views_cost_no_memory_but_keep_their_base_alive():
    nodes = [
        node("tanh", "base", "x"),
        node("slice", "corner", "base", 0, 0, 1),
        node("t", "turned", "corner"),
        node("exp", "other", "x"),
    ]
    graph = graph_of([tensor("x", [10, 10])], nodes, [{"ref": "turned"}], mesh=[1])
    assert plan(graph)["peak_bytes"] == 3 * 400
    graph["outputs"] = []
    assert plan(graph)["peak_bytes"] == 2 * 400


def test_optimizer_state_is_placed_as_its_parameter_is():
    graph = graph_of([tensor("w", [100], "S(0)", role="parameter"), tensor("x", [1])], [], [])
    assert plan(graph, "--optimizer-state", 8)["peak_bytes"] == 25 * (4 + 8) + 4


def test_a_reshard_is_shared_only_where_memory_allows():
    def opaque(name, source, size):
        result = [{"name": name, "shape": [size]}]
        return node("f", name, source, schema="f(Tensor x) -> Tensor", outputs=result)

    nodes = [opaque("a", "w", 1), opaque("big", "a", 1000), opaque("b", "w", 1)]
    graph = graph_of([tensor("w", [400], "S(0)")], nodes, [])
    roomy, tight = plan(graph), plan(graph, "--memory-limit", 6003)
    assert all(n["fallback"] for n in roomy["nodes"])
    assert roomy["cost"] == tight["cost"]
    assert roomy["nodes"][2]["reshards"][0]["shared_with"] == 0
    assert (roomy["saved_by_sharing"]["bytes"], roomy["peak_bytes"]) == (1200, 6004)
    assert "shared_with" not in tight["nodes"][2]["reshards"][0]
    assert (tight["saved_by_sharing"]["bytes"], tight["peak_bytes"]) == (0, 4404)
    assert "has no rule" in run("plan", graph, "--strict").stderr
    assert "Fallback" in run("plan", graph).stdout


def test_a_write_through_a_view_reaches_later_readers_and_is_never_shared_across():
    nodes = [
        node("cumsum", "before", "x", 0, to=[["R"]]),
        node("slice", "part", "x", 1, 0, 2),
        node("cumsum_", None, "part", 0),
        node("cumsum", "after", "x", 0, to=[["R"]]),
    ]
    graph = graph_of([tensor("x", [8, 4], "S(0)")], nodes, [{"ref": "before"}, {"ref": "after"}])
    answer = plan(graph)
    assert answer["nodes"][1]["reshards"] == []
    assert answer["nodes"][2]["mutated"] == {"self": ["S(0)"]}
    assert answer["saved_by_sharing"]["bytes"] == 0
    validate(graph)


def test_a_write_through_a_view_that_cannot_alias_is_refused():
    nodes = [node("view", "flat", "x", [-1]), node("mul_", None, "flat", 2)]
    done = run("plan", graph_of([tensor("x", [4, 4], "S(1)")], nodes, []))
    assert done.returncode == 2
    assert "written through a view" in done.stderr


def test_the_entries_of_a_list_op_are_planned_apart():
    inputs = [tensor("a", [8, 4], "S(0)"), tensor("b", [4, 8], "S(1)")]
    inputs += [tensor("da", [8, 4]), tensor("db", [4, 8])]
    nodes = [node("_foreach_add_", None, ["a", "b"], ["da", "db"])]
    graph = graph_of(inputs, nodes, [{"ref": "a", "placements": ["R"]}])
    answer = plan(graph, "--objective", "bytes")
    assert answer["nodes"][0]["inputs"] == [["S(0)"], ["S(1)"], ["S(0)"], ["S(1)"]]
    assert [step["collective"] for step in answer["outputs"][0]["steps"]] == ["all_gather"]
    validate(graph)


def test_when_nothing_fits_it_gives_the_smallest_peak_and_what_holds_it():
    answer = plan(mlp(), "--memory-limit", "1KiB", status=1)
    assert not answer["fits"]
    assert {held["ref"] for held in answer["peak_tensors"][:2]} == {"up", "down"}
    assert plan(mlp(), "--memory-limit", answer["peak_bytes"])["fits"]
    text = run("plan", mlp(), "--memory-limit", "1KiB").stdout
    assert f"{answer['peak_bytes']} bytes" in text
    assert "The largest tensors at the peak" in text


def test_mesh_and_rank():
    answer = plan(mlp(), "--mesh", "1,8", "--rank", 3, "--objective", "bytes")
    assert answer["mesh"] == {"shape": [1, 8], "names": ["dp", "tp"]}
    assert answer["nodes"][0]["local"]["inputs"][1] == {"shape": [32, 16], "offsets": [0, 48]}
    validate(mlp(), "--mesh", "1,8")


def test_the_summary_folds_repeated_layers():
    text = run("plan", plan_graphs.path_of("llama-tiny"), "--mesh", "1,1").stdout
    assert "model.layers.{0-1}.mlp.up_proj.weight" in text
    assert "data parallel" in text


def test_names_stay_text_on_the_page_and_in_the_terminal(tmp_path):
    name = '<script src="x">\x1b[2J&amp;'
    graph = json.loads(json.dumps(mlp()).replace('"up"', json.dumps(name)))
    graph["id"] = graph["mesh"]["names"][1] = "</title><img src=x>"
    done = run("plan", graph, "--html", tmp_path / "plan.html")
    assert done.returncode == 0
    assert "\x1b" not in done.stdout
    tags, texts = set(), []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.handle_data = texts.append
    parser.feed((tmp_path / "plan.html").read_text())
    assert "svg" in tags
    assert not tags & {"script", "img", "link"}
    assert name.replace("\x1b", "\\u001b") in texts


def test_a_page_that_cannot_be_written_costs_neither_the_plan_nor_the_graph(tmp_path):
    done = run("plan", mlp(), "--json", "--html", tmp_path / "missing" / "plan.html")
    assert (done.returncode, json.loads(done.stdout)["fits"]) == (2, True)
    path = tmp_path / "graph.json"
    path.write_text(json.dumps(mlp()))
    assert "would overwrite" in run("plan", path, "--html", path).stderr
    assert json.loads(path.read_text()) == mlp()


def test_a_terminal_shows_progress_and_ctrl_c_gives_the_best_plan_so_far():
    screen, terminal = pty.openpty()
    path = plan_graphs.path_of("llama-tiny")
    # So tight a limit leaves a gap that the search never closes.
    flags = ["--time-limit", "inf", "--memory-limit", "1MB", "--optimizer-state", "8"]
    command = [PROGRAM, "plan", path, "--json", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while b"of the lower bound" not in shown:
            shown += os.read(screen, 1000)
        process.send_signal(signal.SIGINT)
        answer = json.loads(process.communicate(timeout=120)[0])
    os.close(screen)
    assert b"Ctrl-C" in shown
    assert (process.returncode, len(answer["nodes"])) == (0, 486)


def set_at(graph, path, value):
    for key in path[:-1]:
        graph = graph[key]
    graph[path[-1]] = value


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["nodes", 0, "args", 1], {"ref": "upp"}, "nodes[0].args[1].ref: no input or earlier"),
        (["nodes", 0, "args", 0], {"ref": "y"}, "earlier result is named 'y'"),
        (["nodes", 0, "args", 0], {"shape": [16, 32]}, "declare it in 'inputs'"),
        (["nodes", 1, "outputs", 0, "name"], "x", "nodes[1].outputs: relu: the name 'x' is taken"),
        (["nodes", 1, "outputs", 0, "shape"], [2], "recorded as float32[2], but the op gives"),
        (["nodes", 1, "outputs", 0, "dtype"], "int8", "recorded as int8[16, 128]"),
        (["nodes", 1, "outputs"], [None, None], "expected 1 result"),
        (["nodes", 1, "op"], "rleu", "nodes[1].op"),
        (["nodes", 1, "inplace"], "follow", "keeps its placements"),
        (["inputs", 2, "name"], "up", "inputs[2].name: the name 'up' is taken"),
        (["inputs", 1, "role"], "loss", "inputs[1].role"),
        (["inputs", 1, "placement"], ["R", "R"], "did you mean 'placements'"),
        (["outputs", 0], {"ref": "y", "like": "y"}, "'like' must name an input"),
        (["outputs", 0, "like"], "x", "not both"),
        (["outputs", 0, "placements"], ["S(2)", "R"], "outputs[0].placements"),
        (["memory_limit"], -1, "memory_limit: expected 0 bytes or more"),
        (["device"], {"flops": 0}, "device.flops"),
        (["nodes"], {}, "nodes: expected a list"),
    ],
)
def test_a_bad_graph_is_refused_with_its_place(path, value, message):
    graph = mlp()
    set_at(graph, path, value)
    assert message in plan(graph, status=2)["error"]["message"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--memory-limit", "lots"],
        ["--memory-limit", "1e30"],
        ["--time-limit", "nan"],
        ["--work-limit", "-1"],
        ["--threads", "0"],
        ["--mesh", "8"],
        ["--optimizer-state", "inf"],
        ["--device-flops", "0"],
        ["--iopddl", "--memory-limit", "1"],
    ],
)
def test_a_bad_flag_is_refused(flags):
    done = run("plan", mlp(), *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: ")


def contest_problem():
    nodes = {"intervals": [[0, 2], [1, 3]], "costs": [[1, 5], [1, 9]], "usages": [[6, 2], [6, 2]]}
    edges = {"nodes": [[0, 1]], "costs": [[0, 0, 2, 10**18]]}
    return {"problem": {"name": "two", "nodes": nodes, "edges": edges, "usage_limit": 8}}


def test_a_contest_problem(tmp_path):
    path = tmp_path / "problem.json.gz"
    path.write_bytes(gzip.compress(json.dumps(contest_problem(), indent=1).encode()))
    answer = plan(path, "--iopddl")
    assert (answer["solution"], answer["cost"], answer["lower_bound"]) == ([1, 0], 8, 8)
    problem = contest_problem()
    problem["problem"]["usage_limit"] = 7
    assert not plan(problem, "--iopddl", status=1)["fits"]


def test_a_contest_cost_may_pass_64_bits():
    nodes = {"intervals": [[0, 0]] * 30, "costs": [[10**18 - 1]] * 30, "usages": [[0]] * 30}
    assert plan({"problem": {"nodes": nodes}}, "--iopddl")["cost"] == 30 * (10**18 - 1)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["nodes", "usages"], [[1, 1]], "expected 2 entries in 'usages', found 1"),
        (["nodes", "costs", 0, 0], 2**63, "does not fit 64 bits"),
        (["nodes", "costs", 0, 0], 1.5, "costs[0][0]: expected an integer"),
        (["nodes", "intervals", 0], [1], "a start and an end"),
        (["edges", "nodes", 0], [0, 2], "edge 0: expected a node"),
        (["edges", "costs", 0], [0], "expected 2 x 2 costs"),
        (["usage_limt"], 1, "did you mean 'usage_limit'"),
    ],
)
def test_a_bad_contest_problem_is_refused(path, value, message):
    problem = contest_problem()
    set_at(problem["problem"], path, value)
    assert message in plan(problem, "--iopddl", status=2)["error"]["message"]


def test_a_contest_problem_that_is_cut_short_is_refused():
    text = json.dumps(contest_problem())
    for end in range(0, len(text), 7):
        assert run("plan", text[:end], "--iopddl").returncode == 2
