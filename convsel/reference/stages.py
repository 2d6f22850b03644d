"""What each method's algorithm holds between its stages, in float64, for a trace to compare."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.problem.enums import DataLayout
from convsel.problem.problem import ConvProblem
from convsel.reference.quantization import offsets_of
from convsel.reference.toom_cook import Transforms

Array = NDArray[Any]
Axes = tuple[Transforms, Transforms]


class Stages:
    """One problem's data without its offsets, and each intermediate of it."""

    def __init__(self, p: ConvProblem, x: Array, w: Array) -> None:
        images = x.reshape(p.src_shape).astype(np.float64) - offsets_of(p.src_quantization)
        filters = w.astype(np.float64) - offsets_of(p.weights_quantization).reshape(-1, 1, 1, 1)
        if p.data_layout is DataLayout.NCHW:
            images, filters = np.moveaxis(images, 1, 3), np.moveaxis(filters, 1, 3)
        self.p = p
        self.images: Array = images.reshape(*images.shape[:3], p.groups, -1)
        """(image, y, x, group, channel)"""
        self.filters: Array = filters.reshape(p.groups, -1, *filters.shape[1:])
        """(group, filter, y, x, channel)"""

    def lowered(self, first: int, count: int) -> Array:
        """im2col of some output pixels: (group, pixel, depth)."""
        p = self.p
        n, y, x = np.unravel_index(first + np.arange(count), (p.batch, p.out_height, p.out_width))
        origins = n, y * p.stride_h, x * p.stride_w
        windows = self._patches(origins, (p.kernel_h, p.kernel_w), (p.dilation_h, p.dilation_w))
        return np.moveaxis(windows, 3, 0).reshape(p.groups, count, -1)

    def sums(self) -> Array:
        """The product of the whole lowered matrix: (group, pixel, filter)."""
        matrix = self.filters.reshape(*self.filters.shape[:2], -1).swapaxes(1, 2)
        return np.asarray(self.lowered(0, self.p.out_pixels) @ matrix)

    def winograd_filters(self, axes: Axes) -> Array:
        """(group, point, channel, filter)"""
        rows, columns = (axis.filter for axis in axes)
        return _by_point(
            np.einsum("iy,goyxc,jx->gijco", rows, self.filters, columns, optimize=True)
        )

    def winograd_inputs(self, axes: Axes, first: int, count: int) -> Array:
        """(group, point, tile, channel)"""
        p, (rows, columns) = self.p, axes
        ys = _tile_starts(p.out_height, rows.outputs, p.dilation_h)
        xs = _tile_starts(p.out_width, columns.outputs, p.dilation_w)
        n, y, x = np.unravel_index(first + np.arange(count), (p.batch, len(ys), len(xs)))
        size, spacing = (rows.points, columns.points), (p.dilation_h, p.dilation_w)
        tiles = self._patches((n, ys[y], xs[x]), size, spacing)
        return _by_point(
            np.einsum("iy,tyxgc,jx->gijtc", rows.input, tiles, columns.input, optimize=True)
        )

    def filter_spectra(self, size: tuple[int, int]) -> Array:
        """(group, filter, channel, frequency), scaled so that the round trip has no gain."""
        p = self.p
        planes = np.zeros((*self.filters.shape[:2], p.group_in_channels, *size))
        taps = np.s_[..., : p.span_h : p.dilation_h, : p.span_w : p.dilation_w]
        planes[taps] = np.moveaxis(self.filters, 4, 2)
        return np.fft.fft2(planes, norm="forward").reshape(*planes.shape[:3], -1)

    def input_spectra(
        self, size: tuple[int, int], steps: tuple[int, int], first: int, pairs: int
    ) -> Array:
        """(pair, group, channel, frequency). A pair is two blocks, as real and imaginary part."""
        p = self.p
        down, across = -(-p.out_height // steps[0]), -(-p.out_width // steps[1])
        block = 2 * first + np.arange(2 * pairs)
        origins = (
            block // (down * across),
            block // across % down * steps[0],
            block % across * steps[1],
        )
        blocks = np.moveaxis(self._patches(origins, size, (1, 1)), (1, 2), (3, 4))
        spectra = np.fft.fft2(blocks[0::2] + 1j * blocks[1::2])
        return spectra.reshape(*spectra.shape[:3], -1)

    def _patches(
        self, origins: tuple[Array, Array, Array], size: tuple[int, int], spacing: tuple[int, int]
    ) -> Array:
        """(patch, y, x, group, channel) from places in the padded input; zero outside the image."""
        p, (n, top, left) = self.p, (each[:, None, None] for each in origins)
        y = top - p.pad_top + spacing[0] * np.arange(size[0])[:, None]
        x = left - p.pad_left + spacing[1] * np.arange(size[1])
        inside = (n < p.batch) & (y >= 0) & (y < p.height) & (x >= 0) & (x < p.width)
        values = self.images[n % p.batch, y % p.height, x % p.width]
        return np.where(inside[..., None, None], values, 0)


def _tile_starts(size: int, tile: int, dilation: int) -> Array:
    starts = np.arange(size)
    return starts[starts % (tile * dilation) < dilation]


def _by_point(values: Array) -> Array:
    return values.reshape(len(values), -1, *values.shape[3:])
