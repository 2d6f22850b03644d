"""The weight gradient in NumPy, as GEMM and as DIRECT."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from convsel.methods.common.in_numpy import HostVariant
from convsel.plan.steps import Array, Operands
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

_BAND_PIXELS = 512
"""The products that are added in a row before they move to a wider total."""
_BAND_ELEMENTS = 2**22


def output_gradient(operands: Operands) -> Array:
    """The output's gradient as (plane, y, x, group, filter), with the planes of all images."""
    p = operands.problem
    values = operands.weights.reshape(p.weights_shape).astype(operands.work)
    values = values if p.channels_last else np.moveaxis(values, 1, -1)
    return values.reshape(p.out_planes, p.out_height, p.out_width, p.groups, -1)


def zero_totals(operands: Operands, *shape: int) -> Array:
    """Zeros of a floating-point type that is wider than the problem's."""
    return np.zeros(shape, np.longdouble if operands.problem.real_bytes > 4 else np.float64)


def as_weights(p: ConvProblem, sums: Array) -> Array:
    """From (group, filter, ...) to the weights' shape with the channels last."""
    return sums.reshape(p.out_channels, *(axis.kernel for axis in p.axes), p.group_in_channels)


def _bands(operands: Operands) -> Iterator[tuple[Array, Array]]:
    """Windows (pixel, z, y, x, group, channel) and gradients (pixel, group, filter)."""
    p, gradients = operands.problem, output_gradient(operands)
    band = max(1, min(_BAND_PIXELS, _BAND_ELEMENTS // (p.groups * p.filter_size)))
    size, spacing = (p.kernel_h, p.kernel_w), (p.dilation_h, p.dilation_w)
    for first in range(0, p.out_pixels, band):
        pixels = np.arange(first, min(first + band, p.out_pixels))
        n, y, x = np.unravel_index(pixels, gradients.shape[:3])
        origins = n, y * p.stride_h, x * p.stride_w
        yield operands.patches(origins, size, spacing), gradients[n, y, x]


@dataclass(frozen=True)
class NumpyGemmGradient(HostVariant):
    """One BLAS multiply for each band of pixels."""

    method = ConvolutionMethod.GEMM

    def all_sums(self, operands: Operands) -> Array:
        """The output's gradient, transposed, times the lowered windows."""
        p = operands.problem
        totals = zero_totals(operands, p.groups, p.group_out_channels, p.filter_size)
        for windows, gradients in _bands(operands):
            lowered = np.moveaxis(windows, 4, 0).reshape(p.groups, len(windows), -1)
            totals += gradients.transpose(1, 2, 0) @ lowered
        return as_weights(p, totals.astype(operands.work))


@dataclass(frozen=True)
class NumpyDirectGradient(HostVariant):
    """Follows the definition, and builds no matrix."""

    method = ConvolutionMethod.DIRECT

    def all_sums(self, operands: Operands) -> Array:
        """For each weight, sum its inputs times the gradients of their outputs."""
        p = operands.problem
        kernel = p.kernel_d, p.kernel_h, p.kernel_w
        totals = zero_totals(operands, p.groups, p.group_out_channels, *kernel, p.group_in_channels)
        for windows, gradients in _bands(operands):
            totals += np.einsum("pzyxgc,pgf->gfzyxc", windows, gradients)
        return as_weights(p, totals.astype(operands.work))
