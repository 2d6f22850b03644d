"""Convolutions, and the matrix products that are 1x1 convolutions."""

from dataclasses import replace
from typing import Any

import numpy as np

from convsel.errors import ArgumentError
from convsel.frontends.onnx.model.attributes import description_of
from convsel.frontends.onnx.rules.arithmetic import fused_activation
from convsel.frontends.onnx.rules.builder import (
    Builder,
    NoKernel,
    Rule,
    float_type,
    require_elements,
)
from convsel.frontends.onnx.rules.quantization import dequantize, quantize
from convsel.graph.builder import FLOAT
from convsel.graph.operators.convolution import Convolution, replace_if_runnable
from convsel.graph.operators.integer_convolution import IntegerConvolution
from convsel.graph.operators.matmul import BATCH_AXES, MAX_DEPTH, MAX_PRODUCTS, MatMul
from convsel.graph.values import Quantized, Value, broadcast_shapes
from convsel.plan.symbolic import example, guarded, largest
from convsel.problem.axis import AXIS_FIELDS, Axis
from convsel.problem.data_types import DataType
from convsel.problem.describe import argument_errors, data_type_of
from convsel.problem.enums import Border
from convsel.problem.infos import QuantizationInfo
from convsel.problem.notations.description import Description
from convsel.problem.problem import ConvProblem


def _float_convolution(
    x: Value,
    w: Value,
    described: Description,
    matrix_axis: int | None,
    border: Border = Border.ZEROS,
) -> Convolution:
    """Return a floating-point convolution, which is not yet part of the graph."""
    data_type = data_type_of("x", float_type(x, w))
    require_elements(x, w)
    if len(described.axes) > len(AXIS_FIELDS):
        raise NoKernel(f"there is no kernel for {len(described.axes)} spatial axes")
    # Only the batch, the sizes and the padding may be symbolic.
    axes = tuple(Axis._make((a.size, *guarded(a[1:4]), *a[4:])) for a in described.axes)
    geometry = described.batch, axes
    with argument_errors():
        problem = ConvProblem(
            batch=example(described.batch),
            in_channels=int(described.in_channels),
            out_channels=int(described.out_channels),
            groups=described.groups,
            transposed=described.transposed,
            border=border,
            data_type=data_type,
            dynamic_weights=w.data is None,
            axes=example(axes),
        )
    if matrix_axis is None:
        sizes = (a.transposed_outputs if problem.transposed else a.outputs for a in axes)
        shape = (described.batch, problem.out_channels, *sizes)
    else:
        shape = (*x.shape[:matrix_axis], problem.out_channels, *x.shape[matrix_axis + 1 :])
    output = Value(shape, x.dtype)
    return Convolution(
        problem=problem, src=x, weights=w, matrix_axis=matrix_axis, geometry=geometry, output=output
    )


def _integer_convolution(
    conv: Convolution, x: Value, x_zero: Value, w: Quantized
) -> IntegerConvolution | None:
    """Return the convolution of the 8-bit operands to int32 sums, if the scales allow one."""
    # A transposed convolution's filters are the second axis, which repeats for each group.
    p = conv.problem
    ranks = (0,) if p.transposed and p.groups > 1 else (0, w.stored.rank - p.transposed)
    if w.scale.ndim not in ranks or w.zero.ndim not in ranks or w.stored.dtype == np.int32:
        return None
    is_computed = x_zero.data is None
    offset = np.iinfo(x.dtype).max if is_computed else np.asarray(x_zero.data).item()
    problem = replace_if_runnable(
        p,
        data_type=data_type_of("x", x.dtype),
        weights_type=data_type_of("w", w.stored.dtype),
        dst_type=DataType.S32,
        src_quantization=QuantizationInfo(1.0, offset),
        weights_quantization=QuantizationInfo(
            1.0, tuple(np.ravel(w.zero if w.zero.any() else 0).tolist())
        ),
    )
    if problem is None:
        return None
    return IntegerConvolution(
        problem=problem,
        src=x,
        src_zero=x_zero if is_computed else None,
        weights=w.stored,
        matrix_axis=conv.matrix_axis,
        geometry=conv.geometry,
        output=Value(conv.output.shape, np.dtype(np.int32)),
    )


def _add_convolution(b: Builder, conv: Convolution, bias: Value | None = None) -> Value:
    """Add a convolution and its bias to the graph.

    8-bit operands are multiplied as integers. The scales and the bias follow as elementwise
    operators, which fusion moves back into the convolution.
    """
    x, w, dtype = b.quantized.get(conv.src), conv.weights.data, conv.output.dtype
    if (
        x
        and isinstance(w, Quantized)
        and (exact := _integer_convolution(conv, x.stored, Value.constant(x.zero), w))
    ):
        sums = b.add(exact)
        scale = b.by_axis(Value.constant(x.scale.astype(FLOAT) * w.scale), sums, conv.channel_axis)
        y = b.map(("multiply", sums, scale), dtype)
    else:
        y = b.add(conv)
    return b.map(("add", y, b.by_axis(bias, y)), dtype) if bias else y


def _conv(b: Builder, x: Value, w: Value, bias: Value | None = None) -> Value:
    """A Pad node before the convolution becomes its padding, where it can."""
    described = description_of(x.shape, w.shape, b.node.attributes)
    x, axes, border = b.unpadded(x, described.axes)
    described = replace(described, axes=axes)
    return _add_convolution(b, _float_convolution(x, w, described, None, border), bias)


def _conv_transpose(b: Builder, x: Value, w: Value, bias: Value | None = None) -> Value:
    described = description_of(x.shape, w.shape, b.node.attributes, transposed=True)
    # A stated shape may ask for more than the windows reach, which shows as a negative pad.
    axes = []
    for axis in described.axes:
        extra = axis.output_pad - axis.pad_after
        axes.append(axis._replace(pad_after=max(-extra, 0), output_pad=max(extra, 0)))
        if axis.pad_before < 0 or extra >= max(axis.stride, axis.dilation):
            raise NoKernel("its output is far larger than its windows reach")
    described = replace(described, axes=tuple(axes))
    return _add_convolution(b, _float_convolution(x, w, described, None), bias)


def _matrix_product(b: Builder, x: Value, axis: int, matrix: Value, transposed: bool) -> Value:
    return _add_convolution(b, _as_convolution(x, axis, matrix, transposed))


def _as_convolution(x: Value, axis: int, matrix: Value, transposed: bool) -> Convolution:
    """Return the 1x1 convolution that multiplies x by a constant matrix along one axis.

    The filters are the matrix's rows, or its columns if it is `transposed`.
    """

    def filters(data: Any) -> Value:
        values = np.atleast_2d(data)
        return Value.constant((values.T if transposed else values)[..., None])

    if isinstance(quantized := matrix.data, Quantized):
        parameters = (
            np.reshape(each, (-1, 1) if each.ndim == 2 else -1)
            for each in (quantized.scale, quantized.zero)
        )
        spread = [np.asarray(filters(each).data) for each in parameters]
        scale, zero = (each.reshape(()) if each.size == 1 else each for each in spread)
        stored = filters(quantized.stored.data)
        w = Value(stored.shape, matrix.dtype, Quantized(stored, scale, zero))
        if any(each.ndim and each.shape[1] > 1 for each in (scale, zero)):
            w = Value.constant(np.asarray(w.data))
    else:
        w = filters(quantized)
    if w.shape[1] != x.shape[axis]:
        raise ArgumentError(f"{x.shape} and {matrix.shape} cannot be multiplied")
    pixels = Axis(x.size // largest(x.shape[axis], 1), 1)
    return _float_convolution(x, w, Description(1, w.shape[1], w.shape[0], 1, (pixels,)), axis)


def _matmul(b: Builder, x: Value, y: Value) -> Value:
    if y.data is not None and y.rank == 2:
        return _matrix_product(b, x, x.rank - 1, y, transposed=True)
    if x.data is not None and x.rank == 2 and y.rank > 1:
        return _matrix_product(b, y, y.rank - 2, x, transposed=False)
    return _batched_product(b, x, y)


def _batched_product(b: Builder, x: Value, y: Value) -> Value:
    """As in NumPy, a vector is a matrix of one row on the left, and of one column on the right."""
    dtype, rank = float_type(x, y), max(x.rank, y.rank, 2)
    require_elements(x, y)
    left, right = x.shape, y.shape if y.rank != 1 else (*y.shape, 1)
    if not (left and right) or left[-1] != right[-2]:
        raise ArgumentError(f"{x.shape} and {y.shape} cannot be multiplied")
    left, right = ((1,) * (rank - len(each)) + each for each in (left, right))
    batch = broadcast_shapes(left[:-2], right[:-2])
    output = Value((*batch, left[-2], right[-1]), dtype)
    if len(batch) > BATCH_AXES or left[-1] > MAX_DEPTH or output.size * left[-1] > MAX_PRODUCTS:
        raise NoKernel("it is too large for the kernel that multiplies two computed matrices")
    b.add(MatMul(left=b.reshape(x, left), right=b.reshape(y, right), output=output))
    return b.reshape(output, (*batch, *x.shape[-2:-1], *(y.shape[-1:] if y.rank > 1 else ())))


def _gemm(b: Builder, x: Value, w: Value, c: Value | None = None) -> Value:
    if w.data is None:
        raise NoKernel("its weights are computed")
    if w.rank != 2 or not x.rank:
        raise ArgumentError(f"{x.shape} and {w.shape} cannot be multiplied")
    if b.get("transA") and x.rank > 1:
        x = b.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))
    y = _matrix_product(b, x, x.rank - 1, w, not b.get("transB"))
    if (alpha := b.get("alpha", 1.0)) != 1:
        y = b.map(("multiply", y, alpha), y.dtype)
    if c is None or (beta := b.get("beta", 1.0)) == 0:
        return y
    return b.map(("add", y, c if beta == 1 else ("multiply", c, beta)), y.dtype)


def _fused_conv(
    b: Builder, x: Value, w: Value, bias: Value | None = None, z: Value | None = None
) -> Value:
    y = _conv(b, x, w, bias)
    y = b.map(("add", y, z), y.dtype) if z else y
    name = b.get("activation")
    return fused_activation(b, y, name, list(b.get("activation_params", ()))) if name else y


def _dequantized_bias(b: Builder, bias: Value, x_scale: Value, w_scale: Value) -> Value:
    if x_scale.data is None or w_scale.data is None:
        return b.map(("multiply", ("multiply", bias, x_scale), w_scale), FLOAT)
    scale = Value.constant(
        np.asarray(x_scale.data) * np.asarray(w_scale.data) * b.get("alpha", 1.0)
    )
    return dequantize(b, bias, scale, axis=-1)


def _qlinear_conv(b: Builder, *inputs: Value) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = inputs
    floats = dequantize(b, x, x_scale, x_zero), dequantize(b, w, w_scale, w_zero, axis=0)
    y = _conv(b, *floats, *(_dequantized_bias(b, each, x_scale, w_scale) for each in bias if each))
    return quantize(b, y, y_scale, y_zero)


def _qgemm(b: Builder, *inputs: Value) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, *rest = inputs
    bias, y_scale, y_zero, *_ = (*rest, None, None, None)
    weights = dequantize(b, w, w_scale, w_zero, axis=0 if b.get("transB") else 1)
    float_bias = bias and _dequantized_bias(b, bias, x_scale, w_scale)
    y = _gemm(b, dequantize(b, x, x_scale, x_zero), weights, float_bias)
    return quantize(b, y, y_scale, y_zero) if y_scale else y


def _integer_weights(w: Value, zero: Value | None, filter_axis: int) -> Value:
    """Return constant 8-bit weights as floats of scale 1, which remember their 8-bit form."""
    if w.data is None or (zero and zero.data is None):
        raise NoKernel("its weights or their zero points are computed")
    if not w.rank or (zero and zero.size not in (1, w.shape[filter_axis])):
        raise ArgumentError(f"the zero points do not fit weights of the shape {w.shape}")
    zeros = np.asarray(zero.data if zero else 0)
    shape = (-1, *[1] * (w.rank - 1 - filter_axis)) if zeros.size > 1 else ()
    return Value(w.shape, FLOAT, Quantized(w, np.ones((), FLOAT), zeros.reshape(shape)))


def _add_integer_sums(b: Builder, floats: Convolution, x: Value, zero: Value | None) -> Value:
    """Add the integer form of a convolution whose weights are from `_integer_weights`."""
    zero, w = zero or Value.constant(np.zeros((), x.dtype)), floats.weights.data
    assert isinstance(w, Quantized)
    if not {x.dtype.name, w.stored.dtype.name} <= {"uint8", "int8"} or zero.dtype != x.dtype:
        raise ArgumentError("its operands must be 8-bit, and a zero point of its operand's type")
    if zero.size != 1:
        raise NoKernel("there is no kernel for zero points by row")
    if conv := _integer_convolution(floats, x, b.reshape(zero, (1,) * x.rank), w):
        return b.add(conv)
    raise NoKernel("its sums could overflow int32")


def _conv_integer(
    b: Builder, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None
) -> Value:
    described = description_of(x.shape, w.shape, b.node.attributes)
    weights = _integer_weights(w, w_zero, 0)
    floats = _float_convolution(replace(x, dtype=FLOAT), weights, described, None)
    return _add_integer_sums(b, floats, x, x_zero)


def _matmul_integer(
    b: Builder, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None
) -> Value:
    if w.rank != 2 or not x.rank:
        raise NoKernel("its second operand is not one matrix")
    weights = _integer_weights(w, w_zero, 1)
    floats = _as_convolution(replace(x, dtype=FLOAT), x.rank - 1, weights, transposed=True)
    return _add_integer_sums(b, floats, x, x_zero)


RULES: dict[str, Rule] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "ConvInteger": _conv_integer,
    "MatMulInteger": _matmul_integer,
    "QLinearConv": _qlinear_conv,
    "MatMul": _matmul,
    "Gemm": _gemm,
    "com.microsoft.FusedConv": _fused_conv,
    "com.microsoft.QGemm": _qgemm,
}
