import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OutputSharding
from torch.distributed.tensor._ops._view_ops import register_op_strategy_map
from torch.distributed.tensor.experimental import register_sharding

aten, npu, R = torch.ops.aten, torch.ops.npu, Replicate()
DISPATCHER = DTensor._op_dispatcher
PROPAGATOR = DISPATCHER.sharding_propagator


def splits(tensor):
    return [Shard(dim) for dim in range(tensor.ndim)]


# ---- Right.


@register_sharding(npu.npu_swiglu.default)
def swiglu(input, dim=-1):
    return [([p], [p, None]) for p in (R, *splits(input)) if p != Shard(dim % input.ndim)]


def fast_gelu_handler(op, args, kwargs):
    (x,) = args
    x = x.redistribute(placements=[R if p.is_partial() else p for p in x.placements])
    piece = op(x.to_local())
    return DTensor.from_local(piece, x.device_mesh, x.placements, shape=x.shape, stride=x.stride())


DISPATCHER._custom_op_handlers[npu.fast_gelu.default] = fast_gelu_handler

# ---- Wrong.

# The functions that these register are PyTorch's. Neither has its dims in the cache key.
register_op_strategy_map(npu.npu_transpose.default, torch.permute)
register_op_strategy_map(aten.swapaxes.default, torch.transpose)


@register_sharding(npu.npu_layer_norm_eval.default)
def layer_norm_as_pointwise(input, normalized_shape, weight=None, bias=None, eps=1e-05):
    def along(tensor, dim):
        own = tensor and dim - input.ndim + tensor.ndim
        return tensor and (Shard(own) if own >= 0 else R)

    rows = [([p], [p, along(weight, p.dim), along(bias, p.dim)]) for p in splits(input)]
    return [([R], [R, weight and R, bias and R]), *rows]


@register_sharding(npu.npu_gather_backward.default)
def gather_backward_with_a_global_size(grad, self_size, dim, index, sparse_grad):
    same = [p for p in splits(grad) if self_size[p.dim] == grad.shape[p.dim] == index.shape[p.dim]]
    return [([p], [p, p]) for p in (R, *same) if p != Shard(dim % grad.ndim)]


def cast_that_passes_sums_to_integers(schema):
    spec = schema.args_schema[0]
    return OutputSharding(DTensorSpec(spec.mesh, spec.placements))


PROPAGATOR.register_sharding_prop_rule(
    npu._npu_dtype_cast.default, cast_that_passes_sums_to_integers
)


getattr(PROPAGATOR, "op_single_dim_strategy_funcs", {}).pop(aten.isfinite.default, None)


@register_sharding(aten.isfinite.default)  # The CPU takes this op apart.
def isfinite_that_passes_a_maximum(self):
    return [([p], [p]) for p in (R, Partial("max"))]


# ---- Right as far as the registry knows, which is not far enough.


@register_sharding([npu.npu_secret.default, npu.npu_fast_gelu.default])
def replicated(input, *args):
    return [([R], [R])]


@register_sharding(npu.npu_mm_reduce_scatter_base.default)
def mm_reduce_scatter(input, x2, *args, **kwargs):
    return [([Shard(0)], [Shard(1), Shard(0)])]
