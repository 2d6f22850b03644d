"""`Reduce`: sums and extremes along some axes, from which softmax and the norms are made."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from convsel.graph.operators.base import LayoutChoice, Operator, OperatorPlan
from convsel.graph.operators.launching import (
    element_type,
    launch,
    operand_buffers,
    pack_struct,
    vector_width,
)
from convsel.graph.operators.sweep import Sweep, pixel_sums_plan
from convsel.graph.target import Target
from convsel.graph.values import Order, Value
from convsel.plan.plan import Buffer, Launch, Plan, Role, View
from convsel.plan.sizes import FLOAT_BYTES, ceil_div, even_piece
from convsel.plan.symbolic import is_traced

ReduceFunction: TypeAlias = Literal["SUM", "MAXIMUM", "MINIMUM"]
ReduceTerm: TypeAlias = Literal["PLAIN", "SQUARED", "EXPONENTIAL"]

_MAX_ROWS = 256
"""What one item reduces in a pass. Short sums stay accurate, and give a GPU enough items."""
_WARP = 32
_FEWEST_CHANNELS = 8


@dataclass(eq=False, kw_only=True)
class Reduce(Operator):
    """Applies `function` to a term of each element along `axes`, and divides by `divisor`.

    The term is x, `(x - centre) ** 2` or `exp(x - centre)`. The output and the centre have size 1
    along the axes.
    """

    src: Value
    axes: tuple[int, ...]
    function: ReduceFunction = "SUM"
    term: ReduceTerm = "PLAIN"
    centre: Value | None = None
    divisor: float = 1.0

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The source, and the centre."""
        return (self.src, self.centre) if self.centre else (self.src,)

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Return the order nearest to the source's in which the reduced axes are adjacent."""
        reduced = [axis for axis in orders[0] if axis in self.axes]
        last = orders[0].index(reduced[-1]) if reduced else 0
        order = (
            *(a for a in orders[0][:last] if a not in reduced),
            *reduced[:-1],
            *orders[0][last:],
        )
        kept = self.output.order(order)
        return [LayoutChoice((order, kept)[: len(self.inputs)], kept)]

    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan:
        """Return passes that each shorten the reduced axis, until one element is left."""
        order, shape = layout.inputs[0], self.src.shape
        last = max((i for i, axis in enumerate(order) if axis in self.axes), default=-1)
        inner = math.prod(shape[axis] for axis in order[last + 1 :])
        outer, count = self.output.size // inner, self.src.size // self.output.size
        if self._sums_pixels(inner, target):
            sweep = Sweep(outer, count, int(inner), self.src.dtype, target.facts)
            return OperatorPlan(
                pixel_sums_plan(sweep, self.output.dtype, self.divisor), "reduction"
            )
        buffers, run = list(operand_buffers(self.inputs, self.output)), list[Launch]()
        src, all_lanes = "src1", target.facts.vector_width if target.loops else _WARP
        while src != "dst":
            rows_at_once = (
                all_lanes // inner if inner <= all_lanes // 2 and count >= 4 * all_lanes else 1
            )
            if across := target.loops and inner == 1 and vector_width(count, target) > 1:
                rows_at_once = vector_width(count, target)
            span, width = count * inner, rows_at_once * inner
            length = even_piece(ceil_div(count, rows_at_once), _MAX_ROWS) * width
            pieces, first = ceil_div(span, length), not run
            count = pieces if across else pieces * rows_at_once
            dst = f"partial {len(run)}" if count > 1 else "dst"
            if count > 1:
                buffers.append(Buffer(dst, outer * count * inner * FLOAT_BYTES, Role.SCRATCH))
            vector = vector_width(width, target) if target.loops else 1
            items = outer * pieces * ceil_div(width, vector)
            defines: dict[str, int | str] = {
                "VEC": vector,
                "ACROSS": int(across),
                "FOLD": self.function,
                "TERM": self.term if first else "PLAIN",
                "SRC_TYPE": element_type(self.src.dtype) if first else "FLOAT32",
                "DST_TYPE": "FLOAT32" if count > 1 else element_type(self.output.dtype),
            }
            sizes = [items, span, length, pieces, width, inner]
            arguments = {
                "dst": View(dst),
                "src": View(src),
                "centres": View("src2") if first and self.centre else None,
            }
            box = pack_struct(sizes, [1 if count > 1 else self.divisor])
            effort = items * (length // width if target.loops else 1)
            run.append(launch("reduce", defines, effort, target, **arguments, box=box))
            src = dst
        return OperatorPlan(Plan(tuple(buffers), (), tuple(run)), "reduction")

    def _sums_pixels(self, inner: int, target: Target) -> bool:
        """Whether it is a plain sum of rows, which an NVIDIA GPU's work-groups share."""
        is_plain = (self.function, self.term) == ("SUM", "PLAIN") and not is_traced(inner)
        return is_plain and bool(target.facts.tensor_cores) and inner >= _FEWEST_CHANNELS
