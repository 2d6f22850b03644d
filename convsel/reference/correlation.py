"""The oracle of a `Correlation` of real values, which shares no code with what it judges."""

import math
from typing import Any

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from convsel.problem.correlation import FLOAT32, Correlation, DType, Geometry
from convsel.problem.data_types import TYPES, DataType
from convsel.problem.enums import Border

Array = NDArray[Any]

PAD_MODES: dict[Border, Any] = {
    Border.REFLECT: "reflect",
    Border.SYMMETRIC: "symmetric",
    Border.REPLICATE: "edge",
    Border.CIRCULAR: "wrap",
}
_MOST_DIRECT_PRODUCTS = 10**9
"""Beyond this the oracle uses FFT in doubles, and so judges each signal only as a whole."""


def correlation_breach(c: Correlation, y: Array, real: DType, by_window: bool) -> str | None:
    """What is wrong with a result that was computed in the type `real`, if anything is.

    An output may err by the type's tolerance times its own sum of |x||w| if `by_window`, and
    otherwise times the largest input of its signal and the 1-norm of its kernel. The weights must
    be finite. An input that is not must leave none of the outputs that it meets finite.
    """
    g, axes = c.geometry, tuple(c.geometry.convolved_axes)
    x, w = _padded(c), c.w.astype(np.float64)
    is_finite = np.isfinite(x)
    x = np.where(is_finite, x, 0)
    with np.errstate(all="ignore"):
        expected = _sums(x, w, g)
        if by_window and _is_summed_directly(g):
            scale = _sums(np.abs(x), np.abs(w), g)
        else:
            scale = np.abs(x).max(axes, keepdims=True) * np.abs(w).sum(axes, keepdims=True)
        tolerance = TYPES[DataType.F32 if real == FLOAT32 else DataType.F64].tolerance
        right = _is_within(y, expected, tolerance * scale, c.truncates)
    if not is_finite.all():
        used = w != 0 if c.skips_zeros else np.ones_like(w)
        right = np.where(_sums(~is_finite * 1.0, used * 1.0, g) > 0.5, ~np.isfinite(y), right)
    return first_wrong(right, y, expected)


def first_wrong(right: Array, y: Array, expected: Array) -> str | None:
    """A description of the outputs that are not `right`, if there are any."""
    if right.all():
        return None
    first = tuple(map(int, np.argwhere(~right)[0]))
    return (
        f"{np.count_nonzero(~right):,} of {y.size:,} outputs are wrong; the first, at {first}, is"
        f" {y[first]:.9g} and should be {expected[first]:.9g}"
    )


def _is_within(y: Array, expected: Array, allowed: Array, truncates: bool) -> Array:
    if y.dtype.kind == "b":
        return np.asarray(y == (np.rint(expected) != 0))
    if y.dtype.kind == "f":
        info = np.finfo(y.dtype)
        close = np.abs(y - expected) <= allowed + info.eps * np.abs(expected) + info.tiny
        return np.asarray(close | ~(np.abs(expected) + allowed < info.max))  # it may overflow
    # An integer wraps, so the difference is taken in its own type.
    difference = (y - np.rint(expected).astype(np.int64).astype(y.dtype)).view(f"i{y.itemsize}")
    return np.asarray(np.abs(difference.astype(np.float64)) <= allowed + truncates)


def _padded(c: Correlation) -> Array:
    """The input in doubles, from the start of the first window to the end of the last."""
    g = c.geometry
    x: Array = c.x.astype(np.float64)
    for axis in g.convolved_axes:
        before, length = g.before[axis], g.outputs[axis] + g.kernel[axis] - 1
        widths = max(before, 0), max(length - before - g.size[axis], 0)
        places = np.arange(g.size[axis])
        if c.border is Border.ZEROS:
            places = np.pad(places, widths, constant_values=-1)
        else:
            places = np.pad(places, widths, PAD_MODES[c.border])
        places = places[max(-before, 0) :][:length]
        x = x.take(places, axis)
        np.moveaxis(x, axis, 0)[places < 0] = c.fill.real
    return x


def _is_summed_directly(g: Geometry) -> bool:
    return math.prod(g.outputs + g.taps) <= _MOST_DIRECT_PRODUCTS


def _sums(padded: Array, w: Array, g: Geometry) -> Array:
    axes = tuple(g.convolved_axes)
    if not _is_summed_directly(g):
        largest = np.abs(padded).max(axes, keepdims=True).clip(np.finfo(np.float64).tiny)
        sums = scipy.signal.fftconvolve(padded / largest, np.flip(w, axes), "valid", axes)
        return np.asarray(sums * largest)
    windows = sliding_window_view(padded, [g.kernel[axis] for axis in axes], axes)
    taps = list(range(len(axes)))
    kernels = np.expand_dims(np.moveaxis(w, axes, range(-len(axes), 0)), axes)
    return np.asarray(np.einsum(windows, [..., *taps], kernels, [..., *taps], [...]))
