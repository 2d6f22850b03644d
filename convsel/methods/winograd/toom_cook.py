"""Winograd's transform matrices, derived exactly from their interpolation points."""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache, cached_property
from math import prod

import numpy as np
from numpy.typing import NDArray

# The positive points of each size. Each stands for a pair, and 0 and infinity complete the set.
# Reciprocal pairs near 1 keep the matrices' entries, and so the rounding error, small.
_POSITIVE_POINTS = {
    4: (Fraction(1),),
    6: (Fraction(2, 3), Fraction(3, 2)),
    8: (Fraction(1), Fraction(1, 2), Fraction(2)),
}
POINT_COUNTS = tuple(_POSITIVE_POINTS)


@dataclass(frozen=True)
class Transforms:
    """F(outputs, taps) on one axis: y = output @ ((filter @ w) * (input @ x)).

    The points are in the order 0, +p, -p, +q, -q, ..., infinity.
    """

    input: NDArray[np.float64]
    filter: NDArray[np.float64]
    output: NDArray[np.float64]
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
    if taps == 1:
        return Transforms(*np.ones((3, 1, 1)))
    finite = [Fraction(0)] + [sign * p for p in _POSITIVE_POINTS[points] for sign in (1, -1)]
    others = [[q for q in finite if q != p] for p in finite]
    input_rows = [[*_polynomial(roots), 0] for roots in others] + [_polynomial(finite)]
    filter_rows = [
        [p**k / prod(p - q for q in roots) for k in range(taps)]
        for p, roots in zip(finite, others, strict=True)
    ]
    outputs = points - taps + 1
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
