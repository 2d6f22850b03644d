"""The sizes, radices and twiddles of the planes that FFT transforms."""

import bisect
import math
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convsel.plan.sizes import ceil_div
from convsel.problem.axis import Axis
from convsel.problem.enums import Border
from convsel.problem.problem import ConvProblem

# Lengths are the smallest unit times one of these, times any power of two.
_FACTORS = (4, 5, 6, 7)
_CACHE_FRIENDLY_LENGTH = 256
_CHOICES_PER_AXIS = 3
_DEPTH_CHOICES = 2
_DEEPEST = 1024
"""The most planes in a block, since a line across them is held in private or local memory."""
_MOST_WASTE = 4
_TALL_SHARE = 0.9
"""A taller block that saves less than a tenth loses that again in twisting its rows."""
_HALVED_SHARE = 0.97
"""A plane of half the size is compared where the empty half of an odd block wastes over 3%."""
_LARGEST = 2**29
"""The complex values of a plane that fills the largest buffer of packed weights."""


@cache
def radices(length: int) -> tuple[int, ...]:
    """The radices of a length's fewest stages. The largest is last, as that has no twiddles."""
    if length == 1:
        return ()
    options = [(*radices(length // r), r) for r in (2, 3, 4, 5, 7, 8) if length % r == 0]
    return tuple(sorted(min(options, key=lambda stages: (len(stages), sum(stages)))))


def stage_defines(axis: str, length: int) -> dict[str, int | str]:
    """The defines of one axis: its length, and its stages in both directions."""
    factors = radices(length)
    stages = [f"X({r}, {math.prod(factors[i:])})" for i, r in enumerate(factors)]
    return {
        f"FFT_{axis}": length,
        f"STAGES_{axis}(X)": " ".join(stages),
        f"STAGES_{axis}_BACK(X)": " ".join(reversed(stages)),
    }


def roots_of_unity(length: int) -> NDArray[np.float64]:
    """The real and the imaginary part of exp(-2 pi i k / length), for each k."""
    return np.exp(-2j * np.pi * np.arange(length) / length).view(np.float64)


def frequencies(length: int) -> NDArray[np.intp]:
    """The frequency that a forward transform leaves at each place."""
    return np.arange(length).reshape(radices(length)[::-1]).T.ravel()


class Plane(NamedTuple):
    """A transform of `height` by `width`. If `folded`, it is one long transform along a row."""

    height: int
    width: int
    folded: bool
    depth: int = 0
    """For a volume, the planes of a block, which are transformed across as well."""
    tall: bool = False
    """Whether it holds one real block of twice its height, and not two of its own height."""

    @property
    def rows(self) -> int:
        """The number of rows in a block."""
        return self.height * (1 + self.tall)

    @property
    def blocks(self) -> int:
        """The number of real blocks that a plane holds."""
        return 2 - self.tall

    @property
    def size(self) -> int:
        """The complex values in the plane."""
        return self.height * self.width

    @property
    def radices(self) -> tuple[int, ...]:
        """The radices of the stages of both axes."""
        return radices(self.height) + radices(self.width)

    def __str__(self) -> str:
        return (
            f"{self.depth}x" * bool(self.depth) + f"{self.rows}x{self.width}" + "_tall" * self.tall
        )

    def fits(self, local: int) -> bool:
        """Whether a GPU's local memory of `local` complex values holds it, with its padding."""
        return self.size + self.height <= local

    def steps(self, p: ConvProblem) -> tuple[int, int, int]:
        """The planes, rows and columns of outputs that one block gives; not positive if none."""
        planes, rows, columns = _axes(p.axes, p.border)
        if self.folded:
            return 1, 1, columns.step(self.rows * self.width)
        return planes.step(self.depth or 1), rows.step(self.rows), columns.step(self.width)

    def block_counts(self, p: ConvProblem) -> tuple[int, int, int]:
        """The number of blocks along an image's depth, height and width."""
        step_d, step_h, step_w = self.steps(p)
        if step_d <= 0 or step_h <= 0 or step_w <= 0:
            return 0, 0, 0
        return (
            ceil_div(p.out_depth, step_d),
            ceil_div(p.out_height, step_h),
            ceil_div(p.out_width, step_w),
        )

    def pairs(self, p: ConvProblem) -> int:
        """The number of planes that one channel of the batch fills; 0 if the kernel does not fit.

        Blocks of different images never share a plane, because their rounding errors would mix.
        """
        return p.batch * ceil_div(math.prod(self.block_counts(p)), self.blocks)

    def defines(self) -> dict[str, int | str]:
        """The defines that the kernel's source needs for this."""
        sides = stage_defines("H", self.height) | stage_defines("W", self.width)
        return sides | {
            "FOLDED": int(self.folded),
            "TALL": int(self.tall),
            "FFT_D": self.depth or 1,
        }

    def roots(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        """The table that cl_kernels/fft/blocks.h describes, computed in float64."""
        parts = [roots_of_unity(self.height), roots_of_unity(self.width)]
        if self.folded:
            turns = np.outer(frequencies(self.height), np.arange(self.width)).ravel() / self.size
            if self.tall:
                turns -= np.tile(np.arange(self.width), self.height) / (4 * self.size)
            parts += [np.cos(2 * np.pi * turns), -np.sin(2 * np.pi * turns)]
        if self.tall:
            parts.append(np.exp(1j * np.pi * np.arange(self.height) / self.rows).view(np.float64))
        return np.concatenate(parts).astype(dtype)


class _Axis:
    def __init__(self, axis: Axis, border: Border) -> None:
        size, pad, span, outputs = axis.size, axis.pad_before, axis.span, axis.outputs
        self.span, self.outputs = span, outputs
        self.whole = max(span, outputs, size + pad, outputs + span - 1 - pad)
        """The length that gives all outputs at once. Windows that wrap land in the padding."""
        if border is not Border.ZEROS or pad < 0:
            self.whole = outputs + span - 1

    def step(self, length: int) -> int:
        return self.outputs if length >= self.whole else min(self.outputs, length - self.span + 1)

    def work(self, length: int) -> float:
        return ceil_div(self.outputs, self.step(length)) * length * math.log2(4 * length)


@lru_cache(8)
def _axes(axes: tuple[Axis, ...], border: Border) -> list[_Axis]:
    return [_Axis(axis, border) for axis in (Axis(1, 1), *axes)[-3:]]


@cache
def _lengths(unit: int) -> list[int]:
    """The lengths on offer, all multiples of `unit`."""
    return sorted({unit, 2 * unit, 3 * unit}.union(*(_doublings(unit * f) for f in _FACTORS)))


@cache
def _depths() -> list[int]:
    return [length for length in _lengths(1) if length <= _DEEPEST]


@cache
def _doublings(first: int) -> list[int]:
    return [first << k for k in range(28)]


def _useful(axis: _Axis, lengths: list[int], longest: int) -> list[int]:
    """The lengths that hold the kernel, up to the first that holds the image or is `longest`."""
    first = bisect.bisect_left(lengths, axis.span)
    last = bisect.bisect_left(lengths, min(axis.whole, max(longest, 2 * axis.span)), first)
    return lengths[first : last + 1]


def planes(p: ConvProblem, unit: int, local: int = 0) -> list[Plane]:
    """The planes worth comparing. One of up to `local` values fits a GPU's local memory."""
    deep, rows, columns = _axes(p.axes, p.border)
    folded, depths = p.kernel_h == 1 and not p.depth, [0]
    if p.depth:
        depths = sorted(_useful(deep, _depths(), _CACHE_FRIENDLY_LENGTH // 2), key=deep.work)
    if folded:
        totals = _useful(columns, _doublings(unit * unit), _CACHE_FRIENDLY_LENGTH**2 // 4)
        sizes = [_folded_sides(total) for total in totals]
    else:
        lengths = _lengths(unit)
        tall, wide = (_useful(axis, lengths, _CACHE_FRIENDLY_LENGTH) for axis in (rows, columns))
        best = [
            sorted(ns, key=a.work)[:_CHOICES_PER_AXIS] for a, ns in ((rows, tall), (columns, wide))
        ]
        sizes = [*zip(*best, strict=False), (tall[0], wide[0])]
        sizes += [(min(n, tall[-1]), min(n, wide[-1])) for n in sorted({*tall, *wide})]
    found = (
        Plane(*size, folded, depth)
        for depth in depths[:_DEPTH_CHOICES]
        for size in dict.fromkeys(sizes)
    )
    filled = {
        plane: size for plane in found if (size := plane.pairs(p) * plane.size * (plane.depth or 1))
    }
    # Small planes have small filter spectra, which can make up for some waste but not for any.
    most = _MOST_WASTE * min(filled.values(), default=0)
    kept = [plane for plane, size in filled.items() if size <= most]
    # A plane in local memory is so much faster that the best of those is compared at any waste.
    # So is the best of those that fit once `halved_planes` has made them tall.
    for room in local, 2 * local:
        kept += sorted((plane for plane in filled if plane.fits(room)), key=filled.__getitem__)[:1]
    return list(dict.fromkeys(kept))


def _folded_sides(length: int) -> tuple[int, int]:
    """The height and width of the squarest plane that holds a row of this length."""
    height = 1 << (length.bit_length() - 1) // 2
    return height, length // height


def taller_planes(p: ConvProblem, unit: int, plain: list[Plane]) -> list[Plane]:
    """Tall planes whose blocks have more rows than those of `plain`, and so overlap less."""
    rows = _axes(p.axes, p.border)[1]
    best = min(_useful(rows, _lengths(2 * unit), 2 * _CACHE_FRIENDLY_LENGTH), key=rows.work) // 2
    found = (
        (plane._replace(height=min(plane.height, best), tall=True), plane)
        for plane in plain
        if not plane.folded
    )
    return [tall for tall, plane in found if _saves_work(p, tall, plane, _TALL_SHARE)]


def halved_planes(
    p: ConvProblem, unit: int, tall_unit: int, plain: list[Plane], local: int = 0
) -> list[Plane]:
    """Tall planes that carry the same blocks as those of `plain`, one at a time.

    They are worth comparing where an image's odd block leaves half of a plane empty, and where
    only they fit in a GPU's local memory of `local` values.
    """
    found, heights = [], _lengths(tall_unit)
    for plane in plain:
        if plane.folded:
            height, width = _folded_sides(max(plane.size // 2, unit * unit))
        else:
            height, width = heights[bisect.bisect_left(heights, plane.height / 2)], plane.width
        tall = Plane(height, width, plane.folded, plane.depth, tall=True)
        is_odd = math.prod(plane.block_counts(p)) % 2
        if (tall.fits(local) and not plane.fits(local)) or (
            is_odd and _saves_work(p, tall, plane, _HALVED_SHARE)
        ):
            found.append(tall)
    return found


def _saves_work(p: ConvProblem, tall: Plane, plain: Plane, share: float) -> bool:
    return _can_be_tall(tall) and tall.pairs(p) * tall.size <= share * plain.pairs(p) * plain.size


def _can_be_tall(plane: Plane) -> bool:
    """Each half has to fill whole words of cl_kernels/fft/marks.h."""
    return plane.size % 32 == 0


def all_planes(p: ConvProblem, unit: int, tall_unit: int = 0) -> Iterator[Plane]:
    """Every plane that can run the problem, smallest first. Packed weights may be made for any.

    With `tall_unit`, they are the tall planes whose heights are multiples of that.
    """
    heights, widths, tall = _lengths(tall_unit or unit), _lengths(unit), bool(tall_unit)
    sizes = sorted((h * w, h, w) for h in heights for w in widths if h * w <= _LARGEST)
    folded, depths = p.kernel_h == 1 and not p.depth, _depths() if p.depth else [0]
    found = (
        Plane(h, w, folded, d, tall) for size, h, w in sizes for d in depths if d * size <= _LARGEST
    )
    return (plane for plane in found if (not tall or _can_be_tall(plane)) and plane.pairs(p))
