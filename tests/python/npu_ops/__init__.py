"""CPU stand-ins for torch_npu's ops. Importing this registers them in `torch.ops.npu`.

They have the real schemas, those of testdata/coverage/torch_npu_ops.txt, and the formulas of
docs/torch-npu.md. They register no sharding rule. float64 stays float64, and all but a grouped
matmul with a result for each group also run on meta tensors.
"""

from npu_ops import attention, experts, layers, matmuls, training
from npu_ops.library import SCHEMAS, npu
from npu_ops.matmuls import grouped_matmul

__all__ = [
    "SCHEMAS",
    "attention",
    "experts",
    "grouped_matmul",
    "layers",
    "matmuls",
    "npu",
    "training",
]
