"""DIRECT's kernel for NCHW groups of few channels on a CPU, which reads the input in place."""

from collections.abc import Iterator
from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.direct.tiles import DirectVariant
from convsel.methods.multiply.panels import Panels
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import EVERY_FEATURE, Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import Border
from convsel.problem.problem import ConvProblem

# Rows by filters. Taller tiles load a row for more products; more filters share each load.
_TILES = ((14, 1), (8, 1), (7, 1), (7, 2), (4, 2), (7, 3), (4, 4))
_MAX_PATCH_ROWS = 63
"""The kernel keeps one bit of a 64-bit word for each row."""
_FEW_CHANNELS = 16


@dataclass(frozen=True)
class DirectPlanes(DirectVariant):
    """Runs cl_kernels/direct/planes.cl, on `rows` by `lanes` pixels of `filters` channels."""

    rows: int
    lanes: int
    filters: int

    features = EVERY_FEATURE
    takes_any_size = True
    stores_rows = True

    @property
    def name(self) -> str:
        """The variant's name, such as direct_planes_cpu_14x16x1."""
        return f"direct_planes_cpu_{self.rows}x{self.lanes}x{self.filters}"

    def patch_rows(self, p: ConvProblem) -> int:
        """The number of input rows under a tile."""
        return (self.rows - 1) * p.stride_h + p.span_h

    def panels(self, p: ConvProblem) -> Panels:
        """Panels whose taps are in column-major order, as the kernel reads them."""
        return Panels.of(p, self.filters, by_column=True)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the work of every tile. At an edge, a border's columns are copied first."""
        name, across = "direct_planes_cpu", ceil_div(p.out_width, self.lanes)
        down, panels = (
            ceil_div(p.out_height, self.rows),
            ceil_div(p.group_out_channels, self.filters),
        )
        unit_tiles = costs.per_compute_unit(self._bands(p), facts) * across * panels
        columns, stores = (
            unit_tiles * p.filter_size // p.kernel_h,
            unit_tiles * self.rows * self.filters,
        )
        lines = columns * min(self.patch_rows(p), self.rows * p.kernel_h)
        inner = max(down - 2, 0) * max(across - 2, 0) / (down * across)
        copied = 1 - inner if p.border is not Border.ZEROS else min(1, 1 / self._bands(p) / across)
        work = costs.kernel_work(
            name,
            fma=stores * p.filter_size * self.lanes / facts.vector_width,
            load=lines * p.stride_w,
            converted=lines * p.stride_w * (p.data_type is not p.data_type.real),
            evicted=lines * costs.set_misses(self.patch_rows(p), p.width * p.data_type.size),
            filter=columns * p.kernel_h * self.filters,
            column=columns / self._columns(p, facts),
            copied=lines * copied,
            store=stores,
            ragged_store=stores * (p.out_width < self.lanes and p.group_out_channels > 1),
            tile=unit_tiles,
        )
        return Demand(work + costs.memory_traffic(name, p, facts), self.panels(p).size)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch."""
        planner = self.panels(p).planner(p, facts)
        defines = {"CPU": 1, "VEC": self.lanes, "TILE_H": self.rows, "NR": self.filters}
        defines["COLUMNS"] = self._columns(p, facts)
        program = planner.program("direct/planes.cl", defines)
        planner.run.append(planner.launch_tiles(program, "convolve", self._bands(p)))
        return planner.plan()

    def _columns(self, p: ConvProblem, facts: DeviceFacts) -> int:
        """The kernel columns to do at once: all if their weights fit in registers, or else one."""
        held = (self.rows + p.kernel_h * p.kernel_w) * self.filters
        return p.kernel_w if held + 4 <= facts.vector_registers else 1

    def _bands(self, p: ConvProblem) -> int:
        return p.out_planes * p.groups * ceil_div(p.out_height, self.rows)


def planes_variants(p: ConvProblem, facts: DeviceFacts) -> Iterator[Variant]:
    """For few channels, the variants whose tile and one column of weights fit in the registers."""
    filters = p.group_out_channels
    if facts.kind != "cpu" or p.channels_last or p.stride_w > costs.MAX_SHUFFLED_STEP:
        return
    if min(p.group_in_channels, filters) > _FEW_CHANNELS:
        return
    most = min(filters, 2 if facts.vector_registers >= 2 * (7 + p.kernel_h) + 2 else 1)
    # Half a vector costs no more, and on some cores half as much.
    lanes = facts.vector_width
    lanes = lanes // 2 if lanes > 4 and p.out_width <= lanes // 2 else lanes
    for rows, tile_filters in _TILES:
        variant = DirectPlanes(True, rows, lanes, tile_filters)
        fits = (rows + p.kernel_h) * tile_filters < facts.vector_registers
        if fits and most <= tile_filters <= filters and variant.patch_rows(p) <= _MAX_PATCH_ROWS:
            yield variant
