"""PyTorch's ops and their schemas."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

Op = torch._ops.OpOverload

NAMESPACE = "shardwise"


@dataclass(frozen=True)
class Signature:
    """What is needed of an op's schema. PyTorch builds its objects anew at each look."""

    name: str  # The engine's name for the op.
    stem: str  # Without namespace and overload: "add_".
    schema: str
    arguments: tuple[str, ...]
    positional: int  # How many of them may be given by position.
    types: Mapping[str, str]  # Without "Optional".
    written: tuple[str, ...]
    aliased: tuple[str | None, ...]  # For each result, the written argument that it is.
    is_view: bool
    is_composite: bool  # Autograd takes it apart, so it arrives whole only in inference mode.
    returns_list: bool

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self.arguments, args, strict=False), **kwargs)

    def pack(self, results: list[Any]) -> Any:
        """The results as the op returns them."""
        if self.returns_list:
            return results
        return tuple(results) if len(results) > 1 else results[0] if results else None


@functools.cache
def signature(op: Op) -> Signature:
    arguments, returns = op._schema.arguments, op._schema.returns
    written = {a.name: a.alias_info for a in arguments if a.alias_info and a.alias_info.is_write}
    writers = {frozenset(alias.before_set): name for name, alias in written.items()}
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    return Signature(
        name=op._opname if op.namespace == NAMESPACE else str(op),
        stem=op._opname,
        schema=str(op._schema),
        arguments=tuple(a.name for a in arguments),
        positional=sum(not a.kwarg_only for a in arguments),
        types={a.name: _without_optional(str(a.real_type)) for a in arguments},
        written=tuple(written),
        aliased=tuple(
            writers.get(frozenset(r.alias_info.before_set)) if r.alias_info else None
            for r in returns
        ),
        is_view=op.is_view,
        is_composite=torch._C._dispatch_has_kernel(op.name())
        and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), composite),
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
