"""The operators of extremes.cl, which find the scale and zero point of dynamic quantization."""

from dataclasses import dataclass, replace

import numpy as np

from convsel.graph.operators.base import LayoutChoice, Operator, OperatorPlan
from convsel.graph.operators.launching import launch, operand_buffers, vector_width
from convsel.graph.target import Target
from convsel.graph.values import Order, Value
from convsel.plan.plan import Buffer, Launch, Plan, Role, View
from convsel.plan.sizes import FLOAT_BYTES, ceil_div
from convsel.plan.symbolic import nominal

PARTS = 64
"""The parts of a tensor whose extremes `Extremes` gives. As many cores can share the work."""
_GPU_ITEM_ELEMENTS = 32
"""What a GPU's work-item reads in a pass. It reads them one after another."""
_MAX_GPU_ITEMS = 2**16


@dataclass(eq=False, kw_only=True)
class _OfWholeTensor(Operator):
    src: Value

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The source."""
        return (self.src,)

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Keep the source's order, which does not matter."""
        return [LayoutChoice(orders, self.output.planar)]


@dataclass(eq=False, kw_only=True)
class Extremes(_OfWholeTensor):
    """Gives `2 * PARTS` floats that have the range of the source and 0. NaN is left out."""

    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan:
        """Return one launch on a CPU, and passes that each leave fewer extremes on a GPU."""
        buffers, run = list(operand_buffers(self.inputs, self.output)), list[Launch]()
        src, count, typical = "src1", self.src.size, nominal(self.src.size)
        while src != "dst":
            items = min(ceil_div(typical, _GPU_ITEM_ELEMENTS), _MAX_GPU_ITEMS)
            dst = f"partial {len(run)}"
            if target.loops or items <= 2 * PARTS:
                dst, items = "dst", PARTS
            else:
                buffers.append(Buffer(dst, 2 * items * FLOAT_BYTES, Role.SCRATCH))
            effort = ceil_div(count, PARTS) if target.loops else items
            run.append(_launch("find_extremes", src, dst, count, effort, target, items=items))
            src, count, typical = dst, 2 * items, 2 * items
        return OperatorPlan(Plan(tuple(buffers), (), tuple(run)), "range")


@dataclass(eq=False, kw_only=True)
class RangeParameter(_OfWholeTensor):
    """From the result of `Extremes`, gives the float32 scale or the uint8 zero point."""

    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan:
        """Return a launch of one work-item."""
        is_scale = int(self.output.dtype == np.float32)
        run = _launch("find_parameter", "src1", "dst", self.src.size, 1, target, is_scale=is_scale)
        return OperatorPlan(Plan(operand_buffers(self.inputs, self.output), (), (run,)), "range")


def _launch(
    kernel: str, src: str, dst: str, count: int, effort: int, target: Target, **last: int
) -> Launch:
    defines, views = {"VEC": vector_width(count, target)}, {"dst": View(dst), "src": View(src)}
    return replace(
        launch("extremes", defines, effort, target, **views, count=count, **last), kernel=kernel
    )
