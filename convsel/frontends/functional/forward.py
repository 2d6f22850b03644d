"""The functions of `torch.nn.functional`, with its order of arguments and of axes.

The weights are packed on every call; `configure` packs them once.
"""

from typing import Any, Unpack

from convsel.frontends.functional.calls import ForwardKeywords, Steps, convolve
from convsel.problem.enums import Border, DataLayout
from convsel.problem.geometry import PerAxis
from convsel.problem.infos import NO_ACTIVATION, ActivationLayerInfo, QuantizationInfo
from convsel.runtime.lookup import DeviceLike
from convsel.runtime.tensors.operands import Operand
from convsel.selection.constraints import MethodLike


def conv1d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **keywords: Unpack[ForwardKeywords],
) -> Any:
    """`conv2d` along one axis: `x` is (N, C, L), or (N, L, C) in the layout NHWC."""
    return convolve(Steps.of(1, stride, padding, dilation, groups), x, w, bias, keywords)


def conv2d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: Border | str = "zeros",
    residual: Operand | None = None,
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
    """Convolve images. Pairs are (height, width), and `padding` may be "same" or "valid"."""
    keywords = ForwardKeywords(
        padding_mode=padding_mode,
        residual=residual,
        act_info=act_info,
        enable_fast_math=enable_fast_math,
        data_layout=data_layout,
        dst_quantization=dst_quantization,
        method=method,
        variant=variant,
        max_workspace=max_workspace,
        device=device,
        out=out,
        stream=stream,
    )
    return convolve(Steps.of(2, stride, padding, dilation, groups), x, w, bias, keywords)


def conv3d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **keywords: Unpack[ForwardKeywords],
) -> Any:
    """`conv2d` of volumes: triples are (depth, height, width)."""
    return convolve(Steps.of(3, stride, padding, dilation, groups), x, w, bias, keywords)


def conv_transpose1d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    **keywords: Unpack[ForwardKeywords],
) -> Any:
    """The transpose of `conv1d`, with weights as (in, out / groups, width)."""
    steps = Steps.of(1, stride, padding, dilation, groups, output_padding)
    return convolve(steps, x, w, bias, keywords)


def conv_transpose2d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    **keywords: Unpack[ForwardKeywords],
) -> Any:
    """The transpose of `conv2d`, with weights as (in, out / groups, height, width)."""
    steps = Steps.of(2, stride, padding, dilation, groups, output_padding)
    return convolve(steps, x, w, bias, keywords)


def conv_transpose3d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    **keywords: Unpack[ForwardKeywords],
) -> Any:
    """The transpose of `conv3d`, with weights as (in, out / groups, depth, height, width)."""
    steps = Steps.of(3, stride, padding, dilation, groups, output_padding)
    return convolve(steps, x, w, bias, keywords)
