"""GEMM on `wgmma` for a 1x1 kernel in NCHW, with no rearranged copy of the input."""

import math
from dataclasses import dataclass
from functools import cache

from convsel.methods.common import costs
from convsel.methods.multiply.panels import (
    PIECE_BYTES,
    PanelFormat,
    Panels,
    PanelVariant,
)
from convsel.methods.multiply.tensor_cores import input_format, is_worth_trying
from convsel.methods.multiply.warpgroups import STEP_BYTES, FromRegistersTile, warpgroup_format
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div, round_up
from convsel.plan.variant import EVERY_FEATURE, Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem
from convsel.problem.stand_ins import Stacked

_STAGED_BYTES, _SPLIT_STAGED_BYTES = 144 * 1024, 223 * 1024
"""The shared memory for stages. The first leaves some as L1 cache, which small copies use."""
_MOST_STAGES, _COPIERS = 8, 128
_PART_BYTES, _LEAST_COPY_BYTES = 32, 4
_FEWEST_CHANNELS = 8
"""With fewer input or output channels, most of a step or of a tile would be idle."""
# Rows, columns, a warp's rows, and teams.
_SHAPES = (
    (128, 256, 16, 1),
    (64, 256, 16, 2),
    (256, 128, 32, 1),
    (128, 192, 16, 1),
    (128, 160, 16, 1),
    (128, 128, 32, 2),
    (64, 128, 16, 2),
    (128, 96, 32, 2),
    (64, 96, 16, 2),
    (128, 64, 32, 2),
    (64, 64, 16, 2),
    (256, 32, 64, 2),
    (128, 32, 32, 2),
)
_SPLIT_SHAPES = (
    (128, 160, 16, 1),
    (128, 128, 16, 1),
    (128, 128, 32, 2),
    (64, 128, 16, 2),
    (128, 96, 16, 1),
    (128, 96, 32, 2),
    (64, 96, 16, 2),
    (256, 64, 32, 1),
    (128, 64, 32, 2),
    (64, 64, 16, 2),
    (128, 32, 32, 2),
)


@dataclass(frozen=True)
class TensorPlanar(PanelVariant):
    """Runs cl_kernels/nvidia/planar.cl, which copies `grain` pixels at a time."""

    tile: FromRegistersTile
    grain: int

    features = EVERY_FEATURE
    method = ConvolutionMethod.GEMM
    kind = "gpu"
    is_portable = False

    @property
    def name(self) -> str:
        """The variant's name, such as gemm_planar_nvidia_bf16wg_128x128x64tp8.

        The number after the `p` is the grain.
        """
        return f"gemm_planar_{self.tile.name}p{self.grain}"

    @property
    def run(self) -> int:
        """The neighbouring pixels that a lane stores at once."""
        return min(self.grain, self.tile.item_rows // 8)

    def panels(self, p: ConvProblem) -> Panels:
        """Panels as wide as the tile, padded to a whole number of steps in depth."""
        return Panels.of(p, self.tile.columns, self.tile.depth, self.tile.format)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the multiply, the copies of the input planes, and the stores."""
        tile, size, units = self.tile, p.data_type.size, facts.compute_units
        blocks, packed = costs.per_compute_unit(self._blocks(p), facts), self.panels(p).size
        steps, weights = ceil_div(p.group_in_channels, tile.depth), tile.format.weight_bytes
        depth = round_up(p.group_in_channels, tile.depth if steps > 1 else _PART_BYTES // size)
        busy, stored = self._blocks(p) / units, p.tensor_bytes["dst"] / units
        loads, plane = blocks * tile.rows * depth * size, math.prod(p.out_sizes) * size
        cut = stored * bool(plane % costs.SECTOR_BYTES)
        far = costs.shared_misses(p.tensor_bytes["dst"]) / steps
        price_family = f"multiply_{'split' * tile.format.is_split}planar_{tile.shape}"
        work = costs.kernel_work(
            price_family, step=blocks * depth / tile.depth, block=blocks, start=1
        )
        work += costs.kernel_work(
            "planar_wgmma",
            latency=steps,
            interleaved=loads * (size == 2),
            narrow=loads * (PIECE_BYTES / (self.grain * size) - 1),
            strided=loads * (p.stride_w - 1),
            off_sector=loads * bool(plane % costs.SECTOR_BYTES),
            refetched=loads * costs.shared_misses(p.tensor_bytes["src"]),
            traffic=busy * (tile.rows * depth * size + steps * tile.depth * tile.columns * weights),
            power=busy * depth * tile.rows * tile.columns * weights,
            wide_store=blocks * tile.rows * tile.columns * (size == 4) * (tile.teams == 1),
            last_store=tile.rows * tile.columns / self.run,
            short_store=stored / (self.run * size),
            off_sector_store=cut,
            far_off_sector_store=cut * far * (tile.item_rows // self.run) / 16,
            placed=stored * self.run * (isinstance(p, Stacked) and p.is_placed),
            exposed=tile.fetch_counts(p, facts, blocks, depth, plane)["exposed"],
        )
        return Demand(work + costs.memory_traffic("planar_wgmma", p, facts, packed), packed)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch."""
        planner, tile = self.panels(p).planner(p, facts), self.tile
        program = tile.program(
            planner, "nvidia/planar.cl", p.filter_size, VEC=self.run, GRAIN=self.grain
        )
        planner.run.append(tile.launch(planner, program, self._blocks(p)))
        return planner.plan()

    def _blocks(self, p: ConvProblem) -> int:
        return self.tile.blocks(p.out_pixels, p.group_out_channels, p.groups)


@cache
def _tiles(format: PanelFormat) -> list[FromRegistersTile]:
    depth, tiles = STEP_BYTES // format.input_bytes, []
    room = _SPLIT_STAGED_BYTES if format.is_split else _STAGED_BYTES
    for rows, columns, warp_rows, teams in _SPLIT_SHAPES if format.is_split else _SHAPES:
        stage = rows * STEP_BYTES + columns * depth * format.weight_bytes
        stages = min(_MOST_STAGES, room // stage)
        tiles.append(
            FromRegistersTile(rows, columns, depth, warp_rows, columns, stages, format, teams)
        )
    return tiles


def tensor_planar_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """The variants that suit. 16-bit values need pairs, as no async copy is of two bytes."""
    if p.channels_last or p.taps > 1 or any(a.pad_before or a.pad_after for a in p.axes):
        return []
    format, filters = warpgroup_format(p, facts, input_format(p)), p.group_out_channels
    if not format:
        return []
    size = p.data_type.size
    grain = 1 if p.is_strided else math.gcd(math.prod(p.out_sizes), PIECE_BYTES // size)
    if grain * size < _LEAST_COPY_BYTES or min(p.filter_size, filters) < _FEWEST_CHANNELS:
        return []
    tiles = (tile for tile in _tiles(format) if tile.rows <= _COPIERS * grain)
    tiles = (tile for tile in tiles if tile.has_registers_for(p.filter_size))
    return [TensorPlanar(tile, grain) for tile in tiles if is_worth_trying(tile, facts, filters)]
