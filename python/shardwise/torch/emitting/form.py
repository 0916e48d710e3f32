"""An op's arguments and results, under the names that its emitted rule gives them."""

import keyword
from dataclasses import dataclass
from typing import Any

import torch

from shardwise._native import Error
from shardwise._reference import Reference
from shardwise.torch._hooks import library
from shardwise.torch._hooks.ops import NAMESPACE, Op, find_op, signature
from shardwise.torch.checking import internals
from shardwise.torch.checking.stand_in import is_taken_apart
from shardwise.torch.emitting import prelude

# Names that the body of a rule uses itself.
_TAKEN = {"d", "rows", "result", "pending", "named", "local", "range", "len", "all", "any"}
_KINDS = {"SymInt": "int", "SymBool": "bool", "SymFloat": "float", "ScalarType": "dtype"}


@dataclass(frozen=True, eq=False)
class Argument:
    """Or a result."""

    key: str  # The schema's name.
    name: str  # The rule's.
    kind: str  # "Tensor", "int", "float", "number", "bool", "str", "dtype", "Device", ...
    is_list: bool
    is_optional: bool
    has_optional_entries: bool
    is_keyword_only: bool
    has_default: bool
    default: Any

    @property
    def is_tensor(self) -> bool:
        return self.kind == "Tensor"


class Form:
    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        schema = library.schema_of(reference.schema)
        self.arguments = [_read(a, _python_name(a.name)) for a in schema.arguments]
        names = [result.name for result in schema.returns]
        if len(names) == 1 or not all(map(self._is_free, names)):
            names = [
                f"result{index}" if len(names) > 1 else "result" for index in range(len(names))
            ]
        self.results = [_read(r, name) for r, name in zip(schema.returns, names, strict=True)]
        self.tensors = [argument for argument in self.arguments if argument.is_tensor]
        self.operands = [*self.tensors, *(result for result in self.results if result.is_tensor)]
        self.takes_numbers = library.takes_numbers_for_tensors(schema)
        space, _, stem = schema.name.rpartition("::")
        own = f"{space or NAMESPACE}.{stem}.{schema.overload_name or 'default'}"
        self.op_name = reference.name if reference.name.count(".") == 2 else own
        self.stem = self.op_name.split(".")[1]
        self.taken = self._arguments_taken()
        self.local_counts: dict[
            object, tuple[str, ...]
        ] = {}  # What probes.py has asked the engine.

    @property
    def op(self) -> Op | None:
        """PyTorch's, if it is defined in this process."""
        try:
            return find_op(self.op_name)
        except AttributeError:
            return None

    @property
    def has_meta_kernel(self) -> bool:
        """It is taken to, unless its results' shapes are known to hang on values."""
        return self.op is None or torch.Tag.dynamic_output_shape not in self.op.tags

    @property
    def is_taken_apart(self) -> bool:
        return self.op is not None and is_taken_apart(self.op)

    def _arguments_taken(self) -> list[Argument]:
        """Those that PyTorch's op has. In an older release it may lack some of the last."""
        if self.op is None:
            return self.arguments
        own = internals.parameters(self.op).values()
        positional = [a for a in self.arguments if not a.is_keyword_only]
        keywords = {p.name for p in own if p.is_keyword_only}
        taken = positional[: len(own) - len(keywords)]
        taken += [a for a in self.arguments if a.is_keyword_only and a.key in keywords]
        if len(taken) < len(own) or not all(a in taken or a.has_default for a in self.arguments):
            raise Error(
                f"{self.op_name}: expected the arguments of the registry's "
                f"{self.reference.schema}, found {signature(self.op).schema}"
            )
        return taken

    def _is_free(self, name: str) -> bool:
        is_used = any(name == argument.name for argument in self.arguments)
        return bool(name) and not is_used and _python_name(name) == name


def _python_name(key: str) -> str:
    is_taken = keyword.iskeyword(key) or key in _TAKEN or hasattr(prelude, key)
    return f"{key}_" if is_taken or key.removeprefix("result").isdigit() else key


def _read(argument: Any, name: str) -> Argument:
    *wrappers, kind = str(argument.real_type).rstrip("]").split("[")
    default = argument.default_value
    if kind == "ScalarType" and isinstance(default, int):
        default = library.dtype_numbered(default)
    return Argument(
        key=argument.name,
        name=name,
        kind=_KINDS.get(kind, kind),
        is_list="List" in wrappers,
        is_optional=wrappers[:1] == ["Optional"],
        has_optional_entries=wrappers[-2:] == ["List", "Optional"],
        is_keyword_only=argument.kwarg_only,
        has_default=argument.has_default_value(),
        default=default,
    )
