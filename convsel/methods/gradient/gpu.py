"""GEMM's weight gradient on any GPU."""

from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.gradient.parts import GradientVariant, Reduction, SplitK, operand_bytes
from convsel.methods.multiply.group_tile import GroupTile
from convsel.plan.plan import Defines
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import Costs
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

# Filters by places in a filter. Large tiles reuse more of what they load; small ones waste less.
_TILES = (
    GroupTile(128, 128, 16, 8, 8),
    GroupTile(64, 128, 16, 8, 8),
    GroupTile(64, 64, 16, 4, 8),
    GroupTile(32, 32, 16, 4, 4),
)
_LEAST_TILE = GroupTile(16, 16, 8, 4, 4)
_REGISTERS, _MOST_RESIDENT = 64 * 1024, 12
_LONGEST_PIXELS = 16384
"""The most pixels in a task. Even llvmpipe allows a work-item this many loop iterations."""
_OVERHEAD_PIXELS = 64


@dataclass(frozen=True)
class TiledGradient(GradientVariant):
    """Runs cl_kernels/gradient/gpu.cl."""

    tile: GroupTile

    method = ConvolutionMethod.GEMM
    kind = "gpu"

    @property
    def name(self) -> str:
        """The variant's name, such as gemm_gradient_gpu_64x128x16."""
        return f"gemm_gradient_{self.tile.name}"

    def threads(self, p: ConvProblem, facts: DeviceFacts) -> int:
        """The number of work-items that run one task."""
        return self.tile.threads

    def reduction(self, p: ConvProblem, facts: DeviceFacts) -> Reduction:
        """The sums to compute, whose terms are pixels."""
        tile = self.tile
        blocks = tile.blocks(p.group_out_channels, p.filter_size, p.groups)
        resident = min(_REGISTERS // (tile.registers + 16 * tile.threads), _MOST_RESIDENT)
        slots = resident * facts.compute_units
        return Reduction(blocks, p.out_pixels, slots, _OVERHEAD_PIXELS, _LONGEST_PIXELS, tile.depth)

    def work(self, p: ConvProblem, facts: DeviceFacts, split: SplitK) -> Costs:
        """Count the work. However few the tasks, each step waits for its loads."""
        tasks, steps = costs.per_compute_unit(split.tasks, facts), split.span // self.tile.depth
        waves = ceil_div(split.tasks, self.reduction(p, facts).slots)
        in_vectors = p.channels_last and p.group_in_channels % 4 == 0
        return costs.kernel_work(
            f"gradient_{self.tile.name}",
            step=tasks * steps,
            gathered=tasks * steps * (not in_vectors),
            latency=waves * steps,
            block=tasks,
            memory=operand_bytes(p) / facts.compute_units,
        )

    def source(self, p: ConvProblem, facts: DeviceFacts) -> tuple[str, Defines]:
        """The source file, and the defines of the tile."""
        tile = self.tile
        sizes = {"BM": tile.rows, "BN": tile.columns, "BK": tile.depth}
        return "gradient/gpu.cl", sizes | {"TM": tile.item_rows, "TN": tile.item_columns}

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """A bound on the loop iterations of a work-item of either launch."""
        split = self.split(p, facts, budget)
        return max(self.tile.loop_rounds(split.span), self.add_parts_rounds(split))


def tiled_variants(p: ConvProblem, facts: DeviceFacts) -> list[TiledGradient]:
    """The variants whose tile fits the device, and is less than twice as large as is needed."""
    tiles = [
        tile
        for tile in (*_TILES, _LEAST_TILE)
        if tile.threads <= facts.max_group_size
        and tile.local_bytes + 32 * tile.depth <= facts.local_bytes
        and tile.rows < 2 * max(p.group_out_channels, 9)
        and tile.columns < 2 * max(p.filter_size, 9)
    ]
    return [TiledGradient(tile) for tile in tiles[:3]]
