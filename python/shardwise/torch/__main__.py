"""`python -m shardwise.torch`. See docs/back-ends.md and, for `calibrate`, docs/clusters.md."""

import argparse
import dataclasses
import gc
import importlib
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

import shardwise
from shardwise.torch import audit, emit
from shardwise.torch._calibrate import calibrate
from shardwise.torch.auditing.verdict import NOT_CHECKED
from shardwise.torch.emitting.remarks import label_of


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0 if all is well, 1 if a rule is wrong, and 2 for bad input."""
    options = _parser().parse_args(arguments)
    if os.getcwd() not in sys.path:  # As `python -m` has it.
        sys.path.insert(0, os.getcwd())
    try:
        for path in options.rules:
            shardwise.load_rules(path)
        for name in options.imports:
            _load(name)
        return int(options.run(options))
    except (shardwise.Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m shardwise.torch")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    own = commands.add_parser("audit", help="check the rules that a package registers with DTensor")
    own.set_defaults(run=_audit)
    own.add_argument("target", help="a module, or a namespace of torch.ops")
    own.add_argument("--only", nargs="+", metavar="OP", help="keep to these ops")
    own.add_argument("--samples", metavar="MODULE:NAME", help="a dict from ops to lists of calls")
    own.add_argument("--ranks", nargs="+", type=_mesh, metavar="MESH", help="such as 2 3 2x2")
    own.add_argument("--strict", action="store_true", help="fail too if an op is not checked")
    own.add_argument("--json", action="store_true", help="print a line of JSON for each op")
    own = commands.add_parser("emit", help="write rules out as register_sharding functions")
    own.set_defaults(run=_emit)
    own.add_argument("ops", nargs="+", metavar="OP", help="such as npu.npu_swiglu.default")
    own.add_argument("-o", "--output", type=Path, metavar="FILE", help="in place of stdout")
    own.add_argument("--cases", type=Path, metavar="FILE", help="write cases for `shardwise test`")
    for own in commands.choices.values():
        repeated: dict[str, Any] = {"action": "append", "default": []}
        own.add_argument("--rules", metavar="FILE", help="load a rule file first", **repeated)
        own.add_argument(
            "--import", dest="imports", metavar="MODULE", help="import it first", **repeated
        )
        own.add_argument("--seed", type=int, default=0)
    own = commands.add_parser("calibrate", help="under torchrun: measure the cluster")
    own.set_defaults(run=_calibrate, rules=[], imports=[])
    own.add_argument("-o", "--output", type=Path, metavar="FILE", help="in place of stdout")
    own.add_argument("--ranks-per-host", type=int, metavar="N", help="by default, torchrun's")
    own.add_argument("--largest", type=int, metavar="BYTES", help="of the tensors to send")
    return parser


def _mesh(text: str) -> list[int]:
    return [int(size) for size in text.split("x")]


def _load(name: str) -> Any:
    """A module, or with MODULE:NAME one of its values."""
    module, _, attribute = name.partition(":")
    try:
        loaded = importlib.import_module(module)
        return getattr(loaded, attribute) if attribute else loaded
    except Exception as error:
        raise shardwise.Error(f"cannot load {name}: {type(error).__name__}: {error}") from error


def _audit(options: argparse.Namespace) -> int:
    result = audit(
        options.target,
        samples=options.samples and _load(options.samples),
        only=options.only,
        ranks=options.ranks,
        seed=options.seed,
        quiet=options.json,
    )
    for verdict in result.verdicts.values() if options.json else ():
        print(json.dumps({"status": verdict.status, **dataclasses.asdict(verdict)}))
    for note in result.notes if options.json else ():
        print(note, file=sys.stderr)
    return not result.ok or bool(options.strict and result.with_status(NOT_CHECKED))


def _emit(options: argparse.Namespace) -> int:
    emitted = emit(*options.ops, seed=options.seed)
    if options.cases:
        options.cases.write_text(emitted.cases)
    if not options.output:
        print(emitted.source, end="")
        return 0
    options.output.write_text(emitted.source)
    for op, remarks in emitted.inexpressible.items():
        for reason, rows in remarks.items():
            print(f"{op}: {label_of(reason)}: {'; '.join(rows)}\n  {reason}")
    return 0


def _calibrate(options: argparse.Namespace) -> int:
    if "LOCAL_RANK" not in os.environ:
        raise shardwise.Error("calibrate: start it with torchrun, on every host of the cluster")
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    if device.type != "cpu":
        torch.accelerator.set_device_index(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group(dist.get_default_backend_for_device(device))
    try:
        per_host = options.ranks_per_host or int(os.environ["LOCAL_WORLD_SIZE"])
        largest = options.largest or 1 << (23 if device.type == "cpu" else 28)
        text = json.dumps(calibrate(per_host, device, largest), indent=2) + "\n"
        if dist.get_rank() == 0:
            (options.output.write_text if options.output else sys.stdout.write)(text)
    finally:
        dist.destroy_process_group()
    return 0


if __name__ == "__main__":
    gc.freeze()  # To search PyTorch's own objects would take a quarter of the time.
    sys.exit(main())
