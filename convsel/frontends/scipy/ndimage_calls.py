"""`scipy.ndimage`'s calls as correlations.

Each `read_` function returns a `Call`, or the reason why the call is left to SciPy. That includes
every call that SciPy would refuse, so that the errors are its own.
"""

import cmath
import math
from typing import Any

import numpy as np

from convsel.engine import DeviceLike
from convsel.frontends.scipy import scipy_times
from convsel.frontends.scipy.calls import UNUSUAL, Array, Call, call_of, too_small
from convsel.problem.correlation import Accuracy, Correlation, DType, Geometry
from convsel.problem.enums import Border

_BORDERS = {
    "reflect": Border.SYMMETRIC,
    "grid-mirror": Border.SYMMETRIC,
    "mirror": Border.REFLECT,
    "nearest": Border.REPLICATE,
    "wrap": Border.CIRCULAR,
    "grid-wrap": Border.CIRCULAR,
    "constant": Border.ZEROS,
    "grid-constant": Border.ZEROS,
}
_NEGLIGIBLE = np.finfo(np.float64).eps
"""`correlate` drops weights up to this, though `correlate1d` does not."""
_BOTH_COMPLEX = 1.5
"""Beyond what `call_of` allows for complex values: four real filters take SciPy three times one."""


def read_filter1d(
    x: Array,
    w: Array,
    axis: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    device: DeviceLike,
    enable_fast_math: bool,
    flips: bool,
) -> Call | str:
    """`convolve1d` or `correlate1d`."""
    seconds = scipy_times.filter1d_seconds(x.size, w.size)
    if reason := too_small(seconds, device):
        return reason
    if not (_is_integer(axis) and _is_integer(origin)):
        return UNUSUAL
    correlation = _correlation(x, w, [axis], [origin], output, mode, cval, flips, skips_zeros=False)
    return _call(correlation, output, device, enable_fast_math, seconds)


def read_filter(
    x: Array,
    w: Array,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
    device: DeviceLike,
    enable_fast_math: bool,
    flips: bool,
) -> Call | str:
    """`convolve` or `correlate`."""
    if reason := too_small(scipy_times.filter_seconds(x.size, w.size), device):
        return reason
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
    taps = 0 if isinstance(correlation, str) else int(np.count_nonzero(correlation.w))
    return _call(
        correlation, output, device, enable_fast_math, scipy_times.filter_seconds(x.size, taps)
    )


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer)


def _call(
    c: Correlation | str, output: Any, device: DeviceLike, enable_fast_math: bool, seconds: float
) -> Call | str:
    if isinstance(c, str):
        return c
    c = c if enable_fast_math else c._replace(accuracy=Accuracy.WINDOW_IN_DOUBLES)
    both_complex = c.x.dtype.kind == c.w.dtype.kind == "c"
    call = call_of(c, device, seconds * (_BOTH_COMPLEX if both_complex else 1))
    return (
        call._replace(out=output) if isinstance(call, Call) and type(output) is np.ndarray else call
    )


def _correlation(
    x: Array,
    w: Array,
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
    dtype = _result_type(x, output, "c" in (x.dtype.kind, w.dtype.kind))
    if dtype is None or not isinstance(mode, str) or mode not in _BORDERS:
        return UNUSUAL
    if dtype.kind == "b":
        return "SciPy fills a boolean result with bytes other than 0 and 1"
    if not isinstance(cval, int | float | complex | np.number):
        return UNUSUAL
    if isinstance(cval, complex | np.complexfloating) and x.dtype.kind != "c":
        return UNUSUAL
    border = _BORDERS[mode]
    fill = complex(cval) if border is Border.ZEROS else 0
    magnitudes = np.abs(w)
    if not (cmath.isfinite(fill) and math.isfinite(magnitudes.max())):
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
    if skips_zeros and (
        w.dtype.kind == "c" or (w.dtype.kind == "f" and magnitudes.min() <= _NEGLIGIBLE)
    ):
        w = w.copy()
        for part in (w.real, w.imag) if w.dtype.kind == "c" else (w,):
            part[np.abs(part) <= _NEGLIGIBLE] = 0
    geometry = Geometry(x.shape, w.shape, tuple(before), x.shape)
    return Correlation(x, w, geometry, dtype, border, fill, truncates=True, skips_zeros=skips_zeros)


def _result_type(x: Array, output: Any, is_complex: bool) -> DType | None:
    """None unless SciPy would take `output` without a warning or an error."""
    if output is None:
        dtype = np.promote_types(x.dtype, np.complex64) if is_complex else x.dtype
    elif type(output) is np.ndarray and output.shape == x.shape and output.flags.writeable:
        dtype = output.dtype
    elif isinstance(output, type | np.dtype | str) and np.dtype(output).isnative:
        dtype = np.dtype(output)
    else:
        return None
    return dtype.newbyteorder("=") if (dtype.kind == "c") == is_complex else None
