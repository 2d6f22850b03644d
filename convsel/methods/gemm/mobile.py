"""GEMM on a mobile GPU: windows are lowered in the input's own type, and multiplied."""

import math
from dataclasses import dataclass

import numpy as np

from convsel.methods.common import costs
from convsel.methods.common.planner import PACKING_DEFINES
from convsel.methods.multiply.mobile_tile import ROWS, MobileMultiply, rounds_of_rows
from convsel.methods.multiply.panels import Panels
from convsel.methods.multiply.windows import is_pointwise, lowered
from convsel.plan.plan import Argument, Plan
from convsel.plan.sizes import Rounds, ceil_div
from convsel.plan.steps import Product, TraceStep
from convsel.plan.variant import Demand, Distribution
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import offsets_of


@dataclass(frozen=True)
class MobileGemm(MobileMultiply):
    """Runs cl_kernels/mobile/gemm.cl, after im2col.cl unless the input is already the matrix."""

    method = ConvolutionMethod.GEMM

    def panels(self, p: ConvProblem) -> Panels:
        """Panels that are padded to a whole number of steps in depth."""
        return self.tile.panels(p, lowered=True)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the multiply, and the writing and reading of any im2col matrix."""
        rounds, row_bytes = self._rounds(p, budget)
        work = costs.memory_traffic("direct_gpu", p, facts)
        for rows, times in rounds.lengths():
            each = self.tile.work(p, facts, ceil_div(rows, ROWS), p.groups, self._depth(p))
            work += costs.scaled(each, times)
        work += costs.kernel_work(
            "gemm_gpu", lowered=p.out_pixels * row_bytes / facts.compute_units
        )
        launches = rounds.number * (2 if row_bytes else 1)
        return Demand(work, self.panels(p).size, rounds.capacity * row_bytes, launches)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the multiply of each round, and im2col before it."""
        planner, (rounds, row_bytes) = self.planner(p, facts), self._rounds(p, budget)
        workspace = planner.scratch("lowered", rounds.capacity * row_bytes)
        multiply = self.program(planner, "mobile/gemm.cl", False, POINTWISE=int(not row_bytes))
        lanes = 16 // p.data_type.size
        sizes = {"VEC": lanes, "PACK_DEPTH": self._depth(p), "POINTWISE": 0}
        defines = {**PACKING_DEFINES, **sizes, "BORDER": str(p.border)}
        im2col = planner.program("mobile/im2col.cl", defines)
        for first, count in rounds.spans():
            arguments: dict[str, Argument] = {"workspace": workspace, "first_row": first}
            arguments |= {"rows": count, "capacity": rounds.capacity}
            if row_bytes:
                pieces = p.groups * count * self._depth(p) // lanes
                planner.run.append(planner.launch_per_item(im2col, "im2col", pieces, **arguments))
            tiles = ceil_div(count, ROWS)
            planner.run.append(self.tile.launch(planner, multiply, tiles, p.groups, **arguments))
        return planner.plan()

    def distribution(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> Distribution | None:
        """Count the rows, if the input is the matrix at both sizes."""
        pixels = math.prod(outputs)
        if self._rounds(p, budget)[1] or pixels < ROWS:
            return None
        items = self.tile.items(p, ceil_div(pixels, ROWS), p.groups)
        return Distribution((), {"rows": pixels, "capacity": pixels}, items=items)

    def product(self, step: TraceStep) -> Product | None:
        """For a trace: one round's rows of the im2col matrix, less the input's offset."""
        if step.launch.kernel != "im2col":
            return super().product(step)
        p = step.operands.problem
        first, count, capacity = step.launch.integers("first_row", "rows", "capacity")
        matrix = step.read("workspace").view(p.data_type.dtype).reshape(p.groups, capacity, -1)
        values = matrix[:, :count, : p.filter_size].astype(np.float64)
        values -= offsets_of(p.src_quantization)[0]
        expected = lowered(step.operands, first, count)
        return Product.compared("lowered", "group, pixel, depth", values, expected)

    def _depth(self, p: ConvProblem) -> int:
        return self.tile.padded(p.filter_size)

    def _rounds(self, p: ConvProblem, budget: int) -> tuple[Rounds, int]:
        """The rounds of pixels, and the bytes of workspace for one pixel."""
        if is_pointwise(p) and self.tile.reads_in_place(p) and p.out_pixels >= ROWS:
            return Rounds(p.out_pixels, p.out_pixels), 0
        row_bytes = p.groups * self._depth(p) * p.data_type.size
        return rounds_of_rows(p.out_pixels, row_bytes, budget), row_bytes
