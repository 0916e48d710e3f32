"""Holds every ATen op's schema, inference and kernel to PyTorch's, on the op's own samples.

So a kernel and its rule cannot be wrong together. For a few ops, add `-k NAME`.
"""

import contextlib
import itertools
import json
import math
import subprocess

import pytest
import torch
from conftest import ROOT
from torch._subclasses.fake_tensor import FakeTensorMode
from torch_equivalents import EQUIVALENTS, GPU_ONLY, WITHOUT_KERNEL

# These go by an op's family: its name without the marks of an in-place or foreach form.
UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
# Compared by distribution.
RANDOM = {
    *("bernoulli", "cauchy", "exponential", "geometric", "log_normal", "multinomial", "normal"),
    *("native_dropout", "normal_functional", "rand", "rand_like", "randint", "randint_like"),
    *("randn", "randn_like", "random", "rrelu_with_noise", "rrelu_with_noise_functional"),
    *("uniform", "dropout"),
}
# They return values and indices, and PyTorch does not say which of equal values an index names.
ANY_OF_TIES = {"kthvalue", "median", "mode", "nanmedian", "topk"}
# At float64 too, PyTorch's own results are only as accurate as float32.
COARSE = {"hardsigmoid_backward", "special_airy_ai", "special_bessel_j0", "special_bessel_j1"}

# PyTorch takes these arguments in no other floating dtype.
ALWAYS_FLOAT32 = {"found_inf", "grad_scale", "inv_scale"}


def probe(*ops):
    program = ROOT / "bazel-bin/tests/torch_probe/torch_probe"
    with subprocess.Popen([program, *ops], stdout=subprocess.PIPE) as process:
        yield from map(json.loads, process.stdout)
    assert process.returncode == 0, "the probe failed"


OPS = {entry["op"]: entry for entry in probe()}


def family(name):
    """`add` for aten.add.Tensor, aten.add_.Scalar and aten._foreach_add_.List alike."""
    base = name.split(".")[1].removeprefix("_foreach_")
    return base if base.endswith("__") else base.removesuffix("_")


def widened(dtype):
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def values_of(tensor):
    values = [float(value) for value in tensor["values"]]
    flat = torch.tensor(values, dtype=torch.float64)
    if tensor["dtype"].startswith("complex"):
        flat = torch.complex(flat[::2], flat[1::2])
    return flat.resize_(tensor["shape"])  # No view.


def type_of(tensor):
    if not isinstance(tensor, torch.Tensor):
        return None
    return {"shape": list(tensor.shape), "dtype": str(tensor.dtype).removeprefix("torch.")}


class TorchRun:
    """A sample's arguments on one draw of its data, as PyTorch takes them."""

    def __init__(self, op, sample, run, *, at_float64, device="cpu"):
        self.op, self.at_float64, self.device = op, at_float64, device
        self.data = run["before"]
        self.inputs = {}
        self.arguments = {
            argument.name: self.decode(sample["arguments"][argument.name], argument)
            for argument in op._schema.arguments
        }

    def dtype(self, name, argument):
        dtype = getattr(torch, name)
        return widened(dtype) if self.at_float64 and argument.name not in ALWAYS_FLOAT32 else dtype

    def decode(self, value, argument):
        kind = str(argument.real_type)
        if isinstance(value, list):
            return [self.decode(entry, argument) for entry in value]
        if isinstance(value, dict):
            data = self.data[value["slot"]]
            tensor = values_of(data).to(self.device, self.dtype(data["dtype"], argument))
            self.inputs[value["slot"]] = tensor
            return tensor
        if value is None or "str" in kind:
            return value
        if "Device" in kind:
            return torch.device(self.device)
        if "ScalarType" in kind:
            return self.dtype(value, argument)
        if "Layout" in kind or "MemoryFormat" in kind:
            return getattr(torch, value)
        number = float(value) if isinstance(value, str) else value
        takes_numbers = torch._C._should_allow_numbers_as_tensors(self.op.overloadpacket.__name__)
        if "Tensor" in kind and not takes_numbers:
            is_wide = self.at_float64 and isinstance(number, float)
            return torch.tensor(number, dtype=torch.float64 if is_wide else None)
        return number

    def results(self, function=None):
        """One for each output slot."""
        torch.set_default_dtype(torch.float64 if self.at_float64 else torch.float32)
        try:
            returned = (function or self.op)(**self.arguments)
        finally:
            torch.set_default_dtype(torch.float32)
        if function:
            return returned
        count = len(self.op._schema.returns)
        results = []
        for result, value in zip(
            self.op._schema.returns, [returned] if count == 1 else returned or (), strict=True
        ):
            results += value if str(result.type) == "List[Tensor]" else [value]
        return results


def check_close(ours, theirs, what, *, is_coarse=False):
    assert ours.shape == theirs.shape, what
    tolerance = 1e-5 if is_coarse or theirs.dtype == torch.float32 else 1e-8
    wide = torch.complex128 if theirs.is_complex() else torch.float64
    if not torch.allclose(ours.to(wide), theirs.to(wide), tolerance, tolerance, equal_nan=True):
        gap = (ours - theirs.to(wide)).abs().max()
        raise AssertionError(f"{what} differs by {gap}\nours: {ours}\nPyTorch's: {theirs}")


def scaled_mm_types(out=None, **arguments):
    """The `out` form has no checks of shapes apart from the kernel, so it takes the op's."""
    return [torch.ops.aten._scaled_mm.default(**arguments)]


def check_types(name, op, sample):
    device = "meta" if family(name) in GPU_ONLY else "cpu"
    reference = TorchRun(op, sample, sample["runs"][0], at_float64=False, device=device)
    # The CPU's kernel takes no scales for blocks, but its checks of shapes do.
    is_faked = family(name) == "_scaled_mm"
    with FakeTensorMode(allow_non_fake_inputs=True) if is_faked else contextlib.nullcontext():
        results = reference.results(
            scaled_mm_types if is_faked else WITHOUT_KERNEL.get(family(name))
        )
    # Some of PyTorch's kernels return a gradient that was not asked for.
    wanted = sample["arguments"].get("output_mask", [True] * len(results))
    assert sample["outputs"] == [
        type_of(result) if is_wanted else None
        for result, is_wanted in zip(results, wanted, strict=True)
    ]


def check_equivalent(equivalent, reference, run):
    for ours, theirs in zip(run["outputs"], reference.results(equivalent), strict=False):
        if ours is not None and theirs is not None:
            values, theirs = values_of(ours), theirs.detach().reshape(ours["shape"])
            check_close(values, theirs.where(~theirs.isnan(), values), "a result")


def check_indices_name_values(arguments, values, indices):
    source, dim = torch.atleast_1d(arguments["self"]), arguments["dim"]
    if indices.dim() < source.dim():
        values, indices = values.unsqueeze(dim), indices.unsqueeze(dim)
    check_close(values, source.gather(dim, indices.long()), "the values at our indices")
    assert indices.sort(dim).values.diff(dim=dim).all(), "an index is repeated"


def tensors_to_compare(reference, run):
    """Ours and PyTorch's, by name: each result, then each input after the call."""
    pairs = {
        f"result {index}": (values_of(ours), theirs)
        for index, (ours, theirs) in enumerate(
            zip(run["outputs"], reference.results(), strict=True)
        )
        if ours is not None
    }
    for slot, theirs in reference.inputs.items():
        pairs[f"input {slot} afterwards"] = (values_of(run["after"][slot]), theirs)
    return pairs


def check_same_distribution(pairs, what):
    """The two-sample Kolmogorov-Smirnov test, which chance fails once in a million."""
    ours, theirs = (
        torch.cat([tensor.flatten().double() for tensor in side]).round(decimals=6).sort().values
        for side in zip(*pairs, strict=True)
    )
    points = torch.cat([ours, theirs])
    gaps = torch.searchsorted(ours, points) - torch.searchsorted(theirs, points)
    limit = math.sqrt(len(ours) * math.log(2e6))
    assert (gaps.abs() <= limit).all(), f"{what} is distributed unlike PyTorch's"


def check_bits(reference, run):
    """At the call's own dtypes. We read the bits of a NaN or an infinity as a large number."""
    ours, theirs = values_of(run["outputs"][0]), reference.results()[0]
    theirs = theirs.to(ours.dtype)
    # Floats that stay what they are we do not round.
    is_copy = reference.arguments["self"].dtype.to_real() == reference.arguments["dtype"].to_real()
    torch.testing.assert_close(
        ours, theirs.where(theirs.isfinite(), ours), rtol=is_copy * 1e-7, atol=0
    )


def check_values(name, op, sample):
    draws = {}
    for run in sample["runs"]:
        if name == "aten.view.dtype":
            check_bits(TorchRun(op, sample, run, at_float64=False), run)
            continue
        reference = TorchRun(op, sample, run, at_float64=True)
        if family(name) in EQUIVALENTS:
            check_equivalent(EQUIVALENTS[family(name)], reference, run)
            continue
        pairs = tensors_to_compare(reference, run)
        if family(name) in ANY_OF_TIES and "result 1" in pairs:
            indices, theirs = pairs["result 1"]
            check_indices_name_values(reference.arguments, pairs["result 0"][0], indices)
            pairs = {what: pair for what, pair in pairs.items() if pair[1] is not theirs}
        for what, pair in pairs.items():
            if family(name) in RANDOM:
                draws.setdefault(what, []).append(pair)
            else:
                check_close(*pair, what, is_coarse=family(name) in COARSE)
    for what, pairs in draws.items():
        check_same_distribution(pairs, what)


def check_writes_are_declared(sample):
    for run in sample["runs"]:
        for slot, (before, after) in enumerate(zip(run["before"], run["after"], strict=True)):
            assert before == after or slot in sample["written"], f"input {slot} changes unannounced"


@pytest.fixture(autouse=True)
def repeatable():
    torch.set_num_threads(1)
    torch.default_generator.manual_seed(0)


@pytest.fixture(scope="module")
def samples_of(request):
    """One probe serves all the selected ops, in the order in which they are tested."""
    selected = [item for item in request.session.items if item.function is test_op]
    lines = probe(*(item.callspec.params["name"] for item in selected))
    groups = itertools.groupby(lines, lambda line: line["op"])
    yield lambda name: next(list(samples) for op, samples in groups if op == name)
    lines.close()


@pytest.mark.parametrize("name", OPS)
def test_op(name, samples_of):
    _, packet, overload = name.split(".")
    op = getattr(getattr(torch.ops.aten, packet), overload)
    assert str(torch._C.parse_schema(OPS[name]["schema"])) == str(op._schema)
    for sample in samples_of(name):
        assert "error" not in sample, sample["error"]
        try:
            check_types(name, op, sample)
            check_writes_are_declared(sample)
            if family(name) not in UNINITIALISED:
                check_values(name, op, sample)
        except Exception as error:
            raise AssertionError(f"in {name}({sample['call']})") from error


def listed_in(file):
    return set((ROOT / "testdata/coverage" / file).read_text().split())


def test_every_op_of_the_models_has_a_rule():
    ruled = {name for name, entry in OPS.items() if entry["has_rule"]}
    assert sorted(listed_in("ops_needed.txt") - ruled) == []


def test_most_ops_of_dtensor_have_a_rule():
    ruled = {family(name) for name, entry in OPS.items() if entry["has_rule"]}
    assert len(listed_in("dtensor_ops.txt") & ruled) >= 250
