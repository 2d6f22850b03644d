"""The accuracy contract of docs/methods.md, as code."""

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


def data_scale(
    p: ConvProblem, x: NDArray[Any], w: NDArray[Any], *others: NDArray[Any] | None
) -> float:
    """S of the contract, taken over finite values. `others` are the sums, biases and residual."""
    x, w = planar_operands(p, _finite(x), _finite(w))
    if p.gradient is Gradient.WEIGHT:  # the tensor that the kernel slides over is the image
        x, w = (w, x.swapaxes(0, 1)) if p.transposed else (x, w.swapaxes(0, 1))
    elif p.transposed != bool(p.gradient):
        w = w.reshape(p.groups, -1, *w.shape[1:]).swapaxes(1, 2)
        w = w.reshape(-1, *w.shape[2:])
    product = _largest(x) * _largest(w)
    if product:  # squares of doubles could overflow
        order = 2 if _is_zero_mean(x / _largest(x)) else 1
        product *= np.linalg.norm(w.reshape(len(w), -1) / _largest(w), order, axis=1).max()
    return max(float(product), *(_largest(each) for each in others if each is not None))


class Contract:
    """What the outputs for one set of data may be. Any number of results can be held to it."""

    def __init__(
        self,
        problem: ConvProblem,
        x: NDArray[Any],
        w: NDArray[Any],
        b: NDArray[Any] | None,
        residual: NDArray[Any] | None = None,
    ) -> None:
        self._problem = problem
        self.void: str | None = None
        """Why nothing is promised for this data, if nothing is."""
        if problem.data_type.is_quantized:
            self.expected = self._low = self._high = expected_output(problem, x, w, b, residual)
            self._nan_allowed, self._rule = np.zeros(1, bool), "quantized results must be equal"
            return
        sums = exact_sums(problem, x, w, b, residual)
        scale = data_scale(problem, x, w, sums, b, residual)
        least, most = _RANGES[problem.data_type.real]
        margin = problem.tolerance * scale
        if not np.isfinite(w).all():
            self.void = "the weights hold a NaN or an infinity"
        elif scale > most:
            self.void = f"the sums are above {most}, near the largest float"
        elif 0 < scale < least:
            self.void = f"the sums are below {least}, near the smallest float"
        elif tiny := [n for n, v in (("inputs", x), ("weights", w)) if 0 < _largest(v) < least]:
            self.void = f"the {tiny[0]} are below {least}, near the smallest float"
        self.expected, self._rule = (
            activate(sums, problem.act_info),
            f"sums may be off by {margin:.3g}",
        )
        with np.errstate(all="ignore"):
            self._low, self._high = _image(sums - margin, sums + margin, problem)
            self._nan_allowed = np.isnan(activate(sums - margin, problem.act_info))

    def check(self, y: NDArray[Any]) -> None:
        """Raise `AccuracyError` unless every element of `y` is allowed."""
        if breach := self.breach(y):
            limit = f"; but accuracy is not promised, as {self.void}" if self.void else ""
            raise AccuracyError(f"{breach} in: {self._problem}{limit}")

    def share_used(self, y: NDArray[Any]) -> float:
        """The worst error of a result that holds the contract, as a share of what is allowed.

        Storing the output costs half a unit in its last place, which is no method's doing.
        """
        with np.errstate(all="ignore"):
            error = y.astype(np.float64) - self.expected
            allowed = np.maximum(self._high - self.expected, self.expected - self._low)
            shares = (
                np.maximum(np.abs(error) - np.spacing(np.abs(y)).astype(float) / 2, 0) / allowed
            )
        return _largest(shares)

    def breach(self, y: NDArray[Any]) -> str | None:
        """How `y` breaks the contract, if it does."""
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
        return (
            f"{wrong.sum()} of {wrong.size} outputs are wrong; the worst, at {worst}, is {y[worst]}"
            f" and should be {expected[worst]} ({self._rule})"
        )


def _image(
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


def _is_zero_mean(x: NDArray[np.float64]) -> bool:
    """Whether the mean is small, or within the sampling noise of a small array."""
    if not x.size:
        return True
    allowed = min(0.5, max(0.1, 3 / np.sqrt(x.size)))
    return bool(abs(x.mean()) <= allowed * np.sqrt(np.mean(x * x)))


def _finite(values: NDArray[Any]) -> NDArray[np.float64]:
    return np.nan_to_num(values.astype(np.float64), copy=False, posinf=0, neginf=0)


def _largest(values: NDArray[Any]) -> float:
    values = values.astype(np.float64, copy=False)
    return float(np.max(np.abs(values), where=np.isfinite(values), initial=0))
