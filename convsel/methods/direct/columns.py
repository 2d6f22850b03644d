"""DIRECT's GPU kernel for NCHW with small filters of one channel."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from convsel.methods.common import costs
from convsel.methods.direct.tiles import PatchVariant
from convsel.methods.multiply.panels import Panels
from convsel.plan.plan import Plan
from convsel.plan.sizes import FLOAT_BYTES, ceil_div, even_piece
from convsel.plan.variant import Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

# Rows, columns, and the vectors that each work-item stages.
_SHAPES = ((8, 1, 0), (8, 2, 0), (4, 1, 0), (8, 1, 4), (8, 2, 4))
_THREADS = 128
_MOST_TAPS, _MOST_TAPS_ELSEWHERE = 81, 25
"""The most taps that stay in registers, on NVIDIA's GPUs and on others."""
_MOST_LOADS = 256
_RESIDENT_GROUPS, _BYTES_HIDDEN = 8, 20
"""The work-groups on a compute unit, and the bytes that it loads during one instruction of one."""


class Block(NamedTuple):
    """The input that a work-group copies to local memory: whole planes, or some rows of tiles."""

    planes: int
    bands: int


@dataclass(frozen=True)
class DirectColumns(PatchVariant):
    """Runs cl_kernels/direct/columns.cl. The lanes of its vectors are the tile's rows."""

    turns: int

    @property
    def name(self) -> str:
        """The variant's name, such as direct_columns_staged_gpu_8x1."""
        return f"direct_columns_{'staged_' * bool(self.turns)}gpu_{self.rows}x{self.columns}"

    @property
    def family(self) -> object:
        """The variants that stage their input count as a kernel of their own."""
        return DirectColumns, bool(self.turns)

    @property
    def staged(self) -> int:
        """The number of input elements that fit in local memory."""
        return self.turns * _THREADS * self.lanes

    def block(self, p: ConvProblem) -> Block | None:
        """The largest block whose input fits in local memory at any alignment, if there is one."""
        room, down = self.staged - self.lanes, ceil_div(p.out_height, self.rows)
        if planes := room // (p.height * p.width):
            return Block(planes, down)
        bands = (room // p.width - p.span_h + p.stride_h) // (p.stride_h * self.rows)
        return Block(1, even_piece(down, bands)) if bands > 0 else None

    def panels(self, p: ConvProblem) -> Panels:
        """Panels of one filter each, so that a filter's taps are contiguous."""
        return Panels.of(p, 1)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count each tile's instructions, and the cache lines and sectors that its warp touches."""
        groups, item_tiles = self._groups(p)
        unit_groups, size = costs.per_compute_unit(groups, facts), p.data_type.size
        tiles, waves = unit_groups * item_tiles, ceil_div(unit_groups, _RESIDENT_GROUPS)
        loads, chain = math.prod(self.patch(p)), self.rows * self.columns * p.taps
        across = min(ceil_div(p.out_width, self.columns), costs.WARP)
        rows_met, written = costs.WARP / across, across * self.columns * size
        stores, name = tiles * min(self.rows, p.out_height) * self.columns, "direct_columns_gpu"
        shape = f"{self.rows}x{self.columns}"
        work = {
            f"fma_{shape}": tiles * chain,
            f"load_{shape}": tiles * loads,
            f"narrow_{shape}": tiles * loads * (size == 2),
            f"bytes_{shape}": tiles * loads * (size == 1),
            "tile": tiles,
            "filter": tiles * p.taps,
            "store_sectors": stores * rows_met * (written / costs.SECTOR_BYTES + 1),
            "store_lines": stores * rows_met * (written / costs.LINE_BYTES + 1),
            "requantized": stores * p.data_type.is_quantized,
            f"latency_{shape}": waves * item_tiles * (chain + loads),
            "wave": waves,
            "exposed": costs.exposed_bytes(p, facts, tiles * (chain + 2 * loads) * _BYTES_HIDDEN),
        }
        if self.turns:
            name = "direct_columns_staged_gpu"
            work |= {
                "block": unit_groups,
                "conflicts": tiles * loads * (self.columns * p.stride_w - 1),
            }
        else:
            lines = rows_met * (written * p.stride_w / costs.LINE_BYTES + 1)
            work |= {"load_lines": tiles * loads * lines, "converted": tiles * loads * (size < 4)}
        counts = costs.kernel_work(name, **work) + costs.memory_traffic(name, p, facts)
        return Demand(counts, self.panels(p).size)

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """A work-item loops once for each of its tiles."""
        return self._groups(p)[1]

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch."""
        planner = self.panels(p).planner(p, facts)
        defines = self.defines | {"THREADS": _THREADS, "TURNS": self.turns}
        program = planner.program("direct/columns.cl", defines)
        if self.turns and (block := self.block(p)):
            count, sizes = self._groups(p)[0], block._asdict()
            planner.run.append(planner.launch_groups(program, "convolve", count, _THREADS, **sizes))
        else:
            planner.run.append(
                planner.launch_per_item(program, "convolve", self.tile_count(p) * p.out_channels)
            )
        return planner.plan()

    def _groups(self, p: ConvProblem) -> tuple[int, int]:
        """The number of work-groups, and the most tiles that one work-item computes."""
        if not (self.turns and (block := self.block(p))):
            return ceil_div(self.tile_count(p) * p.out_channels, _THREADS), 1
        down = ceil_div(p.out_height, block.bands * self.rows)
        tiles = block.planes * block.bands * ceil_div(p.out_width, self.columns)
        return ceil_div(p.batch * p.groups, block.planes) * down, ceil_div(tiles, _THREADS)


def column_variants(p: ConvProblem, facts: DeviceFacts) -> Iterator[Variant]:
    """The variants whose patch is small enough to unroll, and fits if it is staged."""
    if facts.kind != "gpu" or p.channels_last or p.group_in_channels > 1 or p.out_height == 1:
        return
    if facts.mali_target or p.taps > (_MOST_TAPS if facts.tensor_cores else _MOST_TAPS_ELSEWHERE):
        return
    stages = p.groups == p.out_channels and facts.max_group_size >= _THREADS
    for rows, columns, turns in _SHAPES:
        each = DirectColumns(False, rows, columns, rows, turns)
        fits = each.staged * FLOAT_BYTES <= facts.local_bytes and math.prod(p.src_shape) >= rows
        if math.prod(each.patch(p)) <= _MOST_LOADS and (
            not turns or (stages and fits and each.block(p))
        ):
            yield each
