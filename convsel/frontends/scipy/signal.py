"""`scipy.signal`'s convolutions, with its arguments, types and errors."""

import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from convsel.engine import DeviceLike
from convsel.engine.arrays import localized, seems_finite, without_overflow
from convsel.frontends.scipy.calls import Array, Call
from convsel.frontends.scipy.signal_calls import read_convolve, read_convolve2d, read_fftconvolve

_SHORT = 10**6
"""Up to this many products SciPy sums a signal directly, but takes longer to decide that."""


def convolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Convolve two N-dimensional arrays, as `scipy.signal.convolve` does.

    NaN and infinities reach only the outputs whose windows hold them, under FFT too.

    Parameters
    ----------
    in1, in2 : array_like
        The two arrays, which have the same number of dimensions.
    mode : {"full", "same", "valid"}, optional
        Keep every output, as many as `in1` has, or those whose windows need no padding.
    method : {"auto", "direct", "fft"}, optional
        "auto" takes the faster, and is as accurate as the method that SciPy would take.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow FFT without its accuracy test where SciPy would sum directly.

    Returns
    -------
    ndarray
        The convolution, with the shape and dtype that SciPy gives.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`.

    Examples
    --------
    >>> from convsel.scipy import signal
    >>> signal.convolve([1, 2, 3], [0, 1, 2])
    array([0, 1, 4, 7, 6])
    """
    a, b = np.asarray(in1), np.asarray(in2)
    if isinstance(call := read_convolve(a, b, mode, method, device, enable_fast_math), Call):
        return call.run()
    return _by_scipy(scipy.signal.convolve, a, b, mode, method)


def correlate(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Cross-correlate two N-dimensional arrays, as `scipy.signal.correlate` does.

    NaN and infinities reach only the outputs whose windows hold them, under FFT too.

    Parameters
    ----------
    in1, in2 : array_like
        The two arrays, which have the same number of dimensions.
    mode : {"full", "same", "valid"}, optional
        Keep every output, as many as `in1` has, or those whose windows need no padding.
    method : {"auto", "direct", "fft"}, optional
        "auto" takes the faster, and is as accurate as the method that SciPy would take.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow FFT without its accuracy test where SciPy would sum directly.

    Returns
    -------
    ndarray
        The cross-correlation, with the shape and dtype that SciPy gives.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`.

    Examples
    --------
    >>> from convsel.scipy import signal
    >>> signal.correlate([1, 2, 3], [0, 1, 2], "valid")
    array([8])
    """
    a, b = np.asarray(in1), np.asarray(in2)
    call = read_convolve(a, b, mode, method, device, enable_fast_math, correlates=True)
    if isinstance(call, Call):
        return call.run()
    return _by_scipy(scipy.signal.correlate, a, b, mode, method)


def fftconvolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    axes: Any = None,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Convolve two N-dimensional arrays, as `scipy.signal.fftconvolve` does.

    A small kernel is summed directly.
    NaN and infinities reach only the outputs whose windows hold them.

    Parameters
    ----------
    in1, in2 : array_like
        The two arrays, which have the same number of dimensions.
    mode : {"full", "same", "valid"}, optional
        Keep every output, as many as `in1` has, or those whose windows need no padding.
    axes : int or sequence of int, optional
        The axes to convolve; all by default. Along the others, signals are independent.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Has no effect here, since SciPy's own function uses FFT.

    Returns
    -------
    ndarray
        The convolution, with the shape and dtype that SciPy gives.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`.

    Examples
    --------
    >>> from convsel.scipy import signal
    >>> signal.fftconvolve([1.0, 2.0, 3.0], [1.0, 1.0]).round(6)
    array([1., 3., 5., 3.])
    """
    a, b = np.asarray(in1), np.asarray(in2)
    if isinstance(call := read_fftconvolve(a, b, mode, axes, device), Call):
        return call.run()
    return _with_extremes_local(scipy.signal.fftconvolve, a, b, mode, axes)


def oaconvolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    axes: Any = None,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Convolve two N-dimensional arrays, as `scipy.signal.oaconvolve` does.

    On a device this is the same as `fftconvolve`, which also works in blocks.

    Parameters
    ----------
    in1, in2 : array_like
        The two arrays, which have the same number of dimensions.
    mode : {"full", "same", "valid"}, optional
        Keep every output, as many as `in1` has, or those whose windows need no padding.
    axes : int or sequence of int, optional
        The axes to convolve; all by default. Along the others, signals are independent.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Has no effect here, since SciPy's own function uses FFT.

    Returns
    -------
    ndarray
        The convolution, with the shape and dtype that SciPy gives.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`.

    Examples
    --------
    >>> from convsel.scipy import signal
    >>> signal.oaconvolve([1.0, 2.0, 3.0], [1.0, 1.0], "valid").round(6)
    array([3., 5.])
    """
    a, b = np.asarray(in1), np.asarray(in2)
    if isinstance(call := read_fftconvolve(a, b, mode, axes, device), Call):
        return call.run()
    return _with_extremes_local(scipy.signal.oaconvolve, a, b, mode, axes)


def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Any = "full",
    boundary: Any = "fill",
    fillvalue: Any = 0,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Convolve two 2-D arrays, as `scipy.signal.convolve2d` does.

    Each output's error is bounded by its own window, as that of a direct sum is.

    Parameters
    ----------
    in1, in2 : array_like
        The two 2-D arrays.
    mode : {"full", "same", "valid"}, optional
        Keep every output, as many as `in1` has, or those whose windows need no padding.
    boundary : {"fill", "wrap", "symm"}, optional
        How `in1` is extended beyond its edges.
    fillvalue : scalar, optional
        The value of a "fill" boundary.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow FFT without its accuracy test.

    Returns
    -------
    ndarray
        The convolution, with the shape and dtype that SciPy gives.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`.

    Examples
    --------
    >>> from convsel.scipy import signal
    >>> signal.convolve2d([[1, 2], [3, 4]], [[1, 1]], "same", "wrap")
    array([[3, 3],
           [7, 7]])
    """
    a: Array = np.asarray(in1)
    b: Array = np.asarray(in2)
    call = read_convolve2d(a, b, mode, boundary, fillvalue, device, enable_fast_math)
    if isinstance(call, Call):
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
    enable_fast_math: bool = False,
) -> Any:
    """Cross-correlate two 2-D arrays, as `scipy.signal.correlate2d` does.

    Each output's error is bounded by its own window, as that of a direct sum is.

    Parameters
    ----------
    in1, in2 : array_like
        The two 2-D arrays.
    mode : {"full", "same", "valid"}, optional
        Keep every output, as many as `in1` has, or those whose windows need no padding.
    boundary : {"fill", "wrap", "symm"}, optional
        How `in1` is extended beyond its edges.
    fillvalue : scalar, optional
        The value of a "fill" boundary.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow FFT without its accuracy test.

    Returns
    -------
    ndarray
        The cross-correlation, with the shape and dtype that SciPy gives.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`.

    Examples
    --------
    >>> from convsel.scipy import signal
    >>> signal.correlate2d([[1, 2], [3, 4]], [[1, -1]], "valid")
    array([[-1],
           [-1]])
    """
    a: Array = np.asarray(in1)
    b: Array = np.asarray(in2)
    call = read_convolve2d(
        a, b, mode, boundary, fillvalue, device, enable_fast_math, correlates=True
    )
    if isinstance(call, Call):
        return call.run()
    return scipy.signal.correlate2d(a, b, mode, boundary, fillvalue)


def choose_conv_method(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Any = "full",
    measure: Any = False,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Find the `method` to pass to `convolve`, as `scipy.signal.choose_conv_method` does.

    Parameters
    ----------
    in1, in2 : array_like
        The two arrays, which have the same number of dimensions.
    mode : {"full", "same", "valid"}, optional
        Keep every output, as many as `in1` has, or those whose windows need no padding.
    measure : bool, optional
        Time both methods, in place of estimating them.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow "fft" where SciPy would sum directly, which is the more accurate.

    Returns
    -------
    method : str
        "direct" or "fft".
    times : dict
        The seconds of each method. It is returned only with `measure`.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`.

    Examples
    --------
    >>> from convsel.scipy import signal
    >>> signal.choose_conv_method([1.0, 2.0, 3.0], [1.0, 1.0])
    'direct'
    """
    a: Array = np.asarray(in1)
    b: Array = np.asarray(in2)
    if not isinstance(call := read_convolve(a, b, mode, "auto", device, enable_fast_math), Call):
        return scipy.signal.choose_conv_method(a, b, mode, measure)
    if not measure:
        # `method="fft"` would lose the test that makes a guarded FFT as accurate as direct sums.
        return "direct" if call.route.approach.guarded else call.route.approach.method
    runs = {m: partial(convolve, a, b, mode, m, device=device) for m in ("fft", "direct")}
    times = {name: min(timeit.repeat(run, number=1, repeat=3)) for name, run in runs.items()}
    return min(times, key=times.__getitem__), times


def _by_scipy(function: Callable[..., Any], a: Array, b: Array, mode: str, method: str) -> Any:
    if method == "auto" and a.ndim == 1 and 0 < b.size <= a.size <= _SHORT // b.size:
        method = "direct"
    if method == "direct":
        return function(a, b, mode, method)
    return _with_extremes_local(function, a, b, mode, method)


def _with_extremes_local(
    function: Callable[..., Any], a: Array, b: Array, mode: str, last: Any
) -> Any:
    """A call of SciPy's that may use FFT, where NaN, infinities and huge values stay local."""
    if (seems_finite(a) and seems_finite(b)) or not a.ndim or "O" in (a.dtype.kind, b.dtype.kind):
        return function(a, b, mode, last)

    def meets(first: Array, second: Array) -> Array:
        return np.asarray(function(first.astype(float), second.astype(float), mode, last) > 0.5)

    def sums(x: Array, w: Array) -> Array:
        return without_overflow(x, w, lambda *pair: function(*pair, mode, last), meets)

    return localized(a, b, sums, meets, skips_zeros=False)
