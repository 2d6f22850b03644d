"""The six convolutions of `torch.nn.functional`, differentiable like those."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import is_tensor_like

from convsel.frontends.torch.errors import TorchArgumentTypeError
from convsel.frontends.torch.operators.calls import Call, convolve, on_pytorch, refusal

PerAxis = int | Sequence[int]


def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Any:
    """Compute a 1D convolution, as `torch.nn.functional.conv1d` does.

    Parameters
    ----------
    input : torch.Tensor
        Of shape (batch, in_channels, width). The batch may be left out.
    weight : torch.Tensor
        Of shape (out_channels, in_channels / groups, kernel size).
    bias : torch.Tensor, optional
        One value for each output channel.
    stride : int or sequence of int, default 1
        The kernel's step along each axis.
    padding : int, sequence of int, "valid" or "same", default 0
        The zeros at both ends of each axis of the input.
    dilation : int or sequence of int, default 1
        The distance between the kernel's taps.
    groups : int, default 1
        The number of independent groups of channels.

    Returns
    -------
    torch.Tensor
        The result, with the shape, type and strides of PyTorch's. It is differentiable.

    Raises
    ------
    ArgumentError
        If the arguments do not fit together. It is a `RuntimeError` too.

    Examples
    --------
    >>> import torch, convsel.torch
    >>> x, weight = torch.ones(1, 2, 8), torch.ones(4, 2, 3)
    >>> convsel.torch.functional.conv1d(x, weight).shape
    torch.Size([1, 4, 6])
    """
    return _run(Call(1, input, weight, bias, stride, padding, dilation, groups))


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Any:
    """Compute a 2D convolution, as `torch.nn.functional.conv2d` does.

    Parameters
    ----------
    input : torch.Tensor
        Of shape (batch, in_channels, height, width). The batch may be left out.
    weight : torch.Tensor
        Of shape (out_channels, in_channels / groups, *kernel sizes).
    bias : torch.Tensor, optional
        One value for each output channel.
    stride : int or sequence of int, default 1
        The kernel's step along each axis.
    padding : int, sequence of int, "valid" or "same", default 0
        The zeros at both ends of each axis of the input.
    dilation : int or sequence of int, default 1
        The distance between the kernel's taps.
    groups : int, default 1
        The number of independent groups of channels.

    Returns
    -------
    torch.Tensor
        The result, with the shape, type and strides of PyTorch's. It is differentiable.

    Raises
    ------
    ArgumentError
        If the arguments do not fit together. It is a `RuntimeError` too.

    Examples
    --------
    >>> import torch, convsel.torch
    >>> x, weight = torch.ones(1, 2, 8, 8), torch.ones(4, 2, 3, 3)
    >>> convsel.torch.functional.conv2d(x, weight).shape
    torch.Size([1, 4, 6, 6])
    """
    return _run(Call(2, input, weight, bias, stride, padding, dilation, groups))


def conv3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Any:
    """Compute a 3D convolution, as `torch.nn.functional.conv3d` does.

    Parameters
    ----------
    input : torch.Tensor
        Of shape (batch, in_channels, depth, height, width). The batch may be left out.
    weight : torch.Tensor
        Of shape (out_channels, in_channels / groups, *kernel sizes).
    bias : torch.Tensor, optional
        One value for each output channel.
    stride : int or sequence of int, default 1
        The kernel's step along each axis.
    padding : int, sequence of int, "valid" or "same", default 0
        The zeros at both ends of each axis of the input.
    dilation : int or sequence of int, default 1
        The distance between the kernel's taps.
    groups : int, default 1
        The number of independent groups of channels.

    Returns
    -------
    torch.Tensor
        The result, with the shape, type and strides of PyTorch's. It is differentiable.

    Raises
    ------
    ArgumentError
        If the arguments do not fit together. It is a `RuntimeError` too.

    Examples
    --------
    >>> import torch, convsel.torch
    >>> x, weight = torch.ones(1, 2, 8, 8, 8), torch.ones(4, 2, 3, 3, 3)
    >>> convsel.torch.functional.conv3d(x, weight).shape
    torch.Size([1, 4, 6, 6, 6])
    """
    return _run(Call(3, input, weight, bias, stride, padding, dilation, groups))


def conv_transpose1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Any:
    """Compute a 1D transposed convolution, as `torch.nn.functional.conv_transpose1d` does.

    Parameters
    ----------
    input : torch.Tensor
        Of shape (batch, in_channels, width). The batch may be left out.
    weight : torch.Tensor
        Of shape (in_channels, out_channels / groups, kernel size).
    bias : torch.Tensor, optional
        One value for each output channel.
    stride : int or sequence of int, default 1
        The kernel's step along each axis.
    padding : int or sequence of int, default 0
        What is cut from both ends of each axis of the output.
    output_padding : int or sequence of int, default 0
        What is added to the far end of each axis of the output.
    groups : int, default 1
        The number of independent groups of channels.
    dilation : int or sequence of int, default 1
        The distance between the kernel's taps.

    Returns
    -------
    torch.Tensor
        The result, with the shape, type and strides of PyTorch's. It is differentiable.

    Raises
    ------
    ArgumentError
        If the arguments do not fit together. It is a `RuntimeError` too.

    Examples
    --------
    >>> import torch, convsel.torch
    >>> x, weight = torch.ones(1, 2, 8), torch.ones(2, 4, 3)
    >>> convsel.torch.functional.conv_transpose1d(x, weight).shape
    torch.Size([1, 4, 10])
    """
    return _run(Call(1, input, weight, bias, stride, padding, dilation, groups, output_padding))


def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Any:
    """Compute a 2D transposed convolution, as `torch.nn.functional.conv_transpose2d` does.

    Parameters
    ----------
    input : torch.Tensor
        Of shape (batch, in_channels, height, width). The batch may be left out.
    weight : torch.Tensor
        Of shape (in_channels, out_channels / groups, *kernel sizes).
    bias : torch.Tensor, optional
        One value for each output channel.
    stride : int or sequence of int, default 1
        The kernel's step along each axis.
    padding : int or sequence of int, default 0
        What is cut from both ends of each axis of the output.
    output_padding : int or sequence of int, default 0
        What is added to the far end of each axis of the output.
    groups : int, default 1
        The number of independent groups of channels.
    dilation : int or sequence of int, default 1
        The distance between the kernel's taps.

    Returns
    -------
    torch.Tensor
        The result, with the shape, type and strides of PyTorch's. It is differentiable.

    Raises
    ------
    ArgumentError
        If the arguments do not fit together. It is a `RuntimeError` too.

    Examples
    --------
    >>> import torch, convsel.torch
    >>> x, weight = torch.ones(1, 2, 8, 8), torch.ones(2, 4, 3, 3)
    >>> convsel.torch.functional.conv_transpose2d(x, weight).shape
    torch.Size([1, 4, 10, 10])
    """
    return _run(Call(2, input, weight, bias, stride, padding, dilation, groups, output_padding))


def conv_transpose3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Any:
    """Compute a 3D transposed convolution, as `torch.nn.functional.conv_transpose3d` does.

    Parameters
    ----------
    input : torch.Tensor
        Of shape (batch, in_channels, depth, height, width). The batch may be left out.
    weight : torch.Tensor
        Of shape (in_channels, out_channels / groups, *kernel sizes).
    bias : torch.Tensor, optional
        One value for each output channel.
    stride : int or sequence of int, default 1
        The kernel's step along each axis.
    padding : int or sequence of int, default 0
        What is cut from both ends of each axis of the output.
    output_padding : int or sequence of int, default 0
        What is added to the far end of each axis of the output.
    groups : int, default 1
        The number of independent groups of channels.
    dilation : int or sequence of int, default 1
        The distance between the kernel's taps.

    Returns
    -------
    torch.Tensor
        The result, with the shape, type and strides of PyTorch's. It is differentiable.

    Raises
    ------
    ArgumentError
        If the arguments do not fit together. It is a `RuntimeError` too.

    Examples
    --------
    >>> import torch, convsel.torch
    >>> x, weight = torch.ones(1, 2, 8, 8, 8), torch.ones(2, 4, 3, 3, 3)
    >>> convsel.torch.functional.conv_transpose3d(x, weight).shape
    torch.Size([1, 4, 10, 10, 10])
    """
    return _run(Call(3, input, weight, bias, stride, padding, dilation, groups, output_padding))


def _run(call: Call) -> Any:
    x, w, bias = call.input, call.weight, call.bias
    has_tensors = isinstance(x, torch.Tensor) and isinstance(w, torch.Tensor)
    if not has_tensors or not (bias is None or isinstance(bias, torch.Tensor)):
        _check_tensor_like(input=x, weight=w, **{} if bias is None else {"bias": bias})
        return convolve(*call)  # such as the proxies of `torch.fx`
    if not (reason := refusal(x, w)):
        return convolve(*call)
    result = on_pytorch(call)  # it raises for bad arguments, which need no warning
    if not x.is_meta:
        warnings.warn(f"a convolution is left to PyTorch: {reason}", RuntimeWarning, stacklevel=3)
    return result


def _check_tensor_like(**operands: Any) -> None:
    for name, value in operands.items():
        if not is_tensor_like(value):
            raise TorchArgumentTypeError(f"{name} must be a tensor, not {type(value).__name__}")
