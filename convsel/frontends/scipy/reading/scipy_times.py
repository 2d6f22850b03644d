"""The least time that SciPy's own functions take, in seconds of a current CPU.

A call goes to a device only if its estimate there is lower.
"""

import math

from convsel.frontends.scipy.reading.calls import Array, Operand, prefers_device
from convsel.problem.placeholder import Placeholder

_LEAST_SECONDS = 2.2e-4
"""Of SciPy's time. Below it, even examining a correlation would be a noticeable part of that."""
_LEAST_SECONDS_FOR_PASSES = 5e-5

_NEGLIGIBLE_PRODUCTS = 3000
_FFT_START, _FFT_VALUE = 8e-5, 5e-9
_PRODUCT_ND, _PRODUCT_2D, _OUTPUT_2D = 7e-9, 2e-9, 2e-8
_PRODUCT_1D, _OUTPUT_1D, _UNROLLED_PRODUCT_1D, _MOST_UNROLLED = 1e-10, 8e-9, 4e-10, 11
_FILTER_OUTPUT, _FILTER_PRODUCT, _FILTER_PRODUCT_1D = 2e-9, 9e-10, 4e-10
_PASS_START, _PASS_OUTPUT, _PASS_PRODUCT = 1.5e-5, 3e-9, 2.5e-10
_RESAMPLED_OUTPUT, _RESAMPLED_PRODUCT, _LINE_START, _DESIGN = 2e-9, 6e-10, 2e-6, 1e-4


def too_small(seconds: float, *arrays: Operand) -> bool:
    """Whether a correlation of NumPy arrays is left to SciPy without being examined."""
    return seconds < _LEAST_SECONDS and _may_be_left(arrays)


def too_small_for_passes(seconds: float, x: Operand) -> bool:
    """The same for a separable filter, which is quicker to examine and to start."""
    return seconds < _LEAST_SECONDS_FOR_PASSES and _may_be_left((x,))


def _may_be_left(arrays: tuple[Operand, ...]) -> bool:
    return not prefers_device.get() and Placeholder not in map(type, arrays)


def fft_seconds(a: Array, b: Array) -> float:
    """`signal.fftconvolve` along every axis."""
    if a.size * b.size < _NEGLIGIBLE_PRODUCTS:
        return _FFT_START
    sizes = [m + n - 1 for m, n in zip(a.shape, b.shape, strict=False)]
    return transform_seconds(3 * math.prod(sizes), len(sizes), a, b)


def transform_seconds(values: int, rank: int, a: Array, b: Array) -> float:
    """Three transforms, of each array and of their product, with `values` in all."""
    single = a.dtype.char in "fF" and b.dtype.char in "fF"
    factor = (0.6 + 0.4 * min(rank, 3)) * (1 if single else 1.5)
    return _FFT_START + values * _FFT_VALUE * factor


def direct_seconds(a: Array, b: Array, mode: str) -> float:
    """`signal.convolve` with `method="direct"`."""
    many, few = (a.size, b.size) if a.size > b.size else (b.size, a.size)
    if a.ndim > 1 or (mode == "same" and a.size < b.size):
        return many * few * _PRODUCT_ND
    outputs = many - few + 1 if mode == "valid" else many
    if few <= _MOST_UNROLLED and a.dtype.kind == "f":
        return outputs * few * _UNROLLED_PRODUCT_1D
    factor = 4 if a.dtype.kind != "f" else 0.5 if a.dtype.char == b.dtype.char == "f" else 1
    return outputs * (_OUTPUT_1D + few * _PRODUCT_1D * factor)


def convolve2d_seconds(outputs: int, taps: int) -> float:
    """`signal.convolve2d`."""
    return outputs * (_OUTPUT_2D + taps * _PRODUCT_2D)


def filter_seconds(outputs: int, taps: int) -> float:
    """`ndimage.correlate`, with `taps` weights that are not zero."""
    return outputs * (_FILTER_OUTPUT + taps * _FILTER_PRODUCT)


def filter1d_seconds(outputs: int, taps: int) -> float:
    """`ndimage.correlate1d`."""
    return outputs * (_FILTER_OUTPUT + taps * _FILTER_PRODUCT_1D)


def passes_seconds(outputs: int, passes: int, taps: int) -> float:
    """Some of `ndimage`'s passes with symmetric weights, which have `taps` in all."""
    return passes * _PASS_START + outputs * (passes * _PASS_OUTPUT + taps * _PASS_PRODUCT)


def upfirdn_seconds(outputs: int, taps: int) -> float:
    """`signal.upfirdn`, with `taps` in each phase."""
    return 2 * _PASS_START + outputs * (_RESAMPLED_OUTPUT + taps * _RESAMPLED_PRODUCT)


def lfilter_seconds(size: int, length: int, taps: int) -> float:
    """`signal.lfilter` with FIR taps, which convolves each line of `length` on its own."""
    unrolled = taps <= _MOST_UNROLLED
    output = taps * _UNROLLED_PRODUCT_1D if unrolled else _OUTPUT_1D + taps * _PRODUCT_1D
    return 2 * _PASS_START + size // length * _LINE_START + size * output


def filtfilt_seconds(size: int, length: int, taps: int) -> float:
    """`signal.filtfilt` with FIR taps."""
    return _DESIGN + 2 * lfilter_seconds(size, length, taps)


def savgol_seconds(outputs: int, taps: int) -> float:
    """`signal.savgol_filter`."""
    return _DESIGN + passes_seconds(outputs, 1, taps)


def sepfir2d_seconds(outputs: int, taps: int) -> float:
    """`signal.sepfir2d`, with `taps` in both filters together."""
    return outputs * (_RESAMPLED_OUTPUT + taps * _RESAMPLED_PRODUCT)
