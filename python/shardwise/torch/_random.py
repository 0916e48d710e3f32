"""Random ops on split tensors: pieces draw different numbers, and replicas the same."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from shardwise.torch._boxes import Box
from shardwise.torch._hooks import generators
from shardwise.torch._hooks.ops import Op, find_op, signature
from shardwise.torch._hooks.specs import Spec
from shardwise.torch._hooks.tracing import is_fake, is_tracing
from shardwise.torch._layouts import spec_with
from shardwise.torch._values import Json

DRAW = "shardwise.draw.default"  # The step of the rewrite `global_position`.
BY_POSITION = "global_position"
# Up to this many elements, each rank on a CPU draws the whole, and so draws what one process would.
_MOST_DRAWN_WHOLE = 1 << 22
# Each one's op, and its names for the step's `first` and `second`.
_DISTRIBUTIONS = {
    "uniform": ("aten.uniform.default", "from", "to"),
    "normal": ("aten.normal_functional.default", "mean", "std"),
    "log_normal": ("aten.log_normal.default", "mean", "std"),
    "cauchy": ("aten.cauchy.default", "median", "sigma"),
    "exponential": ("aten.exponential.default", "lambd"),
    "geometric": ("aten.geometric.default", "p"),
    "bernoulli": ("aten.bernoulli.p", "p"),
    "randint": ("aten.random.from", "from", "to"),
}


def draws(op: Op, arguments: Mapping[str, Any]) -> bool:
    """Whether the call takes numbers from a generator."""
    call = signature(op)
    if torch.Tag.nondeterministic_seeded not in op.tags or call.stem.endswith("backward"):
        return False
    if arguments.get("train", arguments.get("training")) is False:
        return False
    # Attention has the tag even without dropout.
    return "dropout_p" not in call.types or bool(arguments.get("dropout_p"))


def redraws_mask(arguments: Mapping[str, Any]) -> bool:
    """Whether these are the arguments of attention's backward with dropout."""
    return "philox_seed" in arguments and bool(arguments.get("dropout_p"))


def drawn_spec(answer: Json, mesh: DeviceMesh) -> Spec:
    """The spec of a random op's first result, as the kernel leaves it. Only its shape and
    its placements mean anything."""
    later = [reshard for reshard in answer["reshards"] if reshard["when"] == "after"]
    layout = later[0]["steps"][0]["from"] if later else answer["outputs"][0]
    shape = answer["output_shapes"][0]
    return spec_with(layout, mesh, shape, shape, torch.float32)


class Stream:
    """This rank's random numbers, for its piece of a tensor."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        places = zip(spec.mesh.get_coordinate() or (), spec.placements, strict=False)
        self._piece = tuple(i for i, p in places if not (p.is_replicate() or p.is_partial()))

    def run(self, function: Callable[..., Any], arguments: Mapping[str, Any], like: Tensor) -> Any:
        """Runs a function that draws on the device of `like`."""
        device, generator = like.device.type, arguments.get("generator")
        if device == "cpu" and self._piece and not is_tracing():
            return self._run_seeded(function, arguments, generator or torch.default_generator)
        if device in ("cpu", "meta") or (is_fake(like) and not torch.accelerator.is_available()):
            return function(**arguments)
        others = {name: value for name, value in arguments.items() if name != "generator"}
        return generators.run_at_offset(self._spec, generator, function, others)

    def _run_seeded(
        self, function: Callable[..., Any], arguments: Mapping[str, Any], generator: torch.Generator
    ) -> Any:
        """The CPU's generator has no offset: all ranks draw one seed, and each piece varies it."""
        shared = int(torch.randint(1 << 62, (), generator=generator, device="cpu"))
        state = generator.get_state()
        generator.manual_seed(hash((shared, *self._piece)) % (1 << 63))
        try:
            return function(**arguments)
        finally:
            generator.set_state(state)

    def draw(self, step: Mapping[str, Any], like: Tensor) -> Tensor:
        """Runs a `DRAW` step with these arguments."""
        first: Tensor = step["first"]  # Either may be a number.
        second: Tensor = step["second"]
        dtype = step["dtype"] or torch.float32
        if not isinstance(first, Tensor) and not isinstance(second, Tensor):
            return self._sample(step, step["distribution"], (first, second), dtype, like)
        if step["distribution"] == "normal":
            return (self._sample(step, "normal", (0, 1), dtype, like) * second + first).to(dtype)
        wide = torch.promote_types(first.dtype, torch.float32)
        return (self._sample(step, "uniform", (0, 1), wide, like) < first).to(dtype)

    def _sample(
        self,
        step: Mapping[str, Any],
        distribution: str,
        parameters: Sequence[float],
        dtype: torch.dtype,
        like: Tensor,
    ) -> Tensor:
        name, *names = _DISTRIBUTIONS[distribution]
        if distribution == "randint":
            parameters = [int(bound) for bound in parameters]
        options = dict(zip(names, parameters, strict=False), generator=step["generator"])
        is_small = math.prod(step["whole_size"]) <= _MOST_DRAWN_WHOLE
        # A trace could not hold a change of seed.
        if like.device.type == "cpu" and (is_small or is_tracing()):
            whole = find_op(name)(like.new_empty(step["whole_size"], dtype=dtype), **options)
            return Box(step["offsets"], step["size"]).within(whole).clone()
        piece = like.new_empty(step["size"], dtype=dtype)
        drawn: Tensor = self.run(find_op(name), {"self": piece, **options}, like)
        return drawn
