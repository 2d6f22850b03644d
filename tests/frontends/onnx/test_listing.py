from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import convsel
from convsel.frontends.onnx.listing.workload import read_workload
from convsel.workloads.model_sizes import Sizes

pytestmark = pytest.mark.lowest_versions

BUNDLED = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def model(nodes, shape, **weights):
    tensors = [numpy_helper.from_array(np.ones(s, "f"), name) for name, s in weights.items()]
    x, y = (
        helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s)
        for n, s in (("x", shape), ("y", None))
    )
    graph = helper.make_graph(nodes, "test", [x], [y], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def constant(name, values):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(values)))


def listed(found):
    assert not found.skipped
    return [str(each.problem).partition(" layout")[0] for each in found.entries]


def read(tmp_path, proto, **sizes):
    onnx.save(proto, tmp_path / "model.onnx")
    return read_workload(tmp_path / "model.onnx", Sizes(**sizes))


def test_the_bundled_networks_read_whole():
    assert len(BUNDLED) == 9
    for path in BUNDLED:
        found = read_workload(path, Sizes())
        nodes = [node for node in onnx.load(path).graph.node if node.op_type == "Conv"]
        assert (len(found.entries), found.skipped) == (len(nodes), [])


@pytest.mark.parametrize("version", [13, 17])
def test_a_function_is_inlined(tmp_path, version):
    body = [helper.make_node("Conv", ["a", "b"], ["c"], strides=[2, 1], auto_pad="SAME_UPPER")]
    proto = model(
        [helper.make_node("Block", ["x", "w"], ["y"], domain="own")], [1, 3, 8, 8], w=(4, 3, 3, 3)
    )
    proto.functions.append(
        helper.make_function("own", "Block", "ab", "c", body, [helper.make_opsetid("", version)])
    )
    proto.opset_import.append(helper.make_opsetid("own", 1))
    assert read(tmp_path, proto).entries[0].problem.dst_shape == (1, 4, 4, 8)


def test_symbolic_sizes_come_from_the_user(tmp_path):
    proto = model(
        [helper.make_node("Conv", ["x", "w"], ["y"])], ["N", 3, "side", None], w=(4, 3, 3, 3)
    )
    with pytest.raises(convsel.ArgumentError, match="--dim N=N --dim side=N --shape x="):
        read(tmp_path, proto)
    with pytest.raises(convsel.ArgumentError, match="'M', but"):
        read(tmp_path, proto, dims={"M": 1})
    assert read(tmp_path, proto, shapes={"x": (2, 3, 8, 9)}).entries[0].problem.src_shape == (
        2,
        3,
        8,
        9,
    )
    proto.graph.input[0].type.tensor_type.shape.dim[3].dim_param = "side"
    assert read(tmp_path, proto, batch=5, dims={"side": 7}).entries[0].problem.src_shape == (
        5,
        3,
        7,
        7,
    )


def test_nothing_is_dropped(tmp_path):
    inner = helper.make_node("Conv", ["x", "w"], ["z"], "in a branch")
    branch = helper.make_graph([inner], "branch", [], [helper.make_empty_tensor_value_info("z")])
    nodes = [
        helper.make_node("ConvTranspose", ["x", "w"], ["a"], "up"),
        helper.make_node("Conv", ["volume", "w3"], ["b"], "cube"),
        helper.make_node("Conv", ["w4", "w4"], ["e"], "tesseract"),
        helper.make_node("Mystery", ["x"], ["c"]),
        helper.make_node("Conv", ["c", "w"], ["d"], "after"),
        helper.make_node("If", ["flag"], ["y"], then_branch=branch, else_branch=branch),
    ]
    proto = model(
        nodes,
        [1, 3, 8, 8],
        w=(3, 3, 1, 1),
        volume=(1, 1, 4, 4, 4),
        w3=(1,) * 5,
        w4=(1,) * 6,
        flag=(),
    )
    found = read(tmp_path, proto)
    assert [each.name for each in found.entries] == ["up", "cube", *["in a branch"] * 2]
    causes = {"tesseract": "4-D", "after": "cannot be inferred"}
    assert [each.name for each in found.skipped if causes[each.name] in each.reason] == list(causes)
    assert [each.unread for each in found.skipped] == [False, True]
    assert "Mystery" in found.skipped[-1].reason


@pytest.mark.parametrize(
    ("attributes", "words", "size"),
    [
        ({"pads": [1, 1], "output_padding": [1]}, "pad=0,0,1,1 output_pad=0x1", 10),
        ({"auto_pad": "SAME_UPPER"}, "pad=0,0,0,1", 10),
        ({"auto_pad": "SAME_LOWER"}, "pad=0,0,1,0", 10),
        ({"output_shape": [12]}, "output_pad=0x1", 12),
    ],
)
def test_a_transposed_convolution_is_read_and_so_is_the_next(tmp_path, attributes, words, size):
    nodes = [
        helper.make_node("ConvTranspose", ["x", "w"], ["a"], strides=[2], group=2, **attributes),
        helper.make_node("Conv", ["a", "v"], ["y"]),
    ]
    up, after = read(tmp_path, model(nodes, [1, 4, 5], w=(4, 3, 3), v=(1, 6, 1))).entries
    ours = f"src=1x4x1x5 filters=6x1x3 stride=1x2 groups=2 transposed {words}"
    assert up.problem == convsel.ConvProblem.parse(ours) and after.problem.width == size


def test_truncation_is_seen(tmp_path):
    proto = model([helper.make_node("Conv", ["x", "w"], ["y"])], [1, 64, 8, 8], w=(64, 64, 3, 3))
    onnx.save(proto, path := tmp_path / "model.onnx")
    whole = path.read_bytes()
    for size in (0, 9, 5000, len(whole) // 2, len(whole) - 3):
        path.write_bytes(whole[:size])
        with pytest.raises(convsel.ArgumentError, match="truncated"):
            read_workload(path, Sizes())


def computed_pads():
    return [
        helper.make_node("Shape", ["x"], ["shape"]),
        constant("divisor", [1, 1, 7, 3]),
        helper.make_node("Mod", ["shape", "divisor"], ["after"]),
        constant("before", [0, 0, 0, 0]),
        helper.make_node("Concat", ["before", "after"], ["pads"], axis=0),
        helper.make_node("Pad", ["x", "pads"], ["padded"]),
        helper.make_node("Conv", ["padded", "w"], ["y"]),
    ]


def test_shapes_that_the_graph_computes_are_followed(tmp_path):
    proto = model(computed_pads(), [1, 4, 8, 8], w=(6, 4, 3, 3))
    assert listed(read(tmp_path, proto)) == ["src=1x4x9x10 filters=6x3x3"]


def test_weights_in_another_file_need_not_be_present(tmp_path):
    proto, path = model(computed_pads(), [1, 4, 8, 8], w=(60, 4, 3, 3)), tmp_path / "model.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="weights")
    assert len(listed(read_workload(path, Sizes(samples={"": np.ones((1, 4, 8, 8))})))) == 1
    (tmp_path / "weights").unlink()
    assert listed(read_workload(path, Sizes())) == ["src=1x4x9x10 filters=60x3x3"]


def test_a_damaged_model_never_gives_a_traceback(tmp_path):
    whole = model(computed_pads(), [1, 1, 8, 8], w=(1, 1, 1, 1)).SerializeToString()
    outcomes, path = set(), tmp_path / "model.onnx"
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        try:
            outcomes.add(len(read_workload(path, Sizes()).entries))
        except convsel.ArgumentError:
            outcomes.add("refused")
    assert outcomes == {0, 1, "refused"}


def test_a_sample_gives_the_sizes_that_depend_on_data(tmp_path, cli):
    nodes = [
        helper.make_node("ReduceMax", ["x"], ["largest"], keepdims=0),
        helper.make_node("Cast", ["largest"], ["times"], to=onnx.TensorProto.INT64),
        constant("ones", [0, 0, 1]),
        helper.make_node("Mul", ["ones", "times"], ["some"]),
        constant("one", 1),
        helper.make_node("Max", ["some", "one"], ["repeats"]),
        helper.make_node("Tile", ["x", "repeats"], ["long"]),
        helper.make_node("Conv", ["long", "w"], ["y"]),
    ]
    onnx.save(model(nodes, [1, 2, 5], w=(3, 2, 4)), path := tmp_path / "model.onnx")
    status, _, errors = cli("explain", path, "--target", "cpu")
    assert status == 2 and "Tile" in errors and "--sample" in errors
    np.save(tmp_path / "x.npy", x := np.full((1, 2, 5), 7.0))
    np.savez(tmp_path / "all.npz", x=x)
    for sample in (f"x={tmp_path}/x.npy", tmp_path / "x.npy", tmp_path / "all.npz"):
        status, out, _ = cli("explain", path, "--target", "cpu", "--sample", sample)
        assert status == 0 and "src=1x2x1x35 filters=3x1x4" in out
    for samples, cause in (({"z": x}, "--sample x="), ({"x": x[:, :1]}, "does not run")):
        with pytest.raises(convsel.ArgumentError, match=cause):
            read_workload(path, Sizes(samples=samples))


@pytest.mark.parametrize("pad", [0, 1])
def test_a_loop_is_read_if_its_shapes_hold_or_a_sample_shows_them(tmp_path, pad):
    flag, kind = onnx.TensorProto.BOOL, onnx.TensorProto.FLOAT
    inputs = [("i", onnx.TensorProto.INT64, ()), ("go", flag, ()), ("a", kind, None)]
    body = helper.make_graph(
        [
            helper.make_node("Conv", ["a", "w"], ["b"], pads=[pad] * 4),
            helper.make_node("Identity", ["go"], ["on"]),
        ],
        "body",
        [helper.make_tensor_value_info(*each) for each in inputs],
        [helper.make_tensor_value_info(*each) for each in (("on", flag, ()), ("b", kind, None))],
    )
    nodes = [constant("n", 2), helper.make_node("Loop", ["n", "", "x"], ["y"], body=body)]
    proto = model(nodes, [1, 2, 8, 8], w=(2, 2, 3, 3))
    found = read(tmp_path, proto)
    assert (len(found.entries), len(found.skipped)) == (pad, 1 - pad)
    found = read(tmp_path, proto, samples={"x": np.ones((1, 2, 8, 8))})
    sizes = [(each.problem.height, each.count) for each in found.entries]
    assert sizes == ([(8, 2)] if pad else [(8, 1), (6, 1)])


def test_a_scan_convolves_one_slice(tmp_path):
    a, b = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in "ab")
    body = helper.make_graph([helper.make_node("Conv", ["a", "w"], ["b"])], "body", [a], [b])
    nodes = [helper.make_node("Scan", ["x"], ["y"], body=body, num_scan_inputs=1)]
    proto = model(nodes, [5, 1, 4, 8, 8], w=(6, 4, 3, 3))
    assert listed(read(tmp_path, proto)) == ["src=1x4x8x8 filters=6x3x3"]


@pytest.mark.parametrize("level", [None, "EXTENDED", "ALL"])
@pytest.mark.parametrize("form", [None, "QDQ", "QOperator", "dynamic"])
def test_models_as_onnx_runtime_saves_them(tmp_path, form, level):
    import onnxruntime
    from onnxruntime import quantization

    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Sigmoid", ["b"], ["c"]),
        helper.make_node("Add", ["b", "c"], ["d"]),
        helper.make_node("AveragePool", ["d"], ["e"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Conv", ["e", "v"], ["y"]),
    ]
    proto = model(nodes, [1, 4, 8, 10], w=(16, 4, 3, 3), v=(32, 16, 1, 2))
    onnx.save(proto, path := tmp_path / "model.onnx")
    batches = iter([{"x": np.ones((1, 4, 8, 10), "f")}])
    if form == "dynamic":
        quantization.quantize_dynamic(path, path, weight_type=quantization.QuantType.QUInt8)
    elif form:
        reader = SimpleNamespace(get_next=lambda: next(batches, None))
        settings = quantization.QuantFormat[form]
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(path, path, reader, settings, activation_type=unsigned)
    if level:
        options = onnxruntime.SessionOptions()
        levels = onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = getattr(levels, f"ORT_ENABLE_{level}")
        options.optimized_model_filepath = str(path)
        onnxruntime.InferenceSession(path.read_bytes(), options)
    found = read_workload(path, Sizes())
    shapes = [text.split(" ")[:2] for text in listed(found)]
    assert shapes == [["src=1x4x8x10", "filters=16x3x3"], ["src=1x16x3x4", "filters=32x1x2"]]
    expected = {None: ("F32", "F32"), "dynamic": ("QASYMM8", "S32")}.get(form, ("QASYMM8",) * 2)
    assert {(each.problem.data_type, each.problem.dst_type) for each in found.entries} == {expected}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_pytorchs_export_of_a_pad(tmp_path):
    import torch

    layers = torch.nn.Sequential(torch.nn.ZeroPad2d((0, 1, 0, 1)), torch.nn.Conv2d(4, 6, 3))
    torch.onnx.export(layers, (torch.ones(1, 4, 8, 8),), path := tmp_path / "m.onnx", dynamo=False)
    assert listed(read_workload(path, Sizes())) == ["src=1x4x9x9 filters=6x3x3"]
