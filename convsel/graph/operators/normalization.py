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
    shift: Value | None = None
    """A term for each image and channel, of the source's type, that is added to the source."""
    residual: Value | None = None
    weight: Value | None = None
    bias: Value | None = None
    partials: Value | None = None
    """The moments that the source's convolution has left for each `slab_pixels` pixels."""
    slab_pixels: int = 0
    is_applied: bool = True
    """Otherwise the output is the table of statistics, which the next operator applies."""

    @property
    def images(self) -> int:
        """The number of parts of the batch that have statistics of their own."""
        return 1 if self.across_batch else self.src.shape[0]

    @property
    def inputs(self) -> tuple[Value, ...]:
        """Those of the source, shift, residual, weight, bias and partials that it reads."""
        return tuple(self._operands().values())

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Return channels last, which is all that the kernels take."""
        inputs = tuple(each.channels_last for each in self.inputs)
        return [LayoutChoice(inputs, self.output.channels_last)]

    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan:
        """Return up to two passes over the source, and one over their partial results."""
        batch, channels, *sizes = self.src.shape
        pixels = math.prod(sizes) * (batch if self.across_batch else 1)
        sweep = Sweep(self.images, pixels, channels, self.src.dtype, target.facts)
        output = "dst" if self.is_applied else "statistics"
        plan = forward_plan(sweep, self.norm, self._operands(), [output], self.slab_pixels)
        return OperatorPlan(plan, "normalization" if self.is_applied else "statistics of a norm")

    def _operands(self) -> dict[str, Value]:
        reads_src = self.is_applied or not self.partials
        names = *["src"] * reads_src, "shift", "residual", "weight", "bias", "partials"
        return {name: value for name in names if (value := getattr(self, name))}
