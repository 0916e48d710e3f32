"""Emits the rule of each PyTorch op in the registry, and holds it to the engine and to `check`.

The engine is asked about calls that the rule was not made from: those in testdata/, and a walk with
another seed. The exit status is 1 if a rule is wrong.
"""

import argparse
import gc
import importlib
import itertools
import json
import multiprocessing
import random
import re
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.distributed.tensor import Replicate

import shardwise
import shardwise.torch
from bench.common import ROOT, Json
from shardwise._reference import Reference
from shardwise.torch._hooks.ops import find_op
from shardwise.torch._values import decode
from shardwise.torch.auditing.case import AuditCase
from shardwise.torch.checking import internals
from shardwise.torch.emitting.explore import Explorer
from shardwise.torch.emitting.form import Form
from shardwise.torch.emitting.probes import LOCAL_COUNTS

RANKS = (2, 3)


@dataclass
class Result:
    op: str
    status: str = "agrees"
    detail: str = ""
    calls: int = 0
    seconds: float = 0
    splits: Counter[str] = field(default_factory=Counter)  # The samples' rows that split an input.


def load(source: str) -> Any:
    """The emitted function. It stays registered, so each op is judged in a process of its own."""
    module = ModuleType("emitted")
    exec(source, vars(module))
    *_, function = (value for name, value in vars(module).items() if name.endswith("_rule"))
    return function


def listed(function: Any, form: Form, arguments: Json, ranks: int) -> set[tuple[str, ...]]:
    """The rows that the function gives, each as the placements of the tensors that there are."""
    mesh = SimpleNamespace(ndim=1, shape=(ranks,), size=lambda: ranks)

    def given(value: Any, kind: str) -> Any:
        if isinstance(value, list):
            return [given(entry, kind) for entry in value]
        if not isinstance(value, dict):
            return decode(value, "ScalarType" if kind == "dtype" else kind)
        shape, dtype = tuple(value["shape"]), getattr(torch, value["dtype"])
        placed = {"device_mesh": mesh, "placements": [Replicate()]}
        return SimpleNamespace(shape=shape, ndim=len(shape), dtype=dtype, **placed)

    values = {a: given(arguments[a.key], a.kind) for a in form.arguments}
    args = [value for a, value in values.items() if not a.is_keyword_only]
    rows = function(*args, **{a.key: value for a, value in values.items() if a.is_keyword_only})
    return {
        (*(str(p) for p in (*inputs, *results) if p is not None), *[LOCAL_COUNTS] * bool(counts))
        for (results, inputs), counts in zip(rows, rows.counts, strict=True)
    }


def offered(form: Form, arguments: Json, ranks: int) -> set[tuple[str, ...]]:
    """The engine's, in the same form. A list of results has one placement."""
    call = {"op": form.op_name, "mesh": [ranks], "args": arguments}
    rows = set()
    for row in form.reference.engine.strategies(call)["strategies"]:
        results = list(filter(None, row["outputs"]))
        if any(result.is_list for result in form.results) and len(set(results)) == 1:
            results = results[:1]
        if row.get("rewrite") in (None, LOCAL_COUNTS):
            rows.add(tuple(filter(None, [*row["inputs"], *results, row.get("rewrite")])))
    return rows


def regression_calls(form: Form) -> Iterator[Json]:
    names = {form.reference.entry["name"], *form.reference.entry["aliases"]}
    for file in sorted((ROOT / "testdata").glob("*.jsonl")):
        for line in file.read_text().splitlines():
            if (found := re.search(r'"op": "(.*?)"', line)) and found[1] in names:
                case = json.loads(line)
                keys, given = [a.key for a in form.arguments], case.get("args", {})
                given = dict(zip(keys, given, strict=False)) if isinstance(given, list) else given
                defaults = {a.key: a.default for a in form.arguments}
                if "error" not in case.get("expect", {}):
                    yield json.loads(
                        json.dumps(defaults | given | case.get("kwargs", {}), default=str),
                        object_hook=unplaced,
                    )


def unplaced(value: Json) -> Json:
    is_tensor = isinstance(value.get("shape"), list) and all(type(n) is int for n in value["shape"])
    return {"shape": value["shape"], "dtype": value.get("dtype", "float32")} if is_tensor else value


def compare(result: Result, function: Any, count: int, seed: int = 0) -> None:
    form = Form(Reference(result.op))
    explorer = Explorer(form, seed + 1)
    samples = [call.arguments for call in explorer.samples]
    others = [call.arguments for call in explorer.walk(count)]
    probed = [*samples, *others]
    if not explorer.samples[0].answer["is_entrywise"]:
        others += regression_calls(form)
    for arguments, ranks in itertools.product([*samples, *others], RANKS):
        try:
            theirs, ours = offered(form, arguments, ranks), listed(function, form, arguments, ranks)
        except shardwise.Error:
            continue
        except Exception as error:
            frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
            is_misread = not any(arguments is own for own in probed)  # A case in another notation.
            if "results_of" in frames or is_misread:  # The first is a call that PyTorch refuses.
                continue
            raise
        result.calls += ranks == RANKS[0]
        if extra := [row for row in ours - theirs if set(row) != {"R"}]:
            result.status, result.detail = "wrong", f"{extra[0]} on {ranks} ranks for {arguments}"
        if any(arguments is sample for sample in samples):
            splits = [row for row in theirs if any(p[0] == "S" for p in row[:-1] or row)]
            result.splits.update("emitted" if row in ours else "left" for row in splits)


def judge(op: str, options: argparse.Namespace) -> Result:
    result = Result(op)
    try:
        function = load(shardwise.torch.emit(op, seed=options.seed).source)
    except shardwise.Error as error:
        return Result(op, "refused", str(error))
    try:
        compare(result, function, options.calls, options.seed)
    except Exception as error:
        result.status, result.detail = "wrong", f"it raises {error!r}"
    if not options.no_check and result.status != "wrong":
        own = internals.registrations(find_op(op))[:1]
        verdict = AuditCase(find_op(op), own, [], options.ranks, options.seed).judge()
        result.status, result.detail = verdict.status, verdict.summary.partition("; since `")[0]
    return result


def _define_npu_ops(names: list[str]) -> None:
    """Most have a stand-in for their kernel in the tests. The others borrow the registry's."""
    sys.path.append(str(ROOT / "tests/python"))
    defined = importlib.import_module("npu_ops").SCHEMAS
    for name in names:
        if name.startswith("npu.") and name not in defined:
            signature = "".join(Reference(name).schema.partition("(")[1:])
            torch.library.define(f"npu::{name.split('.')[1]}", signature)


def _mesh(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split("x")))


def _judge(job: tuple[str, argparse.Namespace]) -> Result:
    try:
        result = judge(*job)
    except Exception as error:
        result = Result(job[0], "wrong", f"it raises {error!r}")
    result.seconds = time.process_time()
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="keep to the ops that match it")
    parser.add_argument("--sample", type=int, help="keep to so many ops, drawn by chance")
    parser.add_argument("--calls", type=int, default=1000, help="new calls for each op")
    parser.add_argument("--no-check", action="store_true", help="only compare with the engine")
    parser.add_argument("--ranks", type=_mesh, nargs="+", help="keep `check` to these meshes")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0, help="of the sample, the rules and the data")
    options = parser.parse_args()
    names = [alias for op in shardwise.ops() for alias in op["aliases"]]
    names = [n for n in names if n.startswith(("aten.", "npu.")) and re.search(options.pattern, n)]
    _define_npu_ops(names)
    random.Random(options.seed).shuffle(names)
    jobs = [(name, options) for name in names[: options.sample]]
    torch.set_num_threads(1)
    torch.ops.aten.add.Tensor(*[torch.empty(1, device="meta")] * 2)  # Loads PyTorch's meta kernels.
    gc.freeze()  # Or each process would copy and search all of PyTorch's objects.
    results = []
    with multiprocessing.get_context("fork").Pool(options.jobs, maxtasksperchild=1) as pool:
        for result in pool.imap_unordered(_judge, jobs):
            left = f"({result.splits['left']} splits left)" * bool(result.splits["left"])
            print(
                f"{result.status:12}{result.seconds:4.0f} s  {result.op} {left} {result.detail}",
                flush=True,
            )
            results.append(result)
    splits = sum((result.splits for result in results), Counter[str]())
    print(dict(Counter(result.status for result in results)))
    print(f"{sum(result.calls for result in results):,} calls were compared with the engine")
    print(f"{splits['emitted']:,} of the samples' {splits.total():,} splits were emitted")
    return any(result.status == "wrong" for result in results)


if __name__ == "__main__":
    sys.exit(main())
