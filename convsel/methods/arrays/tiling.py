"""The blocks that FFT may cut an array into, and how a CPU shares them out."""

import bisect
import math
from collections.abc import Iterator
from functools import cache
from itertools import product
from operator import getitem
from typing import NamedTuple

from convsel.methods.arrays.shape import ArrayShape, Triple
from convsel.plan.sizes import ceil_div

_FACTORS = (1, 2, 3, 4, 5, 6, 7, 9, 15)
_CHOICES_PER_AXIS = 5
_MOST_WASTE = 1.5
"""Blocks that hold this much more than the tightest ones are not worth the time to weigh."""
_LONGEST_SIDE = 2**20
"""Its radices still fit the 32 bits that they are passed in."""


class Tiling(NamedTuple):
    """Blocks of `extent` reals. If `folded`, a block is one stretch of a row, laid out as rows."""

    extent: Triple
    step: Triple
    """The outputs that a block gives along each axis."""
    folded: bool = False

    @property
    def complex_extent(self) -> Triple:
        """That of the transform, which halves the rows, or the columns of a single row."""
        depth, height, width = self.extent
        return (depth, height // 2, width) if height > 1 else (depth, 1, width // 2)


def transforms_x(s: ArrayShape) -> bool:
    """False if the kernel is a column, so that each column of the array is a signal of its own."""
    return s.kernel[2] > 1 or math.prod(s.kernel) == 1


@cache
def _lengths(unit: int) -> list[int]:
    return sorted({unit * factor << power for factor in _FACTORS for power in range(28)})


class _Side(NamedTuple):
    """One axis of a correlation."""

    taps: int
    outputs: int
    whole: int
    """The length of a block that gives all outputs at once."""

    def step(self, length: int) -> int:
        return self.outputs if length >= self.whole else length - self.taps + 1

    def filled(self, length: int) -> int:
        """The length of all the blocks along the axis together."""
        return ceil_div(self.outputs, self.step(length)) * length

    def useful_lengths(self, unit: int) -> list[int]:
        """The multiples of `unit` that waste least, and are not far longer than the kernel."""
        lengths = _lengths(unit)
        first = bisect.bisect_left(lengths, self.taps)
        last = bisect.bisect_left(lengths, min(self.whole, max(12 * self.taps, 16 * unit)))
        filled = {n: self.filled(n) for n in lengths[first : last + 1]}
        best = sorted(filled, key=lambda n: filled[n] * math.sqrt(n + 8 * self.taps))
        return list({*best[:_CHOICES_PER_AXIS], min(filled, key=filled.__getitem__), lengths[last]})


def _sides(s: ArrayShape) -> Iterator[_Side]:
    """With zero padding, a window that wraps around a block may land in its leading border."""
    for taps, size, before, outputs in zip(s.kernel, s.size, s.before, s.outputs, strict=True):
        plain = outputs + taps - 1
        wrapping = max(taps, outputs, size + before, plain - before)
        yield _Side(taps, outputs, min(plain, wrapping) if s.zero_padded else plain)


def tilings(s: ArrayShape, lanes: int) -> Iterator[Tiling]:
    """Those that are worth weighing. A CPU's sides are whole vectors of `lanes`."""
    deep, tall, wide = _sides(s)
    one_row = deep.taps == tall.taps == 1
    if one_row and lanes == 1:
        yield from (
            Tiling((1, 1, length), (1, 1, wide.step(length))) for length in wide.useful_lengths(2)
        )
    elif one_row:
        size = max(2 * lanes * lanes, 1 << (wide.taps - 1).bit_length())
        while True:
            width = 1 << (size.bit_length() - 1) // 2
            yield Tiling((1, size // width, width), (1, 1, wide.step(size)), True)
            if size >= min(wide.whole, max(32 * wide.taps, 16384)):
                return
            size *= 2
    else:
        depths = deep.useful_lengths(1) if deep.taps > 1 else [1]
        lengths = depths, tall.useful_lengths(2 * lanes), wide.useful_lengths(lanes)
        steps, filled = (
            [
                {n: measure(side, n) for n in ns}
                for side, ns in zip((deep, tall, wide), lengths, strict=True)
            ]
            for measure in (_Side.step, _Side.filled)
        )
        most = _MOST_WASTE * math.prod([min(each.values()) for each in filled])
        for extent in product(*lengths):
            fits = lanes == 1 or max(extent) <= _LONGEST_SIDE
            if fits and math.prod(map(getitem, filled, extent)) <= most:
                yield Tiling(extent, tuple(map(getitem, steps, extent)))
