"""The MoE token ops in PyTorch: against the engine's kernels, and under DTensor."""

import pytest
import torch
from plugin_models import S0, S1, R, assert_engine_decided, assert_equal, place
from plugin_ranks import on_ranks
from test_against_torch import check_types, check_values, probe

import shardwise
from shardwise.torch import install, moe

ops = torch.ops.shardwise


@pytest.mark.parametrize(
    ("rows", "permuted", "weighted", "unweighted"),
    [
        (None, [10, 30, 20, 30, 10, 20], [7.5, 60, 210], [10, 10, 20, 20, 30, 30]),
        (4, [10, 30, 20, 30], [2.5, 20, 210], [0, 10, 20, 0, 30, 30]),
        (-2, [10, 30, 20, 30], [2.5, 20, 210], [0, 10, 20, 0, 30, 30]),
    ],
)
def test_worked_example(rows, permuted, weighted, unweighted):
    tokens, indices = torch.tensor([[10.0], [20], [30]]), torch.tensor([[2, 0], [1, 2], [0, 1]])
    probs = torch.tensor([[0.5, 0.25], [1, 2], [3, 4]])
    result, order = moe.token_permute(tokens, indices, rows)
    assert (order.tolist(), order.dtype) == ([4, 0, 2, 5, 1, 3], torch.int32)
    assert result.flatten().tolist() == permuted
    assert moe.token_unpermute(result, order, probs).flatten().tolist() == weighted
    assert moe.token_unpermute(result, order).flatten().tolist() == unweighted


def test_the_ops_equal_the_engines_kernels():
    names = [op["name"] for op in shardwise.ops() if hasattr(ops, op["name"])]
    assert len(names) == 9
    samples = list(probe(*names))
    assert len({sample["op"] for sample in samples}) == 9
    for sample in samples:
        op, name = getattr(ops, sample["op"]).default, f"shardwise.{sample['op']}"
        assert sample["runs"]
        check_types(name, op, sample)
        check_values(name, op, sample)


@pytest.mark.parametrize("rows", [None, 7])
@pytest.mark.parametrize("weighted", [True, False])
def test_gradients_and_fake_kernels(rows, weighted):
    torch.manual_seed(0)
    tokens = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    probs = torch.rand(5, 2, dtype=torch.float64, requires_grad=True) if weighted else None
    indices = torch.randint(4, (5, 2))

    def layer(tokens, probs):
        permuted, order = moe.token_permute(tokens, indices, rows)
        first = moe.token_unpermute(permuted.sin(), order, probs)
        return first, *ops._moe_token_unpermute(permuted, order, probs)

    assert torch.autograd.gradcheck(layer, (tokens, probs))
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(ops.moe_token_permute, (tokens, indices, rows), test_utils=checks)
    permuted, order = moe.token_permute(tokens.detach(), indices, rows)
    torch.library.opcheck(ops.moe_token_unpermute, (permuted, order, probs), test_utils=checks)


def test_bad_arguments_are_refused():
    tokens, order = torch.ones(3, 2), torch.arange(3)
    with pytest.raises(ValueError, match="padded_mode=False, as torch_npu supports no other"):
        ops.moe_token_permute(tokens, order, padded_mode=True)
    with pytest.raises(ValueError, match=r"found \[3, 2\] and \[2\]"):
        moe.token_permute(tokens, order[:2])
    with pytest.raises(ValueError, match=r"probs \[T, K\] for 3 slots, found \[2, 2\]"):
        moe.token_unpermute(tokens, order, torch.ones(2, 2))
    with pytest.raises(ValueError, match="expected permuted_tokens beside probs"):
        ops.moe_token_unpermute_grad_v2(tokens, order, 3, torch.float32, torch.ones(3, 1))


def layer(tokens, router, experts, weighted, rows):
    """Each token goes to two experts, and each expert scales the hidden columns."""
    probs, indices = (tokens @ router).softmax(1).topk(2)
    permuted, order = moe.token_permute(tokens, indices, rows)
    owners = indices.flatten().sort().values[: permuted.size(0)]
    hidden = permuted.tanh() * torch.nn.functional.embedding(owners, experts)
    return moe.token_unpermute(hidden, order, probs if weighted else None)


@pytest.mark.parametrize(
    ("mesh", "layout"),
    [((2,), [S0]), ((4,), [S1]), ((2, 2), [S1, S1]), ((2, 2), [S0, S1])],
    ids=str,
)
@pytest.mark.parametrize("weighted", [True, False], ids=["probs", "no probs"])
@pytest.mark.parametrize("rows", [None, 9])
@on_ranks
def test_layer_forward_and_backward(mesh, layout, weighted, rows):
    install()
    whole = [torch.randn(shape, requires_grad=True) for shape in [(6, 10), (10, 4), (4, 10)]]
    layouts = layout, [R], layout
    split = [place(tensor, mesh, *at) for tensor, at in zip(whole, layouts, strict=True)]
    results = [layer(*tensors, weighted, rows) for tensors in (split, whole)]
    assert_equal(*results)
    for result in results:
        result.square().sum().backward()
    assert (split[1].grad is not None) == weighted
    for ours, theirs in zip(split, whole, strict=True):
        if theirs.grad is not None:
            assert_equal(ours.grad, theirs.grad, atol=1e-4, rtol=1e-4)
    names = "permute", "unpermute", "permute_grad_v2", "unpermute_grad_v2"
    assert_engine_decided(*(f"moe_token_{name}" for name in names))
