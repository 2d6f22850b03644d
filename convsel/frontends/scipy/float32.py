"""`scipy.signal`'s convolutions for real 1-D and 2-D arrays. They compute and return float32."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convsel.errors import ArgumentError
from convsel.frontends.scipy import signal
from convsel.frontends.scipy.signal_calls import nested
from convsel.runtime.lookup import DeviceLike

Floats = NDArray[np.float32]


def convolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    *,
    device: DeviceLike = None,
) -> Floats:
    """`scipy.signal.convolve`, computed and returned in float32 whatever the inputs' type."""
    if method not in ("auto", "direct", "fft"):
        raise ArgumentError(f"method is {method!r}; it may be 'auto', 'direct' or 'fft'")
    first, second = _operands(in1, in2, mode)
    if method == "direct" and not (np.isfinite(first).all() and np.isfinite(second).all()):
        method = "auto"  # SciPy's own direct sums multiply such a value by the padding
    y: Floats = signal.convolve(first, second, mode, method, device=device)
    return y


def correlate(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    *,
    device: DeviceLike = None,
) -> Floats:
    """`scipy.signal.correlate`, computed and returned in float32 whatever the inputs' type."""
    first, second = _operands(in1, in2, mode)
    return convolve(first, np.flip(second), mode, method, device=device)


def choose_conv_method(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    measure: bool = False,
    *,
    device: DeviceLike = None,
) -> str | tuple[str, dict[str, float]]:
    """ "fft" or "direct", as `convolve` would choose; with `measure`, the faster and both times."""
    first, second = _operands(in1, in2, mode)
    chosen: Any = signal.choose_conv_method(first, second, mode, measure, device=device)
    return chosen if measure else str(chosen)


def _operands(in1: ArrayLike, in2: ArrayLike, mode: str) -> tuple[Floats, Floats]:
    arrays = np.asarray(in1), np.asarray(in2)
    for name, array in zip(("in1", "in2"), arrays, strict=True):
        if array.dtype.kind not in "fiub":
            raise ArgumentError(f"{name} has dtype {array.dtype}, but only real arrays are taken")
        if array.ndim not in (1, 2) or not array.size:
            raise ArgumentError(
                f"{name} has shape {array.shape}, but must be 1-D or 2-D, not empty"
            )
    if arrays[0].ndim != arrays[1].ndim:
        raise ArgumentError("in1 and in2 should have the same dimensionality")
    if mode not in ("full", "same", "valid"):
        raise ArgumentError(f"mode is {mode!r}; it may be 'full', 'same' or 'valid'")
    if mode == "valid" and not nested(arrays[0].shape, arrays[1].shape):
        raise ArgumentError(
            "for 'valid' mode, one array must be at least as large as the other in every dimension"
        )
    return arrays[0].astype(np.float32, copy=False), arrays[1].astype(np.float32, copy=False)
