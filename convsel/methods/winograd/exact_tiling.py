"""`ExactTiling`: Winograd's transforms in integers, and the 8-bit problems that they hold."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from convsel.methods.winograd.tiling import Tiling
from convsel.methods.winograd.toom_cook import WHOLE_POINT_COUNTS, Transforms, whole_transforms
from convsel.problem.infos import QuantizationInfo
from convsel.problem.problem import ConvProblem
from convsel.problem.type_rules import largest_step

STAGED_CHANNELS = 16
"""STAGED of cl_kernels/winograd/exact_pack.cl. The narrowest vector holds as many."""
_NO_OFFSET = QuantizationInfo(1.0)
"""Stands in for the quantization of a query, which need not give scales."""


@dataclass(frozen=True)
class ExactTiling(Tiling):
    """A tiling in integers. Its outputs are `scale` times the true sums."""

    @cached_property
    def axes(self) -> tuple[Transforms, ...]:
        """The transforms of each axis."""
        return tuple(whole_transforms(self.axis_points, taps) for taps in self.kernel)

    @cached_property
    def scale(self) -> int:
        """The common denominator of the filters' transforms."""
        return math.prod(axis.scale for axis in self.axes)

    @cached_property
    def scale_bits(self) -> int:
        """The factors of two in `scale`, which are the bits that a sum loses."""
        return (self.scale & -self.scale).bit_length() - 1

    @cached_property
    def defines(self) -> dict[str, int | str]:
        """The defines that the kernel's source needs for this."""
        inverse = pow(self.scale >> self.scale_bits, -1, 2**32)
        matrices = self.matrices("{:.0f}")
        return {**matrices, "SCALE_BITS": self.scale_bits, "SCALE_INVERSE": f"{inverse}u"}

    def chunk_channels(self, p: ConvProblem) -> int:
        """The most channels whose sum stays exact on any data; 0 if a point may leave 16 bits."""
        src = largest_step("src", p.data_type, p.src_quantization or _NO_OFFSET)
        weights = largest_step("weights", p.weights_type, p.weights_quantization or _NO_OFFSET)
        return _chunk_channels(self, src, weights)


@cache
def _chunk_channels(tiling: ExactTiling, src: int, weights: int) -> int:
    rows, columns = tiling.axes
    inputs = np.outer(abs(rows.input).sum(axis=1), abs(columns.input).sum(axis=1))
    filters = np.outer(abs(rows.filter).sum(axis=1), abs(columns.filter).sum(axis=1))
    if (inputs * src + filters * weights).max() >= 2**15:  # dots/crossed.h adds the two
        return 0
    most = (2 ** (31 - tiling.scale_bits) - 1) // (math.prod(tiling.kernel) * src * weights)
    return int(most // STAGED_CHANNELS * STAGED_CHANNELS)


def exact_tilings(p: ConvProblem) -> list[ExactTiling]:
    """The tilings that are exact for a quantized problem's kernel and offsets."""
    return [each for each in _of_kernel((p.kernel_h, p.kernel_w)) if each.chunk_channels(p)]


@cache
def _of_kernel(kernel: tuple[int, ...]) -> list[ExactTiling]:
    return [ExactTiling(points, kernel) for points in WHOLE_POINT_COUNTS if points > max(kernel)]
