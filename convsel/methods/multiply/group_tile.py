"""The tile of a GPU multiply that one work-group computes, and the portable sizes of it."""

from dataclasses import dataclass
from functools import cached_property

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner
from convsel.methods.multiply.panels import FLOATS, PanelFormat
from convsel.plan.plan import Argument, Launch, Program
from convsel.plan.sizes import FLOAT_BYTES, Rounds, round_up
from convsel.plan.steps import Array
from convsel.plan.variant import Costs
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

_REGISTERS = 64 * 1024


@dataclass(frozen=True)
class GroupTile:
    """A work-group's tile, its depth, and one work-item's part of it; see multiply/gpu_tiles.h."""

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
        """The local memory for two buffers of each operand."""
        return 2 * self.depth * (self.rows + 4 + self.columns) * FLOAT_BYTES

    @cached_property
    def registers(self) -> int:
        """Roughly the registers of a whole work-group: its sums, and each work-item's operands."""
        return self.rows * self.columns + 48 * self.threads

    @cached_property
    def name(self) -> str:
        """The end of a variant's name, such as gpu_128x64x16."""
        return f"gpu_{self.rows}x{self.columns}x{self.depth}"

    @cached_property
    def panel_format(self) -> PanelFormat:
        """How the weights are packed."""
        return FLOATS

    @property
    def lane_filters(self) -> int:
        """The `Panels.lane_filters` that its kernel needs."""
        return 0

    @property
    def is_portable(self) -> bool:
        """Whether its kernel is plain OpenCL C."""
        return self.panel_format == FLOATS

    def suits(self, facts: DeviceFacts, columns: int) -> bool:
        """Whether it fits a device, and is less than twice as wide as `columns` channels need.

        Operands and addresses take up to three times as many registers as the sums.
        """
        fits = self.threads <= facts.max_group_size and self.local_bytes <= facts.local_bytes
        if facts.has_few_registers:
            fits &= 4 * self.item_rows * self.item_columns <= facts.registers + 1
        return fits and self.columns < 2 * max(columns, 17)

    def program(
        self, planner: Planner, path: str, depth: int, parts: int = 1, **defines: int
    ) -> Program:
        """The program that multiplies over `depth` with this tile, in `parts` parts."""
        size = {"CPU": 0, "BM": self.rows, "BN": self.columns, "PARTS": parts}
        size["PACK_DEPTH"] = round_up(depth, self.depth * parts)
        return planner.program(path, self._defines() | size | defines)

    def blocks(self, rows: int, columns: int, slices: int) -> int:
        """The work-groups that cover `slices` products of `rows` by `columns`."""
        return slices * -(-rows // self.rows) * -(-columns // self.columns)

    def groups(self, blocks: int, facts: DeviceFacts) -> int:
        """The work-groups that `launch` starts."""
        return blocks

    def launch(
        self, planner: Planner, program: Program, blocks: int, /, **arguments: Argument
    ) -> Launch:
        """The launch of a work-group for each block."""
        return planner.launch_groups(program, "multiply", blocks, self.threads, **arguments)

    def rounds(self, rows: int, row_bytes: int, budget: int) -> Rounds:
        """The rounds for a left operand in workspace, of whole tiles if those fit."""
        multiple = self.rows if budget >= self.rows * row_bytes else 4
        capacity = Rounds.within(budget, rows, row_bytes, multiple).capacity
        return Rounds(rows, min(capacity, round_up(rows, 4)))

    def loop_rounds(self, depth: int) -> int:
        """A bound on the loop iterations of a work-item that multiplies over `depth`."""
        return (-(-depth // self.depth) + 2) * (self.depth + 2)

    def work(self, blocks: int, depth: int, facts: DeviceFacts) -> Costs:
        """The work of one launch. However few the blocks, each step waits for its loads."""
        unit_blocks = -(-blocks // facts.compute_units)
        resident = min(facts.local_bytes // self.local_bytes, _REGISTERS // self.registers) or 1
        return self._work(unit_blocks, -(-unit_blocks // resident), -(-depth // self.depth))

    def work_in_rounds(
        self, rounds: Rounds, columns: int, slices: int, depth: int, facts: DeviceFacts
    ) -> Costs:
        """The work of a launch for each round of rows."""
        total: Costs = ()
        for rows, times in rounds.lengths():
            total += costs.scaled(
                self.work(self.blocks(rows, columns, slices), depth, facts), times
            )
        return total

    @cached_property
    def _prices(self) -> str:
        return f"multiply_{self.name}"

    def _work(self, blocks: int, waves: int, steps: int) -> Costs:
        return (
            (self._prices, {"step": blocks * steps, "block": blocks, "latency": steps}),
            ("waves_gpu", {"wave": waves, "step": waves * steps}),
        )

    def _defines(self) -> dict[str, int | str]:
        return {"VEC": 4, "BK": self.depth, "TM": self.item_rows, "TN": self.item_columns}


# Large tiles reuse more of what they load; small ones fill the device on small problems.
_TILES = (
    GroupTile(128, 128, 16, 8, 8),
    GroupTile(128, 64, 16, 8, 8),
    GroupTile(64, 64, 16, 8, 4),
    GroupTile(128, 32, 8, 8, 4),
    GroupTile(32, 32, 16, 4, 4),
    GroupTile(128, 16, 8, 4, 4),
)
_LEAST_TILE = GroupTile(16, 16, 8, 4, 4)
"""A tile of 16 work-items, for a device or a driver that allows none of the others."""


def portable_tiles(p: ConvProblem, facts: DeviceFacts) -> list[GroupTile]:
    """The tiles of the portable multiply that suit a problem and a device."""
    tiles = [tile for tile in _TILES if tile.suits(facts, p.group_out_channels)]
    return tiles or [_LEAST_TILE] * _LEAST_TILE.suits(facts, p.group_out_channels)


def read_matrix(raw: Array, p: ConvProblem, slices: int, capacity: int) -> Array:
    """View a buffer of cl_kernels/multiply/gpu_matrix.h as (slice, row, depth)."""
    values = raw.view(p.data_type.real.dtype)
    if p.channels_last:
        return values.reshape(slices, capacity, -1)
    return values.reshape(slices, -1, capacity).swapaxes(1, 2)
