"""The rows that a rule lacks, with the bytes that each would save."""

import re
from collections.abc import Iterator, Sequence

from torch.distributed.tensor import Partial, Placement, Shard

import shardwise
from shardwise._native import Error
from shardwise.torch.auditing.verdict import MissingRow, call_text
from shardwise.torch.checking.call import Call
from shardwise.torch.checking.missing import missing_rows
from shardwise.torch.checking.rows import R, Row, Start, is_plain
from shardwise.torch.checking.runner import Case, Fault, Runner
from shardwise.torch.checking.search import Search
from shardwise.torch.checking.stand_in import StandIn

_MESH = (2,)


def savings(runner: Runner, search: Search, stand_in: StandIn | None) -> Iterator[MissingRow]:
    """A row saves what DTensor now sends for a call whose inputs are placed as the row's are."""
    call = search.sample
    rows = _known_rows(call, stand_in, runner.is_handled)
    if rows is None:
        found = missing_rows(search.small, search.offered, runner.seed, insists=False)
        texts = [] if isinstance(found, str) else found
        rows = [_row(re.split(", | -> ", text), len(call.tensors)) for text in texts]
    # A rule may keep a row to even pieces, which the sample need not have.
    taken = {row.inputs for row in search.offered_at_any_size}
    # A result that is always zero may be called anything. One row for each start is enough.
    for row in sorted(rows, key=lambda row: row.text.count("P(")):
        if row.inputs not in taken and _is_useful(call, row):
            taken.add(row.inputs)
            targets = _targets(runner, Case(call, _MESH, row.inputs), rows)
            if saved := min((_bytes(call, row.inputs, target) for target in targets), default=0):
                yield MissingRow(row.text, saved, call_text(call))


def _known_rows(call: Call, stand_in: StandIn | None, may_rewrite: bool) -> list[Row] | None:
    """The registry's rows. Unlike those that a search finds, none is an accident of the sizes."""
    if stand_in is None:
        return None
    try:
        arguments = stand_in.describe(call)
        answer = stand_in.reference.rows(arguments)
    except Error:
        return None
    if not stand_in.reference.has_rule(arguments):
        return None
    rows = []
    for row in answer["rows"]:
        if may_rewrite or not row.get("rewrite", {}).get("always"):
            count = len(row["placements"]) - len(answer["outputs"])
            inputs = list(filter(None, row["placements"][:count]))
            rows.append(_row(inputs + row["placements"][count:], len(inputs)))
    return [row for row in rows if len(row.inputs) == len(call.tensors)]


def _row(texts: Sequence[str | None], inputs: int) -> Row:
    outputs = [(_placement(t),) if t and t != "None" else None for t in texts[inputs:] if t != "()"]
    return Row(tuple((_placement(str(text)),) for text in texts[:inputs]), tuple(outputs))


def _placement(text: str) -> Placement:
    if text == "R":
        return R
    return Shard(int(text[2:-1])) if text.startswith("S") else Partial(text[2:-1])


def _is_useful(call: Call, row: Row) -> bool:
    """Models split dims that have more than one element, and leave pending only sums of floats."""
    for tensor, (placement,) in zip(call.tensors, row.inputs, strict=True):
        if isinstance(placement, Shard) and tensor.shape[placement.dim] < 2:
            return False
        if placement.is_partial() and not (placement == Partial() and tensor.is_floating_point()):
            return False
    return True


def _targets(runner: Runner, case: Case, rows: Sequence[Row]) -> list[Start]:
    """Where the inputs are moved to. For a handler, that is judged by where its results end."""
    if not runner.is_handled:
        decision = runner.decide(case)
        return [] if isinstance(decision, Fault) else [decision.row.inputs]
    run = runner.run(case, 1)
    if run.fault or not run.collectives:
        return []
    alike = [row.inputs for row in rows if row.outputs == run.outputs and row.inputs != case.start]
    return [*alike, ((R,),) * len(case.start)]


def _bytes(call: Call, start: Start, target: Start) -> int:
    total = 0
    for tensor, old, new in zip(call.tensors, start, target, strict=True):
        described = {"shape": tensor.shape, "dtype": tensor.dtype, "placements": old}
        move = {"mesh": _MESH, "tensor": described, "to": new if is_plain(new[0]) else [R]}
        total += shardwise.reshard(move, objective="bytes")["cost"]["bytes"]
    return total
