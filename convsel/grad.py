"""The gradients of a convolution, as in `torch.nn.grad`. Sizes are shapes in the call's layout."""

from collections.abc import Sequence
from typing import Any, Unpack

from convsel.frontends.functional.calls import GradientKeywords, Steps, gradient
from convsel.problem.enums import Gradient
from convsel.problem.geometry import PerAxis
from convsel.runtime.tensors.operands import Operand

__all__ = [
    "conv1d_input",
    "conv1d_weight",
    "conv2d_input",
    "conv2d_weight",
    "conv3d_input",
    "conv3d_weight",
]


def conv1d_input(
    input_size: Sequence[int],
    w: Operand,
    grad_output: Operand,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **keywords: Unpack[GradientKeywords],
) -> Any:
    """The gradient of `conv1d` with respect to its input."""
    steps = Steps.of(1, stride, padding, dilation, groups)
    return gradient(Gradient.INPUT, steps, input_size, w, grad_output, keywords)


def conv2d_input(
    input_size: Sequence[int],
    w: Operand,
    grad_output: Operand,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **keywords: Unpack[GradientKeywords],
) -> Any:
    """The gradient of `conv2d` with respect to its input."""
    steps = Steps.of(2, stride, padding, dilation, groups)
    return gradient(Gradient.INPUT, steps, input_size, w, grad_output, keywords)


def conv3d_input(
    input_size: Sequence[int],
    w: Operand,
    grad_output: Operand,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **keywords: Unpack[GradientKeywords],
) -> Any:
    """The gradient of `conv3d` with respect to its input."""
    steps = Steps.of(3, stride, padding, dilation, groups)
    return gradient(Gradient.INPUT, steps, input_size, w, grad_output, keywords)


def conv1d_weight(
    x: Operand,
    weight_size: Sequence[int],
    grad_output: Operand,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **keywords: Unpack[GradientKeywords],
) -> Any:
    """The gradient of `conv1d` with respect to its weights."""
    steps = Steps.of(1, stride, padding, dilation, groups)
    return gradient(Gradient.WEIGHT, steps, weight_size, x, grad_output, keywords)


def conv2d_weight(
    x: Operand,
    weight_size: Sequence[int],
    grad_output: Operand,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **keywords: Unpack[GradientKeywords],
) -> Any:
    """The gradient of `conv2d` with respect to its weights."""
    steps = Steps.of(2, stride, padding, dilation, groups)
    return gradient(Gradient.WEIGHT, steps, weight_size, x, grad_output, keywords)


def conv3d_weight(
    x: Operand,
    weight_size: Sequence[int],
    grad_output: Operand,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **keywords: Unpack[GradientKeywords],
) -> Any:
    """The gradient of `conv3d` with respect to its weights."""
    steps = Steps.of(3, stride, padding, dilation, groups)
    return gradient(Gradient.WEIGHT, steps, weight_size, x, grad_output, keywords)
