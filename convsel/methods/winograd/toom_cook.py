"""Winograd's transform matrices, derived exactly from their interpolation points."""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache, cached_property
from math import lcm, prod

import numpy as np
from numpy.typing import NDArray

# The positive points of each size. Each stands for a pair, and 0 and infinity complete the set.
# Reciprocal pairs near 1 keep the matrices' entries, and so the rounding error, small.
_POSITIVE_POINTS = {
    4: (Fraction(1),),
    6: (Fraction(2, 3), Fraction(3, 2)),
    8: (Fraction(1), Fraction(1, 2), Fraction(2)),
    10: (Fraction(5, 6), Fraction(6, 5), Fraction(4, 9), Fraction(9, 4)),
}
POINT_COUNTS = 4, 6, 8
LINE_POINTS = 10
"""This many points round too much on two axes, but hold the default accuracy on one."""
_WHOLE_POINTS = {4: (Fraction(1),), 6: (Fraction(1), Fraction(2))}
WHOLE_POINT_COUNTS = tuple(_WHOLE_POINTS)


@dataclass(frozen=True)
class Transforms:
    """F(outputs, taps) on one axis: scale * y = output @ ((filter @ w) * (input @ x)).

    The points are in the order 0, +p, -p, +q, -q, ..., infinity.
    """

    input: NDArray[np.float64]
    filter: NDArray[np.float64]
    output: NDArray[np.float64]
    scale: int = 1
    amplification: float = field(init=False)
    """How much the worst output magnifies rounding in the products, on random data."""

    def __post_init__(self) -> None:
        taps = self.filter.shape[1]
        power = (self.input**2).sum(axis=1) * (self.filter**2).sum(axis=1) / taps
        object.__setattr__(self, "amplification", float(np.sqrt((self.output**2 @ power).max())))

    @cached_property
    def points(self) -> int:
        """The inputs in a tile, which is also the number of multiplications."""
        return len(self.input)

    @cached_property
    def outputs(self) -> int:
        """The outputs in a tile."""
        return len(self.output)


@cache
def transforms(points: int, taps: int) -> Transforms:
    """The transforms with this many points. An axis of one tap has one point and no work."""
    return _at(_POSITIVE_POINTS[points], taps)


@cache
def whole_transforms(points: int, taps: int) -> Transforms:
    """The transforms in integers. The filter's denominators move to the output, which is scaled."""
    fractional = _at(_WHOLE_POINTS[points], taps)
    denominators = np.rint(1 / np.append(fractional.filter[:-1, 0], 1))
    scale = lcm(*map(int, denominators))
    filters = np.rint(fractional.filter * denominators[:, None])
    return Transforms(fractional.input, filters, fractional.output * (scale / denominators), scale)


def _at(positive: tuple[Fraction, ...], taps: int) -> Transforms:
    if taps == 1:
        one = np.ones((1, 1))
        return Transforms(one, one, one)
    finite = [Fraction(0)] + [sign * p for p in positive for sign in (1, -1)]
    others = [[q for q in finite if q != p] for p in finite]
    input_rows = [[*_polynomial(roots), 0] for roots in others] + [_polynomial(finite)]
    filter_rows = [
        [p**k / prod(p - q for q in roots) for k in range(taps)]
        for p, roots in zip(finite, others, strict=True)
    ]
    outputs = len(finite) - taps + 2
    output_rows = [[p**j for p in finite] + [j == outputs - 1] for j in range(outputs)]
    return Transforms(
        np.array(input_rows, np.float64),
        np.array([*filter_rows, [0] * (taps - 1) + [1]], np.float64),
        np.array(output_rows, np.float64),
    )


def _polynomial(roots: list[Fraction]) -> list[Fraction]:
    """The coefficients of the monic polynomial with these roots, lowest power first."""
    coefficients = [Fraction(1)]
    for root in roots:
        shifted = zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
        coefficients = [higher - root * lower for higher, lower in shifted]
    return coefficients
