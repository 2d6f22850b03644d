"""DIRECT's 8-bit depthwise kernel on a CPU's dot-product instructions."""

import math
from dataclasses import dataclass

import numpy as np

from convsel.methods.common import costs
from convsel.methods.direct.depthwise import DirectDepthwise, depthwise_variants
from convsel.methods.multiply.cpu_packing import Indices
from convsel.methods.multiply.dot_panels import (
    NAMES,
    DotVariant,
    WordPanels,
    dots_for,
    kept_offsets,
    price_name,
)
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div, even_piece, round_up
from convsel.plan.variant import Demand, Distribution, Variant
from convsel.problem.device_facts import DeviceFacts, Dot
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import offsets_of

_TILE_CHANNELS = 256
"""More channels locate a patch less often; fewer leave more tiles for the cores to share."""
_MAX_PATCH = 2048
"""The pixels under a tile, for each of which the kernel keeps a pointer."""


@dataclass(frozen=True)
class DotDepthwise(DotVariant):
    """Runs cl_kernels/dots/depthwise.cl, on the tile of a plain variant."""

    dot: Dot
    plain: DirectDepthwise

    method = ConvolutionMethod.DIRECT

    @property
    def name(self) -> str:
        """The variant's name, such as direct_depthwise_dot4_cpu_2x7."""
        return f"direct_depthwise_{NAMES[self.dot.kind]}_cpu_{self.plain.rows}x{self.plain.columns}"

    def panels(self, p: ConvProblem) -> WordPanels:
        """Panels of one vector of channels each, or one panel if the last vector overlaps."""
        words = p.taps // p.kernel_w * ceil_div(p.kernel_w, self.dot.per_word)
        lanes = self.plain.lanes
        width = round_up(p.groups, lanes) if p.groups % lanes else lanes
        return WordPanels(p.groups, width, words, "backwards")

    def places(self, p: ConvProblem) -> Indices:
        """Where each tap is packed. A kernel row starts a word, and a word's taps are reversed."""
        per_word, (row, column) = self.dot.per_word, np.divmod(np.arange(p.taps), p.kernel_w)
        first = column // per_word * per_word
        last = np.minimum(first + per_word, p.kernel_w) - 1
        return np.asarray(row * ceil_div(p.kernel_w, per_word) * per_word + first + last - column)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the loads and the multiply-adds of every tile."""
        plain, panels, (height, width) = self.plain, self.panels(p), self.plain.patch(p)
        tiles = costs.per_compute_unit(self._tiles(p), facts)
        loads, sums = tiles * p.kernel_d * height * width, tiles * plain.rows * plain.columns
        work = costs.kernel_work(
            "direct_depthwise_dot_cpu",
            **{price_name(self.dot): sums * panels.words},
            load=loads,
            checked=loads * plain.lanes / self._tile_channels(p),
            store=sums,
            tile=tiles,
        )
        return Demand(work + costs.memory_traffic("direct_depthwise_cpu", p, facts), panels.size(p))

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch."""
        planner = self.planner(p, facts)
        sizes = {"PANEL_WIDTH": self.panels(p).width, "TILE_CHANNELS": self._tile_channels(p)}
        program = planner.program(
            "dots/depthwise.cl", self.plain.defines | self.dot.defines | sizes
        )
        offset = np.full(p.groups, offsets_of(p.src_quantization)[0], p.data_type.dtype)
        padding = planner.constant("padding", offset)
        tiles = self.plain.tile_count(p) * ceil_div(p.groups, self._tile_channels(p))
        planner.run.append(planner.launch_tiles(program, "convolve", tiles, padding=padding))
        return planner.plan()

    def distribution(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> Distribution | None:
        """As for the plain variant."""
        return self.plain.distribution(p, facts, budget, outputs)

    def _tile_channels(self, p: ConvProblem) -> int:
        return even_piece(p.groups, _TILE_CHANNELS, self.plain.lanes)

    def _tiles(self, p: ConvProblem) -> int:
        return self.plain.tile_count(p) * ceil_div(p.groups, self.plain.lanes)


def dot_depthwise_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """The plain kernel's tiles, with the widest instruction whose weights need no offset."""
    if not (p.data_type.is_quantized and p.dilation_w == 1 and p.groups >= facts.vector_width):
        return []
    dots = [dot for dot in dots_for(p, facts) if not kept_offsets(p, dot).any()]
    tiles = [each for each in depthwise_variants(p, facts) if isinstance(each, DirectDepthwise)]
    tiles = [each for each in tiles if p.kernel_d * math.prod(each.patch(p)) <= _MAX_PATCH]
    return [DotDepthwise(dot, plain) for dot in dots[:1] for plain in tiles]
