"""The back end's ops. Two are torch_npu's, and have no kernel but on the device."""

import torch

LIBRARY = torch.library.Library("npu", "FRAGMENT")
LIBRARY.define("npu_swiglu(Tensor input, int dim=-1) -> Tensor")
LIBRARY.define("npu_rms_norm(Tensor input, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)")


@torch.library.custom_op("acme::running_sum", mutates_args=())
def running_sum(x: torch.Tensor) -> torch.Tensor:
    return x.cumsum(-1)


running_sum.register_fake(torch.empty_like)
