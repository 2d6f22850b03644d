"""`scipy.ndimage`'s Gaussian, uniform and derivative filters as separable ones."""

import operator
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from convsel.frontends.scipy.reading import scipy_times
from convsel.frontends.scipy.reading.calls import (
    TOO_SMALL,
    UNUSUAL,
    Array,
    Operand,
    SeparableCall,
    fill_of,
)
from convsel.frontends.scipy.reading.ndimage import BORDERS, array_given, result_type
from convsel.problem.correlation import Accuracy
from convsel.problem.enums import Border
from convsel.problem.separable import Pass, Separable

DIFFERENCE, SECOND_DIFFERENCE = np.array([-1.0, 0, 1]), np.array([1.0, -2, 1])
SOBEL, PREWITT = np.array([1.0, 2, 1]), np.ones(3)
_IDENTITY = np.ones(1)
_NEGLIGIBLE_SIGMA = 1e-15
_SHORT_MEAN = 9
"""Up to this length plain weights are quicker. In doubles they would not keep a constant exact."""
_KERNELS_KEPT = 64


class AxisFilter(NamedTuple):
    """A call of `correlate1d`, or of `uniform_filter1d` if it `is_mean`."""

    axis: int
    weights: Array
    mode: str
    origin: int = 0
    is_mean: bool = False


Term = list[AxisFilter]


def read_terms(
    x: Operand,
    terms: Sequence[Term],
    output: Any,
    cval: Any,
    enable_fast_math: bool,
    is_magnitude: bool = False,
) -> SeparableCall | str:
    """The sum of some terms, in each of which a filter takes the output of the one before."""
    taps = [0 if each.is_mean else len(each.weights) for term in terms for each in term]
    seconds = scipy_times.passes_seconds(x.size, len(taps), sum(taps))
    if scipy_times.too_small_for_passes(seconds, x):
        return TOO_SMALL
    is_complex = x.dtype.kind == "c"
    dtype = result_type(x, output, is_complex)
    if dtype is None or not (x.size and x.ndim and terms) or "e" in (x.dtype.char, dtype.char):
        return UNUSUAL
    if dtype.kind == "b":
        return "SciPy fills a boolean result with bytes other than 0 and 1"
    fill = fill_of(cval)
    passes, weights = [], []
    for term in terms:
        of_term = []
        for axis, w, mode, origin, is_mean in term or [AxisFilter(0, _IDENTITY, "nearest")]:
            border, before = BORDERS[mode], len(w) // 2 + operator.index(origin)
            if not 0 <= before < len(w):
                return UNUSUAL
            if is_mean and len(w) <= _SHORT_MEAN and dtype.char in "fF":
                w, is_mean = w / len(w), False
            border_fill = fill if border is Border.ZEROS else 0.0
            of_term.append(Pass(axis, len(w), before, x.shape[axis], border, border_fill, is_mean))
            weights.append(w)
        passes.append(tuple(of_term))
    accuracy = Accuracy.WINDOW if enable_fast_math else Accuracy.WINDOW_IN_DOUBLES
    src = x.dtype if x.dtype.isnative else x.dtype.newbyteorder("=")
    f = Separable(x.shape, src, dtype, tuple(passes), accuracy, True, is_magnitude)
    return SeparableCall(f, x, weights, seconds * (1 + is_complex), array_given(output))


def axes_of(x: Operand, axes: Any) -> Sequence[int]:
    """The axes that an argument names, counted from the front."""
    if isinstance(axes, Iterator):
        raise TypeError("SciPy could not read the axes again")
    return range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim)


def for_each(value: Any, count: int) -> list[Any]:
    """An argument that is either one for all the axes, or a sequence with one for each."""
    if value is None or isinstance(value, int | float | str) or not np.iterable(value):
        return [value] * count
    # An iterator is left unread, for SciPy.
    if not isinstance(value, Collection) or len(value) != count:
        raise RuntimeError("a sequence needs one value for each axis")
    return list(value)


class Gaussians(NamedTuple):
    """Makes the Gaussian filters of one call."""

    to_the_last_bit: bool
    """Whether the weights must be SciPy's own, as they must where sums are truncated."""
    truncate: Any

    @classmethod
    def of(cls, x: Operand, output: Any, truncate: Any) -> "Gaussians":
        """For a call with these arguments."""
        return cls(output is not None or x.dtype.kind not in "fc", truncate)

    def along(self, axis: int, sigma: Any, order: Any, mode: str, radius: Any) -> AxisFilter:
        """A call of `gaussian_filter1d`."""
        radius = (
            int(self.truncate * float(sigma) + 0.5) if radius is None else operator.index(radius)
        )
        sigma = sigma[()] if isinstance(sigma, np.ndarray) else sigma
        if radius < 0 or operator.index(order) < 0:
            raise ValueError("the radius and the order cannot be negative")
        weights = _impulse_response if self.to_the_last_bit else _gaussian_derivative
        return AxisFilter(axis, weights(sigma, order, radius), mode)

    def term(self, axes: Sequence[int], sigma: Any, order: Any, mode: Any, radius: Any) -> Term:
        """A call of `gaussian_filter`."""
        settings = [for_each(each, len(axes)) for each in (sigma, order, mode, radius)]
        return [
            self.along(axis, width, *others)
            for axis, width, *others in zip(axes, *settings, strict=True)
            if width > _NEGLIGIBLE_SIGMA
        ]


# SciPy computes with sigma in its own type, so that is part of the keys.
@lru_cache(_KERNELS_KEPT, typed=True)
def _impulse_response(sigma: float, order: int, radius: int) -> Array:
    """SciPy's own weights, for which it has no public function."""
    impulse = np.zeros(2 * radius + 1)
    impulse[radius] = 1
    keywords: dict[str, Any] = {"order": order, "mode": "constant", "radius": radius}
    return np.asarray(scipy.ndimage.gaussian_filter1d(impulse, sigma, **keywords))[::-1]


@lru_cache(_KERNELS_KEPT, typed=True)
def _gaussian_derivative(sigma: float, order: int, radius: int) -> Array:
    """The same to within rounding, and several times as soon, by Hermite's recurrence."""
    x, variance = np.arange(radius, -radius - 1, -1.0), sigma * sigma
    bell = np.exp(x * x * (-0.5 / variance))
    lower, weights = bell, bell / np.add.reduce(bell)
    for n in range(order):
        lower, weights = weights, (x * weights + n * lower) / -variance
    return np.asarray(weights)


def gaussian_derivatives(
    x: Operand,
    sigma: Any,
    order: int,
    output: Any,
    mode: Any,
    axes: Any,
    truncate: Any = 4.0,
    radius: Any = None,
) -> list[Term]:
    """A term for the derivative along each axis. A sequence of modes has one for each term."""
    axes, every_axis, gaussians = axes_of(x, axes), range(x.ndim), Gaussians.of(x, output, truncate)
    # SciPy's gradient smooths along the other axes too.
    sigmas = for_each(sigma, x.ndim if order == 1 else len(axes))
    if len(sigmas) < x.ndim:
        sigmas = [sigmas[axes.index(axis)] if axis in axes else 0 for axis in every_axis]
    return [
        gaussians.term(every_axis, sigmas, [order * (a == axis) for a in every_axis], each, radius)
        for axis, each in zip(axes, for_each(mode, len(axes)), strict=True)
    ]


def mean_along(axis: int, size: Any, mode: str, origin: Any) -> AxisFilter:
    """A call of `uniform_filter1d`."""
    return AxisFilter(axis, _ones(operator.index(size)), mode, origin, is_mean=True)


_ones = lru_cache(_KERNELS_KEPT)(np.ones)


def uniform_term(axes: Sequence[int], size: Any, mode: Any, origin: Any) -> Term:
    """A call of `uniform_filter`."""
    settings = zip(axes, *(for_each(each, len(axes)) for each in (size, mode, origin)), strict=True)
    return [mean_along(axis, int(n), border, shift) for axis, n, border, shift in settings if n > 1]


def edge_term(x: Operand, axis: Any, smoothing: Array, mode: Any) -> Term:
    """A difference along one axis, and then smoothing along the others."""
    axis, modes = normalize_axis_index(axis, x.ndim), for_each(mode, x.ndim)
    others = [
        AxisFilter(other, smoothing, modes[other]) for other in range(x.ndim) if other != axis
    ]
    return [AxisFilter(axis, DIFFERENCE, modes[axis]), *others]


def laplace_terms(axes: Sequence[int], mode: Any) -> list[Term]:
    """A second difference along each axis."""
    modes = zip(axes, for_each(mode, len(axes)), strict=True)
    return [[AxisFilter(axis, SECOND_DIFFERENCE, border)] for axis, border in modes]
