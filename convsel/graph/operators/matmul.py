"""`MatMul`: a batch of products of two matrices that are both computed, as in attention."""

from dataclasses import dataclass

from convsel.graph.operators.base import LayoutChoice, Operator, OperatorPlan
from convsel.graph.operators.launching import (
    element_type,
    launch,
    operand_buffers,
    pack_struct,
    vector_width,
)
from convsel.graph.target import Target
from convsel.graph.values import Order, Value
from convsel.plan.plan import Plan, View
from convsel.plan.sizes import ceil_div

BATCH_AXES = 3
MAX_DEPTH = 4096
"""A longer sum would lose accuracy, and some drivers cut a longer loop short."""
MAX_PRODUCTS = 2**33
"""The work is one launch, which must be short enough for Ctrl-C."""

_CPU_ROWS, _GPU_ROWS = 8, 4


@dataclass(eq=False, kw_only=True)
class MatMul(Operator):
    """Multiplies along the last two axes. Both operands have the output's rank, and broadcast."""

    left: Value
    right: Value

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The two operands."""
        return self.left, self.right

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Return the orders as they are, except that the right operand's columns go innermost."""
        right = tuple(sorted(orders[1], key=lambda axis: axis == self.right.rank - 1))
        return [LayoutChoice((orders[0], right), self.output.planar)]

    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan:
        """Return the one launch."""
        *batch, rows, columns = self.output.shape
        *left_batch, left_row, left_depth = self.left.strides(layout.inputs[0])
        *right_batch, right_depth, _ = self.right.strides(layout.inputs[1])
        vector, depth = vector_width(columns, target), self.left.shape[-1]
        block = _CPU_ROWS if target.loops else _GPU_ROWS
        matrices = self.output.size // (rows * columns)
        items = matrices * ceil_div(rows, block) * ceil_div(columns, vector)
        sizes = [items, rows, columns, depth, left_row, left_depth, right_depth]
        for each, filler in ((batch, 1), (left_batch, 0), (right_batch, 0)):
            sizes += [filler] * (BATCH_AXES - len(batch)) + each
        run = launch(
            "matmul",
            {"VEC": vector, "ROWS": block, "TYPE": element_type(self.output.dtype)},
            items * depth if target.loops else items,
            target,
            dst=View("dst"),
            a=View("src1"),
            b=View("src2"),
            product=pack_struct(sizes, []),
        )
        plan = Plan(operand_buffers(self.inputs, self.output), (), (run,))
        return OperatorPlan(plan, "matrix product")
