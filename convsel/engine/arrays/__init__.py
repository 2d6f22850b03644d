"""Running a `Correlation` of any rank and type on the variants of `methods/arrays/`."""

from convsel.engine.arrays.arithmetic import largest_magnitude
from convsel.engine.arrays.choice import choose_route
from convsel.engine.arrays.extremes import localized, seems_finite, without_overflow
from convsel.engine.arrays.route import Route

__all__ = [
    "Route",
    "choose_route",
    "largest_magnitude",
    "localized",
    "seems_finite",
    "without_overflow",
]
