"""WINOGRAD's weight gradient: the forward tiling, with two of its transforms transposed.

Transposed, a tiling magnifies rounding as the forward one with taps and outputs exchanged does. So
those that hold a tolerance forwards hold it here too.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convsel.methods.common import costs
from convsel.methods.common.in_numpy import HostVariant
from convsel.methods.common.planner import Planner
from convsel.methods.common.work_stealing import FINEST_PIECES
from convsel.methods.gradient.cpu import MAX_TASK_FMAS
from convsel.methods.gradient.in_numpy import (
    NumpyGemmGradient,
    as_weights,
    zero_totals,
)
from convsel.methods.gradient.parts import GradientVariant, Reduction, SplitK, operand_bytes
from convsel.methods.multiply.cpu import RegisterTile, register_tiles
from convsel.methods.winograd.gpu_gradient import staged_variants
from convsel.methods.winograd.tiling import Tiling
from convsel.plan.plan import Argument, Defines, Launch, Program
from convsel.plan.sizes import ceil_div, even_piece, round_up
from convsel.plan.steps import Array, Operands
from convsel.plan.variant import Costs, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

_TILES = 64
"""More tiles at a time touch the totals less often; fewer keep the transforms in cache."""
_BLOCK_BYTES = 512
"""The bytes of a block's side. A longer side transforms less often; a shorter needs less cache."""
_OVERHEAD_TILES = 16


class _Block(NamedTuple):
    """A block's filters and panels, the number of blocks along each, and its sizes in vectors."""

    filters: int
    panels: int
    filter_blocks: int
    channel_blocks: int
    totals: int
    filter_pitch: int
    point_pitch: int


@dataclass(frozen=True)
class WinogradGradient(GradientVariant):
    """Runs cl_kernels/gradient/cpu_winograd.cl. The register tile's rows are filters."""

    tiling: Tiling
    tile: RegisterTile

    method = ConvolutionMethod.WINOGRAD
    kind = "cpu"

    @property
    def name(self) -> str:
        """The variant's name, such as winograd_gradient_f4x3_cpu_7x32."""
        return f"winograd_gradient_{self.tiling.name}_cpu_{self.tile}"

    def reduction(self, p: ConvProblem, facts: DeviceFacts) -> Reduction:
        """The sums to compute, whose terms are Winograd tiles."""
        block = self._block(p)
        blocks = p.groups * block.filter_blocks * block.channel_blocks
        longest = 2 * MAX_TASK_FMAS / (self.tiling.points * block.totals)
        return Reduction(
            blocks, self.tiling.tiles(p), facts.compute_units, _OVERHEAD_TILES, longest
        )

    def work(self, p: ConvProblem, facts: DeviceFacts, split: SplitK) -> Costs:
        """Count the work. Each operand is transformed once for each block of the other."""
        tile, block, size = self.tile, self._block(p), operand_bytes(p)
        share = (
            costs.per_compute_unit(split.tasks, facts)
            / split.blocks
            * p.groups
            * self.tiling.points
        )
        rows = block.filter_blocks * ceil_div(block.filters, tile.rows)
        tiles = share * rows * ceil_div(self._channels(p), tile.width)
        inputs = block.filter_blocks * self._channels(p) // tile.lanes
        gradients = block.channel_blocks * ceil_div(p.group_out_channels, tile.lanes)
        transformed = share * split.span * (inputs + gradients)
        return costs.kernel_work(
            "gradient_winograd_cpu",
            fma=tiles * split.span * tile.rows * tile.vectors,
            load=tiles * split.span * (tile.rows + tile.vectors),
            transform=transformed,
            planar=transformed * (not p.channels_last),
            store=tiles * tile.rows * tile.vectors,
            memory=size / facts.compute_units * costs.shared_misses(size),
        )

    def source(self, p: ConvProblem, facts: DeviceFacts) -> tuple[str, Defines]:
        """The source file, and the defines of the transforms, the tile and the block."""
        block = self._block(p)
        return "gradient/cpu_winograd.cl", self.tiling.defines | self.tile.defines | {
            "PLANE_CIN": self._channels(p) // p.kernel_d,
            "TILES": _TILES,
            "BLOCK_FILTERS": block.filters,
            "BLOCK_TILES": ceil_div(block.filters, self.tile.rows),
            "BLOCK_PANELS": block.panels,
            "FILTER_PITCH": block.filter_pitch,
            "POINT_PITCH": block.point_pitch,
        }

    def extra_workspace(self, p: ConvProblem, facts: DeviceFacts) -> int:
        """The bytes of scratch for all cores."""
        block = self._block(p)
        vectors = self.tiling.points * (block.point_pitch + block.totals)
        return facts.compute_units * vectors * self.tile.lanes * p.real_bytes

    def launch(
        self, planner: Planner, program: Program, split: SplitK, arguments: dict[str, Argument]
    ) -> Launch:
        """The first launch, with a work-item for each core, as each needs its own scratch."""
        scratch = planner.scratch("points", self.extra_workspace(planner.problem, planner.facts))
        grid = (min(split.tasks, planner.facts.compute_units),)
        return planner.launch_work_stealing(
            program, "sum_products", grid, FINEST_PIECES, **arguments, scratch=scratch
        )

    def _channels(self, p: ConvProblem) -> int:
        return p.kernel_d * round_up(p.group_in_channels, self.tile.lanes)

    def _block(self, p: ConvProblem) -> _Block:
        tile, side = self.tile, _BLOCK_BYTES // p.real_bytes
        filters = even_piece(p.group_out_channels, side, tile.lanes)
        needed = ceil_div(self._channels(p), tile.width)
        panels, rows = even_piece(needed, ceil_div(side, tile.width)), round_up(filters, tile.rows)
        totals, filter_pitch = panels * rows * tile.vectors, ceil_div(rows, tile.lanes) | 1
        point_pitch = _TILES * (panels * tile.vectors + filter_pitch) + totals | 1
        blocks = ceil_div(p.group_out_channels, filters), ceil_div(needed, panels)
        return _Block(filters, panels, *blocks, totals, filter_pitch, point_pitch)


@dataclass(frozen=True)
class NumpyWinogradGradient(HostVariant):
    """Winograd's weight gradient in NumPy, on one band of tiles at a time."""

    tiling: Tiling

    method = ConvolutionMethod.WINOGRAD

    @property
    def name(self) -> str:
        """The variant's name, such as winograd_f2x3_numpy."""
        return f"winograd_{self.tiling.name}_numpy"

    def all_sums(self, operands: Operands) -> Array:
        """Sum in Winograd's domain. GEMM redoes non-finite taps, which the transforms spread."""
        p, (rows, columns) = operands.problem, self.tiling.axes
        shape = p.groups, self.tiling.points, p.group_out_channels, p.kernel_d * p.group_in_channels
        totals, count = zero_totals(operands, *shape), self.tiling.tiles(p)
        gradients = self.tiling.transformed_gradients(operands).astype(operands.work)
        for first in range(0, count, _TILES):
            inputs = self.tiling.transformed_inputs(operands, first, min(_TILES, count - first))
            totals += gradients[..., first : first + _TILES] @ inputs.astype(operands.work)
        totals = totals.reshape(p.groups, rows.points, columns.points, shape[2], p.kernel_d, -1)
        sums = np.einsum("iy,gijfzc,jx->gfzyxc", rows.filter, totals, columns.filter, optimize=True)
        sums = as_weights(p, sums.astype(operands.work))
        if (finite := np.isfinite(sums)).all():
            return sums
        return np.where(finite, sums, NumpyGemmGradient().all_sums(operands))


def gradient_variants(p: ConvProblem, facts: DeviceFacts, tilings: list[Tiling]) -> list[Variant]:
    """The weight-gradient variants for the device, with each of the tilings."""
    if facts.kind == "numpy":
        return [NumpyWinogradGradient(tiling) for tiling in tilings]
    if facts.kind == "gpu":
        return staged_variants(p, facts, tilings)
    tiles = register_tiles(facts, p.kernel_d * p.group_in_channels)
    return [WinogradGradient(tiling, tile) for tiling in tilings for tile in tiles]
