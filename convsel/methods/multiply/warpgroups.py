"""The tiles of the tensor-core multiply on Hopper's `wgmma`, and all that a device is offered."""

from dataclasses import dataclass
from functools import cache, cached_property

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner
from convsel.methods.multiply.panels import FOR_WARPGROUPS, PanelFormat
from convsel.methods.multiply.tensor_cores import TensorTile, is_worth_trying, warp_tiles
from convsel.plan.plan import Argument, Launch, Program
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import Costs
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

STEP_BYTES = 128
# Rows, columns, a warp's rows, stages and teams. So many sizes let some number of blocks come near
# a multiple of the compute units. A tile of over 128 sums for each lane of four warps cannot have a
# second team.
_SHAPES = (
    (128, 256, 16, 4, 1),
    (64, 256, 16, 5, 2),
    (192, 192, 16, 4, 1),
    (128, 192, 16, 5, 1),
    (64, 192, 16, 6, 2),
    (192, 160, 16, 5, 1),
    (192, 128, 16, 5, 1),
    (128, 128, 32, 6, 2),
    (64, 128, 16, 8, 2),
    (128, 96, 32, 7, 2),
    (64, 96, 16, 8, 2),
    (256, 64, 64, 5, 2),
    (128, 64, 32, 8, 2),
    (64, 64, 16, 4, 1),
)
_SPLIT_SHAPES = (
    (128, 160, 16, 3, 1),
    (128, 128, 16, 4, 1),
    (128, 128, 32, 4, 2),
    (64, 128, 16, 5, 2),
    (128, 96, 16, 5, 1),
    (64, 96, 16, 6, 2),
    (256, 64, 32, 4, 1),
    (128, 64, 16, 6, 1),
    (128, 64, 32, 6, 2),
    (64, 64, 16, 4, 1),
)
WARPGROUP_DEPTH = 32768
"""Most of these sums are never flushed, so their rounding limits the depth."""
_SPLIT_CHUNK, _MOST_FLUSHED_SUMS = 256, 80
"""The products in a chunk, as in nvidia/blocks.h, and the most sums that leave room for totals."""


@dataclass(frozen=True)
class WarpgroupTile(TensorTile):
    """A tile of cl_kernels/nvidia/warpgroup_tiles.h, whose work-groups are persistent."""

    teams: int

    @cached_property
    def threads(self) -> int:
        """The number of work-items in the warps of all teams, and in four more that copy."""
        return costs.WARP * (self.teams * self.rows // self.item_rows + 4)

    def has_registers_for(self, depth: int) -> bool:
        """Whether the registers hold the totals that long sums in the split format need."""
        sums = self.item_rows * self.columns // costs.WARP
        return not self.format.is_split or depth <= _SPLIT_CHUNK or sums <= _MOST_FLUSHED_SUMS

    def groups(self, blocks: int, facts: DeviceFacts) -> int:
        """As many work-groups as the device holds at once."""
        return min(blocks, facts.compute_units * (facts.local_bytes // self.local_bytes))

    def launch(
        self, planner: Planner, program: Program, blocks: int, /, **arguments: Argument
    ) -> Launch:
        """The launch of work-groups that each take several blocks."""
        grid = (self.groups(blocks, planner.facts),)
        return planner.launch_persistent(program, "multiply", grid, self.threads, **arguments)

    def can_pair(self, columns: int, facts: DeviceFacts) -> bool:
        """Whether pairs of work-groups read the same rows, and each fills a compute unit."""
        panels, alone = ceil_div(columns, self.columns), 2 * self.local_bytes > facts.local_bytes
        return alone and panels % 2 == facts.compute_units % 2 == 0

    @cached_property
    def _prices(self) -> str:
        return f"multiply_wgmma_{self.rows}x{self.columns}"

    def _work(self, blocks: int, waves: int, steps: int) -> Costs:
        counts = {"step": blocks * steps, "block": blocks, "latency": steps, "start": 1}
        return costs.kernel_work(self._prices, **counts) + self._stall_counts(blocks, steps)

    def _stall_counts(self, blocks: int, steps: int) -> Costs:
        # The last block's stores are hidden behind nothing, and floats are twice as many bytes.
        wide = self.rows * self.columns * (self.format.input_bytes == 4)
        return costs.kernel_work(
            "multiply_wgmma", wide_store=wide * blocks * (self.teams == 1), last_store=wide
        )

    def _defines(self) -> dict[str, int | str]:
        operands = _operands(2, self.columns // 2)
        return super()._defines() | {"SUM_OPERANDS": f'"{operands}"', "TEAMS": self.teams}


@dataclass(frozen=True)
class FromRegistersTile(WarpgroupTile):
    """A tile whose left operand passes through registers; see nvidia/from_registers.h."""

    @cached_property
    def name(self) -> str:
        """The end of a variant's name. A `t` after the size means two teams."""
        return super().name + "t" * (self.teams > 1)

    @cached_property
    def shape(self) -> str:
        """The tile's size as its prices name it, such as `128x96t`."""
        return f"{self.rows}x{self.columns}" + "t" * (self.teams > 1)

    @cached_property
    def _prices(self) -> str:
        return f"multiply_splitwg_{self.shape}"

    def _stall_counts(self, blocks: int, steps: int) -> Costs:
        flushes = blocks * (steps * self.depth // _SPLIT_CHUNK) * self.rows * self.columns
        return costs.kernel_work("multiply_splitwg", flush=flushes)

    def _defines(self) -> dict[str, int | str]:
        sums = self.columns // 2
        operands = f'"{{{_operands(1, sums)}}}, {{{_operands(1 + sums, 4)}}}, %0"'
        return super()._defines() | {"REGISTER_OPERANDS": operands}


def _operands(first: int, count: int) -> str:
    return ", ".join(f"%{first + i}" for i in range(count))


def tensor_tiles(
    p: ConvProblem, facts: DeviceFacts, format: PanelFormat, depth: int
) -> list[TensorTile]:
    """The tiles on offer for sums of `depth` products, if the device has tensor cores."""
    if not facts.tensor_cores:
        return []
    tiles = list(warp_tiles(format))
    if facts.warpgroups and format in FOR_WARPGROUPS and p.filter_size <= WARPGROUP_DEPTH:
        tiles += (tile for tile in _tiles(FOR_WARPGROUPS[format]) if tile.has_registers_for(depth))
    return [tile for tile in tiles if is_worth_trying(tile, facts, p.group_out_channels)]


@cache
def _tiles(format: PanelFormat) -> list[WarpgroupTile]:
    kind, shapes = (
        (FromRegistersTile, _SPLIT_SHAPES) if format.is_split else (WarpgroupTile, _SHAPES)
    )
    depth = STEP_BYTES // format.input_bytes
    return [
        kind(rows, columns, depth, warp_rows, columns, stages, format, teams)
        for rows, columns, warp_rows, stages, teams in shapes
    ]
