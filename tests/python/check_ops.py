"""Stand-ins for a back end's ops, each with a rule or a handler, for the tests of `check`."""

import itertools

import pytest
import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

import shardwise.torch

R, S, P = Replicate(), Shard, Partial
LIBRARY = torch.library.Library("test_check", "DEF")
NUMBERS = itertools.count()
UNARY = "(Tensor x) -> Tensor"


def define(signature, kernel, *rows, key="CompositeExplicitAutograd"):
    """A new op whose rule has these rows of (inputs, outputs)."""
    name = LIBRARY.define(f"op{next(NUMBERS)}{signature}")
    LIBRARY.impl(name, kernel, key)
    op = getattr(torch.ops.test_check, name).default
    if rows:
        register_sharding(op)(lambda *args, **kwargs: [(out, ins) for ins, out in rows])
    return op


def unary(kernel, *rows):
    return define(UNARY, kernel, ([R], [R]), *(([x], [y]) for x, y in rows))


def ruled(kernel, rows, extra=""):
    """An op of one tensor. `rows` takes its arguments, and returns pairs of input and result."""
    op = define(f"(Tensor x{extra}) -> Tensor", kernel)

    @register_sharding(op)
    def rule(*args, **kwargs):
        return [([y], [x]) for x, y in [(R, R), *rows(*args, **kwargs)]]

    return op


def handled(kernel, handler, extra=""):
    op = define(f"(Tensor x{extra}) -> Tensor", kernel)
    DTensor._op_dispatcher._custom_op_handlers[op] = lambda op, args, kwargs: handler(*args)
    return op


def keeping(x, *kept):
    return x.redistribute(placements=[p if p in kept else R for p in x.placements])


def placed_like(x, piece):
    return DTensor.from_local(piece, x.device_mesh, x.placements, shape=x.shape, stride=x.stride())


def failure(*args, **kwargs):
    with pytest.raises(AssertionError) as raised:
        shardwise.torch.check(*args, **kwargs)
    return raised.value.report


def paste(text):
    exec(text, {"torch": torch, "shardwise": shardwise})


def findings(*args, **kwargs):
    """The report of a check that fails, once each of its calls is seen to fail when pasted."""
    report = failure(*args, **kwargs)
    assert report.wrong and report.calls.keys() == report.wrong.keys(), report
    for text in report.calls.values():
        with pytest.raises(AssertionError) as raised:
            paste(text)
        assert raised.value.report.wrong, text
    return report
