"""`Window`: pooling, resizing, padding and gathering, by tables for window.cl."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from convsel.graph.operators.base import LayoutChoice, Operator, OperatorPlan
from convsel.graph.operators.launching import element_type, ends, lanes, launch, struct
from convsel.graph.target import Target
from convsel.graph.values import Array, Order, Value
from convsel.plan.plan import Buffer, Plan, Role, View
from convsel.plan.sizes import ceil_div

Mode: TypeAlias = Literal["PICK", "MAXIMUM", "WEIGHTED_SUM"]


class TapTable(NamedTuple):
    """For each output along an axis, the places that it reads and their weights: [output][tap]."""

    axis: int
    places: Array
    weights: Array | None = None


@dataclass(eq=False, kw_only=True)
class Window(Operator):
    """Along one or two axes. A negative place stands for `fill`."""

    src: Value
    taps: tuple[TapTable, ...]
    mode: Mode
    fill: float = 0.0

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The source."""
        return (self.src,)

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """The source's own, and channels last, where a CPU has whole vectors to work on."""
        found, taps = [], math.prod(each.places.shape[1] for each in self.taps)
        for order in dict.fromkeys((orders[0], self.src.channels_last)):
            inner = self._sizes(order)[0][-1]
            waste = target.facts.vector_width / lanes(inner, target) if target.loops else 1
            seconds = target.pass_seconds(self.output.nbytes * (1 + taps / 2) * waste)
            found.append(LayoutChoice((order,), self.output.order(self._whole(order)), seconds))
        return found

    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan:
        """One launch, with its tables."""
        (outer, height, middle, width, inner), tables = self._sizes(layout.inputs[0])
        vector, (out_height, out_width) = lanes(inner, target), (len(t.places) for t in tables)
        items = outer * out_height * middle * out_width * ceil_div(inner, vector)
        places = np.concatenate([t.places for t in tables], None).astype(np.int32)
        weights = np.concatenate(
            [np.ones(t.places.shape) if t.weights is None else t.weights for t in tables], None
        ).astype(np.float32)
        defines: dict[str, int | str] = {
            "VEC": vector,
            "TYPE": element_type(self.src.dtype),
            "MODE": self.mode,
            "TAPS_Y": tables[0].places.shape[1],
            "TAPS_X": tables[1].places.shape[1],
            "GAPS": int(places.min() < 0),
        }
        sizes = struct([items, height, middle, width, inner, out_height, out_width], [self.fill])
        views = {name: View(name) for name in ("dst", "src1", "places", "weights")}
        run = launch("window", defines, items, target, **views, w=sizes)
        constants = (
            Buffer(name, table.nbytes, Role.CONSTANT, table.tobytes())
            for name, table in (("places", places), ("weights", weights))
        )
        return OperatorPlan(
            Plan((*ends(self.inputs, self.output), *constants), (), (run,)), "window"
        )

    def _whole(self, order: Order) -> Order:
        """With the axes that have one element only in the source."""
        shape = tuple(map(max, self.src.shape, self.output.shape))
        whole = Value(shape, self.src.dtype).completed(order)
        return (*(each.axis for each in self.taps if each.axis not in whole), *whole)

    def _sizes(self, order: Order) -> tuple[list[int], list[TapTable]]:
        """The source as the kernel sees it, and the tables of Y and X."""
        whole, sizes, start = self._whole(order), list[int](), 0
        tables = sorted(self.taps, key=lambda each: whole.index(each.axis))
        for each in tables:
            end = whole.index(each.axis)
            sizes += (
                math.prod(self.src.shape[a] for a in whole[start:end]),
                self.src.shape[each.axis],
            )
            start = end + 1
        sizes.append(math.prod(self.src.shape[axis] for axis in whole[start:]))
        if len(tables) == 1:
            return [1, 1, *sizes], [TapTable(-1, np.zeros((1, 1), int)), *tables]
        return sizes, tables
