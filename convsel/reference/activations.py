"""What each activation means, in float64, straight from the formulas of `ActivationFunction`."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from convsel.problem.infos import ActivationLayerInfo


def activate(x: NDArray[Any], act: ActivationLayerInfo) -> NDArray[Any]:
    """The activation of float64 values."""
    with np.errstate(all="ignore"):
        return np.asarray(_value(act.function, x, act.a, act.b))


def _value(function: str | None, x: NDArray[Any], a: float, b: float) -> Any:
    match function:
        case "LOGISTIC":
            return scipy.special.expit(x)
        case "SWISH":
            tail = np.exp(a * x / 2)  # expit is 0 a little before its product with x is
            return np.where(a * x < -700, x * tail * tail, x * scipy.special.expit(a * x))
        case "SOFT_RELU":
            return -scipy.special.log_expit(-x)
        case "GELU":
            return x * (scipy.special.erfc(-x / np.sqrt(2)) / 2)
        case "TANH":
            return a * np.tanh(b * x)
        case "RELU":
            return np.clip(x, 0, None)
        case "BOUNDED_RELU" | "LU_BOUNDED_RELU":
            return np.clip(x, b if function == "LU_BOUNDED_RELU" else 0, a)
        case "LEAKY_RELU" | "ELU":
            return np.where(x >= 0, x, a * (np.expm1(x) if function == "ELU" else x))
        case "HARD_SWISH":
            return x * (np.minimum(np.maximum(x + 3, 0), 6) / 6)
        case "LINEAR":
            return a * x + b
        case "ABS" | "SQUARE" | "SQRT":
            return getattr(np, function.lower())(x)
    return x
