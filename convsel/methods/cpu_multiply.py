"""The CPU multiply: its register tiles, its blocks, and how its work is shared between cores."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from types import MappingProxyType
from typing import Any, NamedTuple

from numpy.typing import NDArray

from convsel.config.device_facts import DeviceFacts
from convsel.config.enums import ConvolutionMethod, DataLayout
from convsel.config.problem import ConvProblem
from convsel.methods import costs
from convsel.methods.panels import pack_panels
from convsel.methods.plan import (
    FLOAT_BYTES,
    Costs,
    Launch,
    Plan,
    Program,
    ceil_div,
    even_piece,
    round_up,
)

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


@dataclass(frozen=True)
class RegisterTile:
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
        shared = costs.family(
            "register_tile",
            fma=fmas,
            broadcast=steps * self.rows,
            panel_load=steps * self.vectors,
            step=steps,
        )
        return shared + costs.family(name, fma=fmas)


def register_tiles(facts: DeviceFacts, columns: int, max_rows: int = 16) -> list[RegisterTile]:
    """The tiles that suit a CPU and `columns` channels.

    A wider tile reads the left operand less often, so a narrower one must waste fewer lanes.
    """
    needed = ceil_div(columns, facts.vector_width)
    return list(_register_tiles(facts.vector_width, facts.vector_registers, needed, max_rows))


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
    return _split(tiles, panels, p.groups, tile, units, row_cost)


@lru_cache(64)  # GEMM and INDIRECT ask the same
def _split(
    tiles: int, panels: int, groups: int, tile: RegisterTile, units: int, row_cost: float
) -> Split:
    def cost(parts: tuple[int, int, int]) -> float:
        height, vectors = -(-tiles // parts[0]) * tile.rows, -(-panels // parts[1]) * tile.vectors
        fetched = vectors + row_cost * height / tile.lanes
        return -(-groups // parts[2]) * (height * vectors + _FMAS_PER_FETCHED_VECTOR * fetched)

    a, b, c = min(_factorings(units), key=cost)
    grid = min(a, tiles), min(b, panels), min(c, groups)
    return Split(grid, ceil_div(tiles, a), ceil_div(panels, b), ceil_div(groups, c))


@cache
def _factorings(units: int) -> list[tuple[int, int, int]]:
    divisors = [d for d in range(1, units + 1) if units % d == 0]
    return [(units // g // c, c, g) for g in divisors for c in divisors if units // g % c == 0]


def blocked_plan(
    method: ConvolutionMethod,
    operand: str,
    path: str,
    p: ConvProblem,
    facts: DeviceFacts,
    tile: RegisterTile,
    *,
    row_costs: Costs,
    used_taps: float = 1.0,
    constants: Mapping[str, Callable[[], NDArray[Any]]] = MappingProxyType({}),
) -> Plan:
    """A plan for cl_kernels/multiply/cpu_blocks.h with the left operand in `path`.

    `row_costs` is the operand's work for one output pixel, each time a block of panels needs it.
    """
    channels = p.group_in_channels
    if channels > CHUNK_DEPTH:
        chunk = even_piece(channels, CHUNK_DEPTH, tile.lanes)
    else:
        chunk = channels * even_piece(p.kernel_h * p.kernel_w, CHUNK_DEPTH // channels)
    chunks = ceil_div(p.filter_size, chunk)
    block_tiles = BLOCK_ROWS // tile.rows
    block_panels = min(BLOCK_COLUMNS // tile.width, ceil_div(p.group_out_channels, tile.width))
    split = split_work(p.out_pixels, p, tile, facts.compute_units)
    packing = pack_panels(p, tile.width)

    def run() -> Iterator[Launch]:
        defines = {"CPU": 1, "KC": chunk, "BLOCK_TILES": block_tiles, "BLOCK_PANELS": block_panels}
        yield Launch(
            Program(path, tile.defines | defines), "multiply", split.grid, 1, (*constants,)
        )

    tiles = split.groups * split.tiles * split.panels
    passes = split.groups * split.tiles * tile.rows * ceil_div(split.panels, block_panels)
    panel_bytes = p.filter_size * tile.width * FLOAT_BYTES
    refetched = costs.core_misses(min(split.panels, block_panels) * panel_bytes)
    sums = tiles * tile.rows * tile.vectors
    return Plan(
        method,
        f"{method.lower()}{operand}_cpu_{tile}",
        **packing,
        make_run=run,
        constants=constants,
        costs=(
            tile.step_costs(f"{method.lower()}{operand}_cpu", tiles * p.filter_size * used_taps)
            + costs.scaled(row_costs, passes)
            + costs.family(
                "multiply_cpu",
                flush=sums * (chunks - 1),
                store=sums,
                transpose=sums * (p.data_layout is DataLayout.NCHW),
                ragged_store=sums * bool(p.group_out_channels % tile.lanes) / split.panels,
                weights=(split.groups * split.panels * panel_bytes)
                * ceil_div(split.tiles, block_tiles)
                * refetched,
            )
            + costs.streaming("multiply_cpu", p, facts, packing["packed_bytes"])
        ),
    )
