import warnings

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import convsel


@pytest.mark.slow
def test_onnxs_own_cases_pass(device):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    seen = set()
    for case in cases:
        kinds = {node.op_type for node in case.model.graph.node}
        if len(kinds) == 1 and kinds <= {"Conv", "ConvInteger", "QLinearConv", "ConvTranspose"}:
            seen |= kinds
            evaluator = ReferenceEvaluator(case.model, new_ops=convsel.onnx.OPS)
            assert type(evaluator.rt_nodes_[0]) in convsel.onnx.OPS
            for inputs, (expected,) in case.data_sets:
                (y,) = evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=True)))
                assert y.dtype == expected.dtype
                np.testing.assert_allclose(y, expected, case.rtol, case.atol, err_msg=case.name)
    assert len(seen) == 4


@pytest.mark.parametrize("auto_pad", ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "ConvInteger", "QLinearConv"])
def test_operators_agree_with_onnx_runtime(op, axes, auto_pad, monkeypatch):
    import onnxruntime

    monkeypatch.setenv("CONVSEL_DEVICE", "numpy")
    rng = np.random.default_rng(0)
    x, w = (
        rng.integers(0, 99, s[: 2 + axes], np.uint8) for s in ((2, 4, 9, 8, 7), (6, 2, 4, 3, 2))
    )
    scale, point = np.array(0.125, "f"), np.array(50, np.uint8)
    inputs = {
        "Conv": [x.astype("f"), w.astype("f"), np.arange(6, dtype="f")],
        "ConvTranspose": [x.astype("f"), w[:4].astype("f"), np.arange(4, dtype="f")],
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
        {"pads": [1, 0, 2, 3, 0, 1][: 2 * axes], "dilations": [2] * axes}
        if auto_pad == "NOTSET"
        else {}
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


@pytest.mark.parametrize(
    ("auto_pad", "expected"),
    [("SAME_UPPER", [1, 10, 102, 20, 203, 30]), ("SAME_LOWER", [10, 102, 20, 203, 30, 300])],
)
def test_same_padding_of_a_transposed_convolution(device, auto_pad, expected):
    node = helper.make_node("ConvTranspose", ["x", "w"], ["y"], strides=[2], auto_pad=auto_pad)
    x, w, y = map(helper.make_empty_tensor_value_info, "xwy")
    proto = helper.make_model(helper.make_graph([node], "test", [x, w], [y]))
    feeds = {"x": np.array([[[1, 2, 3]]], "f"), "w": np.array([[[1, 10, 100]]], "f")}
    (found,) = ReferenceEvaluator(proto, new_ops=convsel.onnx.OPS).run(None, feeds)
    np.testing.assert_allclose(found, [[expected]], atol=0.01)
