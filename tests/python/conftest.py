"""Fixtures that run the built program, whose path is in the variable SHARDWISE."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))  # For the benchmarks' code.
TORCH = tuple(map(int, metadata.version("torch").split(".")[:2]))
IS_OLDEST_TORCH = TORCH == (2, 10)


def skip_on_oldest_torch(flaw):
    """For a test of what DTensor itself does."""
    return pytest.mark.skipif(IS_OLDEST_TORCH, reason=f"PyTorch 2.10 {flaw}")


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def answers(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def answer(self):
        (only,) = self.answers
        return only


@pytest.fixture(scope="session")
def program():
    return str(Path(os.environ.get("SHARDWISE", ROOT / "bazel-bin/cli/shardwise")).resolve())


@pytest.fixture
def run(program, tmp_path):
    """Runs the program in `tmp_path`. `stdin` is bytes, text, or descriptions to send as lines."""

    def run(*arguments, stdin=b"", **options):
        if isinstance(stdin, dict):
            stdin = [stdin]
        if isinstance(stdin, list):
            stdin = "".join(json.dumps(description) + "\n" for description in stdin)
        done = subprocess.run(
            [program, *arguments],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            cwd=tmp_path,
            timeout=120,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
        )
        return Result(done.returncode, (done.stdout or b"").decode(), done.stderr.decode())

    return run


@pytest.fixture
def mm():
    """A call whose cheapest strategy gathers `mat2`, for 24 bytes."""
    return {
        "op": "mm",
        "mesh": [2],
        "args": [
            {"shape": [40, 6], "placements": ["S(0)"]},
            {"shape": [6, 2], "placements": ["S(0)"]},
        ],
    }
