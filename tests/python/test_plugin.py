"""The plug-in on real processes, against the same computation in one."""

import copy

import pytest
import torch
import torch.nn.functional as F
from plugin_models import (
    S0,
    S1,
    S2,
    VOCABULARY,
    P,
    R,
    assert_engine_decided,
    assert_equal,
    llama,
    place,
)
from plugin_ranks import on_ranks
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.experimental import implicit_replication
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from shardwise.torch import _plugin, decisions, install, uninstall

every_mesh = pytest.mark.parametrize("mesh", [(2,), (4,), (2, 2)], ids=str)
one_axis = pytest.mark.parametrize("mesh", [(2,)], ids=str)
two_axes = pytest.mark.parametrize("mesh", [(2, 2)], ids=str)


def tensor_parallel(name):
    if name.endswith(("o_proj.weight", "down_proj.weight")):
        return S1
    return R if "norm" in name else S0


@two_axes
@pytest.mark.parametrize("foreach", [False, True])
@on_ranks
def test_llama_trains_with_tensor_parallelism(mesh, foreach):
    install()
    whole, split = llama(), llama()
    for name, parameter in list(split.named_parameters()):
        owner, _, leaf = name.rpartition(".")
        placed = nn.Parameter(place(parameter, mesh, R, tensor_parallel(name)))
        setattr(split.get_submodule(owner), leaf, placed)
    optimizers = [
        torch.optim.AdamW(model.parameters(), lr=1e-2, eps=1e-4, foreach=foreach)
        for model in (whole, split)
    ]
    for _ in range(3):
        tokens = torch.randint(VOCABULARY, (4, 12))
        batch = place(tokens, mesh, S0, R)
        expected = whole(tokens, labels=tokens).loss
        expected.backward()
        with implicit_replication():
            loss = split(batch, labels=batch).loss
            loss.backward()
        assert_equal(loss, expected)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    for (name, ours), theirs in zip(split.named_parameters(), whole.parameters(), strict=True):
        assert ours.placements == (R, tensor_parallel(name)), name
        assert_equal(ours, theirs, atol=2e-5, rtol=1e-4)
    assert_engine_decided("aten.mm.default", "aten.embedding.default", "aten.view.default")


@one_axis
@on_ranks
def test_llama_under_parallelize_module(mesh):
    install()
    whole, split = llama(), llama()
    styles = {
        f"model.layers.*.*.{x}_proj": ColwiseParallel() for x in ("q", "k", "v", "gate", "up")
    }
    styles |= {f"model.layers.*.*.{x}_proj": RowwiseParallel() for x in ("o", "down")}
    styles["model.embed_tokens"] = RowwiseParallel(input_layouts=R)
    styles["lm_head"] = ColwiseParallel(output_layouts=R)
    parallelize_module(split, mesh, styles)
    tokens = torch.randint(VOCABULARY, (4, 12))
    losses = [model(tokens, labels=tokens).loss for model in (split, whole)]
    torch.testing.assert_close(*losses)
    for loss in losses:
        loss.backward()
    for ours, theirs in zip(split.parameters(), whole.parameters(), strict=True):
        gradient = ours.grad.full_tensor() if isinstance(ours, DTensor) else ours.grad
        torch.testing.assert_close(gradient, theirs.grad)
    assert_engine_decided("aten.mm.default", "aten.embedding.default")


@every_mesh
@on_ranks
def test_fused_adamw_updates_moments_that_are_placed_unlike_the_parameter(mesh):
    def step(parameter, gradient, first, second):
        options = {"lr": 0.1, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0.1, "eps": 1e-8}
        tensors = [parameter], [gradient], [first], [second], [], [torch.tensor(1.0)]
        torch._fused_adamw_(*tensors, **options, amsgrad=False, maximize=False)

    install()
    whole = [torch.randn(7, 6), torch.randn(7, 6), torch.randn(7, 6), torch.rand(7, 6)]
    layouts = S0, P, R, S1
    split = [place(tensor, mesh, layout) for tensor, layout in zip(whole, layouts, strict=True)]
    addresses = [tensor.to_local().data_ptr() for tensor in split]
    for _ in range(2):
        step(*whole)
        step(*split)
    for ours, theirs, layout, address in zip(split, whole, layouts, addresses, strict=True):
        assert_equal(ours, theirs)
        assert set(ours.placements) == {layout}
        assert ours.to_local().data_ptr() == address
    assert_engine_decided("aten._fused_adamw_.default")


@every_mesh
@pytest.mark.parametrize("rows", [5, 1])
@on_ranks
def test_mse_loss_on_uneven_pieces(mesh, rows):
    install()
    x, y = torch.randn(rows, 3, requires_grad=True), torch.randn(rows, 3)
    split = place(x, mesh, S0)
    loss, expected = F.mse_loss(split, place(y, mesh, S0)), F.mse_loss(x, y)
    assert_equal(loss, expected)
    loss.backward()
    expected.backward()
    assert_equal(split.grad, x.grad)
    assert_engine_decided("aten.mse_loss.default", "aten.mse_loss_backward.default")


@every_mesh
@on_ranks
def test_cumsum_in_place_along_a_split_dim(mesh):
    install()
    x = torch.randn(7, 5)
    split = place(x, mesh, S0)
    view = split.t()
    for _ in range(2):
        assert split.cumsum_(0) is split
        assert_equal(view, x.cumsum_(0).t())
    assert set(split.placements) == {S0}
    assert_engine_decided("aten.cumsum_.default")


@every_mesh
@pytest.mark.parametrize("layout", [S1, S2], ids=["heads", "sequence"])
@on_ranks
def test_causal_flash_attention(mesh, layout):
    install()
    whole = [torch.randn(2, 4, 8, 16, requires_grad=True) for _ in "qkv"]
    split = [place(tensor, mesh, layout) for tensor in whole]
    results = [F.scaled_dot_product_attention(*qkv, is_causal=True) for qkv in (split, whole)]
    assert_equal(*results)
    for result in results:
        result.square().sum().backward()
    for ours, theirs in zip(split, whole, strict=True):
        assert_equal(ours.grad, theirs.grad)
    assert_engine_decided("aten._scaled_dot_product_flash_attention_for_cpu.default")


@every_mesh
@on_ranks
def test_embedding_over_a_split_vocabulary(mesh):
    install()
    table, tokens = torch.randn(13, 6, requires_grad=True), torch.randint(13, (3, 9))
    split = place(table, mesh, S0)
    with CommDebugMode() as traffic:
        rows = F.embedding(place(tokens, mesh, R), split, padding_idx=8)
    assert traffic.get_total_counts() == 0
    assert set(rows.placements) == {P}
    expected = F.embedding(tokens, table, padding_idx=8)
    assert_equal(rows, expected)
    rows.square().sum().backward()
    expected.square().sum().backward()
    assert_equal(split.grad, table.grad)
    assert_engine_decided("aten.embedding.default", "aten.embedding_dense_backward.default")


CALLS = {
    # Neighbours differ in a scalar alone, and must not share a decision.
    "add a tensor": lambda x: x + torch.tensor(7),
    "add 0": lambda x: x + 0,
    "add 1": lambda x: x + 1,
    "add 1.5": lambda x: x + 1.5,
    "add 2.5": lambda x: x + 2.5,
    "add_ 0.5 times": lambda x: x.add_(x * x, alpha=0.5),
    "add_ 1.5 times": lambda x: x.add_(x * x, alpha=1.5),
    "times 2": lambda x: x * 2,
    "times 3": lambda x: x * 3,
    "add_ 0": lambda x: x.add_(0),
    "add_ 2": lambda x: x.add_(2),
    "power 1": lambda x: x.pow(1),
    "power 2": lambda x: x.pow(2),
    "pad 0": lambda x: F.pad(x, (1, 1), value=0),
    "pad 1": lambda x: F.pad(x, (1, 1), value=1),
    "divide": lambda x: x.div(2, rounding_mode=None),
    "divide down": lambda x: x.div(2, rounding_mode="floor"),
    "fill 1": lambda x: x.new_full((2,), 1, dtype=torch.float64),
    "to float64": lambda x: x.double(),
    "to int": lambda x: (x / 4).int(),
    "to int, add_": lambda x: x.long().add_(1),
    "to int, add 1": lambda x: x.long() + 1,
    "to int, add 1.0": lambda x: x.long() + 1.0,
    "sum 0": lambda x: x.sum(0),
    "sum 1": lambda x: x.sum(1),
    "foreach 0": lambda x: torch._foreach_add([x, x.t()], 0),
    "foreach 1": lambda x: torch._foreach_add([x, x.t()], 1),
    # Other kinds of call.
    "mean": lambda x: x.mean(0),
    "amax": lambda x: x.amax(),
    "argmax": lambda x: x.argmax(0),
    "any": lambda x: (x > 30).any(0),
    "sort": lambda x: x.sort(0),
    "split": lambda x: x.split(2, 1),
    "cat": lambda x: torch.cat([x, x.t().contiguous().t()]),
    "tril": lambda x: x.tril(1),
    "squeeze": lambda x: x[:, None].squeeze(),
    "flatten": lambda x: x.t().reshape(-1),
    "strides": lambda x: x.t().cumsum(0).t().exp2().t().reshape(-1),
    "index": lambda x: x[x[:, 0].long().abs() % 5],
    "select": lambda x: x[3],
    "out": lambda x: torch.cumsum(x, 0, out=torch.empty_like(x)),
    "product": lambda x: x @ x.t(),
    "convolution": lambda x: F.conv1d(x[:, None], x[:2, None, :3]),
    "layer norm": lambda x: F.layer_norm(x, [7], x[0], x[1]),
    "loss": lambda x: F.cross_entropy(x, x.argmax(1) // 2, ignore_index=0),
}


@pytest.mark.parametrize(
    ("mesh", "layout"),
    [((2,), [P]), ((4,), [S0]), ((2, 2), [S0, S0]), ((2, 2), [S1, P]), ((2, 2), [S0, S1])],
    ids=str,
)
@on_ranks
def test_calls_equal_one_process(mesh, layout):
    install()
    x = torch.randperm(35).view(5, 7).float()
    for name, call in [*CALLS.items()] * 2:
        try:
            ours, theirs = call(place(x, mesh, *layout)), call(x.clone())
            is_one = isinstance(theirs, torch.Tensor)
            for pair in [(ours, theirs)] if is_one else zip(ours, theirs, strict=True):
                assert_equal(*pair, atol=1e-4, rtol=1e-5)
        except Exception as error:
            raise AssertionError(f"in the call '{name}'") from error
    assert {"aten.argmax.default", "aten.convolution.default"} <= set(decisions()["engine"])


@every_mesh
@on_ranks
def test_a_write_to_a_view_reaches_its_base(mesh):
    def write(x):
        x.t().mul_(2)
        x[2].add_(1)
        x[1:6].t()[1].zero_()
        x.view(-1).neg_()
        x.split(3)[1].sub_(5)
        return x

    install()
    for layout, shape in [(S0, (8, 4)), (S1, (8, 4)), (S1, (7, 3))]:
        x = torch.randn(shape)
        assert_equal(write(place(x, mesh, layout)), write(x))


@one_axis
@on_ranks
def test_a_view_sees_a_write_to_its_base(mesh):
    install()
    x = torch.randn(6, 4)
    split = place(x, mesh, S1)
    views = [(call(split), call(x)) for call in (torch.t, lambda t: t[1], lambda t: t.view(-1))]
    split.add_(1)
    x.add_(1)
    for ours, theirs in views:
        assert_equal(ours, theirs)


@two_axes
@on_ranks
def test_a_tensor_made_after_another_is_split_like_it(mesh):
    install()
    x = place(torch.randn(6, 4), mesh, S1, P)
    for made in torch.zeros_like(x), x.new_ones(6, 4), x.new_empty_strided((6, 4), (4, 1)):
        assert made.placements == (S1, R)
        assert made.to_local().shape == (6, 2)
    assert_engine_decided("aten.zeros_like.default")


@one_axis
@on_ranks
def test_what_the_engine_cannot_take_goes_to_dtensor(mesh):
    class OwnPartial(Partial):
        pass

    def run():
        results = [DTensor.from_local(x, mesh, [OwnPartial()]) * 2, place(x, mesh, S0) * 1j]
        return [(repr(result.placements), result.to_local().tolist()) for result in results]

    x = torch.randn(6, 4)
    expected = run()
    install()
    assert run() == expected
    assert decisions()["dtensor"] == {"aten.mul.Tensor": 2}
    assert set(decisions()["reasons"]) == {
        "aten.mul.Tensor: the engine has no placement Partial(sum)",
        "aten.mul.Tensor: the engine takes no argument of type complex",
    }


@two_axes
@on_ranks
def test_several_meshes_and_ranks_outside_one(mesh):
    install()
    x = torch.randn(6, 4)
    tensors = [place(x, mesh["dp"], S0), place(x, mesh["tp"], S1)]
    torch._foreach_mul_(tensors, 2.0)
    for tensor in tensors:
        assert_equal(tensor, x * 2)
    assert_engine_decided("aten._foreach_mul_.Scalar")

    half = DeviceMesh("cpu", [1, 3])
    result = place(x, half, S0).tril().cumsum_(0)
    assert result.placements == (S0,)
    if half.get_coordinate() is not None:
        assert_equal(result, x.tril().cumsum(0))


@one_axis
@on_ranks
def test_a_repeated_call_is_decided_once(mesh):
    install()
    x = place(torch.randn(6, 4), mesh, S0)
    for step in range(3):
        (x.sin() * 2).view(-1).cumsum(0)
        x.add_(x, alpha=0.1 / (step + 1))
    assert set(decisions()["engine"].values()) == {1}


@one_axis
@on_ranks
def test_the_caches_are_emptied_when_full(mesh):
    install()
    x = torch.randn(6, 4)
    split = place(x, mesh, S0)
    (plugin,) = _plugin._installed
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_plugin, "_MOST_DECISIONS", 4)
        for scale in range(20):
            split.add_(split.cos() / 100, alpha=scale)
            x.add_(x.cos() / 100, alpha=scale)
    assert len(plugin._runners) <= 4
    assert decisions()["engine"]["aten.cos.default"] > 1
    assert_equal(split, x)


@one_axis
@on_ranks
def test_uninstall_undoes_everything(mesh):
    def hooks():
        dispatcher = DTensor._op_dispatcher
        keys = dispatcher.sharding_propagator.op_to_schema_info
        handlers = dispatcher._custom_op_handlers
        return set(vars(dispatcher)), dict(vars(DTensor)), copy.copy(handlers), copy.copy(keys)

    def look_up():
        return F.embedding(place(torch.arange(4), mesh, R), place(torch.randn(6, 4), mesh, S0))

    (own,), before = look_up().placements, hooks()
    assert type(own) is not Partial
    install()
    install()
    assert look_up().placements == (P,)
    uninstall()
    uninstall()
    assert hooks() == before
    assert type(look_up().placements[0]) is type(own)
    assert not decisions()["engine"]
