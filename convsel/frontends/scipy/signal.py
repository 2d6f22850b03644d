"""`scipy.signal`'s convolutions, with its arguments, types and errors."""

import timeit
from functools import partial
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from convsel.engine import DeviceLike
from convsel.engine.arrays import is_on_gpu
from convsel.frontends.scipy.dispatch import in_place_of
from convsel.frontends.scipy.explanation import explain
from convsel.frontends.scipy.fallbacks import by_any_method, by_fft
from convsel.frontends.scipy.reading.signal import read_convolve, read_convolve2d, read_fftconvolve


@in_place_of("scipy.signal", "in1", "in2", around_scipy=by_any_method)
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
    return read_convolve(in1, in2, mode, method, enable_fast_math)


@in_place_of("scipy.signal", "in1", "in2", around_scipy=by_any_method)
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
    return read_convolve(in1, in2, mode, method, enable_fast_math, correlates=True)


@in_place_of("scipy.signal", "in1", "in2", around_scipy=by_fft)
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
    return read_fftconvolve(in1, in2, mode, axes)


@in_place_of("scipy.signal", "in1", "in2", around_scipy=by_fft)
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
    return read_fftconvolve(in1, in2, mode, axes)


@in_place_of("scipy.signal", "in1", "in2")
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
    return read_convolve2d(in1, in2, mode, boundary, fillvalue, enable_fast_math)


@in_place_of("scipy.signal", "in1", "in2")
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
    return read_convolve2d(in1, in2, mode, boundary, fillvalue, enable_fast_math, correlates=True)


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
    way = explain(convolve, in1, in2, mode, device=device, enable_fast_math=enable_fast_math)
    if not way.on_device:
        return scipy.signal.choose_conv_method(np.asarray(in1), np.asarray(in2), mode, measure)
    if not measure:
        # `method="fft"` would lose the test that makes a guarded FFT as accurate as direct sums.
        return "fft" if way.method == "fft" and not way.guarded else "direct"

    def run(method: str) -> None:
        result = convolve(in1, in2, mode, method, device=device)
        if is_on_gpu(result):
            result.sum().item()  # waits for it

    runs = {method: partial(run, method) for method in ("fft", "direct")}
    times = {name: min(timeit.repeat(run, number=1, repeat=3)) for name, run in runs.items()}
    return min(times, key=times.__getitem__), times
