"""Tracing for CUDA in a process that has none.

Autograd aborts on a fake tensor of a device that is not there. So the trace runs on fake CPU
tensors, and where CUDA would take another kernel, that one is called.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from shardwise.torch._values import Json, name_of

_aten = torch.ops.aten
_HALVES = (torch.float16, torch.bfloat16)
# CUDA keeps the second and third result of these in at least float32.
_NORMS = ("aten.native_layer_norm.", "aten.native_batch_norm.", "aten._native_batch_norm_legit")


class AsCuda(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if (choose := _CHOICES.get(function)) is not None:
            result = choose(*args, **(kwargs or {}))
            if result is not None:
                return result
        return function(*args, **(kwargs or {}))


def relabel(node: Json) -> None:
    """Makes a node of such a trace say what CUDA's would."""
    if node.get("kwargs", {}).get("device") == "cpu":
        node["kwargs"]["device"] = "cuda"
    if node["op"].startswith(_NORMS):
        for statistic in filter(None, node["outputs"][1:3]):
            if statistic["dtype"] in map(name_of, _HALVES):
                statistic["dtype"] = "float32"


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Flash attention where it applies, and else the memory-efficient kernel."""
    width = query.size(-1)
    if query.dim() != 4 or width % 8 or query.dtype not in (*_HALVES, torch.float32):
        return None
    is_plain = attn_mask is None and (not is_causal or query.size(2) == key.size(2))
    if query.dtype in _HALVES and is_plain and value.size(3) == width <= 256:
        flash = _aten._scaled_dot_product_flash_attention
        return flash(query, key, value, dropout_p, is_causal, scale=scale)[0]
    if query.size(1) != key.size(1):
        return None
    if attn_mask is not None:
        if attn_mask.dtype is torch.bool:
            attn_mask = query.new_zeros(attn_mask.shape).masked_fill(~attn_mask, -math.inf)
        attn_mask = attn_mask.expand(*query.shape[:3], key.size(2))
    efficient = _aten._scaled_dot_product_efficient_attention
    return efficient(query, key, value, attn_mask, True, dropout_p, is_causal, scale=scale)[0]


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return (
        _aten.native_dropout(input, p, True)[0] if training and 0 < p < 1 and not inplace else None
    )


_CHOICES: dict[Any, Callable[..., Any]] = {
    F.scaled_dot_product_attention: _attention,
    F.dropout: _dropout,
}
