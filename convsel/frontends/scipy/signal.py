"""`scipy.signal`'s convolutions, with its arguments, types and errors."""

import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from convsel.frontends.scipy.calls import Call
from convsel.frontends.scipy.engine.non_finite import localized, seems_finite
from convsel.frontends.scipy.signal_calls import convolution, in_plane, transformed
from convsel.plan.steps import Array
from convsel.runtime.lookup import DeviceLike

_SHORT = 10**6
"""Up to this many products SciPy sums a signal directly, but takes longer to decide that."""


def convolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    *,
    device: DeviceLike = None,
) -> Any:
    """`scipy.signal.convolve`. A NaN stays local under FFT too."""
    a, b = np.asarray(in1), np.asarray(in2)
    if isinstance(call := convolution(a, b, mode, method, device), Call):
        return call.run()
    return _by_scipy(scipy.signal.convolve, a, b, mode, method)


def correlate(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    *,
    device: DeviceLike = None,
) -> Any:
    """`scipy.signal.correlate`. A NaN stays local under FFT too."""
    a, b = np.asarray(in1), np.asarray(in2)
    if isinstance(call := convolution(a, b, mode, method, device, correlates=True), Call):
        return call.run()
    return _by_scipy(scipy.signal.correlate, a, b, mode, method)


def fftconvolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    axes: Any = None,
    *,
    device: DeviceLike = None,
) -> Any:
    """`scipy.signal.fftconvolve`. A NaN stays local, and a small kernel is summed directly."""
    a, b = np.asarray(in1), np.asarray(in2)
    if isinstance(call := transformed(a, b, mode, axes, device), Call):
        return call.run()
    return _kept_local(scipy.signal.fftconvolve, a, b, mode, axes)


def oaconvolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    axes: Any = None,
    *,
    device: DeviceLike = None,
) -> Any:
    """`scipy.signal.oaconvolve`. On a device it is the same as `fftconvolve`."""
    a, b = np.asarray(in1), np.asarray(in2)
    if isinstance(call := transformed(a, b, mode, axes, device), Call):
        return call.run()
    return _kept_local(scipy.signal.oaconvolve, a, b, mode, axes)


def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Any = "full",
    boundary: Any = "fill",
    fillvalue: Any = 0,
    *,
    device: DeviceLike = None,
) -> Any:
    """`scipy.signal.convolve2d`."""
    a: Array = np.asarray(in1)
    b: Array = np.asarray(in2)
    if isinstance(call := in_plane(a, b, mode, boundary, fillvalue, device), Call):
        return call.run()
    return scipy.signal.convolve2d(a, b, mode, boundary, fillvalue)


def correlate2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Any = "full",
    boundary: Any = "fill",
    fillvalue: Any = 0,
    *,
    device: DeviceLike = None,
) -> Any:
    """`scipy.signal.correlate2d`."""
    a: Array = np.asarray(in1)
    b: Array = np.asarray(in2)
    if isinstance(call := in_plane(a, b, mode, boundary, fillvalue, device, correlates=True), Call):
        return call.run()
    return scipy.signal.correlate2d(a, b, mode, boundary, fillvalue)


def choose_conv_method(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Any = "full",
    measure: Any = False,
    *,
    device: DeviceLike = None,
) -> Any:
    """The method that `convolve` would take; with `measure`, the faster one and both times."""
    a: Array = np.asarray(in1)
    b: Array = np.asarray(in2)
    if not isinstance(call := convolution(a, b, mode, "auto", device), Call):
        return scipy.signal.choose_conv_method(a, b, mode, measure)
    if not measure:
        return call.route.method
    runs = {m: partial(convolve, a, b, mode, m, device=device) for m in ("fft", "direct")}
    times = {name: min(timeit.repeat(run, number=1, repeat=3)) for name, run in runs.items()}
    return min(times, key=times.__getitem__), times


def _by_scipy(function: Callable[..., Any], a: Array, b: Array, mode: str, method: str) -> Any:
    if method == "auto" and a.ndim == 1 and 0 < b.size <= a.size <= _SHORT // b.size:
        method = "direct"
    if method == "direct":
        return function(a, b, mode, method)
    return _kept_local(function, a, b, mode, method)


def _kept_local(function: Callable[..., Any], a: Array, b: Array, mode: str, last: Any) -> Any:
    """A call of SciPy's that may use FFT."""
    if (seems_finite(a) and seems_finite(b)) or not a.ndim or "O" in (a.dtype.kind, b.dtype.kind):
        return function(a, b, mode, last)

    def meets(first: Array, second: Array) -> Array:
        return np.asarray(function(first.astype(float), second.astype(float), mode, last) > 0.5)

    return localized(a, b, lambda x, w: function(x, w, mode, last), meets, skips_zeros=False)
