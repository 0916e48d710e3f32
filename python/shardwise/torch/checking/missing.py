"""The rows that hold for a call and that a rule lacks, as the engine discovers them."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from shardwise._arrays import Arrays, TorchArrays
from shardwise._call import Call as EngineCall
from shardwise._engine import Engine
from shardwise._kernel import Kernel
from shardwise._native import Error
from shardwise.torch.checking import starts
from shardwise.torch.checking.call import Call, map_leaves
from shardwise.torch.checking.rows import Row, placements_text, text_of

_ARRAYS = TorchArrays()
# Past this many ways to place the inputs, the search takes too long to run unasked.
_MOST_WAYS = 50_000


def missing_rows(call: Call, offered: Sequence[Row], seed: int, insists: bool) -> list[str] | str:
    """The rows, or why they were not searched for."""
    if math.prod(len(starts.choices(t)) for t in call.tensors) > _MOST_WAYS and not insists:
        return "with so many tensors, only complete=True looks for missing rows"
    engine = Engine()
    for keeps_values in (False, True):
        try:
            answer = engine.discover(_description(call, keeps_values), kernel=_Op(call), seed=seed)
        except Error as error:  # The engine computes in float64, which the op may refuse.
            answer = {"reason": str(error).splitlines()[0]}
        if "reason" not in answer:
            known = {_as_found(call, row) for row in offered}
            valid = (_text(found["inputs"], found["outputs"]) for found in answer["valid"])
            return [text for text in valid if text not in known]
    return f"missing rows were not searched for: {answer['reason']}"


def _text(inputs: Sequence[object], outputs: Sequence[object]) -> str:
    return f"{', '.join(map(str, inputs))} -> {', '.join(map(str, outputs)) or '()'}"


def _as_found(call: Call, row: Row) -> str:
    """The engine places each result that is defined, numbers too."""
    outputs = row.outputs * len(call.results) if len(row.outputs) == 1 else row.outputs
    placed = zip(call.results, [*outputs, *[None] * len(call.results)], strict=False)
    texts = [None if r is None else placements_text(p) if p else "R" for r, p in placed]
    return _text([text_of(row.inputs)], texts)


def _arrays(results: Sequence[Any]) -> list[Any]:
    return [None if result is None else _ARRAYS.as_array(result) for result in results]


def _description(call: Call, keeps_values: bool) -> dict[str, Any]:
    """The engine sees only the call's tensors, each as an argument of its own."""
    arguments = ", ".join(
        f"Tensor{f'(a{slot}!)' if parameter.is_written else ''} {name}"
        for slot, (name, parameter, _) in enumerate(call.slots)
    )
    results = ", ".join(["Tensor"] * len(call.results))
    return {
        "op": f"{call.op} (PyTorch)",  # The engine has no such name.
        "schema": f"{call.op.overloadpacket.__name__}({arguments}) -> ({results})",
        "mesh": [2],
        "args": [_describe(tensor, keeps_values) for tensor in call.tensors],
        "outputs": [None if r is None else vars(_ARRAYS.spec_of(r)) for r in _arrays(call.results)],
    }


def _describe(tensor: torch.Tensor, keeps_values: bool) -> dict[str, Any]:
    described: dict[str, Any] = {"shape": tensor.shape, "dtype": tensor.dtype}
    # Integers may be indices or a permutation, which no draw would be.
    is_drawn = not keeps_values and (tensor.is_floating_point() or tensor.dtype == torch.bool)
    if tensor.numel() and not is_drawn:
        described["value"] = tensor.double().flatten()
    return described


class _Op(Kernel):
    def __init__(self, call: Call) -> None:
        super().__init__(call.op)
        self._libraries = [_ARRAYS]
        self._call = Call(call.op, map_leaves(_in_float64, dict(call.given)))

    def _trial_inputs(self, arrays: Arrays, call: EngineCall) -> list[Any]:
        """Corners of the sample's own tensors, which the op is known to take."""
        return [
            tensor[tuple(map(slice, spec.shape))].to(arrays.dtype(spec.dtype), copy=True)
            for tensor, spec in zip(self._call.tensors, call.args.values(), strict=True)
        ]

    def _run(self, arrays: Arrays, call: EngineCall, given: list[Any]) -> list[Any]:
        return _arrays(self._call.run(given))


def _in_float64(value: Any) -> Any:
    return torch.float64 if isinstance(value, torch.dtype) and value.is_floating_point else value
