"""Steps that move nothing. An order that they cannot use is changed first."""

import math
from dataclasses import dataclass

from convsel.graph.operators.base import LayoutChoice, Operator
from convsel.graph.target import Target
from convsel.graph.values import Order, Value


@dataclass(eq=False, kw_only=True)
class Alias(Operator):
    """The same elements, as a C array."""

    src: Value

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The source."""
        return (self.src,)

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Only the planar one."""
        return [LayoutChoice((self.src.planar,), self.output.planar)]

    def plan(self, layout: LayoutChoice, target: Target) -> None:
        """There is none."""


@dataclass(eq=False, kw_only=True)
class Transpose(Alias):
    """The output's axis i is the source's `axes[i]`."""

    axes: tuple[int, ...]

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """The source's own."""
        return [LayoutChoice(orders, tuple(map(self.axes.index, orders[0])))]


@dataclass(eq=False, kw_only=True)
class Reshape(Alias):
    """Runs of axes become other runs, and only the axes within a run must lie together."""

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """The runs as they lie now, as a C array has them, and with the channels last."""
        runs = self._runs()
        found = (
            sorted(runs, key=lambda run: orders[0].index(run[0][-1])),
            runs,
            sorted(runs, key=lambda run: run[1] == (1,)),
        )
        pairs = ([sum((run[side] for run in own), ()) for side in (0, 1)] for own in found)
        return list(dict.fromkeys(LayoutChoice((src,), dst) for src, dst in pairs))

    def _runs(self) -> list[tuple[Order, Order]]:
        """The shortest runs of the source's and the output's axes that have equal sizes."""
        cuts = [
            {math.prod(value.shape[: axis + 1]): i for i, axis in enumerate(value.planar, 1)}
            for value in (self.src, self.output)
        ]
        runs, src, dst = [], 0, 0
        for size in sorted(cuts[0].keys() & cuts[1].keys()):
            runs.append(
                (self.src.planar[src : cuts[0][size]], self.output.planar[dst : cuts[1][size]])
            )
            src, dst = cuts[0][size], cuts[1][size]
        return runs
