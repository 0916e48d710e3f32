"""The engine's decision for a call, made ready to run."""

from collections.abc import Callable
from typing import Any

import torch

from shardwise.torch import _notes, _strides
from shardwise.torch._call import Args, Call, Kwargs
from shardwise.torch._choice import choose, copies
from shardwise.torch._hooks import dispatch, specs
from shardwise.torch._hooks.specs import Spec
from shardwise.torch._layouts import placed_as, spec_with
from shardwise.torch._moves import replicated
from shardwise.torch._program import Program, Source
from shardwise.torch._random import BY_POSITION, Stream, drawn_spec, draws, redraws_mask
from shardwise.torch._results import Result, outsiders_piece
from shardwise.torch._values import Json, as_list


class Misplaced(RuntimeError):
    """No decision of anyone's would be right."""


class Decision:
    """A `Runner`. Making one raises `Inexpressible` or `shardwise.Error` if the engine cannot."""

    def __init__(self, call: Call) -> None:
        described, answer, kept = choose(call)
        _check_repeats_dropout(call, answer)
        self._signature = call.signature
        self._is_view, self._is_member = call.signature.is_view, call.is_member
        self.is_copy = self._is_view and copies(answer)
        self.written = list(answer["mutated"])
        # Otherwise an elementwise op's scalars have no bearing on the decision.
        self.uses_algebra = "rewrite" in answer or any(
            p.is_partial() for spec in call.inputs.values() for p in spec.placements
        )
        self._results = _results(call, answer, kept)
        # torch_npu's integer results are dropout's state, which no meta kernel can foresee.
        self._gives_own_numbers = call.op.namespace == "npu"
        self._reshards = _reshards(call, answer)
        self._run = self._runner(call, described, answer) if call.is_member else self._outsider
        is_alone = len(self._results) == 1 and not self._signature.returns_list
        self._only: Any = self._results[0] if is_alone and call.is_member else None

    def __call__(self, args: Args, kwargs: Kwargs, pieces: Args, named: Kwargs, /) -> Any:
        if self._reshards and dispatch.watches_reshards():
            for source, target in self._reshards:
                dispatch.announce(source, target)
        made: Any = self._run(*pieces, **named)
        if type(self._only) is Result and not self.is_copy:
            if self._is_view:
                return specs.wrap_view(made, self._only.spec, args[0])
            return self._only.wrap(made)
        if self._only == "self":
            return args[0]
        pairs = zip(self._results, as_list(made) or [None] * len(self._results), strict=True)
        return self._signature.pack([self._finish(*pair, args, kwargs) for pair in pairs])

    def _finish(self, result: Any, piece: Any, args: Args, kwargs: Kwargs) -> Any:
        if isinstance(result, str):
            return self._signature.bind(args, kwargs)[result]
        if not isinstance(result, Result):
            return piece if self._gives_own_numbers and isinstance(piece, int) else result
        if not self._is_member:
            return specs.wrap(piece, result.spec)
        if not self._is_view:
            return result.wrap(piece)
        if self.is_copy:
            piece = _strides.in_order_of(result.spec, piece)
        return specs.wrap_view(piece, result.spec, args[0])

    def _outsider(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        return [outsiders_piece(r.spec) if isinstance(r, Result) else None for r in self._results]

    def _runner(self, call: Call, described: Json, answer: Json) -> Callable[..., Any]:
        """What takes the op's place on the pieces."""
        op, bind, pack = call.op, call.signature.bind, call.signature.pack
        stream = Stream(drawn_spec(answer, call.mesh)) if draws(op, call.arguments) else None
        is_by_position = answer.get("rewrite") == BY_POSITION and not answer["reshards"]
        if stream and is_by_position and call.device.type != "cpu":
            # The op's own kernel is one launch, and gives the numbers that DTensor gives.
            return lambda *args, **kwargs: stream.run(op, bind(args, kwargs), _first_tensor(args))
        is_true_view = self._is_view and not self.is_copy
        source = Source(op, described, "rewrite" in answer, stream, is_true_view)
        orders = {n: o for n, spec in call.inputs.items() if (o := _strides.memory_order(spec))}
        program = Program(answer["local"], call.mesh, source, orders)
        return program.as_op() or (lambda *args, **kwargs: pack(program(bind(args, kwargs))))


def _check_repeats_dropout(call: Call, answer: Json) -> None:
    """Attention's backward draws its forward's mask again, which takes the same pieces."""
    if redraws_mask(call.arguments) and "out" in (r["tensor"] for r in answer["reshards"]):
        raise Misplaced(f"{call.signature.name}: with dropout, expected to run as `out` is split")


def _first_tensor(args: Args) -> torch.Tensor:
    return next(argument for argument in args if isinstance(argument, torch.Tensor))


def _results(call: Call, answer: Json, kept: list[_notes.Kept]) -> list[Any]:
    """For each result: a `Result`, or the name of the written argument that it is, or its value."""
    aliased, shapes = call.signature.aliased, answer["output_shapes"]
    if all(aliased):
        return list(aliased)
    results = _strides.foresee(call, shapes)
    for index, layout in enumerate(answer["outputs"]):
        if not call.signature.returns_list and aliased[index]:
            results[index] = aliased[index]
        elif layout is not None:
            dtype = getattr(torch, answer["output_dtypes"][index])
            spec = spec_with(layout, call.mesh, shapes[index], results[index], dtype, call.routing)
            piece = answer["local"]["outputs"][index]["shape"]
            noted = _notes.noted(_notes.Note(spec, kept[index]))
            results[index] = Result(noted, piece, call.signature.name)
    return results


def _reshards(call: Call, answer: Json) -> list[tuple[Spec, Spec]]:
    """What to tell DTensor's checks of. Whatever else is sent stands for a gather of the inputs."""
    pairs, untold = [], answer["cost"]["bytes"]
    for reshard in answer["reshards"]:
        if reshard["when"] == "before":
            spec, layout = call.inputs[reshard["tensor"]], reshard["steps"][-1]["to"]
            plain = [placement.partition("[")[0] for placement in layout]
            pairs.append((spec, placed_as(spec, plain, call.routing)))
            untold -= sum(step["bytes"] for step in reshard["steps"])
    return pairs + [(spec, replicated(spec)) for spec in call.inputs.values() if untold]
