"""PyTorch's library of ops, as `audit` and `emit` read it and lend kernels to it."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from shardwise.torch._hooks.ops import Op

Kernel = Callable[..., Any]

_ACCELERATORS = ("PrivateUse1", "CUDA", "XPU", "HPU", "XLA")


def ops_with_rules() -> list[Op]:
    """Those for which DTensor has a handler, a strategy of any kind or a propagation rule."""
    dispatcher = DTensor._op_dispatcher
    names = ("op_single_dim_strategy_funcs", "op_strategy_funcs", "op_to_rules")
    tables = [getattr(dispatcher.sharding_propagator, name, {}) for name in names]
    keys = {key for table in (dispatcher._custom_op_handlers, *tables) for key in table}
    return sorted((key for key in keys if isinstance(key, Op)), key=str)


def namespace_name(value: object) -> str | None:
    """The "npu" of `torch.ops.npu`."""
    return value.name if isinstance(value, torch._ops._OpNamespace) else None


def schema_of(op: Op | str) -> Any:
    return torch._C.parse_schema(op) if isinstance(op, str) else op._schema


def takes_numbers_for_tensors(schema: Any) -> bool:
    space, _, name = schema.name.rpartition("::")
    return space == "aten" and torch._C._should_allow_numbers_as_tensors(name)


def has_kernel(op: Op, key: str) -> bool:
    name = op.name()
    return bool(
        torch._C._dispatch_has_kernel(name)
        and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)
    )


def has_accelerator_kernel(op: Op) -> bool:
    return any(has_kernel(op, prefix + key) for key in _ACCELERATORS for prefix in ("", "Autograd"))


def composite_kernel(op: Op) -> Kernel:
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return lambda *args, **kwargs: op._op_dk(key, *args, **kwargs)


@contextlib.contextmanager
def lent_kernel(op: Op, device: str, kernel: Kernel) -> Iterator[None]:
    """Meanwhile the op has this kernel for "cpu" or for "meta", in the whole process."""
    library = torch.library.Library(op.namespace, "FRAGMENT")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That it hides another.
            if device == "cpu":
                library.impl(op, kernel, "CPU")
            else:
                torch.library.register_fake(op, kernel, lib=library, allow_override=True)
        yield
    finally:
        library._destroy()


def dtype_numbered(number: int) -> torch.dtype:
    """A schema has a default dtype as its number."""
    empty: torch.Tensor = torch.ops.aten.empty.memory_format([], dtype=number)
    return empty.dtype
