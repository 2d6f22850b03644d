"""`Elementwise`, and the launches of elementwise.cl: formulas, copies and changes of layout."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from convsel.graph.formula import Formula, operands, source
from convsel.graph.operators.base import LayoutChoice, Operator, OperatorPlan
from convsel.graph.operators.launching import (
    element_type,
    launch,
    operand_buffers,
    pack_struct,
    vector_width,
)
from convsel.graph.target import Target
from convsel.graph.values import Order, Shape, Value
from convsel.plan.places import Place
from convsel.plan.plan import Launch, Plan, View
from convsel.plan.sizes import ceil_div

_SHORT_ROW = 8
"""A last axis shorter than this is swapped with the one before, to fill the vectors."""
_USUAL_RANK = 3
"""Boxes of two axes are given a third, so that they share a program."""


class Access(NamedTuple):
    """Where a tensor has the elements of a box."""

    buffer: str
    value: Value
    strides: Sequence[int]
    offset: int = 0
    memory: object = None

    def box(self, starts: Sequence[int], steps: Sequence[int]) -> "Access":
        """Return the access to a box of the tensor."""
        strides = [a * b for a, b in zip(self.strides, steps, strict=True)]
        return self._replace(strides=strides, offset=self.offset + _offset(starts, self.strides))

    def is_same(self, other: "Access", shape: Shape) -> bool:
        """Whether both are known to be the same elements of a box."""
        if self.memory is None or self.memory is not other.memory or self.offset != other.offset:
            return False
        return all(
            n == 1 or a == b for n, a, b in zip(shape, self.strides, other.strides, strict=True)
        )


@dataclass(eq=False, kw_only=True)
class Elementwise(Operator):
    """A formula of values that have the output's rank, and are broadcast to its shape."""

    formula: Formula

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The formula's operands."""
        return operands(self.formula)

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Return the order of each operand that is not broadcast."""
        pairs = zip(self.inputs, orders, strict=True)
        whole = [order for v, order in pairs if v.shape == self.output.shape and v.data is None]
        return same_layouts(self, whole)

    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan:
        """Return one launch. The orders may differ, which is how a layout is changed."""

        def placed(places: Sequence[Place]) -> Plan | None:
            if not (tensors := accesses(self, layout, places)):
                return None
            run = box_launch(self.formula, self.output.shape, tensors, target)
            return Plan(operand_buffers(self.inputs, self.output), (), (run,))

        return OperatorPlan.for_any_places(placed, len(self.inputs) + 1, "elementwise")


def accesses(
    operator: Operator, layout: LayoutChoice, places: Sequence[Place]
) -> list[Access] | None:
    """Return the access to an operator's output and then each input, if strides can give them."""
    values, orders = (*operator.inputs, operator.output), (*layout.inputs, layout.output)
    buffers, found = operand_buffers(operator.inputs, operator.output), []
    for buffer, value, order, place in zip(buffers, values, orders, places, strict=True):
        if (strides := place.strides(value.strides(order))) is None:
            return None
        found.append(Access(buffer.name, value, strides, place.offset, place.memory))
    return [found[-1], *found[:-1]]


def same_layouts(operator: Operator, orders: list[Order]) -> list[LayoutChoice]:
    """For each order, return the layout that has all of the operator's tensors in it."""
    found = []
    for order in dict.fromkeys(orders or [operator.output.planar]):
        whole = operator.output.completed(order)
        inputs = (
            v.completed(order if set(v.planar) == set(order) else whole) for v in operator.inputs
        )
        found.append(LayoutChoice(tuple(inputs), whole))
    return found


def _offset(index: Sequence[int], strides: Sequence[int]) -> int:
    return sum(a * b for a, b in zip(index, strides, strict=True))


def _merged_axes(shape: Shape, tensors: list[Access]) -> list[tuple[int, list[int]]]:
    """Merge a box's axes where possible. Return each one's size and every tensor's stride."""
    axes: list[tuple[int, list[int]]] = []
    for axis in sorted(range(len(shape)), key=lambda axis: -tensors[0].strides[axis]):
        size, strides = shape[axis], [each.strides[axis] for each in tensors]
        if axes and axes[-1][1] == [size * each for each in strides]:
            axes[-1] = axes[-1][0] * size, strides
        elif size > 1:
            axes.append((size, strides))
    if len(axes) > 1 and axes[-1][0] < _SHORT_ROW <= axes[-2][0]:
        axes[-2:] = axes[-1], axes[-2]
    spare = _USUAL_RANK - len(axes) if len(axes) > 1 else 1 - len(axes)
    return [(1, [1] * len(tensors))] * spare + axes


def box_launch(formula: Formula, shape: Shape, tensors: list[Access], target: Target) -> Launch:
    """Return the launch that computes a formula over a box. The first tensor is the output."""
    axes, (text, numbers) = _merged_axes(shape, tensors), source(formula)
    columns, last = axes[-1]
    row_offsets = [
        index
        for i, each in enumerate(tensors)
        if last[i] == 1
        for index in (each.offset, *(strides[i] for size, strides in axes[:-1] if size > 1))
    ]
    vector = vector_width(columns, target, row_offsets, tensors[0].value.dtype.itemsize)
    access = ["FIXED" if step == 0 else "CONTIGUOUS" if step == 1 else "STRIDED" for step in last]
    types = [element_type(each.value.dtype) for each in tensors]
    if isinstance(formula, Value) and types == ["INT32"] * 2:
        types = ["FLOAT32"] * 2  # a copy keeps the bits
    defines: dict[str, int | str] = {
        "VEC": vector,
        "RANK": len(axes),
        "TENSORS": len(tensors),
        "CONSTANTS": len(numbers) or 1,
        "DST_TYPE": types[0],
        "DST_ACCESS": access[0],
        "OPERANDS(X)": " ".join(f"X({i}, {types[i]}, {access[i]})" for i in range(1, len(tensors))),
        "FORMULA": text,
    }
    items = math.prod(shape) // columns * ceil_div(columns, vector)
    integers = [items, *(size for size, _ in axes), *(each.offset for each in tensors)]
    integers += [strides[i] for i in range(len(tensors)) for _, strides in axes]
    views = {each.buffer: View(each.buffer) for each in tensors}
    box = pack_struct(integers, numbers or [0])
    return launch("elementwise", defines, items, target, **views, box=box)
