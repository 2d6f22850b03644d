"""Keeping NaN and infinities to the outputs that they meet, where a transform would spread them."""

import cmath
from collections.abc import Callable

import numpy as np

from convsel.plan.steps import Array

Pairwise = Callable[[Array, Array], Array]


def seems_finite(array: Array) -> bool:
    """The quickest test there is. Huge values may fail it too."""
    return array.dtype.kind not in "fc" or cmath.isfinite(np.vdot(array, array))


def localized(x: Array, w: Array, sums: Pairwise, meets: Pairwise, skips_zeros: bool) -> Array:
    """The `sums` of the finite values, and then what the others make of the outputs they reach.

    `meets` takes masks of both arrays, and says at which outputs two true values meet.
    """
    bad_x, bad_w = ~np.isfinite(x), ~np.isfinite(w)
    y = sums(_without(x, bad_x), _without(w, bad_w))
    used = w != 0 if skips_zeros else np.ones(w.shape, bool)

    def reached(*masks: tuple[Array, Array]) -> Array:
        found = np.zeros(y.shape, bool)
        for of_x, of_w in masks:
            if of_x.any() and of_w.any():
                found |= meets(of_x, of_w)
        return found

    everywhere = np.broadcast_to(True, x.shape)
    if y.dtype.kind == "c":
        y[reached((bad_x, used), (everywhere, bad_w))] = complex(np.nan, np.nan)
        return y
    if np.isinf(x).any() or np.isinf(w).any():
        up, down = (
            reached(
                (x == infinity, used & ~(w < 0)),
                (x == -infinity, used & ~(w > 0)),
                (~(x < 0), w == infinity),
                (~(x > 0), w == -infinity),
            )
            for infinity in (np.inf, -np.inf)
        )
        y[up], y[down], y[up & down] = np.inf, -np.inf, np.nan
    np.copyto(y, np.nan, where=reached((np.isnan(x), used), (everywhere, np.isnan(w))))
    return y


def _without(values: Array, bad: Array) -> Array:
    return np.where(bad, 0, values) if bad.any() else values
