"""The GPU multiply of cl_kernels/multiply/gpu_tiles.h: its tile sizes and its launch."""

from dataclasses import dataclass

from convsel.config.device_facts import DeviceFacts
from convsel.config.enums import ConvolutionMethod
from convsel.config.problem import ConvProblem
from convsel.methods import costs
from convsel.methods.panels import pack_panels
from convsel.methods.plan import FLOAT_BYTES, Launch, Plan, Program, ceil_div, round_up


@dataclass(frozen=True)
class GroupTile:
    """What a work-group computes, `depth` at a time, and one work-item's part of it."""

    rows: int
    columns: int
    depth: int
    item_rows: int
    item_columns: int

    @property
    def threads(self) -> int:
        """The work-items in a work-group."""
        return self.rows // self.item_rows * self.columns // self.item_columns

    @property
    def local_bytes(self) -> int:
        """The two pairs of tiles in local memory."""
        return 2 * self.depth * (self.rows + 4 + self.columns) * FLOAT_BYTES

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}x{self.depth}"

    def program(self, path: str, depth: int, **defines: int) -> Program:
        """The program that multiplies over `depth` with this tile."""
        own: dict[str, int | str] = {
            "CPU": 0,
            "VEC": 4,
            "BM": self.rows,
            "BN": self.columns,
            "BK": self.depth,
            "TM": self.item_rows,
            "TN": self.item_columns,
            "PACK_DEPTH": round_up(depth, self.depth),
        }
        return Program(path, own | defines)

    def blocks(self, rows: int, columns: int, slices: int) -> int:
        """The work-groups that cover `slices` products of `rows` by `columns`."""
        return slices * ceil_div(rows, self.rows) * ceil_div(columns, self.columns)

    def launch(self, program: Program, blocks: int, *arguments: str | int) -> Launch:
        """The launch of that many work-groups."""
        return Launch(program, "multiply", (blocks,), self.threads, arguments)

    def work(self, blocks: int, depth: int, facts: DeviceFacts) -> costs.Costs:
        """The work of one launch. However few the blocks, each step waits for its loads."""
        own, steps = costs.per_unit(blocks, facts), ceil_div(depth, self.depth)
        return costs.family(f"multiply_gpu_{self}", step=own * steps, block=own, latency=steps)


# Large tiles reuse more of what they load; small ones fill the device on small problems.
_TILES = (
    GroupTile(128, 128, 8, 8, 8),
    GroupTile(128, 64, 8, 8, 8),
    GroupTile(64, 64, 16, 8, 4),
    GroupTile(128, 32, 8, 8, 4),
    GroupTile(32, 32, 16, 4, 4),
    GroupTile(128, 16, 8, 4, 4),
)


def group_tiles(facts: DeviceFacts, columns: int) -> list[GroupTile]:
    """The tiles that fit a device and are less than twice as wide as `columns` channels need."""
    return [
        tile
        for tile in _TILES
        if tile.threads <= facts.max_group_size
        and tile.local_bytes <= facts.local_bytes
        and tile.columns < 2 * max(columns, 17)
    ]


def is_pointwise(p: ConvProblem) -> bool:
    """Whether the input already is the matrix that im2col would make of it."""
    pads = p.pad_top + p.pad_bottom + p.pad_left + p.pad_right
    return (p.kernel_h, p.kernel_w, p.stride_h, p.stride_w, pads) == (1, 1, 1, 1, 0)


def implicit_plan(
    method: ConvolutionMethod, variant: str, p: ConvProblem, facts: DeviceFacts, tile: GroupTile
) -> Plan:
    """One launch that multiplies windows straight from the input."""
    pointwise = method is ConvolutionMethod.GEMM
    program = tile.program("indirect/gpu.cl", p.filter_size, POINTWISE=int(pointwise))
    blocks = tile.blocks(p.out_pixels, p.group_out_channels, p.groups)
    packing = pack_panels(p, tile.columns, depth_multiple=tile.depth)
    loads = costs.per_unit(blocks, facts) * tile.rows * p.filter_size
    return Plan(
        method,
        variant,
        **packing,
        run=(tile.launch(program, blocks),),
        costs=costs.total(
            tile.work(blocks, p.filter_size, facts),
            costs.family(
                "windows_gpu",
                checked=loads * (not pointwise),
                ragged=loads * bool(p.group_in_channels % 4),
                **{p.data_layout.lower(): loads * p.stride_w},
            ),
            costs.streaming("multiply_gpu", p, facts, packing["packed_bytes"]),
        ),
    )
