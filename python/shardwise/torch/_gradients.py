"""Gives a parameter no gradient that is split unlike both itself and DTensor's gradient.

Optimizers would gather such a gradient at each use, and FSDP would take its piece for the whole.
"""

from typing import Any

import torch
from torch.distributed.tensor import DTensor

from shardwise.torch._call import Args, Call, Kwargs, Runner
from shardwise.torch._hooks.tracing import accumulating_leaf
from shardwise.torch._moves import Mover
from shardwise.torch._notes import placements_without

_aten = torch.ops.aten
# By one of these, autograd makes a leaf's first gradient from the one that arrives.
_ADOPTING = (_aten.detach.default, _aten.clone.default, _aten.new_empty_strided.default)


def guarding(call: Call, run: Runner, mover: Mover) -> Runner:
    """The runner of a call, made to give up the kept splits of a gradient that a leaf adopts."""
    if call.op not in _ADOPTING or not (kept := call.kept["self"]):
        return run
    op = call.op

    def adopt(args: Args, kwargs: Kwargs, pieces: Args, named: Kwargs, /) -> Any:
        leaf, gradient = accumulating_leaf(), args[0]
        if isinstance(leaf, DTensor):
            astray = tuple(k for k in kept if gradient.placements[k[0]] != leaf.placements[k[0]])
            wanted = placements_without(gradient.placements, astray)
            if wanted != gradient.placements:
                return op(mover.moved(gradient, wanted), *args[1:], **kwargs)
        return run(args, kwargs, pieces, named)

    return adopt
