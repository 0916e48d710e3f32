"""Process groups, and the collectives that `torch.compile` can trace."""

import hashlib
from collections.abc import Sequence
from typing import Any, cast
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import _resolve_process_group
from torch.distributed import distributed_c10d
from torch.distributed.device_mesh import DeviceMesh

_OPS = torch.ops._c10d_functional
_DESCRIPTION = "mesh_shardwise"  # DeviceMesh starts its groups' descriptions alike.


class Group:
    """The ranks along some axes of a mesh. Its collectives take and give flat tensors."""

    def __init__(self, mesh: DeviceMesh, axes: Sequence[int], ranks: Sequence[int]) -> None:
        """`ranks` are the members' ranks in the world. Every member must make it."""
        axes = [axis for axis in axes if mesh.size(axis) > 1] or axes
        group = mesh.get_group(axes[0])
        if len(axes) > 1:
            group = _group_of(sorted(ranks), dist.get_backend(group))
        self.ranks: list[int] = dist.get_process_group_ranks(group)  # In the back end's order.
        self.size, self.index = len(self.ranks), group.rank()
        self.name = group.group_name

    def all_reduce(self, terms: Tensor, reduction: str) -> Tensor:
        return waited(_OPS.all_reduce.default(terms, reduction, self.name))

    def all_gather(self, own: Tensor) -> Tensor:
        return waited(self.start_all_gather(own))

    def reduce_scatter(self, terms: Tensor, reduction: str) -> Tensor:
        return waited(self.start_reduce_scatter(terms, reduction))

    def all_to_all(self, messages: Tensor, sent: list[int], received: list[int]) -> Tensor:
        return waited(self.start_all_to_all(messages, sent, received))

    # What these give is for `waited`. The first works in place.

    def start_all_reduce(self, terms: Tensor, reduction: str) -> Any:
        return _OPS.all_reduce_.default(terms, reduction, self.name)

    def start_all_gather(self, own: Tensor) -> Any:
        return _OPS.all_gather_into_tensor.default(own, self.size, self.name)

    def start_reduce_scatter(self, terms: Tensor, reduction: str) -> Any:
        return _OPS.reduce_scatter_tensor.default(terms, reduction, self.size, self.name)

    def start_all_to_all(self, messages: Tensor, sent: list[int], received: list[int]) -> Any:
        return _OPS.all_to_all_single.default(messages, received, sent, self.name)


def waited(started: Any) -> Tensor:
    result: Tensor = _OPS.wait_tensor.default(started)
    return result


def _group_of(ranks: list[int], backend: str) -> dist.ProcessGroup:
    """A mesh's group of these ranks, or the world's, or else a new one."""
    world: Any = distributed_c10d._world
    for group, members in world.pg_group_ranks.items():
        if not isinstance(group, dist.ProcessGroup):
            continue  # It stands for the groups that this rank is not in.
        is_shared = group is world.default_pg or group.group_desc.startswith("mesh_")
        if is_shared and sorted(members) == ranks and dist.get_backend(group) == backend:
            return group
    # Only the members are here. So the new group must neither be named by the count of groups nor
    # add to it, and must not be split off the world's communicator.
    name = f"shardwise_{hashlib.sha256(f'{backend} {ranks}'.encode()).hexdigest()[:32]}"
    device, world.default_pg.bound_device_id = world.default_pg.bound_device_id, None
    try:
        with patch.object(distributed_c10d, "_process_group_name", lambda *_, **__: name):
            made = dist.new_group(
                ranks, backend=backend, use_local_synchronization=True, group_desc=_DESCRIPTION
            )
    finally:
        world.default_pg.bound_device_id = device
    return cast(dist.ProcessGroup, made)


def group_in(argument: Any) -> dist.ProcessGroup:
    """The group that a collective op's argument names or holds."""
    if isinstance(argument, str):
        return _resolve_process_group(cast(Any, argument))
    if isinstance(argument, dist.ProcessGroup):
        return argument
    return dist.ProcessGroup.unbox(argument)
