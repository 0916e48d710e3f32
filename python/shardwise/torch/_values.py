"""PyTorch's arguments as the engine spells them, and back."""

from collections.abc import Callable, Iterator, Mapping
from types import UnionType
from typing import Any

import torch

Json = dict[str, Any]

_NAMED_KINDS = (torch.dtype, torch.layout, torch.memory_format)
_NAMED_TYPES = ("ScalarType", "Layout", "MemoryFormat")


class Inexpressible(ValueError):
    """A value that only one of PyTorch and the engine can express."""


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


def slots(arguments: Mapping[str, Any], kind: type | UnionType) -> Iterator[tuple[str, Any]]:
    """Each argument or list entry of this kind, under the engine's name: "self", "tensors[1]"."""
    for name, value in arguments.items():
        if isinstance(value, kind):
            yield name, value
        elif isinstance(value, (list, tuple)):
            for index, entry in enumerate(value):
                if isinstance(entry, kind):
                    yield f"{name}[{index}]", entry


def with_slots(arguments: Mapping[str, Any], replacements: Mapping[str, Any]) -> Json:
    """The arguments with these slots replaced."""
    return {
        name: [replacements.get(f"{name}[{index}]", entry) for index, entry in enumerate(value)]
        if isinstance(value, (list, tuple))
        else replacements.get(name, value)
        for name, value in arguments.items()
    }


def as_list(results: Any) -> list[Any]:
    if isinstance(results, (list, tuple)):
        return list(results)
    return [] if results is None else [results]
