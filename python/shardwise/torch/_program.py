"""A rank's local call: the op on its pieces, or the program of a rewrite."""

from collections.abc import Callable, Iterator, Mapping
from itertools import count
from types import UnionType
from typing import Any

import torch

from shardwise.torch._hooks import Op
from shardwise.torch._values import Json, decode, find_op, resolve, signature

# The rewrite that needs a generator which draws by position. PyTorch has none.
BY_POSITION = "global_position"


def slots(arguments: Mapping[str, Any], kind: type | UnionType) -> Iterator[tuple[str, Any]]:
    """Each argument or list entry of this kind, under the engine's name: "self", "tensors[1]"."""
    for name, value in arguments.items():
        if isinstance(value, kind):
            yield name, value
        elif isinstance(value, (list, tuple)):
            for index, entry in enumerate(value):
                if isinstance(entry, kind):
                    yield f"{name}[{index}]", entry


def with_slots(arguments: Mapping[str, Any], replacements: Mapping[str, Any]) -> Json:
    """The arguments with these slots replaced."""
    return {
        name: [replacements.get(f"{name}[{index}]", entry) for index, entry in enumerate(value)]
        if isinstance(value, (list, tuple))
        else replacements.get(name, value)
        for name, value in arguments.items()
    }


def as_list(results: Any) -> list[Any]:
    if isinstance(results, (list, tuple)):
        return list(results)
    return [] if results is None else [results]


class Program:
    """What an answer of `solve` with a rank says to run. `described` are the call's JSON args."""

    def __init__(self, op: Op, described: Json, answer: Json, device: str) -> None:
        local = answer["local"]
        self._op = op
        self._steps: list[tuple[Op, Json, list[str | None]]] = []
        self._results = local["results"]
        self._local_sizes: Json = {}
        self._rewritten = "rewrite" in answer
        if self._rewritten:
            self._steps = [self._compile(step, device) for step in local["program"]]
        elif answer["reshards"] or _shapes(local["outputs"]) != answer["output_shapes"]:
            self._local_sizes = _changed_sizes(op, described, local["program"][0]["args"])

    @property
    def is_the_op_itself(self) -> bool:
        return not self._rewritten and not self._local_sizes

    def as_op(self) -> Callable[..., Any] | None:
        """Where only sizes change, a quicker way: it is called, and answers, as the op does."""
        if self._rewritten:
            return None
        op, names = self._op, signature(self._op).arguments
        sizes = {names.index(name): size for name, size in self._local_sizes.items()}
        if any(op._schema.arguments[index].kwarg_only for index in sizes):
            return None
        return lambda *args, **kwargs: op(*map(sizes.get, count(), args), **kwargs)

    def __call__(self, arguments: Mapping[str, Any]) -> list[Any]:
        """The pieces of the results, from the op's arguments by name with pieces for tensors."""
        if not self._rewritten:
            return as_list(self._op(**{**arguments, **self._local_sizes}))
        tensors = dict(slots(arguments, torch.Tensor))
        for op, constants, names in self._steps:
            results = op(**{name: resolve(value, tensors) for name, value in constants.items()})
            tensors.update(zip(names, as_list(results), strict=False))  # type: ignore[arg-type]
        return [resolve(result, tensors) for result in self._results]

    def _compile(self, step: Json, device: str) -> tuple[Op, Json, list[str | None]]:
        # Outside ATen, a program holds only the op itself, perhaps under another of its names.
        op = find_op(step["op"]) if step["op"].startswith("aten.") else self._op
        types = signature(op).types
        constants = {name: decode(value, types[name]) for name, value in step["args"].items()}
        if constants.get("device", device) is None:
            constants["device"] = device
        return op, constants, [output and output["name"] for output in step["outputs"]]


def _changed_sizes(op: Op, described: Json, local: Json) -> Json:
    types = signature(op).types
    return {
        name: local[name]
        for name, value in described.items()
        if types[name] in ("int", "List[int]") and local[name] != value
    }


def _shapes(pieces: list[Json | None]) -> list[list[int] | None]:
    return [None if piece is None else piece["shape"] for piece in pieces]
