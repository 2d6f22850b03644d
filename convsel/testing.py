"""The oracle and the accuracy contract, for testing convsel or any other convolution."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.config.problem import ConvProblem
from convsel.reference import accuracy, oracle
from convsel.runtime.arrays import DeviceArray, to_host
from convsel.runtime.operands import Operand
from convsel.runtime.tensor import Tensor

__all__ = ["assert_close", "reference"]


def reference(
    problem: ConvProblem, x: Operand, w: Operand, b: Operand | None = None
) -> NDArray[Any]:
    """The right output, activation included: float64 for floats, and exact for quantized data."""
    return oracle.expected_output(
        problem, _values(x), _values(w), None if b is None else _values(b)
    )


def assert_close(
    y: Operand, problem: ConvProblem, x: Operand, w: Operand, b: Operand | None = None
) -> None:
    """Raise `AccuracyError`, an `AssertionError`, unless all of `y` holds the accuracy contract."""
    biases = None if b is None else _values(b)
    accuracy.Contract(problem, _values(x), _values(w), biases).check(_values(y))


def _values(tensor: Operand) -> NDArray[Any]:
    if isinstance(tensor, Tensor):
        return tensor.numpy()
    return to_host(tensor) if isinstance(tensor, DeviceArray) else np.asarray(tensor)
