"""torch_npu's ops: their schemas, our kernels against the stand-ins, and those under DTensor."""

import re

import npu_ops
import pytest
import torch
from npu_ops import SCHEMAS, grouped_matmul, npu
from plugin_models import S0, S1, S2, R, assert_engine_decided, assert_equal, place
from plugin_ranks import on_ranks
from test_against_torch import (
    TorchRun,
    check_close,
    check_writes_are_declared,
    probe,
    type_of,
    values_of,
)
from torch.distributed.tensor import DTensor, Shard
from torch.nn import functional

import shardwise
from shardwise.torch import install

ALWAYS_RAISES = "npu.npu_apply_adam_w.default"
NAMES = [name for name in SCHEMAS if name.startswith("npu.") and name != ALWAYS_RAISES]
# They keep the names that the first release gave them and their results, which rule files use.
RELEASED = re.compile(r"npu\._?npu_(moe_token|rms_norm|rotary_mul_backward)")
COMMUNICATING = ("npu.npu_all_gather_base_mm.default", "npu.npu_mm_reduce_scatter_base.default")


def op_named(name):
    _, packet, overload = name.split(".")
    return getattr(getattr(npu, packet), overload)


def without_names(schema):
    arguments, _, results = schema.partition("(")[2].rpartition(" -> ")
    return arguments, results.count("Tensor")


def test_every_op_has_its_real_schema():
    ours = {alias: op["schema"] for op in shardwise.ops() for alias in op["aliases"]}
    assert len(SCHEMAS) == 52
    for name, schema in SCHEMAS.items():
        if name == ALWAYS_RAISES:
            assert ours[name] == SCHEMAS["npu.npu_apply_adam_w.out"]
        elif RELEASED.match(name):
            assert without_names(ours[name]) == without_names(schema)
        else:
            assert ours[name] == schema


@pytest.mark.parametrize(
    ("name", "placements", "collective", "size"),
    [(COMMUNICATING[0], "01", "all_gather", 384), (COMMUNICATING[1], "10", "reduce_scatter", 96)],
)
def test_an_ops_own_collective_is_listed_without_a_feature(name, placements, collective, size):
    shapes = zip(([8, 16], [16, 4]), placements, strict=True)
    tensors = [{"shape": shape, "placements": [f"S({dim})"]} for shape, dim in shapes]
    answer = shardwise.solve({"op": name, "mesh": [4], "args": [*tensors, "tp", 4]})
    assert answer["collectives"] == [{"collective": collective, "axes": [0], "bytes": size}]
    assert (answer["reshards"], answer["cost"]["bytes"]) == ([], size)


@pytest.fixture(scope="module")
def samples():
    by_op = {}
    for sample in probe(*NAMES):
        assert "error" not in sample, sample["error"]
        by_op.setdefault(sample["op"], []).append(sample | {"runs": sample["runs"][:3]})
    return by_op


def on_one_rank(name, sample):
    """Whether the stand-in alone gives what the engine's kernel does for these whole tensors."""
    if name in COMMUNICATING:
        sample["arguments"]["world_size"] = 1
        scales = sample["inputs"][-1]
        return scales is None or scales["shape"][0] == 1
    return True


@pytest.mark.parametrize("name", NAMES)
def test_the_stand_in_equals_the_kernel(name, samples):
    op, compared = op_named(name), 0
    for sample in (sample for sample in samples[name] if on_one_rank(name, sample)):
        results = TorchRun(op, sample, sample["runs"][0], at_float64=False).results()
        assert sample["outputs"] == list(map(type_of, results)), sample["call"]
        check_writes_are_declared(sample)
        for run in sample["runs"] if sample["arguments"].get("keep_prob", 1) == 1 else ():
            reference = TorchRun(op, sample, run, at_float64=True)
            pairs = list(zip(run["outputs"], reference.results(), strict=True))
            pairs += [(run["after"][slot], tensor) for slot, tensor in reference.inputs.items()]
            for ours, theirs in pairs:
                if ours is not None:
                    check_close(values_of(ours), theirs, sample["call"])
            compared += 1
    assert compared


def doubles(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def test_attention_is_pytorchs_and_the_gradient_ops_are_gradients():
    torch.manual_seed(0)
    q, k, v, pse, sink = doubles((2, 4, 3, 2), (2, 2, 3, 2), (2, 2, 3, 1), (1, 4, 3, 3), (4,))
    causal = {"atten_mask": torch.ones(8, 8).triu(1).bool(), "sparse_mode": 2}
    torch.testing.assert_close(
        npu.npu_fusion_attention(q, k, v, 4, "BNSD", **causal)[0],
        functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=1, enable_gqa=True),
    )

    def attend(q, k, v, pse, sink):
        torch.manual_seed(1)
        options = {"scale": 0.5, "keep_prob": 0.75, "sink": sink}
        return npu.npu_fusion_attention_v3(q, k, v, 4, "BNSD", pse, **causal, **options)[0]

    def layer(x, other, gamma, experts):
        x = npu.npu_rotary_mul(npu.npu_add_rms_norm(x, other, gamma)[0], other, x)
        x = npu.npu_swiglu(grouped_matmul(npu.npu_fast_gelu(x), experts, torch.tensor([1, 3])))
        weight = torch.tensor([0.5, 2], dtype=x.dtype)
        return npu.npu_cross_entropy_loss(
            x, torch.tensor([1, -100, 0]), weight, "mean", -100, 0.25
        )[0]

    assert torch.autograd.gradcheck(attend, (q, k, v, pse, sink), fast_mode=True)
    assert torch.autograd.gradcheck(layer, doubles((3, 4), (3, 4), (4,), (2, 4, 4)), fast_mode=True)


# ---- Under DTensor.


def description_of(name, sample):
    def described(value):
        if isinstance(value, list):
            return list(map(described, value))
        return sample["inputs"][value["slot"]] if isinstance(value, dict) else value

    arguments = {key: described(value) for key, value in sample["arguments"].items()}
    return {"op": name, "mesh": [2], "args": arguments}


def test_every_split_of_every_sample_runs_through_the_plugin(samples):
    names = [name for name in NAMES if name not in COMMUNICATING]
    calls = [
        (name, sample | {"runs": sample["runs"][:1]}, row["inputs"])
        for name in names
        for sample in samples[name]
        for row in shardwise.strategies(description_of(name, sample))["strategies"]
        if "S" in str(row["inputs"]) and "P" not in str(row["inputs"])
    ]
    assert {name for name, _, _ in calls} == set(names)
    run_on_pieces(mesh=(2,), calls=calls)


class PlacedRun(TorchRun):
    """Its tensors are DTensors, with a placement for each slot."""

    def __init__(self, op, sample, mesh, placements):
        self.mesh, self.placements = mesh, placements
        super().__init__(op, sample, sample["runs"][0], at_float64=True)

    def decode(self, value, argument):
        if argument.name in ("grad_dtype", "input_dtype") and value in (5, 6):
            return 7  # These floats are float64 now.
        decoded = super().decode(value, argument)
        if isinstance(value, dict):
            at = self.placements[value["slot"]]
            decoded = place(decoded, self.mesh, R if at == "R" else Shard(int(at[2])))
            self.inputs[value["slot"]] = decoded
        return decoded


@on_ranks
def run_on_pieces(mesh, calls):
    install()
    for name, sample, placements in calls:
        (run,), call = sample["runs"], PlacedRun(op_named(name), sample, mesh, placements)
        pairs = list(zip(run["outputs"], call.results(), strict=True))
        pairs += [(run["after"][slot], call.inputs[slot]) for slot in sample["written"]]
        for ours, theirs in pairs:
            if ours is not None:
                what = f"{name}({sample['call']}) on {placements}"
                check_close(values_of(ours), theirs.full_tensor(), what)
    assert_engine_decided()


@pytest.mark.parametrize("mesh", [(2,)])
@on_ranks
def test_the_matmuls_that_communicate_give_the_devices_pieces(mesh):
    install()
    npu_ops.matmuls.GROUPS["tp"] = mesh.get_group()
    x, weight = torch.randn(4, 6), torch.randn(6, 8)
    scales = {
        "x1_scale": place(torch.rand(4, 2), mesh, S1),
        "x2_scale": place(torch.rand(2, 8), mesh, S0),
    }
    for op, layouts, options in [
        (npu.npu_all_gather_base_mm, (S0, S1), {}),
        (npu.npu_mm_reduce_scatter_base, (S1, S0), {}),
        (npu.npu_mm_reduce_scatter_base, (S1, S0), scales),
    ]:
        placed = [place(tensor, mesh, at) for tensor, at in zip((x, weight), layouts, strict=True)]
        ours = op(*placed, "tp", 2, **options, output_dtype=torch.float32)
        pieces = {name: scale.to_local() for name, scale in options.items()}
        theirs = op(*(t.to_local() for t in placed), "tp", 2, **pieces, output_dtype=torch.float32)
        local = torch.utils._pytree.tree_map(DTensor.to_local, ours)
        torch.testing.assert_close(local, theirs)
    assert_engine_decided(*COMMUNICATING)
    with pytest.raises(shardwise.Error, match=r"'reduce_op'.*its kernel communicates"):
        npu.npu_mm_reduce_scatter_base(*placed, "tp", 2, reduce_op="max")


@pytest.mark.parametrize("mesh", [(2,)])
@on_ranks
def test_dropouts_seed_reaches_the_backward(mesh):
    install()
    whole = torch.randn(2, 4, 6, requires_grad=True)
    split = place(whole, mesh, S0)
    for x in (whole, split):
        torch.manual_seed(2)
        out, *_, seed, _, _ = npu.npu_fusion_attention(x, x, x, 2, "BSH", keep_prob=0.5)
        assert seed > 0
        out.square().sum().backward()
    assert_equal(split.grad, whole.grad)


HEADS, KEY_HEADS, WIDTH, EXPERTS, VOCABULARY = 4, 2, 16, 3, 12
# Each parameter's shape, and its placement on the second axis.
PARAMETERS = {
    "embedding": ((VOCABULARY, WIDTH), R),
    **dict.fromkeys(("first_norm", "second_norm"), ((WIDTH,), R)),
    "query": ((WIDTH, WIDTH), S1),
    **dict.fromkeys(("key", "value"), ((WIDTH, WIDTH * KEY_HEADS // HEADS), S1)),
    "output": ((WIDTH, WIDTH), S0),
    "router": ((WIDTH, EXPERTS), R),
    "up": ((EXPERTS, WIDTH, 16), S2),
    "down": ((EXPERTS, 8, WIDTH), S1),
    "head": ((WIDTH, VOCABULARY), S1),
}


def loss_of(w, ids, targets, cos, sin, mask, experts):
    """One layer of attention and one of experts."""
    x = functional.embedding(ids, w["embedding"])
    normed = npu.npu_rms_norm(x, w["first_norm"])[0]
    q, k, v = ((normed @ w[name]).unflatten(2, (-1, 4)) for name in ("query", "key", "value"))
    q, k = (npu.npu_rotary_mul(heads, cos, sin) for heads in (q, k))
    options = {"atten_mask": mask, "scale": 0.5, "sparse_mode": 2}
    attended = npu.npu_fusion_attention(q, k, v, HEADS, "BSND", **options)[0]
    normed, _, x = npu.npu_add_rms_norm(x, attended.flatten(2) @ w["output"], w["second_norm"])
    tokens = normed.flatten(0, 1)
    probs, chosen = (tokens @ w["router"]).softmax(1).topk(2)
    rows, order = npu.npu_moe_token_permute(tokens, chosen)
    ends = (chosen.reshape(-1, 1) <= experts).sum(0)
    rows = grouped_matmul(npu.npu_swiglu(grouped_matmul(rows, w["up"], ends)), w["down"], ends)
    x = x.flatten(0, 1) + npu.npu_moe_token_unpermute(rows, order, probs)
    return npu.npu_cross_entropy_loss(npu.npu_fast_gelu(x) @ w["head"], targets.flatten())[0]


def train(weights, inputs, steps=3):
    moments = {name: [torch.zeros_like(w) for _ in "mv"] for name, w in weights.items()}
    losses = []
    for step in range(steps):
        losses.append(loss_of(weights, *inputs))
        gradients = torch.autograd.grad(losses[-1], list(weights.values()))
        numbers = 0.9**step, 0.99**step, 0.02, 0.01, 0.9, 0.99, 1e-8
        with torch.no_grad():
            for (name, w), gradient in zip(weights.items(), gradients, strict=True):
                npu.npu_apply_adam_w.out(
                    *numbers, gradient, None, None, None, out=[w, *moments[name]]
                )
    return torch.cat(losses)


@pytest.mark.parametrize("mesh", [(2, 2)])
@on_ranks
def test_a_transformer_with_experts_trains_as_in_one_process(mesh):
    install()
    whole = {
        name: doubles(shape)[0].detach().mul(0.3).requires_grad_()
        for name, (shape, _) in PARAMETERS.items()
    }
    split = {name: place(whole[name], mesh, R, at) for name, (_, at) in PARAMETERS.items()}
    ids, targets = torch.randint(VOCABULARY, (2, 4, 5))
    targets[0, :3] = -100  # The ranks' counts of targets differ.
    angles = torch.randn(1, 5, 1, 4, dtype=torch.float64)
    shared = angles.cos(), angles.sin(), torch.ones(8, 8).triu(1).bool(), torch.arange(EXPERTS)
    placed = [place(t, mesh, S0, R) for t in (ids, targets)] + [place(t, mesh, R) for t in shared]
    expected = train(whole, [ids, targets, *shared])
    assert expected[-1] < expected[0]
    assert_equal(train(split, placed), expected)
    for name, (_, at) in PARAMETERS.items():
        assert split[name].placements == (R, at)
        assert_equal(split[name], whole[name])
    ops = "fusion_attention", "fusion_attention_grad", "grouped_matmul", "cross_entropy_loss"
    assert_engine_decided("npu.npu_apply_adam_w.out", *(f"npu.npu_{op}.default" for op in ops))
