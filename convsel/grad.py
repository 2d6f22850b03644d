"""The gradients of a convolution, with the arguments of `torch.nn.grad`."""

from collections.abc import Sequence
from typing import Any, Unpack

from convsel.engine import Operand
from convsel.frontends.functional.calls import GradientKeywords, SlidingWindow, gradient
from convsel.problem.enums import Gradient
from convsel.problem.geometry import PerAxis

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
    """Compute the gradient of `conv1d` with respect to its input, like `torch.nn.grad`.

    Parameters
    ----------
    input_size : sequence of int
        The shape of the input, in the layout of the call.
    w : array
        The weights, (K, C / groups, kL) or with channels last (K, kL, C / groups).
    grad_output : array
        The gradient with respect to the output of `conv1d`.
    stride : int, default 1
        The step between windows.
    padding : int, "same" or "valid", default 0
        The padding on both sides of each axis.
    dilation : int, default 1
        The spacing of the kernel's taps.
    groups : int, default 1
        The number of groups that the channels are divided into.
    **keywords
        The keyword-only arguments of `conv2d`, except `residual`, `act_info` and
        `dst_quantization`. `padding_mode` must be "zeros".

    Returns
    -------
    array
        An array of shape `input_size`, of the same kind as `grad_output`.

    Raises
    ------
    ArgumentError
        If the arguments do not describe a convolution, or no allowed method can run it.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> w, grad_output = np.ones((4, 2, 3), "f"), np.ones((1, 4, 3), "f")
    >>> convsel.grad.conv1d_input((1, 2, 5), w, grad_output).shape
    (1, 2, 5)
    """
    window = SlidingWindow.of(1, stride, padding, dilation, groups)
    return gradient(Gradient.INPUT, window, input_size, w, grad_output, keywords)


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
    """Compute the gradient of `conv2d` with respect to its input, like `torch.nn.grad`.

    Parameters
    ----------
    input_size : sequence of int
        The shape of the input, in the layout of the call.
    w : array
        The weights, (K, C / groups, kH, kW) or with channels last (K, kH, kW, C / groups).
    grad_output : array
        The gradient with respect to the output of `conv2d`.
    stride : int or (int, int), default 1
        The step between windows. Pairs are (height, width).
    padding : int, (int, int), "same" or "valid", default 0
        The padding on both sides of each axis.
    dilation : int or (int, int), default 1
        The spacing of the kernel's taps.
    groups : int, default 1
        The number of groups that the channels are divided into.
    **keywords
        The keyword-only arguments of `conv2d`, except `residual`, `act_info` and
        `dst_quantization`. `padding_mode` must be "zeros".

    Returns
    -------
    array
        An array of shape `input_size`, of the same kind as `grad_output`.

    Raises
    ------
    ArgumentError
        If the arguments do not describe a convolution, or no allowed method can run it.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> w, grad_output = np.ones((4, 2, 3, 3), "f"), np.ones((1, 4, 3, 3), "f")
    >>> convsel.grad.conv2d_input((1, 2, 5, 5), w, grad_output).shape
    (1, 2, 5, 5)
    """
    window = SlidingWindow.of(2, stride, padding, dilation, groups)
    return gradient(Gradient.INPUT, window, input_size, w, grad_output, keywords)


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
    """Compute the gradient of `conv3d` with respect to its input, like `torch.nn.grad`.

    Parameters
    ----------
    input_size : sequence of int
        The shape of the input, in the layout of the call.
    w : array
        The weights, (K, C / groups, kD, kH, kW) or with channels last (K, kD, kH, kW, C / groups).
    grad_output : array
        The gradient with respect to the output of `conv3d`.
    stride : int or (int, int, int), default 1
        The step between windows. Triples are (depth, height, width).
    padding : int, (int, int, int), "same" or "valid", default 0
        The padding on both sides of each axis.
    dilation : int or (int, int, int), default 1
        The spacing of the kernel's taps.
    groups : int, default 1
        The number of groups that the channels are divided into.
    **keywords
        The keyword-only arguments of `conv2d`, except `residual`, `act_info` and
        `dst_quantization`. `padding_mode` must be "zeros".

    Returns
    -------
    array
        An array of shape `input_size`, of the same kind as `grad_output`.

    Raises
    ------
    ArgumentError
        If the arguments do not describe a convolution, or no allowed method can run it.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> w, grad_output = np.ones((4, 2, 3, 3, 3), "f"), np.ones((1, 4, 3, 3, 3), "f")
    >>> convsel.grad.conv3d_input((1, 2, 5, 5, 5), w, grad_output).shape
    (1, 2, 5, 5, 5)
    """
    window = SlidingWindow.of(3, stride, padding, dilation, groups)
    return gradient(Gradient.INPUT, window, input_size, w, grad_output, keywords)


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
    """Compute the gradient of `conv1d` with respect to its weights, like `torch.nn.grad`.

    Parameters
    ----------
    x : array
        The input, (N, C, L) or with channels last (N, L, C).
    weight_size : sequence of int
        The shape of the weights, in the layout of the call.
    grad_output : array
        The gradient with respect to the output of `conv1d`.
    stride : int, default 1
        The step between windows.
    padding : int, "same" or "valid", default 0
        The padding on both sides of each axis.
    dilation : int, default 1
        The spacing of the kernel's taps.
    groups : int, default 1
        The number of groups that the channels are divided into.
    **keywords
        The keyword-only arguments of `conv2d`, except `residual`, `act_info` and
        `dst_quantization`.

    Returns
    -------
    array
        An array of shape `weight_size`, of the same kind as `x`.

    Raises
    ------
    ArgumentError
        If the arguments do not describe a convolution, or no allowed method can run it.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> x, grad_output = np.ones((1, 2, 5), "f"), np.ones((1, 4, 3), "f")
    >>> dw = convsel.grad.conv1d_weight(x, (4, 2, 3), grad_output)
    >>> dw.shape, round(float(dw.max()))
    ((4, 2, 3), 3)
    """
    window = SlidingWindow.of(1, stride, padding, dilation, groups)
    return gradient(Gradient.WEIGHT, window, weight_size, x, grad_output, keywords)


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
    """Compute the gradient of `conv2d` with respect to its weights, like `torch.nn.grad`.

    Parameters
    ----------
    x : array
        The input, (N, C, H, W) or with channels last (N, H, W, C).
    weight_size : sequence of int
        The shape of the weights, in the layout of the call.
    grad_output : array
        The gradient with respect to the output of `conv2d`.
    stride : int or (int, int), default 1
        The step between windows. Pairs are (height, width).
    padding : int, (int, int), "same" or "valid", default 0
        The padding on both sides of each axis.
    dilation : int or (int, int), default 1
        The spacing of the kernel's taps.
    groups : int, default 1
        The number of groups that the channels are divided into.
    **keywords
        The keyword-only arguments of `conv2d`, except `residual`, `act_info` and
        `dst_quantization`.

    Returns
    -------
    array
        An array of shape `weight_size`, of the same kind as `x`.

    Raises
    ------
    ArgumentError
        If the arguments do not describe a convolution, or no allowed method can run it.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> x, grad_output = np.ones((1, 2, 5, 5), "f"), np.ones((1, 4, 3, 3), "f")
    >>> dw = convsel.grad.conv2d_weight(x, (4, 2, 3, 3), grad_output)
    >>> dw.shape, round(float(dw.max()))
    ((4, 2, 3, 3), 9)
    """
    window = SlidingWindow.of(2, stride, padding, dilation, groups)
    return gradient(Gradient.WEIGHT, window, weight_size, x, grad_output, keywords)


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
    """Compute the gradient of `conv3d` with respect to its weights, like `torch.nn.grad`.

    Parameters
    ----------
    x : array
        The input, (N, C, D, H, W) or with channels last (N, D, H, W, C).
    weight_size : sequence of int
        The shape of the weights, in the layout of the call.
    grad_output : array
        The gradient with respect to the output of `conv3d`.
    stride : int or (int, int, int), default 1
        The step between windows. Triples are (depth, height, width).
    padding : int, (int, int, int), "same" or "valid", default 0
        The padding on both sides of each axis.
    dilation : int or (int, int, int), default 1
        The spacing of the kernel's taps.
    groups : int, default 1
        The number of groups that the channels are divided into.
    **keywords
        The keyword-only arguments of `conv2d`, except `residual`, `act_info` and
        `dst_quantization`.

    Returns
    -------
    array
        An array of shape `weight_size`, of the same kind as `x`.

    Raises
    ------
    ArgumentError
        If the arguments do not describe a convolution, or no allowed method can run it.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> x, grad_output = np.ones((1, 2, 5, 5, 5), "f"), np.ones((1, 4, 3, 3, 3), "f")
    >>> dw = convsel.grad.conv3d_weight(x, (4, 2, 3, 3, 3), grad_output)
    >>> dw.shape, round(float(dw.max()))
    ((4, 2, 3, 3, 3), 27)
    """
    window = SlidingWindow.of(3, stride, padding, dilation, groups)
    return gradient(Gradient.WEIGHT, window, weight_size, x, grad_output, keywords)
