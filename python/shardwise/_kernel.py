"""A NumPy or PyTorch callable as the simulator's kernel."""

import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from shardwise._arrays import Arrays, arrays_for, is_float
from shardwise._call import Call, TensorSpec, flatten, signature_of, tensors_of
from shardwise._native import Error

Buffers = list[bytearray | None]
T = TypeVar("T")

# A kernel is run on real data, to learn its results' shapes, only up to this many input elements.
MAX_PROBED_ELEMENTS = 2**22


class Kernel:
    """Runs `function` with a call's arguments, on the first library's arrays that it works with."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise Error(f"kernel: expected a callable, found {function!r}")
        self._function = function
        self._libraries = arrays_for(function)
        if not self._libraries:
            raise Error("kernel: a kernel needs NumPy or PyTorch, and neither is installed")
        try:
            self._signature: inspect.Signature | None = inspect.signature(function)
        except (TypeError, ValueError):
            self._signature = None

    @staticmethod
    def of(function: Callable[..., Any]) -> "Kernel":
        return function if isinstance(function, Kernel) else Kernel(function)

    def __call__(self, call: Call, inputs: Buffers, outputs: Buffers) -> None:
        buffers = [buffer for buffer in inputs if buffer is not None]

        def run(arrays: Arrays) -> None:
            given = list(map(arrays.read, buffers, tensors_of(call)))
            results = self._run(arrays, call, given)
            _store(arrays, call, [*given, *results], [*buffers[: len(given)], *outputs])

        self._with_some_library(run)

    def outputs(self, call: Call) -> list[TensorSpec | None]:
        """The results' shapes and dtypes, from a run on blank inputs."""
        floats = [spec.dtype for spec in tensors_of(call) if is_float(spec.dtype)]
        # A result in float64 stands for one of the inputs' own precision.
        widest = next((d for d in ("float64", "float32") if d in floats), [*floats, "float32"][0])

        def run(arrays: Arrays) -> list[TensorSpec | None]:
            if is_large(call) and arrays.name != "torch":
                raise Error(f"its inputs are past the limit of {MAX_PROBED_ELEMENTS} elements")
            given = self._trial_inputs(arrays, call)
            results = self._run(arrays, call, given)
            found = [None if result is None else arrays.spec_of(result) for result in results]
            return [replace(s, dtype=widest) if s and s.dtype == "float64" else s for s in found]

        return self._with_some_library(run)

    def _trial_inputs(self, arrays: Arrays, call: Call) -> list[Any]:
        device = "meta" if is_large(call) else "cpu"
        return [arrays.blank(spec, device) for spec in tensors_of(call)]

    def _with_some_library(self, run: Callable[[Arrays], T]) -> T:
        errors = []
        for arrays in self._libraries:
            try:
                result = run(arrays)
            except Exception as error:
                errors.append(error)
            else:
                self._libraries = [arrays]
                return result
        if len({str(error) for error in errors}) == 1:
            raise errors[0]
        reasons = zip(self._libraries, errors, strict=True)
        raise Error("; ".join(f"with {a.name}, {type(e).__name__}: {e}" for a, e in reasons))

    def _run(self, arrays: Arrays, call: Call, given: list[Any]) -> list[Any]:
        """The results, with lists flattened and None for one that is undefined."""
        signature = signature_of(call.schema)
        tensors = iter(given)
        values = {
            name: _argument(arrays, parameter.type, call[name], tensors)
            for name, parameter in signature.arguments.items()
        }
        args, kwargs = self._arrange(call, values)
        with arrays.running():
            returned = self._function(*args, **kwargs)
        aliases = signature.result_aliases
        if returned is None and all("!" in alias for alias in aliases):
            written = {p.alias: values[name] for name, p in signature.arguments.items()}
            returned = [written[alias] for alias in aliases]
        results = flatten(returned)
        if not aliases:
            results = [r for r in results if not any(r is tensor for tensor in given)]
        return [None if result is None else arrays.as_array(result) for result in results]

    def _arrange(self, call: Call, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Passes every argument, or if the function may not take all, none that is left at its
        default and can be left out."""
        parameters = signature_of(call.schema).arguments
        kwargs = {name: values[name] for name, p in parameters.items() if p.is_keyword_only}
        positional = [name for name in parameters if name not in kwargs]
        if not self._takes(positional, kwargs):
            unset = {name for name, p in parameters.items() if p.defaults_to(call[name])}
            kwargs = {name: value for name, value in kwargs.items() if name not in unset}
            while positional and positional[-1] in unset and not self._takes(positional, kwargs):
                positional.pop()
        return [values[name] for name in positional], kwargs

    def _takes(self, args: list[str], kwargs: dict[str, Any]) -> bool:
        try:
            return self._signature is not None and bool(self._signature.bind(*args, **kwargs))
        except TypeError:
            return False


def is_large(call: Call) -> bool:
    return sum(math.prod(spec.shape) for spec in tensors_of(call)) > MAX_PROBED_ELEMENTS


def _argument(arrays: Arrays, schema_type: str, value: Any, tensors: Iterator[Any]) -> Any:
    if isinstance(value, list):
        return [_argument(arrays, schema_type, entry, tensors) for entry in value]
    if isinstance(value, TensorSpec):
        return next(tensors)
    return arrays.constant(schema_type, value) if isinstance(value, str) else value


def _describe(spec: TensorSpec | None) -> str:
    return "None" if spec is None else f"{spec.dtype}{list(spec.shape)}"


def _fits(found: TensorSpec | None, wanted: TensorSpec | None) -> bool:
    if found is None or wanted is None:
        return found is wanted
    is_whole_number = "int" in found.dtype or found.dtype == "bool"
    return found.shape == wanted.shape and (
        is_whole_number or (is_float(found.dtype) and is_float(wanted.dtype))
    )


def _store(arrays: Arrays, call: Call, tensors: list[Any], buffers: Buffers) -> None:
    """Hands the simulator the inputs as the kernel left them, and then its results."""
    results = tensors[len(tensors_of(call)) :]
    if len(results) != len(call.outputs):
        raise Error(f"the kernel's results number {len(results)}, and not {len(call.outputs)}")
    types = signature_of(call.schema).result_types
    for index, (result, wanted) in enumerate(zip(results, call.outputs, strict=True)):
        if wanted is None and len(types) == len(results) and types[index] != "Tensor":
            continue  # A number, which has no placement.
        found = None if result is None else arrays.spec_of(result)
        if not _fits(found, wanted):
            raise Error(f"result {index}: expected {_describe(wanted)}, found {_describe(found)}")
    for tensor, buffer in zip(tensors, buffers, strict=True):
        if buffer is None:
            continue
        if math.prod(tensor.shape) * 8 != len(buffer):
            raise Error("the kernel resized an input")
        arrays.write(tensor, buffer)
