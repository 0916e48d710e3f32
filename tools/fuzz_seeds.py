"""Writes the fuzzer's first inputs and its dictionary into a folder.

Standard input is the output of `shardwise ops --json`.
"""

import hashlib
import json
import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
CASES_PER_FILE = 25
WORDS = """
    Tensor Tensor(a!) Tensor? Tensor[] Scalar SymInt int[2] ScalarType float bool str -> ... *,
    S(0) S(-1) S(0)[1] P(sum) P(max) Shard(dim=0) Replicate() Partial() f32[4,6] i64[] bf16 @ --to=
    None True null -inf nan 1e308 65536 2147483648 72057594037927936 9223372036854775807
    -9223372036854775808 .shape[0] /* */ // ```
"""
PLACEMENTS = ["S(0),R", "(Shard(dim=-1), Partial(max))", "S(0)[1], S(0)[0]", "P(sum)S(1)R"]
FACTORS = ["mk,kn->mn\nf32[6,4],f32[4,3]", "...A_,...1->...A\nf32[2,3,4,5],f32[3,1]"]
ONE_LINERS = [
    "dp=2,tp=4\nmm\nbf16[40,16]@S(0),R\nbf16[16,8]@R,S(1)\n--to=R,R",
    "2x3\nf32[8,8]@P,S(1)\n--to=S(0),R",
    "4\ncat\n[f32[4]@S(0), f32[6]]\ndim=-1",
    "2\ndiv.Tensor_mode\nf32[4]\n-0.5\nrounding_mode=floor",
]
RULES = {
    "ops": [
        {"op": "relu", "rule": {"pointwise": True, "increasing_in": ["self"]}},
        {
            "schema": "my::f(Tensor x, Tensor? w, int k=2) -> Tensor",
            "outputs": [{"shape": ["x.shape[0] * k", 3], "dtype": "x", "if": "w"}],
            "rule": {"rows": [{"x": "S(0)", "result": "S(0)", "if": {"even": "x"}}]},
            "ranges": {"w": [0, "x.shape[-1] / k"]},
            "samples": ["f32[6,4], i64[3]"],
        },
        {
            "schema": "my::g(Tensor a, Tensor b) -> Tensor",
            "kernel": "mm",
            "rule": {"factors": "mk,kn->mn", "linear_in": ["a", "b"]},
            "samples": ["f32[6,4], f32[4,3]"],
        },
    ]
}
PROBLEM = {
    "problem": {
        "nodes": {"intervals": [[0, 2], [1, 3]], "costs": [[1, 2], [3]], "usages": [[2, 1], [1]]},
        "edges": {"nodes": [[0, 1]], "costs": [[5, 0]]},
        "usage_limit": 3,
    }
}


def descriptions(dice: random.Random) -> Iterator[str]:
    for path in sorted(ROOT.glob("testdata/*.jsonl")):
        cases = [line for line in path.read_text().splitlines() if line.startswith("{")]
        for case in dice.sample(cases, min(len(cases), CASES_PER_FILE)):
            yield re.sub(r',\s*"expect".*', "}", case)


def seeds(ops: list[Any]) -> dict[str, list[str] | list[bytes]]:
    dice = random.Random(0)
    cases = list(descriptions(dice))
    commands = ["strategies", "solve", "reshard", "validate"]
    custom = '{"op": "my::g", "mesh": [2], "args": [{"shape": [2, 4]}, {"shape": [4, 2]}]}'
    return {
        "schema": [op["schema"] for op in ops],
        "placements": PLACEMENTS,
        "factors": FACTORS,
        "one_line": ONE_LINERS,
        "rules": [json.dumps({"ops": [entry]}) for entry in RULES["ops"]],
        "description": cases,
        "call": [f"{op['name']}\n".encode() + dice.randbytes(40) for op in ops],
        "graph": [path.read_text() for path in ROOT.glob("examples/*graph.json")],
        "problem": [json.dumps(PROBLEM)],
        "abi": [f'{dice.choice(commands)}\n{{"rank": 1}}\n\n{case}' for case in cases[::5]]
        + [f"discover\n\n{json.dumps(RULES)}\n{custom}"],
    }


def dictionary() -> str:
    schemas = "".join(path.read_text() for path in ROOT.glob("schemas/*.json"))
    words = {*WORDS.split(), *re.findall(r'"[a-z_]+":', schemas)}
    return "".join(json.dumps(word) + "\n" for word in sorted(words))


def main() -> None:
    work = Path(sys.argv[1])
    for target, inputs in seeds([json.loads(line) for line in sys.stdin]).items():
        folder = work / "corpus" / target
        folder.mkdir(parents=True, exist_ok=True)
        for seed in inputs:
            data = seed.encode() if isinstance(seed, str) else seed
            (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)
    (work / "words.dict").write_text(dictionary())


if __name__ == "__main__":
    main()
