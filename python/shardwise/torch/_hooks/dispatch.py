"""Taking over DTensor's dispatch, and handing calls back to it."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, TypeVar
from unittest.mock import patch

import torch
from torch import Tensor
from torch._C._dynamo import eval_frame
from torch._logging._internal import LazyString
from torch._subclasses import fake_tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, _api, _dispatch, _redistribute
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor._utils import ExplicitRedistributionContext

from shardwise.torch._hooks import versions
from shardwise.torch._hooks.ops import Op, signature
from shardwise.torch._hooks.specs import Spec, make_spec, spec_of
from shardwise.torch._hooks.tracing import tree_leaves, tree_map_only

Sharding = OutputSharding

Handler = Callable[[Op, Sequence[Any], Mapping[str, Any]], Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_DISPATCHER: Any = DTensor._op_dispatcher
_PROPAGATOR = _DISPATCHER.sharding_propagator
# What DTensor calls for an op that has no handler, when its cache has no answer.
_ON_MISS = "_propagate_op_sharding_dispatch_slow_path"
# What DTensor calls to work out a decision of its own.
DECIDING = (_DISPATCHER, _ON_MISS)
_RULE_TABLES = (_PROPAGATOR.op_strategy_funcs, versions.SINGLE_DIM_RULES, _PROPAGATOR.op_to_rules)
_aten = torch.ops.aten
# DTensor's handlers for these do less than the engine can.
_DISPLACED = (
    *(_aten.argmax.default, _aten.argmin.default, _aten.as_strided.default),
    *(_aten.convolution.default, _aten.convolution_backward.default),
)
# The ways to a tensor's piece that are no ops.
_READERS = ("to_local", "redistribute", "__tensor_flatten__", "__reduce_ex__")
_PLANNERS = ("_gen_transform_infos", "_gen_transform_infos_non_cached")

redistribute = _redistribute.redistribute_local_tensor


def replicates_implicitly() -> bool:
    """Whether a plain tensor of any size now counts as a replica."""
    return torch._C._get_dtensor_allow_implicit_replication() or versions.formula_makes_replicas()


def never_compiled(function: Function) -> Function:
    """Keeps `torch.compile` out of a function that runs between two graphs, and out of its callees.
    Unlike `torch.compiler.disable`, it costs a call nothing."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def forget_decisions() -> None:
    """Empties DTensor's caches for the calling thread."""
    _PROPAGATOR.propagate_op_sharding.cache_clear()
    torch._C._clear_DTensor_sharding_propagator_cache()


class Takeover:
    """From its making until `undo`, `run` has every op on DTensors but those with a handler of
    their own, and `before_read` sees each piece that is taken out. `move` has the reshards that
    are asked for, and `move_operand` those of an op that DTensor runs."""

    def __init__(
        self,
        run: Handler,
        move: Callable[..., Tensor],
        move_operand: Callable[..., Tensor],
        before_read: Callable[[Spec], None],
    ) -> None:
        handlers = _DISPATCHER._custom_op_handlers
        self.displaced: dict[Op, Handler] = {
            op: handlers.pop(op) for op in _DISPLACED if op in handlers
        }
        self._run = run
        # A handler comes before the cache, of which each thread has its own.
        for table in _RULE_TABLES:
            for op in table:
                handlers.setdefault(op, run)
        forget_decisions()

        @never_compiled
        def meet(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], *_: object) -> Any:
            _DISPATCHER._custom_op_handlers[op] = run
            return run(op, args, kwargs)

        patches: list[tuple[Any, str, Any]] = [(_DISPATCHER, _ON_MISS, meet)]
        movers = ((_api, move), (_redistribute, move), (_dispatch, move_operand))
        patches += [(module, redistribute.__name__, mover) for module, mover in movers]
        patches += [(DTensor, name, _reader(name, before_read)) for name in _READERS]
        patches += [
            (_redistribute, n, versions.mended(getattr(_redistribute, n))) for n in _PLANNERS
        ]
        self._undo = contextlib.ExitStack()
        for owner, name, replacement in patches:
            self._undo.enter_context(patch.object(owner, name, replacement))
        versions.claim_unreachable_ops(lambda op: handlers.setdefault(op, run), self._undo)

    def undo(self) -> None:
        self._undo.close()
        handlers = _DISPATCHER._custom_op_handlers
        for op in [op for op, handler in handlers.items() if handler is self._run]:
            del handlers[op]
        for op, handler in self.displaced.items():
            handlers.setdefault(op, handler)


def _reader(name: str, before_read: Callable[[Spec], None]) -> Any:
    method = getattr(DTensor, name)

    @functools.wraps(method)
    @never_compiled
    def read(self: DTensor, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            before_read(spec_of(self))
        return method(self, *args, **kwargs)

    return read


def specs_in(
    op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[DeviceMesh, dict[str, Any]]:
    """A call's mesh, and its arguments by name with a spec for each tensor. Like DTensor, it
    refuses a plain tensor unless that may count as a replica."""
    arguments = signature(op).bind(args, kwargs)
    mesh = next(leaf.device_mesh for leaf in tree_leaves(arguments) if isinstance(leaf, DTensor))

    def spec_for(tensor: Tensor) -> Any:
        if isinstance(tensor, DTensor):
            return spec_of(tensor)
        if replicates_implicitly():
            whole = (Replicate(),) * mesh.ndim
            return make_spec(mesh, whole, tensor.shape, tensor.stride(), tensor.dtype)
        return _DISPATCHER._try_replicate_spec_for_scalar_tensor(op, tensor, mesh)

    return mesh, tree_map_only(Tensor, spec_for, arguments)


def has_rule(op: Op) -> bool:
    """Without one, DTensor tries the op's decomposition on every way to place the inputs."""
    return any(op in table for table in _RULE_TABLES)


def propagate(op: Op, arguments: Mapping[str, Any]) -> Sharding:
    """DTensor's own decision, for arguments as `specs_in` gives them. It may raise anything."""
    call = signature(op)
    by_position = call.arguments[: call.positional]
    args = tuple(value for name, value in arguments.items() if name in by_position)
    kwargs = {name: value for name, value in arguments.items() if name not in by_position}
    schema = OpSchema(op, args, kwargs, schema_info=versions.cache_key_of(op))
    with _quietly():
        sharding: Sharding = _PROPAGATOR.propagate_op_sharding_non_cached(schema)
    if any(spec and len(spec.placements) != spec.mesh.ndim for spec in results_of(sharding)):
        raise ValueError(f"DTensor's rule for {op} does not place each axis of the mesh")
    return sharding


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """DTensor logs a failure that we go on to deal with, and advice on moves that we never make."""

    def never(record: logging.LogRecord) -> bool:
        return False

    with contextlib.ExitStack() as undo:
        for module in (fake_tensor, _redistribute):
            logging.getLogger(module.__name__).addFilter(never)
            undo.callback(logging.getLogger(module.__name__).removeFilter, never)
        yield


def wanted_by(sharding: Sharding) -> list[Spec]:
    """The positional tensors as DTensor's decision has them for the kernel, if it moves any."""
    schema = sharding.redistribute_schema if sharding.needs_redistribute else None
    leaves = tree_leaves(schema.args_schema) if schema else []
    return [leaf for leaf in leaves if isinstance(leaf, Spec)]


def results_of(sharding: Sharding) -> list[Spec | None]:
    specs = sharding.output_spec
    return list(specs) if isinstance(specs, Sequence) else [specs]


def run_pieces(
    op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], sharding: Sharding, mesh: DeviceMesh
) -> Any:
    """The local results of a call, by DTensor's own decision and means."""
    info = _DISPATCHER._unwrap_to_op_info_impl(op, args, kwargs, False)
    info.output_sharding = sharding
    pieces = _DISPATCHER._dispatch_get_local_results_slow_path(op, args, info)
    if op is not _aten.equal.default:
        return pieces
    is_member = mesh.get_coordinate() is not None
    return _DISPATCHER._dispatch_fast_path_python_tail(
        op, args, kwargs, mesh, sharding, pieces, is_member, False, False
    )


def permutes(tensor: Any, arguments: Mapping[str, Any]) -> bool:
    """Whether DTensor's handler finds that these arguments of `as_strided` at most reorder dims."""
    size, stride = tuple(arguments["size"]), tuple(arguments["stride"])
    return arguments.get("storage_offset") in (None, tensor.storage_offset()) and (
        (size, stride) == (tensor.shape, tensor.stride())
        or versions.handler_permutes(tensor, size, stride)
    )


@functools.cache
def mesh_to_ask_on(device_type: str, shape: tuple[int, ...]) -> DeviceMesh:
    """It has no groups, and is alike on every rank."""
    ranks = torch.arange(math.prod(shape), device="cpu").view(shape)
    return DeviceMesh(device_type, ranks, _init_backend=False, _rank=0)


def watches_reshards() -> bool:
    return getattr(ExplicitRedistributionContext._local, "_active", None) is not None


def announce(source: Spec, target: Spec) -> None:
    """Tells DTensor's checks of a reshard, which they may ban."""
    reason = LazyString("shardwise reshards {} to {}".format, source, target)
    ExplicitRedistributionContext.observe_redistribution(source, target, reason)


def doing(frame: FrameType) -> str | None:
    """The op that a frame of DTensor's own code is running, or "redistribute"."""
    module = frame.f_globals.get("__name__", "")
    if module.startswith("torch.distributed.tensor") and "op_call" in frame.f_locals:
        return str(frame.f_locals["op_call"])
    return "redistribute" if module in (_api.__name__, _redistribute.__name__) else None
