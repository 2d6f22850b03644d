"""What the result of a `Rescaling` may be, from its definition in float64."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.problem.rescaling import Rescaling, Rounding
from convsel.reference.activations import activate

_TOLERANCE = 1e-5
"""The error that is allowed before a rounding, as a share of the terms that were added."""


@np.errstate(all="ignore")
def wrong_outputs(
    r: Rescaling, sums: NDArray[Any], residual: NDArray[Any] | None, y: NDArray[Any]
) -> NDArray[np.bool_]:
    """Return which of the outputs `y` cannot come from the exact sums. Channels come last."""
    product = sums.astype(np.float64) * r.scales
    error = _TOLERANCE * (np.abs(product) + np.abs(r.shifts))
    allowed = np.zeros(y.shape, bool)
    for sign in (-1, 0, 1) if r.first_rounding else (0,):
        value, margin = product + r.shifts, error
        if r.first_rounding:
            value, margin = _rounded(value + sign * error, r.first_rounding), 0 * error
        if r.residual:
            assert residual is not None
            own, other = value * r.residual.gain, residual * np.float64(r.residual.residual_gain)
            margin = margin * abs(r.residual.gain)
            margin += _TOLERANCE * (np.abs(own) + np.abs(other) + abs(r.residual.shift))
            value = own + other + r.residual.shift
        ends = np.array([activate(value + side * margin, r.activation) for side in (-1, 0, 1)])
        slack = _TOLERANCE * np.abs(ends).max(axis=0) + np.finfo(np.float32).smallest_normal
        allowed |= _is_between(r, y, ends.min(axis=0) - slack, ends.max(axis=0) + slack)
        allowed |= ~np.isfinite(ends.astype(np.float32)).all(axis=0)
    return ~allowed


def _rounded(value: NDArray[Any], rounding: Rounding) -> NDArray[Any]:
    return np.asarray(np.clip(np.rint(value / rounding.scale), rounding.low, rounding.high))


def _is_between(
    r: Rescaling, y: NDArray[Any], least: NDArray[Any], most: NDArray[Any]
) -> NDArray[Any]:
    if r.rounding is None:
        return np.asarray((least <= y) & (y <= most))
    low, high = (_rounded(each, r.rounding).astype(int) + r.rounding.zero for each in (least, most))
    if r.table is None:
        return np.asarray((low <= y) & (y <= high))
    steps = (np.minimum(low + i, high) for i in range(int(np.clip((high - low).max(), 0, 255)) + 1))
    return np.asarray(np.any([r.table[each % 256] == y for each in steps], axis=0))
