"""One call of a PyTorch op, as the engine's description and kernel."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from shardwise._arrays import Arrays, TorchArrays
from shardwise._call import Call, TensorSpec, flatten
from shardwise._kernel import Kernel
from shardwise._native import Error
from shardwise.torch import _hooks

type Shapes = tuple[tuple[int, ...], ...]

_ARRAYS = TorchArrays()


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_leaves(function, entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        entries = [_map_leaves(function, entry) for entry in value]
        return entries if isinstance(value, list) else tuple(entries)
    return function(value)


def _copy(value: Any) -> Any:
    return value.detach().to("cpu", copy=True) if isinstance(value, torch.Tensor) else value


def _results(op: Any, arguments: Any) -> list[Any]:
    args, kwargs = arguments
    returned = op(*args, **kwargs)
    results = flatten(returned) if op._schema.returns else []
    return [None if result is None else _ARRAYS.as_array(result) for result in results]


class Sample:
    """The engine sees only the call's tensors, each as an argument of its own."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> None:
        if not callable(function):
            raise Error(f"expected an op, such as torch.ops.aten.mm, found {function!r}")
        args, kwargs = _map_leaves(_copy, (args, dict(kwargs)))
        calls = _hooks.record_calls(lambda: function(*args, **kwargs))
        if len(calls) != 1:
            found = ", ".join(str(op) for op, _, _ in calls) or "none"
            raise Error(f"expected a call that reaches DTensor as one op, found {found}")
        self.op, *self.arguments = calls[0]
        self.names, self.tensors, self._written = [], [], []
        for name, tensor, is_written in self._inputs():
            self.names.append(name)
            self.tensors.append(tensor)
            self._written.append(is_written)
        results = _results(self.op, _map_leaves(_copy, self.arguments))
        self.outputs = [None if result is None else _ARRAYS.spec_of(result) for result in results]
        returns_tensor = any("Tensor" in str(result.type) for result in self.op._schema.returns)
        if not self.tensors or not (returns_tensor or any(self._written)):
            raise Error(f"{self.op}: expected an op that takes a tensor, and returns or writes one")

    def description(self, ranks: int, keeps_values: bool) -> dict[str, Any]:
        arguments = ", ".join(
            f"Tensor{f'(a{slot}!)' if self._written[slot] else ''} {name}"
            for slot, name in enumerate(self.names)
        )
        results = ", ".join(["Tensor"] * len(self.outputs))
        return {
            "op": f"{self.op} (PyTorch)",  # The engine has no such name.
            "schema": f"{self.op.overloadpacket.__name__}({arguments}) -> ({results})",
            "mesh": [ranks],
            "args": [_describe(tensor, keeps_values) for tensor in self.tensors],
            "outputs": [spec and vars(spec) for spec in self.outputs],
        }

    @property
    def specs(self) -> list[TensorSpec | None]:
        return [*map(_ARRAYS.spec_of, self.tensors), *self.outputs]

    def _inputs(self) -> Iterator[tuple[str, torch.Tensor, bool]]:
        args, kwargs = self.arguments
        parameters = {parameter.name: parameter for parameter in self.op._schema.arguments}
        for name, value in [*zip(parameters, args, strict=False), *kwargs.items()]:
            for index, leaf in enumerate(flatten(value)):
                if isinstance(leaf, torch.Tensor):
                    label = name if leaf is value else f"{name}_{index}"
                    yield label, leaf, parameters[name].is_write


def _describe(tensor: torch.Tensor, keeps_values: bool) -> dict[str, Any]:
    described: dict[str, Any] = {"shape": tensor.shape, "dtype": tensor.dtype}
    # Integers may be indices or a permutation, which no draw would be.
    is_drawn = not keeps_values and (tensor.is_floating_point() or tensor.dtype == torch.bool)
    if tensor.numel() and not (is_drawn or tensor.is_complex()):
        described["value"] = tensor.double().flatten()
    return described


class SampleKernel(Kernel):
    """Runs the sample's op, or the local call that is given for the shapes of a rank's pieces."""

    def __init__(self, sample: Sample, local_calls: Mapping[Shapes, Any] | None = None) -> None:
        super().__init__(sample.op)
        self._libraries = [_ARRAYS]
        self._sample = sample
        self._local_calls = local_calls or {}

    def _trial_inputs(self, arrays: Arrays, call: Call) -> list[Any]:
        """Corners of the sample's own tensors, which the op is known to take."""
        return [
            tensor[tuple(map(slice, spec.shape))].to(arrays.dtype(spec.dtype), copy=True)
            for tensor, spec in zip(self._sample.tensors, call.args.values(), strict=True)
        ]

    def _run(self, arrays: Arrays, call: Call, given: list[Any]) -> list[Any]:
        shapes = tuple(spec.shape for spec in (*call.args.values(), *call.outputs) if spec)
        op, arguments = self._local_calls.get(shapes, (self._sample.op, self._sample.arguments))
        tensors = iter(given)

        def replace(value: Any) -> Any:
            if isinstance(value, torch.dtype) and value.is_floating_point:
                return torch.float64
            return next(tensors) if value is ... or isinstance(value, torch.Tensor) else value

        return _results(op, _map_leaves(replace, arguments))
