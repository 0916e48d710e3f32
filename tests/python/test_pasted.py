"""What the frameworks print gives the answer of our own notation, wherever it is pasted."""

import json
import subprocess
import sys

import pytest
from test_schemas import kind_of, validator

import shardwise

MESH = {"shape": [2, 4], "names": ["dp", "tp"]}
DEVICE_MESH = "DeviceMesh((dp=2, tp=4), 'cuda', stride=(4, 1))"

# PyTorch's own reprs, each beside what it holds. The group is a fake one, in a process of its own.
PRINTER = """
import json, os, torch, torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import Partial, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.distributed.fake_pg import FakeStore

dist.init_process_group("fake", rank=0, world_size=8, store=FakeStore())
cube = init_device_mesh("cpu", (2, 2, 2), mesh_dim_names=("a", "b", "c"))
flat = init_device_mesh("cpu", (2, 4))
meshes = [cube, cube["a"], cube["a", "c"], cube["a", "b"]._flatten(), flat]
meshes.append(init_device_mesh("cpu", (1, 8, 1)))
described = lambda mesh: [repr(mesh), mesh.mesh.flatten().tolist()]
printed = {"meshes": [described(mesh) for mesh in meshes], "specs": []}
os.environ["TORCH_DISTRIBUTED_DEBUG"] = "DETAIL"
meshes += [cube["a", "c"]._flatten(), DeviceMesh("cpu", [[6, 2], [0, 4]])]
printed["meshes"] += [described(mesh) for mesh in meshes]
layouts = [(Shard(0), Partial()), (Replicate(), Partial("max")), (Shard(1), Shard(1))]
layouts += [(_StridedShard(0, split_factor=4), Shard(0)), (Replicate(), Replicate())]
for index, dtype in enumerate(torch._C._get_all_dtypes()):
    placements = layouts[index % len(layouts)]
    spec = DTensorSpec(flat, placements, TensorMeta(torch.Size([16, 8]), (8, 1), dtype))
    keys = {"shape": [16, 8], "dtype": str(dtype), "placements": repr(placements)}
    printed["specs"].append([str(spec), keys])
print(json.dumps(printed))
"""


@pytest.fixture(scope="module")
def printed():
    return json.loads(subprocess.check_output([sys.executable, "-c", PRINTER]))


def neg(tensor, mesh=MESH, **keys):
    return {"op": "neg", "mesh": mesh, "args": [tensor], **keys}


def placed(*placements, **keys):
    return {"shape": [16, 8], "placements": placements, **keys}


def jax(spec, **keys):
    return {"shape": [16, 8], "partition_spec": spec, **keys}


def move(tensor, to=("R", "R"), mesh=MESH):
    return {"mesh": mesh, "tensor": tensor, "to": to}


def graph(tensor, wanted, mesh=MESH):
    return {
        "mesh": mesh,
        "inputs": [{"name": "x", **tensor}],
        "nodes": [{"op": "neg", "args": [{"ref": "x"}], "outputs": [{"name": "y"}]}],
        "outputs": [{"ref": "y", "placements": wanted}],
    }


def ask(run, description):
    command = {"description": "solve", "reshard": "reshard", "graph": "plan"}[kind_of(description)]
    answer = run(command, "--json", "-", stdin=description).answer
    return {key: value for key, value in answer.items() if key != "search"}


def test_the_ranks_of_a_printed_mesh_are_pytorchs(printed):
    for text, ranks in printed["meshes"]:
        coordinates = [
            shardwise.solve(neg({"shape": []}, text), rank=rank)["local"]["coordinate"]
            for rank in range(8)
        ]
        inside = [rank for rank in range(8) if coordinates[rank] is not None]
        assert sorted(inside, key=coordinates.__getitem__) == ranks, text


def test_a_printed_spec_is_the_tensor_that_pytorch_printed(run, printed):
    texts, tensors = zip(*printed["specs"], strict=True)
    pasted, plain = (
        run("reshard", "--json", "-", stdin=[move(each, mesh=[2, 4]) for each in given]).answers
        for given in (texts, tensors)
    )
    known = [index for index, answer in enumerate(plain) if "error" not in answer]
    assert len(known) == 20
    for index, text in enumerate(texts):
        if index in known:
            assert pasted[index] == plain[index], text
            call = shardwise.solve({"op": "clone", "mesh": [2, 4], "args": [text]})
            assert f"torch.{call['output_dtypes'][0]}" == tensors[index]["dtype"]
        else:
            assert "unknown dtype" in pasted[index]["error"]["message"]


SPLIT = placed("S(0)", "S(1)")
SAME = [
    *(
        (move({**SPLIT, "shape": shape}), move(SPLIT))
        for shape in ["torch.Size([16, 8])", "(16, 8)", " [16,8,] "]
    ),
    (neg({"shape": "torch.Size([])"}), neg({"shape": []})),
    (
        {"op": "view", "mesh": MESH, "args": [SPLIT, "torch.Size([4, 4, 8])"]},
        {"op": "view", "mesh": MESH, "args": [SPLIT, [4, 4, 8]]},
    ),
    *(
        (move(SPLIT, mesh=mesh), move(SPLIT, mesh=[2, 4]))
        for mesh in ["(2, 4)", "2x4", "torch.Size([2, 4])", {"shape": "(2, 4)"}]
    ),
    *(
        (move(jax(["dp", "tp"]), mesh=mesh), move(SPLIT))
        for mesh in [
            DEVICE_MESH,
            "dp=2,tp=4",
            "DeviceMesh((dp=2, tp=4), device: 'cuda', stride: (4, 1))",
            "DeviceMesh('cuda', [[0, 1, 2, 3], [4, 5, 6, 7]], mesh_dim_names=('dp', 'tp'))",
            "Mesh('dp': 2, 'tp': 4, axis_types=(Auto, Auto))",
            "Mesh(axis_sizes=(2, 4), axis_names=('dp', 'tp'), axis_types=(Auto, Auto))",
            "{'dp': 2, 'tp': 4}",
        ]
    ),
    (move("Spec(f32[16, 8](S(0)P(sum)))"), move(placed("S(0)", "P(sum)"))),
    (move("Spec(f32[16, 8](S(0)[1]S(0)[0]))"), move(placed("S(0)[1]", "S(0)[0]"))),
    (move("Spec(f32[16, 8](PS(1)))"), move(placed("P(sum)", "S(1)"))),
    (
        {"op": "cat", "mesh": MESH, "args": [["Spec(f32[16, 8](S(0)S(1)))"] * 2]},
        {"op": "cat", "mesh": MESH, "args": [[SPLIT] * 2]},
    ),
    *(
        pair
        for text, plain in [
            ("PartitionSpec('dp', None)", ["S(0)", "R"]),
            ("P(None, 'tp')", ["R", "S(1)"]),
            ("P('tp',)", ["R", "S(0)"]),
            ("PartitionSpec()", ["R", "R"]),
            ("jax.sharding.PartitionSpec(('tp', 'dp'),)", ["S(0)[1]", "S(0)[0]"]),
            ("P('dp', unreduced={'tp'})", ["S(0)", "P(sum)"]),
            ("P(unreduced={'tp'}, unreduced_kind=max)", ["R", "P(max)"]),
            ("P(unreduced={'dp'}, reduced={'tp'})", ["P(sum)", "R"]),
            (
                "NamedSharding(mesh=Mesh('dp': 2, 'tp': 4), spec=P('tp',), memory_kind=device)",
                ["R", "S(0)"],
            ),
        ]
        for pair in [
            (move(jax(text), ["S(1)", "S(0)"]), move(placed(*plain), ["S(1)", "S(0)"])),
            (move({**SPLIT, "placements": text}), move(placed(*plain))),
            (move(SPLIT, text), move(SPLIT, plain)),
            (neg(SPLIT, to=text), neg(SPLIT, to=plain)),
        ]
    ),
    (move(SPLIT, "Spec(f32[16, 8](RS(0)))"), move(SPLIT, ["R", "S(0)"])),
    (move(SPLIT, ["_StridedShard(dim=0, sf=4)", "S(0)"]), move(SPLIT, ["S(0)[1]", "S(0)[0]"])),
    (move(jax("P()"), ["S(0)", "R"]), move(placed("R", "R"), ["S(0)", "R"])),
    (move(jax(["dp"], reduced=["tp"])), move(placed("S(0)", "R"))),
    (move(jax("P('dp')", unreduced="tp")), move(placed("S(0)", "P(sum)"))),
    *(
        (move({**SPLIT, "placements": text}, ["R"], [2]), move(placed("P(sum)"), ["R"], [2]))
        for text in ["P()", "P('sum')"]
    ),
    (
        graph(jax("P('dp')", shape="torch.Size([16, 8])", reduced="tp"), "P('tp')", DEVICE_MESH),
        graph(placed("S(0)", "R"), ["R", "S(0)"]),
    ),
    (neg({**SPLIT, "range": [0, 4], "value": 0}), neg(SPLIT)),
]


@pytest.mark.parametrize(("pasted", "plain"), SAME)
def test_a_pasted_description_gives_the_plain_answer(run, pasted, plain):
    expected = ask(run, plain)
    assert "error" not in expected
    assert ask(run, pasted) == expected
    validator(kind_of(pasted)).validate(json.loads(json.dumps(pasted)))


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (
            neg({"shape": "torch.Size([s0, 8])"}),
            "shape: expected an integer that fits 64 bits, found 's0'",
        ),
        (neg({"shape": "torch.Size([16, 8]"}), "expected ',' or ')', found the end"),
        (neg({"shape": "16"}), "expected sizes such as"),
        (neg({"shape": "(" * 100_000}), "limit of 16"),
        (neg({"shape": f"({'1,' * 2**20}1)"}), "limit of 1048576"),
        (neg({"shape": [4], "dtype": "np.u8"}), "NumPy"),
        (neg(SPLIT, "4"), "found the string '4'"),
        (neg(SPLIT, "DeviceMesh((a_c=8), 'cpu', stride=((8, 1),))"), "which ranks its axis has"),
        (neg(SPLIT, "DeviceMesh((2, 4), 'cpu', stride=(1, 1))"), "lists rank 1 twice"),
        (neg(SPLIT, "DeviceMesh((2, 4), 'cpu', stride=(4,))"), "a stride for each of 2 axes"),
        (neg(SPLIT, "DeviceMesh((2, 4), 'cpu', strides=(1, 2))"), "did you mean 'stride'"),
        (neg(SPLIT, "DeviceMesh('cpu', [[0, 1], [2]])"), "2 entries among the ranks"),
        (neg(SPLIT, "DeviceMesh((99999, 99999), 'cpu', stride=(1, 99999))"), "16777216 ranks"),
        (neg("Spec(f32[16, 8](S(0)))"), "args[0]: expected 2 placements"),
        (
            neg("Spec(unknown dtypeunknown shape(S(0)[0]S(0)[1]))"),
            "a dtype, a shape and placements",
        ),
        (neg("Spec(f32[16, 8](R_S(0, 3)))"), "3 equal groups"),
        (move(SPLIT, "Spec(bf16[16, 8](RR))"), "float32[16, 8], found one of bfloat16[16, 8]"),
        (move(SPLIT, "P()"), "JAX's replica is 'PartitionSpec()'"),
        (move(SPLIT, "P(0)"), "expected 2 placements"),
        (move(SPLIT, "P('pp')"), "the mesh has no axis 'pp'"),
        (move(SPLIT, "P(UNCONSTRAINED, None)"), "UNCONSTRAINED is no layout"),
        (move(SPLIT, "NamedSharding(mesh=Mesh('dp': 4, 'tp': 2), spec=P('dp',))"), "other axes"),
        (neg(jax(["dp"], reduced=["dp"])), "'dp' is 'reduced', which is a replica, and also S(0)"),
        (neg(jax([], unreduced=["dp"], reduced=["dp"])), "and also P(sum)"),
        (neg(jax([], reduce=["dp"])), "did you mean 'reduced'?"),
        (neg({**SPLIT, "reduced": ["dp"]}), "'reduced' goes with 'partition_spec'"),
        (neg({"shape": [2], "range": [0, 4], "value": [3, 4]}), "4 is outside the 'range'"),
        (neg({"shape": [2], "range": [0, 4], "value": "nan"}), "nan is outside the 'range'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused_with_its_cause(run, description, message):
    assert message in ask(run, description)["error"]["message"]


def test_a_repr_without_quotes_is_told_to_take_them(run):
    for mesh in "(2, 4)", DEVICE_MESH:
        assert "goes in double quotes" in run("solve", "-", stdin=f'{{"mesh": {mesh}}}').err


def test_a_value_inside_its_range_is_what_a_simulation_holds():
    held = set()
    tensor = {"shape": [2], "range": [0, 9], "value": [7, 7]}
    description = {"op": "f", "schema": "f(Tensor x) -> Tensor", "mesh": [2], "args": [tensor]}
    claim = {"strategy": {"inputs": [["R"]], "outputs": [["R"]]}, "outputs": [{"shape": [2]}]}
    shardwise.validate({**description, **claim}, kernel=lambda x: held.update(x.tolist()) or x)
    assert held == {7}


@pytest.mark.parametrize(
    ("command", "pasted", "plain"),
    [
        ("solve", ["neg", "Spec(u8[16, 8](S(0)P(sum)))"], ["neg", "uint8[16,8]@S(0),P"]),
        ("solve", ["clone", "b8[16,8]@P('dp', None)"], ["clone", "bool[16,8]@S(0),R"]),
        ("solve", ["neg", "f32[16,8]@P(None, dp)"], ["neg", "f32[16,8]@S(1),R"]),
        ("solve", ["neg", "f32[16,8]@_S(0, 4)S(0)"], ["neg", "f32[16,8]@S(0)[1],S(0)[0]"]),
        ("solve", ["view", "f32[16,8]", "torch.Size([8, 16])"], ["view", "f32[16,8]", "[8,16]"]),
        ("solve", ["view", "f32[16,8], size=(8, 16)"], ["view", "f32[16,8]", "[8,16]"]),
        (
            "solve",
            ["cat", "[Spec(f32[16](S(0)R)), f32[8]@PartitionSpec('tp',)], 0", "--to", "P('dp')"],
            ["cat", "[f32[16]@S(0),R, f32[8]@R,S(0)]", "--to", "S(0),R"],
        ),
        (
            "reshard",
            ["Spec(f32[16, 8](S(0)R))", "--to", "PartitionSpec(None, 'tp')"],
            ["f32[16,8]@S(0),R", "--to", "R,S(1)"],
        ),
        ("solve", ["neg", "f32[16,8]@P('sum'),R"], ["neg", "f32[16,8]@P,R"]),
        ("show", ["Spec(f32[16, 8](S(0)S(1)))"], ["f32[16,8]@S(0),S(1)"]),
    ],
)
def test_a_pasted_command_line_gives_the_plain_answer(run, command, pasted, plain):
    expected = run(command, "--mesh", "dp=2,tp=4", *plain)
    assert expected.status == 0
    assert run(command, "--mesh", DEVICE_MESH, *pasted) == expected


def test_the_strides_of_a_mesh_on_the_command_line_place_its_ranks(run):
    for mesh, coordinate in (
        ("(2, 4)", [0, 1]),
        ("DeviceMesh((2, 4), 'cpu', stride=(1, 2))", [1, 0]),
    ):
        answer = run("solve", "--json", "--rank", "1", "--mesh", mesh, "neg", "f32[4]").answer
        assert answer["local"]["coordinate"] == coordinate
