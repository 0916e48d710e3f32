"""Prints docs/ops.md from the program's registry.

Usage: ./dev python tools/op_table.py bazel-bin/cli/shardwise > docs/ops.md
"""

import json
import subprocess
import sys
from collections import defaultdict

INTRO = """\
# Ops

<!-- Made by tools/op_table.py. -->

The registry holds {count:,} ops, counting overloads and derived forms. Each has a rule, shape and
dtype inference, and a reference kernel. `shardwise ops NAME` shows an op's schema and rows, with a
description ready to edit.

An ATen op answers to `aten.add.Tensor`, `aten::add.Tensor`, `torch.ops.aten.add.Tensor` and
`add.Tensor`. A name with no overload takes the first one that fits the arguments. An ATen op's
schema, shapes and kernel are compared with PyTorch's by a test; the others are in [moe.md](moe.md).

Some splits are left out because a rank would need other ranks' data:

- softmax and the scans along their own dim, and batch norm in training along the batch;
- convolution and pooling along a spatial dim that needs a halo, and upsampling along any;
- a view that merges a split dim into the one before it, which would give a strided layout;
- attention with dropout, where every rank would draw the same mask.

The terms of a pending reduction are taken to be finite, and integers not to overflow. A result
whose shape depends on data (`index` with a mask, `bincount`) takes it from the call's `outputs`.
The GPU attention ops are compared with PyTorch on the meta device and with an equivalent CPU
computation, and were not run on a GPU.
"""


def overloads_by_name(program: str) -> dict[tuple[str, str], list[str]]:
    """Each namespace and name, with its overloads."""
    lines = subprocess.run([program, "ops", "--json"], capture_output=True, text=True, check=True)
    overloads: dict[tuple[str, str], list[str]] = defaultdict(list)
    for line in lines.stdout.splitlines():
        space, _, full_name = json.loads(line)["schema"].partition("(")[0].rpartition("::")
        name, _, overload = full_name.partition(".")
        overloads[space, name].append(overload or "default")
    return overloads


def main(program: str) -> None:
    overloads = overloads_by_name(program)
    print(INTRO.format(count=sum(map(len, overloads.values()))))
    print("| Op | Namespace | Overloads | In place | Foreach |")
    print("| --- | --- | --- | --- | --- |")
    for space, name in sorted(overloads, key=lambda key: (key[1].lstrip("_"), key)):
        stem = name.removeprefix("_foreach_").removesuffix("_")
        if stem != name and (space, stem) in overloads:
            continue
        forms = (name, f"{name}_", f"_foreach_{name}")
        cells = (", ".join(overloads.get((space, form), [])) for form in forms)
        print(f"| `{name}` | {space} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(sys.argv[1])
