"""WINOGRAD in NumPy."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convsel.methods.common.in_numpy import NumpyVariant, recompute_non_finite
from convsel.methods.winograd.tiling import Tiling
from convsel.plan.steps import Array
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem


@dataclass(frozen=True)
class NumpyWinograd(NumpyVariant):
    """The transforms as small matrix products."""

    tiling: Tiling

    method = ConvolutionMethod.WINOGRAD

    @property
    def name(self) -> str:
        """The variant's name, such as winograd_f2x3_numpy."""
        return f"winograd_{self.tiling.name}_numpy"

    def sums(self, p: ConvProblem, image: Array, filters: Array) -> Array:
        """Transform tiles and filters, multiply point by point, and transform back.

        With dilation, every phase of the image is an undilated convolution of its own.
        """

        def both_axes(left: Array, tiles: Array, right: Array) -> Array:
            return np.asarray(left.astype(tiles.dtype) @ tiles @ right.T.astype(tiles.dtype))

        rows, columns = self.tiling.axes
        u = both_axes(rows.filter, np.moveaxis(filters, 3, 1), columns.filter)
        sums = np.empty((p.out_height, p.out_width, len(filters)), image.dtype)
        for y, x in np.ndindex(min(p.dilation_h, p.out_height), min(p.dilation_w, p.out_width)):
            phase = np.s_[y :: p.dilation_h, x :: p.dilation_w]
            height, width, _ = sums[phase].shape
            down, across = rows.outputs * p.stride_h, columns.outputs * p.stride_w
            overhang = np.pad(image[phase], [(0, down), (0, across), (0, 0)])
            tiles = sliding_window_view(overhang, (rows.points, columns.points), axis=(0, 1))
            tiles = tiles[: height * p.stride_h : down, : width * p.stride_w : across]
            v = both_axes(rows.input, tiles, columns.input)
            m = np.einsum("yxcij,ocij->yxoij", v, u, optimize=True)
            result = both_axes(rows.output, m, columns.output).transpose(0, 3, 1, 4, 2)
            sums[phase] = result.reshape(len(tiles) * rows.outputs, -1, len(filters))[
                :height, :width
            ]
        return recompute_non_finite(p, image, filters, sums)
