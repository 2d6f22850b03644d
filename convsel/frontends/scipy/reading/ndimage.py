"""`scipy.ndimage`'s convolutions as correlations."""

import cmath
from typing import Any

import numpy as np

from convsel.frontends.scipy.reading import scipy_times
from convsel.frontends.scipy.reading.calls import (
    TOO_SMALL,
    UNUSUAL,
    CorrelationCall,
    Operand,
    known_non_finite,
)
from convsel.problem.correlation import Accuracy, Correlation, DType, Geometry, without_negligible
from convsel.problem.enums import Border
from convsel.problem.placeholder import Placeholder

BORDERS = {
    "reflect": Border.SYMMETRIC,
    "grid-mirror": Border.SYMMETRIC,
    "mirror": Border.REFLECT,
    "nearest": Border.REPLICATE,
    "wrap": Border.CIRCULAR,
    "grid-wrap": Border.CIRCULAR,
    "constant": Border.ZEROS,
    "grid-constant": Border.ZEROS,
}
_BOTH_COMPLEX = 1.5
"""Beyond the factor of 2 for complex values: four real filters take SciPy three times one."""


def read_filter1d(
    x: Operand,
    w: Operand,
    axis: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    enable_fast_math: bool,
    flips: bool,
) -> CorrelationCall | str:
    """`convolve1d` or `correlate1d`."""
    seconds = scipy_times.filter1d_seconds(x.size, w.size)
    if scipy_times.too_small(seconds, x, w):
        return TOO_SMALL
    if not (_is_integer(axis) and _is_integer(origin)):
        return UNUSUAL
    correlation = _correlation(x, w, [axis], [origin], output, mode, cval, flips, skips_zeros=False)
    return _call(correlation, output, enable_fast_math, seconds)


def read_filter(
    x: Operand,
    w: Operand,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
    enable_fast_math: bool,
    flips: bool,
) -> CorrelationCall | str:
    """`convolve` or `correlate`."""
    if scipy_times.too_small(scipy_times.filter_seconds(x.size, w.size), x, w):
        return TOO_SMALL
    axes = range(x.ndim) if axes is None else [axes] if _is_integer(axes) else axes
    if not isinstance(axes, range | list | tuple | np.ndarray):
        return UNUSUAL
    origins = [origin] * len(axes) if _is_integer(origin) else origin
    if not isinstance(origins, list | tuple | np.ndarray) or len(origins) != len(axes):
        return UNUSUAL
    if not all(map(_is_integer, (*axes, *origins))):
        return UNUSUAL
    if len(axes) == x.ndim:  # SciPy then takes the origins in the array's order
        axes = sorted(axes, key=lambda axis: axis % x.ndim)
    correlation = _correlation(
        x, w, list(axes), list(origins), output, mode, cval, flips, skips_zeros=True
    )
    taps = (
        w.size
        if isinstance(correlation, str) or isinstance(w, Placeholder)
        else int(np.count_nonzero(correlation.w))
    )
    return _call(correlation, output, enable_fast_math, scipy_times.filter_seconds(x.size, taps))


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer)


def _call(
    c: Correlation | str, output: Any, enable_fast_math: bool, seconds: float
) -> CorrelationCall | str:
    if isinstance(c, str):
        return c
    c = c if enable_fast_math else c._replace(accuracy=Accuracy.WINDOW_IN_DOUBLES)
    both_complex = c.x.dtype.kind == c.w.dtype.kind == "c"
    seconds *= _BOTH_COMPLEX if both_complex else 1
    return CorrelationCall(c, seconds, out=array_given(output))


def array_given(output: Any) -> Operand | None:
    """The argument `output`, if that is an array and not a type."""
    return output if type(output) in (np.ndarray, Placeholder) else None


def _correlation(
    x: Operand,
    w: Operand,
    axes: list[int],
    origins: list[int],
    output: Any,
    mode: Any,
    cval: Any,
    flips: bool,
    skips_zeros: bool,
) -> Correlation | str:
    named = {
        axis % x.ndim: int(n)
        for axis, n in zip(axes, origins, strict=True)
        if -x.ndim <= axis < x.ndim
    }
    if not (len(named) == len(axes) == w.ndim and w.size and x.size and x.ndim):
        return UNUSUAL
    if x.dtype.kind not in "biufc" or w.dtype.kind not in "biufc" or x.dtype.char == "e":
        return f"no device computes with {x.dtype} and {w.dtype}"
    dtype = result_type(x, output, "c" in (x.dtype.kind, w.dtype.kind))
    if dtype is None or not isinstance(mode, str) or mode not in BORDERS:
        return UNUSUAL
    if dtype.kind == "b":
        return "SciPy fills a boolean result with bytes other than 0 and 1"
    if not isinstance(cval, int | float | complex | np.number):
        return UNUSUAL
    if isinstance(cval, complex | np.complexfloating) and x.dtype.kind != "c":
        return UNUSUAL
    border = BORDERS[mode]
    fill = complex(cval) if border is Border.ZEROS else 0
    if not cmath.isfinite(fill) or known_non_finite(w):
        return "cval or a weight is not finite"
    taps = iter(w.shape)
    w = w.reshape([next(taps) if axis in named else 1 for axis in range(x.ndim)])
    before = [n // 2 + named.get(axis, 0) for axis, n in enumerate(w.shape)]
    if not all(0 <= each < n for each, n in zip(before, w.shape, strict=True)):
        return UNUSUAL
    if flips:
        w = w[(slice(None, None, -1),) * w.ndim]
        before = [n - 1 - each for each, n in zip(before, w.shape, strict=True)]
    elif w.dtype.kind == "c":
        w = w.conj()
    if skips_zeros and isinstance(w, np.ndarray):
        w = without_negligible(w)
    geometry = Geometry(x.shape, w.shape, tuple(before), x.shape)
    return Correlation(x, w, geometry, dtype, border, fill, truncates=True, skips_zeros=skips_zeros)


def result_type(x: Operand, output: Any, is_complex: bool) -> DType | None:
    """None unless SciPy would take `output` without a warning or an error."""
    if output is None:
        dtype = np.promote_types(x.dtype, np.complex64) if is_complex else x.dtype
    elif array_given(output) is not None:
        if output.shape != x.shape or (type(output) is np.ndarray and not output.flags.writeable):
            return None
        dtype = output.dtype
    elif isinstance(output, type | np.dtype | str) and np.dtype(output).isnative:
        dtype = np.dtype(output)
    else:
        return None
    return dtype.newbyteorder("=") if (dtype.kind == "c") == is_complex else None
