"""Enlarging a network's output one axis at a time.

Outputs are planar, and a CPU has no vectors for taps along a row of a plane. So an enlargement
along both axes would run with the channels last, and its large result would then be transposed.
If the rows are widened first, only a small tensor is transposed, and the second pass blends whole
rows.
"""

from dataclasses import replace

import numpy as np

from convsel.graph.graph import Graph
from convsel.graph.operators.base import Operator
from convsel.graph.operators.elementwise import Elementwise
from convsel.graph.operators.window import Window
from convsel.graph.target import Target
from convsel.graph.values import Value
from convsel.plan.symbolic import nominal


def separate_output_resizes(graph: Graph, target: Target) -> Graph:
    """Return the graph with two passes for each such enlargement, if the target is a CPU."""
    if not target.loops:
        return graph
    planar, backwards = set(graph.outputs.values()), list[Operator]()
    for operator in reversed(graph.operators):
        if operator.output in planar and isinstance(operator, Elementwise):
            planar.update(operator.inputs)
        if operator.output in planar and type(operator) is Window and _enlarges(operator):
            backwards += reversed(_passes(operator))
        else:
            backwards.append(operator)
    return replace(graph, operators=backwards[::-1])


def _enlarges(window: Window) -> bool:
    """Whether it resizes the last two axes, and at least doubles the height.

    A narrower type than float32 would round the result of the first pass.
    """
    src, dst = window.src, window.output
    return (
        sorted(each.axis for each in window.taps) == [src.rank - 2, src.rank - 1]
        and (window.mode == "PICK" or (window.mode == "WEIGHTED_SUM" and window.fill == 0))
        and not any(each.pool for each in window.taps)
        and dst.dtype == np.float32
        and nominal(dst.shape[-2]) >= 2 * nominal(src.shape[-2])
    )


def _passes(window: Window) -> tuple[Window, Window]:
    down, across = sorted(window.taps, key=lambda each: each.axis)
    widened = Value((*window.src.shape[:-1], window.output.shape[-1]), window.output.dtype)
    return replace(window, taps=(across,), output=widened), replace(
        window, taps=(down,), src=widened
    )
