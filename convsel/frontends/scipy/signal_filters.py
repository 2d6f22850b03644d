"""`scipy.signal`'s FIR filters and resampling, with its arguments, types and errors."""

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convsel.engine import DeviceLike
from convsel.frontends.scipy.composing import (
    STATISTICS,
    around_statistic,
    composed,
    first_outputs,
    from_state,
    with_complex_taps,
)
from convsel.frontends.scipy.dispatch import in_place_of
from convsel.frontends.scipy.reading import fir
from convsel.frontends.scipy.reading.calls import TOO_SMALL, UNUSUAL
from convsel.problem.placeholder import Placeholder

_WITH_A_DESIGN = 2**11
"""The least size for a function of which SciPy spends much time on the filter itself."""


@in_place_of("scipy.signal", "x", taps=("h",))
def upfirdn(
    h: ArrayLike,
    x: ArrayLike,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: Any = 0,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Upsample, filter and downsample, as `scipy.signal.upfirdn` does.

    Parameters
    ----------
    h : array_like
        The taps of the filter.
    x : array_like
        The array to filter.
    up : int, optional
        The factor of upsampling.
    down : int, optional
        The factor of downsampling.
    axis : int, optional
        The axis to filter.
    mode : str, optional
        How the input is extended: "constant", "symmetric", "reflect", "edge", "wrap", "smooth",
        "line", "antisymmetric" or "antireflect".
    cval : scalar, optional
        The value of a "constant" border.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Has no effect here, since the sums are in the result's type, as SciPy's are.

    Returns
    -------
    array
        The resampled array, of the input's library.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`, or a GPU cannot run the call on arrays that lie there.

    Examples
    --------
    >>> from convsel.scipy import signal
    >>> signal.upfirdn([1, 1], [1, 2, 3], up=2)
    array([1., 1., 2., 2., 3., 3.])
    """
    taps, settings = fir.as_operand(h), (up, down, axis, mode, cval)
    if taps.dtype.kind != "c":
        return fir.read_upfirdn(taps, x, *settings)
    run = with_complex_taps(
        taps, lambda part, array: upfirdn(part, array, *settings, device=device)
    )
    return composed(fir.read_upfirdn(taps.real, x, *settings), run)


@in_place_of("scipy.signal", "x", least_size=_WITH_A_DESIGN)
def resample_poly(
    x: ArrayLike,
    up: int,
    down: int,
    axis: int = 0,
    window: Any = ("kaiser", 5.0),
    padtype: str = "constant",
    cval: Any = None,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Resample by a rational factor, as `scipy.signal.resample_poly` does.

    Parameters
    ----------
    x : array_like
        The array to filter.
    up : int
        The factor of upsampling.
    down : int
        The factor of downsampling.
    axis : int, optional
        The axis to filter.
    window : str, tuple or array_like, optional
        The window that the low-pass filter is designed with, or its taps.
    padtype : str, optional
        A mode of `upfirdn`, or "mean", "median", "minimum" or "maximum".
    cval : scalar, optional
        The value of a "constant" border.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Has no effect here, since the sums are in the result's type, as SciPy's are.

    Returns
    -------
    array
        The resampled array, of the input's library.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`, or a GPU cannot run the call on arrays that lie there.

    Examples
    --------
    >>> from convsel.scipy import signal
    >>> signal.resample_poly([1.0, 2.0, 3.0], 2, 1, window=[0.25, 0.5, 0.25])
    array([1. , 1.5, 2. , 2.5, 3. , 1.5])
    """
    run = partial(resample_poly, up=up, down=down, axis=axis, window=window, device=device)
    read = partial(fir.read_resample_poly, x, up, down, axis)
    if up != down and padtype in STATISTICS and cval is None:
        return composed(
            read(window, "constant", None), partial(around_statistic, padtype, axis, run)
        )
    if up == down or not isinstance(window, np.ndarray) or window.dtype.kind != "c":
        return read(window, padtype, cval)
    run = partial(run, padtype=padtype, cval=cval)
    in_parts = with_complex_taps(window, lambda part, array: run(array, window=part))
    return composed(read(window.real, padtype, cval), in_parts)


@in_place_of("scipy.signal", "x", least_size=_WITH_A_DESIGN)
def decimate(
    x: ArrayLike,
    q: int,
    n: int | None = None,
    ftype: Any = "iir",
    axis: int = -1,
    zero_phase: bool = True,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Filter and downsample, as `scipy.signal.decimate` does.

    An IIR filter, which is the default, is left to SciPy.

    Parameters
    ----------
    x : array_like
        The array to filter.
    q : int
        The factor of downsampling.
    n : int, optional
        The order of the filter.
    ftype : {"iir", "fir"} or dlti, optional
        The low-pass filter.
    axis : int, optional
        The axis to filter.
    zero_phase : bool, optional
        Whether the filter's delay is removed.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Has no effect here, since the sums are in the result's type, as SciPy's are.

    Returns
    -------
    array
        The resampled array, of the input's library.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`, or a GPU cannot run the call on arrays that lie there.

    Examples
    --------
    >>> from convsel.scipy import signal
    >>> signal.decimate([1.0] * 8, 2, n=2, ftype="fir").round(2)
    array([0.95, 1.  , 1.  , 1.  ])
    """
    if isinstance(taps := fir.decimation_taps(x, q := operator.index(q), n, ftype), str):
        return taps
    main = fir.read_decimate(x, q, taps.real, axis, zero_phase)
    if taps.dtype.kind != "c":
        return main
    if zero_phase:
        return composed(
            main, partial(resample_poly, up=1, down=q, axis=axis, window=taps, device=device)
        )
    convolve = partial(upfirdn, taps, down=q, device=device)
    return composed(main, partial(first_outputs, convolve, axis, q))


@in_place_of("scipy.signal", "x", least_size=_WITH_A_DESIGN)
def savgol_filter(
    x: ArrayLike,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: float = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: Any = 0.0,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Smooth by fitting polynomials, as `scipy.signal.savgol_filter` does.

    Parameters
    ----------
    x : array_like
        The array to filter.
    window_length : int
        The window's length.
    polyorder : int
        The order of the polynomial that is fitted to each window.
    deriv : int, optional
        The order of the derivative to return.
    delta : float, optional
        The spacing of the samples.
    axis : int, optional
        The axis to filter.
    mode : {"interp", "mirror", "constant", "nearest", "wrap"}, optional
        How the input is extended. "interp" instead evaluates the polynomial of the first and last
        windows.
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
    >>> from convsel.scipy import signal
    >>> signal.savgol_filter([1, 4, 9, 16, 25], 3, 2, deriv=1).round(6)
    array([ 2.,  4.,  6.,  8., 10.])
    """
    return fir.read_savgol(
        x, window_length, polyorder, deriv, delta, axis, mode, cval, enable_fast_math
    )


@in_place_of("scipy.signal", "input", taps=("hrow", "hcol"))
def sepfir2d(
    input: ArrayLike,
    hrow: ArrayLike,
    hcol: ArrayLike,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Convolve an image with two filters, as `scipy.signal.sepfir2d` does.

    The border is the mirror image, and repeats the edge.

    Parameters
    ----------
    input : array_like
        The array to filter.
    hrow : array_like
        The filter along each row, of odd length.
    hcol : array_like
        The filter along each column, of odd length.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Has no effect here, since the sums are in the result's type, as SciPy's are.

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
    >>> from convsel.scipy import signal
    >>> signal.sepfir2d([[0.0, 1.0, 0.0]], [1, 2, 3], [1])
    array([[1., 2., 3.]])
    """
    return fir.read_sepfir2d(input, hrow, hcol)


@in_place_of("scipy.signal", "x", taps=("b", "a"), least_size=2**15)
def lfilter(
    b: ArrayLike,
    a: ArrayLike,
    x: ArrayLike,
    axis: int = -1,
    zi: Any = None,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Filter along one axis, as `scipy.signal.lfilter` does.

    An IIR filter is left to SciPy.

    Parameters
    ----------
    b : array_like
        The numerator: the taps of an FIR filter.
    a : array_like
        The denominator, which for an FIR filter is one number.
    x : array_like
        The array to filter.
    axis : int, optional
        The axis to filter.
    zi : array_like, optional
        The filter's first state.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Has no effect here, since the sums are in the result's type, as SciPy's are.

    Returns
    -------
    y : array
        The filtered array, of the input's shape and library.
    zf : array
        The filter's last state. It is returned only with `zi`.

    Raises
    ------
    ValueError, TypeError, RuntimeError
        Whatever SciPy raises for the same arguments.
    ArgumentError
        If no device matches `device`, or a GPU cannot run the call on arrays that lie there.

    Examples
    --------
    >>> from convsel.scipy import signal
    >>> signal.lfilter([1, 1], 2, [2.0, 4.0, 6.0])
    array([1., 3., 5.])
    """
    if isinstance(b, Placeholder) and isinstance(a, Placeholder):
        return fir.read_lfilter_on_gpu(b, a, x, axis)
    if fir.is_too_small_for_lfilter(b, x, axis):
        return TOO_SMALL
    state: Any = zi if zi is None or hasattr(zi, "shape") else np.asarray(zi)
    if isinstance(taps := fir.fir_taps(b, a, x, state), str):
        return taps
    main = fir.read_lfilter(taps.real, x, axis, state)
    convolve = partial(upfirdn, taps, device=device)
    if zi is not None:
        return composed(main, partial(from_state, convolve, axis, state))
    return (
        composed(main, partial(first_outputs, convolve, axis, 1))
        if taps.dtype.kind == "c"
        else main
    )


@in_place_of("scipy.signal", "x", least_size=_WITH_A_DESIGN)
def filtfilt(
    b: ArrayLike,
    a: ArrayLike,
    x: ArrayLike,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    method: str = "pad",
    irlen: int | None = None,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
) -> Any:
    """Filter forwards and then backwards, as `scipy.signal.filtfilt` does.

    An IIR filter is left to SciPy.

    Parameters
    ----------
    b : array_like
        The numerator: the taps of an FIR filter.
    a : array_like
        The denominator, which for an FIR filter is one number.
    x : array_like
        The array to filter.
    axis : int, optional
        The axis to filter.
    padtype : {"odd", "even", "constant", None}, optional
        How the input is extended beyond its ends.
    padlen : int, optional
        How far it is extended. The default is three times the taps.
    method : {"pad", "gust"}, optional
        How the ends are treated. Gustafsson's method is left to SciPy.
    irlen : int, optional
        The length of the impulse response, for Gustafsson's method.
    device : str or Device, optional
        The device to run on, by part of its name. The default is convsel's usual one.
    enable_fast_math : bool, optional
        Has no effect here, since the sums are in the result's type, as SciPy's are.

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
    >>> from convsel.scipy import signal
    >>> signal.filtfilt([1.0, 1.0], 2, [0, 0, 0, 4, 0, 0, 0])
    array([0., 0., 1., 2., 1., 0., 0.])
    """
    if method != "pad":
        return "Gustafsson's method solves for the first states" if method == "gust" else UNUSUAL
    return fir.read_filtfilt(b, a, x, axis, padtype, padlen)
