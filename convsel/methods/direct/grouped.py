"""DIRECT's kernel for NHWC groups on a CPU, where a vector holds the filters of several groups."""

from collections.abc import Iterator
from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.direct.tiles import MAX_UNROLLED, PatchVariant
from convsel.methods.multiply.panels import Panels
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import EVERY_FEATURE, Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

_TILES = ((1, 7), (2, 4), (2, 7))
_MAX_PIXEL_VECTORS = 4
"""Each vector costs a load and a shuffle for every pixel, so beyond this some lanes stay idle."""
_MAX_PATCH_VECTORS = 4096


@dataclass(frozen=True)
class DirectGrouped(PatchVariant):
    """Runs cl_kernels/direct/grouped.cl."""

    features = EVERY_FEATURE
    takes_any_size = True

    @property
    def name(self) -> str:
        """The variant's name, such as direct_grouped_cpu_2x7."""
        return f"direct_grouped_cpu_{self.rows}x{self.columns}"

    def bundle(self, p: ConvProblem) -> int:
        """The number of groups that share one vector."""
        loadable = _MAX_PIXEL_VECTORS * self.lanes // p.group_in_channels
        return min(self.lanes // p.group_out_channels, loadable, p.groups)

    def pixel_vectors(self, p: ConvProblem) -> int:
        """The number of vectors that hold a bundle's input channels."""
        return ceil_div(self.bundle(p) * p.group_in_channels, self.lanes)

    def panels(self, p: ConvProblem) -> Panels:
        """Panels of one bundle each, with spare rows if a bundle is narrower than a vector."""
        width = self.bundle(p) * p.group_out_channels
        return Panels.of(p, width, p.filter_size + (self.lanes - 1) // width, across_groups=True)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the copies, shuffles and multiply-adds of every tile."""
        unit_tiles, (height, width) = costs.per_compute_unit(self._tiles(p), facts), self.patch(p)
        staged, name = (
            unit_tiles * p.kernel_d * height * width * self.pixel_vectors(p),
            "direct_grouped_cpu",
        )
        stores, panels = unit_tiles * self.rows * self.columns, self.panels(p)
        work = costs.kernel_work(
            name,
            fma=stores * p.filter_size,
            stage=staged,
            shuffle=staged * p.group_in_channels,
            filter=unit_tiles * p.filter_size,
            store=stores,
            ragged_store=stores * (panels.width < self.lanes),
            tile=unit_tiles,
        )
        return Demand(work + costs.memory_traffic(name, p, facts), panels.size)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch."""
        panels = self.panels(p)
        planner = panels.planner(p, facts)
        defines = self.defines | {"BUNDLE": self.bundle(p), "PACK_DEPTH": panels.depth}
        program = planner.program("direct/grouped.cl", defines)
        planner.run.append(planner.launch_tiles(program, "convolve", self._tiles(p)))
        return planner.plan()

    def _tiles(self, p: ConvProblem) -> int:
        return self.tile_count(p) * ceil_div(p.groups, self.bundle(p))


def grouped_variants(p: ConvProblem, facts: DeviceFacts) -> Iterator[Variant]:
    """The variants whose patch is small enough to unroll, if a vector holds two groups or more."""
    if facts.kind != "cpu" or not p.channels_last or p.groups == p.in_channels == p.out_channels:
        return
    for rows, columns in _TILES:
        variant = DirectGrouped(True, rows, columns, facts.vector_width)
        if variant.bundle(p) < 2 or not variant.suits(p, facts):
            continue
        (height, width), vectors = variant.patch(p), variant.pixel_vectors(p)
        unrolled = width * vectors * (height if rows > 1 else 1)
        if unrolled <= 4 * MAX_UNROLLED and height * width * vectors <= _MAX_PATCH_VECTORS:
            yield variant
