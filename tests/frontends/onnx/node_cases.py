"""ONNX's own cases for single operators, run through a session."""

import warnings
from functools import cache

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from convsel.frontends.onnx.rules import RULES
from convsel.onnx import InferenceSession

DISPUTED = (
    # These take the output's length before it is rounded. ONNX Runtime and PyTorch do not.
    "test_resize_downsample_scales_linear_align_corners",
    "test_resize_downsample_scales_cubic_align_corners",
    # This counts what ceil_mode adds as padding. They do not.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
)
PLAIN_TYPES = ("float32", "float16", "uint8", "int8", "bool")


@cache
def cases():
    """By name, those of one operator that has kernels, on types that kernels take."""
    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases()
    return {
        case.name: case
        for case in found
        if [node.op_type in RULES for node in case.model.graph.node] == [True]
        and not any(word in case.name for word in (*DISPUTED, "expanded", "training"))
        and str(getattr(arrays(case, 0)[0], "dtype", None)) in PLAIN_TYPES
        and all(str(each.dtype) in (*PLAIN_TYPES, "int32", "int64") for each in arrays(case, 1))
    }


def arrays(case, side):
    own = case.data_sets[0][side]
    return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in own]


def check(case, device):
    """Compare with the case's outputs, and say why the node was on the host, if it was."""
    model = type(case.model)()
    model.CopyFrom(case.model)
    feed = dict(zip((each.name for each in model.graph.input), arrays(case, 0), strict=True))
    if any(word in model.graph.node[0].op_type for word in ("Gemm", "MatMul", "Conv", "Gather")):
        for name in list(feed)[1:]:
            model.graph.initializer.append(
                numpy_helper.from_array(np.asarray(feed.pop(name)), name)
            )
    session = InferenceSession(model, device)
    for got, expected in zip(session.run(None, feed), arrays(case, 1), strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), case.name
        halves = got.dtype == np.float16
        np.testing.assert_allclose(
            got.astype(float),
            expected.astype(float),
            rtol=2e-3 if halves else case.rtol,
            atol=1e-3 if halves else 1e-6,
            err_msg=case.name,
        )
    return next((each.detail for each in session.report.on_host), None)
