"""The package's questions, on dicts."""

import html.parser
import inspect
import json
import math
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import numpy as np
import pytest
import torch
from conftest import ROOT
from torch.distributed.tensor import Partial, Replicate, Shard

import shardwise
from shardwise._engine import SearchOptions

RESHARD = {"mesh": [2], "tensor": {"shape": [4, 4], "placements": ["P(sum)"]}, "to": ["S(0)"]}


@pytest.mark.parametrize("command", ["strategies", "solve", "explain", "validate", "discover"])
def test_answers_are_the_programs(run, mm, command):
    assert getattr(shardwise, command)(mm) == run(command, "--json", "-", stdin=mm).answer


def test_reshard_ops_and_version_are_the_programs(run):
    assert shardwise.reshard(RESHARD) == run("reshard", "--json", "-", stdin=RESHARD).answer
    assert shardwise.Engine().ops() == run("ops", "--json").answers
    assert shardwise.__version__ in run("--version").out


def test_keywords_are_the_programs_flags(run, mm):
    flags = ["--objective", "bytes", "--no-rule", "--rank", "1", "--json", "-"]
    answer = shardwise.solve(mm, objective="bytes", no_rule=True, rank=1)
    assert answer == run("solve", *flags, stdin=mm).answer
    assert (answer["fallback"], answer["local"]["rank"]) == (True, 1)
    assert shardwise.validate(mm, seed=7)["seed"] == 7


@pytest.mark.parametrize(
    "command", ["strategies", "solve", "reshard", "explain", "show", "validate", "discover", "plan"]
)
def test_no_option_of_the_program_is_missing(run, command):
    flags = set(re.findall(r"^ +--([\w-]+)", run(command, "--help").out, re.MULTILINE))
    of_files = {"json", "mesh", "to", "rules", "all", "as-rules", "html", "iopddl", "write-iopddl"}
    of_files.add("to-mesh")
    keywords = set(list(inspect.signature(getattr(shardwise, command)).parameters)[1:])
    if "search" in keywords:
        keywords |= set(SearchOptions.__annotations__)
    assert "json" in flags
    assert {flag.replace("-", "_") for flag in flags - of_files} == keywords - {
        "search",
        "kernel",
        "on_progress",
    }


def test_plans_and_samples_are_the_programs(run):
    graph = json.loads((ROOT / "examples/mlp_graph.json").read_text())
    options = {"memory_limit": "12 KiB", "device_flops": 1e9, "work_limit": 10_000, "threads": 1}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    for command in ("plan", "validate"):
        answer = run(command, "--json", "-", *flags, stdin=graph).answer
        assert getattr(shardwise, command)(graph, **options) == answer
    with pytest.raises(TypeError, match="no_rule"):
        shardwise.plan(graph, no_rule=True)
    assert shardwise.ops("add") == run("ops", "--json", "add").answers
    assert (
        shardwise.validate_all("t", seed=3)
        == run("validate", "--json", "--all", "t", "--seed=3").answers
    )


@pytest.mark.parametrize("command", ["explain", "show"])
def test_drawings_print_as_the_programs(run, mm, command):
    for description in (mm, RESHARD):
        drawing = getattr(shardwise, command)(description, objective="bytes")
        assert f"{drawing}\n" == run(command, "-", "--objective=bytes", stdin=description).out


def test_a_lone_tensor_is_drawn_where_it_is(run):
    drawing = shardwise.show({"mesh": [2], "tensor": RESHARD["tensor"]})
    assert drawing.text == run("show", "--mesh", "2", "f32[4,4]@P").out
    assert ">sum of 0, 1<" in drawing._repr_html_()


@pytest.mark.parametrize("draw", [shardwise.explain, shardwise.show])
def test_names_stay_text_in_a_notebook(mm, draw):
    name = '</pre><script src="x">\x1b[2J&amp;'
    for description in (mm, RESHARD):
        drawing = draw({**description, "mesh": {"shape": [2], "names": [name]}})
        opened, closed, texts = [], [], []
        parser = html.parser.HTMLParser()
        parser.handle_starttag = lambda tag, _, opened=opened: opened.append(tag)
        parser.handle_endtag, parser.handle_data = closed.append, texts.append
        parser.feed(drawing._repr_html_())
        assert set(opened) <= {"div", "pre", "span", "table", "tr", "td", "br"}
        assert sorted(tag for tag in opened if tag != "br") == sorted(closed)
        assert name.replace("\x1b", "\\u001b") in "".join(texts)
        assert "\x1b" not in drawing.text + drawing.html


def test_a_decision_is_remembered_until_rules_change(mm):
    engine, calls = shardwise.Engine(), []
    engine.rule("mm")(lambda call, s: calls.append(s.factors("mk,kn->mn")))

    def runs_the_rule(description=mm, **options):
        calls.clear()
        assert engine.solve(description, **options)["cost"]["bytes"] > 0
        return bool(calls)

    assert runs_the_rule()
    assert not runs_the_rule()
    assert not runs_the_rule(rank=1)
    assert runs_the_rule(objective="bytes")
    assert runs_the_rule({**mm, "to": [["R"]]})
    engine.clear_cache()
    assert runs_the_rule()
    engine.load_rules(ROOT / "examples/rules.json")
    assert runs_the_rule()
    engine.rule("mm")(lambda call, s: None)
    assert engine.solve(mm)["inputs"] == [["R"], ["R"]]


def test_takes_the_values_of_numpy_and_torch():
    def call(op, mesh, shape, dtype, placements, alpha):
        tensor = {"shape": shape, "dtype": dtype, "placements": placements}
        return {"op": op, "mesh": mesh, "args": (tensor, tensor), "kwargs": {"alpha": alpha}}

    plain = call("add", [2, 2, 2], [8, 4], "float16", ["S(1)", "P(sum)", "R"], 2)
    placements = (Shard(1), Partial(), Replicate())
    of_torch = call(
        torch.ops.aten.add.Tensor, (2, 2, 2), torch.Size([8, 4]), torch.half, placements, 2
    )
    for dtype in (np.float16, np.dtype("float16")):
        shape = [np.int64(8), np.int32(4)]
        of_numpy = call("add", np.array([2, 2, 2]), shape, dtype, placements, np.float32(2))
        assert shardwise.solve(MappingProxyType(of_numpy)) == shardwise.solve(plain)
    assert shardwise.solve(of_torch) == shardwise.solve(plain)


@pytest.mark.parametrize(("value", "text"), [(-math.inf, "-inf"), (math.nan, "nan")])
def test_takes_floats_that_json_lacks(value, text):
    call = {"op": "fill.Scalar", "mesh": [2], "args": [{"shape": [4]}, value]}
    assert shardwise.solve(call, rank=0)["local"]["program"][0]["args"]["value"] == text


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"op": "mmm"}, {}, "unknown op 'mmm'"),
        ({"mesh": [0]}, {}, "mesh"),
        ({"mesh": {2}}, {}, "it holds a set"),
        ({"mesh": [2**70]}, {}, "mesh"),
        ({"mseh": [2]}, {}, "did you mean 'mesh'"),
        ({"args": [{"shape": [2, 3]}, {"shape": [4, 5]}]}, {}, "mat2"),
        ({}, {"objective": "speed"}, "objective"),
        ({}, {"rank": -1}, "rank"),
    ],
)
def test_bad_input_raises_error(mm, change, options, message):
    with pytest.raises(shardwise.Error, match=message):
        shardwise.solve({**mm, **change}, **options)


@pytest.mark.parametrize("description", [None, "mm", [], 3])
def test_what_is_no_description_raises_error(description):
    with pytest.raises(shardwise.Error):
        shardwise.validate(description, kernel=np.negative)


def test_engines_share_nothing(mm):
    changed = shardwise.Engine()
    changed.rule("mm")(lambda call, s: None)
    assert len(changed.strategies(mm)["strategies"]) == 1
    assert len(shardwise.Engine().strategies(mm)["strategies"]) > 1


def test_threads_share_an_engine_while_its_rules_change(mm):
    engine = shardwise.Engine()

    def define_and_prove(_):
        def rule(call, s):
            os.sched_yield()
            s.factors("mk,kn->mn")

        engine.rule("mm", kernel=np.matmul)(rule)
        return engine.validate(mm)["ok"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(define_and_prove, range(8))) == [True] * 8


def test_needs_neither_numpy_nor_torch(mm):
    script = f"""
import sys
sys.modules["numpy"] = sys.modules["torch"] = None
import shardwise
shardwise.rule("mm")(lambda call, s: s.factors("mk,kn->mn"))
print(shardwise.validate({mm})["ok"])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"
