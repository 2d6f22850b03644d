"""WINOGRAD on a GPU: the two transforms and the multiply are launches of their own."""

import math
from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.multiply.group_tile import GroupTile, read_matrix
from convsel.methods.multiply.panels import PanelFormat
from convsel.methods.winograd.tiling import WinogradVariant
from convsel.plan.plan import Plan
from convsel.plan.sizes import Rounds, round_up
from convsel.plan.steps import Array, Product, TraceStep
from convsel.plan.variant import Demand
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

_NOTE_BYTES = 24
"""The size of a `Note` in cl_kernels/winograd/gpu_transforms.cl."""


@dataclass(frozen=True)
class StagedWinograd(WinogradVariant):
    """Runs one round of tiles at a time, through two matrices in workspace."""

    tile: GroupTile

    kind = "gpu"

    @property
    def name(self) -> str:
        """The variant's name, such as winograd_f4x3_nvidia_splitwg_128x128x32."""
        return f"winograd_{self.tiling.name}_{self.tile.name}"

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
        slices, depth = p.groups * self.tiling.points, self.depth(p)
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

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan three launches for each round: both transforms, and the multiply between them."""
        planner, tile = self.planner(p, facts), self.tile
        rounds, input_bytes, product_bytes = self._rounds(p, budget)
        inputs = {"inputs": planner.scratch("inputs", rounds.capacity * input_bytes)}
        products = {"products": planner.scratch("products", rounds.capacity * product_bytes)}
        notes = {
            "notes": planner.scratch(
                "notes", rounds.capacity * p.in_channels * p.kernel_d * _NOTE_BYTES
            )
        }
        defines = self.defines(p) | {"CPU": 0, "VEC": 1, "PACK_DEPTH": self.panel(p)[1]}
        outer = planner.program("winograd/gpu_transforms.cl", defines)
        path = "winograd/gpu_multiply.cl" if tile.is_portable else "nvidia/winograd_multiply.cl"
        sizes, slices = {"PLANE_CIN": p.group_in_channels}, p.groups * self.tiling.points
        sizes |= {"PRODUCTS": slices} if tile.panel_format.warpgroups else {}
        multiply = tile.program(planner, path, self.depth(p), **sizes)
        for first, count in rounds.spans():
            rows = {"count": count, "capacity": rounds.capacity}
            blocks = tile.blocks(count, p.group_out_channels, slices)
            ins, outs = count * p.groups * self.depth(p), count * p.out_channels
            shared = {**inputs, **notes, "first": first, **rows}
            planner.run += [
                planner.launch_per_item(outer, "transform_inputs", ins, **shared),
                tile.launch(planner, multiply, blocks, **inputs, **products, **rows),
                planner.launch_per_item(outer, "transform_outputs", outs, **products, **shared),
            ]
        return planner.plan()

    def product(self, step: TraceStep) -> Product | None:
        """For a trace: one round's transformed inputs, or their products."""

        def read(name: str, slices: int, capacity: int) -> Array:
            return read_matrix(step.read(name), step.operands.problem, slices, capacity)

        return self.staged_product(step, read)

    def _rounds(self, p: ConvProblem, budget: int) -> tuple[Rounds, int, int]:
        """The rounds of tiles, and the bytes of one tile in each matrix."""
        each = p.groups * self.tiling.points * p.real_bytes
        inputs = each * round_up(self.depth(p), self.tile.depth)
        products = each * round_up(p.group_out_channels, 4)
        held = inputs + products + p.in_channels * p.kernel_d * _NOTE_BYTES
        return self.tile.rounds(self.tiling.tiles(p), held, budget), inputs, products
