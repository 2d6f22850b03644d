"""Each method's algorithm in NumPy, written to be read.

An algorithm takes one padded image (height, width, channel) and the filters of one group
(filter, height, width, channel), and returns that group's sums (height, width, filter).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from convsel.problem.problem import ConvProblem
from convsel.reference.toom_cook import Transforms

Array = NDArray[Any]
Algorithm = Callable[[ConvProblem, Array, Array], Array]

BAND_ELEMENTS = 2**22
"""The most elements of a lowered matrix that exist at once."""


def windows(p: ConvProblem, image: Array) -> Array:
    """A view of every output's window: (out y, out x, kernel y, kernel x, channel)."""
    view = sliding_window_view(image, (p.span_h, p.span_w), axis=(0, 1))
    return np.moveaxis(
        view[:: p.stride_h, :: p.stride_w, :, :: p.dilation_h, :: p.dilation_w], 2, 4
    )


def gemm(p: ConvProblem, image: Array, filters: Array) -> Array:
    """Copy the windows into the rows of a matrix (im2col), a band at a time, and multiply."""
    view, matrix = windows(p, image), filters.reshape(len(filters), -1).T
    ys, xs = np.divmod(np.arange(p.out_height * p.out_width), p.out_width)
    band = max(1, BAND_ELEMENTS // p.filter_size)
    products = [
        view[ys[i : i + band], xs[i : i + band]].reshape(-1, p.filter_size) @ matrix
        for i in range(0, len(ys), band)
    ]
    return np.concatenate(products).reshape(p.out_height, p.out_width, -1)


def direct(p: ConvProblem, image: Array, filters: Array) -> Array:
    """Slide the filters over the image where it lies, one kernel row at a time."""
    view = windows(p, image)
    sums = np.zeros((p.out_height, p.out_width, len(filters)), image.dtype)
    for ky in range(p.kernel_h):
        sums += np.einsum("yxkc,okc->yxo", view[:, :, ky], filters[:, ky])
    return sums


def indirect(p: ConvProblem, image: Array, filters: Array) -> Array:
    """For each tap, fetch the pixels through a table of offsets and multiply."""
    height, width, channels = image.shape
    table = windows(p, np.arange(height * width).reshape(height, width, 1))[..., 0]
    pixels = image.reshape(-1, channels)
    sums = np.zeros((p.out_height, p.out_width, len(filters)))
    for ky, kx in np.ndindex(p.kernel_h, p.kernel_w):
        sums += pixels[table[:, :, ky, kx]] @ filters[:, ky, kx].T
    return sums


def winograd(
    rows: Transforms, columns: Transforms, p: ConvProblem, image: Array, filters: Array
) -> Array:
    """Transform tiles and filters, multiply point by point, and transform back.

    With dilation, every phase of the image is an undilated convolution of its own.
    """

    def both_axes(left: Array, tiles: Array, right: Array) -> Array:
        return np.asarray(left.astype(tiles.dtype) @ tiles @ right.T.astype(tiles.dtype))

    u = both_axes(rows.filter, np.moveaxis(filters, 3, 1), columns.filter)
    sums = np.empty((p.out_height, p.out_width, len(filters)), image.dtype)
    for y, x in np.ndindex(min(p.dilation_h, p.out_height), min(p.dilation_w, p.out_width)):
        phase = np.s_[y :: p.dilation_h, x :: p.dilation_w]
        height, width, _ = sums[phase].shape
        overhang = [(0, -height % rows.outputs), (0, -width % columns.outputs), (0, 0)]
        tiles = sliding_window_view(
            np.pad(image[phase], overhang), (rows.points, columns.points), axis=(0, 1)
        )[:: rows.outputs, :: columns.outputs]
        v = both_axes(rows.input, tiles, columns.input)
        m = np.einsum("yxcij,ocij->yxoij", v, u, optimize=True)
        result = both_axes(rows.output, m, columns.output).transpose(0, 3, 1, 4, 2)
        sums[phase] = result.reshape(len(tiles) * rows.outputs, -1, len(filters))[:height, :width]
    return _recompute_non_finite(p, image, filters, sums)


def fft(p: ConvProblem, image: Array, filters: Array) -> Array:
    """Overlap-save: multiply each block's spectrum by the filters', and keep the valid part."""
    size = [
        scipy.fft.next_fast_len(min(length, max(16, 4 * span)), real=True)
        for length, span in zip(image.shape, (p.span_h, p.span_w), strict=False)
    ]
    step_h, step_w = size[0] - p.span_h + 1, size[1] - p.span_w + 1
    dilated = np.zeros((len(filters), p.span_h, p.span_w, image.shape[2]), filters.dtype)
    dilated[:, :: p.dilation_h, :: p.dilation_w] = filters
    gains = scipy.fft.rfft2(dilated, size, axes=(1, 2)).conj().transpose(1, 2, 3, 0)
    sums = np.empty((p.out_height, p.out_width, len(filters)), image.dtype)
    for y in range(0, p.out_height, step_h):
        for x in range(0, p.out_width, step_w):
            spectrum = scipy.fft.rfft2(image[y : y + size[0], x : x + size[1]], size, axes=(0, 1))
            block = scipy.fft.irfft2((spectrum[:, :, None] @ gains)[:, :, 0], size, axes=(0, 1))
            valid = sums[y : y + step_h, x : x + step_w]
            valid[...] = block[: valid.shape[0], : valid.shape[1]]
    return _recompute_non_finite(p, image, filters, sums)


def _recompute_non_finite(p: ConvProblem, image: Array, filters: Array, sums: Array) -> Array:
    """A transform spreads NaN and Inf over its tile or block; dot products keep them local."""
    view = windows(p, image)
    for y, x in np.argwhere(~np.isfinite(sums).all(axis=2)):
        sums[y, x] = np.tensordot(filters, view[y, x], axes=3)
    return sums
