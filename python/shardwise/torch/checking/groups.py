"""A process group whose collectives join simulated ranks."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from shardwise.torch.checking.ranks import Ranks, Stuck, Unsimulated

_COMBINE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "sum": torch.add,
    "product": torch.mul,
    "max": torch.maximum,
    "min": torch.minimum,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
}
REDUCTIONS = ("avg", *_COMBINE)


def reduce_terms(reduction: str, terms: Sequence[Tensor]) -> Tensor:
    if reduction != "avg":
        return functools.reduce(_COMBINE[reduction], terms)
    total = reduce_terms("sum", terms)
    mean = (total / len(terms)).to(total.dtype)
    # Equal terms have an exact mean, so that no step function after it can fail by rounding.
    are_equal = functools.reduce(torch.logical_and, [term == terms[0] for term in terms])
    return torch.where(are_equal, terms[0], mean)


class _Work(dist.Work):
    def __init__(self, finish: Callable[[], object] = lambda: None) -> None:
        super().__init__()
        self._finish = functools.cache(finish)

    def wait(self, timeout: Any = None) -> bool:
        self._finish()
        return True


class Collectives:
    """The methods of a process group, under the names and with the arguments that PyTorch uses.

    All ranks share one object. `teams` parts them, and each talks within its own team.
    """

    def join(self, ranks: Ranks, teams: Sequence[Sequence[int]]) -> None:
        self._ranks = ranks
        self._teams = {rank: tuple(team) for team in teams for rank in team}

    @property
    def team(self) -> tuple[int, ...]:
        return self._teams[self._ranks.rank]

    def rank(self) -> int:
        return self.team.index(self._ranks.rank)

    def _share(self, name: str, value: Any, form: object = "") -> list[Any]:
        """Each rank's value. All must call the same collective, on tensors of the same `form`."""
        if self._ranks.rank == 0:
            self._ranks.collectives.append(name)
        shared = self._ranks.post(self.team, self.team, (f"{name} {form}".strip(), value))()
        if len(calls := dict.fromkeys(call for call, _ in shared)) > 1:
            raise Stuck(f"the ranks' collectives do not match: {' and '.join(calls)}")
        return [value for _, value in shared]

    def _gather(self, name: str, tensor: Tensor) -> list[Tensor]:
        return self._share(name, tensor.clone(), f"of {tensor.dtype}{list(tensor.shape)}")

    def _reduce(self, name: str, tensor: Tensor, options: Any) -> Tensor:
        reduction = "sum" if options is None else options.reduceOp.op.name.lower()
        if reduction not in REDUCTIONS:
            raise Unsimulated(f"it reduces by {reduction}")
        return reduce_terms(reduction, self._gather(f"{name}({reduction})", tensor))

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        return _fill(tensors, [self._reduce("all_reduce", tensor, opts) for tensor in tensors])

    allreduce_coalesced = allreduce

    def reduce(self, tensors: list[Tensor], opts: Any) -> dist.Work:
        reduced = [self._reduce("reduce", tensor, opts) for tensor in tensors]
        return _fill(tensors, reduced) if self.rank() == opts.rootRank else _Work()

    def broadcast(self, tensors: list[Tensor], opts: Any) -> dist.Work:
        return _fill(tensors, [self._gather("broadcast", t)[opts.rootRank] for t in tensors])

    def allgather(self, outs: list[list[Tensor]], ins: list[Tensor], opts: Any = None) -> dist.Work:
        return _fill(outs[0], self._gather("all_gather", ins[0]))

    def all_gather_single(self, out: Tensor, tensor: Tensor, opts: Any = None) -> dist.Work:
        return _fill([out], [torch.stack(self._gather("all_gather", tensor))])

    def all_gather_single_coalesced(self, outs: Any, ins: Any, opts: Any = None) -> dist.Work:
        return _fill(outs, [torch.stack(self._gather("all_gather", tensor)) for tensor in ins])

    def gather(self, outs: list[list[Tensor]], ins: list[Tensor], opts: Any) -> dist.Work:
        gathered = self._gather("gather", ins[0])
        return _fill(outs[0], gathered) if self.rank() == opts.rootRank else _Work()

    def scatter(self, outs: list[Tensor], ins: list[list[Tensor]], opts: Any) -> dist.Work:
        offered = self._share("scatter", [tensor.clone() for tensors in ins for tensor in tensors])
        return _fill(outs, [offered[opts.rootRank][self.rank()]])

    def reduce_scatter(self, outs: Any, ins: list[list[Tensor]], opts: Any = None) -> dist.Work:
        return _fill(outs, [[self._reduce("reduce_scatter", t, opts) for t in ins[0]][self.rank()]])

    def reduce_scatter_single(self, out: Tensor, tensor: Tensor, opts: Any = None) -> dist.Work:
        return self.reduce_scatter_single_coalesced([out], [tensor], opts)

    def reduce_scatter_single_coalesced(self, outs: Any, ins: Any, opts: Any = None) -> dist.Work:
        reduced = [self._reduce("reduce_scatter", tensor, opts).flatten() for tensor in ins]
        return _fill(outs, [flat.tensor_split(len(self.team))[self.rank()] for flat in reduced])

    def alltoall(self, outs: list[Tensor], ins: Sequence[Tensor], opts: Any = None) -> dist.Work:
        offered = self._share("all_to_all", [tensor.clone() for tensor in ins])
        return _fill(outs, [tensors[self.rank()] for tensors in offered])

    def all_to_all_single(
        self, out: Tensor, tensor: Tensor, out_sizes: Any, in_sizes: Any, opts: Any = None
    ) -> dist.Work:
        def parts(whole: Any, sizes: list[int]) -> Any:
            return whole.split(sizes) if sizes else whole.tensor_split(len(self.team))

        return self.alltoall(parts(out, out_sizes), parts(tensor, in_sizes))

    def barrier(self, opts: Any = None) -> dist.Work:
        self._share("barrier", None)
        return _Work()

    def send(self, tensors: list[Tensor], to: int, tag: int) -> dist.Work:
        me = self._ranks.rank
        self._ranks.post(("send", me, self.team[to], tag), [me], [t.clone() for t in tensors])
        return _Work()

    def recv(self, tensors: list[Tensor], source: int, tag: int) -> dist.Work:
        sender = self.team[source]
        wait = self._ranks.post(("send", sender, self._ranks.rank, tag), [sender])
        return _Work(lambda: _fill(tensors, wait()[0]))


def _fill(outs: Sequence[Tensor], values: Sequence[Tensor]) -> dist.Work:
    for out, value in zip(outs, values, strict=True):
        out.copy_(value.reshape(out.shape))
    return _Work()
