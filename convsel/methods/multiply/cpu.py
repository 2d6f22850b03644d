"""The CPU multiply: its register tiles, its blocks, and how its work is shared between cores."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import ClassVar, NamedTuple

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner, has_wide_channels
from convsel.methods.common.work_stealing import Pieces, choose_pieces
from convsel.methods.multiply.panels import (
    Panels,
    PanelVariant,
)
from convsel.plan.plan import Argument, Plan, Program
from convsel.plan.sizes import ceil_div, even_piece, round_up
from convsel.plan.variant import Costs, Demand, Distribution
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

# Rows by vectors, for each number of registers. The sums, the vectors and one broadcast must fit.
_TILE_SHAPES = {
    32: ((6, 4), (5, 4), (4, 4), (7, 3), (8, 3), (7, 2), (14, 2), (12, 1)),
    16: ((4, 3), (6, 2), (5, 2), (8, 1)),
}

BLOCK_ROWS = 112
"""More rows stream the weights less often; fewer keep the block's input and totals in cache."""
BLOCK_COLUMNS = 512
"""More columns read or stage the input less often; fewer keep the totals in cache."""
CHUNK_DEPTH = 256
"""A deeper chunk touches the totals less often; 256 is also the most that 8-bit sums allow."""

_FMAS_PER_FETCHED_VECTOR = 8
_HIDING_ROWS = 32
"""The rows whose products hide the fetch of their weights from the shared cache."""


class RegisterTile(NamedTuple):
    """The sums that stay in registers: `rows` by `vectors` of `lanes` output channels."""

    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        """The output channels in the tile."""
        return self.vectors * self.lanes

    @property
    def defines(self) -> dict[str, int | str]:
        """The defines that the kernel's source needs for this."""
        return {"MR": self.rows, "NV": self.vectors, "VEC": self.lanes}

    def __str__(self) -> str:
        return f"{self.rows}x{self.vectors * self.lanes}"

    def step_costs(self, name: str, steps: float) -> Costs:
        """The work in `steps` outer products: the loop that kernels share, and their own part."""
        rows, vectors, _ = self
        fmas = steps * rows * vectors
        loop = {
            "fma": fmas,
            "step": steps,
            "broadcast": steps * rows,
            "panel_load": steps * vectors,
        }
        return ("register_tile", loop), (name, {"fma": fmas})


def register_tiles(facts: DeviceFacts, columns: int, max_rows: int = 16) -> list[RegisterTile]:
    """The tiles that suit a CPU and a product with `columns` channels.

    A wider tile reads the left operand less often, so a narrower one must waste fewer lanes.
    """
    needed = ceil_div(columns, facts.vector_width)
    return tiles_among(_TILE_SHAPES[facts.vector_registers], facts.vector_width, needed, max_rows)


@lru_cache(512)
def tiles_among(
    offered: tuple[tuple[int, int], ...], lanes: int, needed: int, max_rows: int = 16
) -> list[RegisterTile]:
    """Like `register_tiles`, among the `offered` shapes and for `needed` vectors of channels."""
    shapes = [shape for shape in offered if shape[1] <= needed]
    tiles = (
        RegisterTile(min(rows, max_rows), v, lanes)
        for rows, v in shapes
        if all(round_up(needed, v) < round_up(needed, wider) for _, wider in shapes if wider > v)
    )
    return list(dict.fromkeys(tiles))


class Split(NamedTuple):
    """A launch's grid, and the register tiles, panels and groups of its busiest work-item."""

    grid: tuple[int, int, int]
    tiles: int
    panels: int
    groups: int


def split_work(
    rows: int, p: ConvProblem, tile: RegisterTile, units: int, row_cost: float = 1.0
) -> Split:
    """Divide a multiply among `units` cores in the cheapest way.

    Cores that divide the rows each load the same weights. Cores that divide the panels each load
    the same rows, at `row_cost` times the cost of a vector of weights.
    """
    tile_rows, tile_vectors, lanes = tile
    tiles, panels = -(-rows // tile_rows), -(-p.group_out_channels // (tile_vectors * lanes))
    best, least, groups = (1, 1, 1), math.inf, p.groups
    for a, b, c in grids(units, min(groups, units)):
        height, vectors = -(-tiles // a) * tile_rows, -(-panels // b) * tile_vectors
        fetched = vectors + row_cost * height / lanes
        cost = -(-groups // c) * (height * vectors + _FMAS_PER_FETCHED_VECTOR * fetched)
        if cost < least:
            best, least = (a, b, c), cost
    a, b, c = best
    grid = min(a, tiles), min(b, panels), min(c, groups)
    return Split(grid, -(-tiles // a), -(-panels // b), -(-groups // c))


@cache
def grids(units: int, most_groups: int) -> list[tuple[int, int, int]]:
    """Each grid of at most `units` work-items that cannot grow along its first two dimensions.

    Some leave cores idle, as 3 by 4 of 13 do, where 13 by 1 would give each core a sliver.
    """
    found = []
    for groups in range(1, min(units, most_groups) + 1):
        rest = units // groups
        if groups == min(units // rest, most_groups):
            found += [
                (rest // c, c, groups) for c in range(1, rest + 1) if c == rest // (rest // c)
            ]
    return found


def blocked_pieces(
    p: ConvProblem, tile: RegisterTile, split: Split, panel_bytes: int, restages: bool
) -> Pieces:
    """The pieces to steal. A piece of rows reads all panels, and a piece of panels all rows.

    `restages` says that the rows are copied a chunk at a time, so the next piece cannot reuse them.
    """
    block_panels, rows = BLOCK_COLUMNS // tile.width, split.tiles * tile.rows
    refetched = costs.core_misses(min(split.panels, block_panels) * panel_bytes)
    least = max(_HIDING_ROWS * refetched, 1 if p.channels_last else 2 * tile.lanes)
    rows_cached = rows <= BLOCK_ROWS and not restages
    return choose_pieces(
        split.tiles // math.ceil(least / tile.rows),
        split.panels if rows_cached else 2 * split.panels // block_panels,
        split.groups,
    )


class Blocking(NamedTuple):
    """How cl_kernels/multiply/cpu_blocks.h cuts up a problem, whatever its left operand."""

    split: Split
    defines: dict[str, int | str]
    packed_bytes: int
    steps: int
    """The outer products of the busiest core."""
    passes: int
    """How often that core needs the left operand's row for some output pixel."""
    costs: Costs


@lru_cache(16)  # GEMM and INDIRECT ask the same
def _blocking(p: ConvProblem, facts: DeviceFacts, tile: RegisterTile) -> Blocking:
    channels, width = p.group_in_channels, tile.width
    if channels > CHUNK_DEPTH:
        chunk = even_piece(channels, CHUNK_DEPTH, tile.lanes)
    else:
        chunk = channels * even_piece(p.taps, CHUNK_DEPTH // channels)
    block_tiles = BLOCK_ROWS // tile.rows
    block_panels = min(BLOCK_COLUMNS // width, ceil_div(p.group_out_channels, width))
    split = split_work(p.out_pixels, p, tile, facts.compute_units)
    packed_bytes = Panels.of(p, width).size

    tiles = split.groups * split.tiles * split.panels
    panel_bytes = p.filter_size * width * p.real_bytes
    refetched = costs.core_misses(min(split.panels, block_panels) * panel_bytes)
    sums = tiles * tile.rows * tile.vectors
    work = costs.kernel_work(
        "multiply_cpu",
        flush=sums * (ceil_div(p.filter_size, chunk) - 1),
        store=sums,
        transpose=sums * (not p.channels_last),
        ragged_store=sums * bool(p.group_out_channels % tile.lanes) / split.panels,
        weights=(split.groups * split.panels * panel_bytes)
        * ceil_div(split.tiles, block_tiles)
        * refetched,
    )
    return Blocking(
        split,
        {"CPU": 1, "KC": chunk, "BLOCK_TILES": block_tiles, "BLOCK_PANELS": block_panels},
        packed_bytes,
        tiles * p.filter_size,
        split.groups * split.tiles * tile.rows * ceil_div(split.panels, block_panels),
        work + costs.memory_traffic("multiply_cpu", p, facts, packed_bytes),
    )


@dataclass(frozen=True)
class BlockedMultiply(PanelVariant):
    """The blocked CPU multiply with one register tile. A subclass supplies the left operand."""

    tile: RegisterTile

    kind = "cpu"
    kernel: ClassVar[str]
    """The start of its name, and the family of its prices."""
    path: ClassVar[str]
    stages: ClassVar[bool] = False
    """Whether it copies the left operand."""

    @property
    def name(self) -> str:
        """The variant's name, such as gemm_cpu_12x16."""
        return f"{self.kernel}_{self.tile}"

    @abstractmethod
    def operand_costs(self, p: ConvProblem, facts: DeviceFacts, passes: int) -> Costs:
        """Count the work of fetching a row of the left operand `passes` times."""

    def used_taps(self, p: ConvProblem) -> float:
        """The share of the steps that are not skipped."""
        return 1.0

    def takes_any_channels(self, p: ConvProblem) -> bool:
        """Whether layers of other widths can share its program, at no cost in speed."""
        return has_wide_channels(p) and p.out_channels % self.tile.width == 0

    def operand_defines(self, p: ConvProblem) -> dict[str, int | str]:
        """The defines that the left operand adds to the program."""
        return {}

    def operand_arguments(self, planner: Planner) -> dict[str, Argument]:
        """The arguments that the left operand adds to the kernel."""
        return {}

    def program(
        self, planner: Planner, defines: dict[str, int | str]
    ) -> tuple[Program, dict[str, Argument]]:
        """The kernel's program, and the arguments that follow those of every convolution."""
        shared = self.takes_any_channels(planner.problem)
        make = planner.program_for_any_channels if shared else planner.program
        return make(self.path, defines), self.operand_arguments(planner)

    def panels(self, p: ConvProblem) -> Panels:
        """Panels of as many filters as the tile has columns."""
        return Panels.of(p, self.tile.width)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the work of the one launch. It needs no workspace."""
        blocking = _blocking(p, facts, self.tile)
        steps = self.tile.step_costs(self.kernel, blocking.steps * self.used_taps(p))
        return Demand(
            steps + self.operand_costs(p, facts, blocking.passes) + blocking.costs,
            blocking.packed_bytes,
        )

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch with a work-item for each core."""
        blocking, planner = _blocking(p, facts, self.tile), self.panels(p).planner(p, facts)
        defines = self.tile.defines | blocking.defines | self.operand_defines(p)
        if self.takes_any_channels(p):
            defines |= {"KC": CHUNK_DEPTH, "BLOCK_PANELS": BLOCK_COLUMNS // self.tile.width}
        program, arguments = self.program(planner, defines)
        pieces = self._pieces(p, blocking.split)
        planner.run.append(
            planner.launch_work_stealing(
                program, "multiply", blocking.split.grid, pieces, **arguments
            )
        )
        return planner.plan()

    def distribution(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> Distribution | None:
        """Divide the multiply as `plan` would."""
        split = split_work(math.prod(outputs), p, self.tile, facts.compute_units)
        return Distribution(split.grid, self._pieces(p, split).arguments)

    def _pieces(self, p: ConvProblem, split: Split) -> Pieces:
        panel_bytes = p.filter_size * self.tile.width * p.real_bytes
        restages = self.stages and p.filter_size > CHUNK_DEPTH
        return blocked_pieces(p, self.tile, split, panel_bytes, restages)
