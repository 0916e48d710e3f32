"""Descriptions as JSON text. It knows the values of NumPy, PyTorch and Paddle, and imports none."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from shardwise._native import Error

_LIBRARIES = {"numpy", "torch", "paddle"}


def libraries_of(kind: type) -> set[str]:
    """The top-level packages that define a class and its bases."""
    return {base.__module__.partition(".")[0] for base in kind.__mro__}


def _paddle_shard(shard: Any) -> str:
    """Older releases have only `get_dim`. A split that was given no order has order 0."""
    order = shard.get_co_shard_order() if hasattr(shard, "get_co_shard_order") else 0
    factor = shard.get_split_factor() if hasattr(shard, "get_split_factor") else 1
    ordered = f", shard_order={order}" if order else ""
    return f"Shard(dim={shard.get_dim()}, split_factor={factor}{ordered})"


def _plain(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, type):
        if "numpy" in libraries_of(value):
            return value.__name__
    elif hasattr(value, "tolist"):
        return value.tolist()
    elif isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        return list(value)
    elif hasattr(value, "mesh_dim_names"):
        ranks = value.mesh.flatten().tolist()
        return {"shape": value.shape, "names": value.mesh_dim_names, "ranks": ranks}
    elif hasattr(value, "process_ids"):
        return {key: getattr(value, key) for key in ("shape", "process_ids", "dim_names")}
    elif hasattr(value, "get_dim"):
        return _paddle_shard(value)
    elif type(value).__name__ == "Replicate":
        return "R"
    elif type(value).__name__ == "Partial" or libraries_of(type(value)) & _LIBRARIES:
        return str(value)  # A dtype, a placement, an op, a device or a memory format.
    raise TypeError(f"it holds a {type(value).__name__}")


_ENCODER = json.JSONEncoder(default=_plain, separators=(",", ":"))


def dumps(value: object) -> str:
    try:
        return _ENCODER.encode(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"expected what JSON can hold, but {error}") from None
