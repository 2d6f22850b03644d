"""The GPU multiply that reads windows straight from the input: INDIRECT, or GEMM's plain 1x1."""

import math
from dataclasses import dataclass, replace
from typing import TypeVar

from convsel.methods.common import costs
from convsel.methods.multiply.group_tile import GroupTile, portable_tiles
from convsel.methods.multiply.panels import (
    Panels,
    PanelVariant,
)
from convsel.methods.multiply.tensor_cores import (
    TensorTile,
    input_format,
    padding_table,
    supports_async_copy,
)
from convsel.methods.multiply.warpgroups import WarpgroupTile, swapped_tiles, tensor_tiles
from convsel.methods.multiply.window_map import can_map_windows
from convsel.methods.multiply.windows import is_pointwise, lowered
from convsel.methods.multiply.word_tile import word_tiles
from convsel.plan.plan import Plan
from convsel.plan.sizes import round_up
from convsel.plan.steps import Product, TraceStep, departure
from convsel.plan.variant import EVERY_FEATURE, Demand, Distribution, Variant
from convsel.problem.data_types import TYPES
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

_DEPTH_PARTS = (4, 16)

Tile = TypeVar("Tile", bound=GroupTile)


@dataclass(frozen=True)
class ImplicitMultiply(PanelVariant):
    """An implicit GEMM. If there are too few blocks, `parts` work-groups share each (split-K)."""

    tile: GroupTile
    parts: int
    pointwise: bool
    """Whether the kernel is a plain 1x1, so that no window needs a bounds check."""

    features = EVERY_FEATURE
    kind = "gpu"

    @property
    def method(self) -> ConvolutionMethod:
        """GEMM for a plain 1x1 kernel, and otherwise INDIRECT."""
        return ConvolutionMethod.GEMM if self.pointwise else ConvolutionMethod.INDIRECT

    @property
    def name(self) -> str:
        """The variant's name, such as indirect_nvidia_splitwg_128x128x32.

        With split-K, it ends in `k` and the number of parts.
        """
        name = f"{'gemm_pointwise' if self.pointwise else 'indirect'}_{self.tile.name}"
        return f"{name}k{self.parts}" if self.parts > 1 else name

    @property
    def family(self) -> object:
        """Each number format counts as a kernel of its own."""
        return ImplicitMultiply, self.pointwise, self.tile.panel_format

    @property
    def is_portable(self) -> bool:
        """Whether the tile's kernel is plain OpenCL C."""
        return self.tile.is_portable

    @property
    def packer(self) -> str:
        """The price of packing. Only the formats of tensor cores are packed 16 bytes at a time."""
        return "pieces" if isinstance(self.tile, TensorTile) else "panels"

    def panels(self, p: ConvProblem) -> Panels:
        """Panels as wide as the tile, padded to a whole number of steps in each part."""
        tile = self.tile
        panels = Panels.of(p, tile.columns, tile.depth * self.parts, tile.panel_format)
        return panels._replace(lane_filters=tile.lane_filters)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the multiply, the loads of the windows, and the stores."""
        tile, parts, units = self.tile, self.parts, facts.compute_units
        blocks = tile.blocks(p.out_pixels, p.group_out_channels, p.groups * parts)
        size, depth = tile.panel_format.input_bytes, -(-p.filter_size // parts)
        loads = -(-blocks // units) * tile.rows * depth * size
        stored = p.out_pixels * p.out_channels / units
        access = {"refetched": loads * costs.shared_misses(p.tensor_bytes["src"])}
        if not self.pointwise:
            access["checked"] = loads
        if p.group_in_channels % 4:
            access["ragged"] = loads
        if p.channels_last:
            access["nhwc"] = loads * p.stride_w
            if p.group_out_channels % (4 if size == 4 else 8):
                access["ragged_store"] = stored
        else:
            access["nchw"], access["planar_store"] = loads * p.stride_w, stored * tile.item_rows / 4
            if math.prod(p.out_sizes) % 4:
                access["ragged_planar_store"] = access["planar_store"]
        name = "windows_gpu"
        if isinstance(tile, TensorTile):
            name = f"windows_{tile.price_group}" + "_mapped" * self.is_mapped(p, facts)
            access |= tile.fetch_counts(p, facts, -(-blocks // units), depth, p.in_channels * size)
        packed = self.panels(p).size
        work = (*tile.work(blocks, depth, facts), (name, access))
        work += costs.memory_traffic(name, p, facts, packed)
        if isinstance(tile, TensorTile):
            work += tile.shared_sector_work(p, facts)
        if parts == 1:
            return Demand(work, packed)
        partial = parts * _padded_outputs(p, p.out_pixels) * p.real_bytes
        return Demand(
            work + costs.kernel_work("parts_gpu", added=partial / units), packed, partial, 2
        )

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """A bound on the loop iterations for one part, plus those that add the parts."""
        return self.tile.loop_rounds(-(-p.filter_size // self.parts)) + self.parts

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the multiply, and a second launch to add the parts of a split-K."""
        tile, parts, planner = self.tile, self.parts, self.panels(p).planner(p, facts)
        nvidia = isinstance(tile, TensorTile)
        path = "nvidia/implicit.cl" if nvidia else "indirect/gpu.cl"
        defines = {"POINTWISE": int(self.pointwise)}
        if self.is_mapped(p, facts):
            assert isinstance(tile, WarpgroupTile)
            defines |= {"WINDOW_MAP": 1, "HELD": tile.held_vectors}
        program = tile.program(planner, path, p.filter_size, parts, **defines)
        work = self.distribution(p, facts, budget, p.out_extent)
        arguments = {
            "padding": planner.constant("padding", padding_table(p) if nvidia else None),
            "partial": planner.scratch("partial", work.scratch),
        }
        blocks = tile.blocks(p.out_pixels, p.group_out_channels, p.groups * parts)
        launch = tile.launch(planner, program, blocks, **arguments)
        planner.run.append(replace(launch, paired=self._is_paired(p, facts)))
        if parts > 1:
            planner.run.append(
                planner.launch_per_item(program, "add_parts", work.items, **arguments)
            )
        return planner.plan()

    def distribution(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> Distribution:
        """Count the blocks, and the partial sums of a split-K."""
        pixels, parts = math.prod(outputs), self.parts
        blocks = self.tile.blocks(pixels, p.group_out_channels, p.groups * parts)
        sums = _padded_outputs(p, pixels) * (parts > 1)
        grid = (self.tile.groups(blocks, facts),)
        return Distribution(grid, {}, parts * sums * p.real_bytes, sums // 4)

    def product(self, step: TraceStep) -> Product | None:
        """For a trace: the partial sums of cl_kernels/multiply/gpu_parts.h."""
        if step.launch.kernel != "multiply" or self.parts == 1:
            return super().product(step)
        p, filters = step.operands.problem, step.operands.filters
        nhwc, lanes = p.channels_last, int(step.launch.program.defines["VEC"])
        slow, fast = (p.out_pixels, p.group_out_channels)[:: 1 if nhwc else -1]
        shape = (p.groups, self.parts, slow, round_up(fast, lanes))
        values = step.read("partial").view(TYPES[p.data_type].sum_type.dtype)
        values = values[: math.prod(shape)].reshape(shape)[..., :fast]
        values = values if nhwc else values.swapaxes(2, 3)
        matrix = filters.reshape(*filters.shape[:2], -1).swapaxes(1, 2)
        found = departure(values.sum(axis=1), lowered(step.operands, 0, p.out_pixels) @ matrix)
        return Product("partial", "group, part, pixel, filter", values, found)

    def is_mapped(self, p: ConvProblem, facts: DeviceFacts) -> bool:
        """Whether the copy engine reads the windows."""
        tile = self.tile
        if self.parts > 1 or not isinstance(tile, WarpgroupTile):
            return False
        # Past the tensor's last channel there are zeros.
        has_whole_steps = p.group_in_channels % tile.depth == 0 or p.taps == p.groups == 1
        return has_whole_steps and can_map_windows(p, facts)

    def _is_paired(self, p: ConvProblem, facts: DeviceFacts) -> bool:
        """Whether to launch work-groups in pairs. With split-K, that is slower."""
        tile = self.tile
        if self.parts > 1 or not isinstance(tile, WarpgroupTile):
            return False
        return tile.can_pair(p.group_out_channels, facts)


def _padded_outputs(p: ConvProblem, pixels: int) -> int:
    return p.groups * round_up(pixels, 4) * round_up(p.group_out_channels, 8)


def implicit_variants(p: ConvProblem, facts: DeviceFacts, pointwise: bool) -> list[Variant]:
    """A variant for each tile that suits, and with split-K if it has too few blocks."""
    tiles, format = portable_tiles(p, facts) + word_tiles(p, facts), input_format(p)
    swapped: list[ImplicitMultiply] = []
    if supports_async_copy(p, format):
        tiles += tensor_tiles(p, facts, format, p.filter_size)
        swapped = [ImplicitMultiply(tile, 1, pointwise) for tile in swapped_tiles(p, facts, format)]
    found: list[Variant] = [ImplicitMultiply(tile, 1, pointwise) for tile in tiles]
    found += [each for each in swapped if each.is_mapped(p, facts)]
    # For a plain 1x1, INDIRECT's kernels are GEMM's with needless checks, so a few are enough.
    if pointwise or not is_pointwise(p):
        found += [ImplicitMultiply(*each, pointwise) for each in split_k_options(p, facts, tiles)]
    return found


def split_k_options(
    p: ConvProblem, facts: DeviceFacts, tiles: list[Tile]
) -> list[tuple[Tile, int]]:
    """The tiles that would leave the device idle, with each number of parts that is worth a try."""
    blocks = [tile.blocks(p.out_pixels, p.group_out_channels, p.groups) for tile in tiles]
    return [
        (tile, parts)
        for parts in _DEPTH_PARTS
        for tile, count in zip(tiles, blocks, strict=True)
        if count * parts <= 8 * facts.compute_units and p.filter_size >= 2 * parts * tile.depth
    ]
