"""Calling SciPy so that its results have the guarantees that a device's have."""

from collections.abc import Callable
from typing import Any

import numpy as np

from convsel.engine.arrays import localized, seems_finite, without_overflow
from convsel.frontends.scipy.reading.calls import Array

_SHORT = 10**6
"""Up to this many products SciPy sums a signal directly, but takes longer to decide that."""


def by_any_method(
    function: Callable[..., Any], a: Array, b: Array, mode: str = "full", method: str = "auto"
) -> Any:
    """A call of SciPy's `convolve` or `correlate`."""
    if method == "auto" and a.ndim == 1 and 0 < b.size <= a.size <= _SHORT // b.size:
        method = "direct"
    if method == "direct":
        return function(a, b, mode, method)
    return _with_extremes_local(function, a, b, mode, method)


def by_fft(
    function: Callable[..., Any], a: Array, b: Array, mode: str = "full", axes: Any = None
) -> Any:
    """A call of SciPy's `fftconvolve` or `oaconvolve`."""
    return _with_extremes_local(function, a, b, mode, axes)


def with_input_kept(function: Callable[..., Any], x: Array, *args: Any, **kwargs: Any) -> Any:
    """A call of a filter with several terms, whose first would overwrite what the others read."""
    arrays = (each for each in (*args, *kwargs.values()) if isinstance(each, np.ndarray))
    is_overwritten = any(np.may_share_memory(x, each) for each in arrays)
    return function(x.copy() if is_overwritten else x, *args, **kwargs)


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
