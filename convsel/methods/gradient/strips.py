"""DIRECT's weight gradient; see cl_kernels/gradient/strips.h."""

from dataclasses import dataclass
from typing import NamedTuple

from convsel.methods.common import costs
from convsel.methods.gradient.cpu import MAX_TASK_FMAS
from convsel.methods.gradient.parts import (
    GPU_LANES,
    GradientVariant,
    Reduction,
    SplitK,
    operand_bytes,
)
from convsel.plan.plan import Defines
from convsel.plan.sizes import FLOAT_BYTES, ceil_div, even_piece, round_up
from convsel.plan.variant import Costs, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

_MOST_TAPS, _MOST_COLUMNS = 9, 8
"""The most taps and columns in a unit. More taps save loads, but need more registers."""
_CPU_TOTALS = 2560
"""The vectors of totals in a CPU's block."""
_BAND_BYTES, _BAND_OUTPUTS = 2**17, 448
"""A CPU's band stays in its second-level cache, and is short enough to be summed in floats."""
_MOST_SPANNED = 6
"""Vectors of channels that a CPU picks one vector's lanes from. Past that, GEMM is quicker."""
_GPU_THREADS, _GPU_REGISTERS = 128, 64 * 1024
_LONGEST_STRIPS = 256
"""The most strips for one work-item of a GPU."""


@dataclass(frozen=True)
class _Strips(GradientVariant):
    strip: int
    filter_lanes: int

    method = ConvolutionMethod.DIRECT

    @property
    def name(self) -> str:
        """The variant's name, such as direct_gradient_gpu_7x1."""
        return f"direct_gradient_{self.kind}_{self.strip}x{self.filter_lanes}"

    def tap_tile(self, p: ConvProblem) -> tuple[int, int]:
        """A unit's rows and columns of taps."""
        shares_input = p.dilation_w == 1 and p.stride_w <= 2
        columns = even_piece(p.kernel_w, _MOST_COLUMNS) if shares_input else 1
        return even_piece(p.taps // p.kernel_w, min(_MOST_TAPS // columns, 3)), columns

    def units(self, p: ConvProblem) -> tuple[int, int]:
        """The number of (vector of filters, channel) pairs, and the number of tiles of taps."""
        rows, columns = self.tap_tile(p)
        return (
            ceil_div(p.out_channels, self.filter_lanes) * p.group_in_channels,
            ceil_div(p.taps // p.kernel_w, rows) * ceil_div(p.kernel_w, columns),
        )

    def strips(self, p: ConvProblem) -> int:
        """The number of strips in the whole batch."""
        return p.out_planes * p.out_height * ceil_div(p.out_width, self.strip)

    def strip_work(self, p: ConvProblem) -> tuple[int, int]:
        """The loads and the multiply-adds of a unit's strip."""
        rows, columns = self.tap_tile(p)
        inputs = (self.strip - 1) * p.stride_w + columns if columns > 1 else self.strip
        return self.strip + rows * inputs, self.strip * rows * columns

    def defines(self, p: ConvProblem) -> dict[str, int | str]:
        """The defines that cl_kernels/gradient/strips.h needs."""
        rows, columns = self.tap_tile(p)
        sizes = {"STRIP": self.strip, "FILTER_LANES": self.filter_lanes}
        sizes["RAGGED"] = int(self.kind == "cpu" or p.out_width % self.strip > 0)
        return {"TAP_ROWS": rows, "TAP_COLUMNS": columns, **sizes}


@dataclass(frozen=True)
class CpuStrips(_Strips):
    """Runs cl_kernels/gradient/cpu_strips.cl."""

    kind = "cpu"

    def reduction(self, p: ConvProblem, facts: DeviceFacts) -> Reduction:
        """The sums to compute, whose terms are strips."""
        (pairs, tiles), units = self.units(p), self._block(p, facts)
        longest = MAX_TASK_FMAS / (units * sum(self.strip_work(p)))
        return Reduction(
            ceil_div(pairs * tiles, units), self.strips(p), facts.compute_units, 8, longest
        )

    def work(self, p: ConvProblem, facts: DeviceFacts, split: SplitK) -> Costs:
        """Count the work. If the lanes run along a row, each tap needs a load."""
        units = costs.per_compute_unit(split.tasks, facts) * self._block(p, facts)
        strips, (loads, fmas) = units * split.span, self.strip_work(p)
        taps, size = fmas // self.strip, operand_bytes(p)
        if self.filter_lanes > 1:
            mixed = p.groups < max(p.in_channels, p.out_channels)
            shuffled = strips * loads * mixed * _spanned(p, self.filter_lanes)
            counts = {"load": strips * loads, "fma": strips * fmas, "shuffled": shuffled}
        else:
            in_lines = not p.channels_last and p.stride_w in (1, 2, 4)
            counts = {"line" if in_lines else "gathered": strips * (taps + 1)}
        memory = size / facts.compute_units * costs.shared_misses(size)
        return costs.kernel_work(
            "gradient_strips_cpu", strip=strips, store=units * taps, memory=memory, **counts
        )

    def source(self, p: ConvProblem, facts: DeviceFacts) -> tuple[str, Defines]:
        """The source file, and the defines of the block and the band."""
        pixel = (p.in_channels * p.stride_h * p.stride_w + p.out_channels) * p.data_type.size
        outputs = min(_BAND_OUTPUTS, _BAND_BYTES // pixel) if p.channels_last else _BAND_OUTPUTS
        sizes = {"UNITS": self._block(p, facts), "BAND": max(outputs // self.strip, 4)}
        return "gradient/cpu_strips.cl", self.defines(p) | sizes

    def _block(self, p: ConvProblem, facts: DeviceFacts) -> int:
        """The units in a block: all that read the same cache lines, if their totals fit."""
        (pairs, tiles), (rows, columns) = self.units(p), self.tap_tile(p)
        together = pairs if p.channels_last else p.group_in_channels
        return even_piece(together * tiles, _CPU_TOTALS // (rows * columns))


class _Group(NamedTuple):
    pairs: int
    tiles: int
    workers: int


@dataclass(frozen=True)
class GpuStrips(_Strips):
    """Runs cl_kernels/gradient/gpu_strips.cl."""

    kind = "gpu"

    def lanes(self, facts: DeviceFacts) -> int:
        """The number of lanes, which run across filters."""
        return self.filter_lanes

    def threads(self, p: ConvProblem, facts: DeviceFacts) -> int:
        """The number of work-items that run one task: the workers of each of its units."""
        pairs, tiles, workers = self._group(p, facts)
        return pairs * tiles * workers

    def reduction(self, p: ConvProblem, facts: DeviceFacts) -> Reduction:
        """The sums to compute, whose terms are strips."""
        (pairs, tiles), group = self.units(p), self._group(p, facts)
        blocks = ceil_div(pairs, group.pairs) * ceil_div(tiles, group.tiles)
        (rows, columns), lanes = self.tap_tile(p), self.filter_lanes
        loaded = self.strip_work(p)[0] * lanes * p.real_bytes // FLOAT_BYTES
        registers = min(40 + rows * columns * lanes + loaded * 3 // 4, 255)
        resident = _GPU_REGISTERS // (registers * round_up(self.threads(p, facts), costs.WARP))
        slots, workers = resident * facts.compute_units, group.workers
        return Reduction(
            blocks, self.strips(p), slots, 2 * workers, _LONGEST_STRIPS * workers, workers
        )

    def work(self, p: ConvProblem, facts: DeviceFacts, split: SplitK) -> Costs:
        """Count the work, in instructions of a warp."""
        tasks, rounds = (
            costs.per_compute_unit(split.tasks, facts),
            split.span // self._group(p, facts).workers,
        )
        strips = tasks * rounds * ceil_div(self.threads(p, facts), costs.WARP)
        loads, fmas = self.strip_work(p)
        apart = 0 if p.channels_last else self.strip * p.stride_w * p.data_type.size
        ragged = strips * fmas * self.filter_lanes * (p.out_width % self.strip > 0)
        return costs.kernel_work(
            "gradient_strips_gpu",
            ragged=ragged,
            access=strips * loads,
            load=strips * loads * self.filter_lanes,
            line=strips * loads * min(apart, costs.LINE_BYTES) / costs.LINE_BYTES,
            fma=strips * fmas * self.filter_lanes,
            latency=ceil_div(split.tasks, self.reduction(p, facts).slots) * rounds,
            block=tasks,
            memory=operand_bytes(p) / facts.compute_units,
        )

    def source(self, p: ConvProblem, facts: DeviceFacts) -> tuple[str, Defines]:
        """The source file, and the defines of a work-group's shape."""
        sizes = zip(("GROUP_PAIRS", "GROUP_TILES", "WORKERS"), self._group(p, facts), strict=True)
        return "gradient/gpu_strips.cl", self.defines(p) | dict(sizes)

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """A bound on the loop iterations of a work-item of either launch."""
        split, workers = self.split(p, facts, budget), self._group(p, facts).workers
        return max(
            split.span // workers + (_MOST_TAPS + 1) * (workers + 1), self.add_parts_rounds(split)
        )

    def _group(self, p: ConvProblem, facts: DeviceFacts) -> _Group:
        (pairs, tiles), (rows, columns) = self.units(p), self.tap_tile(p)
        room = facts.local_bytes // (rows * columns * self.filter_lanes * FLOAT_BYTES)
        most = min(2 * _GPU_THREADS, facts.max_group_size, room)
        pairs = even_piece(pairs, min(32, 64 // self.filter_lanes, most)) if p.channels_last else 1
        tiles = even_piece(tiles, min(8, most // pairs))
        workers = min(ceil_div(_GPU_THREADS, pairs * tiles), most // (pairs * tiles))
        return _Group(pairs, tiles, workers)


def _spanned(p: ConvProblem, lanes: int) -> int:
    """The vectors of channels that the groups of `lanes` neighbouring filters can reach."""
    filters = p.group_out_channels
    groups = (lanes - 2) // filters + 2 if lanes % filters else lanes // filters
    return ceil_div(groups * p.group_in_channels, lanes)


def strip_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """The variants that suit. Their lanes run across filters if the input's channels allow that."""
    filters, channels, lanes = p.group_out_channels, p.group_in_channels, facts.vector_width
    if facts.kind == "cpu":
        few = filters <= lanes and _spanned(p, lanes) <= _MOST_SPANNED
        if p.channels_last and few and p.out_channels > 2:
            return [CpuStrips(strip, lanes) for strip in (7, 8)]
        return [CpuStrips(lanes, 1)]
    if facts.local_bytes < _MOST_TAPS * GPU_LANES * FLOAT_BYTES:
        return []
    depthwise = p.channels_last and filters == channels == 1
    vectors = (GPU_LANES, 2) if p.data_type.size == 2 else (2,)  # wider ones crowd the registers
    widths = [each for each in vectors if depthwise and p.groups % each == 0] or [1]
    variants: list[Variant] = [GpuStrips(strip, width) for width in widths for strip in (4, 7)]
    # A narrow unit with one row of taps has the registers for a longer strip.
    return variants + [GpuStrips(14, 2)] * (2 in widths and p.kernel_w > 4 and p.stride_w == 1)
