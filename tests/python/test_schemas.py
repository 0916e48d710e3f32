"""The JSON Schemas take what the program takes, and know the same keys."""

import copy
import gzip
import json
import re

import pytest
from conftest import ROOT
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

SCHEMAS = {path.name: json.loads(path.read_text()) for path in ROOT.glob("schemas/*.json")}
REGISTRY = Registry().with_resources(
    (name, Resource.from_contents(schema)) for name, schema in SCHEMAS.items()
)
COMMANDS = {
    "description": ["test", "file.json"],
    "reshard": ["test", "file.json"],
    "graph": ["test", "file.json"],
    "rules": ["ops", "neg", "--rules", "file.json"],
    "cluster": ["reshard", "--cluster", "file.json", "--mesh", "2", "f32[4]", "--to", "R"],
    "iopddl": ["plan", "--iopddl", "file.json"],
}

# Between them they hold every kind of object that has fixed keys.
WHOLE = {"inputs": [["R"]], "outputs": [["R"]]}
COLLECTIVES = [{"all_reduce": "self"}, {"fetch": "self", "footprints": [{"dim": 0}]}]
SAMPLES = {
    "description": {
        "op": "f",
        "schema": "f(Tensor a) -> Tensor",
        "mesh": {"shape": [2], "routing": {"ends": [4]}},
        "args": [{"shape": [4]}],
        "outputs": [{"shape": [4]}],
        "strategy": WHOLE,
        "expect": {"fallback": True},
    },
    "reshard": {"mesh": [2], "tensor": {"shape": [4]}, "to": ["R"], "expect": {"bytes": 0}},
    "graph": {
        "mesh": [2],
        "device": {},
        "inputs": [{"name": "x", "shape": [4]}],
        "nodes": [{"op": "neg", "args": [{"ref": "x"}], "outputs": [{"name": "y"}]}],
        "outputs": [{"ref": "y"}],
        "expect": {"bytes": 0},
    },
    "rules": {
        "ops": [
            {"op": "neg", "rule": {"rows": [{"self": "S(0)", "if": {"even": "self"}}]}},
            {"schema": "f(Tensor a) -> Tensor", "outputs": [{"like": "a"}]},
            {
                "op": "clone",
                "rule": {
                    "rows": [{"shard_broadcast": {"dim": 0, "shape": [4], "operands": "self"}}],
                    "linear_in": [{"inputs": "self"}],
                    "selects_or": [{"inputs": "self", "fill": 0}],
                    "monotone_in": [{"inputs": "self", "slope": 1}],
                    "rewrites": {"send": {"collectives": COLLECTIVES, "lines": ["return self"]}},
                },
            },
        ]
    },
    "cluster": {"preset": "h100", "within_host": {"latency": 0}, "device": {}},
    "iopddl": {
        "problem": {
            "nodes": {"intervals": [[0, 1]], "costs": [[1]], "usages": [[1]]},
            "edges": {"nodes": [], "costs": []},
        }
    },
}


def validator(kind):
    return Draft202012Validator({"$ref": f"{kind}.json"}, registry=REGISTRY)


def kind_of(value):
    keys = {"op": "description", "tensor": "reshard", "nodes": "graph", "ops": "rules"}
    keys["ranks_per_host"] = "cluster"
    return next((kind for key, kind in {**keys, "problem": "iopddl"}.items() if key in value), None)


def objects_in(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from objects_in(entry)


def key_sets(errors):
    """The keys of each closed object that refused a key."""
    for error in errors:
        if error.validator == "additionalProperties":
            yield frozenset(error.schema["properties"])
        yield from key_sets(error.context)


def project_files():
    for path in [*ROOT.glob("testdata/*.jsonl"), *ROOT.glob("examples/**/*.jsonl")]:
        yield from (line for line in path.read_text().splitlines() if line.startswith("{"))
    for path in [*ROOT.glob("testdata/*.json"), *ROOT.glob("examples/**/*.json")]:
        yield path.read_text()
    # The other graphs come from the same exporter, and take a minute to validate.
    yield gzip.decompress((ROOT / "testdata/graphs/llama-tiny.json.gz").read_bytes())
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = path.read_text() if path.exists() else ""
        yield from re.findall(r"```json\n(\{(?:[^`]*\n\}|.*\}))\n```", text)


@pytest.mark.parametrize("name", SCHEMAS)
def test_each_schema_is_well_formed(name):
    Draft202012Validator.check_schema(SCHEMAS[name])


def test_the_projects_own_files_are_valid(run, tmp_path):
    validators = {kind: validator(kind) for kind in COMMANDS}
    checked = 0
    for value in map(json.loads, project_files()):
        kind = kind_of(value)
        if kind is None:
            continue
        checked += 1
        if errors := list(validators[kind].iter_errors(value)):
            value.pop("expect", None)
            (tmp_path / "file.json").write_text(json.dumps(value))
            assert run(*COMMANDS[kind]).status != 0, f"{value}: {errors[0].message}"
    assert checked > 500


def test_the_schemas_and_the_program_know_the_same_keys(run, tmp_path):
    def answer(kind, value):
        (tmp_path / "file.json").write_text(json.dumps(value))
        return run(*COMMANDS[kind])

    seen = set()
    for kind, sample in SAMPLES.items():
        assert validator(kind).is_valid(sample)
        assert answer(kind, sample).status == 0
        for index in range(len(list(objects_in(sample)))):
            spoilt = copy.deepcopy(sample)
            list(objects_in(spoilt))[index]["qqqqqqqq"] = 0
            assert not validator(kind).is_valid(spoilt)
            result = answer(kind, spoilt)
            assert result.status != 0
            if listed := re.search("the keys here are ([a-z_, ]*)", result.out + result.err):
                keys = frozenset(listed[1].split(", "))
                assert keys in set(key_sets(validator(kind).iter_errors(spoilt)))
                seen.add(keys)
    closed = [o for o in objects_in(SCHEMAS) if o.get("additionalProperties") is False]
    assert seen == {frozenset(o["properties"]) for o in closed}
