"""Routing a problem to a method: directly, or through a lowering."""

from functools import lru_cache

from convsel.lowering import channels_last, phases, transposed
from convsel.lowering.equivalent import Equivalence
from convsel.methods.gradient.methods import GEMM_GRADIENT
from convsel.methods.method import Method
from convsel.problem.enums import Gradient
from convsel.problem.problem import ConvProblem
from convsel.problem.stand_ins import adjoint, along_depth

LOWERINGS: list[Method] = [phases.POLYPHASE_FFT]
"""The lowerings of plain convolutions."""


@lru_cache(16)
def _of_adjoint(p: ConvProblem) -> ConvProblem:
    return adjoint(p).weight_gradient()


_SWAPPED = Equivalence("swapped", _of_adjoint, swaps=True)
"""The weight gradient of a transposed convolution is its adjoint's, with the inputs swapped."""
_ALONG_DEPTH = Equivalence("along_depth", along_depth)


def route_to(method: Method, p: ConvProblem) -> Method | str:
    """The method or the lowering of it that accepts the problem, or the reason why none does."""
    if p.gradient is Gradient.WEIGHT:
        if not (gradient := method.weight_gradient):
            return "it has no form for a weight gradient"
        if gradient == GEMM_GRADIENT:
            gradient = channels_last.GEMM_GRADIENT_WITH_COPIES
        return _SWAPPED.of(gradient, p) if p.transposed else _first_accepting([gradient], p)
    if p.transposed or p.gradient:
        return transposed.lowering(method, p, route_to)
    route = _first_accepting([method, *(m for m in LOWERINGS if m.name == method.name)], p)
    if isinstance(route, str) and along_depth(p) is not p:
        return _ALONG_DEPTH.of(method, p)
    return route


def _first_accepting(routes: list[Method], p: ConvProblem) -> Method | str:
    reasons = []
    for route in routes:
        if not (reason := route.rejection and route.rejection(p)):
            return route
        reasons.append(reason)
    return "; ".join(dict.fromkeys(reasons))
