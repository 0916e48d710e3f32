"""Descriptions as JSON text. It imports neither NumPy nor PyTorch, and knows their values."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from shardwise._native import Error


def libraries_of(kind: type) -> set[str]:
    """The top-level packages that define a class and its bases."""
    return {base.__module__.partition(".")[0] for base in kind.__mro__}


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
    elif libraries_of(type(value)) & {"numpy", "torch"}:
        return str(value)  # A dtype, a placement, an op, a device or a memory format.
    raise TypeError(f"it holds a {type(value).__name__}")


_ENCODER = json.JSONEncoder(default=_plain, separators=(",", ":"))


def dumps(value: object) -> str:
    try:
        return _ENCODER.encode(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"expected what JSON can hold, but {error}") from None
