"""What GPUs run, on tensors that hold no data."""

import pytest
import torch
import torch.nn.functional as F
from plugin_models import S0, S1, R, assert_engine_decided
from plugin_ranks import on_ranks
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

import shardwise
from shardwise.torch import collectives, export, install

aten = torch.ops.aten
two_ranks = pytest.mark.parametrize("mesh", [(2,)], ids=str)
devices = pytest.mark.parametrize("device", ["meta", "cuda"])


def flash(q, p):
    out, lse, cum_q, cum_k, max_q, max_k, *state, _ = aten._scaled_dot_product_flash_attention(
        q, q, q, p
    )
    backward = aten._scaled_dot_product_flash_attention_backward
    return (
        out,
        max_q,
        *backward(out, q, q, q, out, lse, cum_q, cum_k, max_q, max_k, p, False, *state),
    )


def efficient(q, p):
    out, lse, *state = aten._scaled_dot_product_efficient_attention(q, q, q, None, True, p)
    backward = aten._scaled_dot_product_efficient_attention_backward
    return out, *backward(out, q, q, q, None, out, lse, *state, p, [True] * 3 + [False])[:3]


def cudnn(q, p):
    out, _, _, _, max_q, *_ = aten._scaled_dot_product_cudnn_attention(q, q, q, None, True, p)
    return out, max_q


def norms(x, weight):
    statistics = [weight.float() for _ in range(4)]
    results = [*aten.native_layer_norm(x, [8], None, None, 1e-5)]
    results += aten.native_batch_norm(x, *statistics[:2], None, None, True, 0.1, 1e-5)
    results += aten.native_batch_norm(x, *statistics, False, 0.1, 1e-5)
    return results


def run(mesh, device, call, *placed):
    """The call's results on DTensors, held to those on plain tensors."""
    if device == "cuda":
        ranks, mesh = mesh, DeviceMesh("cuda", mesh.mesh, _init_backend=False)
        mesh._dim_group_names = ranks._dim_group_names
        mesh._pg_registry = getattr(ranks, "_pg_registry", None)
    with FakeTensorMode() if device == "cuda" else torch.device("meta"):
        whole = [torch.empty(shape, dtype=torch.bfloat16, device=device) for shape, _ in placed]
        pieces = [
            t.chunk(2, p.dim)[0] if p.is_shard() else t
            for t, (_, p) in zip(whole, placed, strict=True)
        ]
        split = [
            DTensor.from_local(piece.clone(memory_format=torch.contiguous_format), mesh, [p])
            for piece, (_, p) in zip(pieces, placed, strict=True)
        ]
        results = call(*split)
        for ours, theirs in zip(results, call(*whole), strict=True):
            if isinstance(theirs, torch.Tensor):
                assert (ours.shape, ours.dtype, ours.device) == (
                    theirs.shape,
                    theirs.dtype,
                    theirs.device,
                )
            else:
                assert ours == theirs
    return results


@two_ranks
@devices
@on_ranks
def test_attention_keeps_its_split(mesh, device):
    install()
    for attend in flash, efficient, cudnn:
        for layout, p in (S0, 0.0), (S1, 0.0), (S0, 0.1), (S1, 0.1):
            with collectives() as sent:
                results = run(mesh, device, lambda q: attend(q, p), ((2, 4, 16, 8), layout))  # noqa: B023
            assert {r.placements for r in results if isinstance(r, DTensor)} == {(layout,)}
            assert not sent
    assert_engine_decided("aten._scaled_dot_product_cudnn_attention.default")


@two_ranks
@devices
@pytest.mark.parametrize("layout", [S0, S1, R], ids=str)
@on_ranks
def test_the_statistics_of_norms_are_the_devices(mesh, device, layout):
    install()
    run(mesh, device, norms, ((4, 6, 8), layout), ((6,), R))
    assert_engine_decided("aten.native_layer_norm.default", "aten.native_batch_norm.default")


class Block(nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.norm, self.project, self.attend = nn.LayerNorm(32), nn.Linear(32, 32), attend

    def forward(self, x):
        q = self.project(self.norm(x)).unflatten(2, (4, 8)).transpose(1, 2)
        return F.dropout(self.attend(q, q, q), 0.1).float().mean()


def masked(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, torch.ones(16, 16, dtype=torch.bool).tril())


@pytest.mark.parametrize(
    ("attend", "kernel"),
    [
        (F.scaled_dot_product_attention, "flash"),
        (masked, "efficient"),
        (lambda *qkv: aten._scaled_dot_product_cudnn_attention(*qkv, None, True)[0], "cudnn"),
    ],
    ids=["flash", "efficient", "cudnn"],
)
def test_export_for_cuda(attend, kernel):
    with torch.device("meta"):
        model, x = Block(attend).bfloat16(), torch.empty(4, 16, 32, dtype=torch.bfloat16)
    graph = export(model, x, [2, 2], device="cuda")
    nodes = {node["op"].split(".")[1]: node for node in graph["nodes"]}
    attention = f"_scaled_dot_product_{kernel}_attention"
    assert {attention, f"{attention}_backward", "native_dropout"} <= nodes.keys()
    assert [output["dtype"] for output in nodes["native_layer_norm"]["outputs"]] == [
        "bfloat16",
        "float32",
        "float32",
    ]
    assert '"cpu"' not in str(graph).replace("'", '"')
    assert shardwise.plan(graph, strict=True, work_limit=10_000)["fits"]


def test_export_keeps_the_running_statistics_of_cudnns_batch_norm():
    class Norm(nn.BatchNorm2d):
        def forward(self, x):
            statistics = self.running_mean, self.running_var
            y = torch.cudnn_batch_norm(x, self.weight, self.bias, *statistics, True, 0.1, 1e-5)[0]
            return y.sum()

    graph = export(Norm(3), torch.empty(4, 3, 2, 2), [2], device="cuda")
    updates = {output["like"] for output in graph["outputs"] if output["role"] == "buffer_update"}
    assert updates == {"running_mean", "running_var"}
    assert shardwise.plan(graph, strict=True, work_limit=10_000)["fits"]


def test_export_refuses_an_unknown_device():
    with pytest.raises(shardwise.Error, match="expected a device among cpu, meta, cuda, found gpu"):
        export(nn.Linear(2, 2), torch.ones(2, 2), loss=torch.sum, device="gpu")
