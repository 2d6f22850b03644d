"""INDIRECT on `wgmma` for stride 1, where neighbouring windows share one copy of their pixels."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from convsel.methods.common import costs
from convsel.methods.multiply.panels import PanelFormat, Panels, PanelVariant
from convsel.methods.multiply.tensor_cores import input_format, is_worth_trying, supports_async_copy
from convsel.methods.multiply.warpgroups import (
    FEWEST_CHANNELS,
    INSTRUCTION_BYTES,
    STEP_BYTES,
    FromRegistersTile,
    warpgroup_format,
)
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div, round_up
from convsel.plan.variant import Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, Feature
from convsel.problem.problem import ConvProblem

_HALO_ROWS = 248
"""The most pixels of a patch beyond its outputs: enough for a 3x3 kernel on images 124 wide."""
_SHARED_BYTES = 223 * 1024
_MOST_STAGES = 8
_MOST_PATCHES, _PADDING_BITS = 4, 32
"""As in cl_kernels/nvidia/halo.cl and common/positions.h."""
_HIDING_PRODUCTS = 1500
"""The products, times a weight's bytes, that are done while an element is gathered."""
# Rows, columns, a warp's rows, and teams.
_SHAPES = (
    (128, 256, 16, 1),
    (192, 160, 16, 1),
    (256, 128, 32, 1),
    (192, 128, 16, 1),
    (128, 128, 32, 2),
    (256, 64, 32, 1),
    (192, 64, 48, 2),
    (256, 32, 64, 2),
)
_SPLIT_SHAPES = (
    (128, 160, 16, 1),
    (128, 128, 16, 1),
    (128, 96, 16, 1),
    (256, 64, 32, 1),
    (256, 32, 32, 1),
)


@dataclass(frozen=True)
class HaloTile(FromRegistersTile):
    """A tile of cl_kernels/nvidia/halo.cl. Its stages hold only weights."""

    @cached_property
    def local_bytes(self) -> int:
        """The shared memory for the stages, the patches and a row of zeros."""
        stage = self.depth * self.columns * self.format.weight_bytes
        return self.stages * stage + (_pool_rows(self.rows) + 1) * STEP_BYTES


class Patch(NamedTuple):
    """The number of taps that share a patch, and the number of its pixels."""

    taps: int
    rows: int


@dataclass(frozen=True)
class HaloMultiply(PanelVariant):
    """Runs cl_kernels/nvidia/halo.cl."""

    tile: HaloTile

    features = frozenset([Feature.VOLUMES])
    method = ConvolutionMethod.INDIRECT
    kind = "gpu"
    is_portable = False

    @property
    def name(self) -> str:
        """The variant's name, such as indirect_halo_nvidia_splitwg_128x128x32."""
        return f"indirect_halo_{self.tile.name}"

    def panels(self, p: ConvProblem) -> Panels:
        """Each step has the channels of a single tap."""
        return self.tile.panels_by_tap(p)

    def patch(self, p: ConvProblem) -> Patch | None:
        """The largest patch that fits. It is None if that would serve only a single tap."""
        window_spread, found = _window_spread(p, self.tile.rows), None
        taps, reach, step = 1, 0, 1
        for axis in reversed(p.axes):
            taps, reach, step = taps * axis.kernel, reach + (axis.span - 1) * step, step * axis.size
            if taps > 1 and 2 * (window_spread + reach + 1) <= _pool_rows(self.tile.rows):
                found = Patch(taps, window_spread + reach + 1)
        return found

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the multiply, the copies of the patches, and the stores."""
        tile, patch, size, units = self.tile, self.patch(p), p.data_type.size, facts.compute_units
        assert patch
        blocks, packed = costs.per_compute_unit(self._blocks(p), facts), self.panels(p).size
        depth = round_up(p.group_in_channels, INSTRUCTION_BYTES // size) * p.taps
        steps = ceil_div(p.group_in_channels, tile.depth) * p.taps
        rows, weights = blocks * steps / patch.taps * patch.rows, tile.format.weight_bytes
        products = depth * tile.rows * tile.columns * weights
        busy, outputs = self._blocks(p) / units, p.out_pixels * p.out_channels / units
        gathers = not supports_async_copy(p, tile.format)
        fetch_counts = tile.fetch_counts(p, facts, blocks, depth, p.in_channels * size)
        price_family = f"multiply_{'split' * tile.format.is_split}halo_{tile.shape}"
        work = costs.kernel_work(
            price_family, step=blocks * depth / tile.depth, block=blocks, start=1
        )
        work += costs.kernel_work(
            "halo_wgmma",
            short_step=blocks * (steps - depth / tile.depth) * tile.columns * weights / size,
            copied=rows * (not gathers),
            first_patch=patch.rows,
            traffic=busy * steps * tile.depth * tile.columns * weights,
            power=busy * products,
            wide_store=blocks * tile.rows * tile.columns * (size == 4) * (tile.teams == 1),
            scattered=outputs * (not p.channels_last),
            ragged_store=outputs * (p.channels_last and p.group_out_channels * size % 16 > 0),
            exposed=fetch_counts["exposed"],
            off_sector_store=fetch_counts["off_sector_store"],
        )
        if gathers:
            elements = rows * p.group_in_channels * p.taps / steps
            work += costs.kernel_work(
                "halo_words" if size == 4 else "halo_halves",
                gathered=elements,
                first_gathered=patch.rows * min(tile.depth, p.group_in_channels),
                spread=elements * p.channels_last,
                starved=max(0, elements - blocks * products / _HIDING_PRODUCTS),
                far=elements * costs.shared_misses(p.tensor_bytes["src"]),
            )
        return Demand(work + costs.memory_traffic("halo_wgmma", p, facts, packed), packed)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch."""
        tile, panels, patch = self.tile, self.panels(p), self.patch(p)
        assert patch
        planner, pool = panels.planner(p, facts), _pool_rows(tile.rows)
        copyable = int(supports_async_copy(p, tile.format))
        program = tile.program(
            planner, "nvidia/halo.cl", panels.depth, POOL_ROWS=pool, COPYABLE=copyable
        )
        ring = {"patch_taps": patch.taps, "patch_rows": patch.rows}
        ring["patch_count"] = min(_MOST_PATCHES, pool // patch.rows)
        planner.run.append(tile.launch(planner, program, self._blocks(p), **ring))
        return planner.plan()

    def _blocks(self, p: ConvProblem) -> int:
        return self.tile.blocks(p.out_pixels, p.group_out_channels, p.groups)


def _pool_rows(rows: int) -> int:
    return 2 * (rows + _HALO_ROWS)


def _window_spread(p: ConvProblem, rows: int) -> int:
    """The largest distance, in input pixels, from a block's first window to its last.

    It includes the pixels that start no window, at the end of each row, plane and image.
    """
    window_spread, outputs, step = min(rows, p.out_pixels) - 1, 1, 1
    moves = window_spread
    for axis in reversed(p.axes):
        outputs *= axis.outputs
        ends = min(ceil_div(moves, outputs), p.out_pixels // outputs - 1)
        window_spread += ends * (axis.size - axis.outputs) * step
        step *= axis.size
    return window_spread


@cache
def _tiles(format: PanelFormat) -> list[HaloTile]:
    depth, tiles = STEP_BYTES // format.input_bytes, []
    for rows, columns, warp_rows, teams in _SPLIT_SHAPES if format.is_split else _SHAPES:
        room = _SHARED_BYTES - (_pool_rows(rows) + 1) * STEP_BYTES
        stages = min(_MOST_STAGES, room // (depth * columns * format.weight_bytes))
        tiles.append(HaloTile(rows, columns, depth, warp_rows, columns, stages, format, teams))
    return tiles


def halo_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """The variants whose patch fits shared memory. No axis may have more outputs than inputs."""
    format, filters = warpgroup_format(p, facts, input_format(p)), p.group_out_channels
    if not format:
        return []
    if p.taps == 1 or min(p.group_in_channels, filters) < FEWEST_CHANNELS:
        return []
    if p.kernel_d + p.kernel_h + p.kernel_w > _PADDING_BITS:
        return []
    if any(axis.stride > 1 or axis.outputs > axis.size for axis in p.axes):
        return []
    variants = (
        HaloMultiply(tile) for tile in _tiles(format) if is_worth_trying(tile, facts, filters)
    )
    return [each for each in variants if each.patch(p)]
