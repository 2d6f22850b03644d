"""What WINOGRAD's GPU variants share: rounds of three launches, through two matrices."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from convsel.methods.common.planner import Planner
from convsel.methods.multiply.group_tile import GroupTile
from convsel.methods.multiply.mobile_tile import MobileTile
from convsel.methods.winograd.tiling import WinogradVariant
from convsel.plan.plan import Argument, Launch, Plan, Program, View
from convsel.plan.sizes import Rounds
from convsel.plan.steps import Array, Product, TraceStep
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem


class TransformKernels(NamedTuple):
    """The program with `transform_inputs` and `transform_outputs`, and what those take."""

    program: Program
    input_items: int
    """The work-items that transform one tile of the input."""
    input_buffers: tuple[str, ...] = ("inputs",)
    output_buffers: tuple[str, ...] = ("products",)


@dataclass(frozen=True)
class WinogradInRounds(WinogradVariant):
    """A round transforms some tiles into `inputs`, multiplies, and transforms `products` back."""

    tile: GroupTile | MobileTile

    kind = "gpu"

    @property
    def name(self) -> str:
        """The variant's name, such as winograd_f4x3_mobile_4x4."""
        return f"winograd_{self.tiling.name}_{self.tile.name}"

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan three launches for each round: both transforms, and the multiply between them."""
        planner = self.planner(p, facts)
        rounds, input_bytes, product_bytes = self._rounds(p, budget)
        matrices = {
            "inputs": planner.scratch("inputs", rounds.capacity * input_bytes),
            "products": planner.scratch("products", rounds.capacity * product_bytes),
        }
        transforms = self._transforms(planner, rounds.capacity)
        multiply = self._multiply_program(planner)

        def transform(kernel: str, items: int, buffers: tuple[str, ...], **span: int) -> Launch:
            views = {name: View(name) for name in buffers}
            return planner.launch_per_item(transforms.program, kernel, items, **views, **span)

        for first, count in rounds.spans():
            rows = {"count": count, "capacity": rounds.capacity}
            ins, outs = count * transforms.input_items, count * p.out_channels
            planner.run += [
                transform("transform_inputs", ins, transforms.input_buffers, first=first, **rows),
                self._multiply(planner, multiply, count, **matrices, **rows),
                transform(
                    "transform_outputs", outs, transforms.output_buffers, first=first, **rows
                ),
            ]
        return planner.plan()

    def product(self, step: TraceStep) -> Product | None:
        """For a trace: one round's transformed inputs, or their products."""
        names = {"transform_inputs": "inputs", "multiply": "products"}
        if not (name := names.get(step.launch.kernel)):
            return super().product(step)
        transform = step.launch if name == "inputs" else step.previous
        first, count, capacity = transform.integers("first", "count", "capacity")
        expected = self.tiling.transformed_inputs(step.operands, first, count)
        if name == "products":
            channels = step.operands.problem.group_in_channels
            expected = expected @ self.tiling.transformed_filters(step.operands, channels)
        groups, points, _, channels = expected.shape
        matrix = self._read_matrix(step, name, groups * points, capacity)
        values = matrix[:, :count, :channels].reshape(expected.shape)
        return Product.compared(name, "group, point, tile, channel", values, expected)

    def _slices(self, p: ConvProblem) -> int:
        """The number of matrix products, which is one for each point of each group."""
        return p.groups * self.tiling.points

    @abstractmethod
    def _rounds(self, p: ConvProblem, budget: int) -> tuple[Rounds, int, int]:
        """The rounds of tiles, and the bytes of one tile in each matrix."""

    @abstractmethod
    def _transforms(self, planner: Planner, capacity: int) -> TransformKernels:
        """The transforms. This also plans any further scratch for rounds of `capacity` tiles."""

    @abstractmethod
    def _multiply_program(self, planner: Planner) -> Program:
        """The program that multiplies the transformed inputs by the transformed filters."""

    @abstractmethod
    def _multiply(
        self, planner: Planner, program: Program, tiles: int, /, **arguments: Argument
    ) -> Launch:
        """The launch of that program for one round's tiles."""

    @abstractmethod
    def _read_matrix(self, step: TraceStep, name: str, slices: int, capacity: int) -> Array:
        """One of the two matrices, as (slice, tile, channel)."""
