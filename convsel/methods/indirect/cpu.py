"""INDIRECT on a CPU: a table of windows for each block, and no work for taps in the padding."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner
from convsel.methods.multiply.cpu import BLOCK_ROWS, BlockedMultiply
from convsel.plan.plan import Argument
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import EVERY_FEATURE, Costs
from convsel.problem.axis import Axis
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import Border, ConvolutionMethod
from convsel.problem.problem import ConvProblem

MAX_ROWS = 8
"""Each row of the tile holds its address in one of x86's few integer registers."""
_SAMPLED_TAPS = 7
_PAGE_BYTES = 4096
_SORTED_CHANNELS, _WORTH_SORTING = 64, 0.96
_WIDEST_SORTED = 127
"""The sort keeps two counts for each column of the kernel in private memory."""


@dataclass(frozen=True)
class IndirectMultiply(BlockedMultiply):
    """Reads F32 and F64 through a pointer for each row, and other types value by value."""

    features = EVERY_FEATURE
    method = ConvolutionMethod.INDIRECT
    kernel, path = "indirect_cpu", "indirect/cpu.cl"

    def used_taps(self, p: ConvProblem) -> float:
        """The share of taps that are multiplied. A tile skips those that are all padding."""
        return _skipping(p, self.tile.rows).used

    def operand_costs(self, p: ConvProblem, facts: DeviceFacts, passes: int) -> Costs:
        """Count the reads of the input. Each panel looks the windows up again."""
        reals = p.data_type is p.data_type.real
        visits = passes * ceil_div(p.group_out_channels, self.tile.width * facts.compute_units)
        values = 0 if reals and p.channels_last else self.used_taps(p) * p.filter_size * visits
        plane = math.prod(axis.size for axis in p.axes) * p.data_type.size
        far = 1 if plane > _PAGE_BYTES else costs.set_misses(p.group_in_channels, plane)
        return costs.kernel_work(
            self.kernel,
            tap=p.taps * visits,
            read=passes * p.filter_size,
            planar=values * reals,
            far_planes=values * reals * far,
            selected=values * (not reals),
            converted=values * (not reals),
        )

    def operand_defines(self, p: ConvProblem) -> dict[str, int | str]:
        """The define that says whether pixels are sorted by the taps that they skip."""
        return {"SORTED": int(_skipping(p, self.tile.rows).sorts)}

    def operand_arguments(self, planner: Planner) -> dict[str, Argument]:
        """A pixel of zeros, which stands for the padding."""
        zeros = np.zeros(planner.problem.group_in_channels, planner.problem.data_type.real.dtype)
        return {"zeros": planner.constant("zeros", zeros)}


class _Skipping(NamedTuple):
    sorts: bool
    """Whether pixels that lack the same taps share tiles, which costs a little at each tap."""
    used: float
    """The share of the taps that are then multiplied."""


@lru_cache(16)  # the steps and the operand's costs ask the same
def _skipping(p: ConvProblem, rows: int) -> _Skipping:
    plain = _Skipping(False, _used_taps(p, rows, False))
    small = p.group_in_channels < _SORTED_CHANNELS or p.out_pixels < BLOCK_ROWS
    if small or p.axes[-1].kernel > _WIDEST_SORTED:
        return plain
    used = _used_taps(p, rows, True)
    return _Skipping(True, used) if used < _WORTH_SORTING * plain.used else plain


def _used_taps(p: ConvProblem, rows: int, sort: bool) -> float:
    """The share of taps that are multiplied, with or without sorting.

    A tile straddles the edge of the padding once in each row of outputs, or if sorted once in a
    block.
    """
    if p.border is not Border.ZEROS:
        return 1.0
    *outer, columns = p.axes
    used = math.prod([_share_inside(axis, 0) for axis in outer])
    lines = max(1, BLOCK_ROWS // p.out_width) if sort else 1
    if lines * p.out_width > rows:
        used *= _share_inside(columns, ceil_div(rows * columns.stride, lines))
    return used


@lru_cache(16)
def _share_inside(axis: Axis, reach: int) -> float:
    """The share of an axis's taps that fall in the image or `reach` past it, over all outputs."""
    size, taps, stride, dilation, pad, *_ = axis
    size, outputs = size + reach, axis.outputs
    # A long kernel is sampled, so that a query's time does not grow with it.
    starts = range(-pad, taps * dilation - pad, dilation * ceil_div(taps, _SAMPLED_TAPS))
    inside = sum(
        max(0, min(outputs, -((start - size) // stride)) - max(0, -(start // stride)))
        for start in starts
    )
    return inside / (len(starts) * outputs)
