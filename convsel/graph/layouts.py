"""Choosing every operator's layout together, with the changes of layout between them counted."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from convsel.errors import UnsupportedError
from convsel.graph.graph import Graph
from convsel.graph.operators.base import LayoutChoice, Operator
from convsel.graph.target import Target
from convsel.graph.values import Order, Value
from convsel.plan.symbolic import nominal

_BEAM_WIDTH = 16
"""The search is exact while the values in use have no more combinations of layouts than this."""
_LAYOUT_CHANGE_PASSES = {"cpu": 5, "gpu": 6}
"""A change of layout takes about as long as moving the bytes this often."""


class _Path(NamedTuple):
    """Choices for the operators so far, and the orders that each value still in use then has."""

    seconds: float
    available: Mapping[Value, tuple[Order, ...]]
    last: LayoutChoice | None = None
    before: "_Path | None" = None


def choose_layouts(
    graph: Graph, target: Target, name: Callable[[Operator], str]
) -> list[LayoutChoice]:
    """Choose every operator's layout by dynamic programming. `name` is for error messages."""
    last_use = {value: operator for operator in graph.operators for value in operator.inputs}
    paths = [_Path(0.0, {value: (value.planar,) for value in graph.inputs.values()})]
    for operator in graph.operators:
        inputs, options = operator.inputs, dict[tuple[Order, ...], list[LayoutChoice]]()
        best: dict[object, _Path] = {}
        for path in paths:
            # The first order is the one that a value is made in, and the last its newest copy's.
            for which in (0, -1):
                orders = tuple(path.available.get(v, (v.planar,))[which] for v in inputs)
                try:
                    options[orders] = options.get(orders) or operator.layout_choices(orders, target)
                except UnsupportedError as error:
                    raise UnsupportedError(f"{name(operator)}: {error}") from None
                for option in options[orders]:
                    available, seconds = dict(path.available), path.seconds + option.seconds
                    for value, order in zip(inputs, option.inputs, strict=True):
                        if value.data is None and order not in available[value]:
                            available[value] += (order,)
                            passes = _LAYOUT_CHANGE_PASSES[target.facts.kind]
                            seconds += target.pass_seconds(passes * 4 * nominal(value.size))
                    available = {
                        v: kept
                        for v, kept in available.items()
                        if last_use.get(v, operator) is not operator
                    }
                    available[operator.output] = (option.output,)
                    available |= {each: (each.planar,) for each in operator.side_outputs}
                    key = tuple(available.values())
                    if key not in best or seconds < best[key].seconds:
                        best[key] = _Path(seconds, available, option, path)
        paths = sorted(best.values(), key=lambda path: path.seconds)[:_BEAM_WIDTH]
    chosen, path = [], paths[0]
    while path.last and path.before:
        chosen.append(path.last)
        path = path.before
    return chosen[::-1]
