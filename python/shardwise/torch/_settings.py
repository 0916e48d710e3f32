"""What a trace fixes besides shapes. A graph has it under "source", and a step is held to it."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

import shardwise
from shardwise.torch._trace import trained_names
from shardwise.torch._values import Json


def settings_of(model: nn.Module, arguments: Mapping[str, Any]) -> Json:
    """Which modules are in eval mode, which parameters are frozen, and the arguments that are no
    tensors."""
    declared = inspect.signature(model.forward).parameters.values()
    defaults = {p.name: p.default for p in declared if p.default is not p.empty}
    trained = set(trained_names(model))
    return {
        "eval": [name for name, module in model.named_modules() if not module.training],
        "frozen": [name for name, _ in model.named_parameters() if name not in trained],
        "arguments": _texts({**defaults, **arguments}),
    }


def settings_in(graph: Json, model: nn.Module) -> Json:
    """A stored graph may have none, and is then taken for a trace of the model as it is now."""
    source = graph.get("source")
    if isinstance(source, dict) and source.keys() >= {"eval", "frozen", "arguments"}:
        return source
    return settings_of(model, {}) | {"arguments": None}


def is_all_in_eval(model: nn.Module) -> bool:
    return not any(module.training for module in model.modules())


def check_settings(
    exported: Json, model: nn.Module, arguments: Mapping[str, Any], with_modes: bool
) -> None:
    """Refuses a call that the graph would answer otherwise than the model does."""
    in_eval = set(exported["eval"])
    for name, module in model.named_modules() if with_modes else ():
        if module.training == (name in in_eval):
            expected, found = ("eval", "train") if module.training else ("train", "eval")
            subject = f"module '{name}'" if name else "the model"
            raise shardwise.Error(
                f"{subject}: expected {expected}() as exported, "
                f"found {found}(); export and plan again for that mode"
            )
    if thawed := sorted(set(exported["frozen"]).intersection(trained_names(model))):
        raise shardwise.Error(f"'{thawed[0]}' needs a gradient, and was frozen when exported")
    if exported["arguments"] is not None:
        for name, text in _texts(arguments).items():
            if text != (expected := exported["arguments"].get(name, "None")):
                raise shardwise.Error(f"'{name}': expected {expected} as exported, found {text}")


def _texts(arguments: Mapping[str, Any]) -> dict[str, str]:
    return {
        n: _text(value) for n, value in arguments.items() if not isinstance(value, torch.Tensor)
    }


def _text(value: object) -> str:
    """Alike in every process, so an object is known by its type alone."""
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, Mapping):
        return _text(sorted(value.items(), key=str))
    if value is None or isinstance(value, (int, float, str, torch.dtype)):
        return repr(value)
    return f"a {type(value).__name__}"
