"""Moving the start of a formula into the `Rescaling` of the 8-bit convolution that it follows."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from convsel.graph.epilogue import absorb, channel_affine, match_activation, unclipped
from convsel.graph.formula import Formula, operands, parts
from convsel.graph.operators.integer_convolution import IntegerConvolution, kernel_factors
from convsel.graph.values import Array, Value
from convsel.problem.infos import QuantizationInfo
from convsel.problem.rescaling import Rescaling, ResidualSum, Rounding

_ON_HOST: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide")},
    **{name: getattr(np, name) for name in ("exp", "expm1", "tanh", "fabs", "less", "where")},
    "larger": np.maximum,
    "smaller": np.minimum,
    "erf": lambda x: scipy.special.erf(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "leaky_relu": lambda x, slope: np.where(x < 0, slope * x, x),
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "quantize": lambda x, scale, zero, low: np.fmin(
        np.fmax(np.rint(x / scale) + zero, low), low + 255
    ),
}
"""The functions of cl_kernels/network/formulas.h that activations are made of, for tables."""


def absorb_rescaling(
    conv: IntegerConvolution, formula: Formula, with_residual: bool, may_scale: bool
) -> Formula:
    """Change a convolution to compute as much of a formula as it can, and return the rest.

    Without `may_scale` it takes nothing, as it would round otherwise than the formula does.
    """
    if conv.rescaling or not may_scale:
        return formula

    def apply(take: Callable[[IntegerConvolution, Formula], bool]) -> bool:
        nonlocal formula
        before, formula = formula, absorb(conv, formula, take)
        conv.output.dtype = _result_type(conv)
        return formula is not before

    # The kernels of a transposed convolution are slow to find a residual's place.
    with_residual = with_residual and not conv.problem.transposed
    apply(_take_computed_scale)
    while apply(_take_affine):
        pass
    if not conv.rescaling:
        return formula
    if apply(_take_rounding) or (with_residual and apply(_take_quantized_residual)):
        if with_residual and not conv.residual:
            apply(_take_quantized_residual)
    elif with_residual and apply(_take_float_residual):
        apply(_take_activation)
    elif apply(_take_activation):
        apply(_take_rounding)
    apply(_take_table)
    return formula


def _result_type(conv: IntegerConvolution) -> np.dtype[Any]:
    if conv.rescaling and not conv.rescaling.rounding:
        return np.dtype(np.float32)
    return conv.problem.dst_type.dtype


def _change(conv: IntegerConvolution, **fields: Any) -> bool:
    """Change the rescaling, unless a number that the kernel needs would leave float32's range."""
    p = conv.problem
    before = conv.rescaling or Rescaling(np.ones(p.out_channels), np.zeros(p.out_channels))
    after = replace(before, **fields)
    for factors in kernel_factors(after):
        sizes = np.abs(factors[factors != 0])
        if not (np.isfinite(sizes) & (sizes >= np.finfo(np.float32).smallest_normal)).all():
            return False
    conv.rescaling = after
    if after.rounding and not before.rounding:
        conv.problem = replace(p, dst_type=p.data_type, dst_quantization=QuantizationInfo(1.0))
    return True


def _take_computed_scale(conv: IntegerConvolution, part: Formula) -> bool:
    """Take `sums * scale` or `sums * (scale * constants)`, where the scale is a computed scalar."""
    match part:
        case ("multiply", x, factor) if x is conv.output:
            pass
        case ("multiply", factor, x) if x is conv.output:
            pass
        case _:
            return False
    match factor:
        case ("multiply", Value() as scale, constant):
            found = channel_affine(conv, ("multiply", x, constant))
        case Value() as scale:
            found = channel_affine(conv, x)
        case _:
            return False
    is_scalar = scale.data is None and scale.size == 1 and scale.dtype == np.float32
    if not (found and is_scalar and scale is not x and _change(conv, scales=found[0])):
        return False
    conv.src_scale = scale
    return True


@np.errstate(all="ignore")
def _take_affine(conv: IntegerConvolution, part: Formula) -> bool:
    if (found := channel_affine(conv, part)) is None:
        return False
    scales, shifts = found
    if r := conv.rescaling:
        scales, shifts = r.scales * scales, r.shifts * scales + shifts
    return _change(conv, scales=scales, shifts=shifts)


def _rounding(conv: IntegerConvolution, part: Formula) -> tuple[Formula, Rounding] | None:
    """If a part clips and quantizes to the source's type, return what it does that to, and how."""
    match part:
        case ("quantize", real, float(scale), float(zero), float(least)) if 0 < scale < math.inf:
            inner, low, high = unclipped(real)
        case _:
            return None
    if least != np.iinfo(conv.src.dtype).min or not low <= high:
        return None
    with np.errstate(all="ignore"):
        steps = np.rint(np.array([low, high], np.float32) / np.float32(scale))
    bounds = np.clip(steps, least - zero, least + 255 - zero)
    return inner, Rounding(scale, int(zero), int(bounds[0]), int(bounds[1]))


def _take_rounding(conv: IntegerConvolution, part: Formula) -> bool:
    found = _rounding(conv, part)
    return bool(found and found[0] is conv.output and _change(conv, rounding=found[1]))


def _linear(part: Formula) -> tuple[Value, float, float] | None:
    """If a part is a value, perhaps dequantized, return it with its scale and zero point."""
    match part:
        case Value():
            return part, 1.0, 0.0
        case ("multiply", ("subtract", Value() as stored, float(zero)), float(scale)):
            return stored, scale, zero
    return None


def _take_quantized_residual(conv: IntegerConvolution, part: Formula) -> bool:
    match _rounding(conv, part):
        case ("add", a, b), rounding:
            result, other = map(_linear, (a, b) if conv.output in operands(a) else (b, a))
        case _:
            return False
    if not (result and other and _can_add(conv, other[0], conv.src.dtype)):
        return False
    assert conv.rescaling
    first = conv.rescaling.rounding
    shift = ((first.zero if first else 0) - result[2]) * result[1] - other[2] * other[1]
    terms = ResidualSum(result[1], other[1], shift)
    if not _change(conv, first_rounding=first, residual=terms, rounding=rounding):
        return False
    conv.residual = other[0]
    return True


def _take_float_residual(conv: IntegerConvolution, part: Formula) -> bool:
    match part:
        case ("add", Value() as a, Value() as b):
            other = b if a is conv.output else a
            if _can_add(conv, other, conv.output.dtype) and _change(conv, residual=ResidualSum()):
                conv.residual = other
                return True
    return False


def _can_add(conv: IntegerConvolution, other: Value, dtype: np.dtype[Any]) -> bool:
    return other is not conv.output and (other.shape, other.dtype) == (conv.output.shape, dtype)


def _take_activation(conv: IntegerConvolution, part: Formula) -> bool:
    found = match_activation(part, conv.output)
    return bool(found and _change(conv, activation=found))


def _take_table(conv: IntegerConvolution, part: Formula) -> bool:
    """Take any function from the 8-bit result to 8 bits, such as a quantized SiLU."""
    dtype = conv.output.dtype
    if dtype != conv.src.dtype or operands(part) != (conv.output,):
        return False
    match part:
        case ("quantize", *_, least) if least == np.iinfo(dtype).min:
            if all(each[0] in _ON_HOST for each in parts(part) if isinstance(each, tuple)):
                results = _evaluate(part, np.arange(256, dtype=np.uint8).view(dtype))
                return _change(conv, table=results.astype(dtype))
    return False


@np.errstate(all="ignore")
def _evaluate(part: Formula, x: Array) -> Array:
    """Compute a formula of one operand in float32, as the kernels do."""
    if isinstance(part, tuple):
        return np.asarray(_ON_HOST[part[0]](*(_evaluate(each, x) for each in part[1:])), np.float32)
    return np.asarray(x if isinstance(part, Value) else part, np.float32)
