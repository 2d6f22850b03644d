"""DIRECT's two kernels for mobile GPUs."""

import math
from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.multiply.mobile_tile import LANES, ROWS, MobileMultiply, tile_by_taps
from convsel.methods.multiply.panels import WORDS, Panels, PanelVariant, signed_offsets
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import EVERY_FEATURE, Demand, Distribution, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

_OPERAND_REGISTERS = 44
"""What is left of 64 registers for sums and columns, beside addresses and one tap's weights."""


def _tiles(outputs: tuple[int, ...], columns: int) -> int:
    """The tiles of `columns` neighbouring pixels that cover the outputs."""
    return math.prod(outputs[:-1]) * ceil_div(outputs[-1], columns)


@dataclass(frozen=True)
class MobileDirect(MobileMultiply):
    """Runs cl_kernels/mobile/direct.cl."""

    method = ConvolutionMethod.DIRECT

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the multiply. It needs no workspace."""
        return Demand(self.work_by_taps(p, facts, _tiles(p.out_extent, ROWS)), self.panels(p).size)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch."""
        planner = self.planner(p, facts)
        program = self.program(planner, "mobile/direct.cl")
        padding = self.padding(planner)
        planner.run.append(
            self.tile.launch(
                planner, program, _tiles(p.out_extent, ROWS), p.groups, padding=padding
            )
        )
        return planner.plan()

    def distribution(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> Distribution | None:
        """Count the work-items."""
        return Distribution((), {}, items=self.tile.items(p, _tiles(outputs, ROWS), p.groups))


@dataclass(frozen=True)
class MobileSliding(PanelVariant):
    """Runs cl_kernels/mobile/sliding.cl, on `columns` pixels by `lanes` channels."""

    columns: int
    lanes: int
    depthwise: bool
    extension: str = ""
    """For 8-bit depthwise layers, whose dot product it uses, if any."""

    features = EVERY_FEATURE
    method = ConvolutionMethod.DIRECT
    kind = "gpu"
    packer = "panels"

    @property
    def name(self) -> str:
        """The variant's name, such as direct_depthwise_mobile_4x4 or direct_sliding_mobile_4x4."""
        kernel, dot = "depthwise" if self.depthwise else "sliding", "dot4_" * bool(self.extension)
        return f"direct_{kernel}_mobile_{dot}{self.columns}x{self.lanes}"

    @property
    def is_portable(self) -> bool:
        """Whether it needs no extension."""
        return not self.extension

    def panels(self, p: ConvProblem) -> Panels:
        """Panels as wide as the tile. For dot products, each weight has a word to itself."""
        if self.extension:
            return Panels.of(p, self.lanes, 1, WORDS, across_groups=True, channel_multiple=4)
        return Panels.of(p, self.lanes, across_groups=self.depthwise)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the loads and the multiply-adds of every tile."""
        items, span = costs.per_compute_unit(self._items(p, p.out_extent), facts), self._span(p)
        loads = self._loaded_columns(p, span) * p.filter_size / span
        work = costs.kernel_work(
            "direct_gpu",
            fma=items * p.filter_size * self.columns * self.lanes / LANES,
            load_lines=items * (loads + p.filter_size),
            tap=items * p.taps / span,
            store=items * self.columns,
            latency=p.filter_size / span,
        )
        return Demand(work + costs.memory_traffic("direct_gpu", p, facts), self.panels(p).size)

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """A bound on loop iterations. Neighbours may take the loops with and without checks."""
        return 2 * (p.group_in_channels + 2) * p.taps / self._span(p)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch."""
        planner = self.panels(p).planner(p, facts)
        defines: dict[str, int | str] = {
            "CPU": 0,
            "VEC": self.lanes,
            "TILE_W": self.columns,
            "SPAN": self._span(p),
            "DEPTHWISE": int(self.depthwise),
        }
        if self.extension:
            defines["DOT_EXTENSION"] = self.extension
        program = planner.program_for_any_clamp("mobile/sliding.cl", defines)
        planner.run.append(
            planner.launch_per_item(program, "convolve", self._items(p, p.out_extent))
        )
        return planner.plan()

    def distribution(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> Distribution | None:
        """Each tile has a work-item."""
        return Distribution((), {}, items=self._items(p, outputs))

    def _items(self, p: ConvProblem, outputs: tuple[int, ...]) -> int:
        slices, filters = (1, p.groups) if self.depthwise else (p.groups, p.group_out_channels)
        return _tiles(outputs, self.columns) * slices * ceil_div(filters, self.lanes)

    def _loaded_columns(self, p: ConvProblem, span: int) -> int:
        if span == 1:
            return self.columns
        return (self.columns - 1) * p.stride_w + (span - 1) * p.dilation_w + 1

    def _span(self, p: ConvProblem) -> int:
        """The taps that share their columns: a whole row of the kernel, if that fits."""
        sums = self.columns * self.lanes * (2 if p.filter_size > 256 else 1)
        each = self.lanes if self.depthwise and not self.extension else 1
        held = sums + each * self._loaded_columns(p, p.kernel_w)
        return p.kernel_w if held * p.real_bytes <= _OPERAND_REGISTERS * 4 else 1


def mobile_direct_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """The depthwise kernel, else the multiply where it has whole vectors, else the sliding one."""
    if p.group_in_channels == p.group_out_channels == 1:
        if not (p.channels_last and p.groups % LANES == 0):
            return [MobileSliding(columns, 1, True) for columns in (4, 8)]
        symmetric = p.data_type.is_quantized and not signed_offsets(p).any()
        extension = facts.dot_extension if symmetric else ""
        # Apple's compiler leaves 52 registers to a kernel that takes work-groups of any size.
        widths = (2, 4) if facts.is_mobile else (1 if p.stride_w > 1 else 2,)
        return [MobileSliding(columns, LANES, True, extension) for columns in widths]
    tile = tile_by_taps(p, facts)
    if p.data_type.is_quantized or tile.reads_in_place(p):
        return [MobileDirect(tile)]
    return [MobileSliding(ROWS, LANES, False)]
