"""The smallest call that shows a finding, as Python."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from shardwise.torch.checking.call import Call
from shardwise.torch.checking.draws import index_slots
from shardwise.torch.checking.findings import Finding
from shardwise.torch.checking.rows import Mesh, R, on_axis, placement_text
from shardwise.torch.checking.runner import Case, Runner
from shardwise.torch.checking.sizes import Resizer, sizes_of

_SIZES = (1, 2, 3, 4, 5, 6, 8, 12, 16)


class Shrinker:
    def __init__(self, runner: Runner, finding: Finding) -> None:
        self._runner, self._finding = runner, finding
        self._trials: int | None = None

    def smallest(self) -> Case:
        case = self._finding.case
        self._trials = 3 if self._shows(case, 3) else None
        case = self._shrunk(self._simplest_start(case))
        for mesh in _smaller_meshes(case.mesh):
            if smaller := self._on_mesh(case, mesh):
                case = smaller
                break
        case = self._shrunk(case)  # One size may have held another back.
        plain = replace(case, call=_with_plain_data(case.call))
        return plain if plain.call.is_accepted and self._shows(plain, None) else case

    def _shows(self, case: Case, trials: int | None) -> bool:
        runner, finding = self._runner, self._finding
        if case.after is not None:
            earlier = replace(case, call=case.call.changed(case.after), after=None)
            alone = (earlier, replace(case, after=None))
            if not earlier.call.is_accepted or any(runner.run(c, 2).fault for c in alone):
                return False
        keeps_row = (
            finding.row and not runner.is_handled and len(case.mesh) == len(finding.case.mesh)
        )
        if keeps_row and getattr(runner.decide(case), "row", None) != finding.row:
            return False
        fault = runner.run(case, trials).fault
        if fault is None or fault.kind is not finding.fault.kind:
            return False
        return fault.origin == finding.fault.origin

    def _simplest_start(self, case: Case) -> Case:
        for slot in range(len(case.start)):
            for axis in range(len(case.mesh)):
                start = [list(placements) for placements in case.start]
                if start[slot][axis] != R:
                    start[slot][axis] = R
                    simpler = replace(case, start=tuple(map(tuple, start)))
                    case = simpler if self._shows(simpler, self._trials) else case
        for axis in range(len(case.mesh)) if len(case.mesh) > 1 else ():
            single = replace(case, mesh=(case.mesh[axis],), start=on_axis(case.start, axis))
            if self._shows(single, self._trials):
                return single
        return case

    def _shrunk(self, case: Case) -> Case:
        for size in sizes_of(case.call):
            if size in sizes_of(case.call):
                case = self._resized(case, size, size - 1) or case
        return case

    def _resized(self, case: Case, old: int, most: int) -> Case | None:
        resizer = Resizer(case.call)
        powers = [2**power for power in range(5, old.bit_length())]
        for new in [size for size in (*_SIZES, *powers) if size <= most]:
            call = resizer.resized(old, new)
            if call and self._shows(replace(case, call=call), self._trials):
                return replace(case, call=call)
        return None

    def _on_mesh(self, case: Case, mesh: Mesh) -> Case | None:
        """On fewer ranks a fault may need another size."""
        moved = replace(case, mesh=mesh)
        if self._shows(moved, self._trials):
            return moved
        sizes = [size for size in sizes_of(case.call) if size > 1]
        return next(filter(None, (self._resized(moved, size, size) for size in sizes)), None)


def _with_plain_data(call: Call) -> Call:
    """Data is drawn in any case, so the sample's own seldom matters. Indices stay."""
    indices = index_slots(call)
    tensors = enumerate(call.tensors)
    return call.with_tensors(t if slot in indices else torch.ones_like(t) for slot, t in tensors)


def least(call: Call) -> Call:
    """The smallest call like this one that the op takes, for a fault that any call shows."""
    for size in sizes_of(call):
        if size in sizes_of(call):
            resizer = Resizer(call)
            smaller = (resizer.resized(size, new) for new in _SIZES if new < size)
            call = next(filter(None, smaller), call)
    plain = _with_plain_data(call)
    return plain if plain.is_accepted else call


def _smaller_meshes(mesh: Mesh) -> list[Mesh]:
    return [smaller for n in (2, 3) if math.prod(smaller := (n,) * len(mesh)) < math.prod(mesh)]


def source(value: Any) -> str:
    """Python that makes the value, given `torch`."""
    if isinstance(value, Tensor):
        dtype = "" if value.dtype == torch.float32 else f", dtype={value.dtype}"
        if bool((value == 1).all()):
            return f"torch.ones({', '.join(map(str, value.shape)) or '()'}{dtype})"
        return f"torch.tensor({source(value.tolist())}{dtype * (value.dtype != torch.int64)})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{source(k)}: {source(v)}' for k, v in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(source, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, torch.device):
        return f'torch.device("{value}")'
    if isinstance(value, torch.Generator):
        return f"torch.Generator().manual_seed({value.initial_seed()})"
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and '"' not in text else text


def replay_source(case: Case, seed: int) -> str:
    call = case.call
    placements = {
        name: list(map(placement_text, own))
        for name, own in zip(call.names, case.start, strict=True)
        if any(p != R for p in own)
    }
    keywords: dict[str, Any] = {
        "mesh": case.mesh,
        "placements": placements or None,
        "after": case.after,
    }
    keywords |= {"row": case.forced, "seed": seed or None}
    lines = [
        f"torch.ops.{call.op}",
        source({n: call.given[n] for n in call.parameters if n in call.given}),
    ]
    lines += [f"{name}={source(value)}" for name, value in keywords.items() if value is not None]
    return "shardwise.torch.replay(\n" + "".join(f"    {line},\n" for line in lines) + ")"


def check_source(call: Call) -> str:
    args, kwargs = call.arguments(call.tensors)
    listed = [*map(source, args), *(f"{name}={source(value)}" for name, value in kwargs.items())]
    return f"shardwise.torch.check(torch.ops.{call.op}, {', '.join(listed)})"
