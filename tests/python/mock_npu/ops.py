from pathlib import Path

import torch

LIBRARY = torch.library.Library("npu", "FRAGMENT")
LISTED = Path(__file__).parents[3] / "testdata/coverage/torch_npu_ops.txt"
OWN = {
    "npu.npu_swiglu.default": "npu_swiglu(Tensor self, int dim=-1) -> Tensor",  # An older name.
    "npu.npu_fast_gelu.default": "npu_fast_gelu(Tensor input, bool exact=False) -> Tensor",
    "npu.npu_secret.default": "npu_secret(Tensor input) -> Tensor",
}

schemas = dict(line.split("\t") for line in LISTED.read_text().splitlines() if line[:4] == "npu.")
for schema in (schemas | OWN).values():
    LIBRARY.define(schema.removeprefix("npu::"))


@torch.library.register_fake("npu::fast_gelu", lib=LIBRARY)
def _(input):
    return torch.empty_like(input)
