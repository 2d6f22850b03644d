"""WINOGRAD on a mobile GPU: the two transforms and the multiply are launches of their own."""

import math
from dataclasses import dataclass

import numpy as np

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner
from convsel.methods.multiply.mobile_tile import (
    LANES,
    ROWS,
    MobileTile,
    mobile_tile,
    rounds_of_rows,
)
from convsel.methods.multiply.panels import HALF_ROWS, PanelFormat
from convsel.methods.winograd.rounds import TransformKernels, WinogradInRounds
from convsel.methods.winograd.tiling import Tiling
from convsel.plan.plan import Argument, Launch, Program
from convsel.plan.sizes import Rounds, ceil_div, round_up
from convsel.plan.steps import Array, TraceStep
from convsel.plan.variant import Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

_MOST_POINTS = 36
"""The points of a tile that a transform can hold in 64 registers."""


@dataclass(frozen=True)
class MobileWinograd(WinogradInRounds):
    """Runs cl_kernels/mobile/winograd_transforms.cl and winograd_multiply.cl, a round at a time."""

    tile: MobileTile

    @property
    def family(self) -> object:
        """Each tiling and arithmetic counts as a kernel of its own."""
        return MobileWinograd, self.tiling, self.tile.format

    @property
    def is_portable(self) -> bool:
        """Whether it needs no extension."""
        return self.tile.format != HALF_ROWS

    def panel(self, p: ConvProblem) -> tuple[int, int, PanelFormat]:
        """Panels that are padded to a whole number of steps in depth."""
        tile = self.tile
        return tile.width(p), tile.padded(self.depth(p)), tile.format.for_problem(p)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the multiply, and the writing and reading of both matrices."""
        rounds, *sizes = self._rounds(p, budget)
        slices, packed = self._slices(p), self.packed_bytes(p)
        work = costs.memory_traffic("winograd_gpu", p, facts, packed)
        for rows, times in rounds.lengths():
            each = self.tile.work(p, facts, ceil_div(rows, ROWS), slices, self.panel(p)[1])
            work += costs.scaled(each, times)
        moved = rounds.total * sum(sizes) / facts.compute_units
        work += (("winograd_gpu", {"nhwc" if p.channels_last else "nchw": moved}),)
        return Demand(work, packed, rounds.capacity * sum(sizes), 3 * rounds.number)

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """A bound on loop iterations, set by recomputing a tile's outputs."""
        return math.prod(axis.outputs for axis in self.tiling.axes) * (p.filter_size + 2)

    def _transforms(self, planner: Planner, capacity: int) -> TransformKernels:
        p = planner.problem
        _, depth, format = self.panel(p)
        defines = self.defines(p) | format.defines | {"CPU": 0, "VEC": 1, "PACK_DEPTH": depth}
        for axis, transforms in zip("HW", self.tiling.axes, strict=True):
            defines[f"INPUT_{axis}"] = _statements(transforms.input)
            defines[f"OUTPUT_{axis}"] = _statements(transforms.output)
        program = planner.program("mobile/winograd_transforms.cl", defines)
        return TransformKernels(program, p.groups * depth)

    def _multiply_program(self, planner: Planner) -> Program:
        p, path = planner.problem, "mobile/winograd_multiply.cl"
        return self.tile.program(planner, path, self.depth(p), False, PRODUCTS=self._slices(p))

    def _multiply(
        self, planner: Planner, program: Program, tiles: int, /, **arguments: Argument
    ) -> Launch:
        slices = self._slices(planner.problem)
        return self.tile.launch(planner, program, ceil_div(tiles, ROWS), slices, **arguments)

    def _read_matrix(self, step: TraceStep, name: str, slices: int, capacity: int) -> Array:
        has_halves = name == "inputs" and self.tile.format == HALF_ROWS
        dtype = np.float16 if has_halves else step.operands.problem.data_type.real.dtype
        return step.read(name).view(dtype).reshape(slices, capacity, -1)

    def _rounds(self, p: ConvProblem, budget: int) -> tuple[Rounds, int, int]:
        slices, (_, depth, format) = self._slices(p), self.panel(p)
        inputs = slices * depth * format.input_bytes
        products = slices * round_up(p.group_out_channels, LANES) * p.real_bytes
        return rounds_of_rows(self.tiling.tiles(p), inputs + products, budget), inputs, products


def _within_few_registers(tilings: list[Tiling]) -> list[Tiling]:
    """The tilings whose transforms fit, or the smallest if none does."""
    return [each for each in tilings if each.points <= _MOST_POINTS] or tilings[:1]


def mobile_winograd_variants(
    p: ConvProblem, facts: DeviceFacts, tilings: list[Tiling]
) -> list[Variant]:
    """A variant for each tiling that fits.

    Halves hold their tolerance only with F(2, 3), whose transforms hardly amplify an error.
    """
    tile = mobile_tile(p, facts, may_use_halves={p.kernel_h, p.kernel_w} <= {1, 3})
    fitting = tilings[:1] if tile.format == HALF_ROWS else _within_few_registers(tilings)
    return [MobileWinograd(tiling, tile) for tiling in fitting]


def _statements(matrix: Array) -> str:
    """OpenCL C that sets `to` to a matrix times `from`."""
    sums = (
        " + ".join(f"LITERAL({factor:.17e}) * from[{j}]" for j, factor in enumerate(row) if factor)
        for row in matrix
    )
    return " ".join(f"to[{i}] = {terms};" for i, terms in enumerate(sums))
