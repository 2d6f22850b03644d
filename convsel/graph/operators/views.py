"""Views: operators that move nothing. An input in an order that they cannot use is copied."""

import math
from dataclasses import dataclass

from convsel.graph.operators.base import LayoutChoice, Operator
from convsel.graph.target import Target
from convsel.graph.values import Order, Value


@dataclass(eq=False, kw_only=True)
class Alias(Operator):
    """The same elements in C order."""

    src: Value

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The source."""
        return (self.src,)

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Return the C order."""
        return [LayoutChoice((self.src.planar,), self.output.planar)]

    def plan(self, layout: LayoutChoice, target: Target) -> None:
        """Return None, as a view launches nothing."""


@dataclass(eq=False, kw_only=True)
class Transpose(Alias):
    """The output's axis i is the source's `axes[i]`."""

    axes: tuple[int, ...]

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Keep the source's memory as it is."""
        return [LayoutChoice(orders, tuple(map(self.axes.index, orders[0])))]


@dataclass(eq=False, kw_only=True)
class Reshape(Alias):
    """Groups of axes become other groups, as (6, 4, 5) becomes (2, 3, 20).

    Only the axes within a group must be adjacent in memory, so a reshape is often a view even of a
    channels-last tensor.
    """

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Return the groups in their present order, in C order, and with the channels last."""
        groups = self._axis_groups()
        found = (
            sorted(groups, key=lambda group: orders[0].index(group[0][-1])),
            groups,
            sorted(groups, key=lambda group: group[1] == (1,)),
        )
        pairs = (
            [sum((group[side] for group in ordered), ()) for side in (0, 1)] for ordered in found
        )
        return list(dict.fromkeys(LayoutChoice((src,), dst) for src, dst in pairs))

    def _axis_groups(self) -> list[tuple[Order, Order]]:
        """Pair the smallest groups of the source's and the output's axes that are equal in size."""
        sides, groups = [list(value.planar) for value in (self.src, self.output)], []
        while sides[0]:
            src, dst = [sides[0].pop(0)], [sides[1].pop(0)]
            while True:
                src_size = math.prod(self.src.shape[axis] for axis in src)
                dst_size = math.prod(self.output.shape[axis] for axis in dst)
                if src_size == dst_size:
                    break
                if src_size < dst_size:
                    src.append(sides[0].pop(0))
                else:
                    dst.append(sides[1].pop(0))
            groups.append((tuple(src), tuple(dst)))
        return groups
