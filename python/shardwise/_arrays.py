"""The simulator's buffers as NumPy's and PyTorch's arrays, with every float at 64 bits."""

import contextlib
import functools
import importlib
import importlib.util
import inspect
import sys
import types
from abc import ABC, abstractmethod
from typing import Any

from shardwise._call import TensorSpec
from shardwise._json import libraries_of


def is_float(dtype: str) -> bool:
    return "float" in dtype


class Arrays(ABC):
    """One library's arrays. The library is imported when it is first used."""

    name: str

    @functools.cached_property
    def module(self) -> Any:
        return importlib.import_module(self.name)

    def dtype(self, name: str) -> Any:
        return getattr(self.module, "float64" if is_float(name) else name)

    def constant(self, schema_type: str, name: str) -> Any:
        """The argument that the engine gives as the string `name`."""
        return self.dtype(name) if schema_type == "ScalarType" else name

    def spec_of(self, array: Any) -> TensorSpec:
        return TensorSpec(tuple(array.shape), str(array.dtype).removeprefix("torch."))

    def blank(self, spec: TensorSpec, device: str = "cpu") -> Any:
        """Values that most ops accept: 1 for floats, and 0, which is an index, for the others."""
        fill = int(is_float(spec.dtype))
        return self.module.full(spec.shape, fill, dtype=self.dtype(spec.dtype), device=device)

    def running(self) -> Any:
        """The context that a kernel runs in."""
        return contextlib.nullcontext()

    @abstractmethod
    def as_array(self, result: object) -> Any: ...

    @abstractmethod
    def read(self, buffer: bytearray, spec: TensorSpec) -> Any: ...

    @abstractmethod
    def write(self, array: Any, buffer: bytearray) -> None: ...


class NumPyArrays(Arrays):
    name = "numpy"

    def running(self) -> Any:
        return self.module.errstate(all="ignore")

    def as_array(self, result: object) -> Any:
        return self.module.asarray(result)

    def read(self, buffer: bytearray, spec: TensorSpec) -> Any:
        return self.module.frombuffer(buffer).astype(self.dtype(spec.dtype)).reshape(spec.shape)

    def write(self, array: Any, buffer: bytearray) -> None:
        self.module.frombuffer(buffer)[:] = array.reshape(-1)


class TorchArrays(Arrays):
    name = "torch"

    def constant(self, schema_type: str, name: str) -> Any:
        if schema_type in ("Layout", "MemoryFormat"):
            return getattr(self.module, name)
        return "cpu" if schema_type == "Device" else super().constant(schema_type, name)

    def as_array(self, result: object) -> Any:
        dtype = self.module.float64 if isinstance(result, float) else None
        return self.module.as_tensor(result, dtype=dtype).detach()

    def read(self, buffer: bytearray, spec: TensorSpec) -> Any:
        if not buffer:
            return self.blank(spec)
        return self._view(buffer).view(spec.shape).to(self.dtype(spec.dtype), copy=True)

    def write(self, array: Any, buffer: bytearray) -> None:
        if buffer:
            self._view(buffer).view(array.shape).copy_(array.detach())

    def _view(self, buffer: bytearray) -> Any:
        return self.module.frombuffer(buffer, dtype=self.module.float64)


def _library_of(value: object) -> set[str]:
    if isinstance(value, types.ModuleType):
        return {value.__name__.partition(".")[0]}
    return {str(getattr(value, "__module__", "")).partition(".")[0], *libraries_of(type(value))}


def _mentions_torch(function: object) -> bool:
    """Whether it is PyTorch's own, is annotated with its types, or uses one of its names."""
    if isinstance(function, functools.partial):
        return _mentions_torch(function.func)
    used = [function]
    if inspect.isfunction(function) or inspect.ismethod(function):
        if "Tensor" in str(function.__annotations__):
            return True
        with contextlib.suppress(ValueError):  # A name of the closure may not be bound yet.
            names = inspect.getclosurevars(function)
            used += [*names.nonlocals.values(), *names.globals.values()]
    return any("torch" in _library_of(value) for value in used)


def arrays_for(function: object) -> list[Arrays]:
    """The libraries that are installed, with the one that `function` more likely takes first."""
    both = [NumPyArrays(), TorchArrays()]
    if "torch" in sys.modules and _mentions_torch(function):
        both.reverse()
    return [arrays for arrays in both if importlib.util.find_spec(arrays.name)]
