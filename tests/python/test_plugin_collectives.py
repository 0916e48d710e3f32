"""Ops that communicate inside, forward and backward on real processes and PyTorch's own kernels."""

import pytest
import torch
from plugin_models import R, assert_equal, place
from plugin_ranks import on_ranks
from torch.distributed.tensor import Shard
from torch.nn import functional

from shardwise.torch import collectives, decisions, install

SHAPE = (1, 2, 37, 41)
FUNCTIONS = {
    "log_softmax": lambda x: x.log_softmax(3),
    "logsumexp": lambda x: x.logsumexp((2, 3)),
    "std": lambda x: x.std((2, 3)),
    "cumsum": lambda x: x.cumsum(2),
    "layer_norm": lambda x: functional.layer_norm(x, SHAPE[2:]),
    "group_norm": lambda x: functional.group_norm(x, 1),
    "max_pool": lambda x: functional.max_pool2d(x, 3, 2, 1),
    "adaptive_avg_pool": lambda x: functional.adaptive_avg_pool2d(x, (6, 8)),
    "adaptive_max_pool": lambda x: functional.adaptive_max_pool2d(x, (6, 8)),
    "global_pool": lambda x: functional.adaptive_avg_pool2d(x, (1, 4)),
    "reflect": lambda x: functional.pad(x, (1, 0, 1, 1), "reflect"),
    "replicate": lambda x: functional.pad(x, (1, 2, 0, 1), "replicate"),
    "roll": lambda x: x.roll((1, -2), (2, 3)),
}


@pytest.mark.parametrize("mesh", [(2, 2)], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
@on_ranks
def test_a_split_plane_is_not_gathered(mesh, name):
    install()
    function, whole = FUNCTIONS[name], torch.randn(SHAPE, dtype=torch.float64, requires_grad=True)
    split = place(whole.detach(), mesh, Shard(2), Shard(3)).requires_grad_()
    with collectives() as sent:
        result = function(split)
    assert sent.bytes < whole.nbytes / 8, sent
    expected = function(whole)
    assert_equal(result, expected)
    flow = torch.randn_like(expected)
    result.backward(place(flow, mesh, R))
    expected.backward(flow)
    assert_equal(split.grad, whole.grad)
    with torch.inference_mode():
        assert_equal(function(place(whole.detach(), mesh, Shard(2), Shard(3))), expected)
    assert not decisions()["reasons"]


@pytest.mark.parametrize("mesh", [(4,)], ids=str)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@on_ranks
def test_decoding_leaves_the_keys_where_they_are(mesh, mode):
    install()
    query, key, value = torch.randn(1, 4, 1, 8), *torch.randn(2, 1, 2, 50, 8)
    expected = functional.scaled_dot_product_attention(query, key, value, enable_gqa=True)
    with mode():
        placed = place(query, mesh, R), place(key, mesh, Shard(2)), place(value, mesh, Shard(2))
        with collectives() as sent:
            result = functional.scaled_dot_product_attention(*placed, enable_gqa=True)
        assert sent.bytes < 2 * expected.nbytes, sent
        assert_equal(result, expected)
