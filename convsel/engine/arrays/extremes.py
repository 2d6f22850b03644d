"""Keeping NaN, infinities and huge values to their own windows, where FFT would spread them."""

import cmath
from collections.abc import Callable
from typing import Any

import numpy as np

from convsel.plan.steps import Array

Pairwise = Callable[[Array, Array], Array]


def seems_finite(array: Array) -> bool:
    """A quick test that an array has no NaN or infinity. Huge values may fail it too."""
    return array.dtype.kind not in "fc" or cmath.isfinite(np.vdot(array, array))


def is_extreme(values: Array) -> bool:
    """Whether an array has a value that is huge or not finite, and so could spoil a transform."""
    return not np.isfinite(values).all() or _split_by_size(values) is not None


def localized(x: Array, w: Array, sums: Pairwise, meets: Pairwise, skips_zeros: bool) -> Array:
    """A correlation in which values that are not finite reach only the windows that hold them.

    `sums` correlates finite values. `meets` takes masks of both arrays, and says at which outputs
    two true values meet.
    """
    good_x, good_w = np.isfinite(x), np.isfinite(w)
    if good_x.all() and good_w.all():
        return sums(x, w)
    bad_x, bad_w = ~good_x, ~good_w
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


def without_overflow(x: Array, w: Array, sums: Pairwise, meets: Pairwise) -> Array:
    """The `sums` of finite values, some of which may be so large that a transform would overflow.

    Those are correlated apart, scaled down, and added only to the outputs that they reach.
    """
    if parts := _split_by_size(x):
        ordinary, huge, scale = parts
        y, rest = (without_overflow(part, w, sums, meets) for part in (ordinary, huge))
        reached = meets(huge != 0, w != 0)
    elif parts := _split_by_size(w):
        ordinary, huge, scale = parts
        y, rest = sums(x, ordinary), sums(x, huge)
        reached = meets(x != 0, huge != 0)
    else:
        return sums(x, w)
    with np.errstate(over="ignore", invalid="ignore"):
        rest *= scale
        return np.add(y, rest, out=y, where=reached)


def _split_by_size(values: Array) -> tuple[Array, Array, np.floating[Any]] | None:
    """The ordinary values, the huge ones divided by a power of two, and that power.

    A value is ordinary up to the cube root of the type's largest. That leaves room for a product
    of two, and for a transform's sums.
    """
    if values.dtype.kind not in "fc" or values.dtype.char == "e" or not values.size:
        return None
    info = np.finfo(values.dtype)
    one, exponent = info.dtype.type(1), info.maxexp // 3 + 1
    limit, is_huge = np.ldexp(one, exponent), np.zeros(values.shape, bool)
    for part in (values.real, values.imag) if values.dtype.kind == "c" else (values,):
        if part.max() > limit:
            is_huge |= part > limit
        if part.min() < -limit:
            is_huge |= part < -limit
    if not is_huge.any():
        return None
    scale, huge = np.ldexp(one, info.maxexp - exponent), np.zeros(values.shape, values.dtype)
    np.multiply(values, 1 / scale, out=huge, where=is_huge)
    return _without(values, is_huge), huge, scale


def _without(values: Array, bad: Array) -> Array:
    if not bad.any():
        return values
    cleaned = values.copy()
    np.copyto(cleaned, 0, where=bad)
    return cleaned
