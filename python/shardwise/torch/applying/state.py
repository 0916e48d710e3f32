"""Placing a model's parameters and buffers as a plan says."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, distribute_tensor

import shardwise
from shardwise.torch._hooks.specs import piece_of, spec_of, wrap
from shardwise.torch._layouts import placed_as
from shardwise.torch._moves import Mover
from shardwise.torch._trace import state_of

Initialise = Callable[[nn.Module], object]


def placed(tensor: Tensor, mesh: DeviceMesh, layout: Sequence[str], mover: Mover) -> DTensor:
    """A plain tensor is a replica, of which each rank cuts its own piece."""
    if not isinstance(tensor, DTensor):
        tensor = DTensor.from_local(tensor.detach(), mesh)
    if tensor.device_mesh != mesh:
        raise shardwise.Error(f"expected a DTensor on {mesh}, found one on {tensor.device_mesh}")
    source = spec_of(cast(DTensor, tensor.detach()))
    target = placed_as(source, layout)
    return wrap(mover.move(piece_of(tensor).detach(), source, target), target)


def distribute(
    model: nn.Module,
    mesh: DeviceMesh,
    layouts: Mapping[str, Sequence[str]],
    dtypes: Mapping[str, torch.dtype],
    initialise: Initialise | None,
) -> None:
    """One module at a time, so that a model on the meta device is never whole."""
    # By tensor and not by name, so that tied weights stay tied.
    names = {tensor: name for name, tensor in state_of(model).items()}
    for path, module in model.named_modules():
        lacks_data = any(tensor.is_meta for _, tensor in _own_tensors(module))
        if lacks_data and initialise is None and not hasattr(module, "reset_parameters"):
            raise shardwise.Error(
                f"apply: {type(module).__name__} '{path}' is on the meta device, and has no "
                "`reset_parameters`; pass `initialise=`, a function that fills a module's tensors"
            )
    replacements: dict[Tensor, Tensor] = {}
    mover = Mover()
    for module in model.modules():
        own = list(_own_tensors(module))
        if any(old.is_meta and old not in replacements for _, old in own):
            _fill(module, own, mesh.device_type, initialise)
        for name, old in own:
            if old not in replacements:
                value = (getattr(module, name) if old.is_meta else old).detach()
                first = value if isinstance(value, DTensor) else distribute_tensor(value, mesh)
                new = placed(first, mesh, layouts[names[old]], mover).to(dtypes[names[old]])
                replacements[old] = _like(old, new)
            setattr(module, name, replacements[old])


def _own_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    yield from module.named_parameters(recurse=False, remove_duplicate=False)
    yield from module.named_buffers(recurse=False, remove_duplicate=False)


def _like(old: Tensor, new: Tensor) -> Tensor:
    return nn.Parameter(new, old.requires_grad) if isinstance(old, nn.Parameter) else new


def _fill(
    module: nn.Module, own: Sequence[tuple[str, Tensor]], device: str, initialise: Initialise | None
) -> None:
    """What the function leaves out is NaN, so that it cannot pass for a value."""
    for name, old in own:
        blank = torch.nan if old.is_floating_point() else 0
        setattr(
            module, name, _like(old, torch.full(old.shape, blank, dtype=old.dtype, device=device))
        )
    with torch.no_grad():
        if initialise is None:
            cast(Callable[[], None], module.reset_parameters)()
        else:
            initialise(module)
