"""The way from a problem to a method: the method itself, or a lowering to it."""

from convsel.lowering import phases, swapped, transposed
from convsel.methods.method import Method
from convsel.problem.enums import Gradient
from convsel.problem.problem import ConvProblem

LOWERINGS: list[Method] = [phases.FFT_BY_PHASES]
"""Those of plain convolutions."""


def way_to(method: Method, p: ConvProblem) -> Method | str:
    """The way that takes the problem, or why none does."""
    if p.gradient is Gradient.WEIGHT:
        if not (own := method.weight_gradient):
            return "it has no form for a weight gradient"
        return swapped.lowering(own, p) if p.transposed else _first_that_takes([own], p)
    if p.transposed or p.gradient:
        return transposed.lowering(method, p, way_to)
    return _first_that_takes([method, *(m for m in LOWERINGS if m.name == method.name)], p)


def _first_that_takes(ways: list[Method], p: ConvProblem) -> Method | str:
    reasons = []
    for way in ways:
        if not (reason := way.rejection and way.rejection(p)):
            return way
        reasons.append(reason)
    return "; ".join(dict.fromkeys(reasons))
