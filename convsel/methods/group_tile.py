"""The tile of a GPU multiply that one work-group computes."""

from dataclasses import dataclass
from functools import cached_property

from convsel.methods import costs
from convsel.methods.panels import FLOATS, PanelFormat
from convsel.methods.plan import FLOAT_BYTES, Costs, Launch, Program, Wishes, ceil_div, round_up
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

_REGISTERS = 64 * 1024
_LIKELY_TILES = 3
_EDGE = 16
"""A tile's loads cost about as much as this many more rows and columns of products."""


@dataclass(frozen=True)
class GroupTile:
    """For cl_kernels/multiply/gpu_tiles.h: the tile, its depth, and one work-item's part of it."""

    rows: int
    columns: int
    depth: int
    item_rows: int
    item_columns: int

    @cached_property
    def threads(self) -> int:
        """The work-items in a work-group."""
        return self.rows // self.item_rows * self.columns // self.item_columns

    @cached_property
    def local_bytes(self) -> int:
        """The two pairs of tiles in local memory."""
        return 2 * self.depth * (self.rows + 4 + self.columns) * FLOAT_BYTES

    @cached_property
    def registers(self) -> int:
        """Roughly those of a whole work-group: its sums, and each work-item's operands."""
        return self.rows * self.columns + 48 * self.threads

    @cached_property
    def name(self) -> str:
        """The end of a variant's name."""
        return f"gpu_{self.rows}x{self.columns}x{self.depth}"

    @cached_property
    def panel_format(self) -> PanelFormat:
        """How the weights are packed."""
        return FLOATS

    def suits(self, facts: DeviceFacts, columns: int) -> bool:
        """Whether it fits a device, and is less than twice as wide as `columns` channels need."""
        fits = self.threads <= facts.max_group_size and self.local_bytes <= facts.local_bytes
        return fits and self.columns < 2 * max(columns, 17)

    def program(self, path: str, depth: int, parts: int = 1, **defines: int) -> Program:
        """The program that multiplies over `depth` with this tile, in `parts` parts."""
        size = {"CPU": 0, "BM": self.rows, "BN": self.columns, "PARTS": parts}
        size["PACK_DEPTH"] = round_up(depth, self.depth * parts)
        return Program(path, self._defines() | size | defines)

    def blocks(self, rows: int, columns: int, slices: int) -> int:
        """The work-groups that cover `slices` products of `rows` by `columns`."""
        return slices * ceil_div(rows, self.rows) * ceil_div(columns, self.columns)

    def launch(
        self, program: Program, blocks: int, facts: DeviceFacts, *arguments: str | int
    ) -> Launch:
        """The launch of a work-group for each block."""
        return Launch(program, "multiply", (blocks,), self.threads, arguments)

    def work(self, blocks: int, depth: int, facts: DeviceFacts) -> Costs:
        """The work of one launch. However few the blocks, each step waits for its loads."""
        own, steps = costs.per_unit(blocks, facts), ceil_div(depth, self.depth)
        resident = min(facts.local_bytes // self.local_bytes, _REGISTERS // self.registers)
        waves = ceil_div(own, max(1, resident))
        return self._work(own, waves, steps)

    def _work(self, blocks: int, waves: int, steps: int) -> Costs:
        return costs.family(
            f"multiply_{self.name}", step=blocks * steps, block=blocks, latency=steps
        ) + costs.family("waves_gpu", wave=waves, step=waves * steps)

    def _defines(self) -> dict[str, int | str]:
        return {"VEC": 4, "BK": self.depth, "TM": self.item_rows, "TN": self.item_columns}


def likeliest_tiles(
    tiles: list[GroupTile],
    rows: int,
    p: ConvProblem,
    facts: DeviceFacts,
    wishes: Wishes,
    slices: int = 1,
) -> list[GroupTile]:
    """Those of each format that suit `slices` products of `rows` for every group."""

    def work(tile: GroupTile) -> float:
        blocks = tile.blocks(rows, p.group_out_channels, p.groups * slices)
        return costs.per_unit(blocks, facts) * (tile.rows + _EDGE) * (tile.columns + _EDGE)

    by_format: dict[str, list[GroupTile]] = {}
    for tile in tiles:
        by_format.setdefault(tile.panel_format.name, []).append(tile)
    return [t for own in by_format.values() for t in wishes.likeliest(own, _LIKELY_TILES, work)]
