"""The least time that SciPy's own functions take, in seconds of a current CPU.

A call goes to a device only if its estimate there is lower.
"""

import math

from convsel.frontends.scipy.calls import Array

_NEGLIGIBLE_PRODUCTS = 3000
_FFT_START, _FFT_VALUE = 8e-5, 5e-9
_PRODUCT_ND, _PRODUCT_2D, _OUTPUT_2D = 7e-9, 2e-9, 2e-8
_PRODUCT_1D, _OUTPUT_1D, _UNROLLED_PRODUCT_1D, _MOST_UNROLLED = 1e-10, 8e-9, 4e-10, 11
_FILTER_OUTPUT, _FILTER_PRODUCT, _FILTER_PRODUCT_1D = 2e-9, 9e-10, 4e-10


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
