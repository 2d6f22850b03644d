"""WINOGRAD on a GPU: the two transforms and the multiply are launches of their own."""

import math
from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner
from convsel.methods.multiply.group_tile import GroupTile, read_matrix
from convsel.methods.multiply.panels import PanelFormat
from convsel.methods.winograd.rounds import TransformKernels, WinogradInRounds
from convsel.plan.plan import Argument, Launch, Program
from convsel.plan.sizes import Rounds, round_up
from convsel.plan.steps import Array, TraceStep
from convsel.plan.variant import Demand
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

_NOTE_BYTES = 24
"""The size of a `Note` in cl_kernels/winograd/gpu_transforms.cl."""


@dataclass(frozen=True)
class StagedWinograd(WinogradInRounds):
    """Runs one round of tiles at a time, through two matrices in workspace."""

    tile: GroupTile

    @property
    def family(self) -> object:
        """Each tiling and number format counts as a kernel of its own."""
        return StagedWinograd, self.tiling, self.tile.panel_format

    @property
    def is_portable(self) -> bool:
        """Whether the tile's kernel is plain OpenCL C."""
        return self.tile.is_portable

    def panel(self, p: ConvProblem) -> tuple[int, int, PanelFormat]:
        """Panels as wide as the tile, padded to a whole number of steps in depth."""
        tile = self.tile
        return tile.columns, round_up(self.depth(p), tile.depth), tile.panel_format.for_problem(p)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the multiply, and the writing and reading of both matrices."""
        rounds, input_bytes, product_bytes = self._rounds(p, budget)
        held, packed = rounds.capacity * (input_bytes + product_bytes), self.packed_bytes(p)
        moved = rounds.total * (input_bytes + product_bytes) / facts.compute_units
        layout = "nhwc" if p.channels_last else "nchw"
        slices, depth = self._slices(p), self.depth(p)
        work = (
            *self.tile.work_in_rounds(rounds, p.group_out_channels, slices, depth, facts),
            ("winograd_gpu", {"spilled": moved * costs.shared_misses(held), layout: moved}),
            *costs.memory_traffic("winograd_gpu", p, facts, packed),
        )
        notes = rounds.capacity * p.in_channels * p.kernel_d * _NOTE_BYTES
        return Demand(work, packed, held + notes, 3 * rounds.number)

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """A bound on loop iterations, set by recomputing a tile's outputs after an overflow."""
        outputs = math.prod(axis.outputs for axis in self.tiling.axes)
        return (outputs + 3) * (p.filter_size + self.tiling.points)

    def _transforms(self, planner: Planner, capacity: int) -> TransformKernels:
        p = planner.problem
        planner.scratch("notes", capacity * p.in_channels * p.kernel_d * _NOTE_BYTES)
        defines = self.defines(p) | {"CPU": 0, "VEC": 1, "PACK_DEPTH": self.panel(p)[1]}
        return TransformKernels(
            planner.program("winograd/gpu_transforms.cl", defines),
            p.groups * self.depth(p),
            input_buffers=("inputs", "notes"),
            output_buffers=("products", "inputs", "notes"),
        )

    def _multiply_program(self, planner: Planner) -> Program:
        p, tile = planner.problem, self.tile
        path = "winograd/gpu_multiply.cl" if tile.is_portable else "nvidia/winograd_multiply.cl"
        sizes = {"PLANE_CIN": p.group_in_channels}
        sizes |= {} if tile.is_portable else {"PRODUCTS": self._slices(p)}
        return tile.program(planner, path, self.depth(p), **sizes)

    def _multiply(
        self, planner: Planner, program: Program, tiles: int, /, **arguments: Argument
    ) -> Launch:
        p = planner.problem
        blocks = self.tile.blocks(tiles, p.group_out_channels, self._slices(p))
        return self.tile.launch(planner, program, blocks, **arguments)

    def _read_matrix(self, step: TraceStep, name: str, slices: int, capacity: int) -> Array:
        return read_matrix(step.read(name), step.operands.problem, slices, capacity)

    def _rounds(self, p: ConvProblem, budget: int) -> tuple[Rounds, int, int]:
        each = self._slices(p) * p.real_bytes
        inputs = each * round_up(self.depth(p), self.tile.depth)
        products = each * round_up(p.group_out_channels, 4)
        held = inputs + products + p.in_channels * p.kernel_d * _NOTE_BYTES
        return self.tile.rounds(self.tiling.tiles(p), held, budget), inputs, products
