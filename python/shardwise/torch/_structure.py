"""The tuples, dicts and records that a model's results come in, as JSON."""

import dataclasses
import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

import shardwise
from shardwise.torch._values import Json


def flatten(value: Any, tensors: list[Tensor]) -> Json:
    """Appends the tensors within `value`, and says how to put it together again."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return {"output": len(tensors) - 1}
    if value is None or isinstance(value, (int, float, str)):
        return {"value": value}
    kind = {"type": f"{type(value).__module__}:{type(value).__qualname__}"}
    if isinstance(value, (list, tuple)):
        return kind | {"entries": [flatten(entry, tensors) for entry in value]}
    if not isinstance(value, Mapping) and dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return kind | {"members": {key: flatten(entry, tensors) for key, entry in value.items()}}
    raise shardwise.Error(
        "export: expected results of tensors and numbers, in tuples, lists, dataclasses or dicts "
        f"by name, found {type(value).__name__}; `loss=` can make one scalar of them"
    )


def unflatten(structure: Json, tensors: Sequence[Tensor]) -> Any:
    if "type" not in structure:
        return tensors[structure["output"]] if "output" in structure else structure["value"]
    kind = _container(structure["type"])
    if "members" in structure:
        return (kind or dict)(**{k: unflatten(v, tensors) for k, v in structure["members"].items()})
    entries = [unflatten(entry, tensors) for entry in structure["entries"]]
    return kind(*entries) if kind and hasattr(kind, "_fields") else (kind or tuple)(entries)


def _container(path: str) -> Any:
    """None for a class that is local to a function. A graph is data, so it imports nothing."""
    module, _, name = path.partition(":")
    kind = functools.reduce(
        lambda o, n: getattr(o, n, None), name.split("."), sys.modules.get(module)
    )
    is_container = isinstance(kind, type) and (
        issubclass(kind, (list, tuple, dict)) or dataclasses.is_dataclass(kind)
    )
    return kind if is_container else None
