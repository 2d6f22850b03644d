"""The size of FFT's blocks for an array, and how a CPU shares them out."""

import bisect
import math
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

from convsel.integrations.scipy.programs.shape import DType, Shape, Triple, lanes_of
from convsel.methods.common.costs import core_misses, shared_misses
from convsel.methods.fft.planes import radices
from convsel.plan.sizes import ceil_div
from convsel.problem.device_facts import DeviceFacts

_FACTORS = (1, 2, 3, 4, 5, 6, 7, 9, 15)
_CHOICES_PER_AXIS = 5
_LONGEST_SIDE = 2**20
"""Its radices still fit the 32 bits that they are passed in."""
_MOST_HELD = 2**29
"""The bytes of the blocks that a CPU's cores work in."""

# Seconds of one core of a current CPU, for a complex vector unless the name says otherwise.
_STAGE, _PASSES, _FOLD, _BEYOND_CORE, _BEYOND_CACHE = 3e-9, 40e-9, 6e-9, 25e-9, 40e-9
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


def _useful(taps: int, outputs: int, unit: int) -> list[int]:
    """The lengths that waste least, among those that are not far longer than the kernel."""
    lengths = _lengths(unit)
    first = bisect.bisect_left(lengths, taps)
    last = bisect.bisect_left(lengths, min(outputs + taps - 1, max(8 * taps, 16 * unit)))

    def work(length: int) -> float:
        return ceil_div(outputs, length - taps + 1) * length * math.sqrt(length + 8 * taps)

    own = lengths[first : last + 1]
    least = min(own, key=lambda length: ceil_div(outputs, length - taps + 1) * length)
    return list({*sorted(own, key=work)[:_CHOICES_PER_AXIS], least, own[-1]})


def _extents(s: Shape, lanes: int) -> Iterator[tuple[Triple, bool]]:
    if lanes > 1 and s.kernel[:2] == (1, 1):
        size = max(lanes * lanes, 1 << (s.spans[2] - 1).bit_length())
        enough = min(s.elements(s.outputs)[2] + s.spans[2] - 1, max(16 * s.spans[2], 8192))
        while True:
            height = 1 << (size.bit_length() - 1) // 2
            yield (1, height, size // height), True
            if size >= enough:
                return
            size *= 2
    sides = (
        [1] if taps == unit == 1 else _useful(taps, outputs, unit)
        for taps, outputs, unit in zip(
            s.spans, s.elements(s.outputs), (1, lanes, lanes), strict=True
        )
    )
    yield from (
        (each, False) for each in product(*sides) if lanes == 1 or max(each) <= _LONGEST_SIDE
    )


@lru_cache(64)
def best_tiling(s: Shape, facts: DeviceFacts, real: DType) -> Tiling | None:
    """The one with the least estimate, if a buffer holds any."""
    lanes, units, found = lanes_of(facts, real), facts.compute_units, []
    spans, outputs = s.spans, s.elements(s.outputs)
    for extent, folded in _extents(s, lanes):
        size = extent[0] * extent[1] * extent[2]
        held = 2 * size * real.itemsize
        if 2 * held * s.kernels > facts.max_buffer_bytes:
            continue
        sides = (1, 1, size) if folded else extent
        step = tuple([min(n - k + 1, o) for n, k, o in zip(sides, spans, outputs, strict=True)])
        pairs = s.kernels * ceil_div(
            s.images // s.kernels * math.prod(map(ceil_div, outputs, step)), 2
        )
        stages = _stages(extent[0]) + _stages(extent[1]) + _stages(extent[2])
        if facts.kind != "cpu":
            moved = (2 * pairs + s.kernels) * held * (stages + 1)
            found.append(Tiling(moved * _GPU_BYTE + 3 * stages * _GPU_LAUNCH, extent, step, pairs))
            continue
        passes = 4 if extent[0] > 1 else 3
        element = _PASSES + 2 * stages * _STAGE + folded * _FOLD
        element += passes / 3 * _BEYOND_CORE * core_misses(1.5 * held)
        element += passes / 3 * _BEYOND_CACHE * shared_misses((units + 1) * held)
        alone = size / lanes * element + extent[0] * extent[1] * _ROW
        together = (1.2 * alone + size / lanes * _BEYOND_CORE) / units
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
