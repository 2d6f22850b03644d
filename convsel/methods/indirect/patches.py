"""INDIRECT on tensor cores for few input channels, as in a network's first layer."""

from collections import Counter
from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.multiply.panels import SPLIT, PanelFormat, Panels, PanelVariant
from convsel.methods.multiply.tensor_cores import format_defines, input_format
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div, round_up
from convsel.plan.variant import Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, Feature
from convsel.problem.problem import ConvProblem

_THREADS, _WORD_BYTES, _STEP_BYTES = 128, 4, 32
# The rows and columns of outputs, and how many of them a warp takes at a time.
_TILES = ((16, 16, 32), (8, 32, 32), (8, 8, 16))
_WIDTHS = (32, 64, 96)
_MOST_WORDS = 8
"""The most words in a pixel. With more, async copies are quicker than picking out words."""
_MOST_STEPS, _MOST_SPLIT_STEPS = 64, 32
"""The steps are unrolled, and their sums are never flushed: see nvidia/warp_tiles.h."""
_MOST_PATCH_BYTES = 48 * 1024 - 1024
_FEWEST_FILTERS = 8
"""With fewer, most of the narrowest panel is idle, and DIRECT is the faster."""
_MOST_UNROLLED = 1024
"""The most steps times a warp's pixels. Beyond this, a smaller tile is twice as fast."""
_HIDING_PRODUCTS = 4
"""The steps of an output that are done while a byte comes from main memory."""


@dataclass(frozen=True)
class PatchMultiply(PanelVariant):
    """Runs cl_kernels/nvidia/patches.cl on `rows` by `columns` pixels of `width` filters."""

    rows: int
    columns: int
    warp_pixels: int
    width: int
    format: PanelFormat

    features = frozenset([Feature.BORDERS])
    method = ConvolutionMethod.INDIRECT
    kind = "gpu"
    is_portable = False

    @property
    def name(self) -> str:
        """The variant's name, such as indirect_patches_nvidia_f16_8x8x32."""
        return f"indirect_patches_nvidia_{self.format.name}_{self.rows}x{self.columns}x{self.width}"

    def patch(self, p: ConvProblem) -> int:
        """The pixels of input under a tile."""
        height = (self.rows - 1) * p.stride_h + p.span_h
        return height * ((self.columns - 1) * p.stride_w + p.span_w)

    def panels(self, p: ConvProblem) -> Panels:
        """Panels whose channels are padded to whole words, and whose depth to whole steps."""
        size = p.data_type.size
        return Panels.of(
            p, self.width, _STEP_BYTES // size, self.format, channel_multiple=_WORD_BYTES // size
        )

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the copies of the patches, the steps of every warp, and the stores."""
        unit_blocks, pixels = (
            costs.per_compute_unit(self._blocks(p), facts),
            self.rows * self.columns,
        )
        steps, size, split = _steps(p), p.data_type.size, self.format == SPLIT
        copied, sums = self.patch(p) * p.group_in_channels, unit_blocks * pixels * self.width
        outputs = p.out_pixels * p.out_channels / facts.compute_units
        ragged = p.channels_last and p.group_out_channels % (4 if size == 4 else 8) > 0
        waves = ceil_div(unit_blocks, 8 if self.warp_pixels * self.width <= 1024 else 4)
        weighted = sums * steps * self.format.weight_bytes / size
        work = costs.kernel_work(
            "patches_nvidia",
            copied=unit_blocks * copied,
            spread=unit_blocks
            * copied
            * p.channels_last
            * min(p.in_channels * size, costs.LINE_BYTES),
            picked=unit_blocks * steps * pixels,
            conflicts=unit_blocks * steps * pixels * _bank_conflicts(p),
            panel=weighted / self.warp_pixels,
            product=sums * steps,
            split_product=sums * steps * split,
            requantized=sums * p.data_type.is_quantized,
            block=unit_blocks,
            wave=waves,
            copy_latency=waves * copied,
            latency=waves * steps * pixels * self.width,
            split_latency=waves * steps * pixels * self.width * split,
            scattered=outputs * (not p.channels_last),
            scattered_rows=outputs * (not p.channels_last) * (self.columns * size < 64),
            ragged_store=outputs * ragged,
            exposed=costs.exposed_bytes(p, facts, weighted / _HIDING_PRODUCTS),
            **{f"sum_{self.rows}x{self.columns}": sums},
        )
        return Demand(work + costs.memory_traffic("patches_nvidia", p, facts), self.panels(p).size)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch."""
        panels = self.panels(p)
        planner = panels.planner(p, facts)
        defines = format_defines(self.format) | {
            "CPU": 0,
            "PARTS": 1,
            "TILE_H": self.rows,
            "TILE_W": self.columns,
            "BN": self.width,
            "WARP_M": self.warp_pixels,
            "WARP_N": self.width,
            "PACK_CHANNELS": panels.channels,
            "PACK_DEPTH": panels.depth,
        }
        program = planner.program("nvidia/patches.cl", defines)
        planner.run.append(planner.launch_groups(program, "multiply", self._blocks(p), _THREADS))
        return planner.plan()

    def _blocks(self, p: ConvProblem) -> int:
        places = ceil_div(p.out_height, self.rows) * ceil_div(p.out_width, self.columns)
        return p.batch * places * p.groups * ceil_div(p.group_out_channels, self.width)


def _pixel_bytes(p: ConvProblem) -> int:
    return round_up(p.group_in_channels * p.data_type.size, _WORD_BYTES)


def _steps(p: ConvProblem) -> int:
    return ceil_div(_pixel_bytes(p) * p.taps, _STEP_BYTES)


def _bank_conflicts(p: ConvProblem) -> int:
    """The bank conflicts of a load in which each of eight windows gives four words."""
    apart = p.stride_w * _pixel_bytes(p) // _WORD_BYTES
    words = {window * apart + word for window in range(8) for word in range(4)}
    return max(Counter(word % costs.WARP for word in words).values()) - 1


def patch_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """The variants whose patch fits shared memory, at the widest width that wastes least."""
    format, size, filters = input_format(p), _pixel_bytes(p), p.group_out_channels
    if not facts.tensor_cores or size > _MOST_WORDS * _WORD_BYTES or filters < _FEWEST_FILTERS:
        return []
    if _steps(p) > (_MOST_SPLIT_STEPS if format == SPLIT else _MOST_STEPS):
        return []
    # 8-bit sums take twice the registers, for their offsets.
    widths = _WIDTHS[: 2 if p.data_type.is_quantized else 3]
    width = min(widths, key=lambda each: (round_up(filters, each), -each))
    variants = (PatchMultiply(*tile, width, format) for tile in _TILES)
    return [
        each
        for each in variants
        if each.patch(p) * size <= _MOST_PATCH_BYTES
        and _steps(p) * each.warp_pixels <= _MOST_UNROLLED
    ]
