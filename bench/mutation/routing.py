"""Which rows of a ragged dim each rank holds, worked out apart from the engine."""

import random
import re

import torch
from torch import Tensor

from bench.common import Json
from bench.mutation.kernels import Slots, family
from bench.oracle import piece

RAGGED = re.compile(r"S\((\d+)/(?:tokens|experts=(\d+))\)")
# The inputs that have an entry for each token. An op that lacks them has a result that does.
_BY_TOKEN = ("tokens", "grad_unpermuted_tokens", "combine_weights")


class Routing:
    """That of the call's own arguments, or else a lopsided one."""

    def __init__(self, call: Json, inputs: Slots, seed: int) -> None:
        slots = {name: slot for name, slot in call["first_slots"].items() if slot < len(inputs)}
        self._given = {n: inputs[s] for n, s in slots.items() if isinstance(call["args"][n], dict)}
        self._call, self._seed = call, seed

    def rows(self, placement: str, size: int, ranks: int) -> list[Tensor]:
        parsed = RAGGED.fullmatch(placement)
        assert parsed is not None
        owners, count = self._experts(size, int(parsed[2])) if parsed[2] else self._tokens(size)
        shares = (piece(count, ranks, rank) for rank in range(ranks))
        return [((owners >= a) & (owners < a + n)).nonzero().flatten() for a, n in shares]

    def _experts(self, size: int, experts: int) -> tuple[Tensor, int]:
        offs = self._given.get("offs") if family(self._call["op"]) == "_grouped_mm" else None
        if offs is None:
            return self._drawn(size, experts).sort().values, experts
        rows = torch.arange(size, dtype=offs.dtype)
        return torch.searchsorted(offs, rows, right=True).clamp(max=experts - 1), experts

    def _tokens(self, size: int) -> tuple[Tensor, int]:
        names = ("sorted_indices", "scatter_index", "order", "indices")
        name = next((name for name in names if self._given.get(name) is not None), None)
        key = self._given.get(name or "") if "moe_" in self._call["op"] else None
        if key is None or key.numel() < size or key.numel() == 0:
            return self._drawn(size, 9), 9
        visits = key.flatten().long() if name == "order" else key.flatten().argsort(stable=True)
        first = next((t for t in map(self._given.get, _BY_TOKEN) if t is not None), None)
        tokens = self._call["outputs"][0]["shape"][0] if first is None else len(first)
        return visits[:size] // (key.numel() // tokens), tokens

    def _drawn(self, size: int, count: int) -> Tensor:
        rng = random.Random(self._seed)
        chosen = rng.sample(range(count), rng.choice((1, min(2, count), count)))
        return torch.tensor([rng.choice(chosen) for _ in range(size)], dtype=torch.long)
