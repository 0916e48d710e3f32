"""A search leaves the process to its host: its signals, its other threads and its children."""

import contextlib
import json
import math
import multiprocessing
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import ROOT

import shardwise
from bench import plan_graphs

# So tight a limit leaves a gap that the search never closes.
ENDLESS = {"memory_limit": "1MB", "optimizer_state": 8, "time_limit": math.inf}
# Only a hang takes this long.
PATIENCE = 120


@pytest.fixture(scope="module")
def llama():
    return plan_graphs.load("llama-tiny")


@contextlib.contextmanager
def planning(engine, graph):
    """Another thread is in the middle of a search."""
    started, finished = threading.Event(), threading.Event()

    def on_progress(_):
        started.set()
        return finished.is_set()

    with ThreadPoolExecutor(1) as pool:
        plan = pool.submit(engine.plan, graph, on_progress=on_progress, **ENDLESS)
        try:
            assert started.wait(PATIENCE)
            yield
            assert not plan.done()
        finally:
            finished.set()
        assert len(plan.result()["nodes"]) == len(graph["nodes"])


def test_progress_comes_on_the_callers_thread_and_can_end_the_search(llama):
    reports, threads = [], set()

    def on_progress(progress):
        reports.append(progress)
        threads.add(threading.current_thread())
        return progress.cost is not None

    plan = shardwise.plan(llama, threads=2, on_progress=on_progress, **ENDLESS)
    assert plan["fits"]
    assert threads == {threading.current_thread()}
    assert reports[0].cost is None
    assert reports[-1].cost == plan["cost"]["seconds"]
    assert reports[-1].lower_bound == plan["lower_bound"]


@pytest.mark.parametrize("ask", [shardwise.plan, shardwise.validate])
def test_what_the_callback_raises_cancels_the_search(llama, ask):
    with pytest.raises(ZeroDivisionError):
        ask(llama, on_progress=lambda _: 1 / 0, **ENDLESS)


@pytest.mark.parametrize(("name", "error"), [("SIGINT", "KeyboardInterrupt"), ("SIGUSR1", "EOF")])
def test_a_signal_ends_the_search(llama, name, error):
    # The rule runs within the search, so its line says that the search has begun.
    script = """
import json, signal, sys
import shardwise

def end(*_):
    raise EOFError

def rule(call, s):
    s.pointwise()
    print(flush=True)

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGUSR1, end)
shardwise.rule("rsqrt")(rule)
shardwise.plan(json.load(sys.stdin), **json.loads(sys.argv[1]))
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", script, json.dumps(ENDLESS)]
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            json.dump(llama, process.stdin)
            process.stdin.close()
            assert process.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            process.send_signal(getattr(signal, name))
            process.wait(PATIENCE)
        finally:
            process.kill()
        assert process.stderr.read().splitlines()[-1].startswith(error)


def test_other_threads_solve_and_add_rules_meanwhile(llama, mm):
    engine = shardwise.Engine()
    engine.load_rules(ROOT / "examples/rules.json")
    with planning(engine, llama):
        assert engine.solve(mm)["cost"]["bytes"] == 24
        engine.rule("mm")(lambda call, s: None)
        assert engine.solve(mm)["cost"]["bytes"] == 504
        assert engine.validate_all("column_mean")[0]["ok"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_meanwhile_has_a_working_engine(llama, mm):
    engine = shardwise.Engine()

    def work():
        assert engine.solve(mm)["cost"]["bytes"] == 24
        engine.rule("neg")(lambda call, s: s.pointwise())
        assert engine.validate(mm)["ok"]
        assert engine.plan(llama, work_limit=0)["fits"]

    with planning(engine, llama):
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join(PATIENCE)
        child.kill()
        assert child.exitcode == 0
