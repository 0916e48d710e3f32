"""The order of the packages, and what the public headers bring into a host."""

import re
import runpy

from conftest import ROOT

LAYERS = runpy.run_path(ROOT / "tools/bazel/layers.bzl")["LAYERS"]


def first_column(page, heading):
    table = (ROOT / "docs" / page).read_text().split(heading)[1].split("\n\n")[0]
    return re.findall(r"^\| `([\w/.]+)`", table, re.MULTILINE)


def with_includes(names):
    found = set()
    while names:
        found |= names
        text = "".join((ROOT / name).read_text() for name in names)
        names = set(re.findall(r'^#include "((?!absl/).*)"', text, re.MULTILINE)) - found
    return found


def macros_of(headers):
    text = "".join((ROOT / name).read_text() for name in with_includes(set(headers)))
    return set(re.findall(r"^ *# *define +(\w+)", text, re.MULTILINE))


def test_bazel_enforces_the_documented_layers():
    assert first_column("architecture.md", "| Package |") == LAYERS
    for package in LAYERS:
        build = (ROOT / package / "BUILD").read_text()
        assert "//visibility:public" not in build, package
        assert set(re.findall(r"//tools/bazel:above_([\w/]+)", build)) <= {package}


def test_the_public_headers_define_only_prefixed_macros():
    macros = macros_of([*first_column("embedding.md", "| Public header |"), "api/shardwise.h"])
    assert "SHARDWISE_RETURN_IF_ERROR" in macros
    assert {name for name in macros if not name.startswith("SHARDWISE_")} == set()


def test_the_tarball_has_the_public_and_the_released_headers():
    listed = (ROOT / "tools/package/tarball.py").read_text().split("PUBLIC_HEADERS = [")[1]
    shipped = with_includes(set(re.findall(r'"(.*\.h)"', listed.split("]")[0])))
    released = (ROOT / "tests/released/0.1.0/headers.txt").read_text().split()
    assert {*first_column("embedding.md", "| Public header |"), *released} <= shipped
