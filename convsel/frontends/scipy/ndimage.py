"""`scipy.ndimage`'s convolutions, with its arguments, types and errors."""

from typing import Any

from numpy.typing import ArrayLike

from convsel.engine import DeviceLike
from convsel.frontends.scipy.dispatch import in_place_of
from convsel.frontends.scipy.reading.ndimage import read_filter, read_filter1d


@in_place_of("scipy.ndimage", "input", "weights")
def convolve(
    input: ArrayLike,
    weights: ArrayLike,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Convolve an array with a kernel, as `scipy.ndimage.convolve` does.

    Sums are in doubles, and each output's error is bounded by its own window.

    Parameters
    ----------
    input : array_like
        The array to filter.
    weights : array_like
        The kernel, with one dimension for each of `axes`.
    output : ndarray or dtype, optional
        The array for the result, or its dtype. The default is the input's dtype.
    mode : {"reflect", "constant", "nearest", "mirror", "wrap"}, optional
        How the input is extended beyond its edges. SciPy's "grid-" names are taken too.
    cval : scalar, optional
        The value of a "constant" border.
    origin : int or sequence of int, optional
        How far the kernel is shifted from being centred.
    axes : sequence of int, optional
        The axes to filter; all by default.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow float32 to be summed in floats, and FFT without its accuracy test.

    Returns
    -------
    ndarray
        The filtered array, of the input's shape.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`.

    Examples
    --------
    >>> from convsel.scipy import ndimage
    >>> ndimage.convolve([[1, 2, 3]], [[1, 0, 0]], mode="constant")
    array([[2, 3, 0]])
    """
    return read_filter(
        input, weights, output, mode, cval, origin, axes, enable_fast_math, flips=True
    )


@in_place_of("scipy.ndimage", "input", "weights")
def correlate(
    input: ArrayLike,
    weights: ArrayLike,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Correlate an array with a kernel, as `scipy.ndimage.correlate` does.

    Sums are in doubles, and each output's error is bounded by its own window.

    Parameters
    ----------
    input : array_like
        The array to filter.
    weights : array_like
        The kernel, with one dimension for each of `axes`.
    output : ndarray or dtype, optional
        The array for the result, or its dtype. The default is the input's dtype.
    mode : {"reflect", "constant", "nearest", "mirror", "wrap"}, optional
        How the input is extended beyond its edges. SciPy's "grid-" names are taken too.
    cval : scalar, optional
        The value of a "constant" border.
    origin : int or sequence of int, optional
        How far the kernel is shifted from being centred.
    axes : sequence of int, optional
        The axes to filter; all by default.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow float32 to be summed in floats, and FFT without its accuracy test.

    Returns
    -------
    ndarray
        The filtered array, of the input's shape.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`.

    Examples
    --------
    >>> from convsel.scipy import ndimage
    >>> ndimage.correlate([[1, 2, 3]], [[1, 0, 0]], mode="constant")
    array([[0, 1, 2]])
    """
    return read_filter(
        input, weights, output, mode, cval, origin, axes, enable_fast_math, flips=False
    )


@in_place_of("scipy.ndimage", "input", "weights")
def convolve1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Convolve along one axis, as `scipy.ndimage.convolve1d` does.

    Sums are in doubles, and each output's error is bounded by its own window.

    Parameters
    ----------
    input : array_like
        The array to filter.
    weights : array_like
        The 1-D kernel.
    axis : int, optional
        The axis to filter.
    output : ndarray or dtype, optional
        The array for the result, or its dtype. The default is the input's dtype.
    mode : {"reflect", "constant", "nearest", "mirror", "wrap"}, optional
        How the input is extended beyond its edges. SciPy's "grid-" names are taken too.
    cval : scalar, optional
        The value of a "constant" border.
    origin : int, optional
        How far the kernel is shifted from being centred.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow float32 to be summed in floats, and FFT without its accuracy test.

    Returns
    -------
    ndarray
        The filtered array, of the input's shape.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`.

    Examples
    --------
    >>> from convsel.scipy import ndimage
    >>> ndimage.convolve1d([1, 2, 4], [1, 0, -1], mode="nearest")
    array([1, 3, 2])
    """
    return read_filter1d(
        input, weights, axis, output, mode, cval, origin, enable_fast_math, flips=True
    )


@in_place_of("scipy.ndimage", "input", "weights")
def correlate1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Correlate along one axis, as `scipy.ndimage.correlate1d` does.

    Sums are in doubles, and each output's error is bounded by its own window.

    Parameters
    ----------
    input : array_like
        The array to filter.
    weights : array_like
        The 1-D kernel.
    axis : int, optional
        The axis to filter.
    output : ndarray or dtype, optional
        The array for the result, or its dtype. The default is the input's dtype.
    mode : {"reflect", "constant", "nearest", "mirror", "wrap"}, optional
        How the input is extended beyond its edges. SciPy's "grid-" names are taken too.
    cval : scalar, optional
        The value of a "constant" border.
    origin : int, optional
        How far the kernel is shifted from being centred.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow float32 to be summed in floats, and FFT without its accuracy test.

    Returns
    -------
    ndarray
        The filtered array, of the input's shape.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`.

    Examples
    --------
    >>> from convsel.scipy import ndimage
    >>> ndimage.correlate1d([1, 2, 4], [1, 0, -1], mode="nearest")
    array([-1, -3, -2])
    """
    return read_filter1d(
        input, weights, axis, output, mode, cval, origin, enable_fast_math, flips=False
    )
