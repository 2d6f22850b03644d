"""`Stage`: the passes of one launch, as cl_kernels/arrays/passes.h takes them."""

import math
import struct
from enum import IntEnum, IntFlag
from itertools import pairwise
from typing import NamedTuple

from convsel.methods.arrays.shape import BORDERS, STORED_TYPES
from convsel.problem.correlation import DType, Sizes
from convsel.problem.separable import Extrapolation, Pass

_BORDER_NUMBERS = {border: number for number, border in enumerate((*BORDERS, *Extrapolation))}
MOST_IN_A_ROW = 2**30
"""The kernels count a row's elements, and an image's rows, with 32 bits."""


class Summation(IntEnum):
    """How a pass adds its products, as the kernels number the ways."""

    ANY_ORDER = 0
    SPARSE = 1
    """Weights of zero are left out."""
    MEAN = 2
    LAST_TAP_FIRST = 3
    """This and the next two give the bits of `scipy.ndimage.correlate1d`."""
    EVEN_PAIRS = 4
    ODD_PAIRS = 5


class Combination(IntFlag):
    """What is done with a sum before it is stored."""

    NONE = 0
    SQUARES = 1
    ADDS = 2
    TAKES_ROOT = 4


class PlannedPass(NamedTuple):
    """A pass, the way that it adds, and where its weights start among those of all the passes."""

    geometry: Pass
    summation: Summation = Summation.ANY_ORDER
    first_weight: int = 0

    @property
    def is_ordered(self) -> bool:
        """Whether its sums follow SciPy's order."""
        return self.summation >= Summation.LAST_TAP_FIRST


class Place(NamedTuple):
    """An array in a buffer."""

    buffer: str
    dtype: DType
    shape: Sizes
    offset: int = 0
    """In elements."""


class Stage(NamedTuple):
    """The arrays are seen as [images][rows][pixels][channels]. An absent pass has no taps."""

    src: Place
    dst: Place
    y: PlannedPass
    x: PlannedPass
    images: int
    rows: int
    pixels: int
    channels: int
    dst_rows: int
    dst_width: int
    middle: DType
    """The type that the first of two passes rounds to."""
    combination: Combination

    @classmethod
    def of(
        cls,
        src: Place,
        dst: Place,
        y: PlannedPass | None,
        x: PlannedPass | None,
        middle: DType,
        combination: Combination,
    ) -> "Stage":
        """Only axes of length 1 may lie between those of two passes."""
        first = y or x
        assert first
        axis = first.geometry.axis
        images_end, rows_end = (axis, axis + 1) if y else (0, axis)
        pixels_end = x.geometry.axis + 1 if x else len(src.shape)
        cuts = 0, images_end, rows_end, pixels_end, len(src.shape)
        images, rows, pixels, channels = (
            math.prod(src.shape[start:end]) for start, end in pairwise(cuts)
        )
        dst_rows, dst_width = map(math.prod, (dst.shape[images_end:rows_end], dst.shape[rows_end:]))
        y, x = y or PlannedPass(Pass(0, 0, 0, rows)), x or PlannedPass(Pass(0, 0, 0, pixels))
        sizes = images, rows, pixels, channels, dst_rows, dst_width
        return cls(src, dst, y, x, *sizes, middle, combination)

    @property
    def outputs(self) -> int:
        """The number of elements that it writes."""
        return self.images * self.y.geometry.outputs * self.x.geometry.outputs * self.channels

    def packed(self, real: DType) -> bytes:
        """The kernels' `Stage`."""
        types = self.src.dtype, self.dst.dtype, self.middle
        return struct.pack(
            f"=2q{real.char}10i{real.char}10i8i",
            self.src.offset,
            self.dst.offset,
            *_fields(self.y, self.rows),
            *_fields(self.x, self.pixels),
            *(self.images, self.channels, self.dst_rows, self.dst_width),
            *(STORED_TYPES[each] for each in types),
            self.combination,
        )


def _fields(planned: PlannedPass, size: int) -> tuple[float, ...]:
    p = planned.geometry
    window = p.taps, size, p.outputs, p.before, _BORDER_NUMBERS[p.border]
    return p.fill, *window, planned.summation, p.up, p.down, p.phase, planned.first_weight
