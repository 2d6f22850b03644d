"""The arithmetic in which a method gives what SciPy does: its precision, or its very integers."""

import math
from typing import NamedTuple

import numpy as np

from convsel.frontends.scipy.engine.correlation import Correlation
from convsel.frontends.scipy.engine.pieces import MOST_ELEMENTS
from convsel.frontends.scipy.programs.shape import FLOAT32, FLOAT64, DType
from convsel.frontends.scipy.programs.taps import Order
from convsel.plan.steps import Array

_FFT_ERROR = 4e-14 * math.sqrt(8 * MOST_ELEMENTS)
"""Bounds an output's error in doubles, over the largest input and the kernel's 2-norm.

Three transforms of N values err by at most about 13 log2(N) roundings of the product of both
2-norms, and the largest pair of blocks holds under eight times a piece's elements.
"""
_FLOAT_RANGE = (1e-25, 1e25)
"""Weights that were doubles are computed with as floats if their largest is within this."""


class Arithmetic(NamedTuple):
    """The real type of each method that is exact enough, and the order of direct sums."""

    reals: dict[str, DType]
    order: Order = Order.FUSED


def arithmetic_of(c: Correlation) -> Arithmetic | str:
    """Or why the device has none for this."""
    if c.dtype.kind in "biu":
        return _for_integers(c)
    single = c.dtype.char in "fF" and c.x.dtype.char not in "dD"
    if single and (c.w.dtype.char in "dD" or c.fill):
        low, high = _FLOAT_RANGE
        single = low < float(np.abs(c.w).max()) < high and abs(c.fill) < high
    real = FLOAT32 if single and (c.x.dtype.kind in "fc" or c.x.itemsize <= 2) else FLOAT64
    return Arithmetic({"direct": real, "fft": real})


def _largest(x: Array) -> float:
    """A bound on the magnitudes, for which only wide types need reading."""
    if x.dtype.kind != "f" and x.itemsize <= 2:
        return 256.0**x.itemsize
    return max(-float(x.min()), float(x.max()))


def _for_integers(c: Correlation) -> Arithmetic | str:
    w = np.abs(c.w, dtype=np.float64)
    largest = max(_largest(c.x), abs(c.fill))
    bound = largest * float(w.sum())
    if not bound < 2**53:
        return "its sums may pass 2^53, where doubles skip integers"
    if c.truncates and c.dtype.itemsize < 8 and bound >= 2**31:
        return "its sums may pass 2^31, where C leaves the cast to the output's type undefined"
    whole = c.x.dtype.kind != "f" and c.fill.real % 1 == 0
    if whole and (c.w.dtype.kind != "f" or not (w % 1).any()):
        reals = {"direct": FLOAT32 if max(bound, largest, w.max()) < 2**24 else FLOAT64}
        if _FFT_ERROR * largest * math.sqrt(np.square(w).sum()) < 0.5:
            reals["fft"] = FLOAT64
        return Arithmetic(reals)
    return Arithmetic({"direct": FLOAT64}, Order.IN_ORDER)
