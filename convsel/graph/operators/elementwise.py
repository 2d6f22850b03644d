"""The operators of elementwise.cl: formulas, slices, concatenations and changes of layout."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from convsel.graph.formula import Formula, operands, source
from convsel.graph.operators.base import LayoutChoice, Operator, OperatorPlan, Range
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
from convsel.plan.symbolic import nominal

_SHORT_ROW = 8
"""A last axis shorter than this is swapped with the one before, to fill the vectors."""
_USUAL_RANK = 3
"""Boxes of two axes are given a third, so that they share a program."""


class _Access(NamedTuple):
    """Where a tensor has the elements of a box."""

    buffer: str
    value: Value
    strides: Sequence[int]
    offset: int = 0
    memory: object = None

    def box(self, starts: Sequence[int], steps: Sequence[int]) -> "_Access":
        """Return the access to a box of the tensor."""
        strides = [a * b for a, b in zip(self.strides, steps, strict=True)]
        return self._replace(strides=strides, offset=self.offset + _offset(starts, self.strides))

    def is_same(self, other: "_Access", shape: Shape) -> bool:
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
        return _same_layouts(self, whole)

    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan:
        """Return one launch. The orders may differ, which is how a layout is changed."""

        def launches(tensors: list[_Access]) -> list[Launch]:
            return [_launch(self.formula, self.output.shape, tensors, target)]

        return _planned(self, layout, launches, "elementwise")


class Region(NamedTuple):
    """A box of `shape` that is read from `starts` on by `steps`, and written at `destination`."""

    src: Value
    shape: Shape
    starts: Sequence[int]
    steps: Sequence[int]
    destination: Sequence[int]

    @classmethod
    def whole(cls, src: Value, destination: Sequence[int]) -> "Region":
        """Return the region that is all of a value."""
        return cls(src, src.shape, [0] * src.rank, [1] * src.rank, destination)

    @property
    def reads_all(self) -> bool:
        """Whether it is its whole source, in order."""
        return all(step == 1 for step in self.steps) and self.shape == self.src.shape


@dataclass(eq=False, kw_only=True)
class Copy(Operator):
    """Regions that fill the output between them."""

    regions: tuple[Region, ...]

    @property
    def inputs(self) -> tuple[Value, ...]:
        """Each region's source."""
        return tuple(region.src for region in self.regions)

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Return the order of each source.

        Convolutions can use a range of the outermost or the innermost axis, which is then free.
        """
        given = [o for v, o in zip(self.inputs, orders, strict=True) if v.data is None]
        cut = {a for v in self.inputs for a in range(v.rank) if v.shape[a] != self.output.shape[a]}
        seconds = target.pass_seconds(2 * nominal(self.output.nbytes))
        return [
            each._replace(seconds=seconds if cut & set(each.output[1:-1]) else 0.0)
            for each in _same_layouts(self, given)
        ]

    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan:
        """Return a launch for each region that is not in its place already."""

        def launches(tensors: list[_Access]) -> list[Launch]:
            run, ones = [], [1] * self.output.rank
            for region, operand in zip(self.regions, tensors[1:], strict=True):
                dst = tensors[0].box(region.destination, ones)
                src = operand.box(region.starts, region.steps)
                if not src.is_same(dst, region.shape):
                    run.append(_launch(region.src, region.shape, [dst, src], target))
            return run

        return replace(_planned(self, layout, launches, "copy"), ranges=self._ranges(layout))

    def _ranges(self, layout: LayoutChoice) -> tuple[Range, ...]:
        """A slice can be a range of its source, and a whole source a range of the output."""
        found, last = [], len(self.regions)
        for number, (region, order) in enumerate(zip(self.regions, layout.inputs, strict=True)):
            src, dst = (region.src, order), (self.output, layout.output)
            if region.src.dtype != self.output.dtype or any(step != 1 for step in region.steps):
                continue
            if last == 1 and (place := _place_in(*src, *dst, region.starts)):
                found.append(Range(last, number, place, self.output.size))
            elif region.reads_all and (place := _place_in(*dst, *src, region.destination)):
                found.append(Range(number, last, place, region.src.size))
        return tuple(found)


def _place_in(
    whole: Value, order: Order, part: Value, part_order: Order, starts: Sequence[int]
) -> Place | None:
    """Return the place of a box that is a range along one axis, with its axes in the same order."""
    cut = [axis for axis in range(whole.rank) if part.shape[axis] != whole.shape[axis]]
    if not cut:
        return Place() if part_order == order else None
    if len(cut) > 1 or cut[0] not in order or part_order != part.order(order):
        return None
    (axis,), inner = cut, whole.strides(order)[cut[0]]
    if axis == order[0]:
        return Place(starts[axis] * inner)
    return Place(starts[axis] * inner, part.shape[axis] * inner, whole.shape[axis] * inner)


def _planned(
    operator: Operator,
    layout: LayoutChoice,
    launches: Callable[[list[_Access]], list[Launch]],
    summary: str,
) -> OperatorPlan:
    """Plan an operator whose `launches` take the access to its output, and then to each input."""
    values, orders = (*operator.inputs, operator.output), (*layout.inputs, layout.output)
    buffers = operand_buffers(operator.inputs, operator.output)

    def placed(places: Sequence[Place]) -> Plan | None:
        tensors = []
        for buffer, value, order, place in zip(buffers, values, orders, places, strict=True):
            if (strides := place.strides(value.strides(order))) is None:
                return None
            tensors.append(_Access(buffer.name, value, strides, place.offset, place.memory))
        return Plan(buffers, (), tuple(launches([tensors[-1], *tensors[:-1]])))

    plan = placed([Place()] * len(values))
    assert plan
    return OperatorPlan(plan, summary, placed=placed)


def _same_layouts(operator: Operator, orders: list[Order]) -> list[LayoutChoice]:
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


def _merged_axes(shape: Shape, tensors: list[_Access]) -> list[tuple[int, list[int]]]:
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


def _launch(formula: Formula, shape: Shape, tensors: list[_Access], target: Target) -> Launch:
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
