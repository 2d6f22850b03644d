"""`Window`: pooling, resizing, padding and gathering, by tables for window.cl."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import getitem
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from convsel.graph.operators.base import LayoutChoice, Operator, OperatorPlan
from convsel.graph.operators.launching import (
    element_type,
    launch,
    operand_buffers,
    pack_struct,
    vector_width,
)
from convsel.graph.target import Target
from convsel.graph.values import Array, Order, Value
from convsel.plan.places import Place
from convsel.plan.plan import Buffer, Plan, Role, View
from convsel.plan.sizes import ceil_div
from convsel.plan.symbolic import derive, largest, nominal
from convsel.problem.axis import Axis

Mode: TypeAlias = Literal["PICK", "MAXIMUM", "WEIGHTED_SUM"]
_PACKED_TYPES = {"UINT8": 4, "INT8": 4, "BFLOAT16": 2}


class TapTable(NamedTuple):
    """The input indices that each output along an axis reads, and their weights: [output][tap]."""

    axis: int
    indices: Array
    weights: Array | None = None
    pool: Axis | None = None
    """The geometry, if the taps are a pool's window and all have the same weight."""

    @classmethod
    def derived(cls, axis: int, make: Callable[..., tuple[Array, Any]], *sizes: Any) -> "TapTable":
        """Return the table whose indices and weights a function makes from sizes that may vary."""
        pair = derive(make, *sizes)
        return cls(axis, derive(getitem, pair, 0), derive(getitem, pair, 1))

    @property
    def outputs(self) -> int:
        """The size of the output along the axis."""
        outputs: int = derive(len, self.indices)
        return outputs

    @property
    def length(self) -> int:
        """The number of taps that each output reads."""
        return int(derive(np.size, self.indices, 1))


@dataclass(eq=False, kw_only=True)
class Window(Operator):
    """Combines the taps of each output along one or two axes. A negative index reads `fill`."""

    src: Value
    taps: tuple[TapTable, ...]
    mode: Mode
    fill: float = 0.0

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The source."""
        return (self.src,)

    @property
    def pool(self) -> tuple[Axis, ...] | None:
        """Its geometry along each spatial axis, if it is a pool whose padding counts as `fill`.

        PyTorch can also pool along the first two axes, and then this is None.
        """
        given = {each.axis: each.pool for each in self.taps if each.pool and each.axis >= 2}
        if len(given) < len(self.taps):
            return None
        return tuple(given.get(n, Axis(self.src.shape[n], 1)) for n in range(2, self.src.rank))

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Return the source's order, and channels last, which gives a CPU full vectors."""
        found, taps = [], math.prod(each.length for each in self.taps)
        for order in dict.fromkeys((orders[0], self.src.channels_last)):
            inner = nominal(self._sizes(order)[0][-1])
            waste = target.facts.vector_width / vector_width(inner, target) if target.loops else 1
            seconds = target.pass_seconds(nominal(self.output.nbytes) * (1 + taps / 2) * waste)
            found.append(
                LayoutChoice((order,), self.output.order(self._full_order(order)), seconds)
            )
        return found

    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan:
        """Return one launch, with its tables."""
        placed = partial(self._placed, layout.inputs[0], target)
        return OperatorPlan.for_any_places(placed, 2, "window")

    def _placed(self, order: Order, target: Target, places: Sequence[Place]) -> Plan | None:
        """Return the plan for a source and an output that may be ranges along the inner axes."""
        (outer, height, middle, width, inner), tables = self._sizes(order)
        addressing = list[int]()
        for place in places:
            if (pitch := place.pitch_of(inner)) is None:
                return None
            addressing += place.offset, pitch
        per_lane = self._elements_per_lane(inner, target)
        vector = vector_width(inner // per_lane, target, addressing, self.src.dtype.itemsize)
        out_height, out_width = (t.outputs for t in tables)
        items = outer * out_height * middle * out_width * ceil_div(inner, vector * per_lane)
        indices, weights = derive(_index_bytes, *tables), derive(_weight_bytes, *tables)
        defines: dict[str, int | str] = {
            "VEC": vector,
            "PER_LANE": per_lane,
            "TYPE": element_type(self.src.dtype),
            "MODE": self.mode,
            "TAPS_Y": tables[0].length,
            "TAPS_X": tables[1].length,
            "GAPS": int(bool(derive(_has_gaps, *(t.indices for t in tables)))),
        }
        sizes = pack_struct(
            [items, height, middle, width, inner, out_height, out_width, *addressing], [self.fill]
        )
        views = {name: View(name) for name in ("dst", "src1", "indices", "weights")}
        run = launch("window", defines, items, target, **views, w=sizes)
        constants = (
            Buffer(name, derive(len, table), Role.CONSTANT, table)
            for name, table in (("indices", indices), ("weights", weights))
        )
        return Plan((*operand_buffers(self.inputs, self.output), *constants), (), (run,))

    def _elements_per_lane(self, inner: int, target: Target) -> int:
        """A CPU compares and moves small elements as whole words, where they fill a vector."""
        count = _PACKED_TYPES.get(element_type(self.src.dtype), 1)
        is_packed = count > 1 and target.loops and self.mode != "WEIGHTED_SUM"
        return count if is_packed and inner >= 4 * count else 1

    def _full_order(self, order: Order) -> Order:
        """Extend an order by the axes that have size 1 in the source but not in the output."""
        shape = tuple(map(largest, self.src.shape, self.output.shape))
        full = Value(shape, self.src.dtype).completed(order)
        return (*(each.axis for each in self.taps if each.axis not in full), *full)

    def _sizes(self, order: Order) -> tuple[list[int], list[TapTable]]:
        """Return the source's five sizes as the kernel sees them, and the tables of Y and X."""
        full, sizes, start = self._full_order(order), list[int](), 0
        tables = sorted(self.taps, key=lambda each: full.index(each.axis))
        for each in tables:
            end = full.index(each.axis)
            sizes += (
                math.prod(self.src.shape[a] for a in full[start:end]),
                self.src.shape[each.axis],
            )
            start = end + 1
        sizes.append(math.prod(self.src.shape[axis] for axis in full[start:]))
        if len(tables) == 1:
            return [1, 1, *sizes], [TapTable(-1, np.zeros((1, 1), int)), *tables]
        return sizes, tables


def _index_bytes(*tables: TapTable) -> bytes:
    return np.concatenate([each.indices for each in tables], None).astype(np.int32).tobytes()


def _weight_bytes(*tables: TapTable) -> bytes:
    weights = [np.ones(t.indices.shape) if t.weights is None else t.weights for t in tables]
    return np.concatenate(weights, None).astype(np.float32).tobytes()


def _has_gaps(*indices: Array) -> bool:
    return any(each.min() < 0 for each in indices)
