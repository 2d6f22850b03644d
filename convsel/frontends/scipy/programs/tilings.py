"""The size of FFT's blocks for an array, and how a CPU shares them out."""

import bisect
import math
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

from convsel.frontends.scipy.programs.shape import DType, Shape, Triple, lanes_of
from convsel.methods.common.costs import core_misses, shared_misses
from convsel.methods.fft.planes import radices
from convsel.plan.sizes import CPU_LINE_BYTES, ceil_div
from convsel.problem.device_facts import DeviceFacts

_FACTORS = (1, 2, 3, 4, 5, 6, 7, 9, 15)
_CHOICES_PER_AXIS = 5
_LONGEST_SIDE = 2**20
"""Its radices still fit the 32 bits that they are passed in."""
_MOST_HELD = 2**29
"""The bytes of the blocks that a CPU's cores work in."""

# Seconds of one core of a current CPU: for a complex vector, for a complex cache line, and once.
_STAGE, _FOLD = 3e-9, 6e-9
_PASSES, _BEYOND_CORE, _BEYOND_CACHE = 40e-9, 25e-9, 40e-9
_ROW, _LAUNCH = 150e-9, 25e-6
_GPU_BYTE, _GPU_LAUNCH = 2e-12, 5e-6


class Tiling(NamedTuple):
    """Blocks of `extent` that give `step` outputs. See cl_kernels/arrays/fft_cpu.cl."""

    seconds: float
    """An estimate, without what any method spends on reading and writing the arrays."""
    extent: Triple
    step: Triple
    pairs: int
    folded: bool = False
    shared: bool = False
    """Whether the cores share each pair of blocks."""
    shared_kernels: bool = False


@cache
def _lengths(unit: int) -> list[int]:
    return sorted({unit * factor << power for factor in _FACTORS for power in range(28)})


@cache
def _stages(length: int) -> float:
    """Weighted by their arithmetic."""
    return sum(1.3 if radix in (5, 7) else 1 if radix == 8 else 0.8 for radix in radices(length))


class _Side(NamedTuple):
    """An axis, in elements."""

    span: int
    outputs: int
    whole: int
    """The length that gives all outputs at once."""

    def step(self, length: int) -> int:
        return self.outputs if length >= self.whole else length - self.span + 1

    def useful(self, unit: int) -> list[int]:
        """The lengths that waste least, among those that are not far longer than the kernel."""
        lengths = _lengths(unit)
        first = bisect.bisect_left(lengths, self.span)
        last = bisect.bisect_left(lengths, min(self.whole, max(8 * self.span, 16 * unit)))
        filled = {n: ceil_div(self.outputs, self.step(n)) * n for n in lengths[first : last + 1]}
        best = sorted(filled, key=lambda n: filled[n] * math.sqrt(n + 8 * self.span))
        return list({*best[:_CHOICES_PER_AXIS], min(filled, key=filled.__getitem__), lengths[last]})


def _sides(s: Shape) -> list[_Side]:
    """Among zeros, a window that wraps around a block may land in its leading border."""
    sides = []
    for span, size, before, outputs in zip(
        s.spans, *map(s.elements, (s.size, s.before, s.outputs)), strict=True
    ):
        plain = outputs + span - 1
        wrapping = max(span, outputs, size + before, plain - before)
        sides.append(_Side(span, outputs, min(plain, wrapping) if s.zeros else plain))
    return sides


def _extents(sides: list[_Side], lanes: int) -> Iterator[tuple[Triple, bool]]:
    deep, tall, wide = sides
    if lanes > 1 and deep.span == tall.span == 1:
        size = max(lanes * lanes, 1 << (wide.span - 1).bit_length())
        while True:
            height = 1 << (size.bit_length() - 1) // 2
            yield (1, height, size // height), True
            if size >= min(wide.whole, max(16 * wide.span, 8192)):
                return
            size *= 2
    units = zip(sides, (1, lanes, lanes), strict=True)
    for each in product(
        *([1] if side.span == unit == 1 else side.useful(unit) for side, unit in units)
    ):
        if lanes == 1 or max(each) <= _LONGEST_SIDE:
            yield each, False


@lru_cache(64)
def best_tiling(s: Shape, facts: DeviceFacts, real: DType) -> Tiling | None:
    """The one with the least estimate, if a buffer holds any."""
    lanes, units, found = lanes_of(facts, real), facts.compute_units, []
    sides, outputs = _sides(s), s.elements(s.outputs)
    for extent, folded in _extents(sides, lanes):
        size = extent[0] * extent[1] * extent[2]
        held = 2 * size * real.itemsize
        if 2 * held * s.kernels > facts.max_buffer_bytes:
            continue
        step = tuple(map(_Side.step, sides, (1, 1, size) if folded else extent))
        pairs = s.kernels * ceil_div(
            s.images // s.kernels * math.prod(map(ceil_div, outputs, step)), 2
        )
        stages = _stages(extent[0]) + _stages(extent[1]) + _stages(extent[2])
        if facts.kind != "cpu":
            moved = (2 * pairs + s.kernels) * held * (stages + 1)
            found.append(Tiling(moved * _GPU_BYTE + 3 * stages * _GPU_LAUNCH, extent, step, pairs))
            continue
        passes = 4 if extent[0] > 1 else 3
        moving = _PASSES + passes / 3 * _BEYOND_CORE * core_misses(1.5 * held)
        moving += passes / 3 * _BEYOND_CACHE * shared_misses((units + 1) * held)
        vectors, lines = size / lanes, size * real.itemsize / CPU_LINE_BYTES
        computing = 2 * stages * _STAGE + folded * _FOLD
        alone = vectors * computing + lines * moving + extent[0] * extent[1] * _ROW
        together = (1.2 * alone + lines * _BEYOND_CORE) / units
        own = []
        for count, share, launches in ((pairs, 1, 2 * passes - 1), (s.kernels, 0.5, passes)):
            apart = share * alone * ceil_div(count, units)
            shared = share * together * count + (launches - 1) * _LAUNCH
            own.append(
                (shared, True) if shared < apart or units * held > _MOST_HELD else (apart, False)
            )
        (run, run_shared), (packing, packing_shared) = own
        seconds = run + packing + _LAUNCH
        found.append(Tiling(seconds, extent, step, pairs, folded, run_shared, packing_shared))
    return min(found, default=None)
