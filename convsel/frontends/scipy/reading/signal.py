"""`scipy.signal`'s convolutions as correlations."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy

from convsel.engine.arrays import largest_magnitude
from convsel.frontends.scipy.reading import scipy_times
from convsel.frontends.scipy.reading.calls import (
    TOO_SMALL,
    UNUSUAL,
    CorrelationCall,
    Operand,
    known_non_finite,
)
from convsel.problem.correlation import Accuracy, Correlation, DType, Geometry
from convsel.problem.enums import Border
from convsel.problem.placeholder import Placeholder

_MODES = ("full", "same", "valid")
_BOOLEANS = "what SciPy makes of two boolean arrays depends on its method"
_BOUNDARIES = {
    "fill": Border.ZEROS,
    "pad": Border.ZEROS,
    "wrap": Border.CIRCULAR,
    "circular": Border.CIRCULAR,
    "symm": Border.SYMMETRIC,
    "symmetric": Border.SYMMETRIC,
}


def read_convolve(
    a: Operand,
    b: Operand,
    mode: str,
    method: str,
    enable_fast_math: bool,
    correlates: bool = False,
) -> CorrelationCall | str:
    """`convolve` or `correlate`."""
    seconds = math.inf if method == "fft" else scipy_times.direct_seconds(a, b, mode)
    if scipy_times.too_small(seconds, a, b):
        return TOO_SMALL
    seconds = seconds if method == "direct" else min(seconds, scipy_times.fft_seconds(a, b))
    if scipy_times.too_small(seconds, a, b):
        return TOO_SMALL
    if reason := _unusual(a, b, mode):
        return reason
    if method not in ("auto", "direct", "fft") or (
        mode == "valid" and not _is_nested(a.shape, b.shape)
    ):
        return UNUSUAL
    if method == "direct" and known_non_finite(b):
        return "the kernel is not finite"
    if (dtype := np.result_type(a.dtype, b.dtype)).kind == "b":
        return _BOOLEANS
    if correlates:
        b = np.flip(_conjugate(b))
    correlation = _correlation(a, b, _kept_ranges(a.shape, b.shape, mode), dtype)
    if method != "auto":
        return CorrelationCall(correlation, seconds, method)
    test = None if enable_fast_math else partial(_scipy_sums_directly, a, b, mode)
    return CorrelationCall(correlation, seconds, scipy_sums_directly=test)


def _scipy_sums_directly(a: Operand, b: Operand, mode: Any) -> bool:
    """Whether SciPy's `method="auto"` would not use FFT."""
    has_integers = a.dtype.kind in "iu" or b.dtype.kind in "iu"
    are_elsewhere = Placeholder in (type(a), type(b))
    if has_integers:
        # SciPy reads both arrays to see if the sums stay exact, which a bound mostly settles.
        real = "c" not in (a.dtype.kind, b.dtype.kind) and not are_elsewhere
        largest = (
            largest_magnitude(a, a.dtype) * largest_magnitude(b, b.dtype) if real else math.inf
        )
        if not largest * min(a.size, b.size) < 2**52:
            return True
    if has_integers or are_elsewhere:
        a, b = (np.broadcast_to(0.0, each.shape) for each in (a, b))
    return bool(scipy.signal.choose_conv_method(a, b, mode) == "direct")


def read_fftconvolve(a: Operand, b: Operand, mode: str, axes: Any) -> CorrelationCall | str:
    """`fftconvolve` or `oaconvolve`."""
    seconds = scipy_times.fft_seconds(a, b)
    if scipy_times.too_small(seconds, a, b):
        return TOO_SMALL
    if reason := _unusual(a, b, mode):
        return reason
    given = np.ravel(range(a.ndim) if axes is None else axes)
    if given.dtype.kind not in "iu" or np.ndim(axes) > 1:
        return UNUSUAL
    named = {axis % a.ndim for axis in given.tolist() if -a.ndim <= axis < a.ndim}
    if len(named) < len(given):
        return UNUSUAL
    sizes = list(zip(a.shape, b.shape, strict=True))
    convolved = [axis for axis in sorted(named) if 1 not in sizes[axis]]
    bank = tuple(axis for axis, n in enumerate(b.shape) if axis not in convolved and n > 1)
    if not convolved:
        return "it is only a product of the arrays"
    if any(a.shape[axis] not in (1, b.shape[axis]) for axis in bank):
        return UNUSUAL
    if mode == "valid" and not _is_nested(*zip(*(sizes[axis] for axis in convolved), strict=True)):
        return UNUSUAL
    if mode == "same":  # which also cuts a bank down to the first array's shape
        middle = [slice((n - 1) // 2, (n + 1) // 2) if m == 1 else slice(None) for m, n in sizes]
        b = b[tuple(middle)]
    kept = _kept_ranges(a.shape, b.shape, mode)
    for axis in set(range(a.ndim)) - set(convolved):
        kept[axis] = 0, max(a.shape[axis], b.shape[axis])
    kinds = (each.dtype if each.dtype.kind in "fc" else np.float64 for each in (a, b))
    correlation = _correlation(a, b, kept, np.result_type(*kinds, np.float32), convolved)
    spans = _transform_sizes(correlation)
    values = sum(  # SciPy transforms each array before it broadcasts them
        math.prod([spans[axis] if axis in convolved else n for axis, n in enumerate(shape)])
        for shape in (a.shape, b.shape, spans)
    )
    return CorrelationCall(correlation, scipy_times.transform_seconds(values, len(convolved), a, b))


def _transform_sizes(c: Correlation) -> list[int]:
    g = c.geometry
    return [max(n + k - 1, o) for n, k, o in zip(g.size, g.taps, g.outputs, strict=True)]


def read_convolve2d(
    a: Operand,
    b: Operand,
    mode: str,
    boundary: str,
    fillvalue: Any,
    enable_fast_math: bool,
    correlates: bool = False,
) -> CorrelationCall | str:
    """`convolve2d` or `correlate2d`."""
    if scipy_times.too_small(scipy_times.convolve2d_seconds(a.size, b.size), a, b):
        return TOO_SMALL
    if reason := _unusual(a, b, mode):
        return reason
    if a.ndim != 2 or not isinstance(boundary, str) or boundary not in _BOUNDARIES:
        return UNUSUAL
    if mode == "valid" and not _is_nested(a.shape, b.shape):
        return UNUSUAL
    dtype, border = np.result_type(a.dtype, b.dtype), _BOUNDARIES[boundary]
    if dtype.kind == "b":
        return _BOOLEANS
    if known_non_finite(b):
        return "the kernel is not finite"
    fill = _plain_fill(fillvalue, dtype, a.dtype)
    if fill is None:
        return "fillvalue is not a plain number of the arrays' type"
    kept = _kept_ranges(a.shape, b.shape, mode)
    if correlates:
        if mode == "valid" and b.size > a.size:  # SciPy swaps the two, and conjugates after that
            a, b = _conjugate(a), np.flip(b)
        else:
            b = np.flip(_conjugate(b))
        if mode == "same":
            kept = [(n // 2, m) for m, n in zip(a.shape, b.shape, strict=True)]
    plain = mode == "valid" or (border is Border.ZEROS and not fill)
    correlation = _correlation(a, b, kept, dtype, may_swap=plain)
    correlation = (
        correlation
        if plain
        else correlation._replace(border=border, fill=fill * (border is Border.ZEROS))
    )
    correlation = (
        correlation if enable_fast_math else correlation._replace(accuracy=Accuracy.WINDOW)
    )
    taps = correlation.w.size if mode == "valid" else b.size
    return CorrelationCall(
        correlation,
        scipy_times.convolve2d_seconds(math.prod(correlation.geometry.outputs), taps),
    )


def _plain_fill(value: Any, dtype: DType, src: DType) -> complex | None:
    """The value as the result's type holds it, unless SciPy would refuse or wrap it."""
    if not isinstance(value, int | float | complex | np.number):
        return None
    fill = complex(value)
    if not abs(fill) < 2**53 or (np.iscomplexobj(value) and src.kind != "c"):
        return None
    if dtype.kind not in "iu":
        return fill
    fits = np.iinfo(dtype).min <= fill.real <= np.iinfo(dtype).max
    return fill if fits and fill.real % 1 == 0 else None


def _conjugate(array: Operand) -> Operand:
    return array.conj() if array.dtype.kind == "c" else array


def _unusual(a: Operand, b: Operand, mode: str) -> str | None:
    if a.ndim != b.ndim or not isinstance(mode, str) or mode not in _MODES:
        return UNUSUAL
    if a.dtype.kind not in "biufc" or b.dtype.kind not in "biufc":
        return f"no device computes with {a.dtype} and {b.dtype}"
    return None if a.size and b.size and a.ndim else "an array is empty, or a scalar"


def _is_nested(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether one shape is at least the other along every axis."""
    excess = [m - n for m, n in zip(first, second, strict=True)]
    return min(excess) >= 0 or max(excess) <= 0


def _kept_ranges(first: Sequence[int], second: Sequence[int], mode: str) -> list[tuple[int, int]]:
    """For each axis, the start and length of the part of the full result that a mode keeps."""
    sizes = zip(first, second, strict=True)
    if mode == "full":
        return [(0, m + n - 1) for m, n in sizes]
    if mode == "same":
        return [((n - 1) // 2, m) for m, n in sizes]
    return [(min(m, n) - 1, abs(m - n) + 1) for m, n in sizes]


def _correlation(
    a: Operand,
    b: Operand,
    kept: list[tuple[int, int]],
    dtype: DType,
    axes: Sequence[int] | None = None,
    may_swap: bool = True,
) -> Correlation:
    """A part of the convolution along `axes`. That commutes, so the smaller is the kernel."""
    axes = range(a.ndim) if axes is None else axes
    first, second = (math.prod([each.shape[axis] for axis in axes]) for each in (a, b))
    if may_swap and second > first:
        a, b = b, a
    bank = tuple([axis for axis, n in enumerate(b.shape) if axis not in axes and n > 1])
    before = [n - 1 - kept[axis][0] if axis in axes else 0 for axis, n in enumerate(b.shape)]
    geometry = Geometry(a.shape, b.shape, tuple(before), tuple([n for _, n in kept]), bank)
    flips = [slice(None, None, -1 if axis in axes else 1) for axis in range(a.ndim)]
    return Correlation(a, b[tuple(flips)], geometry, dtype.newbyteorder("="))
