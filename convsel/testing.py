"""The oracle and the accuracy contract, for testing convsel or any other convolution."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from convsel.problem.problem import ConvProblem
from convsel.reference import accuracy, oracle
from convsel.runtime.tensors.arrays import DeviceArray, to_host
from convsel.runtime.tensors.operands import Operand
from convsel.runtime.tensors.tensor import Tensor

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

__all__ = ["assert_close", "problems", "reference", "tensors"]


def problems(
    *, max_flops: float = 1e7, family: bool = False, **fields: Any
) -> "SearchStrategy[ConvProblem]":
    """A Hypothesis strategy for valid problems of about `max_flops` at most, over every field.

    They are plain 2-D ones in F32, F16 or 8 bits, unless `family` asks for every form and type.
    A keyword that names a field of `ConvProblem` fixes it to a value, or draws it from a strategy.
    """
    from convsel.diagnostics.fuzzing import strategies

    return strategies.problems(max_flops, fields, family)


def tensors(
    problem: ConvProblem,
) -> "SearchStrategy[tuple[NDArray[Any], ...]]":
    """A Hypothesis strategy for a problem's (x, w, b): random, impulses, small integers, offset,
    constant, with outliers, or with NaN and Inf. A problem with a residual gets that as a fourth.
    """
    from convsel.diagnostics.fuzzing import strategies

    return strategies.tensors(problem)


def reference(
    problem: ConvProblem,
    x: Operand,
    w: Operand,
    b: Operand | None = None,
    residual: Operand | None = None,
) -> NDArray[Any]:
    """The right output, activation included: float64 for floats, and exact for quantized data."""
    return oracle.expected_output(problem, _values(x), _values(w), *_optional(b, residual))


def assert_close(
    y: Operand,
    problem: ConvProblem,
    x: Operand,
    w: Operand,
    b: Operand | None = None,
    residual: Operand | None = None,
) -> None:
    """Raise `AccuracyError`, an `AssertionError`, unless all of `y` holds the accuracy contract."""
    accuracy.Contract(problem, _values(x), _values(w), *_optional(b, residual)).check(_values(y))


def _optional(*tensors: Operand | None) -> list[NDArray[Any] | None]:
    return [None if each is None else _values(each) for each in tensors]


def _values(tensor: Operand) -> NDArray[Any]:
    if isinstance(tensor, Tensor):
        return tensor.numpy()
    return to_host(tensor) if isinstance(tensor, DeviceArray) else np.asarray(tensor)
