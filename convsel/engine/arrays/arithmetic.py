"""The arithmetic in which each method is as accurate as a correlation demands."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convsel.engine.arrays.pieces import MOST_ELEMENTS
from convsel.methods.arrays.separable.planning import PassArithmetic
from convsel.methods.arrays.separable.stage import Summation
from convsel.methods.arrays.taps import symmetry_of
from convsel.plan.steps import Array
from convsel.problem.correlation import FLOAT32, FLOAT64, Accuracy, Correlation, DType, SumOrder
from convsel.problem.separable import Separable

_FFT_ERROR = 4e-14 * math.sqrt(8 * MOST_ELEMENTS)
"""Bounds an output's error in doubles, over the largest input and the kernel's 2-norm.

Three transforms of N values err by at most about 13 log2(N) roundings of the product of both
2-norms, and the largest block holds under eight times a piece's elements.
"""
_ORDERS = {0: Summation.LAST_TAP_FIRST, 1: Summation.EVEN_PAIRS, -1: Summation.ODD_PAIRS}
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
    from_list: bool = True
    """See `Approach`."""


def arithmetic_of(c: Correlation, source: Any = None) -> Arithmetic | str:
    """The arithmetic for a correlation, or the reason why none is exact enough.

    `source` is the input itself, of any library, if the correlation has a placeholder for it.
    """
    if c.dtype.kind in "biu":
        return _for_integers(c, c.x if source is None else source)
    real = FLOAT32 if _floats_suffice(c) else FLOAT64
    return Arithmetic(
        real, real, SumOrder.ANY, c.accuracy is not Accuracy.SIGNAL, c.x.dtype.kind not in "fc"
    )


def pass_arithmetic_of(f: Separable, x: Any, weights: Sequence[Array]) -> PassArithmetic | str:
    """The same for a separable filter. Only an integer result depends on `x` and `weights`."""
    passes = f.passes
    commutes = not any(p.fill for p in passes)
    free = tuple([Summation.MEAN if p.is_mean else Summation.ANY_ORDER for p in passes])
    if f.dtype.kind in "fc":
        in_floats = _holds_in_floats(f.src, f.dtype, f.accuracy)
        in_floats &= not any(_FLOAT_RANGE[1] < abs(p.fill) < math.inf for p in passes)
        return PassArithmetic(FLOAT32 if in_floats else FLOAT64, free, commutes)
    if not all(math.isfinite(p.fill) for p in passes):
        return "the result is of integers, but the border is not finite"
    whole_data = f.src.kind != "f" and all(p.fill % 1 == 0 for p in passes)
    if Summation.MEAN in free and not whole_data:
        return "the integers would depend on the rounding of SciPy's running sums"
    if f.dtype == np.uint64 and any(w.min() < 0 for w in weights):
        return "its sums may be negative, and so wrap to beyond 2^53"
    bound = _largest_sum(f, largest_magnitude(x, f.src), weights)
    if reason := _beyond_range(bound, f.dtype, truncates=True):
        return reason
    if Summation.MEAN in free:
        reason = _beyond_range(bound * max(p.taps for p in passes), f.dtype, truncates=False)
        return reason or PassArithmetic(FLOAT64, free, False)
    if whole_data and not any((w % 1).any() for w in weights):
        # Whole numbers give the same in any order, even where they wrap.
        wrapped = _largest_sum(f, 256.0**f.dtype.itemsize, weights)
        in_floats = max(bound, wrapped) < 2**24 and not f.is_magnitude
        return PassArithmetic(FLOAT32 if in_floats else FLOAT64, free, commutes)
    return PassArithmetic(FLOAT64, tuple(map(summation_as_scipy, weights)), False)


def summation_as_scipy(weights: Array) -> Summation:
    """How `scipy.ndimage.correlate1d` adds, which depends on the symmetry of its weights."""
    return _ORDERS[symmetry_of(weights.astype(np.float64, copy=False))]


def _largest_sum(f: Separable, largest: float, weights: Sequence[Array]) -> float:
    """An upper bound on the magnitudes that a filter reaches on the way, if none wraps."""
    tables, total, peak = iter(weights), 0.0, largest
    for term in f.terms:
        bound = largest
        for p, w in zip(term, tables, strict=False):
            bound = max(bound, abs(p.fill)) * (1 if p.is_mean else float(np.abs(w).sum()))
            peak = max(peak, bound)
        total += bound * bound if f.is_magnitude and f.dtype.itemsize > 2 else bound
    return total if not total <= peak else peak


def _beyond_range(bound: float, dtype: DType, truncates: bool) -> str | None:
    if not bound < 2**53:
        return "its sums may pass 2^53, where doubles skip integers"
    if truncates and dtype.itemsize < 8 and bound >= 2**31:
        return "its sums may pass 2^31, where C leaves the cast to the output's type undefined"
    return None


def _holds_in_floats(src: DType, result: DType, accuracy: Accuracy) -> bool:
    if accuracy is Accuracy.WINDOW_IN_DOUBLES or result.char not in "fF":
        return False
    return src.char not in "dD" and (src.kind not in "iu" or src.itemsize <= 2)


def is_narrow_integer(dtype: DType) -> bool:
    """Whether a type's own range is a good enough bound on its values."""
    return dtype.kind != "f" and dtype.itemsize <= 2


def largest_magnitude(x: Any, dtype: DType) -> float:
    """An upper bound on the magnitudes of an array of reals. Only wide types need to be read."""
    if is_narrow_integer(dtype):
        return 256.0**dtype.itemsize
    return max(-float(x.min()), float(x.max()))


def _floats_suffice(c: Correlation) -> bool:
    if not _holds_in_floats(c.x.dtype, c.dtype, c.accuracy):
        return False
    if c.w.dtype.char in "dD" or c.fill:
        low, high = _FLOAT_RANGE
        largest = float(np.abs(c.w).max()) if isinstance(c.w, np.ndarray) else 1
        return low < largest < high and abs(c.fill) < high
    return True


def _for_integers(c: Correlation, x: Any) -> Arithmetic | str:
    w = np.abs(c.w, dtype=np.float64)
    largest = max(largest_magnitude(x, c.x.dtype), abs(c.fill))
    bound = largest * float(w.sum())
    if reason := _beyond_range(bound, c.dtype, c.truncates):
        return reason
    whole = c.x.dtype.kind != "f" and c.fill.real % 1 == 0
    if whole and (c.w.dtype.kind != "f" or not (w % 1).any()):
        direct = FLOAT32 if max(bound, largest, w.max()) < 2**24 else FLOAT64
        rounds_right = _FFT_ERROR * largest * math.sqrt(np.square(w).sum()) < 0.5
        return Arithmetic(direct, FLOAT64 if rounds_right else None)
    order = SumOrder.CORRELATE if c.skips_zeros else SumOrder.CORRELATE_1D
    return Arithmetic(FLOAT64, order=order)
