"""`scipy.signal`'s FIR filters as passes along one axis, or along two for `sepfir2d`."""

import math
import operator
from functools import lru_cache
from typing import Any

import numpy as np
import scipy
from numpy.lib.array_utils import normalize_axis_index

from convsel.frontends.scipy.reading import scipy_times
from convsel.frontends.scipy.reading.calls import (
    TOO_SMALL,
    UNUSUAL,
    Array,
    Operand,
    SeparableCall,
    fill_of,
    known_non_finite,
)
from convsel.frontends.scipy.reading.ndimage import BORDERS
from convsel.plan.sizes import ceil_div
from convsel.problem.correlation import FLOAT32, FLOAT64, Accuracy, DType
from convsel.problem.enums import Border
from convsel.problem.placeholder import Placeholder
from convsel.problem.separable import Extrapolation, Pass, Separable

RECURSIVE = "the filter is recursive"
EXTENSIONS: dict[str, Border | Extrapolation] = {
    "constant": Border.ZEROS,
    "symmetric": Border.SYMMETRIC,
    "reflect": Border.REFLECT,
    "edge": Border.REPLICATE,
    "wrap": Border.CIRCULAR,
} | {each.lower(): each for each in Extrapolation if each is not Extrapolation.ODD}
"""The modes of `upfirdn`."""
_PADDINGS: dict[str | None, Border | Extrapolation] = {
    "odd": Extrapolation.ODD,
    "even": Border.REFLECT,
    "constant": Border.REPLICATE,
    None: Border.REPLICATE,
}
_SAVGOL_MODES = ("mirror", "constant", "nearest", "wrap")
_DESIGNS_KEPT = 64


def _call(
    x: Operand,
    dtype: DType,
    passes: list[Pass],
    weights: list[Operand],
    seconds: float,
    **more: Any,
) -> SeparableCall | str:
    if not x.size or any(map(known_non_finite, weights)):
        return "the array is empty, or a weight is not finite"
    if (x.dtype.kind == "c") != (dtype.kind == "c") or any(w.dtype.kind == "c" for w in weights):
        return "the filter is complex"
    src = x.dtype if x.dtype.isnative else x.dtype.newbyteorder("=")
    f = Separable(x.shape, src, dtype, (tuple(passes),), **more)
    return SeparableCall(f, x, weights, seconds * (2 if dtype.kind == "c" else 1))


def as_operand(values: Any) -> Operand:
    """Taps as an array, unless they stay on a GPU."""
    return values if isinstance(values, Placeholder) else np.asarray(values)


def _reversed(taps: Operand, up: int = 1) -> Operand:
    """The weights of a pass that convolves with some taps. A GPU rearranges its own."""
    if isinstance(taps, Placeholder):
        return taps
    table = np.zeros((ceil_div(taps.size, up), up), taps.dtype)
    table.ravel()[: taps.size] = taps
    return table[::-1].ravel()


def _taps_of(values: Any) -> Operand:
    taps = values if isinstance(values, Placeholder) else np.atleast_1d(values)
    if taps.ndim != 1 or not taps.size or taps.dtype.kind not in "iufc":
        raise ValueError("taps are a vector of numbers")
    return taps


def read_upfirdn(
    h: Any, x: Operand, up: Any, down: Any, axis: Any, mode: Any, cval: Any
) -> SeparableCall | str:
    """`upfirdn`."""
    up, down = int(up), int(down)
    if np.ndim(h) != 1 or up < 1 or down < 1:
        return UNUSUAL
    h, axis = _taps_of(h), normalize_axis_index(axis, x.ndim)
    outputs = ceil_div((x.shape[axis] - 1) * up + h.size, down)
    return _resampling(h, x, up, down, axis, EXTENSIONS[mode.lower()], cval, 0, outputs)


def _resampling(
    h: Operand,
    x: Operand,
    up: int,
    down: int,
    axis: int,
    border: Border | Extrapolation,
    cval: Any,
    first: int,
    outputs: int,
) -> SeparableCall | str:
    """Some of the outputs of `upfirdn`, from `first` on."""
    taps, dtype = ceil_div(h.size, up), np.result_type(h.dtype, x.dtype, FLOAT32)
    seconds = scipy_times.upfirdn_seconds(x.size // x.shape[axis] * outputs, taps)
    if scipy_times.too_small_for_passes(seconds, x):
        return TOO_SMALL
    fill = fill_of(cval)
    fill = fill if border is Border.ZEROS else 0.0
    whole = Pass(axis, taps, taps - 1, outputs, border, fill, False, up, down)
    part = whole.part(first, outputs) if first else whole
    return _call(x, dtype, [part], [_reversed(h, up)], seconds)


def read_resample_poly(
    x: Operand, up: Any, down: Any, axis: Any, window: Any, padtype: Any, cval: Any
) -> SeparableCall | str:
    """`resample_poly`, with a `padtype` that is one of `upfirdn`'s modes."""
    if up != int(up) or down != int(down) or min(up, down) < 1:
        return UNUSUAL
    if cval is not None and padtype != "constant":
        return UNUSUAL
    divisor, axis = math.gcd(int(up), int(down)), normalize_axis_index(axis, x.ndim)
    up, down, size = int(up) // divisor, int(down) // divisor, x.shape[axis]
    if up == down:
        copy = Separable(x.shape, x.dtype, x.dtype, ((Pass(axis, 1, 0, size),),))
        return SeparableCall(copy, x, [np.ones(1)], 0)
    if isinstance(window, list | np.ndarray):
        h = _taps_of(window if np.ndim(window) else None)
    else:
        h = _low_pass(20 * max(up, down) + 1, max(up, down), window)
        h = h.astype(FLOAT32) if x.dtype.char in "fF" else h
    # The zeros in front put the filter's centre on an output. Those behind only add outputs.
    delay, outputs = (len(h) - 1) // 2, ceil_div(size * up, down)
    front = down - delay % down
    first = (delay + front) // down
    padded = np.zeros(
        max(front + len(h), (outputs + first - 1) * down + 1 - (size - 1) * up), h.dtype
    )
    padded[front : front + len(h)] = h * up
    return _resampling(padded, x, up, down, axis, EXTENSIONS[padtype], cval or 0, first, outputs)


@lru_cache(_DESIGNS_KEPT)
def _low_pass(taps: int, factor: int, window: Any) -> Array:
    return np.asarray(scipy.signal.firwin(taps, 1.0 / factor, window=window))


def decimation_taps(x: Operand, q: int, n: Any, ftype: Any) -> Array | str:
    """The filter of `decimate`, if that is FIR."""
    if isinstance(ftype, str):
        if ftype != "fir":
            return RECURSIVE if ftype == "iir" else UNUSUAL
        taps = _low_pass(1 + (20 * q if n is None else operator.index(n)), q, "hamming")
        return taps.astype(FLOAT32) if x.dtype.char in "fF" else taps
    if not isinstance(ftype, scipy.signal.dlti):
        return UNUSUAL
    system = ftype.to_tf()
    return np.asarray(system.num / system.den) if len(system.den) == 1 else RECURSIVE


def read_decimate(x: Operand, q: int, h: Array, axis: Any, zero_phase: Any) -> SeparableCall | str:
    """`decimate` with the taps `h`."""
    if zero_phase:
        return read_resample_poly(x, 1, q, axis, h, "constant", None)
    axis = normalize_axis_index(axis, x.ndim)
    if q < 1:
        return UNUSUAL
    return _resampling(h, x, 1, q, axis, Border.ZEROS, 0, 0, ceil_div(x.shape[axis], q))


def fir_taps(b: Any, a: Any, *arrays: Operand) -> Array | str:
    """The taps of an FIR filter, in the precision of its result on some arrays."""
    b, a = _taps_of(b), _taps_of(a)
    if a.size > 1:
        return RECURSIVE
    dtype = np.result_type(b, a, *(each.dtype for each in arrays if each is not None))
    if dtype.char not in "fdFD" or not a[0]:
        return UNUSUAL
    is_real = arrays[0].dtype.kind == "c" and "c" not in (b.dtype.kind, a.dtype.kind)
    return np.asarray(np.divide(b, a, dtype=np.finfo(dtype).dtype if is_real else dtype))


def is_too_small_for_lfilter(b: Any, x: Operand, axis: Any) -> bool:
    """Whether even finding the `fir_taps` would take a noticeable part of SciPy's time."""
    return scipy_times.too_small(scipy_times.lfilter_seconds(x.size, x.shape[axis], np.size(b)), x)


def read_lfilter_on_gpu(
    b: Placeholder, a: Placeholder, x: Operand, axis: Any
) -> SeparableCall | str:
    """`lfilter` from rest, with taps that stay where they are."""
    if a.size > 1:
        return RECURSIVE
    axis, dtype = normalize_axis_index(axis, x.ndim), np.result_type(b.dtype, a.dtype, x.dtype)
    return _call(x, dtype, [Pass(axis, b.size, b.size - 1, x.shape[axis])], [b, a], 0)


def read_lfilter(h: Array, x: Operand, axis: Any, state: Operand | None) -> SeparableCall | str:
    """`lfilter` from rest, with the `fir_taps` `h`. The first `state` is only checked."""
    axis = normalize_axis_index(axis, x.ndim)
    if state is not None:
        allowed = [(len(h) - 1,) if a == axis else (1, n) for a, n in enumerate(x.shape)]
        if not all(n in lengths for n, lengths in zip(state.shape, allowed, strict=True)):
            return UNUSUAL
    seconds = scipy_times.lfilter_seconds(x.size, x.shape[axis], len(h))
    causal = Pass(axis, len(h), len(h) - 1, x.shape[axis])
    return _call(x, np.result_type(h, x.dtype), [causal], [h[::-1]], seconds)


def read_filtfilt(
    b: Any, a: Any, x: Operand, axis: Any, padtype: Any, padlen: Any
) -> SeparableCall | str:
    """`filtfilt`. Each direction starts from the steady state of its first value."""
    dtype = _filtfilt_type(_taps_of(b).dtype, _taps_of(a).dtype, x.dtype)
    if isinstance(h := fir_taps(b, a, x, np.empty(0, dtype)), str):
        return h
    axis, taps, border = normalize_axis_index(axis, x.ndim), len(h), _PADDINGS[padtype]
    edge = 0 if padtype is None else 3 * taps if padlen is None else operator.index(padlen)
    if not 0 <= edge < (size := x.shape[axis]) or taps < 2 or x.dtype.kind == "b":
        return UNUSUAL
    seconds = scipy_times.filtfilt_seconds(x.size, size, taps)
    if edge >= taps - 1:  # no output then depends on how a direction starts
        passes = [Pass(axis, 2 * taps - 1, taps - 1, size, border)]
        weights = [np.convolve(h.astype(np.result_type(h, FLOAT64)), h[::-1])]
    else:
        passes = [Pass(axis, 1, edge, size + 2 * edge, border)] * bool(edge)
        passes.append(Pass(axis, taps, taps - 1, size + 2 * edge, Border.REPLICATE))
        passes.append(Pass(axis, taps, -edge, size, Border.REPLICATE))
        weights = [np.ones(1)] * bool(edge) + [h[::-1], h]
    call = _call(x, dtype, passes, weights, seconds)
    return call if isinstance(call, str) else call._replace(least_size=edge + 1)


@lru_cache(_DESIGNS_KEPT)
def _filtfilt_type(b: DType, a: DType, x: DType) -> DType:
    """The type of the result, which depends on SciPy's version."""
    return scipy.signal.filtfilt(np.ones(2, b), np.ones(1, a), np.ones(7, x)).dtype


def read_savgol(
    x: Operand,
    window: Any,
    order: Any,
    deriv: Any,
    delta: Any,
    axis: Any,
    mode: Any,
    cval: Any,
    enable_fast_math: bool,
) -> SeparableCall | str:
    """`savgol_filter`."""
    axis, fits = normalize_axis_index(axis, x.ndim), mode == "interp"
    window, order, deriv = map(operator.index, (window, order, deriv))
    size, half = x.shape[axis], window // 2
    if x.dtype.kind not in "biuf" or (window > size if fits else mode not in _SAVGOL_MODES):
        return UNUSUAL
    fill = fill_of(cval) if mode == "constant" else 0.0
    design = window, order, deriv, float(delta)
    passes = [Pass(axis, window, window - 1 - half, size, BORDERS.get(mode, Border.ZEROS), fill)]
    weights, edges = [_savgol_weights(*design)], tuple[tuple[int, Pass], ...]()
    if fits and half:  # each output near an end is a phase of its own, over the same window
        ends = (0, 0), (size - half, window - size)
        edges = tuple((first, Pass(axis, window, before, half, up=half)) for first, before in ends)
        weights += _fitted_ends(*design)
    seconds = scipy_times.savgol_seconds(x.size, window)
    accuracy = Accuracy.WINDOW if enable_fast_math else Accuracy.WINDOW_IN_DOUBLES
    dtype = FLOAT32 if x.dtype == FLOAT32 else FLOAT64
    return _call(x, dtype, passes, weights, seconds, accuracy=accuracy, edges=edges)


@lru_cache(_DESIGNS_KEPT)
def _savgol_weights(window: int, order: int, deriv: int, delta: float) -> Array:
    return np.asarray(scipy.signal.savgol_coeffs(window, order, deriv, delta))[::-1]


@lru_cache(_DESIGNS_KEPT)
def _fitted_ends(window: int, order: int, deriv: int, delta: float) -> list[Array]:
    """The weights, as [input][output], that evaluate the polynomial fitted to each end."""
    places, half, legendre = np.linspace(-1, 1, window), window // 2, np.polynomial.legendre
    coefficients = np.linalg.pinv(legendre.legvander(places, order))
    derivative = legendre.legder(coefficients, deriv, 2 / ((window - 1) * delta))
    return [legendre.legval(each, derivative).ravel() for each in (places[:half], places[-half:])]


def read_sepfir2d(x: Operand, hrow: Any, hcol: Any) -> SeparableCall | str:
    """`sepfir2d`."""
    filters = as_operand(hcol), as_operand(hrow)
    if x.ndim != 2 or any(h.ndim != 1 or not h.size % 2 for h in filters):
        return UNUSUAL
    seconds = scipy_times.sepfir2d_seconds(x.size, filters[0].size + filters[1].size)
    if scipy_times.too_small_for_passes(seconds, x):
        return TOO_SMALL
    # SciPy casts a list to the input's type, but refuses an array that is of a wider one.
    kinds = [
        (h.dtype, hasattr(given, "dtype")) for h, given in zip(filters, (hcol, hrow), strict=True)
    ]
    dtype = _sepfir2d_type(x.dtype, *kinds)
    passes = [
        Pass(axis, h.size, h.size // 2, x.shape[axis], Border.SYMMETRIC)
        for axis, h in enumerate(filters)
    ]
    return _call(x, dtype, passes, [*map(_reversed, filters)], seconds)


@lru_cache(_DESIGNS_KEPT)
def _sepfir2d_type(x: DType, *filters: tuple[DType, bool]) -> DType:
    ones: list[Any] = [
        np.ones(1, t) if is_array else np.ones(1, t).tolist() for t, is_array in filters
    ]
    return scipy.signal.sepfir2d(np.ones((2, 2), x), *ones[::-1]).dtype
