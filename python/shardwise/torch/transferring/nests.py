"""Nested dicts, lists and tuples, as flat tables by path."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

Path = tuple[Hashable, ...]

KINDS = ("dict", "list", "tuple")


def kind_of(value: object) -> str | None:
    """One of KINDS, or None for a leaf."""
    if isinstance(value, Mapping):
        return "dict"
    return type(value).__name__ if type(value) in (list, tuple) else None


def flattened(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each container, and after it what it holds."""
    yield path, value
    if kind := kind_of(value):
        for key, inner in value.items() if kind == "dict" else enumerate(value):
            yield from flattened(inner, (*path, key))


def rebuilt(kinds: Mapping[Path, str], leaves: Mapping[Path, Any]) -> Any:
    """`kinds` has every path, in the order of `flattened`. A leaf that is left out is None."""
    children: dict[Path, list[Path]] = {path: [] for path in kinds}
    for path in filter(None, kinds):
        children[path[:-1]].append(path)

    def build(path: Path) -> Any:
        if kinds[path] not in KINDS:
            return leaves.get(path)
        inner = {child[-1]: build(child) for child in children[path]}
        if kinds[path] == "dict":
            return inner
        return list(inner.values()) if kinds[path] == "list" else tuple(inner.values())

    return build(())


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def label(path: Path) -> str:
    """For a message."""
    return repr(dotted(path)) if path else "the source"
