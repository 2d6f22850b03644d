"""ACL's integer output stage: its constants for the kernels, and its NumPy version."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from convsel.methods.common.activations import activate
from convsel.problem.enums import ActivationFunction
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import quantize

MAX_LEFT_SHIFT = 12
"""A larger factor saturates every sum but zero, exactly as this one does."""


@dataclass(frozen=True)
class OutputStage:
    """How int32 sums become 8-bit outputs."""

    multipliers: NDArray[np.int64]
    shifts: NDArray[np.int64]
    """Shifts to the right, or to the left if negative. There is one for each output channel."""
    offset: int
    low: int
    high: int
    table: NDArray[Any] | None
    """The table of an activation that is not a clamp, indexed by the output minus its minimum."""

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
