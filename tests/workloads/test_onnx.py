import subprocess
import sys
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import convsel
from convsel.workloads.onnx_models import Sizes, read_model

BUNDLED = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def model(nodes, shape, **weights):
    tensors = [numpy_helper.from_array(np.ones(s, "f"), name) for name, s in weights.items()]
    x, y = (
        helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s)
        for n, s in (("x", shape), ("y", None))
    )
    return helper.make_model(helper.make_graph(nodes, "test", [x], [y], tensors))


def read(tmp_path, proto, **sizes):
    onnx.save(proto, tmp_path / "model.onnx")
    return read_model(tmp_path / "model.onnx", Sizes(**sizes))


@pytest.mark.slow
def test_onnxs_own_cases_pass(device):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    seen = set()
    for case in cases:
        kinds = {node.op_type for node in case.model.graph.node}
        if len(kinds) == 1 and kinds <= {"Conv", "ConvInteger", "QLinearConv"}:
            seen |= kinds
            evaluator = ReferenceEvaluator(case.model, new_ops=convsel.onnx.OPS)
            assert type(evaluator.rt_nodes_[0]) in convsel.onnx.OPS
            for inputs, (expected,) in case.data_sets:
                (y,) = evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=True)))
                assert y.dtype == expected.dtype
                np.testing.assert_allclose(y, expected, case.rtol, case.atol, err_msg=case.name)
    assert len(seen) == 3


@pytest.mark.parametrize("auto_pad", ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("op", ["Conv", "ConvInteger", "QLinearConv"])
def test_operators_agree_with_onnx_runtime(op, axes, auto_pad, monkeypatch):
    import onnxruntime

    monkeypatch.setenv("CONVSEL_DEVICE", "numpy")
    rng = np.random.default_rng(0)
    x, w = (rng.integers(0, 99, s[: 2 + axes], np.uint8) for s in ((2, 4, 9, 8), (6, 2, 4, 3)))
    scale, point = np.array(0.125, "f"), np.array(50, np.uint8)
    inputs = {
        "Conv": [x.astype("f"), w.astype("f"), np.arange(6, dtype="f")],
        "ConvInteger": [x, w, point, point],
        "QLinearConv": [
            x,
            scale,
            point,
            w,
            np.arange(1, 7, dtype="f") / 64,
            np.full(6, point),
            np.array(2, "f"),
            point,
            np.arange(6, dtype="i"),
        ],
    }[op]
    feeds = {f"in{i}": each for i, each in enumerate(inputs)}
    pads = (
        {"pads": [1, 0, 2, 3][: 2 * axes], "dilations": [2] * axes} if auto_pad == "NOTSET" else {}
    )
    node = helper.make_node(
        op, list(feeds), ["y"], group=2, strides=[2] * axes, auto_pad=auto_pad, **pads
    )
    described = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
        for n, v in feeds.items()
    ]
    graph = helper.make_graph([node], "test", described, [helper.make_empty_tensor_value_info("y")])
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    (expected,) = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)
    (y,) = ReferenceEvaluator(proto, new_ops=convsel.onnx.OPS).run(None, feeds)
    np.testing.assert_array_equal(y, expected, strict=True)


def test_the_bundled_networks_read_whole():
    assert len(BUNDLED) == 9
    for path in BUNDLED:
        found = read_model(path, Sizes())
        nodes = [node for node in onnx.load(path).graph.node if node.op_type == "Conv"]
        assert (len(found.layers), found.skipped) == (len(nodes), [])


def test_explaining_spares_the_slow_import_and_does_not_spoil_it():
    script = (
        "import pathlib, sys; from convsel.workloads.onnx_models import Sizes, read_model\n"
        "assert read_model(pathlib.Path(sys.argv[1]), Sizes()).layers\n"
        "assert 'onnx.helper' not in sys.modules\n"
        "import onnx.reference; onnx.checker.check_model(onnx.load(sys.argv[1]))\n"
        "print(len(onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1])).graph.value_info))"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script, BUNDLED[0]])) > 0


def test_a_function_is_inlined(tmp_path):
    body = [helper.make_node("Conv", ["a", "b"], ["c"], strides=[2, 1], auto_pad="SAME_UPPER")]
    proto = model(
        [helper.make_node("Block", ["x", "w"], ["y"], domain="own")], [1, 3, 8, 8], w=(4, 3, 3, 3)
    )
    proto.functions.append(
        helper.make_function("own", "Block", "ab", "c", body, proto.opset_import)
    )
    proto.opset_import.append(helper.make_opsetid("own", 1))
    assert read(tmp_path, proto).layers[0].problem.dst_shape == (1, 4, 4, 8)


def test_symbolic_sizes_come_from_the_user(tmp_path):
    proto = model(
        [helper.make_node("Conv", ["x", "w"], ["y"])], ["N", 3, "side", None], w=(4, 3, 3, 3)
    )
    with pytest.raises(convsel.ArgumentError, match="--dim N=N --dim side=N --shape x="):
        read(tmp_path, proto)
    with pytest.raises(convsel.ArgumentError, match="'M', but"):
        read(tmp_path, proto, dims={"M": 1})
    assert read(tmp_path, proto, shapes={"x": (2, 3, 8, 9)}).layers[0].problem.src_shape == (
        2,
        3,
        8,
        9,
    )
    proto.graph.input[0].type.tensor_type.shape.dim[3].dim_param = "side"
    assert read(tmp_path, proto, batch=5, dims={"side": 7}).layers[0].problem.src_shape == (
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
        helper.make_node("Mystery", ["x"], ["c"]),
        helper.make_node("Conv", ["c", "w"], ["d"], "after"),
        helper.make_node("If", ["flag"], ["y"], then_branch=branch, else_branch=branch),
    ]
    proto = model(nodes, [1, 3, 8, 8], w=(3, 3, 1, 1), volume=(1, 1, 4, 4, 4), w3=(1,) * 5, flag=())
    found = read(tmp_path, proto)
    assert [each.name for each in found.layers] == ["in a branch"] * 2
    causes = {"up": "transposed", "cube": "3-D", "after": "cannot be inferred"}
    assert [each.name for each in found.skipped if causes[each.name] in each.reason] == list(causes)


def test_weights_are_not_loaded_and_truncation_is_seen(tmp_path):
    proto = model([helper.make_node("Conv", ["x", "w"], ["y"])], [1, 512, 8, 8], w=(512, 512, 3, 3))
    onnx.save(proto, path := tmp_path / "model.onnx")
    read_model(BUNDLED[0], Sizes())
    tracemalloc.start()
    assert read_model(path, Sizes()).layers[0].problem.weights_shape == (512, 512, 3, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 20
    whole = path.read_bytes()
    for size in (0, 9, 5000, len(whole) // 2, len(whole) - 3):
        path.write_bytes(whole[:size])
        with pytest.raises(convsel.ArgumentError, match="truncated"):
            read_model(path, Sizes())
