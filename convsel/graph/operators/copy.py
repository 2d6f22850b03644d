"""`Copy`: slices, concatenations and broadcasts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from convsel.graph.operators.base import LayoutChoice, Operator, OperatorPlan, Range
from convsel.graph.operators.elementwise import accesses, box_launch, same_layouts
from convsel.graph.operators.gathering import Rows, Run, gather
from convsel.graph.operators.launching import operand_buffers
from convsel.graph.target import Target
from convsel.graph.values import Order, Shape, Value
from convsel.plan.places import Place
from convsel.plan.plan import Plan
from convsel.plan.symbolic import is_traced, nominal

_LONGEST_GATHERED_AXIS = 4096
"""One launch for many regions needs a table as long as the axis."""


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
        """The regions' sources, each once."""
        return tuple(dict.fromkeys(region.src for region in self.regions))

    @property
    def axis(self) -> int | None:
        """The axis that all regions are ranges of, if they have the whole of every other."""
        if any(step != 1 for region in self.regions for step in region.steps):
            return None
        shapes = [shape for each in self.regions for shape in (each.shape, each.src.shape)]
        cut = [a for a, size in enumerate(self.output.shape) if any(s[a] != size for s in shapes)]
        if len(cut) != 1 or any(r.shape[cut[0]] > r.src.shape[cut[0]] for r in self.regions):
            return None
        return cut[0]

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Return the order of each source.

        Convolutions can use a range of the outermost or the innermost axis, which is then free.
        """
        given = [o for v, o in zip(self.inputs, orders, strict=True) if v.data is None]
        axis, seconds = self.axis, target.pass_seconds(2 * nominal(self.output.nbytes))
        return [
            each._replace(seconds=seconds if axis in each.output[1:-1] else 0.0)
            for each in same_layouts(self, given)
        ]

    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan:
        """Return the launches for the regions that are not in their places already."""
        placed = partial(
            self._gathered if self._can_gather(layout) else self._boxes, layout, target
        )
        planned = OperatorPlan.for_any_places(placed, len(self.inputs) + 1, "copy")
        return replace(planned, ranges=self._ranges(layout))

    def _boxes(self, layout: LayoutChoice, target: Target, places: Sequence[Place]) -> Plan | None:
        """Return a plan with a launch for each region."""
        if not (tensors := accesses(self, layout, places)):
            return None
        run, sources = [], dict(zip(self.inputs, tensors[1:], strict=True))
        for region in self.regions:
            dst = tensors[0].box(region.destination, [1] * self.output.rank)
            src = sources[region.src].box(region.starts, region.steps)
            if not src.is_same(dst, region.shape):
                run.append(box_launch(region.src, region.shape, [dst, src], target))
        return Plan(operand_buffers(self.inputs, self.output), (), tuple(run))

    def _can_gather(self, layout: LayoutChoice) -> bool:
        """Whether there are several slices of one short axis, in the output's type and order."""
        if sum(not each.reads_all for each in self.regions) < 2 or (axis := self.axis) is None:
            return False
        indices = [(r.shape[axis], r.starts[axis], r.destination[axis]) for r in self.regions]
        pairs = zip(self.inputs, layout.inputs, strict=True)
        return (
            not is_traced(indices)
            and self.output.shape[axis] <= _LONGEST_GATHERED_AXIS
            and all((v.dtype, o) == (self.output.dtype, v.order(layout.output)) for v, o in pairs)
        )

    def _gathered(
        self, layout: LayoutChoice, target: Target, places: Sequence[Place]
    ) -> Plan | None:
        """Return a plan that copies the regions together."""
        axis, inputs = self.axis, self.inputs
        assert axis is not None
        outer = math.prod(self.output.shape[a] for a in layout.output[: layout.output.index(axis)])
        inner, buffers = (
            self.output.strides(layout.output)[axis],
            operand_buffers(inputs, self.output),
        )
        tensors = []
        for buffer, value, place in zip(buffers, (*inputs, self.output), places, strict=True):
            if (pitch := place.pitch_of(value.shape[axis] * inner)) is None:
                return None
            tensors.append(Rows(buffer.name, place.offset, pitch))
        runs = [
            Run(inputs.index(r.src), r.starts[axis], r.destination[axis], r.shape[axis])
            for r in self.regions
        ]
        sizes, dtype = (outer, inner), self.output.dtype
        run, tables = gather(tensors[:-1], tensors[-1], runs, sizes, dtype, target)
        return Plan((*buffers, *tables), (), tuple(run))

    def _ranges(self, layout: LayoutChoice) -> tuple[Range, ...]:
        """A slice can be a range of its source, and a whole source a range of the output."""
        found, inputs = [], self.inputs
        for region in () if self._can_gather(layout) else self.regions:
            number, last = inputs.index(region.src), len(inputs)
            src, dst = (region.src, layout.inputs[number]), (self.output, layout.output)
            if region.src.dtype != self.output.dtype or any(step != 1 for step in region.steps):
                continue
            if len(self.regions) == 1 and (place := _place_in(*src, *dst, region.starts)):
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
