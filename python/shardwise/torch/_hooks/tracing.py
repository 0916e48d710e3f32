"""Fake tensors, dispatch modes, what autograd is doing, and what a module holds."""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    is_fake,
)
from torch.distributed._functional_collectives import _are_we_tracing
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from shardwise.torch._hooks.versions import as_if_eager

__all__ = [
    "FakeTensor",
    "FakeTensorMode",
    "TorchDispatchMode",
    "as_if_eager",
    "is_fake",
    "tree_leaves",
    "tree_map_only",
]

NeedsData = (DataDependentOutputException, DynamicOutputShapeException)

is_tracing = _are_we_tracing
without_modes = _disable_current_modes


def fake_tracer(function: Any, decompositions: Any = None) -> Callable[..., GraphModule]:
    return make_fx(function, decompositions, tracing_mode="fake", _allow_non_fake_inputs=True)


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() >= 0


def retains_graph() -> bool:
    """Whether the backward pass that is running may be run again."""
    return torch._C._autograd._get_current_graph_task_keep_graph()


def share_state(module: torch.nn.Module, model: torch.nn.Module) -> None:
    """From now on `module` has the model's own parameters, buffers and submodules."""
    for name in ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"):
        vars(module)[name] = vars(model)[name]


def newest_node() -> int:
    """The number of the autograd node that this thread made last."""
    return torch.autograd._get_sequence_nr() - 1  # type: ignore[attr-defined]


def running_node() -> int | None:
    """The number of the autograd node whose backward is running."""
    node = torch._C._current_autograd_node()
    return None if node is None else node._sequence_nr()


def accumulating_leaf() -> torch.Tensor | None:
    """The tensor whose `grad` autograd is now setting, if any."""
    return getattr(torch._C._current_autograd_node(), "variable", None)
