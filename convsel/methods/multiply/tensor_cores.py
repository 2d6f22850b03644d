"""The tensor-core multiply of cl_kernels/nvidia/: its number formats and tile sizes."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner
from convsel.methods.multiply.group_tile import GroupTile
from convsel.methods.multiply.panels import BYTES, FOR_WARPGROUPS, HALVES, SPLIT, TF32, PanelFormat
from convsel.plan.plan import Argument, Launch, Program
from convsel.plan.variant import Costs
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import offsets_of

PIECE_BYTES = 16
_PADDING_PIECES = 4096


@dataclass(frozen=True)
class TensorTile(GroupTile):
    """A work-group's tile. The "items" that share it out are warps."""

    stages: int
    format: PanelFormat

    @cached_property
    def threads(self) -> int:
        """The work-items in a work-group."""
        return costs.WARP * (self.rows // self.item_rows) * (self.columns // self.item_columns)

    @cached_property
    def local_bytes(self) -> int:
        """All the stages in shared memory."""
        row = self.rows * self.format.input_bytes + self.columns * self.format.weight_bytes
        return self.stages * self.depth * row

    @cached_property
    def name(self) -> str:
        """The end of a variant's name."""
        return f"nvidia_{self.format.name}_{self.rows}x{self.columns}x{self.depth}"

    @cached_property
    def panel_format(self) -> PanelFormat:
        """How the weights are packed."""
        return self.format

    @cached_property
    def _prices(self) -> str:
        """Counted in bytes, every format takes the same instructions, but for the split one."""
        return f"multiply_nvidia_{self.rows}x{self.columns}x{self.depth * self.format.input_bytes}"

    def _work(self, blocks: int, waves: int, steps: int) -> Costs:
        total = blocks * steps
        own: dict[str, float] = {"step": total, "block": blocks, "latency": steps}
        shared: dict[str, float] = {"latency": steps, "wave": waves, "wave_step": waves * steps}
        if self.format.name == SPLIT.name:
            own["split_step"] = total
            shared["split_latency"] = steps * self.item_rows * self.item_columns * self.depth
        elif self.format.name == BYTES.name:
            shared["offsets"] = total * self.rows * self.columns * self.depth
        return (self._prices, own), ("multiply_nvidia", shared)

    def _defines(self) -> dict[str, int | str]:
        return {
            "VEC": 4 if self.format.input_bytes == 4 else 8,
            **self.format.defines,
            "PADDING_PIECES": _PADDING_PIECES,
            "WARP_M": self.item_rows,
            "WARP_N": self.item_columns,
            "STAGES": self.stages,
            "STAGE_BYTES": self.depth * self.format.input_bytes,
        }


@dataclass(frozen=True)
class WarpgroupTile(TensorTile):
    """A tile of cl_kernels/nvidia/warpgroup_tiles.h, whose work-groups stay for many blocks."""

    @cached_property
    def threads(self) -> int:
        """Four warps for each 64 rows, and four that copy."""
        return 4 * costs.WARP * (self.rows // 64 + 1)

    def launch(
        self, planner: Planner, program: Program, blocks: int, /, **arguments: Argument
    ) -> Launch:
        """The launch of as many work-groups as the device holds at once."""
        facts = planner.facts
        grid = (min(blocks, facts.compute_units * (facts.local_bytes // self.local_bytes)),)
        return planner.sharing(program, "multiply", grid, self.threads, **arguments)

    @cached_property
    def _prices(self) -> str:
        return f"multiply_wgmma_{self.rows}x{self.columns}"

    def _work(self, blocks: int, waves: int, steps: int) -> Costs:
        return costs.family(self._prices, step=blocks * steps, block=blocks, latency=steps, start=1)

    def _defines(self) -> dict[str, int | str]:
        operands = ", ".join(f"%{2 + i}" for i in range(self.columns // 2))
        return super()._defines() | {"SUM_OPERANDS": f'"{operands}"'}


# Rows, columns, bytes of depth, a warp's rows and columns, and stages.
_SHAPES = (
    (128, 128, 128, 64, 64, 3),
    (128, 128, 64, 64, 64, 4),
    (128, 64, 64, 64, 32, 4),
    (64, 64, 128, 32, 32, 3),
    (64, 64, 64, 32, 32, 4),
    (128, 32, 64, 32, 32, 4),
)
_WARPGROUP_SHAPES = (
    (128, 256, 128, 16, 256, 4),
    (128, 128, 128, 16, 128, 6),
    (128, 64, 128, 16, 64, 4),
    (64, 256, 128, 16, 256, 5),
)
_WARPGROUP_DEPTH = 32768
"""These sums are never flushed, so their rounding limits the depth."""


def input_format(p: ConvProblem) -> PanelFormat:
    """The fastest format for a problem's own data that holds its accuracy."""
    if p.data_type.size >= 4:
        return TF32 if p.enable_fast_math else SPLIT
    return BYTES if p.data_type.is_quantized else HALVES


def padding_table(p: ConvProblem) -> NDArray[Any] | None:
    """What is copied in place of the padding, if not zeros: a quantized input's offset."""
    if not p.data_type.is_quantized:
        return None
    size, offset = _PADDING_PIECES * PIECE_BYTES, offsets_of(p.src_quantization)[0]
    return np.full(size, offset, p.data_type.dtype)


def is_copyable(p: ConvProblem, format: PanelFormat) -> bool:
    """Whether a group's channels lie together and fill whole asynchronous copies."""
    whole = p.group_in_channels * format.input_bytes % PIECE_BYTES == 0
    return whole and p.channels_last


def tensor_tiles(p: ConvProblem, facts: DeviceFacts, format: PanelFormat) -> list[GroupTile]:
    """The tiles on offer, if the device has tensor cores."""
    if not facts.tensor_cores or (format is HALVES and p.data_type is DataType.BF16):
        return []
    tiles = _tiles(format)
    if facts.warpgroups and format in FOR_WARPGROUPS and p.filter_size <= _WARPGROUP_DEPTH:
        tiles += _tiles(FOR_WARPGROUPS[format])
    return [tile for tile in tiles if tile.suits(facts, p.group_out_channels)]


@cache
def _tiles(format: PanelFormat) -> tuple[TensorTile, ...]:
    kind, shapes = (
        (WarpgroupTile, _WARPGROUP_SHAPES) if format.warpgroups else (TensorTile, _SHAPES)
    )
    return tuple(
        kind(rows, columns, size // format.input_bytes, warp_h, warp_w, stages, format)
        for rows, columns, size, warp_h, warp_w, stages in shapes
    )
