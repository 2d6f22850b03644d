"""Choosing every step's layout together, with the changes of layout between them counted."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from convsel.errors import UnsupportedError
from convsel.graph.graph import Graph
from convsel.graph.steps.step import Arrangement, Step
from convsel.graph.target import Target
from convsel.graph.values import Order, Value

_PATHS_KEPT = 16
"""The search is exact while the values in use have no more combinations of layouts than this."""
_CHANGE_PASSES = {"cpu": 5, "gpu": 6}
"""A change of layout takes about as long as moving the bytes this often."""


class _Path(NamedTuple):
    """Choices for the steps so far, and the orders that each value still in use then has."""

    seconds: float
    held: Mapping[Value, tuple[Order, ...]]
    last: Arrangement | None = None
    before: "_Path | None" = None


def arrange(graph: Graph, target: Target, name: Callable[[Step], str]) -> list[Arrangement]:
    """An arrangement for each step, by dynamic programming. `name` is for errors."""
    last_use = {value: step for step in graph.steps for value in step.inputs}
    paths = [_Path(0.0, {value: (value.planar,) for value in graph.inputs.values()})]
    for step in graph.steps:
        inputs, options = step.inputs, dict[tuple[Order, ...], list[Arrangement]]()
        best: dict[object, _Path] = {}
        for path in paths:
            # The first order is the one that a value is made in, and the last its newest copy's.
            for which in (0, -1):
                orders = tuple(path.held.get(v, (v.planar,))[which] for v in inputs)
                try:
                    options[orders] = options.get(orders) or step.arrangements(orders, target)
                except UnsupportedError as error:
                    raise UnsupportedError(f"{name(step)}: {error}") from None
                for option in options[orders]:
                    held, seconds = dict(path.held), path.seconds + option.seconds
                    for value, order in zip(inputs, option.inputs, strict=True):
                        if value.data is None and order not in held[value]:
                            held[value] += (order,)
                            passes = _CHANGE_PASSES[target.facts.kind]
                            seconds += target.pass_seconds(passes * 4 * value.size)
                    held = {v: own for v, own in held.items() if last_use.get(v, step) is not step}
                    held[step.output] = (option.output,)
                    key = tuple(held.values())
                    if key not in best or seconds < best[key].seconds:
                        best[key] = _Path(seconds, held, option, path)
        paths = sorted(best.values(), key=lambda path: path.seconds)[:_PATHS_KEPT]
    chosen, path = [], paths[0]
    while path.last and path.before:
        chosen.append(path.last)
        path = path.before
    return chosen[::-1]
