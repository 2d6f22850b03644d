"""The register tile of the multiply for mobile GPUs, cl_kernels/mobile/tiles.h."""

from dataclasses import dataclass

import numpy as np

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner
from convsel.methods.multiply.panels import (
    FLOATS,
    HALF_ROWS,
    SUMMED_WORDS,
    PanelFormat,
    Panels,
    PanelVariant,
    signed_offsets,
)
from convsel.plan.plan import Argument, Launch, Program, View
from convsel.plan.sizes import Rounds, ceil_div, round_up
from convsel.plan.variant import EVERY_FEATURE, Costs
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import offsets_of
from convsel.problem.stand_ins import Stacked

ROWS = LANES = 4
"""The rows and the filters of a tile."""
_WARP_TILES = 4
"""The tiles down a warp, and the most across it."""
_CHUNK, _LONG_DEPTH = 512, 32768
"""As in cl_kernels/common/sums.h."""
_FIXED_GROUP_SIZE = 128
"""For floats on a GPU that is no mobile one. Apple's compiler spills if a group may be any size."""


@dataclass(frozen=True)
class MobileTile:
    """One work-item's four rows by four filters, in the arithmetic of `format`."""

    format: PanelFormat = FLOATS
    extension: str = ""
    """For 8-bit data, whose dot product it uses. Without one it is written out."""

    @property
    def name(self) -> str:
        """The end of a variant's name, such as mobile_4x4 or mobile_dot4_4x4."""
        arithmetic = {HALF_ROWS: "half_", SUMMED_WORDS: "dot4_"}.get(self.format, "")
        return f"mobile_{arithmetic}{ROWS}x{LANES}"

    @property
    def per_unit(self) -> int:
        """The elements of an operand that one register holds."""
        return 4 // self.format.input_bytes

    def step(self, length: int) -> int:
        """The elements that one iteration takes of rows of some length, which is padded to that.

        A long step makes the loop's own instructions count for little.
        """
        if self.format != FLOATS:
            return 4 * self.per_unit
        if length % 16 and length % 24 == 0 and length <= _CHUNK:
            return 24
        return 8 if length % 16 == 8 or length < 8 else 16

    def padded(self, length: int) -> int:
        """A row's length in whole steps."""
        return round_up(length, self.step(length))

    def reads_in_place(self, p: ConvProblem) -> bool:
        """Whether a group's channels are whole, aligned steps of the input."""
        return p.channels_last and self.padded(p.group_in_channels) == p.group_in_channels

    def width(self, p: ConvProblem) -> int:
        """The filters of a panel, which up to four neighbouring work-items share."""
        vectors = ceil_div(p.group_out_channels, LANES)
        return LANES * min(_WARP_TILES, 1 << (vectors - 1).bit_length())

    def panels(self, p: ConvProblem, lowered: bool) -> Panels:
        """The panels for windows that are `lowered` to a matrix, or else read tap by tap."""
        multiple = 1 if lowered else self.per_unit
        depth = round_up(p.group_in_channels, multiple) * p.taps
        depth = (self.padded(depth) if lowered else depth) + 4 * (self.format == SUMMED_WORDS)
        return Panels.of(p, self.width(p), depth, self.format, channel_multiple=multiple)

    def program(
        self, planner: Planner, path: str, depth: int, by_taps: bool = False, **more: int
    ) -> Program:
        """The program for sums of `depth` products. Most layers share it with others."""
        p = planner.problem
        gathered = by_taps and not self.reads_in_place(p)
        defines: dict[str, int | str] = {
            "CPU": 0,
            "VEC": LANES,
            "SLOTS": self.width(p) // LANES,
            "STEP": self.per_unit if gathered else self.step(8 if by_taps else depth),
            "GATHERED": int(gathered),
            "DEEP": int(self.format == FLOATS and depth > _CHUNK),
            **self.format.defines,
            **more,
        }
        if self.format == SUMMED_WORDS:
            defines["DOT_EXTENSION"] = self.extension or "PLAIN"
            defines["ROW_SUMS"] = int(signed_offsets(p).any())
        elif not planner.facts.is_mobile:
            defines["GROUP_SIZE"] = min(_FIXED_GROUP_SIZE, planner.facts.max_group_size)
        # Halves have registers to spare for the counts only in a 1x1 layer with no residual.
        crowded = self.format == HALF_ROWS and (p.residual or p.taps > 1)
        if _takes_any_channels(p) and not crowded:
            return planner.program_for_any_channels(path, defines, LANES)
        return planner.program(path, defines)

    def launch(
        self, planner: Planner, program: Program, tiles: int, slices: int, /, **arguments: Argument
    ) -> Launch:
        """The launch that multiplies `tiles` tiles of rows in each slice by all its filters."""
        items = self.items(planner.problem, tiles, slices)
        if size := int(program.defines.get("GROUP_SIZE", 0)):
            groups = ceil_div(items, size)
            return planner.launch_groups(program, "multiply", groups, size, **arguments)
        return planner.launch_per_item(program, "multiply", items, **arguments)

    def work(
        self, p: ConvProblem, facts: DeviceFacts, tiles: int, slices: int, depth: int
    ) -> Costs:
        """The work of such a launch, at the prices of the portable kernel that is most like it."""
        items = costs.per_compute_unit(self.items(p, tiles, slices), facts)
        units = ceil_div(depth, self.per_unit)
        return costs.kernel_work(
            "direct_gpu",
            fma=items * units * ROWS,
            load_lines=items * units * 2,
            store=items * ROWS,
            latency=units / LANES,
        )

    def items(self, p: ConvProblem, tiles: int, slices: int) -> int:
        """The work-items of such a launch."""
        across = round_up(p.group_out_channels, self.width(p)) // LANES
        return slices * round_up(tiles, _WARP_TILES) * across


def _takes_any_channels(p: ConvProblem) -> bool:
    whole = p.in_channels % LANES == p.out_channels % LANES == 0
    plain = p.groups == 1 and not isinstance(p, Stacked)
    return whole and plain and max(p.filter_size, p.out_channels) <= _LONG_DEPTH


def takes_mobile_tile(p: ConvProblem, facts: DeviceFacts) -> bool:
    """Whether a device multiplies with this tile. Larger ones spill their sums of 8-bit offsets."""
    words = p.data_type.is_quantized and bool(facts.dot_extension)
    return facts.is_mobile or (words and facts.has_few_registers)


def mobile_tile(p: ConvProblem, facts: DeviceFacts, may_use_halves: bool = True) -> MobileTile:
    """The tile with the quickest arithmetic that the problem allows and the device has."""
    if p.data_type.is_quantized:
        return MobileTile(SUMMED_WORDS, facts.dot_extension)
    allowed = p.data_type is DataType.F16 and p.enable_fast_math and p.filter_size <= _LONG_DEPTH
    return MobileTile(HALF_ROWS if allowed and may_use_halves and facts.halves else FLOATS)


def tile_by_taps(p: ConvProblem, facts: DeviceFacts) -> MobileTile:
    """The same for reading the input tap by tap. Halves are not worth gathering."""
    return mobile_tile(p, facts, MobileTile(HALF_ROWS).reads_in_place(p))


def rounds_of_rows(rows: int, row_bytes: int, budget: int) -> Rounds:
    """The rounds for a matrix in workspace, each of whole tiles."""
    return Rounds.within(budget, rows, row_bytes, ROWS)


@dataclass(frozen=True)
class MobileMultiply(PanelVariant):
    """The base of the variants that multiply windows by the plain weights with a `MobileTile`."""

    tile: MobileTile

    features = EVERY_FEATURE
    kind = "gpu"

    @property
    def name(self) -> str:
        """The variant's name, such as indirect_mobile_4x4."""
        return f"{self.method.lower()}_{self.tile.name}"

    @property
    def family(self) -> object:
        """Each arithmetic counts as a kernel of its own."""
        return type(self), self.tile.format

    @property
    def packer(self) -> str:
        """The price of packing, which is that of plain panels in every format."""
        return "panels"

    @property
    def is_portable(self) -> bool:
        """Whether it needs no extension."""
        return not self.tile.extension and self.tile.format != HALF_ROWS

    def panels(self, p: ConvProblem) -> Panels:
        """The panels for windows that are read tap by tap."""
        return self.tile.panels(p, lowered=False)

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """A bound on loop iterations. Halves may have to be added again, one by one."""
        return 2 * (p.filter_size + 2 * p.taps)

    def planner(self, p: ConvProblem, facts: DeviceFacts) -> Planner:
        """A planner that already has the launch which packs the weights."""
        return self.panels(p).planner(p, facts)

    def program(self, planner: Planner, path: str, by_taps: bool = True, **defines: int) -> Program:
        """The multiply's program. For 8-bit data, this also plans the sums of the filters."""
        p = planner.problem
        program = self.tile.program(planner, path, p.filter_size, by_taps, **defines)
        if self.tile.format == SUMMED_WORDS:
            filters = p.groups * round_up(p.group_out_channels, self.tile.width(p))
            planner.prepare.append(planner.launch_per_item(program, "sum_filters", filters))
        return program

    def padding(self, planner: Planner) -> View | None:
        """The pixel that is read in place of padding."""
        p = planner.problem
        offset = offsets_of(p.src_quantization)[0]
        return planner.constant("padding", np.full(p.group_in_channels, offset, p.data_type.dtype))

    def work_by_taps(self, p: ConvProblem, facts: DeviceFacts, tiles: int) -> Costs:
        """The work of reading the input tap by tap, and multiplying."""
        tile = self.tile
        work = tile.work(p, facts, tiles, p.groups, self.panels(p).channels * p.taps)
        rows = ROWS * tiles * p.out_channels / LANES / facts.compute_units
        gathered = 0 if tile.reads_in_place(p) else rows * p.filter_size
        work += costs.kernel_work("direct_gpu", checked=rows * p.taps + gathered)
        return work + costs.memory_traffic("direct_gpu", p, facts)
