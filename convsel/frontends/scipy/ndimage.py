"""`scipy.ndimage`'s convolutions, with its arguments, types and errors."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from convsel.frontends.scipy.calls import Call
from convsel.frontends.scipy.ndimage_calls import along_axis, in_window
from convsel.runtime.lookup import DeviceLike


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
) -> Any:
    """`scipy.ndimage.convolve`."""
    x, w = np.asarray(input), np.asarray(weights)
    if isinstance(call := in_window(x, w, output, mode, cval, origin, axes, device, True), Call):
        return call.run()
    if axes is None:  # SciPy has had the argument since 1.15
        return scipy.ndimage.convolve(x, w, output, mode, cval, origin)
    return scipy.ndimage.convolve(x, w, output, mode, cval, origin, axes=axes)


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
) -> Any:
    """`scipy.ndimage.correlate`."""
    x, w = np.asarray(input), np.asarray(weights)
    if isinstance(call := in_window(x, w, output, mode, cval, origin, axes, device, False), Call):
        return call.run()
    if axes is None:  # SciPy has had the argument since 1.15
        return scipy.ndimage.correlate(x, w, output, mode, cval, origin)
    return scipy.ndimage.correlate(x, w, output, mode, cval, origin, axes=axes)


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
) -> Any:
    """`scipy.ndimage.convolve1d`."""
    x, w = np.asarray(input), np.asarray(weights)
    if isinstance(call := along_axis(x, w, axis, output, mode, cval, origin, device, True), Call):
        return call.run()
    return scipy.ndimage.convolve1d(x, w, axis, output, mode, cval, origin)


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
) -> Any:
    """`scipy.ndimage.correlate1d`."""
    x, w = np.asarray(input), np.asarray(weights)
    if isinstance(call := along_axis(x, w, axis, output, mode, cval, origin, device, False), Call):
        return call.run()
    return scipy.ndimage.correlate1d(x, w, axis, output, mode, cval, origin)
