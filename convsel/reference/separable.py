"""The oracle of a `Separable` of real values, which shares no code with what it judges."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.problem.enums import Border
from convsel.problem.separable import Extrapolation, Pass, Separable
from convsel.reference.correlation import PAD_MODES, first_wrong

Array = NDArray[Any]
Bounded = tuple[Array, Array]
"""Values, and how far each may be from the right one."""

_ROUNDINGS = 64
"""The error that a pass may add, in epsilons of each output's sum of |x||w|."""


def separable_breach(f: Separable, x: Array, weights: Array, y: Array) -> str | None:
    """What is wrong with a result, if anything is. `weights` has those of all the passes in turn.

    Where a sum for an integer is within rounding of a whole number, either neighbour passes. Only
    the squares of a magnitude are then not judged, since they may wrap.
    """
    ends = np.cumsum([p.taps * p.up for p in f.passes])
    tables = iter(np.split(weights.astype(np.float64), ends[:-1]))
    epsilon = _ROUNDINGS * float(np.finfo(weights.dtype).eps)
    source = x.astype(np.float64), np.zeros(x.shape)
    with np.errstate(all="ignore"):
        expected, allowed = _combined(f, list(_terms(f, source, tables, epsilon)))
        for first, edge in f.edges:
            place = (slice(None),) * edge.axis + (slice(first, first + edge.outputs),)
            sums = _filtered(f, source, edge, next(tables), epsilon)
            expected[place], allowed[place] = _stored(f, sums)
        if f.dtype.kind == "f":
            right = np.abs(y - expected) <= allowed
            right |= ~np.isfinite(expected) & ~np.isfinite(y)
        else:
            difference = (y - expected.astype(np.int64).astype(y.dtype)).view(f"i{y.itemsize}")
            right = np.abs(difference.astype(np.float64)) <= allowed
    return first_wrong(right, y, expected)


def _terms(
    f: Separable, source: Bounded, tables: Iterator[Array], epsilon: float
) -> Iterator[Bounded]:
    for term in f.terms:
        values = source
        for number, each in enumerate(term, 1):
            values = _filtered(f, values, each, next(tables), epsilon)
            values = _stored(f, values) if f.rounds_each_pass or number == len(term) else values
        yield values


def _combined(f: Separable, terms: list[Bounded]) -> Bounded:
    values, errors = (np.array(each) for each in zip(*terms, strict=True))
    if not f.is_magnitude:
        return _stored(f, (values.sum(0), errors.sum(0)), exact=True)
    if f.dtype.kind == "f":
        return _stored(f, (np.sqrt(np.square(values).sum(0)), 4 * errors.sum(0)))
    squares = np.square(values.astype(np.int64)).sum(0).astype(f.dtype).clip(0)
    return np.floor(np.sqrt(squares.astype(np.float64))), np.where(errors.any(0), np.inf, 0)


def _stored(f: Separable, bounded: Bounded, exact: bool = False) -> Bounded:
    """The values in the result's type. If they are `exact`, no whole number is in doubt."""
    values, errors = bounded
    if f.dtype.kind == "f":
        info = np.finfo(f.dtype)
        return values.astype(f.dtype).astype(float), errors + info.eps * np.abs(values) + info.tiny
    low, middle, high = (np.trunc(values + errors * side) for side in (-1, 0, 1))
    wrapped = middle.astype(np.int64).astype(f.dtype).astype(np.float64)
    return wrapped, errors if exact else np.maximum(high - middle, middle - low)


def _filtered(f: Separable, bounded: Bounded, p: Pass, weights: Array, epsilon: float) -> Bounded:
    values, errors = (np.moveaxis(each, p.axis, -1) for each in bounded)
    starts, phases = np.divmod(np.arange(p.outputs) * p.down + p.phase, p.up)
    widths = max(p.before, 0), max(int(starts[-1]) + p.taps - p.before - values.shape[-1], 0)
    padded, starts = _extended(f, values, widths, p), starts + widths[0] - p.before
    if isinstance(p.border, Border):
        errors = _extended(f, errors, widths, p._replace(fill=0))
    else:  # a computed value is the difference of larger ones
        largest = np.abs(padded).max(-1, keepdims=True)
        errors = _extended(f, errors - epsilon * largest, widths, Pass(0, 0, 0, 0))
        errors += epsilon * largest
    is_exact = f.dtype.kind in "iu" and not ((weights % 1).any() or (padded % 1).any())
    errors = errors + (0 if is_exact else epsilon) * np.abs(padded)
    sums, bounds = np.zeros((2, *values.shape[:-1], p.outputs))
    for k, row in enumerate(weights.reshape(p.taps, p.up)):
        if row.any() or not f.skips_zeros:
            sums += row[phases] * padded[..., starts + k]
            bounds += np.abs(row[phases]) * errors[..., starts + k]
    divisor = p.taps if p.is_mean else 1
    return np.moveaxis(sums / divisor, -1, p.axis), np.moveaxis(bounds / divisor, -1, p.axis)


def _extended(f: Separable, lines: Array, widths: tuple[int, int], p: Pass) -> Array:
    pad, size = [(0, 0)] * (lines.ndim - 1) + [widths], lines.shape[-1]
    places = np.arange(-widths[0], size + widths[1])
    if p.border is Border.ZEROS:
        return np.pad(lines, pad, constant_values=p.fill)
    if isinstance(p.border, Border):
        return np.asarray(np.pad(lines, pad, PAD_MODES[p.border]))
    if p.border is Extrapolation.ANTISYMMETRIC:
        return np.asarray(np.pad(lines, pad, "symmetric") * (-1.0) ** (places // size))
    if p.border in (Extrapolation.ANTIREFLECT, Extrapolation.ODD):
        dtype = f.src if p.border is Extrapolation.ODD else lines.dtype
        return np.pad(lines.astype(dtype), pad, "reflect", reflect_type="odd").astype(np.float64)
    first, last = lines[..., :1], lines[..., -1:]
    rise = fall = (last - first) / (size - 1)
    if p.border is Extrapolation.SMOOTH:
        rise, fall = lines[..., 1:2] - first, last - lines[..., -2:-1]
    left, right = places[: widths[0]], np.arange(1, widths[1] + 1)
    return np.concatenate([first + left * rise, lines, last + right * fall], -1)
