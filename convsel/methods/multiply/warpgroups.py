"""The tiles of the tensor-core multiply on Hopper's `wgmma`, and all that a device is offered."""

from dataclasses import dataclass
from functools import cache, cached_property

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner
from convsel.methods.multiply.panels import FOR_WARPGROUPS, PanelFormat, Panels
from convsel.methods.multiply.tensor_cores import TensorTile, is_worth_trying, warp_tiles
from convsel.plan.plan import Argument, Launch, Program
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import Costs
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

STEP_BYTES, INSTRUCTION_BYTES = 128, 32
"""The bytes of a row of the input that a step multiplies, and that one `wgmma` does."""
FEWEST_CHANNELS = 16
"""With fewer input or output channels, most of a tap's step or of a tile would be idle."""
# Rows, columns, a warp's rows, stages and teams. So many sizes let some number of blocks come near
# a multiple of the compute units. A tile of over 128 sums for each lane of four warps cannot have a
# second team.
_SHAPES = (
    (128, 256, 16, 4, 1),
    (256, 128, 32, 4, 1),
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
# Rows, columns, a warp's columns, stages and teams of the swapped tiles, whose warps each take all
# the rows. So they can have numbers of rows that are not multiples of 64.
_SWAPPED_SHAPES = (
    (144, 192, 16, 5, 1),
    (96, 192, 16, 6, 1),
    (144, 128, 32, 6, 2),
    (96, 128, 32, 7, 2),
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
_HELD_VECTORS = {(128, 256): 16, (256, 128): 16, (128, 192): 12, (192, 128): 8}
"""By the rows and columns of the tiles of one team that have registers to spare."""
_LONGEST_DEPTH = 32768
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
        warps = self.rows // self.item_rows * self.columns // self.item_columns
        return costs.WARP * (self.teams * warps + 4)

    @property
    def is_swapped(self) -> bool:
        """Whether the warps share out the filters, as in nvidia/swapped.h, and not the pixels."""
        return self.item_columns < self.columns

    @property
    def lane_filters(self) -> int:
        """The neighbouring filters that a lane of a swapped tile has."""
        return self.item_columns // 8 * self.is_swapped

    @cached_property
    def name(self) -> str:
        """The end of a variant's name. An `s` after the size means that it is swapped."""
        return super().name + "s" * self.is_swapped

    @cached_property
    def shape(self) -> str:
        """The tile's size as its prices name it, such as `96x128s`."""
        return f"{self.rows}x{self.columns}" + "s" * self.is_swapped

    def panels_by_tap(self, p: ConvProblem) -> Panels:
        """Panels in which each tap's channels are padded to a whole number of steps."""
        return Panels.of(p, self.columns, self.depth, self.format, channel_multiple=self.depth)

    def has_registers_for(self, depth: int) -> bool:
        """Whether the registers hold the totals that long sums in the split format need."""
        sums = self.item_rows * self.columns // costs.WARP
        return not self.format.is_split or depth <= _SPLIT_CHUNK or sums <= _MOST_FLUSHED_SUMS

    @property
    def held_vectors(self) -> int:
        """The vectors of outputs that a lane has registers to hold; see nvidia/held_stores.h."""
        if self.teams > 1 or self.format.is_split:
            return 0
        return _HELD_VECTORS.get((self.rows, self.columns), 0)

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
        return f"multiply_wgmma_{self.shape}"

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
        operands = _operands(2, (self.rows if self.is_swapped else self.columns) // 2)
        defines = super()._defines()
        defines |= {"SUM_OPERANDS": f'"{operands}"', "TEAMS": self.teams}
        if self.is_swapped:
            defines |= {"SWAPPED": 1, "VEC": self.lane_filters}
        return defines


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


def warpgroup_format(p: ConvProblem, facts: DeviceFacts, format: PanelFormat) -> PanelFormat | None:
    """The counterpart of `format` for `wgmma`, if the device has that and the depth allows it."""
    if facts.tensor_cores and facts.warpgroups and p.filter_size <= _LONGEST_DEPTH:
        return FOR_WARPGROUPS.get(format)
    return None


def tensor_tiles(
    p: ConvProblem, facts: DeviceFacts, format: PanelFormat, depth: int
) -> list[TensorTile]:
    """The tiles on offer for sums of `depth` products, if the device has tensor cores."""
    if not facts.tensor_cores:
        return []
    tiles = list(warp_tiles(format))
    if own := warpgroup_format(p, facts, format):
        tiles += (tile for tile in _tiles(own) if tile.has_registers_for(depth))
    return [tile for tile in tiles if is_worth_trying(tile, facts, p.group_out_channels)]


def swapped_tiles(p: ConvProblem, facts: DeviceFacts, format: PanelFormat) -> list[WarpgroupTile]:
    """The swapped tiles on offer. They need a tensor map, and would be slow to add a residual."""
    own = warpgroup_format(p, facts, format)
    if not own or own.is_split or p.residual:
        return []
    return [tile for tile in _swapped(own) if is_worth_trying(tile, facts, p.group_out_channels)]


@cache
def _swapped(format: PanelFormat) -> list[WarpgroupTile]:
    depth = STEP_BYTES // format.input_bytes
    return [
        WarpgroupTile(rows, columns, depth, rows, warp_columns, stages, format, teams)
        for rows, columns, warp_columns, stages, teams in _SWAPPED_SHAPES
    ]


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
