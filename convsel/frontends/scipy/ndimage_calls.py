"""`scipy.ndimage`'s calls as correlations. One that is in any way amiss is left to SciPy."""

import cmath
from typing import Any

import numpy as np

from convsel.frontends.scipy.calls import AMISS, Call, call_of, too_small
from convsel.frontends.scipy.engine.correlation import Correlation, Geometry
from convsel.frontends.scipy.programs.shape import DType
from convsel.plan.steps import Array
from convsel.problem.enums import Border
from convsel.runtime.lookup import DeviceLike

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

# The least that SciPy takes, in seconds of a current CPU.
_OUTPUT, _PRODUCT, _PRODUCT_1D = 2e-9, 9e-10, 4e-10
_BOTH_COMPLEX = 1.5
"""Beyond what `call_of` allows for complex values: four real filters take SciPy three times one."""


def along_axis(
    x: Array,
    w: Array,
    axis: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    device: DeviceLike,
    flips: bool,
) -> Call | str:
    """`convolve1d` or `correlate1d`."""
    peer = x.size * (_OUTPUT + w.size * _PRODUCT_1D)
    if reason := too_small(peer, device):
        return reason
    if not (_is_integer(axis) and _is_integer(origin)):
        return AMISS
    own = _correlation(x, w, [axis], [origin], output, mode, cval, flips, skips_zeros=False)
    return _call(own, output, device, peer)


def in_window(
    x: Array,
    w: Array,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
    device: DeviceLike,
    flips: bool,
) -> Call | str:
    """`convolve` or `correlate`."""
    if reason := too_small(x.size * (_OUTPUT + w.size * _PRODUCT), device):
        return reason
    axes = range(x.ndim) if axes is None else [axes] if _is_integer(axes) else axes
    if not isinstance(axes, range | list | tuple | np.ndarray):
        return AMISS
    origins = [origin] * len(axes) if _is_integer(origin) else origin
    if not isinstance(origins, list | tuple | np.ndarray) or len(origins) != len(axes):
        return AMISS
    if not all(map(_is_integer, (*axes, *origins))):
        return AMISS
    if len(axes) == x.ndim:  # SciPy then takes the origins in the array's order
        axes = sorted(axes, key=lambda axis: axis % x.ndim)
    own = _correlation(x, w, list(axes), list(origins), output, mode, cval, flips, skips_zeros=True)
    taps = 0 if isinstance(own, str) else int(np.count_nonzero(own.w))
    return _call(own, output, device, x.size * (_OUTPUT + taps * _PRODUCT))


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer)


def _call(c: Correlation | str, output: Any, device: DeviceLike, peer: float) -> Call | str:
    if isinstance(c, str):
        return c
    both_complex = c.x.dtype.kind == c.w.dtype.kind == "c"
    call = call_of(c, device, peer * (_BOTH_COMPLEX if both_complex else 1))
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
        return AMISS
    if x.dtype.kind not in "biufc" or w.dtype.kind not in "biufc" or x.dtype.char == "e":
        return f"no device computes with {x.dtype} and {w.dtype}"
    dtype = _result_type(x, output, "c" in (x.dtype.kind, w.dtype.kind))
    if dtype is None or not isinstance(mode, str) or mode not in _BORDERS:
        return AMISS
    if dtype.kind == "b":
        return "SciPy fills a boolean result with bytes other than 0 and 1"
    if not isinstance(cval, int | float | complex | np.number):
        return AMISS
    if isinstance(cval, complex | np.complexfloating) and x.dtype.kind != "c":
        return AMISS
    border = _BORDERS[mode]
    fill = complex(cval) if border is Border.ZEROS else 0
    if not (cmath.isfinite(fill) and np.isfinite(w).all()):
        return "cval or a weight is not finite"
    taps = iter(w.shape)
    w = w.reshape([next(taps) if axis in named else 1 for axis in range(x.ndim)])
    before = [n // 2 + named.get(axis, 0) for axis, n in enumerate(w.shape)]
    if not all(0 <= each < n for each, n in zip(before, w.shape, strict=True)):
        return AMISS
    if flips:
        w, before = np.flip(w), [n - 1 - each for each, n in zip(before, w.shape, strict=True)]
    elif w.dtype.kind == "c":
        w = w.conj()
    if skips_zeros and w.dtype.kind in "fc":
        w = w.copy()
        for part in (w.real, w.imag) if w.dtype.kind == "c" else (w,):
            part[np.abs(part) <= _NEGLIGIBLE] = 0
    geometry = Geometry(x.shape, w.shape, tuple(before), x.shape)
    return Correlation(x, w, geometry, dtype, border, fill, True, skips_zeros)


def _result_type(x: Array, output: Any, is_complex: bool) -> DType | None:
    """None unless SciPy would take `output` without a word."""
    if output is None:
        dtype = np.promote_types(x.dtype, np.complex64) if is_complex else x.dtype
    elif type(output) is np.ndarray and output.shape == x.shape and output.flags.writeable:
        dtype = output.dtype
    elif isinstance(output, type | np.dtype | str) and np.dtype(output).isnative:
        dtype = np.dtype(output)
    else:
        return None
    return dtype.newbyteorder("=") if (dtype.kind == "c") == is_complex else None
