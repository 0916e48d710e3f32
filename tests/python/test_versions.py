"""Which versions of PyTorch are admitted, and what the plug-in makes alike on all of them."""

import ast
import importlib
import re
import warnings

import pytest
import torch
from conftest import ROOT
from plugin_models import S0, S1, P, R, assert_engine_decided, assert_equal, place
from plugin_ranks import on_ranks
from torch.distributed.tensor import DTensor, Partial, distribute_tensor
from torch.distributed.tensor.experimental import register_sharding
from torch.distributed.tensor.placement_types import _StridedShard

from shardwise.torch import _hooks, decisions, install
from shardwise.torch._hooks import support

one_axis = pytest.mark.parametrize("mesh", [(2,)], ids=str)
two_axes = pytest.mark.parametrize("mesh", [(2, 2)], ids=str)


def import_under(version, monkeypatch):
    """The warnings of the import."""
    monkeypatch.setattr(torch, "__version__", version)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        importlib.reload(_hooks)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("version", ["2.10.0", "2.12.1+cpu", "2.13.0+cu130", "2.14.2"])
def test_a_tested_torch_is_admitted_in_silence(version, monkeypatch):
    assert import_under(version, monkeypatch) == []


@pytest.mark.parametrize("version", ["2.11.0", "2.15.0+cpu", "2.14.0a0+git1f2e", "2.100.0", "?"])
def test_an_untested_torch_with_the_hooks_warns_once(version, monkeypatch):
    (warning,) = import_under(version, monkeypatch)
    assert f"untested with PyTorch {version}," in warning
    assert "tested with 2.10, 2.12, 2.13, 2.14" in warning


def test_a_torch_without_the_hooks_is_refused_with_their_names(monkeypatch):
    monkeypatch.delattr(DTensor._op_dispatcher, "_custom_op_handlers")
    monkeypatch.delattr(torch.distributed.distributed_c10d, "_process_group_name")
    monkeypatch.setattr(type(DTensor._op_dispatcher), "_unwrap_to_op_info_impl", lambda self: 0)
    expected = (
        r"PyTorch 9\.0\.0 lacks .*c10d\._process_group_name, .*\._custom_op_handlers, "
        r"a \S*_unwrap_to_op_info_impl of 4 arguments\. It is tested with 2\.10"
    )
    with pytest.raises(ImportError, match=expected):
        import_under("9.0.0", monkeypatch)


def test_a_torch_that_bypasses_a_hook_is_refused(monkeypatch):
    class Deaf(type(DTensor._op_dispatcher)):
        _custom_op_handlers = property(lambda self: {}, lambda self, _: None, lambda self: None)

    monkeypatch.setattr(DTensor._op_dispatcher, "__class__", Deaf)
    with pytest.raises(ImportError, match=r"9\.0\.0 does not dispatch through \S*_op_handlers\. "):
        import_under("9.0.0", monkeypatch)


def test_each_private_name_that_is_imported_is_looked_for():
    looked_for = [
        f"{owner.replace(':', '.')}.{hook.partition('/')[0]}."
        for owner, hooks in support.HOOKS.items()
        for hook in hooks.split()
    ]
    imported = {
        f"{node.module}.{alias.name}."
        for file in (ROOT / "python/shardwise/torch").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "torch"
        for alias in node.names
    }
    private = {name for name in imported if "._" in name}
    assert len(private) > 20
    assert {name for name in private if not any(h.startswith(name) for h in looked_for)} == set()


def test_the_environments_and_the_extra_have_the_tested_versions():
    specs = "".join(file.read_text() for file in (ROOT / "tools/env").glob("torch*.yml"))
    assert set(re.findall(r"pytorch-cpu=(\d+\.\d+)", specs)) == set(support.TESTED)
    assert set(re.findall(r"python=3\.(\d+)", specs)) == set(map(str, range(10, 15)))
    major, minor = support.TESTED[-1].split(".")
    extra = f'"torch>={support.TESTED[0]},<{major}.{int(minor) + 1}"'
    assert extra in (ROOT / "pyproject.toml").read_text()


@one_axis
@on_ranks
def test_a_new_op_on_lists_reaches_the_plugin(mesh):
    def pairs(xs, *, ys):
        return [x.cumsum(0) + y for x, y in zip(xs, ys, strict=True)]

    install()
    library = torch.library.Library("test_versions", "DEF")
    name = library.define("pairs(Tensor[] xs, *, Tensor[] ys) -> Tensor[]")
    library.impl(name, pairs, "CompositeExplicitAutograd")
    x, y = torch.randn(2, 5, 4)
    with pytest.warns(UserWarning, match="on whole tensors"):
        (result,) = torch.ops.test_versions.pairs([place(x, mesh, S0)], ys=[place(y, mesh, S1)])
    assert_equal(result, x.cumsum(0) + y)
    assert decisions()["fallback"] == {"test_versions.pairs.default": 1}


@one_axis
@on_ranks
def test_a_rule_for_pending_sums_is_not_given_another_reduction(mesh):
    library = torch.library.Library("test_versions_rule", "DEF")
    library.impl(
        library.define("twice(Tensor x) -> Tensor"), lambda x: 2 * x, "CompositeExplicitAutograd"
    )
    op = torch.ops.test_versions_rule.twice.default
    register_sharding(op)(lambda x: [([P], [P]), ([R], [R])])
    install()
    terms = torch.randn(2, 5)
    for kind, whole in ("avg", terms.mean(0)), ("max", terms.amax(0)):
        pending = DTensor.from_local(terms[mesh.get_local_rank()], mesh, [Partial(kind)])
        assert_equal(op(pending), 2 * whole)
    assert decisions()["dtensor"] == {str(op): 2}


@one_axis
@on_ranks
def test_a_number_is_added_to_a_pending_sum_once(mesh):
    install()
    x = torch.randn(6, 4)
    assert_equal(place(x, mesh, P) + 1j, x + 1j)
    shifted = torch.compile(lambda t: t + 3, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_equal(shifted(place(x, mesh, P)), x + 3)


@one_axis
@on_ranks
def test_gradients_that_autograd_makes_from_plain_tensors(mesh):
    def loss(x):
        chosen = x.topk(2, 0), x.sort(1), x.max(0), x.min(1), x.median(0), x.kthvalue(2, 1)
        results = [each.values for each in (*chosen, x.cummax(0), x.cummin(1))]
        results += [x.cumprod(0), x.trace(), x.index_put([x[:, 0].argsort()[:2]], x[3:].sin())]
        results += [x.select_scatter(x[0].cos(), 0, 3), x.slice_scatter(x[:2].cos(), 0, 1, 3)]
        return sum(each.square().sum() for each in [*results, x.diagonal_scatter(x[0].sin())])

    install()
    x = torch.randn(5, 4, requires_grad=True)
    split = place(x, mesh, S0)
    for tensor in split, x:
        loss(tensor).backward()
    assert_equal(split.grad, x.grad, atol=1e-4, rtol=1e-4)
    with pytest.raises(RuntimeError, match=r"mixed torch\.Tensor and DTensor"):
        split + x


@two_axes
@pytest.mark.parametrize("first", [P, S0], ids=str)
@on_ranks
def test_a_pending_gradient_passes_a_reshard_of_a_pending_sum(mesh, first):
    install()
    x, w = torch.randn(4, 6, requires_grad=True), torch.randn(6, 8)
    split = place(x, mesh, first, P)
    (split.redistribute(placements=[R, R]) @ place(w, mesh, S1)).square().sum().backward()
    (x @ w).square().sum().backward()
    assert_equal(split.grad, x.grad, atol=1e-4, rtol=1e-4)


@two_axes
@pytest.mark.parametrize("layout", [(R, S1), (S1, S0), (S0, S1)], ids=str)
@on_ranks
def test_a_strided_result_serves_as_any_other(mesh, layout):
    install()
    x = torch.randn(2, 6, 4, requires_grad=True)
    split = place(x, mesh, *layout)
    flat, whole = split.view(12, 4), x.view(12, 4)
    assert_equal(flat.view(2, 6, 4), x)
    assert_engine_decided("aten.view.default")
    assert flat.to_local().numel() == split.to_local().numel()
    # The engine takes no complex scalar, so these are for DTensor's rules.
    assert_equal(flat * 1j, whole * 1j)
    complex_flat, complex_whole = (t.detach().to(torch.complex64) for t in (flat, whole))
    padded = [torch.constant_pad_nd(t, (0, 0, 1, 2), 1j) for t in (complex_flat, complex_whole)]
    assert_equal(*padded)
    flat.to_local().square().sum().backward()
    assert_equal(split.grad, 2 * x)


@two_axes
@pytest.mark.parametrize("rows", [8, 6])
@on_ranks
def test_a_users_strided_shard_keeps_its_meaning(mesh, rows):
    install()
    x = torch.randn(rows, 3)
    for layout in [_StridedShard(0, split_factor=2), S0], [S1, _StridedShard(0, split_factor=2)]:
        split = distribute_tensor(x, mesh, layout, src_data_rank=None)
        assert_equal(split.cumsum(0), x.cumsum(0))
        moved = place(x, mesh, R).redistribute(placements=layout)
        assert torch.equal(moved.to_local(), split.to_local())
