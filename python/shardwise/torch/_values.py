"""PyTorch's ops, arguments and placements as the engine spells them, and back."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Partial, Placement, Replicate, Shard

from shardwise.torch._hooks import Op

type Json = dict[str, Any]
type Layout = tuple[Placement, ...]

NAMESPACE = "shardwise"
_REDUCTIONS = ("sum", "avg", "max", "min", "product")
_NAMED_KINDS = (torch.dtype, torch.layout, torch.memory_format)
_NAMED_TYPES = ("ScalarType", "Layout", "MemoryFormat")


class Inexpressible(ValueError):
    """A value that only one of PyTorch and the engine can express."""


@dataclass(frozen=True)
class Signature:
    """What is needed of an op's schema. PyTorch builds its objects anew at each look."""

    name: str  # The engine's name for the op.
    arguments: tuple[str, ...]
    types: Mapping[str, str]  # Without "Optional".
    written: tuple[str, ...]
    aliased: tuple[str | None, ...]  # For each result, the written argument that it is.
    is_view: bool
    returns_list: bool

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self.arguments, args, strict=False), **kwargs)


@functools.cache
def signature(op: Op) -> Signature:
    arguments, returns = op._schema.arguments, op._schema.returns
    written = {a.name: a.alias_info for a in arguments if a.alias_info and a.alias_info.is_write}
    writers = {frozenset(alias.before_set): name for name, alias in written.items()}
    return Signature(
        name=op._opname if op.namespace == NAMESPACE else str(op),
        arguments=tuple(a.name for a in arguments),
        types={a.name: _without_optional(str(a.real_type)) for a in arguments},
        written=tuple(written),
        aliased=tuple(
            writers.get(frozenset(r.alias_info.before_set)) if r.alias_info else None
            for r in returns
        ),
        is_view=op.is_view,
        returns_list=len(returns) == 1 and isinstance(returns[0].type, torch.ListType),
    )


def _without_optional(kind: str) -> str:
    return kind.removeprefix("Optional[").removesuffix("]") if kind.startswith("Opt") else kind


@functools.cache
def find_op(name: str) -> Op:
    """The op of a framework's name, or of the engine's name for one of ours."""
    space, packet, overload = name.split(".") if "." in name else (NAMESPACE, name, "default")
    op: Op = getattr(getattr(getattr(torch.ops, space), packet), overload)
    return op


def name_of(value: object) -> str:
    """A dtype's, layout's or memory format's name."""
    return str(value).removeprefix("torch.")


def encode(value: Any, encode_tensor: Callable[[Any], Json], tensor_type: type) -> Any:
    """An argument as JSON. `encode_tensor` is for each instance of `tensor_type` in it."""
    if isinstance(value, tensor_type):
        return encode_tensor(value)
    if value is None or isinstance(value, (int, str)):
        return value
    if isinstance(value, float):
        return value if value - value == 0 else str(value)
    if isinstance(value, (list, tuple)):
        return [encode(entry, encode_tensor, tensor_type) for entry in value]
    if isinstance(value, _NAMED_KINDS):
        return name_of(value)
    if isinstance(value, torch.device):
        return value.type
    raise Inexpressible(f"the engine takes no argument of type {type(value).__name__}")


def decode(value: Any, kind: str) -> Any:
    """The argument of this schema type that `value` spells. A {"ref"} stays as it is."""
    if isinstance(value, list):
        return [decode(entry, kind) for entry in value]
    if not isinstance(value, str) or kind == "str":
        return value
    if kind in _NAMED_TYPES:
        return getattr(torch, value)
    return torch.device(value) if kind == "Device" else float(value)


def resolve(value: Any, tensors: Mapping[str, Any]) -> Any:
    """An argument with a tensor for each {"ref"}."""
    if isinstance(value, dict):
        return tensors[value["ref"]]
    if isinstance(value, list):
        return [resolve(entry, tensors) for entry in value]
    return value


def encode_placement(placement: Placement) -> str:
    # Subclasses mean something else, so the type must be exact.
    if type(placement) is Replicate:
        return "R"
    if type(placement) is Shard:
        return f"S({placement.dim})"
    if type(placement) is Partial and placement.reduce_op in _REDUCTIONS:
        return f"P({placement.reduce_op})"
    raise Inexpressible(f"the engine has no placement {placement!r}")


@functools.cache
def _decode_placement(text: str) -> Placement:
    if text.endswith("]"):
        raise Inexpressible(f"DTensor has no placement {text}")
    if text == "R":
        return Replicate()
    return Shard(int(text[2:-1])) if text[0] == "S" else Partial(text[2:-1])


def decode_layout(texts: Sequence[str]) -> Layout:
    return tuple(map(_decode_placement, texts))


def position_in(mesh: DeviceMesh) -> int:
    """This rank's number in row-major order, or 0 outside the mesh."""
    position = 0
    for index, size in zip(mesh.get_coordinate() or (), mesh.shape, strict=False):
        position = position * size + index
    return position
