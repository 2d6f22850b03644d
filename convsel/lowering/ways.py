"""The way from a problem to a method: the method itself, or a lowering to it."""

from functools import lru_cache

from convsel.lowering import phases, transposed, widening
from convsel.lowering.restated import Restatement
from convsel.methods.gradient.methods import GEMM_GRADIENT
from convsel.methods.method import Method
from convsel.problem.enums import Gradient
from convsel.problem.problem import ConvProblem
from convsel.problem.stand_ins import adjoint, along_depth

LOWERINGS: list[Method] = [phases.FFT_BY_PHASES]
"""Those of plain convolutions."""


@lru_cache(16)
def _of_adjoint(p: ConvProblem) -> ConvProblem:
    return adjoint(p).weight_gradient()


_SWAPPED = Restatement("swapped", _of_adjoint, swaps=True)
"""The weight gradient of a transposed convolution is its adjoint's, with the inputs swapped."""
_ALONG_DEPTH = Restatement("along_depth", along_depth)


def way_to(method: Method, p: ConvProblem) -> Method | str:
    """The way that takes the problem, or why none does."""
    if p.gradient is Gradient.WEIGHT:
        if not (own := method.weight_gradient):
            return "it has no form for a weight gradient"
        own = widening.GEMM_GRADIENT_WIDENED if own == GEMM_GRADIENT else own
        return _SWAPPED.of(own, p) if p.transposed else _first_that_takes([own], p)
    if p.transposed or p.gradient:
        return transposed.lowering(method, p, way_to)
    way = _first_that_takes([method, *(m for m in LOWERINGS if m.name == method.name)], p)
    if isinstance(way, str) and along_depth(p) is not p:
        return _ALONG_DEPTH.of(method, p)
    return way


def _first_that_takes(ways: list[Method], p: ConvProblem) -> Method | str:
    reasons = []
    for way in ways:
        if not (reason := way.rejection and way.rejection(p)):
            return way
        reasons.append(reason)
    return "; ".join(dict.fromkeys(reasons))
