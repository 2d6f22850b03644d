"""`Normalization`: a graph's operator for group, instance and batch norms on a GPU."""

import math
from dataclasses import dataclass

from convsel.graph.operators.base import LayoutChoice, Operator, OperatorPlan
from convsel.graph.operators.norm_plans import Norm, forward_plan
from convsel.graph.operators.sweep import Sweep
from convsel.graph.target import Target
from convsel.graph.values import Order, Value


@dataclass(eq=False, kw_only=True)
class Normalization(Operator):
    """Normalizes by the source's own statistics. The weight and the bias are float32 vectors."""

    src: Value
    norm: Norm
    across_batch: bool = False
    residual: Value | None = None
    weight: Value | None = None
    bias: Value | None = None

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The source, and then those of the residual, the weight and the bias that it has."""
        return tuple(self._operands().values())

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Return channels last, which is all that the kernels take."""
        inputs = tuple(each.channels_last for each in self.inputs)
        return [LayoutChoice(inputs, self.output.channels_last)]

    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan:
        """Return two passes over the source, and one over their partial results in between."""
        batch, channels, *sizes = self.src.shape
        pixels = math.prod(sizes)
        extent = (1, batch * pixels) if self.across_batch else (batch, pixels)
        sweep = Sweep(*extent, channels, self.src.dtype, target.facts)
        plan = forward_plan(sweep, self.norm, self._operands(), ["dst"])
        return OperatorPlan(plan, "normalization")

    def _operands(self) -> dict[str, Value]:
        names = "src", "residual", "weight", "bias"
        return {name: value for name in names if (value := getattr(self, name))}
