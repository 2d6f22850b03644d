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
    """Return a Hypothesis strategy that draws valid problems, varying every field.

    Parameters
    ----------
    max_flops : float, default 1e7
        About the most arithmetic that a problem may take.
    family : bool, default False
        Whether to draw every form and type. Otherwise the problems are plain 2-D ones in F32, F16
        or 8 bits, unless `fields` fixes another form or type.
    **fields
        Each fixes that field of `ConvProblem` to a value, or draws it from a strategy.

    Returns
    -------
    hypothesis.strategies.SearchStrategy of ConvProblem
        The strategy.

    Raises
    ------
    ArgumentError
        If `ConvProblem` has no such field.

    Examples
    --------
    >>> from hypothesis import given, settings
    >>> from convsel import testing
    >>> @settings(max_examples=5, deadline=None)
    ... @given(testing.problems(data_type="f32", kernel_h=3))
    ... def test_the_output_is_not_empty(problem):
    ...     assert problem.kernel_h == 3 and min(problem.dst_shape) > 0
    >>> test_the_output_is_not_empty()
    """
    from convsel.diagnostics.fuzzing import strategies

    return strategies.problems(max_flops, fields, family)


def tensors(
    problem: ConvProblem,
) -> "SearchStrategy[tuple[NDArray[Any], ...]]":
    """Return a Hypothesis strategy that draws data which is hard to get right for a problem.

    The kinds include random values, impulses, small integers, large offsets, constants, outliers,
    very different scales for each image and group, and NaN and infinities.

    Parameters
    ----------
    problem : ConvProblem
        The problem to draw data for.

    Returns
    -------
    hypothesis.strategies.SearchStrategy of tuple of numpy.ndarray
        A strategy for ``(x, w, b)``, with the residual as a fourth if the problem has one.

    Examples
    --------
    >>> from hypothesis import given, settings
    >>> import convsel
    >>> problem = convsel.ConvProblem.parse("src=2x3x8x8 filters=4x3x3")
    >>> @settings(max_examples=5, deadline=None)
    ... @given(convsel.testing.tensors(problem))
    ... def test_the_numpy_device(data):
    ...     y = convsel.conv2d(*data, device="numpy")
    ...     convsel.testing.assert_close(y, problem, *data)
    >>> test_the_numpy_device()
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
    """Compute the right output of a problem, including its activation.

    It shares no code with the methods that it judges.

    Parameters
    ----------
    problem : ConvProblem
        The convolution.
    x, w : array
        Its input and weights. For a gradient they are the operands that its layer runs on.
    b : array, optional
        Its biases.
    residual : array, optional
        Its residual, if the problem has one.

    Returns
    -------
    numpy.ndarray
        The output in float64 or, for quantized data, the exact integers.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> x, w = np.ones((1, 2, 3, 3), "f"), np.ones((1, 2, 3, 3), "f")
    >>> convsel.testing.reference(convsel.ConvProblem.from_args(x, w), x, w)
    array([[[[18.]]]])
    """
    return oracle.expected_output(problem, _values(x), _values(w), *_optional(b, residual))


def assert_close(
    y: Operand,
    problem: ConvProblem,
    x: Operand,
    w: Operand,
    b: Operand | None = None,
    residual: Operand | None = None,
) -> None:
    """Check that every element of an output meets the accuracy contract.

    The tolerance is relative to the scale of the data, which is taken for each image and group
    separately. Quantized results must be exact.

    Parameters
    ----------
    y : array
        The output to check, from convsel or from any other implementation.
    problem : ConvProblem
        The convolution.
    x, w : array
        Its input and weights. For a gradient they are the operands that its layer runs on.
    b : array, optional
        Its biases.
    residual : array, optional
        Its residual, if the problem has one.

    Raises
    ------
    AccuracyError
        If an element is outside the tolerance. This is an `AssertionError`.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> rng = np.random.default_rng(0)
    >>> x, w = rng.random((1, 3, 8, 8), np.float32), rng.random((4, 3, 3, 3), np.float32)
    >>> layer = convsel.configure(x, w)
    >>> convsel.testing.assert_close(layer.run(), layer.problem, x, w)
    """
    accuracy.Contract(problem, _values(x), _values(w), *_optional(b, residual)).check(_values(y))


def _optional(*tensors: Operand | None) -> list[NDArray[Any] | None]:
    return [None if each is None else _values(each) for each in tensors]


def _values(tensor: Operand) -> NDArray[Any]:
    if isinstance(tensor, Tensor):
        return tensor.numpy()
    return to_host(tensor) if isinstance(tensor, DeviceArray) else np.asarray(tensor)
