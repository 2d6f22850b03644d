"""Recognising a kernel that is an outer product, and so a correlation that is separable."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from convsel.engine.arrays.arithmetic import Arithmetic
from convsel.engine.arrays.estimates import Approach
from convsel.engine.arrays.separable import SeparableRoute, route_with
from convsel.engine.arrays.targets import planning_facts, unsupported_type
from convsel.methods.arrays.guard import ALLOWED_ROUNDINGS
from convsel.methods.arrays.separable.planning import PassArithmetic
from convsel.methods.arrays.separable.stage import Summation
from convsel.plan.steps import Array
from convsel.problem.correlation import FLOAT32, Correlation, DType, SumOrder
from convsel.problem.separable import Pass, Separable
from convsel.runtime.device import Device

_FLOAT_ROUNDING = 4 * float(np.finfo(np.float32).eps)
"""How far a product of three factors can be from a weight, if all were rounded to floats."""
_ROUGHLY = 1e-4


class FactoredRoute(NamedTuple):
    """A correlation as a pass along each of its axes, with the factors of its kernel."""

    passes: SeparableRoute
    factors: Sequence[Array]

    @property
    def device(self) -> Device:
        """Where it runs."""
        return self.passes.device

    @property
    def approach(self) -> Approach:
        """The method, and its arithmetic."""
        return Approach("separable", self.passes.arithmetic.real, planning_facts(self.device))

    @property
    def seconds(self) -> float:
        """An estimate for NumPy arrays."""
        return self.passes.seconds

    def run(self, c: Correlation, out: Array | None = None) -> Array:
        """The result, which is written to `out` if that is given."""
        return self.passes.run(c.x, self.factors, out)


def factored_route(c: Correlation, arithmetic: Arithmetic, device: Device) -> FactoredRoute | None:
    """The separable route of a correlation along several axes, if it has one."""
    g, src = c.geometry, c.x.dtype.newbyteorder("=")
    if g.bank or c.w.dtype.kind == "c" or max(g.kernel) == c.w.size or c.fill.imag:
        return None
    if arithmetic.order is not SumOrder.ANY or unsupported_type(src, c.dtype):
        return None
    if (factors := factors_of(c.w, g.convolved_axes, arithmetic.direct, c.dtype)) is None:
        return None
    # A constant border has been through the earlier passes too.
    fills = np.cumprod([c.fill.real, *map(np.sum, factors)]) if c.fill else [0.0] * len(factors)
    f = separable_of(c, src, fills)
    summations = [
        Summation.SPARSE if c.skips_zeros and not each.all() else Summation.ANY_ORDER
        for each in factors
    ]
    route = route_with(f, PassArithmetic(arithmetic.direct, tuple(summations), False), device)
    return None if isinstance(route, str) else FactoredRoute(route, factors)


def separable_of(c: Correlation, src: DType, fills: Sequence[float] | Array) -> Separable:
    """A pass for each convolved axis, whose constant borders have the values `fills`."""
    g = c.geometry
    passes = [
        Pass(axis, g.kernel[axis], g.before[axis], g.outputs[axis], c.border, float(fill))
        for axis, fill in zip(g.convolved_axes, fills, strict=False)
    ]
    return Separable(g.size, src, c.dtype, (tuple(passes),), skips_zeros=c.skips_zeros)


def factors_of(w: Array, axes: Sequence[int], real: DType, result: DType) -> list[Array] | None:
    """A vector for each of the axes, if every weight is their product to within rounding.

    The rounding is that of the arithmetic, `real`. But weights of one sign that were rounded to
    floats, as the result is, need agree only as floats. Integer results need exact factors.
    """
    if not _may_be_outer_product(w):
        return None
    kernel = w.astype(np.float64).reshape([w.shape[axis] for axis in axes])
    magnitudes = np.abs(kernel)
    peak: tuple[Any, ...] = tuple(map(int, np.unravel_index(magnitudes.argmax(), kernel.shape)))
    if not 0 < magnitudes[peak] < math.inf:
        return None
    lines = [kernel[(*peak[:axis], slice(None), *peak[axis + 1 :])] for axis in range(len(axes))]
    is_exact = result.kind in "iu"
    # A pass that gains no more than 1 cannot overflow where the whole sum does not.
    divisors = [
        np.gcd.reduce(line.astype(np.int64)) if is_exact else np.abs(line).sum()
        for line in lines[:-1]
    ]
    factors = [line / divisor for line, divisor in zip(lines, divisors, strict=False)]
    factors.append(lines[-1] / math.prod(each[i] for each, i in zip(factors, peak, strict=False)))
    tolerance = 0 if is_exact else ALLOWED_ROUNDINGS / 2 * float(np.finfo(real).eps)
    if w.dtype == FLOAT32 and result.char in "fF" and (kernel * np.sign(kernel[peak])).min() >= 0:
        tolerance = max(tolerance, _FLOAT_ROUNDING)
    errors = np.abs(reduce(np.multiply.outer, factors) - kernel)
    return factors if (errors <= tolerance * magnitudes).all() else None


def _may_be_outer_product(w: Array) -> bool:
    """A quick test of four weights near the middle, which most other kernels fail."""
    first, *_, last = (axis for axis, n in enumerate(w.shape) if n > 1)
    place = [n // 2 for n in w.shape]
    corners = []
    for axis, step in (first, -1), (last, -1), (first, 1), (last, 1):
        place[axis] += step
        corners.append(float(w.item(*place)))
    one, other = corners[0] * corners[2], corners[1] * corners[3]
    return abs(one - other) <= _ROUGHLY * abs(one)
