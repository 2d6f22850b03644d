"""Moving the start of a formula into the convolution that it follows.

A convolution can take factors and terms by channel, then a residual, then an activation. An 8-bit
one takes the rescaling of its sums instead.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convsel.graph.formula import Formula, operands, parts, substituted
from convsel.graph.operators.convolution import Convolution, replace_if_runnable
from convsel.graph.values import Array, Value
from convsel.problem.enums import ActivationFunction as F
from convsel.problem.infos import ActivationLayerInfo, QuantizationInfo

_Taker = Callable[[Convolution, Formula], bool]
"""Changes a convolution to compute a formula of its output, if it can."""


def absorb(conv: Convolution, formula: Formula, with_residual: bool) -> Formula:
    """What is left of the formula. The convolution's output is a new value if it has changed."""
    if conv.problem.data_type.is_quantized:
        return _after(conv, formula, _take_rescaling)
    while (rest := _after(conv, formula, _take_affine)) is not formula:
        formula = rest
    if with_residual:
        formula = _after(conv, formula, _take_residual)
    return _after(conv, formula, _take_activation)


def _after(conv: Convolution, formula: Formula, take: _Taker) -> Formula:
    """Offer the largest parts first, of those outside which the output is not read."""
    old, new = conv.output, Value(conv.output.shape, conv.output.dtype)
    for part in parts(formula):
        if isinstance(part, tuple) and old in operands(part):
            rest = substituted(formula, part, new)
            if old not in operands(rest) and take(conv, part):
                conv.output, new.dtype = new, conv.problem.dst_type.dtype
                return rest
    return formula


def _change(conv: Convolution, **fields: Any) -> bool:
    if problem := replace_if_runnable(conv.problem, **fields):
        conv.problem = problem
    return problem is not None


def _by_channel(conv: Convolution, part: Formula) -> Array | None:
    """A finite constant that varies with nothing but the channel, as a number for each."""
    if isinstance(part, Value):
        if part.data is None or part.size != part.shape[conv.channel_axis]:
            return None
        values = np.asarray(part.data, np.float64).ravel()
    elif isinstance(part, float):
        values = np.array(part)
    else:
        return None
    return np.broadcast_to(values, conv.problem.out_channels) if np.isfinite(values).all() else None


def _affine(conv: Convolution, part: Formula) -> tuple[Array, Array] | None:
    """The factors and terms by which a formula follows from the output."""
    match part:
        case Value() if part is conv.output:
            return np.ones(conv.problem.out_channels), np.zeros(conv.problem.out_channels)
        case ("add" | "subtract" | "multiply" | "divide" as function, a, b):
            if function in ("add", "multiply") and conv.output in operands(b):
                a, b = b, a
            if (c := _by_channel(conv, b)) is None or (inner := _affine(conv, a)) is None:
                return None
            if function in ("add", "subtract"):
                return inner[0], inner[1] + (c if function == "add" else -c)
            if function == "multiply":
                return inner[0] * c, inner[1] * c
            return (inner[0] / c, inner[1] / c) if c.all() else None
    return None


def _take_affine(conv: Convolution, part: Formula) -> bool:
    if (found := _affine(conv, part)) is None:
        return False
    factors, terms = found
    if (factors != 1).any():
        if conv.weights.data is None:
            return False
        conv.filter_scales = factors if conv.filter_scales is None else factors * conv.filter_scales
    conv.bias = terms if conv.bias is None else terms + factors * conv.bias
    return True


def _take_residual(conv: Convolution, part: Formula) -> bool:
    match part:
        case ("add", Value() as a, Value() as b) if a is not b:
            other = b if a is conv.output else a
            if (a.shape, a.dtype) == (b.shape, b.dtype) and _change(conv, residual=True):
                conv.residual = other
                return True
    return False


def _take_activation(conv: Convolution, part: Formula) -> bool:
    found = _activation(part, conv.output)
    return bool(found and _change(conv, act_info=found))


def _activation(part: Formula, x: Value) -> ActivationLayerInfo | None:
    match _unclipped(part):
        case inner, 0.0, math.inf if inner is x:
            return ActivationLayerInfo(F.RELU)
        case inner, low, high if inner is x and -math.inf < low <= high < math.inf:
            return ActivationLayerInfo(F.LU_BOUNDED_RELU, high, low)
    match part:
        case ("leaky_relu" | "elu" as name, inner, float(a)) if inner is x and math.isfinite(a):
            return ActivationLayerInfo(F(name), a)
        case ("tanh", inner) if inner is x:
            return ActivationLayerInfo(F.TANH, 1, 1)
        case (name, inner) if inner is x and name in _PLAIN:
            return ActivationLayerInfo(_PLAIN[name])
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
    match _unclipped(gate):
        case ("add", inner, float(term)), 0.0, high if term == high / 2:
            if _is_multiple(inner, x, high / 6) and math.isclose(scale * high, 1, rel_tol=1e-6):
                return ActivationLayerInfo(F.HARD_SWISH)
    return None


_PLAIN = {"sigmoid": F.LOGISTIC, "softplus": F.SOFT_RELU, "fabs": F.ABS}


def _unclipped(part: Formula) -> tuple[Formula, float, float]:
    """What is clipped, and the bounds."""
    match part:
        case ("smaller", ("larger", inner, float(low)), float(high)):
            return inner, low, high
        case ("larger", inner, float(low)):
            return inner, low, math.inf
    return part, -math.inf, math.inf


def _factors(part: Formula) -> tuple[float, list[Formula]]:
    """A product's number, and its other factors."""
    match part:
        case float():
            return part, []
        case ("multiply", a, b):
            (first, these), (second, those) = _factors(a), _factors(b)
            return first * second, these + those
        case ("divide", a, float(b)) if b:
            return _factors(a)[0] / b, _factors(a)[1]
    return 1.0, [part]


def _is_multiple(part: Formula, x: Value, factor: float) -> bool:
    scale, factors = _factors(part)
    return factors == [x] and math.isclose(scale, factor, rel_tol=1e-6)


def _take_rescaling(conv: Convolution, part: Formula) -> bool:
    p = conv.problem
    match part:
        case ("quantize", real, float(scale), float(zero), float(least)) if 0 < scale < math.inf:
            inner, low, high = _unclipped(real)
        case _:
            return False
    found = _affine(conv, inner)
    if found is None or found[0].min() <= 0 or (least < 0) != (p.data_type.dtype == np.int8):
        return False
    assert p.weights_quantization
    bias = np.rint(found[1] / found[0])
    # The bounds are moved to whole steps, so that it is of no matter how they are rounded.
    bounds = np.clip(np.rint(np.array([high, low], np.float32) / np.float32(scale)), -256, 256)
    problem = replace_if_runnable(
        p,
        dst_type=p.data_type,
        weights_quantization=QuantizationInfo(tuple(found[0]), p.weights_quantization.offsets),
        dst_quantization=QuantizationInfo(scale, int(zero)),
        act_info=ActivationLayerInfo(F.LU_BOUNDED_RELU, *(bounds * scale).tolist()),
    )
    if problem is None or low > high or np.abs(bias).max() > 2**30:
        return False
    conv.problem, conv.bias = problem, bias
    return True
