"""GEMM on a CPU's dot-product instructions, for 8-bit and BF16."""

import math
from dataclasses import dataclass

import numpy as np

from convsel.methods.common import costs
from convsel.methods.common.work_stealing import Pieces
from convsel.methods.multiply.cpu import (
    BLOCK_COLUMNS,
    BLOCK_ROWS,
    CHUNK_DEPTH,
    RegisterTile,
    Split,
    blocked_pieces,
    split_work,
)
from convsel.methods.multiply.cpu_packing import Indices
from convsel.methods.multiply.dot_panels import (
    DotVariant,
    WordPanels,
    crossed_tiles,
    dot_tiles,
    dots_for,
    fast_bfloat_dot,
    kept_offsets,
    price_name,
)
from convsel.methods.multiply.windows import is_pointwise
from convsel.plan.plan import Plan
from convsel.plan.sizes import CPU_LINE_BYTES, ceil_div, even_piece, round_up
from convsel.plan.variant import Demand, Distribution, Variant
from convsel.problem.device_facts import DeviceFacts, Dot
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import is_rectified

_SHARED_LINE_STEPS = 200
"""The cost of an output row whose cache lines two cores write to, in loads of a word."""
_FEW_CHANNELS = 16
"""With fewer channels, a kernel row is copied as one run, which makes the edges slower."""


@dataclass(frozen=True)
class DotGemm(DotVariant):
    """Runs cl_kernels/dots/multiply.cl."""

    dot: Dot
    tile: RegisterTile

    method = ConvolutionMethod.GEMM

    @property
    def name(self) -> str:
        """The variant's name, such as gemm_dot4_cpu_12x16."""
        return f"gemm_{self.product_name}_cpu_{self.tile}"

    def panels(self, p: ConvProblem) -> WordPanels:
        """Panels of as many filters as the tile has columns."""
        taps = _run_taps(p)
        words = p.taps // taps * self._run_words(p)
        return WordPanels(p.group_out_channels, self.tile.width, words, f"runs_{taps}")

    def places(self, p: ConvProblem) -> Indices:
        """Where each weight is packed. Each run of taps starts a new word."""
        run, element = np.divmod(np.arange(p.filter_size), _run_taps(p) * p.group_in_channels)
        return np.asarray(run * self._run_words(p) * self.dot.per_word + element)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the steps of the multiply, the copies of the input, and the stores."""
        tile, panels = self.tile, self.panels(p)
        split = self._split(p, facts, p.out_pixels)
        tiles, block_panels = split.groups * split.tiles * split.panels, self._block_panels(p)
        steps, sums = tiles * panels.words, tiles * tile.rows * tile.vectors
        passes = split.groups * split.tiles * tile.rows * ceil_div(split.panels, block_panels)
        panel_bytes = 4 * panels.words * panels.width
        refetched = costs.core_misses(min(split.panels, block_panels) * panel_bytes)
        blocks = split.groups * ceil_div(split.tiles * tile.rows, BLOCK_ROWS)
        work = costs.kernel_work(
            "gemm_dot_cpu",
            **self._products(steps * tile.rows * tile.vectors, facts),
            step=steps / (1 + self.crossed),
            broadcast=steps * tile.rows,
            tile=tiles,
            flush=sums * (ceil_div(panels.words, self._chunk(p)) - 1),
            store=sums,
            transpose=sums * (not p.channels_last),
            ragged_store=sums * bool(p.group_out_channels % tile.lanes) / split.panels,
            weights=blocks * split.panels * panel_bytes * refetched,
            **self._staging(p, passes, panels.words),
        )
        return Demand(
            work + costs.memory_traffic("multiply_cpu", p, facts, panels.size(p)), panels.size(p)
        )

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch with a work-item for each core."""
        planner, tile = self.planner(p, facts), self.tile
        defines = {
            "CPU": 1,
            "KC": self._chunk(p),
            "BLOCK_TILES": BLOCK_ROWS // tile.rows,
            "BLOCK_PANELS": self._block_panels(p),
            "RUN_TAPS": _run_taps(p),
            "ROW_SUMS": int(kept_offsets(p, self.dot).any()),
        }
        program = planner.program("dots/multiply.cl", tile.defines | self.dot_defines | defines)
        split = self._split(p, facts, p.out_pixels)
        pieces = self._pieces(p, split)
        planner.run.append(planner.launch_work_stealing(program, "multiply", split.grid, pieces))
        return planner.plan()

    def distribution(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> Distribution | None:
        """Divide the multiply as `plan` would."""
        split = self._split(p, facts, math.prod(outputs))
        return Distribution(split.grid, self._pieces(p, split).arguments)

    def _products(self, count: float, facts: DeviceFacts) -> dict[str, float]:
        """The instructions for so many vectors of words."""
        return {_price_name(self.dot, facts): count}

    def _pieces(self, p: ConvProblem, split: Split) -> Pieces:
        words = self.panels(p).words
        panel_bytes = 4 * words * self.tile.width
        return blocked_pieces(p, self.tile, split, panel_bytes, words > self._chunk(p))

    def _split(self, p: ConvProblem, facts: DeviceFacts, pixels: int) -> Split:
        """Divide the work among cores, allowing for cache lines that two of them write to."""
        aligned = math.gcd(p.out_channels, self.tile.width) * p.dst_type.size % CPU_LINE_BYTES == 0
        shared = _SHARED_LINE_STEPS / self.panels(p).words * (p.channels_last and not aligned)
        return split_work(pixels, p, self.tile, facts.compute_units, 1 + shared)

    def _run_words(self, p: ConvProblem) -> int:
        return ceil_div(_run_taps(p) * p.group_in_channels, self.dot.per_word)

    def _chunk(self, p: ConvProblem) -> int:
        """The words of depth that are multiplied at a time: whole runs, if one fits."""
        if (words := self._run_words(p)) > CHUNK_DEPTH:
            return even_piece(words, CHUNK_DEPTH, self.tile.lanes)
        return words * even_piece(p.taps // _run_taps(p), CHUNK_DEPTH // words)

    def _block_panels(self, p: ConvProblem) -> int:
        width = self.tile.width
        return min(BLOCK_COLUMNS // width, ceil_div(p.group_out_channels, width))

    def _staging(self, p: ConvProblem, passes: int, words: int) -> dict[str, float]:
        lanes, taps = self.tile.lanes, _run_taps(p)
        if p.channels_last:
            runs, edges = passes * p.taps / taps, (p.pad_left + p.pad_right) / p.stride_w
            return {
                "run": runs,
                "run_vector": runs * ceil_div(self._run_words(p), lanes),
                "gathered": passes
                * p.filter_size
                * min(1, max(edges, 0) / p.out_width)
                * (taps > 1),
            }
        width = math.prod(p.out_sizes) if is_pointwise(p) else p.out_width
        lines = passes * words * ceil_div(width, lanes) / width
        return {
            "line_vector": lines * self.dot.per_word * min(p.stride_w, lanes),
            "tap": lines / self._run_words(p),
            "gathered": lines * self.dot.per_word * (p.stride_w > 2),
        }


@dataclass(frozen=True)
class CrossedGemm(DotGemm):
    """Halves the multiplies by Winograd's inner-product trick; see cl_kernels/dots/crossed.h."""

    crossed = True

    def _chunk(self, p: ConvProblem) -> int:
        """Round the chunk up, so that it splits no pair of words."""
        return round_up(super()._chunk(p), 2)


def _price_name(dot: Dot, facts: DeviceFacts) -> str:
    return price_name(dot) + "_amd" * (dot == fast_bfloat_dot(facts))


@dataclass(frozen=True)
class CappedGemm(DotGemm):
    """Multiplies bytes on AVX2, without saturating; see cl_kernels/dots/capped.h."""

    @property
    def product_name(self) -> str:
        """The name of its way to multiply."""
        return "dot4c"

    @property
    def dot_defines(self) -> dict[str, int | str]:
        """The defines that select that way to multiply."""
        return super().dot_defines | {"CAPPED": 1}

    def _products(self, count: float, facts: DeviceFacts) -> dict[str, float]:
        return {"dot2": 1.5 * count}  # three instructions for pmaddwd's two


def _run_taps(p: ConvProblem) -> int:
    """RUN_TAPS of cl_kernels/dots/staging.h."""
    together = p.channels_last and p.groups == p.dilation_w == 1
    return p.kernel_w if together and p.in_channels < _FEW_CHANNELS else 1


def dot_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """A variant for each tile, with the device's widest instruction for the problem's type."""
    plain = (
        DotGemm(dot, tile) for dot in dots_for(p, facts)[:1] for tile in dot_tiles(p, facts, dot)
    )
    narrow = crossed_tiles(p, facts)
    capped = (
        CappedGemm(Dot("BYTES", dot.spelling), tile)
        for dot, tile in narrow
        if p.channels_last and is_rectified(p) and dot.spelling != "PLAIN"
    )
    return [*plain, *(CrossedGemm(*each) for each in narrow), *capped]
