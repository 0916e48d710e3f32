"""The plug-in's every use of DTensor's private interface. It refuses an untested PyTorch."""

# ruff: noqa: E402 (the version is checked before the private modules are imported)

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import torch

TESTED_VERSIONS = ("2.14.1",)

if torch.__version__.partition("+")[0] not in TESTED_VERSIONS:
    raise ImportError(
        f"shardwise.torch uses DTensor's private hooks, and is tested with PyTorch "
        f"{' and '.join(TESTED_VERSIONS)} only; found {torch.__version__}"
    )

from torch._logging._internal import LazyString
from torch.distributed._functional_collectives import _are_we_tracing
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._op_schema import (
    OpInfo,
    OutputSharding,
    RuntimeSchemaInfo,
)
from torch.distributed.tensor._redistribute import redistribute_local_tensor
from torch.distributed.tensor._utils import ExplicitRedistributionContext
from torch.distributed.tensor.debug import _clear_sharding_prop_cache
from torch.distributed.tensor.placement_types import _StridedShard

Op = torch._ops.OpOverload
Spec = DTensorSpec
Sharding = OutputSharding

_DISPATCHER = DTensor._op_dispatcher
_PROPAGATOR = _DISPATCHER.sharding_propagator
# What DTensor calls when its C++ cache has no answer. It caches a `Sharding` that comes back, and
# takes anything else for the op's result.
_ON_MISS = "_propagate_op_sharding_dispatch_slow_path"
MISS_HOOK = (_DISPATCHER, _ON_MISS)
_RESHARD_HOOK = (_DISPATCHER, "redistribute_local_args")
# DTensor runs these through handlers, which come before its cache.
_HANDLED_OPS = (
    torch.ops.aten.argmax.default,
    torch.ops.aten.argmin.default,
    torch.ops.aten.convolution.default,
    torch.ops.aten.convolution_backward.default,
)

is_tracing = _are_we_tracing
COLLECTIVES = torch.ops._c10d_functional


class CopySpec(DTensorSpec):
    """Marks a view that was made from a resharded copy. It equals no other kind of spec, so a write
    to such a view is never served from the cache of ordinary tensors."""

    def __eq__(self, other: object, /) -> bool:
        return isinstance(other, CopySpec) and super().__eq__(other)

    def __hash__(self) -> int:
        return ~super().__hash__()


def make_spec(
    mesh: DeviceMesh,
    placements: tuple[Placement, ...],
    shape: Sequence[int],
    stride: tuple[int, ...],
    dtype: torch.dtype,
    kind: type[Spec] = Spec,
) -> Spec:
    # The constructor checks each field as it is set, which takes longer than the engine's search.
    spec = object.__new__(kind)
    vars(spec).update(
        vars(_bare_spec(placements)),
        mesh=mesh,
        tensor_meta=TensorMeta(torch.Size(shape), stride, dtype),
    )
    return spec


@functools.cache
def _bare_spec(placements: tuple[Placement, ...]) -> Spec:
    return Spec(cast(DeviceMesh, None), placements)


def dtype_of(spec: Spec) -> torch.dtype:
    return cast(TensorMeta, spec.tensor_meta).dtype


def splits_left_to_right(spec: Spec) -> bool:
    return spec.shard_order == _bare_spec(spec.placements).shard_order


def spec_of(tensor: DTensor) -> Spec:
    return tensor._spec


def piece_of(tensor: DTensor) -> torch.Tensor:
    """The rank's piece itself, of which autograd knows nothing."""
    return tensor._local_tensor


def announce(piece: torch.Tensor, source: Spec, target: Spec) -> torch.Tensor:
    """Tells DTensor's checks of a reshard, which they may ban, and passes the piece on."""
    reason = LazyString("shardwise reshards {} to {}".format, source, target)
    ExplicitRedistributionContext.observe_redistribution(source, target, reason)
    return piece


def redistribute(piece: torch.Tensor, source: Spec, target: Spec) -> torch.Tensor:
    return redistribute_local_tensor(announce(piece, source, target), source, target)


def moved(tensor: DTensor, placements: tuple[Placement, ...]) -> DTensor:
    """`redistribute` for use inside an op, where autograd is to see nothing."""
    old = tensor._spec
    if placements == old.placements:
        return tensor
    new = type(old)(old.mesh, placements, old.tensor_meta)
    piece = redistribute_local_tensor(tensor._local_tensor, old, new)
    return cast(DTensor, _DISPATCHER.wrap(piece, new))


def has_flattened_axes(mesh: DeviceMesh) -> bool:
    return bool(mesh._get_root_mesh()._flatten_mapping)


def has_own_generator(op: Op) -> bool:
    """Whether DTensor keeps the ranks' random numbers apart for this op."""
    return op in _DISPATCHER._random_ops


class _StandIn(NamedTuple):
    """Takes the place of a resharded call's schema, whose `op` DTensor runs on the pieces."""

    op: Callable[..., object]
    args_schema: Sequence[Any]  # Unchanged, for a thread whose cache outlives the takeover.


def _reshard_arguments(info: OpInfo, wanted: Any, uses_values: bool) -> None:
    if not isinstance(wanted, _StandIn):
        type(_DISPATCHER).redistribute_local_args(info, wanted, uses_values)


class Miss:
    """A call that DTensor's cache could not answer.

    `args` and `kwargs` are the caller's; `spec_args` and `spec_kwargs` have a `Spec` for a tensor.
    """

    def __init__(
        self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], info: OpInfo, retry: bool
    ) -> None:
        assert info.schema is not None
        self.op, self.args, self.kwargs = op, args, kwargs
        self.mesh = info.compute_mesh
        self.spec_args: Sequence[Any] = info.schema.args_schema
        self.spec_kwargs: Mapping[str, Any] = info.schema.kwargs_schema
        self._info, self._schema, self._retry = info, info.schema, retry

    def sharding(self, outputs: Any, run: Callable[..., object] | None) -> Sharding:
        """A decision whose results have these specs. `run` takes the place of the op on the rank's
        pieces; without it, DTensor runs the call without leaving C++."""
        if run is None:
            return Sharding(outputs)
        return Sharding(outputs, cast(Any, _StandIn(run, self.spec_args)), needs_redistribute=True)

    def run_uncached(self, sharding: Sharding) -> object:
        """The call's result, which DTensor hands on without remembering the decision."""
        self._info.output_sharding = sharding
        pieces = _DISPATCHER._dispatch_get_local_results_slow_path(self.op, self.args, self._info)
        # PyTorch itself returns the caller's tensor for one that was written.
        return _DISPATCHER.wrap(pieces, sharding.output_spec)

    def dispatch_again(self) -> object:
        return self.op(*self.args, **self.kwargs)


class Takeover:
    """From its making until `undo`, `decide` answers each `Miss`: with a `Sharding` or a result."""

    def __init__(self, decide: Callable[[Miss], object]) -> None:
        handlers = _DISPATCHER._custom_op_handlers
        self._handlers = {op: handlers.pop(op) for op in _HANDLED_OPS if op in handlers}
        self._wide_keys: dict[Op, RuntimeSchemaInfo] = {}
        self._old_keys: dict[Op, RuntimeSchemaInfo | None] = {}
        setattr(*MISS_HOOK, lambda *call: decide(Miss(*call)))
        setattr(*_RESHARD_HOOK, _reshard_arguments)
        clear_cache()

    def undo(self) -> None:
        delattr(*MISS_HOOK)
        delattr(*_RESHARD_HOOK)
        for op, handler in self._handlers.items():
            _DISPATCHER._custom_op_handlers.setdefault(op, handler)
        for op, old in self._old_keys.items():
            if not self.keys_every_scalar(op):
                continue
            if old is None:
                del _PROPAGATOR.op_to_schema_info[op]
            else:
                _PROPAGATOR.op_to_schema_info[op] = old
        clear_cache()

    def keys_every_scalar(self, op: Op) -> bool:
        return (
            op in self._wide_keys and _PROPAGATOR.op_to_schema_info.get(op) is self._wide_keys[op]
        )

    def key_every_scalar(self, op: Op) -> None:
        """Puts every argument in the cache keys of later calls, but for a number that is given for
        a tensor: DTensor keys that by its dtype alone."""
        self._old_keys[op] = _PROPAGATOR.op_to_schema_info.get(op)
        old = self._own_key(op)
        keywords = [argument.name for argument in op._schema.arguments if argument.kwarg_only]
        wide = RuntimeSchemaInfo(0, keywords or None, old is not None and old.needs_pytree)
        _PROPAGATOR.op_to_schema_info[op] = self._wide_keys[op] = wide

    def leave_to_dtensor(self, miss: Miss) -> object:
        """What DTensor would have answered."""
        op, retry = miss.op, miss._retry
        if op in self._handlers:
            return self._handlers[op](op, miss.args, miss.kwargs)
        if op in self._old_keys and (own := self._own_key(op)) is not None:
            # Its Python cache, under its own narrower key, spares it a search for each new scalar.
            miss._info.schema, retry = replace(miss._schema, schema_info=own), True
        own_way = getattr(type(_DISPATCHER), _ON_MISS)
        return own_way(_DISPATCHER, op, miss.args, miss.kwargs, miss._info, retry)

    def _own_key(self, op: Op) -> RuntimeSchemaInfo | None:
        return self._old_keys[op] or _PROPAGATOR.op_to_schema_info_for_single_dim_strategy.get(op)


def is_strided_view(miss: Miss, answer: object) -> bool:
    """Whether an answer of DTensor's own leaves the base where it is, by a strided shard."""
    if not isinstance(answer, Sharding) or not isinstance(answer.output_spec, Spec):
        return False
    wanted = answer.redistribute_schema
    base = miss.spec_args[0]
    stays = wanted is None or cast(Spec, wanted.args_schema[0]).placements == base.placements
    view: Any = answer.output_spec
    return stays and any(isinstance(p, _StridedShard) for p in view.placements)


def clear_cache() -> None:
    """A `Miss` that calls this must answer with a result: the cache that it missed is gone."""
    _clear_sharding_prop_cache()
