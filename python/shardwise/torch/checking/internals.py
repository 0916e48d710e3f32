"""The private names of PyTorch's that `check` reads. simulation.py has those that it replaces."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._ops._math_ops import _NormPartial
from torch.distributed.tensor.experimental import _register_sharding
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from shardwise.torch._hooks import versions
from shardwise.torch.checking.rows import Placements, is_plain

Op = torch._ops.OpOverload
NormPartial = _NormPartial
MaskPartial = versions.MaskPartial

_DISPATCHER = DTensor._op_dispatcher
_PROPAGATOR: Any = _DISPATCHER.sharding_propagator

# ---- Ops.


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str  # As "Optional[List[int]]".
    default: Any
    is_keyword_only: bool
    is_written: bool
    is_aliased: bool  # Written or viewed.


@functools.cache
def parameters(op: Op) -> Mapping[str, Parameter]:
    found = {}
    for a in cast(Any, op._schema.arguments):
        # torch_npu's schemas do not mark a list of outs as written.
        is_written = a.is_write or (a.kwarg_only and a.name == "out" == op._schema.overload_name)
        is_aliased = is_written or bool(a.alias_info)
        found[a.name] = Parameter(
            a.name, str(a.real_type), a.default_value, a.kwarg_only, is_written, is_aliased
        )
    return found


def returns(op: Op) -> int:
    return len(op._schema.returns)


def overloads(function: Any) -> list[Op]:
    """The ops that a callable stands for by its name. A function of the user's has none."""
    function = getattr(function, "_opoverload", function)  # Of a `custom_op`.
    if isinstance(function, Op):
        return [function]
    owner = getattr(function, "__objclass__", function)  # The class, for a tensor's method.
    if _is_torchs(owner) and not isinstance(function, torch._ops.OpOverloadPacket):
        function = getattr(torch.ops.aten, getattr(function, "__name__", "?"), None)
    if isinstance(function, torch._ops.OpOverloadPacket):
        return [getattr(function, name) for name in function.overloads()]
    return []


def decomposes(op: Op) -> bool:
    """Whether autograd takes the op apart, so that DTensor sees only the parts."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return bool(torch._C._dispatch_has_kernel(op.name()) and op.has_kernel_for_dispatch_key(key))


def record_calls(run: Callable[[], object]) -> list[tuple[Op, Any, Any]]:
    """The ops that `run` would bring to DTensor, with their arguments as they would arrive."""
    calls = []

    class Recorder(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # Nothing is compiled here, and to import the compiler takes seconds.

        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            calls.append((op, *tree_map_only(Tensor, torch.clone, (args, kwargs or {}))))
            return op(*args, **(kwargs or {}))

    with cast(Any, Recorder)():
        run()
    return calls


# ---- What is registered with DTensor.


def _is_torchs(function: object) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] == "torch"


@dataclass(frozen=True)
class Registration:
    kind: str
    function: Any

    @property
    def is_torchs(self) -> bool:
        return _is_torchs(self.function)

    def __str__(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        owner = "DTensor's own" if self.is_torchs else "the"
        return f"{owner} {self.kind} `{name}`"


HANDLER, SINGLE_DIM, LISTING = "handler", "single-dim strategy", "register_sharding rule"


def registrations(op: Op) -> list[Registration]:
    """The first is the one that DTensor runs."""
    tables = {
        HANDLER: _DISPATCHER._custom_op_handlers,
        SINGLE_DIM: versions.SINGLE_DIM_RULES,
        "strategy": _PROPAGATOR.op_strategy_funcs,
        "propagation rule": _PROPAGATOR.op_to_rules,
    }
    found = []
    for kind, table in tables.items():
        if (function := table.get(op)) is None:
            continue
        inner = getattr(function, "func", function)  # Of a partial, or of a single-dim strategy.
        if getattr(inner, "__module__", None) == _register_sharding.__name__:
            found.append(Registration(LISTING, function.args[0]))
        else:
            found.append(Registration(kind, inner))
    return found


def has_no_rule(error: BaseException) -> bool:
    return isinstance(error, NotImplementedError) and "not have a sharding strategy" in str(error)


def cannot_place(error: BaseException) -> bool:
    """Whether DTensor says that it can reach no row from where the tensors are."""
    texts = (
        "in-place operations that require placement changes",
        "no valid sharding strategy",
        "Redistribution from one partial type",
    )
    return any(text in str(error) for text in texts)


# ---- DTensors.


def spec(mesh: DeviceMesh, placements: Placements, shape: torch.Size, dtype: torch.dtype) -> Any:
    stride = torch.empty(shape, device="meta").stride()
    return DTensorSpec(mesh, placements, TensorMeta(shape, stride, dtype))


def wrap(piece: Tensor, spec: Any) -> DTensor:
    return DTensor(piece, spec, requires_grad=False)


def piece_of(tensor: DTensor) -> Tensor:
    piece: Any = tensor._local_tensor
    return cast(Tensor, piece if type(piece) is Tensor else piece.clone())  # Waits, if it must.


def declared_dtype(tensor: DTensor) -> torch.dtype:
    return cast(TensorMeta, tensor._spec.tensor_meta).dtype


def is_laid_out_plainly(tensor: DTensor) -> bool:
    order = DTensorSpec.compute_default_shard_order(tensor.placements)
    return all(map(is_plain, tensor.placements)) and tensor._spec.shard_order == order


def masked(mask: Tensor) -> Placement:
    """A pending sum, in which this rank's terms count as 0 where `mask` is true."""
    placement = MaskPartial()
    placement.mask_buffer.materialize_mask(mask)
    placement.mask_buffer.refcount = 2**30  # Or only its first reduction would work.
    return cast(Placement, placement)
