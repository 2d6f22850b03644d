"""Quantizing real values, and the constants of ACL's integer output stage."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convsel.errors import ArgumentError
from convsel.problem.describe import data_type_of
from convsel.problem.enums import ActivationFunction, DataType
from convsel.problem.infos import QuantizationInfo
from convsel.problem.problem import ConvProblem
from convsel.problem.type_rules import check_tensor_quantization
from convsel.reference.activations import activate

MAX_LEFT_SHIFT = 12
"""A larger factor saturates every sum but zero, exactly as this one does."""


def quantize(
    values: ArrayLike,
    quantization_info: QuantizationInfo,
    data_type: DataType | str = DataType.QASYMM8,
) -> NDArray[Any]:
    """Round `values / scale` with ties away from zero, add the offset, and saturate.

    Per-channel scales run along the first axis, as a filter's do.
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
    """`scale * (values - offset)` as float32. Per-channel scales run along the first axis."""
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


@dataclass(frozen=True)
class OutputStage:
    """How int32 sums become 8-bit outputs."""

    multipliers: NDArray[np.int64]
    shifts: NDArray[np.int64]
    """To the right if positive. Both arrays have one entry per output channel."""
    offset: int
    low: int
    high: int
    table: NDArray[Any] | None
    """An activation that is no clamp, indexed by the output less its type's minimum."""

    @classmethod
    def of(cls, problem: ConvProblem) -> Self:
        """The stage of a problem that has a quantized output and all three scales."""
        src, weights = problem.src_quantization, problem.weights_quantization
        dst, act = problem.dst_quantization, problem.act_info
        assert src and weights and dst
        with np.errstate(over="ignore", under="ignore"):
            factor = np.float32(src.scales[0]) * np.array(weights.scales, np.float32)
            factor = np.minimum(factor / np.float32(dst.scales[0]), 2.0 ** (MAX_LEFT_SHIFT - 1))
        fraction, power = np.frexp(np.broadcast_to(factor, problem.out_channels))
        # A float32 fraction has 24 bits, so this product is a whole number under 2^31.
        multipliers = (fraction.astype(np.float64) * 2**31).astype(np.int64)
        multipliers[power < -31] = 0
        shifts = np.minimum(-power, 31).astype(np.int64)

        limits = np.iinfo(problem.dst_type.dtype)
        offset, low, high, table = dst.offsets[0], limits.min, limits.max, None
        with np.errstate(over="ignore"):
            a, b = quantize(np.array([act.a, act.b], np.float32), dst, problem.dst_type).tolist()
        match act.function:
            case ActivationFunction.RELU:
                low = offset
            case ActivationFunction.BOUNDED_RELU:
                low, high = min(offset, a), a
            case ActivationFunction.LU_BOUNDED_RELU:
                low, high = min(b, a), a
            case None | ActivationFunction.IDENTITY:
                pass
            case _:
                real = (np.arange(low, high + 1) - offset) * float(np.float32(dst.scales[0]))
                table = quantize(np.nan_to_num(activate(real, act)), dst, problem.dst_type)
        return cls(multipliers, shifts, offset, low, high, table)

    def apply(self, sums: NDArray[Any]) -> NDArray[Any]:
        """Requantize sums whose last axis is the output channel."""
        left, right = np.maximum(-self.shifts, 0), np.maximum(self.shifts, 0)
        widened = np.clip(sums.astype(np.int64) << left, -(2**31), 2**31 - 1)
        scaled = (widened * self.multipliers + 2**30) >> 31
        rounded = np.sign(scaled) * ((np.abs(scaled) + ((1 << right) >> 1)) >> right)
        result: NDArray[Any] = np.clip(rounded + self.offset, self.low, self.high)
        return result if self.table is None else self.table[result - self.low]
