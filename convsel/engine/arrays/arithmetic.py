"""The arithmetic in which each method is as accurate as a correlation demands."""

import math
from typing import NamedTuple

import numpy as np

from convsel.engine.arrays.pieces import MOST_ELEMENTS
from convsel.plan.steps import Array
from convsel.problem.correlation import FLOAT32, FLOAT64, Accuracy, Correlation, DType, SumOrder

_FFT_ERROR = 4e-14 * math.sqrt(8 * MOST_ELEMENTS)
"""Bounds an output's error in doubles, over the largest input and the kernel's 2-norm.

Three transforms of N values err by at most about 13 log2(N) roundings of the product of both
2-norms, and the largest block holds under eight times a piece's elements.
"""
_FLOAT_RANGE = (1e-25, 1e25)
"""Weights that were doubles are computed with as floats if their largest is within this."""


class Arithmetic(NamedTuple):
    """How a correlation may be computed."""

    direct: DType
    """The type of direct sums."""
    fft: DType | None = None
    """That of FFT, if it is accurate enough."""
    order: SumOrder = SumOrder.ANY
    guarded: bool = False
    """Whether FFT's outputs must be tested, and summed directly if they fail."""


def arithmetic_of(c: Correlation) -> Arithmetic | str:
    """The arithmetic for a correlation, or the reason why none is exact enough."""
    if c.dtype.kind in "biu":
        return _for_integers(c)
    real = FLOAT32 if _floats_suffice(c) else FLOAT64
    return Arithmetic(real, real, guarded=c.accuracy is not Accuracy.SIGNAL)


def largest_magnitude(x: Array) -> float:
    """An upper bound on the magnitudes of real values. Only wide types need to be read."""
    if x.dtype.kind != "f" and x.itemsize <= 2:
        return 256.0**x.itemsize
    return max(-float(x.min()), float(x.max()))


def _floats_suffice(c: Correlation) -> bool:
    if c.accuracy is Accuracy.WINDOW_IN_DOUBLES or c.dtype.char not in "fF":
        return False
    if c.x.dtype.char in "dD" or (c.x.dtype.kind in "iu" and c.x.itemsize > 2):
        return False
    if c.w.dtype.char in "dD" or c.fill:
        low, high = _FLOAT_RANGE
        return low < float(np.abs(c.w).max()) < high and abs(c.fill) < high
    return True


def _for_integers(c: Correlation) -> Arithmetic | str:
    w = np.abs(c.w, dtype=np.float64)
    largest = max(largest_magnitude(c.x), abs(c.fill))
    bound = largest * float(w.sum())
    if not bound < 2**53:
        return "its sums may pass 2^53, where doubles skip integers"
    if c.truncates and c.dtype.itemsize < 8 and bound >= 2**31:
        return "its sums may pass 2^31, where C leaves the cast to the output's type undefined"
    whole = c.x.dtype.kind != "f" and c.fill.real % 1 == 0
    if whole and (c.w.dtype.kind != "f" or not (w % 1).any()):
        direct = FLOAT32 if max(bound, largest, w.max()) < 2**24 else FLOAT64
        rounds_right = _FFT_ERROR * largest * math.sqrt(np.square(w).sum()) < 0.5
        return Arithmetic(direct, FLOAT64 if rounds_right else None)
    order = SumOrder.CORRELATE if c.skips_zeros else SumOrder.CORRELATE_1D
    return Arithmetic(FLOAT64, order=order)
