"""DIRECT's kernel for any problem, which vectorises across output channels."""

import math
from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.common.arguments import chunk_length
from convsel.methods.common.costs import WARP
from convsel.methods.common.ranges import FEW_CHANNELS, FEW_CHANNELS_KERNEL
from convsel.methods.direct.tiles import MAX_UNROLLED, DirectVariant, edge_share, lines_touched
from convsel.methods.multiply.cpu import RegisterTile, register_tiles
from convsel.methods.multiply.panels import Panels
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import EVERY_FEATURE, Costs, Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

_HIDING_PRODUCTS = 8
"""The multiply-adds that a GPU's compute unit does while a byte comes from main memory."""
_STRETCH = 10
"""The tiles that take one panel in turn. More reuse it longer, and fewer share out evenly."""


@dataclass(frozen=True)
class DirectDense(DirectVariant):
    """Runs cl_kernels/direct/dense.cl or few_channels.cl. A tile's rows are adjacent pixels."""

    tile: RegisterTile

    features = EVERY_FEATURE
    takes_any_size = True

    @property
    def name(self) -> str:
        """The variant's name, such as direct_cpu_12x16."""
        return f"direct_{self.kind}_{self.tile}"

    def panels(self, p: ConvProblem) -> Panels:
        """Panels of as many filters as the tile has columns."""
        return Panels.of(p, self.tile.width)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the steps of every tile. With few channels, a border is copied as vectors."""
        tile, packed, name = (
            self.tile,
            self.panels(p).size,
            "direct_cpu" if self.cpu else "direct_gpu",
        )
        tiles, parts = self._tiles(p)
        unit_tiles, planar = costs.per_compute_unit(tiles, facts), not p.channels_last
        loads, stores = (
            unit_tiles * p.filter_size * tile.rows,
            unit_tiles * tile.rows * tile.vectors,
        )
        single_loads = loads / tile.lanes if self._has_few_channels(p) else loads
        work = (
            tile.step_costs(name, unit_tiles * p.filter_size)
            + costs.kernel_work(
                name,
                checked=single_loads * edge_share(p, tile.rows),
                converted=single_loads * (p.data_type is not p.data_type.real),
                planar=single_loads * planar,
                tap=unit_tiles * p.taps,
                store=stores,
                transpose=stores * planar,
                ragged_store=unit_tiles * tile.rows * bool(p.group_out_channels % tile.lanes),
                weights=unit_tiles
                * p.filter_size
                * tile.width
                * p.real_bytes
                * costs.core_misses(packed),
                latency=p.filter_size,
            )
            + (() if self.cpu else _gpu_access_counts(p, tile, parts, unit_tiles))
            + costs.memory_traffic(name, p, facts)
        )
        if not self.cpu:
            hidden = loads * tile.width / _HIDING_PRODUCTS
            work += costs.kernel_work(name, exposed=costs.exposed_bytes(p, facts, hidden))
        return Demand(work, packed)

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """A bound on a GPU work-item's loop iterations. It computes one tile."""
        return math.inf if self.cpu else p.filter_size + p.taps + 2 * p.kernel_d * p.kernel_h

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch."""
        planner = self.panels(p).planner(p, facts)
        defines = {"CPU": int(self.cpu), "RUN": 1 << (self.tile.rows - 1).bit_length()}
        path = "direct/dense.cl"
        if self._has_few_channels(p):
            path, defines["STRETCH"] = FEW_CHANNELS_KERNEL, _STRETCH
        program = planner.program(path, self.tile.defines | defines)
        planner.run.append(planner.launch_tiles(program, "convolve", self._tiles(p)[0]))
        return planner.plan()

    def _has_few_channels(self, p: ConvProblem) -> bool:
        """Whether a row of the kernel can be unrolled, and a sum is one chunk."""
        return (
            self.cpu
            and p.groups == 1
            and p.in_channels <= FEW_CHANNELS
            and p.kernel_w * p.in_channels <= MAX_UNROLLED
            and max(p.stride_w, p.span_w) <= MAX_UNROLLED
            and p.filter_size <= chunk_length(p)
        )

    def _tiles(self, p: ConvProblem) -> tuple[int, int]:
        """The number of tiles, and how many of them cover the same pixels."""
        parts = p.groups * ceil_div(p.group_out_channels, self.tile.width)
        return p.out_planes * p.out_height * ceil_div(p.out_width, self.tile.rows) * parts, parts


def dense_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """A variant for each register tile that suits the problem."""
    if facts.kind == "cpu":
        return [
            DirectDense(True, t) for t in register_tiles(facts, p.group_out_channels, max_rows=12)
        ]
    return [
        DirectDense(False, RegisterTile(4, v, 4)) for v in (1, 2)[: 1 + (p.group_out_channels > 4)]
    ]


def _gpu_access_counts(p: ConvProblem, tile: RegisterTile, parts: int, unit_tiles: int) -> Costs:
    """Count a GPU's cache lines. Work-items run over `parts` sets of channels, then over pixels."""
    planar, steps = not p.channels_last, unit_tiles * p.filter_size
    apart, loads = tile.rows * p.data_type.size, steps * tile.rows
    src_step, dst_step = (1, 1) if planar else (p.in_channels, p.out_channels)
    store_lines = 0.0
    if planar or p.group_out_channels % tile.lanes:
        stores = unit_tiles * tile.rows * min(tile.width, p.group_out_channels)
        store_lines = stores * lines_touched(apart * dst_step, 1 if planar else parts)
    groups_in_warp = min(WARP * p.groups / parts, p.groups)
    return costs.kernel_work(
        "direct_gpu",
        load_lines=loads * lines_touched(apart * p.stride_w * src_step, parts),
        group_lines=loads * groups_in_warp * (planar and p.groups > 1),
        weight_lines=steps * tile.vectors * min(parts, WARP),
        store_lines=store_lines,
        wide=steps * (tile.vectors - 1),
    )
