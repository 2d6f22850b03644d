"""Steps 2 to 5 of the 8-bit pipeline of docs/methods.md, one channel at a time."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.problem.problem import ConvProblem
from convsel.reference.activations import activate

_INT32 = (-(2**31), 2**31 - 1)


def requantized(p: ConvProblem, sums: NDArray[Any]) -> NDArray[np.int64]:
    """The stored outputs for int32 sums whose last axis is the channel."""
    assert p.src_quantization and p.weights_quantization and p.dst_quantization
    scale, offset = np.float32(p.dst_quantization.scales[0]), p.dst_quantization.offsets[0]
    stored, act = np.iinfo(p.dst_type.dtype), p.act_info

    def saturated(steps: Any) -> Any:
        return np.clip(steps + offset, stored.min, stored.max).astype(np.int64)

    def nearest(steps: Any) -> Any:
        return saturated(np.sign(steps) * np.floor(np.abs(steps).astype(np.float64) + 0.5))

    with np.errstate(all="ignore"):
        weights = np.broadcast_to(
            np.array(p.weights_quantization.scales, np.float32), p.out_channels
        )
        factors = np.float32(p.src_quantization.scales[0]) * weights / scale
        columns = [_scaled(sums[..., c].astype(np.int64), float(f)) for c, f in enumerate(factors)]
        outputs: NDArray[np.int64] = saturated(np.stack(columns, axis=-1))
        a, b = (nearest(np.float32(bound) / scale) for bound in (act.a, act.b))
        match act.function:
            case None | "IDENTITY":
                return outputs
            case "RELU":
                return np.maximum(outputs, offset)
            case "BOUNDED_RELU" | "LU_BOUNDED_RELU":
                lowest = offset if act.function == "BOUNDED_RELU" else b
                return np.asarray(np.minimum(np.maximum(outputs, lowest), a))
        real = activate((outputs - offset) * float(scale), act)
        return np.asarray(nearest(np.where(np.isnan(real), 0, real) / float(scale)))


def _scaled(sums: NDArray[np.int64], factor: float) -> NDArray[np.int64]:
    """Scale by a fixed-point factor. One above 2^31 saturates, and one below 2^-32 gives zeros."""
    fraction, power = math.frexp(min(factor, 2.0**30))
    widened = np.clip(sums * 2 ** max(power, 0), *_INT32)
    product = (widened * int(fraction * 2**31) + 2**30) // 2**31
    divisor = 2 ** min(max(-power, 0), 33)
    return np.asarray(np.sign(product) * ((2 * np.abs(product) + divisor) // (2 * divisor)))
