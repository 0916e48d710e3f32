"""No command writes over what it reads, or two things to one file."""

import json
import shutil
import subprocess

import pytest
from conftest import ROOT


@pytest.fixture
def files(tmp_path, mm):
    shutil.copy(ROOT / "examples/rules.json", tmp_path / "rules")
    shutil.copy(ROOT / "examples/mlp_graph.json", tmp_path / "graph")
    (tmp_path / "cases").mkdir()
    for name in ("call", "cases/a.json"):
        (tmp_path / name).write_text(json.dumps(mm))
    (tmp_path / "old").write_text("An earlier page.")
    (tmp_path / "soft").symlink_to("rules")
    (tmp_path / "hard").hardlink_to(tmp_path / "graph")
    (tmp_path / "to_case").symlink_to("cases/a.json")
    (tmp_path / "to_new").symlink_to("new")
    (tmp_path / "here").symlink_to(".")
    return lambda: {path: path.read_bytes() for path in tmp_path.glob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "plan --rules rules graph --html rules",
        "plan --rules rules graph --write-iopddl soft",
        "plan --rules soft graph --html cases/../rules",
        "plan graph --html hard",
        "plan graph --html old --write-iopddl ./old",
        "plan graph --html new --write-iopddl here/new",
        "plan graph --html new --write-iopddl to_new",
        "test call --junit call",
        "test call --rules rules --junit soft",
        "test call cases --junit to_case",
    ],
)
def test_a_flag_may_not_name_an_input_or_another_output(run, files, line):
    before = files()
    result = run(*line.split())
    assert (result.status, result.out) == (2, "")
    assert "would overwrite" in result.err
    assert files() == before


@pytest.mark.parametrize(
    "line",
    [
        "plan - --html graph < graph",
        "test - --junit call < call",
        "solve call >> call",
        "validate - < call >> call",
        "ops --rules rules >> rules",
        "plan --iopddl graph >> hard",
        "plan graph --html old >> old",
    ],
)
def test_nor_may_a_redirection(program, tmp_path, files, line):
    before = files()
    command = ["bash", "-c", f'"$0" {line}', program]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert "would overwrite" in done.stderr
    assert files() == before


def test_other_files_and_devices_are_written(run, tmp_path, files):
    assert run("plan", "graph", "--html", "old", "--write-iopddl", "new").status == 0
    assert "<svg" in (tmp_path / "old").read_text()
    assert run("plan", "graph", "--html", "/dev/null", "--write-iopddl", "/dev/null").status == 0
    # An op's name is no file's.
    with open(tmp_path / "neg", "wb") as out:
        assert run("solve", "neg", "--mesh", "2", "f32[4]", stdout=out).status == 0


@pytest.mark.parametrize(
    "edit", [lambda text: text + "// New.\n", lambda text: text.replace("x", "y", 1), lambda _: ""]
)
def test_update_refuses_a_file_that_changed_while_it_ran(program, tmp_path, mm, edit):
    # The answers repeat the ids and fill the pipe, so the program waits for us before it ends.
    text = (json.dumps({"id": "x" * 500_000, **mm}) + "\n") * 4
    path = tmp_path / "cases.jsonl"
    path.write_text(text)
    command = [program, "test", "--update", "--json", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.read(1)
        path.write_text(edit(text))
        assert b"changed while its cases ran" in process.stdout.read()
    assert process.returncode == 2
    assert path.read_text() == edit(text)
    assert list(tmp_path.iterdir()) == [path]
