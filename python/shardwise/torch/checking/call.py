"""One call of an op."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from shardwise._native import Error
from shardwise.torch.checking import internals


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for entry in value:
            yield from leaves(entry)
    else:
        yield value


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_leaves(function, entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        entries = [map_leaves(function, entry) for entry in value]
        return entries if isinstance(value, list) else tuple(entries)
    return function(value)


def cpu_copy(value: Any) -> Any:
    return value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value


def trace(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list["Call"]:
    """The calls that reach DTensor for this one. The caller's tensors stay as they are."""
    if not callable(function):
        raise Error(f"expected an op, such as torch.ops.aten.mm, found {function!r}")
    args, kwargs = map_leaves(cpu_copy, (args, dict(kwargs)))
    return [
        Call(op, {**dict(zip(internals.parameters(op), given, strict=False)), **named})
        for op, given, named in internals.record_calls(lambda: function(*args, **kwargs))
    ]


def only_call(calls: Sequence["Call"]) -> "Call":
    if len(calls) != 1:
        found = ", ".join(str(call.op) for call in calls) or "none"
        raise Error(f"expected a call that reaches DTensor as one op, found {found}")
    if not calls[0].tensors:
        raise Error(f"{calls[0].op}: expected an op that takes a tensor")
    return calls[0]


@dataclass(frozen=True)
class Outcome:
    results: list[Any]  # With lists flattened.
    inputs: list[Any]  # The tensors, as the op left them.


@dataclass(frozen=True, eq=False)
class Call:
    op: Any
    given: Mapping[str, Any]  # By name. What is absent has its default.

    @property
    def parameters(self) -> Mapping[str, internals.Parameter]:
        return internals.parameters(self.op)

    def value(self, name: str) -> Any:
        return self.given.get(name, self.parameters[name].default)

    @functools.cached_property
    def slots(self) -> list[tuple[str, internals.Parameter, Tensor]]:
        """Each tensor, with its name and the parameter that it is given for."""
        return [
            (name if leaf is self.given[name] else f"{name}_{index}", parameter, leaf)
            for name, parameter in self.parameters.items()
            for index, leaf in enumerate(leaves(self.given.get(name)))
            if isinstance(leaf, Tensor)
        ]

    @functools.cached_property
    def tensors(self) -> list[Tensor]:
        return [tensor for _, _, tensor in self.slots]

    @property
    def names(self) -> list[str]:
        return [name for name, _, _ in self.slots]

    @property
    def elements(self) -> int:
        return sum(tensor.numel() for tensor in self.tensors)

    def changed(self, values: Mapping[str, Any]) -> "Call":
        """An `out` takes the shape that the result then has."""
        call = Call(self.op, {**self.given, **values})
        if not any(call._are_outs):
            return call
        pairs = zip(call.tensors, call._are_outs, strict=True)
        emptied = call.with_tensors(t.new_empty(0) if is_out else t for t, is_out in pairs)
        if isinstance(outcome := emptied.outcome, Exception):
            return call
        return call.with_tensors(
            old if old.shape == new.shape or not is_out else old.new_ones(new.shape)
            for old, new, is_out in zip(call.tensors, outcome.inputs, call._are_outs, strict=True)
        )

    def with_tensors(self, tensors: Iterable[Any]) -> "Call":
        return Call(self.op, self._filled(tensors))

    def arguments(self, tensors: Iterable[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments by position and by keyword, with these in the tensors' places."""
        named, args = self._filled(tensors), []
        for name, parameter in self.parameters.items():
            if parameter.is_keyword_only or name not in named:
                break
            args.append(named.pop(name))
        return args, named

    def run(self, tensors: Sequence[Any]) -> list[Any]:
        args, kwargs = self.arguments(tensors)
        returned = self.op(*args, **kwargs)
        return [] if returned is None and not internals.returns(self.op) else list(leaves(returned))

    def run_on_copies(self, tensors: Sequence[Tensor]) -> Outcome:
        copies = [tensor.clone() for tensor in tensors]
        return Outcome(self.run(copies), copies)

    @functools.cached_property
    def outcome(self) -> Outcome | Exception:
        """What the op makes of the call's own tensors."""
        try:
            outcome = self.run_on_copies(self.tensors)
        except Exception as error:
            return error
        for old, new, is_out in zip(self.tensors, outcome.inputs, self._are_outs, strict=True):
            if is_out and old.numel() and old.shape != new.shape:
                return Error(f"expected an out of shape {list(new.shape)}, found {list(old.shape)}")
        return outcome

    @property
    def is_accepted(self) -> bool:
        return isinstance(self.outcome, Outcome)

    @property
    def results(self) -> list[Any]:
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome.results

    @property
    def _are_outs(self) -> list[bool]:
        """For each tensor. PyTorch resizes such a one to fit, which no DTensor can follow."""
        is_atens = self.op.namespace == "aten"
        return [is_atens and own.is_written and own.is_keyword_only for _, own, _ in self.slots]

    def _filled(self, tensors: Iterable[Any]) -> dict[str, Any]:
        supply = iter(tensors)
        return {
            name: map_leaves(
                lambda v: next(supply) if isinstance(v, Tensor) else v, self.given[name]
            )
            for name in self.parameters
            if name in self.given
        }
