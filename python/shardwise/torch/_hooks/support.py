"""Which PyTorch will do: any that has the hooks, with a warning unless it has been tested."""

import inspect
import pkgutil
import re
import warnings
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import torch

TESTED = ("2.10", "2.12", "2.13", "2.14")

_TENSOR = "torch.distributed.tensor"
_DISPATCHER = f"{_TENSOR}:DTensor._op_dispatcher"
_PROPAGATOR = f"{_DISPATCHER}.sharding_propagator"
_ABSENT = object()

# The private names that every tested version has, by their owner. versions.py has the others.
# After a slash stands how many arguments a function must take by position.
HOOKS = {
    "torch": "_functionalize_unsafe_set autograd._get_sequence_nr",
    "torch._C": """_get_dtensor_allow_implicit_replication _clear_DTensor_sharding_propagator_cache
        _meta_in_tls_dispatch_include _set_meta_in_tls_dispatch_include _current_autograd_node
        _current_graph_task_id _dispatch_has_kernel _dispatch_has_kernel_for_dispatch_key
        _autograd._get_current_graph_task_keep_graph""",
    "torch._C._distributed_c10d": """_register_process_group _resolve_process_group
        _unregister_process_group""",
    "torch._C._dynamo": """eval_frame._FrameAction eval_frame._FrameExecStrategy
        eval_frame.set_code_exec_strategy""",
    "torch._logging._internal": "LazyString",
    "torch._prims": "rng_prims",
    "torch._subclasses": "fake_tensor",
    "torch._subclasses.fake_tensor": """DataDependentOutputException DynamicOutputShapeException
        FakeTensor FakeTensorMode is_fake""",
    "torch.distributed._functional_collectives": "_are_we_tracing",
    "torch.distributed.distributed_c10d": "_process_group_name _world",
    "torch.utils._mode_utils": "no_dispatch",
    "torch.utils._python_dispatch": "TorchDispatchMode _disable_current_modes",
    "torch.utils._pytree": "tree_leaves tree_map_only",
    _TENSOR: """_api.redistribute_local_tensor/3 _dispatch.redistribute_local_tensor/3
        _redistribute.redistribute_local_tensor/3 _redistribute._gen_transform_infos
        _redistribute._gen_transform_infos_non_cached _redistribute._planner_cache
        _random._rng_tracker _random.OffsetBasedRNGTracker._distribute_region
        _sharding_prop.LocalLRUCache""",
    f"{_TENSOR}._collective_utils": "MeshTopoInfo.build_from_mesh.__wrapped__ redistribute_cost/2",
    f"{_TENSOR}._dtensor_spec": """TensorMeta DTensorSpec.shard_order
        DTensorSpec.compute_default_shard_order/1
        DTensorSpec._maybe_convert_StridedShard_to_shard_order/2""",
    f"{_TENSOR}._op_schema": "OpSchema OutputSharding RuntimeSchemaInfo",
    f"{_TENSOR}._ops._math_ops": "_NormPartial",
    f"{_TENSOR}._utils": """ExplicitRedistributionContext._local
        ExplicitRedistributionContext.observe_redistribution/3""",
    f"{_TENSOR}.experimental": "_register_sharding",
    f"{_TENSOR}.placement_types": "_StridedShard",
    _DISPATCHER: """_custom_op_handlers _random_ops unwrap_to_op_info/3 _unwrap_to_op_info_impl/4
        _propagate_op_sharding_dispatch_slow_path/5 _dispatch_get_local_results_slow_path/3
        _dispatch_fast_path_python_tail/9 _try_replicate_spec_for_scalar_tensor/3""",
    _PROPAGATOR: """op_strategy_funcs op_to_rules op_to_schema_info
        propagate_op_sharding.cache_clear propagate_op_sharding_non_cached/1
        _propagate_tensor_meta_non_cached/1""",
}


def require_hooks() -> None:
    if missing := list(_missing_hooks()):
        raise refusal(f"lacks {', '.join(missing)}")


def try_if_untested() -> None:
    # A nightly build or a release candidate may differ from its release.
    release = re.fullmatch(r"(\d+\.\d+)\.\d+(\.post\d+)?(\+.*)?", torch.__version__)
    if release and release[1] in TESTED:
        return
    if bypassed := _bypassed_hooks():
        raise refusal(f"does not dispatch through {', '.join(bypassed)}")
    warnings.warn(
        f"shardwise.torch is untested with PyTorch {torch.__version__}, which has the private "
        f"hooks that it needs. It is tested with {', '.join(TESTED)}",
        stacklevel=2,
    )


def refusal(reason: str) -> ImportError:
    return ImportError(
        f"shardwise.torch needs private hooks of PyTorch's, and PyTorch {torch.__version__} "
        f"{reason}. It is tested with {', '.join(TESTED)}"
    )


def _missing_hooks() -> Iterator[str]:
    if _find("torch.distributed:ProcessGroup") is _ABSENT:
        yield "torch.distributed"
        return
    for owner, hooks in HOOKS.items():
        if _find(owner) is _ABSENT:
            yield owner.replace(":", ".")
            continue
        for name, _, count in (hook.partition("/") for hook in hooks.split()):
            found = _find(f"{owner}{'.' if ':' in owner else ':'}{name}")
            path = f"{owner.replace(':', '.')}.{name}"
            if found is _ABSENT:
                yield path
            elif count and not _takes(found, int(count)):
                yield f"a {path} of {count} arguments"


def _find(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return _ABSENT


def _takes(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def small_dtensor() -> Any:
    """One to try DTensor's dispatch with. It needs no process group."""
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import DTensor

    mesh = DeviceMesh("cpu", [0], _init_backend=False, _rank=0)
    return DTensor.from_local(torch.ones(1, device="cpu"), mesh)


def _bypassed_hooks() -> list[str]:
    """DTensor dispatches in C++, which may leave a hook in place and call it no more."""
    tensor, dispatcher, op = small_dtensor(), _find(_DISPATCHER), torch.ops.aten.neg.default
    _find("torch._C:_clear_DTensor_sharding_propagator_cache")()

    def answer(*_: object) -> Any:
        return tensor

    hooks = {
        "_propagate_op_sharding_dispatch_slow_path": answer,  # First, while the cache is empty.
        "_custom_op_handlers": {op: answer},
    }
    bypassed = []
    for name, hook in hooks.items():
        with patch.object(dispatcher, name, hook):
            if op(tensor) is not tensor:
                bypassed.append(f"DTensor._op_dispatcher.{name}")
    return bypassed
