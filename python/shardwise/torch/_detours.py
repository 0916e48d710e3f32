"""Calls that are turned into other calls, which are then decided as usual."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate

import shardwise
from shardwise.torch import _scalars
from shardwise.torch._call import Args, Call, Kwargs, Runner
from shardwise.torch._hooks import dispatch, specs
from shardwise.torch._hooks.ops import Op, signature
from shardwise.torch._moves import Mover
from shardwise.torch._random import redraws_mask
from shardwise.torch._strides import dense_strides
from shardwise.torch._values import slots, with_slots

_aten = torch.ops.aten
_COMPARING = ("amax", "amin", "aminmax", "max", "min", "median", "nanmedian", "eq", "ne")
_EXTREME_ORDERS = (math.inf, -math.inf)
_SUMS = (Partial("sum"), Partial("avg"))
# The view that each op makes of its tensor in place.
_VIEWS: dict[Op, Op] = {
    _aten.squeeze_.default: _aten.squeeze.default,
    _aten.squeeze_.dim: _aten.squeeze.dim,
    _aten.squeeze_.dims: _aten.squeeze.dims,
    _aten.unsqueeze_.default: _aten.unsqueeze.default,
    _aten.t_.default: _aten.t.default,
    _aten.transpose_.default: _aten.transpose.int,
    _aten.as_strided_.default: _aten.as_strided.default,
}


def detour(call: Call, mover: Mover) -> Runner | None:
    op, stem = call.op, call.signature.stem
    if odd := _odd_partials(call):
        return _replacing(op, lambda tensors: {n: _settled(tensors[n], mover) for n in odd})
    if sums := _compared_sums(call):
        return _replacing(op, lambda tensors: {n: _reduced(tensors[n], mover) for n in sums})
    if astray := _astray_from_mask(call):
        at = call.inputs["out"].placements
        return _replacing(op, lambda tensors: {n: mover.moved(tensors[n], at) for n in astray})
    if op is _aten._local_scalar_dense.default:
        return _by(lambda tensor: _read_number(tensor, mover))
    # Such a composite op may give a view or a copy, and its parts know which.
    if call.signature.is_composite and (call.signature.is_view or stem in ("item", "is_nonzero")):
        return decomposed(op)
    if op in _VIEWS:
        return _by(lambda *args, **kwargs: _become(_VIEWS[op](*args, **kwargs), op, args, kwargs))
    if op is _aten.resize_.default:
        return _by(_resize)
    if op is _aten.resize_as_.default:
        return _by(lambda tensor, model, **kwargs: _resize(tensor, model.shape, **kwargs))
    if stem.startswith(("_foreach_", "_fused_")) and (groups := _entries_by_mesh(call)):
        return _by(lambda *args, **kwargs: _run_by_mesh(op, groups, args, kwargs))
    return None


def changes_shape(op: Op) -> bool:
    return op in _VIEWS


def decomposed(op: Op) -> Runner:
    return _by(op.decompose)


def _by(function: Callable[..., Any]) -> Runner:
    return lambda args, kwargs, *_: function(*args, **kwargs)


def _read_number(tensor: DTensor, mover: Mover) -> Any:
    """If the tensor is still a pending reduction, every rank must read it."""
    if tensor.device_mesh.get_coordinate() is None:
        return None
    return specs.piece_of(_reduced(tensor, mover)).item()


def _reduced(tensor: DTensor, mover: Mover) -> DTensor:
    spec = specs.spec_of(tensor)
    target = specs.with_placements(spec, _scalars.without_partials(spec))
    if target.placements != spec.placements:
        dispatch.announce(spec, target)
    return mover.moved(tensor, target.placements)


def _compared_sums(call: Call) -> list[str]:
    """The gradient of a maximum goes to the elements that equal it. So a pending sum must round
    alike when the maximum is taken and when it is compared: both reduce it the same way."""
    stem, order = call.signature.stem, call.arguments.get("ord")
    if stem not in _COMPARING and not (stem == "linalg_vector_norm" and order in _EXTREME_ORDERS):
        return []
    return [
        name
        for name, spec in call.inputs.items()
        if name not in call.written
        and specs.dtype_of(spec).is_floating_point
        and any(p in _SUMS for p in spec.placements)
    ]


# ---- DTensor's own kinds of pending reduction.


def _odd_partials(call: Call) -> list[str]:
    """A pending norm is finished in a copy, which will not do for a write or a view."""
    may_copy = not call.signature.is_view
    return [
        name
        for name, spec in call.inputs.items()
        if any(isinstance(p, specs.MaskPartial) for p in spec.placements)
        or (may_copy and name not in call.written and any(map(_is_norm, spec.placements)))
    ]


def _is_norm(placement: Placement) -> bool:
    return isinstance(placement, specs.NormPartial)


def _settled(tensor: DTensor, mover: Mover) -> DTensor:
    if any(isinstance(p, specs.MaskPartial) for p in tensor.placements):
        specs.apply_masks(tensor)
        return tensor
    return mover.moved(tensor, tuple(Replicate() if _is_norm(p) else p for p in tensor.placements))


def _replacing(op: Op, replace: Callable[[dict[str, Any]], dict[str, Any]]) -> Runner:
    """Runs the op with some tensors replaced. `replace` is given them all, by slot."""

    def run(args: Args, kwargs: Kwargs, *_: object) -> Any:
        arguments = signature(op).bind(args, kwargs)
        return op(**with_slots(arguments, replace(dict(slots(arguments, Tensor)))))

    return run


# ---- Attention's backward with dropout, which must run on the pieces that its forward had.


def _astray_from_mask(call: Call) -> list[str]:
    if not redraws_mask(call.arguments):
        return []
    out = call.inputs["out"]
    alike = [name for name in call.inputs if name in ("grad_out", "grad_out_", "query")]
    alike += [name for name in ("key", "value") if call.inputs[name].shape[:3] == out.shape[:3]]
    return [
        name
        for name in alike
        if isinstance(call.tensors[name], DTensor)
        and call.inputs[name].placements != out.placements
    ]


# ---- Ops that change a shape in place.


def _become(view: DTensor, op: Op, args: Args, kwargs: Kwargs) -> Tensor:
    tensor: DTensor = args[0]
    specs.reshape_wrapper(op, args, kwargs)
    specs.rebind(tensor, specs.piece_of(view), specs.spec_of(view))
    return tensor


def _resize(tensor: DTensor, size: list[int], **options: Any) -> Tensor:
    """The tensor's other views must go on sharing its elements, so all or none of them stay."""
    size, count = list(size), torch.Size(size).numel()
    if list(tensor.shape) == size and not options.get("memory_format"):
        return tensor
    is_usual = options.get("memory_format") in (None, torch.contiguous_format)
    if is_usual and count == tensor.numel() and tensor.is_contiguous():
        resized = _aten.view.default(tensor, size)
    elif is_usual and 0 in (count, tensor.numel()):
        piece, placements = specs.piece_of(tensor), (Replicate(),) * tensor.device_mesh.ndim
        spec = specs.make_spec(
            tensor.device_mesh, placements, size, dense_strides(size), tensor.dtype
        )
        resized = specs.wrap(piece.new_empty(size), spec)
    else:
        raise shardwise.Error(
            f"resize_: expected a contiguous DTensor that keeps all its elements or none, "
            f"found {list(tensor.shape)} resized to {size}"
        )
    return _become(resized, _aten.resize_.default, (tensor, size), {})


# ---- Lists whose entries lie on several meshes, as FSDP's parameters beside tensor parallelism.


def _entries_by_mesh(call: Call) -> list[list[int]] | None:
    first = next(iter(call.arguments.values()))
    # A tensor that is no entry of a list may hold a scalar for each.
    if not isinstance(first, list) or any(s.shape for n, s in call.inputs.items() if "[" not in n):
        return None
    groups: dict[Any, list[int]] = {}
    for index, spec in enumerate(first):
        groups.setdefault(spec.mesh, []).append(index)
    return list(groups.values()) if len(groups) > 1 else None


def _run_by_mesh(op: Op, groups: list[list[int]], args: Args, kwargs: Kwargs) -> Any:
    count, results = len(args[0]), dict[int, Tensor]()
    for group in groups:

        def own(value: Any, group: list[int] = group) -> Any:
            is_list = isinstance(value, (list, tuple)) and len(value) == count
            return [value[index] for index in group] if is_list else value

        made = op(*map(own, args), **{name: own(value) for name, value in kwargs.items()})
        results.update(zip(group, made or (), strict=False))
    return [results[index] for index in range(count)] if results else None
