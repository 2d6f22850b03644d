"""The six convolutions of `torch.nn.functional`, differentiable like those."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from convsel.frontends.torch.operators.calls import Call, convolve, on_pytorch, refusal

Steps = int | Sequence[int]


def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Steps = 1,
    padding: Steps | str = 0,
    dilation: Steps = 1,
    groups: int = 1,
) -> Any:
    """`torch.nn.functional.conv1d`."""
    return _run(Call(1, input, weight, bias, stride, padding, dilation, groups))


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Steps = 1,
    padding: Steps | str = 0,
    dilation: Steps = 1,
    groups: int = 1,
) -> Any:
    """`torch.nn.functional.conv2d`."""
    return _run(Call(2, input, weight, bias, stride, padding, dilation, groups))


def conv3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Steps = 1,
    padding: Steps | str = 0,
    dilation: Steps = 1,
    groups: int = 1,
) -> Any:
    """`torch.nn.functional.conv3d`."""
    return _run(Call(3, input, weight, bias, stride, padding, dilation, groups))


def conv_transpose1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Steps = 1,
    padding: Steps = 0,
    output_padding: Steps = 0,
    groups: int = 1,
    dilation: Steps = 1,
) -> Any:
    """`torch.nn.functional.conv_transpose1d`."""
    return _run(Call(1, input, weight, bias, stride, padding, dilation, groups, output_padding))


def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Steps = 1,
    padding: Steps = 0,
    output_padding: Steps = 0,
    groups: int = 1,
    dilation: Steps = 1,
) -> Any:
    """`torch.nn.functional.conv_transpose2d`."""
    return _run(Call(2, input, weight, bias, stride, padding, dilation, groups, output_padding))


def conv_transpose3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Steps = 1,
    padding: Steps = 0,
    output_padding: Steps = 0,
    groups: int = 1,
    dilation: Steps = 1,
) -> Any:
    """`torch.nn.functional.conv_transpose3d`."""
    return _run(Call(3, input, weight, bias, stride, padding, dilation, groups, output_padding))


def _run(call: Call) -> Any:
    tensors = [each for each in (call.input, call.weight) if isinstance(each, torch.Tensor)]
    if not (reason := refusal(*tensors)):
        return convolve(*call)
    if not call.input.is_meta:
        warnings.warn(f"a convolution is left to PyTorch: {reason}", RuntimeWarning, stacklevel=3)
    return on_pytorch(call)
