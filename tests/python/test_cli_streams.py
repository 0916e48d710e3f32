"""Input as people write it, its limits, and output to pipes, full disks and terminals."""

import gzip
import json
import os
import pty
import re
import resource
import subprocess

import pytest

SOLVE = ("solve", "--json", "-")
UNTIDY = """
// A comment.
{
  "op": " torch.ops.aten.mm.default", # Another.
  "mesh": {"shape": [2.0], },
  "args": {
    "mat2": {"shape": [6, 2], "dtype": " Torch.Float32", "placements": "(Shard(dim=0),)"},
    "self": {"shape": [4e1, 6, ], "dtype": "FP32", "placements": [" s( -2 ) "]}, /* Last. */
  },
  "note": [NaN, "é"],
}
"""


def cap_memory(megabytes):
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20, megabytes << 20))


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_an_untidy_file_gives_the_answer_of_a_clean_one(run, mm, encoding, zipped):
    # Enough to cross many of the reader's chunks.
    data = (UNTIDY * 500).replace("\n", "\r\n").encode(encoding)
    if zipped:
        data = gzip.compress(data[:1001]) + gzip.compress(data[1001:])
    assert run(*SOLVE, stdin=data) == run(*SOLVE, stdin=[mm] * 500)


def test_a_broken_line_gives_its_error_and_the_rest_run(run, mm):
    good = json.dumps(mm)
    misspelt = json.dumps({"id": "x", **mm}).replace("placements", "placments", 1)
    result = run(*SOLVE, stdin="\n".join([good, good[:30], misspelt, "oops", good]))
    assert result.status == 2
    assert ["error" in answer for answer in result.answers] == [False, True, True, True, False]
    message = "<stdin>:3: args[0].placments: unknown key 'placments'; did you mean 'placements'?"
    assert result.answers[2] == {"id": "x", "error": {"message": message}}


def test_an_error_from_binding_points_at_the_argument(run, tmp_path, mm):
    mm["args"][1]["shape"] = [5, 2]
    text = json.dumps(mm, indent=1)
    (tmp_path / "call.json").write_text(text)
    line = text[: text.rindex("{")].count("\n") + 1
    assert f"call.json:{line}: args[1]: mm: " in run("solve", "call.json").err


def test_damaged_gzip_is_refused(run, mm):
    data = gzip.compress(json.dumps(mm).encode())
    assert "cut short" in run(*SOLVE, stdin=data[:-12]).err
    assert "damaged" in run(*SOLVE, stdin=data[:-8] + bytes(8)).err
    assert "damaged" in run(*SOLVE, stdin=data + json.dumps(mm).encode()).err


def test_each_answer_comes_before_the_next_line_is_sent(program, mm):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["timeout", "60", program, *SOLVE], **pipes) as process:
        for line, key in [("{}", "error"), (json.dumps(mm), "cost"), ('{"op', "error")] * 2:
            print(line, file=process.stdin, flush=True)
            assert key in json.loads(process.stdout.readline())


def test_memory_does_not_grow_with_the_input(run, mm):
    line = json.dumps({**mm, "note": "x" * 10_000}) + "\n"
    data = gzip.compress(line.encode() * 1000) * 20
    result = run(*SOLVE, stdin=data, preexec_fn=cap_memory(100))
    assert (result.status, len(result.answers)) == (0, 20_000)


@pytest.mark.parametrize(
    ("start", "filler", "megabytes", "end", "message"),
    [
        (b'{"note": "', b"x", 4000, b"", "limit of 64 MiB"),
        (b"", b" ", 4000, b"", "limit of 64 MiB"),
        (b'{"args": ', b"[", 1, b"", "nest deeper"),
        (b'{"args": [', b"0,", 40, b"]}", "limit of 4194304 values"),
        (b'{"op": "sum", "mesh": [2], "args": [[', b"0,", 1, b"]]}", "limit of 65536"),
    ],
)
def test_limits_hold_after_gunzip(run, start, filler, megabytes, end, message):
    megabyte = gzip.compress(filler * ((1 << 20) // len(filler)))
    data = gzip.compress(start) + megabyte * megabytes + gzip.compress(end)
    result = run(*SOLVE, stdin=data, preexec_fn=cap_memory(2048))
    assert result.status == 2
    assert message in result.answer["error"]["message"]


@pytest.mark.parametrize(("command", "status"), [("solve", 0), ("validate", 1)])
def test_a_closed_pipe_ends_quietly_but_passes_no_unfinished_check(run, mm, command, status):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = run(command, "-", stdin=[{**mm, "note": "x" * 100_000}] * 3, stdout=pipe)
    assert (result.status, result.err) == (status, "")


def test_a_full_disk_is_an_error(run, tmp_path, mm):
    def allow_no_bytes():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    with open(tmp_path / "out", "wb") as out:
        result = run(*SOLVE, stdin=mm, stdout=out, preexec_fn=allow_no_bytes)
    assert result.status == 2
    assert "cannot write" in result.err


def test_control_characters_never_come_out_raw(run, mm):
    nasty = "a\x1b[2J\x9b\x07\r\u202e"
    named = {**mm, "id": nasty, "mesh": {"shape": [2], "names": [nasty]}}
    results = [
        run("solve", "-", stdin=[named, {**mm, "op": nasty}, {**mm, nasty: 1}]),
        run("test", "-", stdin={**named, "expect": {"error": nasty}}),
        run("solve", "--json", b"\xff\x1b.json"),
        run(nasty),
        run(*SOLVE, stdin=named),
    ]
    for result in results:
        assert "\\u001b" in result.out + result.err
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", result.out + result.err)
    assert results[-1].answer["id"] == nasty


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_colour_needs_a_terminal_and_no_no_color(run, mm, no_color, is_coloured):
    env = {"TERM": "xterm", "NO_COLOR": no_color}
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as out:
        run("solve", "-", stdin=mm, stdout=out, env=env)
        assert (b"\x1b[" in shown.read(4096)) == is_coloured
    assert "\x1b" not in run("solve", "-", stdin=mm, env=env).out
