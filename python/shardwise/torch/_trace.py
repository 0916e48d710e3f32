"""Traces a model's forward and backward pass to ATen ops, on fake tensors."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import fx, nn

import shardwise
from shardwise.torch._hooks import tracing
from shardwise.torch._hooks.ops import Op, signature
from shardwise.torch._hooks.tracing import (
    FakeTensor,
    FakeTensorMode,
    TorchDispatchMode,
    tree_leaves,
    tree_map_only,
)
from shardwise.torch._random import draws
from shardwise.torch._trace_stand_ins import STAND_INS, gradient_of, restore_ops

NEEDS_DATA = "expected shapes and branches that do not depend on the data"

Tensors = Mapping[str, torch.Tensor]


def state_of(model: nn.Module) -> dict[str, torch.Tensor]:
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


def trained_names(model: nn.Module) -> list[str]:
    return [name for name, parameter in model.named_parameters() if parameter.requires_grad]


def trace(
    model: nn.Module,
    batch: Tensors,
    run: Callable[[Tensors], torch.Tensor | list[torch.Tensor]],
    device: torch.device | str | None,
    dtypes: Mapping[str, torch.dtype],
    followed: Sequence[str],
) -> fx.GraphModule:
    """A graph from the model's state and the batch to its results, and then the gradients of the
    `followed` tensors. No op writes in place, but for copies into its inputs at the end.

    `run` runs the model on stand-ins for the batch, and gives its loss or a list of results. The
    tensors that `dtypes` names are traced in those.
    """
    state = state_of(model)
    tensors = {**state, **batch}
    trained = {*trained_names(model), *(name for name, t in batch.items() if t.requires_grad)}

    def step(*fakes: torch.Tensor) -> Any:
        given = dict(zip(tensors, fakes, strict=True))
        passes = _BothPasses(model, functools.partial(run, given), [given[n] for n in followed])
        with _NoConstantWeights(state):
            return torch.func.functional_call(passes, {f"model.{n}": given[n] for n in state}, ())

    with FakeTensorMode(allow_non_fake_inputs=True):
        fakes = [
            torch.empty(
                t.shape,
                dtype=dtypes.get(n, t.dtype),
                device=device or ("cpu" if t.is_meta else t.device),
            )
            for n, t in tensors.items()
        ]
    leaves = [f.detach().requires_grad_(n in trained) for n, f in zip(tensors, fakes, strict=True)]
    tracer = tracing.fake_tracer
    try:
        with torch.enable_grad(), tracing.as_if_eager():
            traced = tracer(step, STAND_INS)(*leaves)
    except tracing.NeedsData as error:
        raise shardwise.Error(f"export: {error.func}: {NEEDS_DATA}") from error
    if any(isinstance(n.target, Op) and signature(n.target).written for n in traced.graph.nodes):
        traced = tracer(torch.func.functionalize(traced))(*fakes)
    traced.graph.eliminate_dead_code()
    restore_ops(traced.graph)
    return traced


class _BothPasses(nn.Module):
    """A checkpoint runs its modules again in the backward pass, so that too must run while
    `functional_call` has the stand-ins in the model."""

    def __init__(
        self, model: nn.Module, run: Callable[[], Any], leaves: list[torch.Tensor]
    ) -> None:
        super().__init__()
        self.model, self._run, self._leaves = model, run, leaves

    def forward(self) -> list[torch.Tensor | None]:
        state = state_of(self.model)
        with torch.random.fork_rng(devices=[]), _RepeatedDraws():
            results = self._run()
            gradients = _gradients(results, self._leaves) if self._leaves else []
        self._store_assigned(state)
        return [*(results if isinstance(results, list) else [results]), *gradients]

    def _store_assigned(self, state: Tensors) -> None:
        """Makes `self.count = self.count + 1` a write to the buffer, which a graph can hold."""
        now = dict(self.model.named_buffers(remove_duplicate=False))
        assigned = {n: now[n] for n, old in state.items() if now.get(n, old) is not old}
        for name, new in [(name, new.detach().clone()) for name, new in assigned.items()]:
            if (new.shape, new.dtype) != (state[name].shape, state[name].dtype):
                raise shardwise.Error(f"export: the buffer '{name}' changes its shape or dtype")
            state[name].copy_(new)


def _gradients(
    results: torch.Tensor | list[torch.Tensor], leaves: list[torch.Tensor]
) -> list[torch.Tensor | None]:
    """As `autograd.grad`, which would miss what a reentrant checkpoint's own `backward` adds."""
    sums: list[torch.Tensor | None] = [None] * len(leaves)

    def add(index: int, arriving: tuple[torch.Tensor | None]) -> tuple[None]:
        (term,), total = arriving, sums[index]
        if term is not None:
            sums[index] = term if total is None else total + term
        return (None,)  # Or autograd would copy it into `grad`, with ops that the graph would keep.

    sinks = [torch.autograd.graph.get_gradient_edge(leaf).node for leaf in leaves]
    for index, sink in enumerate(sinks):
        sink.register_prehook(functools.partial(add, index))
    if isinstance(results, torch.Tensor):
        results.backward()
        return sums
    with torch.no_grad():
        roots = [(r, gradient_of(r, i)) for i, r in enumerate(results) if r.requires_grad]
    torch.autograd.backward([root for root, _ in roots], [gradient for _, gradient in roots])
    return sums


class _NoConstantWeights(TorchDispatchMode):
    """Refuses a weight that has no stand-in, whose present value the graph would keep for ever."""

    def __init__(self, state: Tensors) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # By storage, so that a view of a weight is known too.
        self._names = {tensor.untyped_storage(): name for name, tensor in state.items()}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for tensor in tree_leaves((args, kwargs)):
            if isinstance(tensor, torch.Tensor) and not isinstance(tensor, FakeTensor):
                self._check(tensor)
        return op(*args, **(kwargs or {}))

    def _check(self, tensor: torch.Tensor) -> None:
        if name := self._names.get(tensor.untyped_storage()):
            raise shardwise.Error(
                f"export: '{name}' would become a constant: expected it to be read from its "
                "module at each call, found a reference to it that was kept from before"
            )
        if tensor.requires_grad or isinstance(tensor, nn.Parameter):
            raise shardwise.Error(
                f"export: a weight of shape {list(tensor.shape)} would become a constant: expected "
                "a parameter of the model or of a submodule, found one outside it"
            )


class _RepeatedDraws(TorchDispatchMode):
    """Gives a random op that a checkpoint runs again the result that it had before.

    A checkpoint repeats a draw by rewinding the generator, of which a graph knows nothing. Fake
    draws leave the generator alone, so its seed can count them here, and is rewound with it.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._results: defaultdict[Hashable, list[Any]] = defaultdict(list)
        torch.default_generator.manual_seed(0)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(op, Op) or not draws(op, signature(op).bind(args, kwargs)):
            return op(*args, **kwargs)
        position = torch.initial_seed()
        torch.default_generator.manual_seed(position + 1)
        shapes = [t.shape for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        earlier = self._results[(position, op, *shapes)]
        if not (tracing.is_in_backward() and earlier):
            results = op(*args, **kwargs)
            earlier.append(_copies(results))  # Dropout goes on to scale its mask in place.
            return results
        if len(earlier) > 1:
            raise shardwise.Error(f"export: {op}: expected a model that leaves the seed alone")
        if written := signature(op).aliased[0]:
            return signature(op).bind(args, kwargs)[written].copy_(earlier[0])
        return _copies(earlier[0])


def _copies(results: Any) -> Any:
    return tree_map_only(torch.Tensor, torch.clone, results)
