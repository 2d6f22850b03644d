"""`scipy.ndimage`'s Gaussian, uniform and derivative filters, with its arguments and errors.

They sum in doubles. An integer result is truncated after each axis, and equals SciPy's.
"""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from convsel.engine import DeviceLike
from convsel.frontends.scipy.dispatch import in_place_of
from convsel.frontends.scipy.fallbacks import with_input_kept
from convsel.frontends.scipy.reading.filters import (
    PREWITT,
    SOBEL,
    Gaussians,
    axes_of,
    edge_term,
    gaussian_derivatives,
    laplace_terms,
    mean_along,
    read_terms,
    uniform_term,
)


@in_place_of("scipy.ndimage", "input")
def gaussian_filter(
    input: ArrayLike,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Smooth an array with a Gaussian, as `scipy.ndimage.gaussian_filter` does.

    Parameters
    ----------
    input : array_like
        The array to filter.
    sigma : scalar or sequence of scalar
        The standard deviation of the Gaussian, for all the axes or for each.
    order : int or sequence of int, optional
        The order of the Gaussian's derivative, for all the axes or for each.
    output : array or dtype, optional
        The array for the result, or its dtype. The default is the input's dtype.
    mode : str or sequence of str, optional
        How the input is extended beyond its edges: "reflect", "constant", "nearest", "mirror" or
        "wrap".
    cval : scalar, optional
        The value of a "constant" border.
    truncate : float, optional
        The number of standard deviations at which the filter ends.
    radius : int or sequence of int, optional
        The taps on each side of the centre. It overrides `truncate`.
    axes : sequence of int, optional
        The axes to filter; all by default.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow float32 to be summed in floats.

    Returns
    -------
    array
        The filtered array, of the input's shape and library.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`, or a GPU cannot run the call on arrays that lie there.

    Examples
    --------
    >>> from convsel.scipy import ndimage
    >>> ndimage.gaussian_filter([[0, 0, 100, 0, 0]], 1)
    array([[ 5, 24, 39, 24,  5]])
    """
    gaussians = Gaussians.of(input, output, truncate)
    term = gaussians.term(axes_of(input, axes), sigma, order, mode, radius)
    return read_terms(input, [term], output, cval, enable_fast_math)


@in_place_of("scipy.ndimage", "input")
def gaussian_filter1d(
    input: ArrayLike,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Smooth one axis with a Gaussian, as `scipy.ndimage.gaussian_filter1d` does.

    Parameters
    ----------
    input : array_like
        The array to filter.
    sigma : scalar
        The standard deviation of the Gaussian.
    axis : int, optional
        The axis to filter.
    order : int, optional
        The order of the Gaussian's derivative.
    output : array or dtype, optional
        The array for the result, or its dtype. The default is the input's dtype.
    mode : {"reflect", "constant", "nearest", "mirror", "wrap"}, optional
        How the input is extended beyond its edges.
    cval : scalar, optional
        The value of a "constant" border.
    truncate : float, optional
        The number of standard deviations at which the filter ends.
    radius : int, optional
        The taps on each side of the centre. It overrides `truncate`.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow float32 to be summed in floats.

    Returns
    -------
    array
        The filtered array, of the input's shape and library.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`, or a GPU cannot run the call on arrays that lie there.

    Examples
    --------
    >>> from convsel.scipy import ndimage
    >>> ndimage.gaussian_filter1d([0, 0, 100, 0, 0], 1)
    array([ 5, 24, 39, 24,  5])
    """
    gaussians = Gaussians.of(input, output, truncate)
    term = [gaussians.along(normalize_axis_index(axis, np.ndim(input)), sigma, order, mode, radius)]
    return read_terms(input, [term], output, cval, enable_fast_math)


@in_place_of("scipy.ndimage", "input", around_scipy=with_input_kept)
def gaussian_laplace(
    input: ArrayLike,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
    **kwargs: Any,
) -> Any:
    """Sum a Gaussian's second derivatives, as `scipy.ndimage.gaussian_laplace` does.

    Parameters
    ----------
    input : array_like
        The array to filter.
    sigma : scalar or sequence of scalar
        The standard deviation of the Gaussian, for all the axes or for each.
    output : array or dtype, optional
        The array for the result, or its dtype. The default is the input's dtype.
    mode : str or sequence of str, optional
        How the input is extended beyond its edges: "reflect", "constant", "nearest", "mirror" or
        "wrap".
    cval : scalar, optional
        The value of a "constant" border.
    axes : sequence of int, optional
        The axes to filter; all by default.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow float32 to be summed in floats.
    **kwargs
        `truncate` and `radius`, as for `gaussian_filter`.

    Returns
    -------
    array
        The filtered array, of the input's shape and library.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`, or a GPU cannot run the call on arrays that lie there.

    Examples
    --------
    >>> from convsel.scipy import ndimage
    >>> ndimage.gaussian_laplace([0, 0, 100, 0, 0], 1)
    array([ 19,   0, -39,   0,  19])
    """
    terms = gaussian_derivatives(input, sigma, 2, output, mode, axes, **kwargs)
    return read_terms(input, terms, output, cval, enable_fast_math)


@in_place_of("scipy.ndimage", "input", around_scipy=with_input_kept)
def gaussian_gradient_magnitude(
    input: ArrayLike,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
    **kwargs: Any,
) -> Any:
    """Find the slope, as `scipy.ndimage.gaussian_gradient_magnitude` does.

    It is the root of the sum of the squares of a Gaussian's first derivatives.

    Parameters
    ----------
    input : array_like
        The array to filter.
    sigma : scalar or sequence of scalar
        The standard deviation of the Gaussian, for all the axes or for each.
    output : array or dtype, optional
        The array for the result, or its dtype. The default is the input's dtype.
    mode : str or sequence of str, optional
        How the input is extended beyond its edges: "reflect", "constant", "nearest", "mirror" or
        "wrap".
    cval : scalar, optional
        The value of a "constant" border.
    axes : sequence of int, optional
        The axes to filter; all by default.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow float32 to be summed in floats.
    **kwargs
        `truncate` and `radius`, as for `gaussian_filter`.

    Returns
    -------
    array
        The filtered array, of the input's shape and library.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`, or a GPU cannot run the call on arrays that lie there.

    Examples
    --------
    >>> from convsel.scipy import ndimage
    >>> ndimage.gaussian_gradient_magnitude([0, 0, 100, 0, 0], 1)
    array([ 9, 24,  0, 24,  9])
    """
    terms = gaussian_derivatives(input, sigma, 1, output, mode, axes, **kwargs)
    return read_terms(input, terms, output, cval, enable_fast_math, is_magnitude=True)


@in_place_of("scipy.ndimage", "input")
def uniform_filter(
    input: ArrayLike,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Take the mean of each window, as `scipy.ndimage.uniform_filter` does.

    A window's mean depends on its own values alone, where SciPy's running sum carries NaN and
    rounding along the line.

    Parameters
    ----------
    input : array_like
        The array to filter.
    size : int or sequence of int, optional
        The window's length, for all the axes or for each.
    output : array or dtype, optional
        The array for the result, or its dtype. The default is the input's dtype.
    mode : str or sequence of str, optional
        How the input is extended beyond its edges: "reflect", "constant", "nearest", "mirror" or
        "wrap".
    cval : scalar, optional
        The value of a "constant" border.
    origin : int or sequence of int, optional
        How far the window is shifted from being centred.
    axes : sequence of int, optional
        The axes to filter; all by default.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow float32 to be summed in floats.

    Returns
    -------
    array
        The filtered array, of the input's shape and library.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`, or a GPU cannot run the call on arrays that lie there.

    Examples
    --------
    >>> from convsel.scipy import ndimage
    >>> ndimage.uniform_filter([[0, 0, 9, 0, 0]], 3)
    array([[0, 3, 3, 3, 0]])
    """
    term = uniform_term(axes_of(input, axes), size, mode, origin)
    return read_terms(input, [term], output, cval, enable_fast_math)


@in_place_of("scipy.ndimage", "input")
def uniform_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Take means along one axis, as `scipy.ndimage.uniform_filter1d` does.

    A window's mean depends on its own values alone, where SciPy's running sum carries NaN and
    rounding along the line.

    Parameters
    ----------
    input : array_like
        The array to filter.
    size : int
        The window's length.
    axis : int, optional
        The axis to filter.
    output : array or dtype, optional
        The array for the result, or its dtype. The default is the input's dtype.
    mode : {"reflect", "constant", "nearest", "mirror", "wrap"}, optional
        How the input is extended beyond its edges.
    cval : scalar, optional
        The value of a "constant" border.
    origin : int, optional
        How far the window is shifted from being centred.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow float32 to be summed in floats.

    Returns
    -------
    array
        The filtered array, of the input's shape and library.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`, or a GPU cannot run the call on arrays that lie there.

    Examples
    --------
    >>> from convsel.scipy import ndimage
    >>> ndimage.uniform_filter1d([0, 0, 9, 0, 0], 3)
    array([0, 3, 3, 3, 0])
    """
    term = [mean_along(normalize_axis_index(axis, np.ndim(input)), size, mode, origin)]
    return read_terms(input, [term], output, cval, enable_fast_math)


@in_place_of("scipy.ndimage", "input")
def sobel(
    input: ArrayLike,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Find edges with Sobel's operator, as `scipy.ndimage.sobel` does.

    Parameters
    ----------
    input : array_like
        The array to filter.
    axis : int, optional
        The axis of the derivative.
    output : array or dtype, optional
        The array for the result, or its dtype. The default is the input's dtype.
    mode : str or sequence of str, optional
        How the input is extended beyond its edges: "reflect", "constant", "nearest", "mirror" or
        "wrap".
    cval : scalar, optional
        The value of a "constant" border.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow float32 to be summed in floats.

    Returns
    -------
    array
        The filtered array, of the input's shape and library.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`, or a GPU cannot run the call on arrays that lie there.

    Examples
    --------
    >>> from convsel.scipy import ndimage
    >>> ndimage.sobel([[0, 0, 1, 1]])
    array([[0, 4, 4, 0]])
    """
    return read_terms(input, [edge_term(input, axis, SOBEL, mode)], output, cval, enable_fast_math)


@in_place_of("scipy.ndimage", "input")
def prewitt(
    input: ArrayLike,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Find edges with Prewitt's operator, as `scipy.ndimage.prewitt` does.

    Parameters
    ----------
    input : array_like
        The array to filter.
    axis : int, optional
        The axis of the derivative.
    output : array or dtype, optional
        The array for the result, or its dtype. The default is the input's dtype.
    mode : str or sequence of str, optional
        How the input is extended beyond its edges: "reflect", "constant", "nearest", "mirror" or
        "wrap".
    cval : scalar, optional
        The value of a "constant" border.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow float32 to be summed in floats.

    Returns
    -------
    array
        The filtered array, of the input's shape and library.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`, or a GPU cannot run the call on arrays that lie there.

    Examples
    --------
    >>> from convsel.scipy import ndimage
    >>> ndimage.prewitt([[0, 0, 1, 1]])
    array([[0, 3, 3, 0]])
    """
    return read_terms(
        input, [edge_term(input, axis, PREWITT, mode)], output, cval, enable_fast_math
    )


@in_place_of("scipy.ndimage", "input", around_scipy=with_input_kept)
def laplace(
    input: ArrayLike,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Sum the second differences along each axis, as `scipy.ndimage.laplace` does.

    Parameters
    ----------
    input : array_like
        The array to filter.
    output : array or dtype, optional
        The array for the result, or its dtype. The default is the input's dtype.
    mode : str or sequence of str, optional
        How the input is extended beyond its edges: "reflect", "constant", "nearest", "mirror" or
        "wrap".
    cval : scalar, optional
        The value of a "constant" border.
    axes : sequence of int, optional
        The axes to filter; all by default.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Allow float32 to be summed in floats.

    Returns
    -------
    array
        The filtered array, of the input's shape and library.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`, or a GPU cannot run the call on arrays that lie there.

    Examples
    --------
    >>> from convsel.scipy import ndimage
    >>> ndimage.laplace([0, 0, 1, 0, 0])
    array([ 0,  1, -2,  1,  0])
    """
    return read_terms(
        input, laplace_terms(axes_of(input, axes), mode), output, cval, enable_fast_math
    )
