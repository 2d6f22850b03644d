"""INDIRECT on `wgmma` for few filters, where a kernel row's taps share one copy of the input.

With few filters, a copy for each tap would take longer than its products do.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from convsel.methods.common import costs
from convsel.methods.multiply.panels import Panels, PanelVariant
from convsel.methods.multiply.tensor_cores import input_format, is_worth_trying, supports_async_copy
from convsel.methods.multiply.warpgroups import (
    FEWEST_CHANNELS,
    INSTRUCTION_BYTES,
    STEP_BYTES,
    WarpgroupTile,
    warpgroup_format,
)
from convsel.methods.multiply.window_map import can_map_windows, copied_pixels
from convsel.plan.plan import Plan
from convsel.plan.sizes import round_up
from convsel.plan.variant import Demand, Distribution, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, Feature
from convsel.problem.problem import ConvProblem

_SHAPES = ((128, 128), (128, 96), (256, 64), (128, 64), (256, 32), (128, 32))
"""Rows and columns. All have two teams of four warps."""
_MOST_FILTERS = 128
_FEWEST_STAGES, _MOST_STAGES = 2, 6
_MOST_ROWS = 2**30
"""The kernel counts them in 32-bit integers."""


@dataclass(frozen=True)
class ShiftedTile(WarpgroupTile):
    """A tile whose stages each hold several taps."""

    stage_bytes: int

    @cached_property
    def local_bytes(self) -> int:
        """The shared memory for all the stages."""
        return self.stages * self.stage_bytes


@dataclass(frozen=True)
class ShiftedMultiply(PanelVariant):
    """Runs cl_kernels/nvidia/implicit.cl with STEP_TAPS; see nvidia/blocks.h."""

    tile: ShiftedTile

    features = frozenset([Feature.VOLUMES])
    method = ConvolutionMethod.INDIRECT
    kind = "gpu"
    is_portable = False

    @property
    def name(self) -> str:
        """The variant's name, such as indirect_shifted_nvidia_f16wg_256x64x64."""
        return f"indirect_shifted_{self.tile.name}"

    def panels(self, p: ConvProblem) -> Panels:
        """Each step has the channels of a single tap."""
        return self.tile.panels_by_tap(p)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the products, the copies and the stores."""
        tile, panels, size = self.tile, self.panels(p), p.data_type.size
        busy = self._blocks(p, p.out_extent) / facts.compute_units
        blocks, copies = math.ceil(busy), panels.depth / tile.depth / p.kernel_w
        # Only a tap of a single step leaves out the instructions that have no channels.
        unit = tile.depth if p.group_in_channels > tile.depth else INSTRUCTION_BYTES // size
        depth, stage = round_up(p.group_in_channels, unit) * p.taps, tile.stage_bytes
        fetch_counts = tile.fetch_counts(p, facts, blocks, depth, p.in_channels * size)
        work = costs.kernel_work(
            f"multiply_shifted_{tile.shape}",
            step=blocks * depth / tile.depth,
            block=blocks,
            start=1,
        )
        work += costs.kernel_work(
            "shifted_wgmma",
            traffic=busy * copies * stage,
            first_stage=stage,
            few_stages=blocks * copies * stage * (tile.stages == _FEWEST_STAGES),
            power=busy * depth * tile.rows * tile.columns * size,
            last_store=tile.rows * tile.columns * size,
            exposed=fetch_counts["exposed"],
            off_line=fetch_counts["off_line"] / p.kernel_w,
            off_sector=fetch_counts["off_sector"] / p.kernel_w,
            off_sector_store=fetch_counts["off_sector_store"],
        )
        return Demand(
            work + costs.memory_traffic("shifted_wgmma", p, facts, panels.size), panels.size
        )

    def distribution(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> Distribution | None:
        """As many work-groups as the device holds at once."""
        if _rows(p, outputs) > _MOST_ROWS:
            return None
        return Distribution((self.tile.groups(self._blocks(p, outputs), facts),), {})

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch."""
        tile, panels = self.tile, self.panels(p)
        planner = panels.planner(p, facts)
        defines = {"POINTWISE": 0, "WINDOW_MAP": 1, "STEP_TAPS": p.kernel_w}
        program = tile.program(planner, "nvidia/implicit.cl", panels.depth, **defines)
        blocks = self._blocks(p, p.out_extent)
        planner.run.append(tile.launch(planner, program, blocks, padding=None, partial=None))
        return planner.plan()

    def _blocks(self, p: ConvProblem, outputs: tuple[int, ...]) -> int:
        return self.tile.blocks(_rows(p, outputs), p.group_out_channels, p.groups)


def _rows(p: ConvProblem, outputs: tuple[int, ...]) -> int:
    """The rows of the multiply, which include the pixels that are dropped."""
    return math.prod(outputs[:-1]) * (outputs[-1] + p.span_w - 1)


def shifted_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """The variants of which shared memory holds enough stages, for a stride of 1 along a row."""
    format, filters = warpgroup_format(p, facts, input_format(p)), p.group_out_channels
    if not format or format.is_split:
        return []
    if p.kernel_w == 1 or p.stride_w > 1:
        return []
    if filters > _MOST_FILTERS or min(filters, p.group_in_channels) < FEWEST_CHANNELS:
        return []
    depth, tiles = STEP_BYTES // format.input_bytes, []
    # The channels that fill up a step must be zeros, and so lie past the tensor's last.
    if p.groups > 1 and p.group_in_channels % depth:
        return []
    if _rows(p, p.out_extent) > _MOST_ROWS:
        return []
    if not (supports_async_copy(p, format) and can_map_windows(p, facts)):
        return []
    for rows, columns in _SHAPES:
        stage = (copied_pixels(rows, p.span_w - 1) + p.kernel_w * columns) * STEP_BYTES
        stages = min(_MOST_STAGES, (facts.local_bytes - costs.SIGNAL_BYTES) // stage)
        if stages >= _FEWEST_STAGES:
            tile = ShiftedTile(rows, columns, depth, rows // 4, columns, stages, format, 2, stage)
            tiles.append(tile)
    return [ShiftedMultiply(tile) for tile in tiles if is_worth_trying(tile, facts, filters)]
