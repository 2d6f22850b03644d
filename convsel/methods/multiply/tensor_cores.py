"""The tensor-core multiply of cl_kernels/nvidia/: its number formats and tile sizes."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.methods.common import costs
from convsel.methods.multiply.group_tile import GroupTile
from convsel.methods.multiply.panels import (
    BFLOATS,
    BYTES,
    HALVES,
    PIECE_BYTES,
    SPLIT,
    TF32,
    PanelFormat,
)
from convsel.plan.sizes import ceil_div, round_up
from convsel.plan.variant import Costs
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import offsets_of

_PADDING_PIECES = 4096
_HIDING_PRODUCTS = 300
"""The products, times a weight's bytes, that `wgmma` does while a byte comes from main memory."""


@dataclass(frozen=True)
class TensorTile(GroupTile):
    """A work-group's tile on tensor cores. `item_rows` and `item_columns` are those of a warp."""

    stages: int
    format: PanelFormat

    @cached_property
    def threads(self) -> int:
        """The work-items in a work-group."""
        return costs.WARP * (self.rows // self.item_rows) * (self.columns // self.item_columns)

    @cached_property
    def local_bytes(self) -> int:
        """The shared memory for all the stages."""
        row = self.rows * self.format.input_bytes + self.columns * self.format.weight_bytes
        return self.stages * self.depth * row

    @cached_property
    def name(self) -> str:
        """The end of a variant's name, such as nvidia_f16_128x64x32."""
        return f"nvidia_{self.format.name}_{self.rows}x{self.columns}x{self.depth}"

    @cached_property
    def panel_format(self) -> PanelFormat:
        """How the weights are packed."""
        return self.format

    @cached_property
    def price_group(self) -> str:
        """A name for tiles that hide their loads equally well, and so share the prices of loads."""
        if not self.format.warpgroups:
            return "nvidia"
        return "splitwg" if self.format.is_split else "wgmma"

    def work(self, blocks: int, depth: int, facts: DeviceFacts) -> Costs:
        """Count the work, with the L2 traffic and the power that all compute units share."""
        each = blocks / facts.compute_units * round_up(depth, self.depth)
        weights = self.columns * self.format.weight_bytes
        return super().work(blocks, depth, facts) + costs.kernel_work(
            "tensor_cores",
            traffic=each * (self.rows * self.format.input_bytes + weights),
            power=each * self.rows * weights,
        )

    def fetch_counts(
        self, p: ConvProblem, facts: DeviceFacts, blocks: int, depth: int, pitch: int
    ) -> dict[str, float]:
        """Count the memory stalls of a compute unit's `blocks`, for pixels `pitch` bytes apart."""
        loads = blocks * self.rows * depth * self.format.input_bytes
        products = blocks * self.rows * self.columns * depth * self.format.weight_bytes
        rate = _HIDING_PRODUCTS if self.format.warpgroups else _HIDING_PRODUCTS / 2
        ragged = p.channels_last and p.out_channels * p.dst_type.size % (2 * costs.SECTOR_BYTES) > 0
        panels = ceil_div(p.group_out_channels, self.columns)
        windows = p.out_pixels * p.groups * p.filter_size * self.format.input_bytes
        off_sector, off_line = pitch % costs.SECTOR_BYTES > 0, pitch % costs.LINE_BYTES > 0
        return {
            "exposed": costs.exposed_bytes(p, facts, products / rate),
            "off_sector": loads * off_sector,
            "all_off_sector": windows * panels / facts.compute_units * off_sector,
            "off_line": loads * off_line,
            "shared_off_line": loads * off_line * math.log2(panels),
            "off_sector_store": p.tensor_bytes["dst"] / facts.compute_units * ragged,
        }

    def shared_sector_work(self, p: ConvProblem, facts: DeviceFacts) -> Costs:
        """Count the repeated reads of main memory, as each small group has a pass of its own."""
        size, group_bytes = p.tensor_bytes["src"], p.group_in_channels * self.format.input_bytes
        repeats = max(min(2 * costs.SECTOR_BYTES / group_bytes, p.groups) - 1, 0)
        reread = repeats * size * costs.shared_misses(size) / facts.compute_units
        return costs.kernel_work("tensor_cores", reread=reread)

    @cached_property
    def _prices(self) -> str:
        """The family of its prices, by the depth in bytes, so that formats share them."""
        return f"multiply_nvidia_{self.rows}x{self.columns}x{self.depth * self.format.input_bytes}"

    def _work(self, blocks: int, waves: int, steps: int) -> Costs:
        total = blocks * steps
        per_tile: dict[str, float] = {"step": total, "block": blocks, "latency": steps}
        shared: dict[str, float] = {"latency": steps, "wave": waves, "wave_step": waves * steps}
        if self.format.name == SPLIT.name:
            per_tile["split_step"] = total
            shared["split_latency"] = steps * self.item_rows * self.item_columns * self.depth
        elif self.format.name == BYTES.name:
            shared["offsets"] = total * self.rows * self.columns * self.depth
        return (self._prices, per_tile), ("multiply_nvidia", shared)

    def _defines(self) -> dict[str, int | str]:
        return format_defines(self.format) | {
            "WARP_M": self.item_rows,
            "WARP_N": self.item_columns,
            "STAGES": self.stages,
            "STAGE_BYTES": self.depth * self.format.input_bytes,
        }


# Rows, columns, bytes of depth, a warp's rows and columns, and stages.
_SHAPES = (
    (128, 128, 128, 64, 64, 3),
    (128, 128, 64, 64, 64, 4),
    (128, 64, 64, 64, 32, 4),
    (64, 64, 128, 32, 32, 3),
    (64, 64, 64, 32, 32, 4),
    (128, 32, 64, 32, 32, 4),
    (64, 32, 128, 16, 32, 4),
    (64, 96, 64, 16, 96, 4),
)


def input_format(p: ConvProblem) -> PanelFormat:
    """The fastest format for a problem's own data that holds its accuracy."""
    if p.data_type.size >= 4:
        return TF32 if p.enable_fast_math else SPLIT
    if p.data_type.is_quantized:
        return BYTES
    return BFLOATS if p.data_type is DataType.BF16 else HALVES


def format_defines(format: PanelFormat) -> dict[str, int | str]:
    """The defines that the kernel's source needs for this."""
    lanes = 4 if format.input_bytes == 4 else 8
    half = '"bf16"' if format.name.startswith(BFLOATS.name) else '"f16"'
    common = {"TENSOR_CORES": 1, "VEC": lanes, "PADDING_PIECES": _PADDING_PIECES}
    return {**common, "HALF_TYPE": half, **format.defines}


def padding_table(p: ConvProblem) -> NDArray[Any] | None:
    """The values that are copied in place of padding, if not zeros: a quantized input's offset."""
    if not p.data_type.is_quantized:
        return None
    size, offset = _PADDING_PIECES * PIECE_BYTES, offsets_of(p.src_quantization)[0]
    return np.full(size, offset, p.data_type.dtype)


def supports_async_copy(p: ConvProblem, format: PanelFormat) -> bool:
    """Whether a group's channels are contiguous and a multiple of an async copy's 16 bytes."""
    whole = p.group_in_channels * format.input_bytes % PIECE_BYTES == 0
    return whole and p.channels_last


def is_worth_trying(tile: TensorTile, facts: DeviceFacts, filters: int) -> bool:
    """Whether a tile suits. A width that is not a power of two must also waste few channels."""
    if not tile.suits(facts, filters):
        return False
    if tile.columns.bit_count() == 1:
        return True
    return tile.format != BYTES and round_up(filters, tile.columns) <= round_up(filters, 64)


@cache
def warp_tiles(format: PanelFormat) -> tuple[TensorTile, ...]:
    """The tiles that use `mma.sync`."""
    return tuple(
        TensorTile(rows, columns, depth // format.input_bytes, warp_h, warp_w, stages, format)
        for rows, columns, depth, warp_h, warp_w, stages in _SHAPES
    )
