"""The launches and counts of cl_kernels/arrays/separable_cpu.cl."""

import math
import struct
from itertools import accumulate

from convsel.methods.arrays.separable.kernels import StageKernels
from convsel.methods.arrays.separable.stage import PlannedPass, Stage, Summation
from convsel.methods.arrays.shape import lanes_of, program_of
from convsel.methods.common.costs import kernel_work
from convsel.plan.plan import Argument, Launch, View
from convsel.plan.sizes import CPU_LINE_BYTES, ceil_div, even_piece, round_up
from convsel.plan.variant import Costs
from convsel.problem.correlation import DType, Sizes
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import Border

# As in the kernel.
_TALL, _LONG_RUN = 4, 8

_RING_BYTES = 2**18
"""Of a tile's rows, which stay in a core's second-level cache."""
_ROW_BYTES = 2**13
"""Of a strip without a pass along y, which stays in the first-level cache."""
_MOST_RING_BYTES = 2**24
_MOST_MEANS = 64
"""The most rows whose means are taken at once. Fewer share less, and more leave the cache."""
_MOST_CHANNELS, _SHORTEST_RING_ROW = 47, 8
_WORK_PER_CORE = 2**17
"""In vector operations. For less, waking another core takes longer than it saves."""
_PRODUCTS_PER_LAUNCH = 2**28
"""Of vectors, for each core."""
_OTHER_WORK = 8
"""Loading and storing a vector take about as long as this many of its taps."""


class CpuKernels(StageKernels):
    """Each core takes a share of the tiles."""

    slab_bytes = 2**22

    def __init__(self, facts: DeviceFacts, real: DType) -> None:
        super().__init__(facts, real)
        self._lanes = lanes_of(facts, real)
        self._program = program_of("separable_cpu", facts, real)
        self.products_per_launch = _PRODUCTS_PER_LAUNCH * self._lanes * facts.compute_units

    def can_fuse(self, y: PlannedPass, x: PlannedPass, size: Sizes) -> bool:
        """A ring may have to hold whole rows, and very short ones would waste the pass along y."""
        width, inner = (math.prod(size[x.geometry.axis + skipped :]) for skipped in (0, 1))
        ring_bytes = 2 * y.geometry.taps * width * self.real.itemsize
        return (
            width >= _SHORTEST_RING_ROW
            and inner <= _MOST_CHANNELS
            and ring_bytes <= _MOST_RING_BYTES
        )

    def is_along_x(self, single: PlannedPass, inner: int) -> bool:
        """Short rows would leave lanes empty."""
        return inner <= _MOST_CHANNELS

    def launch(self, stage: Stage) -> tuple[Launch, int]:
        """A stage's launch, and the bytes of scratch that it needs."""
        cores, batch = self._cores(stage), _batch(stage.y)
        y, x, channels = stage.y.geometry, stage.x.geometry, stage.channels
        ring_rows = y.taps + batch - 1
        strip = self._strip(stage, ring_rows + batch, cores)
        columns = stage.images * ceil_div(x.outputs, strip)
        bands = cores // math.gcd(cores, columns) if columns < 8 * cores else 1
        band = round_up(ceil_div(y.outputs, bands), batch)

        span = (ceil_div((strip - 1) * x.down + x.phase, x.up) + max(x.taps, 1)) * channels
        pitch, sums = self._padded(span), self._padded(strip * channels)
        phase_pitch = self._padded(ceil_div(span, x.down) + 2 * channels)
        distances = x.taps + x.down + 1
        tables = 2 * ring_rows + distances + span
        levels = x.taps.bit_length() // 2 if x.is_mean else 0
        dealt = phase_pitch * x.down if x.down > 1 else levels * pitch
        parts = ring_rows * pitch, (batch + 1) * pitch, sums, sums, dealt, self._padded(tables)
        partner = x.taps if self._lanes % channels else x.down * self._lanes // channels
        ends = list(accumulate(parts))
        tiling = band, strip, batch, ring_rows, pitch, phase_pitch, distances, partner, *ends
        arguments: dict[str, Argument] = {
            **self.operands(stage),
            "scratch": View("scratch"),
            "stage": stage.packed(self.real),
            "tiling": struct.pack("=14i", *tiling),
        }
        cores = min(cores, columns * ceil_div(y.outputs, band))
        launch = Launch(self._program, "filter_tiles", arguments, (cores,), shares=True)
        return launch, cores * ends[-1] * self.real.itemsize

    def costs(self, stage: Stage) -> Costs:
        """The work of the busiest core."""
        cores = self._cores(stage)
        vectors, x = stage.outputs / self._lanes / cores, stage.x.geometry
        tall_taps = stage.y.geometry.taps if _has_tall_tiles(stage.y) else 0
        dealt = (x.up > 1) + (x.down > 1) * x.down / x.up
        return kernel_work(
            "separable_arrays_cpu",
            tap=vectors * (_operations(stage.y) - tall_taps + _operations(stage.x)),
            tiled_tap=vectors * tall_taps,
            vector=vectors * (1 + dealt * self._lanes / _OTHER_WORK),
            row=stage.images * stage.y.geometry.outputs * (x.up if x.outputs > x.up else 1) / cores,
            launch=1,
        )

    def _cores(self, stage: Stage) -> int:
        operations = _operations(stage.y) + _operations(stage.x) + _OTHER_WORK
        work = stage.outputs * operations // self._lanes
        return max(min(self.facts.compute_units, work // _WORK_PER_CORE), 1)

    def _strip(self, stage: Stage, held_rows: int, cores: int) -> int:
        """The pixels of output in a row of a tile."""
        y, x, run = stage.y.geometry, stage.x.geometry, _LONG_RUN * self._lanes
        row_bytes = _RING_BYTES // held_rows if y.taps else _ROW_BYTES
        elements = max(row_bytes // self.real.itemsize // max(x.up, x.down), 2 * run)
        pixels = max(ceil_div(elements, stage.channels), 4 * x.taps // x.down) * x.up
        if stage.images * y.outputs < cores * max(y.taps, 1):
            pixels = min(pixels, max(ceil_div(x.outputs, cores), 2 * x.taps))
        strip = even_piece(x.outputs, pixels, x.up * run // math.gcd(run, stage.channels))
        if y.taps and x.taps and not _holds_own_border(stage, strip):
            return x.outputs
        return min(strip, round_up(x.outputs, x.up))

    def _padded(self, elements: int) -> int:
        """A row with room for whole runs. An odd number of lines spreads rows over the cache."""
        line = CPU_LINE_BYTES // self.real.itemsize
        lines = ceil_div(elements + _LONG_RUN * self._lanes, line) | 1
        return round_up(lines * line, self._lanes)


def _has_tall_tiles(y: PlannedPass) -> bool:
    plain = y.summation is Summation.ANY_ORDER and not y.geometry.resamples
    return plain and y.geometry.taps >= _TALL - 1


def _batch(y: PlannedPass) -> int:
    """The rows that are summed along y at once."""
    if y.summation is Summation.MEAN:
        return min(y.geometry.taps, _MOST_MEANS)
    return _TALL if _has_tall_tiles(y) else 1


def _operations(planned: PlannedPass) -> int:
    """The vector operations for a vector of outputs. Means share partial sums."""
    taps = planned.geometry.taps
    return min(taps, 2 * taps.bit_length()) if planned.summation is Summation.MEAN else taps


def _holds_own_border(stage: Stage, strip: int) -> bool:
    """Whether every strip holds the columns that its border repeats."""
    x = stage.x.geometry
    last_start = (x.outputs - 1) // strip * strip - x.before
    beyond = x.outputs + x.taps - 1 - x.before - stage.pixels
    mirrors = strip > x.taps and stage.pixels - last_start > beyond
    return x.border is Border.ZEROS or (x.border is not Border.CIRCULAR and mirrors)
