"""A tiny Llama and a tiny mixture of experts, with the usual ways of splitting them by hand."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed._functional_collectives import all_to_all_single_autograd
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.experimental import register_sharding
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from torch.utils.checkpoint import checkpoint

from shardwise.torch import moe

DIM, HEADS, KV_HEADS, HEAD_DIM, HIDDEN, LAYERS = 64, 8, 4, 8, 192, 2
TOKENS, EXPERTS, TOP_K, EXPERT_HIDDEN = 256, 4, 2, 512


def by_batch_or_head(results: int, *args: Any, **kwargs: Any) -> list[Any]:
    """The rule that DTensor has for attention on a GPU, and lacks on a CPU."""
    return [
        ([at] * results, [at if hasattr(argument, "placements") else None for argument in args])
        for at in (Replicate(), Shard(0), Shard(1))
    ]


for suffix, results in (("", 2), ("_backward", 3)):
    op = getattr(torch.ops.aten, f"_scaled_dot_product_flash_attention_for_cpu{suffix}")
    register_sharding(op.default)(partial(by_batch_or_head, results))


@dataclass(frozen=True)
class Config:
    vocabulary: int = 256
    batch: int = 8
    length: int = 16
    dropout: float = 0.0
    tied: bool = False
    recompute: bool = False


class Attention(nn.Module):
    cos: Tensor
    sin: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.q, self.o = nn.Linear(DIM, DIM, bias=False), nn.Linear(DIM, DIM, bias=False)
        self.k, self.v = (nn.Linear(DIM, KV_HEADS * HEAD_DIM, bias=False) for _ in range(2))
        self.dropout = config.dropout
        self.mask_split: tuple[int, int] | None = None  # A number of ranks, and a dim.
        rates = 100.0 ** -torch.linspace(0, 1, HEAD_DIM // 2).repeat(2)
        angles = torch.outer(torch.arange(config.length), rates)
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            linear(x).unflatten(2, (-1, HEAD_DIM)).transpose(1, 2)
            for linear in (self.q, self.k, self.v)
        )
        k, v = (t.unsqueeze(2).expand(-1, -1, HEADS // KV_HEADS, -1, -1) for t in (k, v))
        heads = self._attend(self._rotate(q), self._rotate(k.flatten(1, 2)), v.flatten(1, 2))
        result: Tensor = self.o(heads.transpose(1, 2).flatten(2))
        return result

    def _rotate(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return (x * self.cos + torch.cat([-second, first], -1) * self.sin).to(x.dtype)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if self.mask_split is None:
            return F.scaled_dot_product_attention(q, k, v, None, self.dropout, True)
        # On a CPU, ranks that are seeded alike draw one mask for their pieces. This mimics them.
        state, groups = torch.get_rng_state(), []
        for a, b, c in zip(*(t.chunk(*self.mask_split) for t in (q, k, v)), strict=True):
            torch.set_rng_state(state)
            groups.append(F.scaled_dot_product_attention(a, b, c, None, self.dropout, True))
        return torch.cat(groups, self.mask_split[1])


class FeedForward(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate, self.up = (nn.Linear(DIM, HIDDEN, bias=False) for _ in range(2))
        self.down = nn.Linear(HIDDEN, DIM, bias=False)

    def forward(self, x: Tensor) -> Any:
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.norm1, self.attention = nn.RMSNorm(DIM, 1e-5), Attention(config)
        self.norm2, self.mlp = nn.RMSNorm(DIM, 1e-5), FeedForward()

    def forward(self, x: Tensor) -> Any:
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Llama(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.config = config
        self.embed = nn.Embedding(config.vocabulary, DIM)
        self.blocks = nn.ModuleList(Block(config) for _ in range(LAYERS))
        self.norm, self.head = nn.RMSNorm(DIM, 1e-5), nn.Linear(DIM, config.vocabulary, bias=False)
        self.tie()

    def tie(self) -> None:
        if self.config.tied:
            self.embed.weight = self.head.weight

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        x = self.embed(tokens)
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.config.recompute else block(x)
        return F.cross_entropy(self.head(self.norm(x)).flatten(0, 1).float(), labels.flatten())

    def batch(self, step: int) -> list[Tensor]:
        config, generator = self.config, torch.Generator().manual_seed(step)
        text = torch.randint(
            config.vocabulary, (config.batch, config.length + 1), generator=generator
        )
        return [text[:, :-1].contiguous(), text[:, 1:].contiguous()]


def split_tensors(
    model: Llama, mesh: DeviceMesh, *, sequence: bool, local: bool, split_logits: bool
) -> None:
    """Megatron's layout. With `local`, plain tensors pass between modules; without, DTensors."""
    stream = Shard(1) if sequence else Replicate()
    plan: dict[str, Any] = {
        "embed": RowwiseParallel(
            input_layouts=Replicate(), output_layouts=stream, use_local_output=local
        ),
        "head": ColwiseParallel(
            input_layouts=stream,
            output_layouts=Shard(-1) if split_logits else Replicate(),
            use_local_output=not split_logits,
        ),
    }
    for name in ("attention.q", "attention.k", "attention.v", "mlp.gate", "mlp.up"):
        plan[f"blocks.*.{name}"] = ColwiseParallel(use_local_output=local)
    for name in ("attention.o", "mlp.down"):
        plan[f"blocks.*.{name}"] = RowwiseParallel(output_layouts=stream, use_local_output=local)
    if sequence:
        for name in ("blocks.*.norm1", "blocks.*.norm2", "norm"):
            plan[name] = SequenceParallel()
        for name in ("blocks.*.attention", "blocks.*.mlp"):
            plan[name] = PrepareModuleInput(input_layouts=stream, desired_input_layouts=Replicate())
    parallelize_module(model, mesh, plan, src_data_rank=None)
    if not local:
        place(model, mesh, {})
    model.tie()


def place(model: nn.Module, mesh: DeviceMesh, layouts: dict[str, list[Any]]) -> None:
    """Makes a DTensor of each plain parameter and buffer: replicated, unless a key of `layouts`
    ends its name."""
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if type(tensor.data) is Tensor:
            layout = next((at for end, at in layouts.items() if name.endswith(end)), None)
            placed = distribute_tensor(tensor.detach(), mesh, layout, src_data_rank=None)
            owner, _, leaf = name.rpartition(".")
            new = nn.Parameter(placed) if tensor.requires_grad else placed
            setattr(model.get_submodule(owner), leaf, new)


class Experts(nn.Module):
    """One top-2 layer and its loss. `style` names the method that takes tokens to the experts.

    The experts are bfloat16, the one dtype in which PyTorch can trace `_grouped_mm`.
    """

    ids: Tensor

    def __init__(self, style: str) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.style = style
        self.norm, self.router = nn.RMSNorm(DIM, 1e-5), nn.Linear(DIM, EXPERTS, bias=False)
        self.w_in, self.w_out = (
            nn.Parameter(torch.randn(EXPERTS, rows, columns).bfloat16() / rows**0.5)
            for rows, columns in ((DIM, EXPERT_HIDDEN), (EXPERT_HIDDEN, DIM))
        )
        self.register_buffer("ids", torch.arange(EXPERTS))

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        h = self.norm(x)
        probs, choices = self.router(h).softmax(1).topk(TOP_K)
        y: Tensor = x + getattr(self, self.style)(h.bfloat16(), probs, choices)
        return (y - target).square().sum(1).mean()

    def batch(self, step: int) -> list[Tensor]:
        return list(torch.randn(2, TOKENS, DIM, generator=torch.Generator().manual_seed(step)))

    def loop(self, h: Tensor, probs: Tensor, choices: Tensor) -> Tensor:
        total = torch.zeros_like(h, dtype=probs.dtype)
        for expert in range(EXPERTS):
            token, slot = torch.where(choices == expert)
            rows = F.silu(h[token] @ self.w_in[expert]) @ self.w_out[expert]
            total = total.index_add(0, token, rows * probs[token, slot].unsqueeze(1))
        return total

    def grouped(self, h: Tensor, probs: Tensor, choices: Tensor) -> Tensor:
        order = choices.flatten().argsort(stable=True)
        return self._combine(self._multiply(h[order // TOP_K], choices), order, probs)

    def token_ops(self, h: Tensor, probs: Tensor, choices: Tensor) -> Tensor:
        rows, sorted_indices = moe.token_permute(h, choices)
        return moe.token_unpermute(self._multiply(rows, choices), sorted_indices, probs)

    def all_to_all(self, h: Tensor, probs: Tensor, choices: Tensor) -> Tensor:
        """Expert parallelism by hand: the rank's own tokens, and one expert on each rank."""
        order, counts = choices.flatten().argsort(stable=True), self._counts(choices)
        arriving = torch.empty_like(counts)
        dist.all_to_all_single(arriving, counts)
        out, back, world = counts.tolist(), arriving.tolist(), dist.group.WORLD
        assert world is not None
        w_in, w_out = (weight.to_local()[0] for weight in (self.w_in, self.w_out))  # type: ignore[attr-defined]
        rows = all_to_all_single_autograd(h[order // TOP_K], back, out, world)
        rows = all_to_all_single_autograd(F.silu(rows @ w_in) @ w_out, out, back, world)
        return self._combine(rows, order, probs)

    def _counts(self, choices: Tensor) -> Tensor:
        return (choices.reshape(-1, 1) == self.ids).sum(0)

    def _multiply(self, rows: Tensor, choices: Tensor) -> Tensor:
        ends = self._counts(choices).cumsum(0).int()
        return torch._grouped_mm(F.silu(torch._grouped_mm(rows, self.w_in, ends)), self.w_out, ends)

    def _combine(self, rows: Tensor, order: Tensor, probs: Tensor) -> Tensor:
        return (rows[order.argsort()].view(-1, TOP_K, DIM) * probs.unsqueeze(2)).sum(1)
