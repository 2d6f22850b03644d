"""GEMM on a CPU for NCHW, with vectors along the pixels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.common.arguments import chunk_length
from convsel.methods.common.planner import has_wide_channels
from convsel.methods.common.work_stealing import Pieces, choose_pieces
from convsel.methods.multiply.cpu import RegisterTile, grids
from convsel.methods.multiply.panels import Panels, PanelVariant
from convsel.methods.multiply.windows import is_pointwise
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div, round_up
from convsel.plan.variant import EVERY_FEATURE, Demand, Distribution, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import Border, ConvolutionMethod
from convsel.problem.problem import ConvProblem

# Filters by vectors, for each number of registers. The first two are offered for any filters, and
# the others where they waste fewer.
_TILES = {32: ((8, 3), (6, 4), (7, 3), (5, 4), (4, 4)), 16: ((4, 3), (6, 2), (5, 2))}
_WORTHWHILE, _FEWEST_FILTERS = 0.95, 3
_MAX_STAGED_BYTES = 512 * 1024
"""A tile's windows are read once for each panel, so they must stay in a core's own cache."""
_BLOCK_BYTES, _MAX_BLOCK_TILES = 128 * 1024, 16
"""A larger block accesses each channel in longer runs, and a smaller one fits a closer cache."""
_FMAS_PER_STAGED_VECTOR = 6
_FMAS_PER_WEIGHT = 0.5


@dataclass(frozen=True)
class PlanarGemm(PanelVariant):
    """Runs cl_kernels/gemm/cpu_planar.cl. The tile's rows are filters, and its lanes pixels."""

    tile: RegisterTile

    features = EVERY_FEATURE
    method = ConvolutionMethod.GEMM
    kind = "cpu"

    @property
    def name(self) -> str:
        """The variant's name, such as gemm_planar_cpu_4x64."""
        return f"gemm_planar_cpu_{self.tile}"

    def panels(self, p: ConvProblem) -> Panels:
        """Panels of as many filters as the tile has rows."""
        return Panels.of(p, self.tile.rows)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the work of the one launch. It needs no workspace."""
        name, tile, packed = "gemm_planar_cpu", self.tile, self.panels(p).size
        sizes = self._sizes(p, p.out_extent)
        vectors, panels, groups = map(ceil_div, sizes, self._grid(sizes, facts))
        tiles = ceil_div(vectors, tile.vectors)
        vectors = groups * max(vectors, tiles * (tile.vectors - 1))
        stores, steps = vectors * panels * tile.rows, groups * tiles * panels * p.filter_size
        # A vector takes its lanes from each row that it spans.
        spanned = 1 + (tile.lanes - math.gcd(tile.lanes, p.out_width)) / p.out_width
        taps = 0 if is_pointwise(p) else vectors * spanned * p.taps
        lines = taps * p.group_in_channels
        edges = min(1, 2 * tile.lanes / p.out_width) * (p.border is not Border.ZEROS)
        panel_bytes = panels * tile.rows * p.filter_size * p.real_bytes
        work = costs.kernel_work(
            name,
            fma=stores * p.filter_size,
            broadcast=steps * tile.rows,
            load=stores // tile.rows * p.filter_size,
            step=steps,
            copied=vectors * p.filter_size * is_pointwise(p),
            tap=taps,
            line=lines,
            line_vector=lines * min(p.stride_w, costs.MAX_SHUFFLED_STEP),
            gathered=lines * (1 if p.stride_w > costs.MAX_SHUFFLED_STEP else edges),
            store=stores,
            weights=groups * tiles * panel_bytes * costs.core_misses(panel_bytes),
        )
        return Demand(work + costs.memory_traffic(name, p, facts, packed), packed)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch with a work-item for each core."""
        planner, (filters, vectors, lanes) = self.panels(p).planner(p, facts), self.tile
        defines = {"CPU": 1, "NR": filters, "NV": vectors, "VEC": lanes}
        defines["DEEP"] = int(p.filter_size > chunk_length(p))
        if has_wide_channels(p):
            defines["BLOCK_TILES"] = _MAX_BLOCK_TILES
            defines["BLOCK_VECTORS"] = _BLOCK_BYTES // (lanes * p.real_bytes)
            defines["STAGED_VECTORS"] = _MAX_STAGED_BYTES // (lanes * p.real_bytes)
            program = planner.program_for_any_channels("gemm/cpu_planar.cl", defines)
        else:
            defines["BLOCK_TILES"] = self._block_tiles(p)
            program = planner.program("gemm/cpu_planar.cl", defines)
        grid, pieces = self._divide(p, facts, p.out_extent)
        planner.run.append(planner.launch_work_stealing(program, "multiply", grid, pieces))
        return planner.plan()

    def distribution(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> Distribution | None:
        """Divide the multiply as `plan` would. An image must fill a vector."""
        if math.prod(outputs[1:]) < self.tile.lanes:
            return None
        grid, pieces = self._divide(p, facts, outputs)
        return Distribution(grid, pieces.arguments)

    def _divide(
        self, p: ConvProblem, facts: DeviceFacts, outputs: tuple[int, ...]
    ) -> tuple[tuple[int, ...], Pieces]:
        """The grid, and the pieces to steal. Pieces of panels share windows only in one block."""
        sizes = self._sizes(p, outputs)
        grid = self._grid(sizes, facts)
        vectors, panels, groups = map(ceil_div, sizes, grid)
        tiles = ceil_div(vectors, self.tile.vectors)
        return grid, choose_pieces(tiles, panels if tiles <= self._block_tiles(p) else 1, groups)

    def _block_tiles(self, p: ConvProblem) -> int:
        staged = p.filter_size * self.tile.width * p.real_bytes
        return max(1, min(_BLOCK_BYTES // staged, _MAX_BLOCK_TILES))

    def _sizes(self, p: ConvProblem, outputs: tuple[int, ...]) -> tuple[int, int, int]:
        """The numbers of pixel vectors, panels and groups."""
        vectors = outputs[0] * ceil_div(math.prod(outputs[1:]), self.tile.lanes)
        return vectors, ceil_div(p.group_out_channels, self.tile.rows), p.groups

    def _grid(self, sizes: tuple[int, int, int], facts: DeviceFacts) -> tuple[int, ...]:
        """The cheapest grid. Work-items that divide the panels each copy the same windows."""

        def work(grid: tuple[int, int, int]) -> float:
            vectors, panels, groups = map(ceil_div, sizes, grid)
            vectors, filters = max(vectors, self.tile.vectors - 1), panels * self.tile.rows
            fetched = vectors * _FMAS_PER_STAGED_VECTOR + filters * _FMAS_PER_WEIGHT
            return groups * (vectors * filters + fetched)

        return tuple(map(min, sizes, min(grids(facts.compute_units, sizes[2]), key=work)))


def planar_variants(p: ConvProblem, facts: DeviceFacts) -> Iterator[Variant]:
    """The variants whose windows stay in cache, if there are enough filters and pixels."""
    if p.channels_last or math.prod(p.out_sizes) < facts.vector_width:
        return
    shapes, group_filters = _TILES[facts.vector_registers], p.group_out_channels
    usual = min(round_up(group_filters, filters) for filters, _ in shapes[:2])
    fitting = [
        shape for shape in shapes[2:] if round_up(group_filters, shape[0]) < _WORTHWHILE * usual
    ]
    for filters, vectors in (*shapes[:2], *fitting):
        tile = RegisterTile(filters, vectors, facts.vector_width)
        cached = p.filter_size * tile.width * p.real_bytes <= _MAX_STAGED_BYTES
        if cached and group_filters >= _FEWEST_FILTERS:
            yield PlanarGemm(tile)
