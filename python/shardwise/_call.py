"""A bound call, as rules and kernels written in Python hear of it."""

import ast
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

# One declaration of a schema as the engine prints it: "*, Tensor(a!)[] out=[]".
_DECLARATION = re.compile(
    r"""(?P<star>\*,\ )? (?P<type>\w+) (?:\((?P<alias>[^)]*)\))? [?\[\]\d]* (?:\ (?P<name>\w+))?
        (?:=(?P<default>\[[^\]]*\] | "(?:\\.|[^"])*" | '(?:\\.|[^'])*' | [^,]*))?""",
    re.VERBOSE,
)

T = TypeVar("T")


@dataclass(frozen=True)
class TensorSpec:
    """A tensor's shape and dtype. A rule never sees placements."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def ndim(self) -> int:
        return len(self.shape)


@dataclass(frozen=True)
class Call:
    """`call["x"]` is an argument: a `TensorSpec`, a number, a string, a list or None.

    An out form, such as add.out, has the arguments of the op that it comes from.
    """

    op: str
    schema: str
    args: Mapping[str, Any]
    # None for a result that is undefined. Empty until the results' shapes are known.
    outputs: tuple[TensorSpec | None, ...]

    def __getitem__(self, name: str) -> Any:
        return self.args[name]


@dataclass(frozen=True)
class Parameter:
    type: str
    alias: str  # The "a!" of "Tensor(a!)".
    default: str
    is_keyword_only: bool

    def defaults_to(self, value: object) -> bool:
        try:
            return bool(ast.literal_eval(self.default) == value)
        except (SyntaxError, ValueError):
            return False


@dataclass(frozen=True)
class Signature:
    arguments: Mapping[str, Parameter]
    result_aliases: tuple[str, ...]
    result_types: tuple[str, ...]


@functools.cache
def signature_of(schema: str) -> Signature:
    declared, _, results = schema.partition("(")[2].rpartition(") -> ")
    arguments = {}
    is_keyword_only = False
    for found in _DECLARATION.finditer(declared):
        is_keyword_only |= bool(found["star"])
        arguments[found["name"]] = Parameter(
            found["type"], found["alias"] or "", found["default"] or "", is_keyword_only
        )
    returned = list(_DECLARATION.finditer(results))
    aliases = tuple(found["alias"] or "" for found in returned)
    return Signature(arguments, aliases, tuple(found["type"] for found in returned))


def remembering(function: Callable[[Call], T], most: int = 1024) -> Callable[[Call], T]:
    """`function` with a cache. A call holds lists, and 1, 1.0 and True differ in one."""
    known: dict[str, T] = {}

    def remembered(call: Call) -> T:
        key = repr(call)
        if (answer := known.get(key)) is None:
            if len(known) >= most:
                known.clear()
            answer = known[key] = function(call)
        return answer

    return remembered


def flatten(value: Any) -> list[Any]:
    """The leaves of nested lists and tuples."""
    if isinstance(value, list | tuple):
        return [leaf for entry in value for leaf in flatten(entry)]
    return [value]


def tensors_of(call: Call) -> list[TensorSpec]:
    return [leaf for leaf in flatten(list(call.args.values())) if isinstance(leaf, TensorSpec)]
