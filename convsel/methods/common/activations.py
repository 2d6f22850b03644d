"""The activations of the NumPy device. Each of them passes NaN on."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from convsel.problem.enums import ActivationFunction as F
from convsel.problem.infos import ActivationLayerInfo


def _swish(x: NDArray[Any], a: float, b: float) -> NDArray[Any]:
    """Swish, with exp(a x) split in two factors, as it would underflow before the result does."""
    root = np.exp(-np.abs(a * x) / 2)
    return np.asarray(np.where(a * x < 0, x * root * root, x) / (1 + root * root))


_FORMULAS: dict[F, Callable[[NDArray[Any], float, float], NDArray[Any]]] = {
    F.LOGISTIC: lambda x, a, b: 1 / (1 + np.exp(-x)),
    F.TANH: lambda x, a, b: a * np.tanh(b * x),
    F.RELU: lambda x, a, b: np.maximum(x, 0),
    F.BOUNDED_RELU: lambda x, a, b: np.minimum(np.maximum(x, 0), a),
    F.LU_BOUNDED_RELU: lambda x, a, b: np.minimum(np.maximum(x, b), a),
    F.LEAKY_RELU: lambda x, a, b: np.where(x < 0, a * x, x),
    F.SOFT_RELU: lambda x, a, b: np.logaddexp(x, 0),
    F.ELU: lambda x, a, b: np.where(x < 0, a * np.expm1(x), x),
    F.ABS: lambda x, a, b: np.abs(x),
    F.SQUARE: lambda x, a, b: x * x,
    F.SQRT: lambda x, a, b: np.sqrt(x),
    F.LINEAR: lambda x, a, b: a * x + b,
    F.IDENTITY: lambda x, a, b: x,
    F.HARD_SWISH: lambda x, a, b: x * (np.clip(x + 3, 0, 6) / 6),
    F.SWISH: _swish,
    F.GELU: lambda x, a, b: x * scipy.special.ndtr(x),
}


def activate(x: NDArray[Any], act: ActivationLayerInfo) -> NDArray[Any]:
    """Apply an activation in the precision of `x`."""
    with np.errstate(all="ignore"):
        return _FORMULAS[act.function or F.IDENTITY](x, act.a, act.b)
