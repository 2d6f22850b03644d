"""Moving the start of a formula into the epilogue of the convolution that it follows.

A float convolution takes a scale and a bias for each channel, then a residual, then an activation.
integer_epilogue.py has what an 8-bit one takes.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from convsel.graph.formula import Formula, operands, parts, substituted
from convsel.graph.operators.convolution import Convolution, replace_if_runnable
from convsel.graph.values import Array, Value
from convsel.graph.weight_folding import can_fold
from convsel.problem.enums import ActivationFunction as F
from convsel.problem.infos import ActivationLayerInfo

_Conv = TypeVar("_Conv", bound=Convolution)


def absorb_epilogue(
    conv: Convolution, formula: Formula, with_residual: bool, may_scale: bool
) -> Formula:
    """Change a convolution to compute as much of a formula as it can, and return the rest.

    The convolution's output is a new value if it has changed. Without `may_scale`, nothing is
    folded into its weights.
    """
    while (rest := absorb(conv, formula, partial(_take_affine, may_scale))) is not formula:
        formula = rest
    if with_residual:
        formula = absorb(conv, formula, _take_residual)
    return absorb(conv, formula, _take_activation)


def absorb(conv: _Conv, formula: Formula, take: Callable[[_Conv, Formula], bool]) -> Formula:
    """Offer the parts that hold every use of the convolution's output, the largest first.

    `take` changes the convolution so that it computes a part, and says whether it could.
    """
    old, new = conv.output, Value(conv.output.shape, conv.output.dtype)
    for part in parts(formula):
        if isinstance(part, tuple) and old in operands(part):
            rest = substituted(formula, part, new)
            if old not in operands(rest) and take(conv, part):
                conv.output = new
                return rest
    return formula


def _change_problem(conv: Convolution, **fields: Any) -> bool:
    if problem := replace_if_runnable(conv.problem, **fields):
        conv.problem = problem
    return problem is not None


def _per_channel(conv: Convolution, part: Formula) -> Array | None:
    """If a part is a finite constant that varies only with the channel, return its numbers."""
    if isinstance(part, Value):
        if part.data is None or part.size != part.shape[conv.channel_axis]:
            return None
        values = np.asarray(part.data, np.float64).ravel()
    elif isinstance(part, float):
        values = np.array(part)
    else:
        return None
    return np.broadcast_to(values, conv.problem.out_channels) if np.isfinite(values).all() else None


@np.errstate(all="ignore")
def channel_affine(conv: Convolution, part: Formula) -> tuple[Array, Array] | None:
    """If a part is `output * scale + shift`, return each channel's scale and shift."""
    match part:
        case Value() if part is conv.output:
            return np.ones(conv.problem.out_channels), np.zeros(conv.problem.out_channels)
        case ("add" | "subtract" | "multiply" | "divide" as function, a, b):
            if function in ("add", "multiply") and conv.output in operands(b):
                a, b = b, a
            if (constant := _per_channel(conv, b)) is None or (
                inner := channel_affine(conv, a)
            ) is None:
                return None
            scale, shift = inner
            if function in ("add", "subtract"):
                return scale, shift + (constant if function == "add" else -constant)
            if function == "multiply":
                return scale * constant, shift * constant
            return (scale / constant, shift / constant) if constant.all() else None
    return None


def _take_affine(may_scale: bool, conv: Convolution, part: Formula) -> bool:
    if (found := channel_affine(conv, part)) is None:
        return False
    scale, shift = found
    with np.errstate(all="ignore"):
        bias = shift if conv.bias is None else shift + scale * conv.bias
        scales = scale * conv.scales
    is_scaled = bool((scale != 1).any())
    if (is_scaled and not may_scale) or not can_fold(conv, scales if is_scaled else None, bias):
        return False
    conv.bias, conv.filter_scales = bias, scales if is_scaled else conv.filter_scales
    return True


def _take_residual(conv: Convolution, part: Formula) -> bool:
    match part:
        case ("add", Value() as a, Value() as b) if a is not b:
            other = b if a is conv.output else a
            if (a.shape, a.dtype) == (b.shape, b.dtype) and _change_problem(conv, residual=True):
                conv.residual = other
                return True
    return False


def _take_activation(conv: Convolution, part: Formula) -> bool:
    found = match_activation(part, conv.output)
    return bool(found and _change_problem(conv, act_info=found))


def match_activation(part: Formula, x: Value) -> ActivationLayerInfo | None:
    """Recognize an activation of x, in any of the ways that exporters spell it."""
    match unclipped(part):
        case inner, 0.0, math.inf if inner is x:
            return ActivationLayerInfo(F.RELU)
        case inner, low, high if inner is x and -math.inf < low <= high < math.inf:
            return ActivationLayerInfo(F.LU_BOUNDED_RELU, high, low)
    match part:
        case ("leaky_relu" | "elu" as name, inner, float(a)) if inner is x and math.isfinite(a):
            return ActivationLayerInfo(F(name), a)
        case ("tanh", inner) if inner is x:
            return ActivationLayerInfo(F.TANH, 1, 1)
        case (name, inner) if inner is x and name in _WITHOUT_PARAMETERS:
            return ActivationLayerInfo(_WITHOUT_PARAMETERS[name])
    scale, factors = _factors(part)
    if len(factors) != 2 or x not in factors:
        return None
    gate = factors[1] if factors[0] is x else factors[0]
    match gate:
        case ("sigmoid", inner) if scale == 1 and _factors(inner)[1] == [x]:
            slope = _factors(inner)[0]
            return ActivationLayerInfo(F.SWISH, slope) if math.isfinite(slope) else None
        case ("add", ("erf", inner), 1.0) if scale == 0.5 and _is_multiple(inner, x, 0.5**0.5):
            return ActivationLayerInfo(F.GELU)
    match unclipped(gate):
        case ("add", inner, float(term)), 0.0, high if term == high / 2:
            if _is_multiple(inner, x, high / 6) and math.isclose(scale * high, 1, rel_tol=1e-6):
                return ActivationLayerInfo(F.HARD_SWISH)
    return None


_WITHOUT_PARAMETERS = {"sigmoid": F.LOGISTIC, "softplus": F.SOFT_RELU, "fabs": F.ABS}


def unclipped(part: Formula) -> tuple[Formula, float, float]:
    """Return what a part clips, and the bounds. Those are infinite if it clips nothing."""
    match part:
        case ("smaller", ("larger", inner, float(low)), float(high)):
            return inner, low, high
        case ("larger", inner, float(low)):
            return inner, low, math.inf
    return part, -math.inf, math.inf


def _factors(part: Formula) -> tuple[float, list[Formula]]:
    """Split a product into its constant factor and a list of the others."""
    match part:
        case float():
            return part, []
        case ("multiply", a, b):
            (first, left), (second, right) = _factors(a), _factors(b)
            return first * second, left + right
        case ("divide", a, float(b)) if b:
            return _factors(a)[0] / b, _factors(a)[1]
    return 1.0, [part]


def _is_multiple(part: Formula, x: Value, factor: float) -> bool:
    scale, factors = _factors(part)
    return factors == [x] and math.isclose(scale, factor, rel_tol=1e-6)
