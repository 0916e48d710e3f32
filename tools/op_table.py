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
schema, shapes and kernel are compared with PyTorch's by a test; the others are in [moe.md](moe.md),
[torch-npu.md](torch-npu.md) and [paddle.md](paddle.md).

Upsampling splits no spatial dim. These splits are offered only to a call that asks for features:

- softmax and the scans along their own dim, and batch norm in training along the batch;
- convolution and pooling along a spatial dim that needs a halo;
- a view that merges a split dim into the one before it, which gives a strided layout;
- attention with dropout, where each rank must draw a mask of its own.

The terms of a pending reduction are taken to be finite, and integers not to overflow. A result
whose shape depends on data (`index` with a mask, `bincount`) takes it from the call's `outputs`.
The GPU attention ops are compared with PyTorch on the meta device and with an equivalent CPU
computation, and were not run on a GPU. The same goes for the batch norms of cuDNN and MIOpen.

- Norm layers and `log_sigmoid_forward` give their results as the CPU does. Where a GPU differs,
  pass its results as `outputs`: float32 statistics for a 16-bit input, a batch norm's statistics
  saved outside training, an empty buffer.
- `_scaled_mm` takes scales by matrix, by row and column, by blocks of 128, in flat `float8_e8m0fnu`
  tiles, or as `[m, ranks]` and `[ranks, n]` from ranks that each scaled their own share of the
  depth. One device refuses the last. No split cuts a block or a tile, and pieces are not held to a
  GPU's multiples of 16.
- `einsum` leaves whole a letter that one operand has twice.
- `scaled_dot_product_attention` leaves the keys' positions whole, and `group_norm` each group. The
  ops that PyTorch turns them into can split those, with `collectives`.
- `view_as`, `reshape_as` and `expand_as` place `other` like the result, though they read only its
  shape.

## Complex numbers and bits

The simulator compares a complex number part by part. The kernels that take one are those that copy,
view, join, index or sum elements, and `add`, `sub`, `mul`, `div`, `neg`, `exp`, `abs`, `where`,
`conj`, `real`, `imag`, `complex` and `polar`. Any other kernel, yours too, leaves the call not
checked. Complex numbers have no order, so under `P(max)` and `P(min)` they get an arbitrary one,
which only a copy keeps.

The kernel of `view.dtype` rounds each element to its dtype and reads those bytes. It takes the bits
of a NaN or an infinity for a large number, so that they can differ. A view that makes 64-bit
integers, or floats of them, is not checked.

## All ops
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
