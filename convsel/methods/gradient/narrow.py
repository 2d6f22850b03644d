"""GEMM's weight gradient for groups of few channels; see cl_kernels/gradient/narrow.cl."""

from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.gradient.parts import GradientVariant, Reduction, SplitK, operand_bytes
from convsel.methods.gradient.tensor_cores import LONGEST_PIXELS
from convsel.methods.multiply import boxes
from convsel.methods.multiply.panels import BFLOATS, HALVES, PanelFormat
from convsel.methods.multiply.tensor_cores import format_defines, input_format
from convsel.plan.plan import Defines
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import Costs, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, Feature
from convsel.problem.problem import ConvProblem

_ROWS = (4, 7, 8)
_SQUARE, _DIAGONAL = 32, 64
"""The filters of a work-group, within one large group and across small ones."""
_MOST_PLANE_TAPS = 25
"""A lane has eight sums for each."""
_OVERHEAD_ROWS = 24
"""The fixed cost of a task, as the rows of tiles that are summed in the same time."""


@dataclass(frozen=True)
class NarrowGradient(GradientVariant):
    """Sums over tiles of `rows` by 16 outputs."""

    format: PanelFormat
    rows: int

    features = frozenset({Feature.VOLUMES})
    method = ConvolutionMethod.GEMM
    kind = "gpu"
    is_portable = False

    @property
    def name(self) -> str:
        """The variant's name, such as gemm_gradient_narrow_f16_8x16."""
        return f"gemm_gradient_narrow_{self.format.name}_{self.rows}x{boxes.TILE_WIDTH}"

    def threads(self, p: ConvProblem, facts: DeviceFacts) -> int:
        """Four warps."""
        return boxes.THREADS

    def resident(self, p: ConvProblem, facts: DeviceFacts) -> int:
        """The work-groups that a compute unit holds at once."""
        stages = 2 * boxes.box_bytes(self._pixels(p), _side(p) * p.data_type.size)
        return boxes.resident(stages, 8 * p.kernel_h * p.kernel_w, facts)

    def reduction(self, p: ConvProblem, facts: DeviceFacts) -> Reduction:
        """The sums to compute, whose terms are tiles."""
        blocks = (
            ceil_div(p.out_channels, _side(p)) * ceil_div(p.group_in_channels, _SQUARE) * p.kernel_d
        )
        tiles, slots = boxes.tile_count(p.out_extent, self.rows), facts.compute_units
        longest = LONGEST_PIXELS // (self.rows * boxes.TILE_WIDTH)
        slots *= self.resident(p, facts)
        return Reduction(blocks, tiles, slots, _OVERHEAD_ROWS / self.rows, longest, strict=True)

    def work(self, p: ConvProblem, facts: DeviceFacts, split: SplitK) -> Costs:
        """Count the work, taking every task to be as large as the fullest."""
        tasks, taps = costs.per_compute_unit(split.tasks, facts), p.kernel_h * p.kernel_w
        waves, size = ceil_div(tasks, self.resident(p, facts)), operand_bytes(p)
        return costs.kernel_work(
            "gradient_narrow",
            product=tasks * split.span * self.rows * taps,
            copied=tasks * split.span * self._pixels(p) * _side(p),
            latency=waves * split.span,
            sum=tasks * taps,
            wave=waves,
            memory=size / facts.compute_units * costs.shared_misses(size),
        )

    def source(self, p: ConvProblem, facts: DeviceFacts) -> tuple[str, Defines]:
        """The source file, and the defines of the tile and of nvidia/ptx.h."""
        own = {"VEC": self.lanes(facts), "TILE_H": self.rows, "PACK_DEPTH": 0}
        return "gradient/narrow.cl", {**format_defines(self.format), **own}

    def _pixels(self, p: ConvProblem) -> int:
        return self.rows * boxes.TILE_WIDTH + boxes.patch_pixels(p, self.rows)


def _side(p: ConvProblem) -> int:
    return _DIAGONAL if p.group_in_channels < _SQUARE else _SQUARE


def narrow_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """The variants that fit, if the groups fill whole blocks."""
    format, channels, filters = input_format(p), p.group_in_channels, p.group_out_channels
    if not (facts.tensor_cores and p.channels_last and format in (HALVES, BFLOATS)):
        return []
    if len(p.axes) < 2 or not 1 < p.kernel_h * p.kernel_w <= _MOST_PLANE_TAPS:
        return []
    is_diagonal = channels == filters and channels in (1, 2, 4, 8, 16) and not p.in_channels % 8
    # More filters than that fill the tiles of `wgmma`, which are then faster.
    is_square = filters == _SQUARE and not channels % _SQUARE
    if not (is_diagonal or is_square):
        return []
    variants = (NarrowGradient(format, rows) for rows in _ROWS)
    return [each for each in variants if each.resident(p, facts)]
