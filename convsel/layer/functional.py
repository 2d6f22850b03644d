"""`conv2d`: one call, with PyTorch's conventions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from convsel.errors import ArgumentError
from convsel.layer.cache import cached_layer
from convsel.layer.convolution_layer import configure
from convsel.problem.arguments import calculate_same_pad
from convsel.problem.describe import argument_errors, common_layout, describe
from convsel.problem.enums import DataLayout
from convsel.problem.infos import (
    NO_ACTIVATION,
    ActivationLayerInfo,
    Conv2dInfo,
    PadStrideInfo,
    QuantizationInfo,
    Size2D,
)
from convsel.runtime.devices.cuda.streams import on_stream
from convsel.runtime.devices.lookup import DeviceLike
from convsel.runtime.tensors.foreign import adopt_all
from convsel.runtime.tensors.operands import Operand, device_for
from convsel.selection.constraints import MethodLike, constraints_of

Pair: TypeAlias = int | Sequence[int]


def conv2d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
    *,
    act_info: ActivationLayerInfo = NO_ACTIVATION,
    enable_fast_math: bool = False,
    data_layout: DataLayout | str | None = None,
    dst_quantization: QuantizationInfo | None = None,
    method: MethodLike = None,
    variant: str | None = None,
    max_workspace: int | None = None,
    device: DeviceLike = None,
    out: Operand | None = None,
    stream: object = None,
) -> Any:
    """Convolve as `torch.nn.functional.conv2d` does: pairs are (height, width), and `padding` may
    be "same" or "valid". The weights are packed on every call; `configure` packs them once.
    """
    with on_stream(stream):
        tensors, channels_last = adopt_all({"x": x, "w": w, "bias": bias, "out": out}, data_layout)
    x, w, bias, out = tensors.values()
    data_layout = DataLayout.NHWC if channels_last else data_layout
    layout = common_layout({"x": x, "w": w, "out": out}, data_layout)
    src, weights = describe("x", x, layout), describe("w", w, layout)
    with argument_errors():
        spacing = Size2D(*_pair("dilation", dilation, 1)[::-1])
        strides = _pair("stride", stride, 1)[::-1]
        if not isinstance(padding, str):
            pads = PadStrideInfo(*strides, *_pair("padding", padding, 0)[::-1])
        elif padding.lower() == "valid":
            pads = PadStrideInfo(*strides)
        elif padding.lower() == "same":
            pads = calculate_same_pad(src, weights, PadStrideInfo(*strides), dilation=spacing)
        else:
            raise ArgumentError(f"padding is {padding!r}; the names are 'same' and 'valid'")
        info = Conv2dInfo(pads, spacing, act_info, enable_fast_math, num_groups=groups)
    described = (
        src,
        replace(weights, are_values_constant=False),
        None if bias is None else replace(describe("bias", bias), are_values_constant=False),
        None if out is None else describe("out", out, layout),
        info,
    )
    limits = constraints_of(method, variant, max_workspace)
    own = device_for(device, {"x": x, "w": w, "bias": bias, "out": out})
    make = partial(
        configure,
        *described,
        dst_quantization=dst_quantization,
        method=limits.methods,
        variant=variant,
        max_workspace=max_workspace,
        device=own,
    )
    layer = cached_layer((described, dst_quantization, limits, own), make)
    return layer.run(x, weights=w, biases=bias, out=out, stream=stream)


def _pair(name: str, value: object, least: int) -> tuple[int, int]:
    parts: list[Any] = list(value) if isinstance(value, tuple | list) else [value]
    if len(parts) not in (1, 2) or not all(isinstance(part, int | np.integer) for part in parts):
        raise ArgumentError(f"{name} must be an int or a (height, width) pair, not {value!r:.40}")
    if min(parts) < least:
        raise ArgumentError(
            f"{name} is {value}, but must be {'positive' if least else 'not negative'}"
        )
    return int(parts[0]), int(parts[-1])
