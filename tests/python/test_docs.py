"""Runs what the README and the docs tell a reader to run, and holds them to the repository."""

import json
import os
import re
import shlex
import subprocess
import sys
from functools import cache

import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCE_FOLDERS = ("api", "engine", "examples", "moe", "python", "rules", "tools")


def blocks(page):
    """The language and text of each fenced block."""
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)


def in_language(*languages):
    return [
        pytest.param(text, id=f"{page.name}-{index}")
        for page in PAGES
        for index, (language, text) in enumerate(blocks(page))
        if language in languages
    ]


def squeezed(text):
    return " ".join(text.split())


@cache
def sources():
    files = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]
    return [squeezed(path.read_text(errors="replace")) for path in files if path.is_file()]


def is_excerpt(text):
    """Whether a file has this text, where a line of `// ...` or `# ...` stands for a gap."""
    parts = [squeezed(part) for part in re.split(r"^ *(?://|#) \.\.\.$", text, flags=re.MULTILINE)]
    return any(all(part in source for part in parts) for source in sources())


@pytest.fixture
def folder(tmp_path):
    """Stands in for the repository's root, so that what a command writes stays out of it."""
    for name in ("examples", "testdata", "schemas"):
        (tmp_path / name).symlink_to(ROOT / name)
    return tmp_path


@pytest.fixture
def shell(program, folder):
    def run(line):
        command = re.sub(r"(\./dev run|(?<![\w/.-])shardwise)(?= )", shlex.quote(program), line)
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=folder,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=300,
        )
        expected = re.search(r"# exits (\d)", line)
        assert done.returncode == (int(expected[1]) if expected else 0), f"{line}\n{done.stdout}"
        return done.stdout

    return run


def check_dev_command(line):
    """These build and test, so they cannot run from a test; what they name must exist."""
    _, command, *words = shlex.split(line, comments=True)
    assert re.search(rf"^  {command}\b", (ROOT / "dev").read_text(), re.MULTILINE), line
    for word in words:
        if word.startswith("//"):
            package, _, target = word.strip("/.").partition(":")
            assert (ROOT / package).is_dir(), line
            assert not target or f'"{target}"' in (ROOT / package / "BUILD").read_text(), line
        elif "/" in word and not word.startswith(("bazel-bin/", "dist/")):
            assert (ROOT / word).exists(), line


@pytest.mark.parametrize("text", in_language("sh"))
def test_commands_work(text, shell):
    for line in text.replace("\\\n", " ").strip().splitlines():
        if re.search(r"(^|\| )(\./dev run|shardwise) ", line):
            shell(line)
        elif line.startswith("./dev "):
            check_dev_command(line)
        elif line and not line.startswith("#"):
            # Those that install are run by tools/try_packages.sh.
            assert is_excerpt(line.split(" # ")[0]), f"nothing runs {line!r}"


@pytest.mark.parametrize("text", in_language("console"))
def test_commands_print_what_is_shown(text, shell):
    for session in text.replace("\\\n", " ").split("$ ")[1:]:
        line, _, shown = session.partition("\n")
        parts = re.split(r"^ *\.\.\.$", shown.strip(), flags=re.MULTILINE)
        printed = shell(line).strip()
        assert re.fullmatch(".*".join(re.escape(p.strip()) for p in parts), printed, re.S), printed


@pytest.mark.parametrize("text", in_language("c", "cpp", "cmake", "starlark"))
def test_code_is_from_a_file_that_is_built(text):
    assert is_excerpt(text)


@pytest.mark.parametrize("text", in_language("json"))
def test_json_is_accepted(text, shell, folder):
    if is_excerpt(text):
        return
    if "rule" in json.loads(text):
        text = f'{{"ops": [{text}]}}'
    (folder / "snippet.json").write_text(text)
    commands = {"ops": "ops --rules", "nodes": "plan", "tensor": "reshard", "op": "solve"}
    commands["ranks_per_host"] = "solve neg --mesh 2 'f32[4]' --cluster"
    command = next(command for key, command in commands.items() if key in json.loads(text))
    shell(f"shardwise {command} snippet.json")


def scripts():
    for page in PAGES:
        code = [text for language, text in blocks(page) if language == "python"]
        if script := "\n".join(text for text in code if not is_excerpt(text)):
            yield pytest.param(script, id=page.name)


@pytest.mark.parametrize("script", list(scripts()))
def test_python_runs(script, folder):
    (folder / "page.py").write_text(script)
    paths = [os.path.abspath(path) for path in os.environ["PYTHONPATH"].split(os.pathsep)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run(
        [sys.executable, "page.py"], cwd=folder, env=environment, check=True, timeout=600
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_blocks_are_checked_and_links_lead_somewhere(page):
    checked = {"sh", "console", "c", "cpp", "cmake", "starlark", "json", "python", "text"}
    assert {language for language, _ in blocks(page)} <= checked
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_table_of_ops_is_current(program):
    command = [sys.executable, ROOT / "tools/op_table.py", program]
    assert subprocess.check_output(command, text=True) == (ROOT / "docs/ops.md").read_text()


def includes(file):
    return re.findall(r'^ *# *include *["<](.*?)[">]', file.read_text(), re.MULTILINE)


def test_each_package_uses_only_those_above_it():
    table = (ROOT / "docs/architecture.md").read_text().split("## Packages")[1].split("\n\n")[2]
    packages = re.findall(r"^\| `([\w/]+)`", table, re.MULTILINE)
    engine = {f"engine/{build.parent.name}" for build in ROOT.glob("engine/*/BUILD")}
    assert {package for package in packages if package.startswith("engine/")} == engine
    for index, package in enumerate(packages):
        allowed = tuple(f"{name}/" for name in packages[: index + 1])
        for file in [*(ROOT / package).rglob("*.h"), *(ROOT / package).rglob("*.cc")]:
            for header in includes(file):
                assert header.startswith(allowed) or not (ROOT / header).is_file(), (file, header)


def test_one_package_sees_nlohmann_and_none_of_its_headers_does():
    folders = [ROOT / folder for folder in (*SOURCE_FOLDERS, "bench", "cli")]
    files = [file for folder in folders for kind in ("*.h", "*.cc") for file in folder.rglob(kind)]
    users = [file for file in files if any("nlohmann" in header for header in includes(file))]
    assert {(file.parent, file.suffix) for file in users} == {(ROOT / "engine/json", ".cc")}
