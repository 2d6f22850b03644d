"""ONNX Runtime as a peer: Conv, QLinearConv or ConvInteger, by the problem's types."""

from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from convsel import ConvProblem, DataType, QuantizationInfo


def session_for(p: ConvProblem, w: NDArray[Any], b: NDArray[Any], threads: int = 0) -> Any:
    """A session from input "x" to output "y" for an NCHW problem. ConvInteger takes no bias."""

    def scale_and_offset(info: QuantizationInfo | None, dtype: Any) -> list[NDArray[Any]]:
        assert info is not None
        scale = np.array(info.scale, np.float32)
        return [scale, np.broadcast_to(info.offset, scale.shape).astype(dtype)]

    if not p.data_type.is_quantized:
        operator, constants = "Conv", [w, b]
    else:
        src = scale_and_offset(p.src_quantization, p.data_type.dtype)
        weights = scale_and_offset(p.weights_quantization, w.dtype)
        if p.dst_type is DataType.S32:
            operator, constants = "ConvInteger", [w, src[1], weights[1]]
        else:
            dst = scale_and_offset(p.dst_quantization, p.dst_type.dtype)
            operator, constants = "QLinearConv", [*src, w, *weights, *dst, b]
    initializers = [numpy_helper.from_array(value, f"c{i}") for i, value in enumerate(constants)]
    node = helper.make_node(
        operator,
        ["x", *(each.name for each in initializers)],
        ["y"],
        strides=(p.stride_h, p.stride_w),
        pads=(p.pad_top, p.pad_left, p.pad_bottom, p.pad_right),
        dilations=(p.dilation_h, p.dilation_w),
        group=p.groups,
    )
    x, y = (
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(kind.dtype), shape)
        for name, kind, shape in (("x", p.data_type, p.src_shape), ("y", p.dst_type, p.dst_shape))
    )
    model = helper.make_model(
        helper.make_graph([node], "conv", [x], [y], initializers),
        opset_imports=[helper.make_opsetid("", 13)],
        ir_version=8,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
