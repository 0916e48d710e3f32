"""Runs any op of the registry with PyTorch, at float64."""

import math
import runpy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bench.common import ROOT, Json
from bench.mutation.formulas import FORMULAS, unpermute_grad_on_device

Slots = list[Tensor | None]

# For the ops that have no kernel on a CPU.
EQUIVALENTS = runpy.run_path(str(ROOT / "tests/python/torch_equivalents.py"))["EQUIVALENTS"]
# PyTorch takes these arguments in no other floating dtype.
ALWAYS_FLOAT32 = {"found_inf", "grad_scale", "inv_scale"}


def family(op: str) -> str:
    """`add` for aten.add_.Scalar, and `swiglu` for npu.npu_swiglu.default."""
    name = op.split(".")[1] if op.count(".") == 2 else op
    return name.replace("npu_", "").removesuffix("_")


def has_kernel(op: str) -> bool:
    """Results that are uninitialised, or no tensors, cannot be compared."""
    if op.startswith("aten."):
        return "empty" not in op and family(op) != "_local_scalar_dense"
    # Paddle gives some of these names other arguments.
    return family(op) in FORMULAS and not op.startswith("paddle.")


def is_stood_in_for(op: str) -> bool:
    """Whether a formula runs in place of a GPU's kernel, which alone knows the shapes it takes."""
    return op.startswith("aten.") and op.split(".")[1] in EQUIVALENTS


def widened(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def as_pairs(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def view_bits(self: Tensor, source: str, target: str) -> Tensor:
    """`view.dtype` at the call's own dtypes. Numbers that stay what they are keep their digits."""
    before, after = getattr(torch, source), getattr(torch, target)
    if before.to_real() == after.to_real():
        return self.view(widened(target))
    return self.to(before).view(after).to(widened(target))


class Kernel:
    def __init__(self, call: Json) -> None:
        self.call = call
        self.types: dict[str, str] = {}
        self.function: Callable[..., Any]
        self.takes_numbers = True
        self.buffers: list[int] = []
        if call["op"].startswith("aten."):
            _, packet, overload = call["op"].split(".")
            op = getattr(getattr(torch.ops.aten, packet), overload)
            self.types = {a.name: str(a.real_type) for a in op._schema.arguments}
            self.buffers = [call["first_slots"][a.name] for a in op._schema.arguments if a.is_out]
            self.function = EQUIVALENTS.get(packet, op)
            if call["op"] == "aten.view.dtype":
                dtypes = call["inputs"][0]["dtype"], call["outputs"][0]["dtype"]
                self.function = lambda **arguments: view_bits(arguments["self"], *dtypes)
            self.takes_numbers = torch._C._should_allow_numbers_as_tensors(packet)
        else:
            self.function = FORMULAS[family(call["op"])]
            if call["op"].startswith("npu.") and "unpermute_grad" in call["op"]:
                self.function = unpermute_grad_on_device

    def __call__(self, inputs: Slots, seed: int, size: Sequence[int] | None = None) -> Slots:
        """Every slot after the call. Runs with one seed draw the same random numbers."""
        own = [t if t is None else t.clone(memory_format=torch.contiguous_format) for t in inputs]
        arguments = {
            name: self._decode(name, value, own, self.call["first_slots"][name])
            for name, value in self.call["args"].items()
        }
        if size is not None:
            arguments[self.call["size_argument"]] = list(size)
        buffers = {slot: t.shape for slot in self.buffers if (t := own[slot]) is not None}
        torch.default_generator.manual_seed(seed)
        returned = self.function(**arguments)
        for slot, shape in buffers.items():
            # It would no longer be the piece that its placement says.
            if shape != getattr(own[slot], "shape", None):
                raise ValueError("an out argument had to be resized")
        results = list(returned) if isinstance(returned, list | tuple) else [returned]
        if self.call["outputs"] and len(results) < len(self.call["outputs"]):
            results += [None] * (len(self.call["outputs"]) - len(results))
        elif len(results) > len(self.call["outputs"]) > 0:
            raise IndexError("more results than the call has")
        if self.call["op"] == "aten._scaled_dot_product_cudnn_attention.default":
            results[1] = results[1].unsqueeze(-1)  # Its log-sum-exp has a last dim of size 1.
        made = [as_pairs(r.detach()) if isinstance(r, Tensor) else None for r in results]
        return own + made[: len(self.call["outputs"])]

    def _decode(self, name: str, value: Any, inputs: Slots, slot: int) -> Any:
        kind = self.types.get(name, "ScalarType" if name.endswith("dtype") else "")
        if isinstance(value, list):
            return [self._decode(name, entry, inputs, slot + i) for i, entry in enumerate(value)]
        if isinstance(value, dict):
            tensor = inputs[slot]
            if tensor is not None and name in ALWAYS_FLOAT32:
                tensor = inputs[slot] = tensor.float()
            if tensor is not None and value["dtype"].startswith("complex"):
                return torch.view_as_complex(tensor)
            return tensor
        if value is None or "str" in kind or (not kind and isinstance(value, str)):
            return value
        if "Device" in kind:
            return torch.device("cpu")
        if "ScalarType" in kind:
            return widened(value)
        if "Layout" in kind or "MemoryFormat" in kind:
            return getattr(torch, value)
        number = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}.get(value, value)
        return torch.tensor(number) if "Tensor" in kind and not self.takes_numbers else number
