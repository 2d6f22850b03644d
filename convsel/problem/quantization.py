"""Conversion between real values and their 8-bit form."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convsel.errors import ArgumentError
from convsel.problem.data_types import DataType
from convsel.problem.describe import data_type_of
from convsel.problem.infos import QuantizationInfo
from convsel.problem.problem import ConvProblem
from convsel.problem.type_rules import check_tensor_quantization

_MOST_IMAGE_CHANNELS = 12
"""Three colours, after a space-to-depth of 2 by 2."""


def quantize(
    values: ArrayLike,
    quantization_info: QuantizationInfo,
    data_type: DataType | str = DataType.QASYMM8,
) -> NDArray[Any]:
    """Convert real values to 8 bits, as Arm Compute Library does.

    ``values / scale`` is rounded with ties away from zero, the offset is added, and the result
    saturates at the limits of the type.

    Parameters
    ----------
    values : array_like
        The real values.
    quantization_info : QuantizationInfo
        The scale and offset. Several scales run along the first axis, as those of weights do.
    data_type : DataType or str, default QASYMM8
        One of the three 8-bit types.

    Returns
    -------
    numpy.ndarray
        A `uint8` or `int8` array of the same shape.

    Raises
    ------
    ArgumentError
        If a value is NaN or not real, or the scales and offsets do not fit the array or the type.

    Examples
    --------
    >>> from convsel import QuantizationInfo, quantize
    >>> quantize([-0.25, 0.25, 1000], QuantizationInfo(0.5), "qasymm8_signed")
    array([ -1,   1, 127], dtype=int8)
    """
    real, target = np.asarray(values), DataType(data_type)
    if real.dtype.kind not in "fiub" or np.isnan(real).any():
        raise ArgumentError("only real numbers can be quantized, and NaN has no quantized form")
    scale, offset = _along_first_axis(real, quantization_info, target)
    limits = np.iinfo(target.dtype)
    with np.errstate(over="ignore"):
        # float64 input divides in float64, and all else in float32 as ACL does.
        steps = (real / scale).astype(np.float64)
    rounded = np.copysign(np.floor(np.abs(steps) + 0.5), steps)
    return np.asarray(np.clip(rounded + offset, limits.min, limits.max).astype(target.dtype))


def dequantize(values: ArrayLike, quantization_info: QuantizationInfo) -> NDArray[np.float32]:
    """Convert 8-bit values to real ones: ``scale * (values - offset)``.

    Parameters
    ----------
    values : array_like
        A `uint8` or `int8` array.
    quantization_info : QuantizationInfo
        The scale and offset. Several scales run along the first axis.

    Returns
    -------
    numpy.ndarray
        A `float32` array of the same shape.

    Raises
    ------
    ArgumentError
        If the array has another type, or the scales and offsets do not fit it.

    Examples
    --------
    >>> import numpy as np
    >>> from convsel import QuantizationInfo, dequantize
    >>> dequantize(np.uint8([126, 128, 131]), QuantizationInfo(0.5, 128))
    array([-1. ,  0. ,  1.5], dtype=float32)
    """
    stored = np.asarray(values)
    if stored.dtype not in (np.uint8, np.int8):
        raise ArgumentError(f"quantized values are uint8 or int8, not {stored.dtype}")
    scale, offset = _along_first_axis(
        stored, quantization_info, data_type_of("values", stored.dtype)
    )
    return np.asarray(scale * (stored - offset).astype(np.float32))


def _along_first_axis(
    values: NDArray[Any], info: QuantizationInfo, data_type: DataType
) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    if not isinstance(info, QuantizationInfo):
        raise ArgumentError(f"quantization_info must be a QuantizationInfo, not {info!r:.40}")
    check_tensor_quantization("the array", data_type, info, len(values) if values.ndim else 1)
    shape = (-1,) + (1,) * (values.ndim - 1) if values.ndim else ()
    return (
        np.array(info.scales, np.float32).reshape(shape),
        np.array(info.offsets, np.int32).reshape(shape),
    )


def offsets_of(info: QuantizationInfo | None) -> NDArray[np.int64]:
    """A tensor's offsets; floating-point data has the one offset 0."""
    return np.array(info.offsets if info else (0,), np.int64)


def is_rectified(p: ConvProblem) -> bool:
    """Whether an 8-bit input looks like a ReLU's result, in which few values are large.

    Its offset is then the lowest value. So is an image's, which has fewer channels.
    """
    if not p.src_quantization or p.in_channels <= _MOST_IMAGE_CHANNELS:
        return False
    return bool(p.src_quantization.offsets[0] == np.iinfo(p.data_type.dtype).min)


def weight_offsets(p: ConvProblem) -> NDArray[np.int64]:
    """Each weight's offset, to be broadcast over the weights."""
    offsets = np.broadcast_to(offsets_of(p.weights_quantization), p.out_channels)
    if not p.transposed:
        return offsets.reshape(-1, *[1] * (len(p.axes) + 1))
    offsets = offsets.reshape(p.groups, -1).repeat(p.group_in_channels, axis=0)
    return offsets.reshape(-1, *p.data_layout.arranged(p.group_out_channels, [1] * len(p.axes)))


def with_scales(p: ConvProblem) -> ConvProblem:
    """Fill in typical scales where an 8-bit problem has none, so that it can be run."""
    if not p.data_type.is_quantized:
        return p

    def centred(data_type: DataType, scale: float) -> QuantizationInfo | None:
        if data_type is DataType.QSYMM8_PER_CHANNEL:
            return QuantizationInfo((scale,) * p.out_channels)
        offset = 128 * (data_type is DataType.QASYMM8)
        return QuantizationInfo(scale, offset) if data_type.is_quantized else None

    return replace(
        p,
        src_quantization=p.src_quantization or centred(p.data_type, 1 / 128),
        weights_quantization=p.weights_quantization or centred(p.weights_type, 1 / 128),
        dst_quantization=p.dst_quantization or centred(p.dst_type, p.filter_size**0.5 / 100),
    )
