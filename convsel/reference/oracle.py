"""The oracle: a float64 convolution that shares no code with any method."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.errors import ArgumentError
from convsel.problem.data_types import DataType
from convsel.problem.enums import Gradient
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import offsets_of, weight_offsets
from convsel.reference.activations import activate
from convsel.reference.requantization import requantized
from convsel.reference.sums import gathered, spread, weight_gradient


def exact_sums(
    problem: ConvProblem,
    x: NDArray[Any],
    w: NDArray[Any],
    b: NDArray[Any] | None,
    residual: NDArray[Any] | None = None,
) -> NDArray[np.float64]:
    """Every output before its activation or requantization, in the problem's layout.

    The tensors may have other leading axes, and those of a 1-D problem no height.
    """
    p = problem
    shape = _result_shape(p, x, w)
    if b is not None and b.shape != p.bias_shape:
        raise ArgumentError(f"b has shape {b.shape}, but the problem's is {p.bias_shape}")
    if (None if residual is None else residual.shape) != (shape if p.residual else None):
        needs = f"a residual of shape {shape}" if p.residual else "no residual"
        raise ArgumentError(f"the problem has {needs}, so residual= must match that")
    first, second = planar_operands(p, x, w)
    with np.errstate(all="ignore"):
        if p.gradient is Gradient.WEIGHT:
            result = weight_gradient(p, first, second)
        elif p.transposed != bool(p.gradient):
            result = spread(p, first, second)
        else:
            result = gathered(p, first, second)
        if b is not None and b.size:
            result += b.astype(np.float64).reshape(-1, *[1] * len(p.axes))
        result = (np.moveaxis(result, 1, -1) if p.channels_last else result).reshape(shape)
        return result if residual is None else result + residual.astype(np.float64)


def planar_operands(
    p: ConvProblem, x: NDArray[Any], w: NDArray[Any]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Both operands less their offsets, with the channels before the spatial axes."""
    x = x.reshape(p.src_shape).astype(np.float64) - offsets_of(p.src_quantization)[0]
    w = w.reshape(p.weights_shape).astype(np.float64)
    if p.weights_quantization:
        w -= weight_offsets(p)
    return (np.moveaxis(x, -1, 1), np.moveaxis(w, -1, 1)) if p.channels_last else (x, w)


def _result_shape(p: ConvProblem, x: NDArray[Any], w: NDArray[Any]) -> tuple[int, ...]:
    flat = p.is_flat and w.ndim < 4

    def seen(shape: tuple[int, ...]) -> tuple[int, ...]:
        return p.data_layout.flattened(shape) if flat else shape

    def leading(name: str, array: NDArray[Any], shape: tuple[int, ...]) -> tuple[int, ...]:
        leading_axes = array.shape[: 1 - len(seen(shape))]
        if array.shape != leading_axes + seen(shape)[1:] or math.prod(leading_axes) != shape[0]:
            raise ArgumentError(f"{name} has shape {array.shape}, but the problem's is {shape}")
        return leading_axes

    batch = leading("x", x, p.src_shape)
    if p.gradient is Gradient.WEIGHT:
        leading("w", w, p.weights_shape)
        return seen(p.dst_shape)
    if w.shape != seen(p.weights_shape):
        raise ArgumentError(f"w has shape {w.shape}, but the problem's is {p.weights_shape}")
    return batch + seen(p.dst_shape)[1:]


def expected_output(
    problem: ConvProblem,
    x: NDArray[Any],
    w: NDArray[Any],
    b: NDArray[Any] | None,
    residual: NDArray[Any] | None = None,
) -> NDArray[Any]:
    """The right answer: float64 for floating-point data, and the stored integers otherwise."""
    problem.check_runnable()
    sums: NDArray[Any] = exact_sums(problem, x, w, b, residual)
    if not problem.data_type.is_quantized:
        return activate(sums, problem.act_info)
    sums = np.clip(sums, -(2**31), 2**31 - 1)
    if problem.dst_type is not DataType.S32:
        channel = -1 if problem.channels_last else 1 - w.ndim
        stored = requantized(problem, np.moveaxis(sums, channel, -1))
        sums = np.moveaxis(stored, -1, channel)
    return sums.astype(problem.dst_type.dtype)
