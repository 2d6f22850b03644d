"""Choosing every operator's layout together, with the changes of layout between them counted."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from convsel.errors import UnsupportedError
from convsel.graph.graph import Graph
from convsel.graph.operators.base import LayoutChoice, Operator
from convsel.graph.target import Target
from convsel.graph.values import Order, Value

_PATHS_KEPT = 16
"""The search is exact while the values in use have no more combinations of layouts than this."""
_CHANGE_PASSES = {"cpu": 5, "gpu": 6}
"""A change of layout takes about as long as moving the bytes this often."""


class _Path(NamedTuple):
    """Choices for the operators so far, and the orders that each value still in use then has."""

    seconds: float
    held: Mapping[Value, tuple[Order, ...]]
    last: LayoutChoice | None = None
    before: "_Path | None" = None


def choose_layouts(
    graph: Graph, target: Target, name: Callable[[Operator], str]
) -> list[LayoutChoice]:
    """An arrangement for each operator, by dynamic programming. `name` is for errors."""
    last_use = {value: operator for operator in graph.operators for value in operator.inputs}
    paths = [_Path(0.0, {value: (value.planar,) for value in graph.inputs.values()})]
    for operator in graph.operators:
        inputs, options = operator.inputs, dict[tuple[Order, ...], list[LayoutChoice]]()
        best: dict[object, _Path] = {}
        for path in paths:
            # The first order is the one that a value is made in, and the last its newest copy's.
            for which in (0, -1):
                orders = tuple(path.held.get(v, (v.planar,))[which] for v in inputs)
                try:
                    options[orders] = options.get(orders) or operator.layout_choices(orders, target)
                except UnsupportedError as error:
                    raise UnsupportedError(f"{name(operator)}: {error}") from None
                for option in options[orders]:
                    held, seconds = dict(path.held), path.seconds + option.seconds
                    for value, order in zip(inputs, option.inputs, strict=True):
                        if value.data is None and order not in held[value]:
                            held[value] += (order,)
                            passes = _CHANGE_PASSES[target.facts.kind]
                            seconds += target.pass_seconds(passes * 4 * value.size)
                    held = {
                        v: own
                        for v, own in held.items()
                        if last_use.get(v, operator) is not operator
                    }
                    held[operator.output] = (option.output,)
                    key = tuple(held.values())
                    if key not in best or seconds < best[key].seconds:
                        best[key] = _Path(seconds, held, option, path)
        paths = sorted(best.values(), key=lambda path: path.seconds)[:_PATHS_KEPT]
    chosen, path = [], paths[0]
    while path.last and path.before:
        chosen.append(path.last)
        path = path.before
    return chosen[::-1]
