"""Conv, ConvTranspose, ConvInteger and QLinearConv, as operators of ONNX's reference evaluator."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx.reference.op_run import OpRun

from convsel.errors import ArgumentError
from convsel.frontends.onnx.host.convolution import convolve
from convsel.frontends.onnx.model.attributes import problem_of
from convsel.problem.data_types import DataType
from convsel.problem.describe import argument_errors, data_type_of
from convsel.problem.infos import QuantizationInfo

Array = NDArray[Any]


class Conv(OpRun):  # type: ignore[misc]
    """A convolution in 1 to 3 dimensions, in any floating-point type."""

    def _run(self, x: Array, w: Array, b: Array | None = None, **attributes: Any) -> tuple[Array]:
        problem = problem_of(x.shape, w.shape, attributes, data_type=data_type_of("X", x.dtype))
        return (convolve(problem, x, w, b),)


class ConvTranspose(OpRun):  # type: ignore[misc]
    """A transposed convolution, which also takes `output_padding` and `output_shape`."""

    def _run(self, x: Array, w: Array, b: Array | None = None, **attributes: Any) -> tuple[Array]:
        data_type = data_type_of("X", x.dtype)
        problem = problem_of(x.shape, w.shape, attributes, transposed=True, data_type=data_type)
        return (convolve(problem, x, w, b),)


class ConvInteger(OpRun):  # type: ignore[misc]
    """A convolution of 8-bit data to its exact int32 sums."""

    def _run(
        self,
        x: Array,
        w: Array,
        x_zero_point: Array | None = None,
        w_zero_point: Array | None = None,
        **attributes: Any,
    ) -> tuple[Array]:
        return (_integer_sums(x, w, None, x_zero_point, w_zero_point, attributes),)


class QLinearConv(OpRun):  # type: ignore[misc]
    """A convolution of 8-bit data to 8-bit data.

    ONNX rounds once, with ties to even, and ACL twice. So NumPy rescales the exact sums.
    """

    def _run(
        self,
        x: Array,
        x_scale: Array,
        x_zero_point: Array,
        w: Array,
        w_scale: Array,
        w_zero_point: Array,
        y_scale: Array,
        y_zero_point: Array,
        b: Array | None = None,
        **attributes: Any,
    ) -> tuple[Array]:
        if np.size(w_scale) not in (1, len(w)):
            raise ArgumentError(f"w_scale has {np.size(w_scale)} values for {len(w)} filters")
        sums = _integer_sums(x, w, b, x_zero_point, w_zero_point, attributes)
        factor = np.reshape(x_scale * w_scale / y_scale, (-1,) + (1,) * (x.ndim - 2))
        limits = np.iinfo(y_zero_point.dtype)
        stored = np.clip(np.rint(sums * factor + y_zero_point), limits.min, limits.max)
        return (stored.astype(y_zero_point.dtype),)


OPS = [Conv, ConvInteger, QLinearConv, ConvTranspose]


def _integer_sums(
    x: Array,
    w: Array,
    b: Array | None,
    x_zero_point: Array | None,
    w_zero_point: Array | None,
    attributes: dict[str, Any],
) -> Array:
    with argument_errors():
        src, weights = (
            QuantizationInfo(1.0, 0 if point is None else tuple(np.ravel(point).tolist()))
            for point in (x_zero_point, w_zero_point)
        )
    problem = problem_of(
        x.shape,
        w.shape,
        attributes,
        data_type=data_type_of("x", x.dtype),
        weights_type=data_type_of("w", w.dtype),
        dst_type=DataType.S32,
        src_quantization=src,
        weights_quantization=weights,
    )
    return convolve(problem, x, w, b)
