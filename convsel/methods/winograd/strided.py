"""WINOGRAD at stride 2, for three or four taps: F(3, 2) on the even and on the odd inputs.

Three outputs take 7 products in place of 9, or 8 in place of 12. With three taps the odd inputs
meet only one, so they are not transformed, and their three points share a filter.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from convsel.methods.winograd.tiling import Tiling
from convsel.methods.winograd.toom_cook import POINT_COUNTS, Transforms, transforms
from convsel.plan.steps import Array
from convsel.problem.problem import ConvProblem

_TAPS = 3, 4


@dataclass(frozen=True)
class StridedTiling(Tiling):
    """`axis_points` is for an axis of stride 1. The even phase's points come before the odd's."""

    @cached_property
    def axes(self) -> tuple[Transforms, ...]:
        """The transforms of each axis."""
        return tuple(
            _of_phases(taps) if stride > 1 else transforms(self.axis_points, taps)
            for taps, stride in zip(self.kernel, self.strides, strict=True)
        )

    @cached_property
    def filters(self) -> tuple[Array, ...]:
        """The filter matrices, without the last two of seven points, which repeat the fifth."""
        return tuple(axis.filter[: 5 if axis.points == 7 else None] for axis in self.axes)

    @property
    def unrolled(self) -> tuple[Transforms, ...]:
        """The transforms of one phase, since the kernel loops over the phases itself."""
        pairs = zip(self.axes, self.strides, strict=True)
        return tuple(transforms(4, 2) if stride > 1 else axis for axis, stride in pairs)


def is_strided(p: ConvProblem) -> bool:
    """Whether the height or the width has a stride. A volume's depth may have any stride."""
    return p.stride_h > 1 or p.stride_w > 1


def takes_strides(p: ConvProblem) -> bool:
    """Whether the height and the width each have stride 1, or a stride that this module handles."""
    return all(
        axis.stride == 1 or (axis.stride == 2 and axis.dilation == 1 and axis.kernel in _TAPS)
        for axis in p.axes[-2:]
    )


@cache
def strided_tilings(
    kernel: tuple[int, ...], strides: tuple[int, ...], tolerance: float
) -> list[Tiling]:
    """The strided tilings whose error is within a tolerance."""
    plain = max(taps if stride == 1 else 1 for taps, stride in zip(kernel, strides, strict=True))
    counts = [n for n in POINT_COUNTS if n > plain] if plain > 1 else POINT_COUNTS[:1]
    found = (StridedTiling(points, kernel, strides) for points in counts)
    return [tiling for tiling in found if tiling.error <= tolerance]


@cache
def _of_phases(taps: int) -> Transforms:
    even = transforms(4, 2)
    odd = even if taps == 4 else Transforms(np.eye(3), np.ones((3, 1)), np.eye(3))
    points = even.points + odd.points
    inputs, filters = np.zeros((points, points)), np.zeros((points, taps))
    inputs[:4, ::2], filters[:4, ::2] = even.input, even.filter
    inputs[4:, 1::2], filters[4:, 1::2] = odd.input, odd.filter
    return Transforms(inputs, filters, np.hstack([even.output, odd.output]))
