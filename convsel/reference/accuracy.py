"""The accuracy contract of docs/methods.md, as code."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.errors import AccuracyError
from convsel.problem.data_types import DataType
from convsel.problem.enums import ActivationFunction, Gradient
from convsel.problem.infos import ActivationLayerInfo
from convsel.problem.problem import ConvProblem
from convsel.reference.activations import activate
from convsel.reference.oracle import exact_sums, expected_output, planar_operands

# OpenCL allows erfc and tanh 16 and 5 units in the last place, and formulas chain a few of them.
_ACTIVATION_ULPS = 16
_RANGES = {DataType.F32: (1e-30, 1e34), DataType.F64: (1e-290, 1e300)}
"""The magnitudes between which accuracy is promised, for each type of arithmetic."""


def _image_and_filters(
    p: ConvProblem, x: NDArray[Any], w: NDArray[Any]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The operands as (image, group, value) and (group, filter, value), with zeros for NaN and Inf.

    A weight gradient sums over the batch, so it counts as one image. Its filters are the channels
    of the tensor that the kernel does not slide over.
    """
    x, w = planar_operands(p, _finite(x), _finite(w))
    if p.gradient is Gradient.WEIGHT:
        x, w = (w, x) if p.transposed else (x, w)
        x, w = x.swapaxes(0, 1)[None], w.swapaxes(0, 1)
    elif p.transposed != bool(p.gradient):
        w = w.reshape(p.groups, -1, *w.shape[1:]).swapaxes(1, 2)
        w = w.reshape(-1, *w.shape[2:])
    filters = w.reshape(p.groups, len(w) // p.groups, math.prod(w.shape[1:]))
    return _by_group(p, x), filters


def _by_group(p: ConvProblem, planar: NDArray[Any]) -> NDArray[Any]:
    """Reshape (image, channel, ...) to (image, group, value)."""
    return planar.reshape(len(planar), p.groups, math.prod(planar.shape[1:]) // p.groups)


def _planar_output(p: ConvProblem, values: NDArray[Any]) -> NDArray[Any]:
    """View an array of the output's size as (image, channel, ...)."""
    values = values.reshape(p.dst_shape)
    if p.gradient is Gradient.WEIGHT:
        return values[None]
    return np.moveaxis(values, -1, 1) if p.channels_last else values


def _sum_scales(image: NDArray[np.float64], filters: NDArray[np.float64]) -> NDArray[np.float64]:
    """The largest input times the largest norm of a filter, for each image and group."""
    inputs, weights = _largest(image, -1), _largest(filters, (1, 2))
    # Both are normalized first, because the squares of doubles could overflow.
    image = image / np.where(inputs, inputs, 1)[..., None]
    filters = filters / np.where(weights, weights, 1)[:, None, None]
    l1, l2 = (np.linalg.norm(filters, order, axis=-1).max(axis=-1) for order in (1, 2))
    with np.errstate(over="ignore"):
        return np.asarray(inputs * weights * np.where(_is_zero_mean(image), l2, l1))


def _out_of_range(
    p: ConvProblem, scales: NDArray[Any], image: NDArray[Any], filters: NDArray[Any]
) -> str | None:
    """Which values of some image or group lie too near the ends of the float range, if any."""
    least, most = _RANGES[p.data_type.real]
    if (scales > most).any():
        return f"the sums are above {most}, near the largest float"
    largest = {"sums": scales, "inputs": _largest(image, -1), "weights": _largest(filters, (1, 2))}
    for name, values in largest.items():
        if ((values > 0) & (values < least)).any():
            return f"the {name} are below {least}, near the smallest float"
    return None


class Contract:
    """The range that each output may lie in, for one set of data. It can check many results.

    The scale S of the tolerance is taken over each image and group on its own.
    """

    def __init__(
        self,
        problem: ConvProblem,
        x: NDArray[Any],
        w: NDArray[Any],
        b: NDArray[Any] | None,
        residual: NDArray[Any] | None = None,
    ) -> None:
        self._problem = p = problem
        self.exemption: str | None = None
        """The reason why accuracy is not promised for this data, if it is not."""
        self._margin: NDArray[np.float64] | None = None
        if p.data_type.is_quantized:
            self.expected = self._low = self._high = expected_output(p, x, w, b, residual)
            self._nan_allowed = np.zeros(1, bool)
            return
        sums = exact_sums(p, x, w, b, residual)
        image, filters = _image_and_filters(p, x, w)
        scales = _sum_scales(image, filters)
        for output in (sums, residual):
            if output is not None:
                scales = np.maximum(scales, _largest(_by_group(p, _planar_output(p, output)), -1))
        if b is not None:
            scales = np.maximum(scales, _largest(_by_group(p, b[None]), -1))
        if not np.isfinite(w).all():
            self.exemption = "the weights hold a NaN or an infinity"
        else:
            self.exemption = _out_of_range(p, scales, image, filters)
        self._margin = margin = np.empty(sums.shape)
        planar = _planar_output(p, margin)
        by_channel = np.repeat(p.tolerance * scales, planar.shape[1] // p.groups, axis=1)
        planar[...] = by_channel.reshape(*by_channel.shape, *[1] * (planar.ndim - 2))
        self.expected = activate(sums, p.act_info)
        with np.errstate(all="ignore"):
            self._low, self._high = _activated_interval(sums - margin, sums + margin, problem)
            self._nan_allowed = np.isnan(activate(sums - margin, problem.act_info))

    def check(self, y: NDArray[Any]) -> None:
        """Raise `AccuracyError` unless every element of `y` is allowed."""
        if violation := self.violation(y):
            limit = f"; but accuracy is not promised, as {self.exemption}" if self.exemption else ""
            raise AccuracyError(f"{violation} in: {self._problem}{limit}")

    def largest_distance(self, y: NDArray[Any]) -> float:
        """How far any result that holds the contract may be from `y`, in its finite elements."""
        with np.errstate(all="ignore"):
            values = y.astype(np.float64)
            return float(_largest(np.maximum(self._high - values, values - self._low)))

    def error_ratio(self, y: NDArray[Any]) -> float:
        """The worst error of a result that holds the contract, as a share of what is allowed.

        Storing the output costs half a unit in its last place, which is no method's doing.
        """
        with np.errstate(all="ignore"):
            error = y.astype(np.float64) - self.expected
            allowed = np.maximum(self._high - self.expected, self.expected - self._low)
            shares = (
                np.maximum(np.abs(error) - np.spacing(np.abs(y)).astype(float) / 2, 0) / allowed
            )
        return float(_largest(shares))

    def violation(self, y: NDArray[Any]) -> str | None:
        """A description of how `y` breaks the contract, or None if it holds it."""
        expected = self.expected
        if y.shape != expected.shape:
            return f"the result has shape {y.shape}, but should have {expected.shape}"
        y = y.astype(np.float32) if y.dtype.name == "bfloat16" else y  # which NumPy compares best
        inside = (self._low <= y) & (y <= self._high)
        wrong = ~(inside | (y == expected) | (np.isnan(y) & self._nan_allowed))
        if not wrong.any():
            return None
        with np.errstate(invalid="ignore"):
            distance = np.where(wrong, np.abs(y.astype(np.float64) - expected), -1)
        worst = tuple(map(int, np.unravel_index(distance.argmax(), wrong.shape)))
        rule = "quantized results must be equal"
        if self._margin is not None:
            rule = f"sums may be off by {self._margin[worst]:.3g}"
        return (
            f"{wrong.sum()} of {wrong.size} outputs are wrong; the worst, at {worst}, is {y[worst]}"
            f" and should be {expected[worst]} ({rule})"
        )


def _activated_interval(
    start: NDArray[Any], end: NDArray[Any], problem: ConvProblem
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The bounds of what the activation and the output's rounding make of an interval."""
    act = problem.act_info
    low, high = activate(start, act), activate(end, act)
    low, high = np.fmin(low, high), np.fmax(low, high)
    if act.function not in (None, ActivationFunction.IDENTITY):
        for point in _turning_points(act):
            value = activate(np.clip(point, start, end), act)
            low, high = np.fmin(low, value), np.fmax(high, value)
        real = np.finfo(problem.data_type.real.dtype)
        rounding = _ACTIVATION_ULPS * float(real.eps) * np.maximum(np.abs(low), np.abs(high))
        rounding += real.tiny
        low, high = low - rounding, high + rounding
    stored = problem.dst_type.dtype
    rounded = [each.astype(stored).astype(np.float64) for each in (low, high)]
    return np.minimum(low, rounded[0]), np.maximum(high, rounded[1])


def _turning_points(act: ActivationLayerInfo) -> tuple[float, ...]:
    """Where an activation may have an extreme inside an interval."""
    match act.function:
        case ActivationFunction.HARD_SWISH:
            return (-1.5,)
        case ActivationFunction.GELU:
            return (-0.7517915246935645,)
        case ActivationFunction.SWISH if act.a:
            return (-1.2784645427610738 / act.a,)
    return (0.0,)


def _is_zero_mean(x: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Whether the mean along the last axis is small, or within the noise of a small sample."""
    count = max(x.shape[-1], 1)
    allowed = min(0.5, max(0.1, 3 / math.sqrt(count)))
    mean, mean_square = x.sum(axis=-1) / count, (x * x).sum(axis=-1) / count
    return np.asarray(np.abs(mean) <= allowed * np.sqrt(mean_square))


def _finite(values: NDArray[Any]) -> NDArray[np.float64]:
    return np.nan_to_num(values.astype(np.float64), copy=False, posinf=0, neginf=0)


def _largest(
    values: NDArray[Any], axis: int | tuple[int, ...] | None = None
) -> NDArray[np.float64]:
    """The largest finite magnitude, or zero if there is none."""
    values = values.astype(np.float64, copy=False)
    return np.asarray(np.max(np.abs(values), axis, where=np.isfinite(values), initial=0))
