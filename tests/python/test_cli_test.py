"""`shardwise test`: each key of `expect` can pass and can fail; --update; --junit."""

import gzip
import json
import resource
from xml.etree import ElementTree

import pytest

ROWS = {"inputs": ["S(0)", "R"], "outputs": ["S(0)"]}
WRONG_ROWS = {"inputs": ["S(0)", "R"], "outputs": ["R"]}
RECORDED = '{"inputs": [["S(0)"], ["R"]], "outputs": [["S(0)"]], "fallback": false, "bytes": 24}'


@pytest.mark.parametrize(
    ("key", "right", "wrong", "actual"),
    [
        ("offers", [ROWS], [ROWS, WRONG_ROWS], "not offered"),
        ("never", [WRONG_ROWS], [WRONG_ROWS, ROWS], "offered"),
        ("inputs", [["Shard(-2)"], "r"], [["R"], ["R"]], '[["S(0)"], ["R"]]'),
        ("outputs", [["S(0)"]], [["S(1)"]], '[["S(0)"]]'),
        ("mutated", {}, {"self": ["R"]}, "{}"),
        ("fallback", False, True, "false"),
        ("bytes", 24, 25, "24"),
        ("max_bytes", 24, 23, "24"),
        ("ok", True, False, "true"),
        ("error", False, True, "no error"),
    ],
)
def test_each_key(run, mm, key, right, wrong, actual):
    result = run("test", "-", stdin=[{**mm, "expect": {key: value}} for value in (right, wrong)])
    title, expected_line, actual_line, summary = result.out.splitlines()
    assert (result.status, title, summary) == (1, "FAILED <stdin>:2", "1 passed, 1 failed")
    assert expected_line.split()[:2] == [key, "expected"]
    assert actual_line.split(maxsplit=1) == ["actual", actual]


def test_an_error_must_have_the_expected_words_and_not_in_the_files_name(run, tmp_path, mm):
    mm["mesh"] = [0]
    cases = [{**mm, "expect": {"error": words}} for words in ("1 rank", "cases", False)]
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    result = run("test", "--json", "cases.json")
    assert [answer["passed"] for answer in result.answers] == [True, False, False, 1]
    assert result.status == 1


def test_a_case_is_validated_by_default(run, mm):
    result = run("test", "-", stdin={**mm, "strategy": WRONG_ROWS, "expect": {"bytes": 24}})
    assert (result.status, result.out.split()[2]) == (1, "ok")


def test_never_passes_over_a_rewrite(run):
    row = {"inputs": ["S(0)", "R"], "outputs": ["P(sum)"]}
    args = [{"shape": [8, 4]}, {"shape": [5], "dtype": "int64"}]
    case = {
        "op": "embedding",
        "mesh": [2],
        "args": args,
        "expect": {"offers": [row], "never": [row]},
    }
    assert run("test", "-", stdin=case).out == "1 passed, 0 failed\n"


@pytest.mark.parametrize(
    "expect", [{"byts": 24}, {"bytes": "24"}, {"never": [{"inputs": ["R"]}]}, {"error": 1}, []]
)
def test_a_malformed_expectation_is_bad_input(run, mm, expect):
    result = run("test", "-", stdin={**mm, "expect": expect})
    assert result.status == 2
    assert "<stdin>:1: expect" in result.out


def test_folders_are_searched(run, tmp_path, mm):
    (tmp_path / "cases/deep").mkdir(parents=True)
    assert run("test", "cases").status == 2
    (tmp_path / "cases/a.json").write_text(json.dumps(mm))
    (tmp_path / "cases/deep/b.jsonl.gz").write_bytes(gzip.compress(json.dumps(mm).encode()))
    (tmp_path / "cases/README.md").write_text("No case.")
    assert run("test", "cases").out == "2 passed, 0 failed\n"


def test_update_adds_to_new_cases_and_keeps_every_other_byte(run, tmp_path, mm):
    members = json.dumps(mm)[1:-1]
    text = (
        "\ufeff// Cases.\r\n"
        '{%(mm)s, "expect": {"bytes": 1}}\r\n'
        '{"note": "é", %(mm)s%(comma)s%(inline)s}\r\n'
        "{%(mm)s,%(inline)s }\r\n"
        "{\r\n  %(mm)s%(comma)s // Why.%(own_line)s\r\n}\r\n"
        '{"op": "mm"}\r\n'
    )
    expect = f'"expect": {RECORDED}'
    before = text % {"mm": members, "comma": "", "inline": "", "own_line": ""}
    after = text % {
        "mm": members,
        "comma": ",",
        "inline": f" {expect}",
        "own_line": f"\r\n  {expect}",
    }
    path = tmp_path / "cases.jsonl"
    path.write_bytes(before.encode())
    path.chmod(0o640)
    (tmp_path / "link.jsonl").symlink_to(path)
    assert "recorded 3 expectations" in run("test", "--update", "link.jsonl").out
    assert (path.read_bytes().decode(), path.stat().st_mode & 0o777) == (after, 0o640)
    assert run("test", "cases.jsonl").out.endswith("3 passed, 2 failed\n")


def test_an_update_that_cannot_finish_leaves_the_file(run, tmp_path, mm):
    def allow_few_bytes():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))

    files = {"a.json": json.dumps(mm).encode(), "b.json": json.dumps(mm).encode("utf-16")}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    assert run("test", "--update", "a.json", preexec_fn=allow_few_bytes).status == 2
    assert run("test", "--update", "b.json").status == 2
    assert run("test", "--junit", "a.json", "b.json").status == 2
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_junit(run, tmp_path, mm):
    cases = [mm, {**mm, "id": '<&"\x01\uffff>', "expect": {"bytes": 1}}]
    assert run("test", "--junit", "report.xml", "-", stdin=cases).status == 1
    suite = ElementTree.parse(tmp_path / "report.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert suite[1].get("name") == '<&"\\u0001\\uffff>'
    assert suite[1].find("failure").get("message") == "bytes: expected 1, actual 24"
