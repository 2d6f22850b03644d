"""The CPU multiply: its register tiles, its blocks, and how its work is shared between cores."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from types import MappingProxyType
from typing import Any, NamedTuple

from numpy.typing import NDArray

from convsel.methods import costs
from convsel.methods.panels import Packing, pack_panels
from convsel.methods.plan import (
    FLOAT_BYTES,
    Costs,
    Launch,
    Plan,
    Program,
    Wishes,
    ceil_div,
    even_piece,
    round_up,
)
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, DataLayout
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
_FMAS_PER_STEP = 5
_LIKELY_TILES = 2
"""More would slow a query, and gain 0.1% of estimated time."""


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
        """What cl_kernels/multiply/register_tile.h needs."""
        return {"MR": self.rows, "NV": self.vectors, "VEC": self.lanes}

    def __str__(self) -> str:
        return f"{self.rows}x{self.width}"

    def step_costs(self, name: str, steps: float) -> Costs:
        """The work in `steps` outer products: the loop that kernels share, and their own part."""
        fmas = steps * self.rows * self.vectors
        loads = {"broadcast": steps * self.rows, "panel_load": steps * self.vectors}
        return ("register_tile", {"fma": fmas, "step": steps, **loads}), (name, {"fma": fmas})


def register_tiles(
    facts: DeviceFacts, rows: int, columns: int, wishes: Wishes, max_rows: int = 16
) -> list[RegisterTile]:
    """The tiles that suit a CPU and a product of `rows` by `columns` channels.

    A wider tile reads the left operand less often, so a narrower one must waste fewer lanes.
    """
    needed = ceil_div(columns, facts.vector_width)

    def instructions(tile: RegisterTile) -> float:
        height, vectors, _ = tile
        step = height * (vectors + 0.5) + vectors + _FMAS_PER_STEP
        return -(-rows // height) * -(-needed // vectors) * step

    tiles = _register_tiles(facts.vector_width, facts.vector_registers, needed, max_rows)
    return wishes.likeliest(tiles, _LIKELY_TILES, instructions)


@lru_cache(512)
def _register_tiles(lanes: int, registers: int, needed: int, max_rows: int) -> list[RegisterTile]:
    shapes = [shape for shape in _TILE_SHAPES[registers] if shape[1] <= needed]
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
    """Share out a multiply. Work-items that split the panels each fetch the same rows, at
    `row_cost` times the price of a vector of weights; those that split the rows, the same weights.
    """
    tiles, panels = ceil_div(rows, tile.rows), ceil_div(p.group_out_channels, tile.width)
    best, least = (1, 1, 1), math.inf
    for a, b, c in _factorings(units):
        height, vectors = -(-tiles // a) * tile.rows, -(-panels // b) * tile.vectors
        fetched = vectors + row_cost * height / tile.lanes
        cost = -(-p.groups // c) * (height * vectors + _FMAS_PER_FETCHED_VECTOR * fetched)
        if cost < least:
            best, least = (a, b, c), cost
    a, b, c = best
    grid = min(a, tiles), min(b, panels), min(c, p.groups)
    return Split(grid, ceil_div(tiles, a), ceil_div(panels, b), ceil_div(p.groups, c))


@cache
def _factorings(units: int) -> list[tuple[int, int, int]]:
    divisors = [d for d in range(1, units + 1) if units % d == 0]
    return [(units // g // c, c, g) for g in divisors for c in divisors if units // g % c == 0]


@dataclass
class Blocking:
    """How cl_kernels/multiply/cpu_blocks.h cuts up a problem, whatever its left operand."""

    tile: RegisterTile
    split: Split
    defines: dict[str, int | str]
    packing: Packing
    steps: int
    """The outer products of the busiest core."""
    passes: int
    """How often that core needs the left operand's row for some output pixel."""
    costs: Costs

    def plan(
        self,
        method: ConvolutionMethod,
        operand: str,
        path: str,
        *,
        row_costs: Costs,
        used_taps: float = 1.0,
        constants: Mapping[str, Callable[[], NDArray[Any]]] = MappingProxyType({}),
    ) -> Plan:
        """The plan with the left operand in `path`, whose work in one pass is `row_costs`."""
        name, tile = f"{method.lower()}{operand}_cpu", self.tile

        def run() -> Iterator[Launch]:
            program = Program(path, tile.defines | self.defines)
            yield Launch(program, "multiply", self.split.grid, 1, (*constants,))

        own = tile.step_costs(name, self.steps * used_taps) + costs.scaled(row_costs, self.passes)
        return Plan(
            method,
            f"{name}_{tile}",
            **self.packing,
            make_run=run,
            constants=constants,
            costs=own + self.costs,
        )


@lru_cache(16)  # GEMM and INDIRECT ask the same
def blocking(p: ConvProblem, facts: DeviceFacts, tile: RegisterTile) -> Blocking:
    """The chunks, blocks and shares of a multiply of windows with one register tile."""
    channels, width = p.group_in_channels, tile.width
    if channels > CHUNK_DEPTH:
        chunk = even_piece(channels, CHUNK_DEPTH, tile.lanes)
    else:
        chunk = channels * even_piece(p.kernel_h * p.kernel_w, CHUNK_DEPTH // channels)
    block_tiles = BLOCK_ROWS // tile.rows
    block_panels = min(BLOCK_COLUMNS // width, ceil_div(p.group_out_channels, width))
    split = split_work(p.out_pixels, p, tile, facts.compute_units)
    packing = pack_panels(p, width)

    tiles = split.groups * split.tiles * split.panels
    panel_bytes = p.filter_size * width * FLOAT_BYTES
    refetched = costs.core_misses(min(split.panels, block_panels) * panel_bytes)
    sums = tiles * tile.rows * tile.vectors
    work = costs.family(
        "multiply_cpu",
        flush=sums * (ceil_div(p.filter_size, chunk) - 1),
        store=sums,
        transpose=sums * (p.data_layout is DataLayout.NCHW),
        ragged_store=sums * bool(p.group_out_channels % tile.lanes) / split.panels,
        weights=(split.groups * split.panels * panel_bytes)
        * ceil_div(split.tiles, block_tiles)
        * refetched,
    )
    return Blocking(
        tile,
        split,
        {"CPU": 1, "KC": chunk, "BLOCK_TILES": block_tiles, "BLOCK_PANELS": block_panels},
        packing,
        steps=tiles * p.filter_size,
        passes=split.groups * split.tiles * tile.rows * ceil_div(split.panels, block_panels),
        costs=work + costs.streaming("multiply_cpu", p, facts, packing["packed_bytes"]),
    )
