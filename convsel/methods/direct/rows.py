"""DIRECT's kernel for few channels, which vectorises along a row."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

from convsel.methods.common import costs
from convsel.methods.common.costs import LINE_BYTES, MAX_SHUFFLED_STEP, SECTOR_BYTES
from convsel.methods.direct.tiles import MAX_UNROLLED, DirectVariant
from convsel.methods.multiply.panels import Panels
from convsel.plan.plan import Plan
from convsel.plan.sizes import FLOAT_BYTES, ceil_div
from convsel.plan.variant import EVERY_FEATURE, Costs, Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

_MAX_PRIVATE_PATCH = 256 * 1024
_FEW_CHANNELS = 8
_RESIDENT_ITEMS = 1024


@dataclass(frozen=True)
class DirectRows(DirectVariant):
    """Runs cl_kernels/direct/rows.cl: a work-group, and what each of its work-items holds."""

    group_h: int
    group_w: int
    tile_h: int
    tile_w: int
    filters: int
    lanes: int

    features = EVERY_FEATURE
    takes_any_size = True
    stores_rows = True

    @cached_property
    def height(self) -> int:
        """The rows of a work-group's block."""
        return self.group_h * self.tile_h

    @cached_property
    def width(self) -> int:
        """The columns of a work-group's block."""
        return self.group_w * self.tile_w * self.lanes

    @cached_property
    def threads(self) -> int:
        """The work-items in a work-group."""
        return self.group_h * self.group_w

    @cached_property
    def name(self) -> str:
        """The variant's name, such as direct_rows_cpu_14x16x1."""
        return f"direct_rows_{self.kind}_{self.height}x{self.width}x{self.filters}"

    def patch(self, p: ConvProblem) -> int:
        """The vectors of one channel's input under a block."""
        row = ceil_div(self.width + (p.span_w - 1) // p.stride_w, self.lanes) * p.stride_w
        return ((self.height - 1) * p.stride_h + p.span_h) * row

    def panels(self, p: ConvProblem) -> Panels:
        """Panels whose taps are in column-major order, as the kernel reads them."""
        return Panels.of(p, self.filters, by_column=True)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the copies of every block's patch, and the multiply-adds on it."""
        unit_blocks, name = (
            costs.per_compute_unit(self._blocks(p), facts),
            f"direct_rows_{self.kind}",
        )
        columns = unit_blocks * self.threads * _planes(p) * p.kernel_w
        tile, patch = self.tile_h * self.tile_w * self.filters, self.patch(p)
        rows_read = min(self.tile_h * p.kernel_h, (self.tile_h - 1) * p.stride_h + p.span_h)
        staged, nhwc = unit_blocks * _planes(p) * patch, p.channels_last
        step, stores = (
            p.stride_w * (p.in_channels if nhwc else 1),
            unit_blocks * self.threads * tile,
        )
        work = (
            costs.kernel_work(
                name,
                fma=columns * p.kernel_h * tile,
                load=columns * rows_read * self.tile_w,
                filter=columns * p.kernel_h * self.filters,
                stage=staged,
                gather=staged * self._gather_cost(step),
                store=stores,
                scatter=stores * (nhwc and p.out_channels > 1),
                block=unit_blocks * _planes(p),
                latency=p.filter_size * tile,
            )
            + (
                costs.kernel_work(name, evicted=staged * self._set_misses(p))
                if self.cpu
                else _gpu_access_counts(p, facts, self.threads, patch, unit_blocks)
            )
            + costs.memory_traffic(name, p, facts)
        )
        return Demand(work, self.panels(p).size)

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """A GPU's work-item stages its share of each channel's patch, and goes over the taps."""
        each = ceil_div(self.patch(p), self.threads) + p.kernel_w * (p.kernel_h + 2) + 2
        return math.inf if self.cpu else _planes(p) * each

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch."""
        planner, blocks = self.panels(p).planner(p, facts), self._blocks(p)
        defines = {
            "CPU": int(self.cpu),
            "VEC": self.lanes,
            "GROUP_H": self.group_h,
            "GROUP_W": self.group_w,
            "TILE_H": self.tile_h,
            "TILE_W": self.tile_w,
            "NR": self.filters,
        }
        program = planner.program("direct/rows.cl", defines)
        if self.cpu:
            planner.run.append(planner.launch_tiles(program, "convolve", blocks))
        else:
            planner.run.append(planner.launch_groups(program, "convolve", blocks, self.threads))
        return planner.plan()

    def _gather_cost(self, step: int) -> float:
        """The extra cost of loading lanes that are `step` apart, as a multiple of a full gather."""
        if self.cpu:
            return 1 if step > MAX_SHUFFLED_STEP else (step - 1) / (4 * MAX_SHUFFLED_STEP)
        return 0 if step in (1, 2, 4) else min(step, 8)

    def _set_misses(self, p: ConvProblem) -> float:
        """The share of L1 conflict misses, as a CPU copies a patch column by column."""
        pitch = p.width * (p.in_channels if p.channels_last else 1) * p.data_type.size
        return costs.set_misses((self.height - 1) * p.stride_h + p.span_h, pitch)

    def _blocks(self, p: ConvProblem) -> int:
        tile_count = ceil_div(p.out_height, self.height) * ceil_div(p.out_width, self.width)
        return p.out_planes * tile_count * p.groups * ceil_div(p.group_out_channels, self.filters)


def _planes(p: ConvProblem) -> int:
    """The number of input planes that a block copies, one after another."""
    return p.group_in_channels * p.kernel_d


def rows_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """For too few channels to fill a vector, the variants whose block fits the device."""
    if min(p.group_in_channels, p.group_out_channels) > _FEW_CHANNELS or p.kernel_h > MAX_UNROLLED:
        return []
    cpu = facts.kind == "cpu"
    filters = p.group_out_channels if p.group_out_channels <= 4 else 4 if cpu else 8
    room = (_MAX_PRIVATE_PATCH if cpu else facts.local_bytes) // FLOAT_BYTES
    shapes = (
        _for_cpu(filters, facts.vector_registers, facts.vector_width) if cpu else _for_gpu(filters)
    )
    return [s for s in shapes if s.threads <= facts.max_group_size and s.patch(p) * s.lanes <= room]


@cache
def _for_cpu(filters: int, registers: int, lanes: int) -> list[DirectRows]:
    sums = registers * 3 // 4 // filters
    tiles = [(1, min(sums, 8)), (min(sums, 14), 1), (min(sums, 8), 1), (min(sums // 2, 7), 2)]
    return [DirectRows(True, 1, 1, *tile, filters, lanes) for tile in dict.fromkeys(tiles)]


@cache
def _for_gpu(filters: int) -> list[DirectRows]:
    tall = 8 if filters <= 4 else 4
    groups = [(1, 128, 1, 4), (4, 32, tall, 1), (2, 64, tall, 1), (4, 16, 4, 1), (4, 8, 2, 1)]
    return [DirectRows(False, *group, filters, 1) for group in groups]


def _gpu_access_counts(
    p: ConvProblem, facts: DeviceFacts, threads: int, patch: int, unit_blocks: int
) -> Costs:
    """A GPU's uncoalesced accesses. Its work-items run along a row, which NHWC spreads out."""
    size = p.data_type.size * (p.channels_last)
    src_apart, dst_apart = size * p.in_channels, size * p.out_channels
    loads = unit_blocks * _planes(p) * patch
    stores = p.out_pixels * p.out_channels / facts.compute_units
    waves = ceil_div(
        unit_blocks, min(_RESIDENT_ITEMS // threads, facts.local_bytes // FLOAT_BYTES // patch)
    )
    # Each group goes over the whole image in turn, and finds the others' sectors gone from cache.
    missed = (p.groups > 1) * costs.shared_misses(p.tensor_bytes["dst"] / max(p.batch, 1))
    return costs.kernel_work(
        "direct_rows_gpu",
        load_lines=loads * min(src_apart, LINE_BYTES),
        store_lines=stores * min(dst_apart, LINE_BYTES),
        store_sectors=stores * min(dst_apart, SECTOR_BYTES),
        missed_sectors=stores * min(dst_apart, SECTOR_BYTES) * missed,
        wave=waves * _planes(p) * ceil_div(patch, threads),
    )
