"""What a DTensor is made of: a rank's piece, and a spec that says of what."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._ops._math_ops import _NormPartial
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._mode_utils import no_dispatch

from shardwise.torch._hooks import versions
from shardwise.torch._hooks.ops import Op

Spec = DTensorSpec
StridedShard = _StridedShard
MaskPartial = versions.MaskPartial
NormPartial = _NormPartial

Placements = versions.Placements

_new = DTensor.__new__


def make_spec(
    mesh: DeviceMesh,
    placements: Placements,
    shape: Sequence[int],
    stride: Sequence[int],
    dtype: torch.dtype,
    strided_as_turns: bool = False,
) -> Spec:
    """A strided shard stands either for an order of the axes, or for groups within a dim."""
    # The constructor checks each field as it is set, which takes longer than the engine's search.
    spec = object.__new__(Spec)
    vars(spec).update(
        vars(versions.bare_spec(mesh, placements, strided_as_turns)),
        mesh=mesh,
        tensor_meta=TensorMeta(torch.Size(shape), tuple(stride), dtype),
    )
    return spec


def with_placements(spec: Spec, placements: Placements) -> Spec:
    as_turns = versions.reads_as_turns(spec)
    return make_spec(spec.mesh, placements, spec.shape, spec.stride, dtype_of(spec), as_turns)


def with_dtype(spec: Spec, dtype: torch.dtype) -> Spec:
    as_turns = versions.reads_as_turns(spec)
    return make_spec(spec.mesh, spec.placements, spec.shape, spec.stride, dtype, as_turns)


def twin_of(spec: Spec) -> Spec:
    """An equal spec that is another object."""
    return copy.copy(spec)


def dtype_of(spec: Spec) -> torch.dtype:
    return cast(TensorMeta, spec.tensor_meta).dtype


def turns_of(spec: Spec) -> list[tuple[int, ...]] | None:
    """For each split dim, its axes in the order that they split it. None if the spec's strided
    shards are groups within a dim, and then the axes split from left to right."""
    order: Any = spec.shard_order
    if versions.reads_as_turns(spec):
        order = Spec._maybe_convert_StridedShard_to_shard_order(spec.placements, spec.mesh)
    elif any(isinstance(placement, StridedShard) for placement in spec.placements):
        return None
    return None if order is None else [entry.mesh_dims for entry in order]


def spec_of(tensor: DTensor) -> Spec:
    return tensor._spec


def piece_of(tensor: DTensor) -> Tensor:
    """The rank's piece itself, of which autograd knows nothing."""
    return tensor._local_tensor


def version_of(piece: Tensor) -> int:
    """It rises with each write that autograd can see. An inference tensor has none."""
    return 0 if piece.is_inference() else piece._version


def wrap(piece: Tensor, spec: Spec) -> DTensor:
    return _new(DTensor, piece, spec, requires_grad=piece.requires_grad)


def wrap_view(piece: Tensor, spec: Spec, base: Tensor) -> DTensor:
    """A DTensor that PyTorch knows for an alias of `base`."""
    if torch.is_inference_mode_enabled() and not base.is_inference():
        with torch.inference_mode(False):  # It is to share the base's version counter.
            view = wrap(piece, spec)
    else:
        view = wrap(piece, spec)
    torch._functionalize_unsafe_set(view, base)
    return view


def rebind(tensor: DTensor, piece: Tensor, spec: Spec) -> None:
    tensor._local_tensor, tensor._spec = piece, spec


def reshape_wrapper(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Runs an op that changes a shape in place on the DTensor's own record of its shape."""
    was_included = torch._C._meta_in_tls_dispatch_include()
    with no_dispatch():
        torch._C._set_meta_in_tls_dispatch_include(True)
        try:
            op(*args, **kwargs)
        finally:
            torch._C._set_meta_in_tls_dispatch_include(was_included)


def apply_masks(tensor: DTensor) -> None:
    """Turns masked pending sums into plain ones, in place. A mask serves once."""
    spec = tensor._spec
    for placement in spec.placements:
        if isinstance(placement, MaskPartial):
            placement.mask_buffer.apply_mask(tensor._local_tensor)
            placement.mask_buffer.release_mask()
    plain = [Partial(p.reduce_op) if isinstance(p, MaskPartial) else p for p in spec.placements]
    tensor._spec = with_placements(spec, tuple(plain))
