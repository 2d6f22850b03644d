"""INDIRECT on a mobile GPU: the multiply finds each tap through a table."""

from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.multiply.mobile_tile import ROWS, MobileMultiply, rounds_of_rows
from convsel.plan.plan import Argument, Plan
from convsel.plan.sizes import Rounds, ceil_div
from convsel.plan.variant import Demand
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

_INDEX_BYTES = 4


@dataclass(frozen=True)
class MobileIndirect(MobileMultiply):
    """Runs cl_kernels/mobile/indirect.cl."""

    method = ConvolutionMethod.INDIRECT

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the multiply, and the writing and reading of the table."""
        rounds, row_bytes = _rounds(p, budget), p.taps * _INDEX_BYTES
        work = self.work_by_taps(p, facts, ceil_div(p.out_pixels, ROWS))
        work += costs.kernel_work(
            "gemm_gpu", lowered=p.out_pixels * row_bytes / facts.compute_units
        )
        return Demand(work, self.panels(p).size, rounds.capacity * row_bytes, 2 * rounds.number)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan two launches for each round: the table, and the multiply."""
        planner, rounds = self.planner(p, facts), _rounds(p, budget)
        entries, padding = rounds.capacity * p.taps, self.padding(planner)
        table = planner.scratch("table", entries * _INDEX_BYTES)
        program = self.program(planner, "mobile/indirect.cl")
        for first, count in rounds.spans():
            arguments: dict[str, Argument] = {"workspace": table, "first_row": first}
            arguments |= {"rows": count, "capacity": rounds.capacity}
            tiles = ceil_div(count, ROWS)
            planner.run += [
                planner.launch_per_item(program, "locate_taps", entries, **arguments),
                self.tile.launch(planner, program, tiles, p.groups, **arguments, padding=padding),
            ]
        return planner.plan()


def _rounds(p: ConvProblem, budget: int) -> Rounds:
    return rounds_of_rows(p.out_pixels, p.taps * _INDEX_BYTES, budget)
