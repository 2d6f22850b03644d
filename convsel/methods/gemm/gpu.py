"""GEMM on a GPU: windows are lowered into workspace, a round at a time, and multiplied."""

from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.multiply.group_tile import GroupTile, read_matrix
from convsel.methods.multiply.panels import Panels, PanelVariant
from convsel.methods.multiply.windows import lowered
from convsel.plan.plan import Plan
from convsel.plan.sizes import Rounds, ceil_div, round_up
from convsel.plan.steps import Product, TraceStep
from convsel.plan.variant import EVERY_FEATURE, Demand
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem


@dataclass(frozen=True)
class LoweredGemm(PanelVariant):
    """Runs cl_kernels/gemm/gpu.cl."""

    tile: GroupTile

    features = EVERY_FEATURE
    method = ConvolutionMethod.GEMM
    kind = "gpu"

    @property
    def name(self) -> str:
        """The variant's name, such as gemm_gpu_64x64x16."""
        return f"gemm_{self.tile.name}"

    def panels(self, p: ConvProblem) -> Panels:
        """Panels as wide as the tile, padded to a whole number of steps in depth."""
        return Panels.of(p, self.tile.columns, self.tile.depth)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the multiply, and the writing and reading of the im2col matrix."""
        rounds, row_bytes = self._rounds(p, budget)
        held, moved = rounds.capacity * row_bytes, p.out_pixels * row_bytes / facts.compute_units
        work = (
            self.tile.work_in_rounds(rounds, p.group_out_channels, p.groups, p.filter_size, facts)
            + costs.kernel_work(
                "gemm_gpu", lowered=moved, spilled=moved * costs.shared_misses(held)
            )
            + costs.memory_traffic("gemm_gpu", p, facts)
        )
        return Demand(work, self.panels(p).size, held, 2 * rounds.number)

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """The multiply's bound on loop iterations."""
        return self.tile.loop_rounds(p.filter_size)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan two launches for each round: im2col, and the multiply."""
        tile, planner = self.tile, self.panels(p).planner(p, facts)
        rounds, row_bytes = self._rounds(p, budget)
        matrix = planner.scratch("lowered", rounds.capacity * row_bytes)
        program = tile.program(planner, "gemm/gpu.cl", p.filter_size, POINTWISE=0)
        for first, count in rounds.spans():
            arguments = {
                "lowered": matrix,
                "first": first,
                "count": count,
                "capacity": rounds.capacity,
            }
            quads = p.groups * count * ceil_div(p.filter_size, 4)
            blocks = tile.blocks(count, p.group_out_channels, p.groups)
            planner.run.append(planner.launch_per_item(program, "im2col", quads, **arguments))
            planner.run.append(tile.launch(planner, program, blocks, **arguments))
        return planner.plan()

    def product(self, step: TraceStep) -> Product | None:
        """For a trace: one round's rows of the im2col matrix."""
        if step.launch.kernel != "im2col":
            return super().product(step)
        p = step.operands.problem
        first, count, capacity = step.launch.integers("first", "count", "capacity")
        values = read_matrix(step.read("lowered"), p, p.groups, capacity)[
            :, :count, : p.filter_size
        ]
        expected = lowered(step.operands, first, count)
        return Product.compared("lowered", "group, pixel, depth", values, expected)

    def _rounds(self, p: ConvProblem, budget: int) -> tuple[Rounds, int]:
        row_bytes = p.groups * round_up(p.filter_size, self.tile.depth) * p.real_bytes
        return self.tile.rounds(p.out_pixels, row_bytes, budget), row_bytes
