"""From ACL-style arguments to the fields of a `ConvProblem`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from convsel.errors import ArgumentError
from convsel.problem.axis import Axis, axis_fields
from convsel.problem.data_types import DataType
from convsel.problem.describe import (
    argument_errors,
    common_layout,
    describe,
    split_shape,
    split_weights,
)
from convsel.problem.enums import DataLayout, DimensionRoundingType
from convsel.problem.infos import (
    NO_ACTIVATION,
    NO_DILATION,
    NO_PADDING,
    PLAIN_WEIGHTS,
    ActivationLayerInfo,
    Conv2dInfo,
    PadStrideInfo,
    QuantizationInfo,
    Size2D,
    TensorInfo,
    WeightsInfo,
)
from convsel.problem.type_rules import check_types
from convsel.problem.weight_format import WeightFormat

_PLAIN = Conv2dInfo()


def merge_infos(conv_info: PadStrideInfo | Conv2dInfo = NO_PADDING, **members: Any) -> Conv2dInfo:
    """One `Conv2dInfo`, from either itself or its members."""
    if isinstance(conv_info, Conv2dInfo) and all(
        value is getattr(_PLAIN, name) for name, value in members.items()
    ):
        return conv_info
    with argument_errors():
        if not isinstance(conv_info, Conv2dInfo):
            return Conv2dInfo(conv_info=conv_info, **members)
        given = Conv2dInfo(**members)
    for name in members:
        if getattr(given, name) != getattr(_PLAIN, name):
            raise ArgumentError(f"{name} was given beside a Conv2dInfo; set it inside instead")
    return conv_info


class Described(NamedTuple):
    """A problem's fields, and the leading axes of `src` that make up its batch."""

    fields: dict[str, Any]
    leading_axes: tuple[int, ...]


def describe_problem(
    src: object,
    weights: object,
    biases: object = None,
    dst: object = None,
    conv_info: PadStrideInfo | Conv2dInfo = NO_PADDING,
    weights_info: WeightsInfo = PLAIN_WEIGHTS,
    dilation: Size2D | int = NO_DILATION,
    act_info: ActivationLayerInfo = NO_ACTIVATION,
    enable_fast_math: bool = False,
    num_groups: int = 1,
    *,
    data_layout: DataLayout | str | None = None,
    dst_quantization: QuantizationInfo | None = None,
) -> Described:
    """Check the tensors against each other and the configs, and flatten them all."""
    info = merge_infos(
        conv_info,
        weights_info=weights_info,
        dilation=dilation,
        act_info=act_info,
        enable_fast_math=enable_fast_math,
        num_groups=num_groups,
    )
    if packed := WeightFormat.of(info.weights_info):
        packed.check_description(describe("weights", weights))
        weights = packed.weights
    layout = common_layout({"src": src, "weights": weights, "dst": dst}, data_layout)
    src_info, weights_described = describe("src", src, layout), describe("weights", weights, layout)
    leading, channels, *sizes = split_shape("src", src_info)
    out_channels, _, *kernel = split_weights(weights_described)
    _check_channels(src_info, weights_described, info.num_groups)
    _check_weights_info(info.weights_info, weights_described)
    dst_info = None if dst is None else describe("dst", dst, layout)
    dst_type = dst_info.data_type if dst_info else src_info.data_type
    check_types(src_info.data_type, weights_described.data_type, dst_type)
    if biases is not None:
        _check_biases(describe("biases", biases), src_info.data_type, out_channels)

    axes = _axes(sizes, kernel, info)
    if info.conv_info.round is DimensionRoundingType.CEIL:
        axes = tuple(axis.rounded_up() for axis in axes)
    if dst_info and min(outputs := [axis.outputs for axis in axes]) > 0:
        expected = leading + layout.arranged(out_channels, outputs)
        if dst_info.shape != expected:
            raise ArgumentError(f"dst has shape {dst_info.shape}, but the output's is {expected}")
    fields = {
        "batch": math.prod(leading),
        "in_channels": channels,
        "out_channels": out_channels,
        **axis_fields(axes),
        "groups": info.num_groups,
        "data_layout": layout,
        "data_type": src_info.data_type,
        "weights_type": weights_described.data_type,
        "dst_type": dst_type,
        "src_quantization": src_info.quantization_info,
        "weights_quantization": weights_described.quantization_info,
        "dst_quantization": _one_dst_quantization(dst_info, dst_quantization),
        "act_info": info.act_info,
        "enable_fast_math": info.enable_fast_math,
        "dynamic_weights": not weights_described.are_values_constant,
    }
    return Described(fields, leading)


def _axes(sizes: Sequence[int], kernel: Sequence[int], info: Conv2dInfo) -> tuple[Axis, ...]:
    """ACL's configs name x before y, and axes go outermost first."""
    pads, dilation = info.conv_info, info.dilation
    steps = (
        (pads.stride_y, dilation.height, pads.pad_top, pads.pad_bottom),
        (pads.stride_x, dilation.width, pads.pad_left, pads.pad_right),
    )
    return tuple(Axis(n, k, *own) for n, k, own in zip(sizes, kernel, steps, strict=True))


def _check_channels(src: TensorInfo, weights: TensorInfo, groups: int) -> None:
    channels, per_group = split_shape("src", src)[1], split_weights(weights)[1]
    if per_group * groups == channels:
        return
    nhwc = src.data_layout is DataLayout.NHWC
    other, axis = (DataLayout.NCHW, -3) if nhwc else (DataLayout.NHWC, -1)
    hint = ""
    if groups == channels and weights.shape[0] == 1 and per_group % channels == 0:
        order = (3, 1, 2, 0) if nhwc else (1, 0, 2, 3)
        hint = f"; ACL's depthwise weights have one filter, so pass weights.transpose{order}"
    elif src.shape[axis] in (per_group * groups, weights.shape[axis] * groups):
        hint = f"; if src is {other}, pass data_layout='{other}' and weights in that order"
    elif per_group and channels and channels % per_group == 0:
        hint = f"; for a grouped convolution, pass num_groups={channels // per_group}"
    each = f" in each of {groups} groups" if groups > 1 else ""
    raise ArgumentError(
        f"weights have {per_group} input channels{each} but src has {channels}{hint}"
    )


def _check_weights_info(info: WeightsInfo, weights: TensorInfo) -> None:
    count, _, height, width = split_weights(weights)
    for name, actual in (
        ("kernel_width", width),
        ("kernel_height", height),
        ("num_kernels", count),
    ):
        if (stated := getattr(info, name)) not in (0, actual):
            raise ArgumentError(f"weights_info.{name} is {stated}, but the weights have {actual}")


def _check_biases(biases: TensorInfo, src_type: DataType, out_channels: int) -> None:
    if biases.shape != (out_channels,):
        raise ArgumentError(
            f"biases have shape {biases.shape}, but {out_channels} filters need ({out_channels},)"
        )
    wanted = DataType.S32 if src_type.is_quantized else src_type
    if biases.data_type is not wanted:
        raise ArgumentError(
            f"the types are mixed: biases are {biases.data_type} but {src_type} src needs {wanted};"
            f" cast them with .astype('{wanted.dtype}')"
        )


def _one_dst_quantization(
    dst: TensorInfo | None, keyword: QuantizationInfo | None
) -> QuantizationInfo | None:
    stated = dst.quantization_info if dst else None
    if stated and keyword and stated != keyword:
        raise ArgumentError(f"dst has {stated}, but dst_quantization is {keyword}")
    return stated or keyword


def calculate_same_pad(
    src: object,
    weights: object,
    conv_info: PadStrideInfo = NO_PADDING,
    data_layout: DataLayout | str | None = None,
    dilation: Size2D | int = NO_DILATION,
    round: DimensionRoundingType | str | None = None,
) -> PadStrideInfo:
    """SAME padding for `conv_info`'s strides. An odd total puts the extra right or below."""
    info = merge_infos(conv_info, dilation=dilation)
    strides = info.conv_info
    rounding = strides.round if round is None else DimensionRoundingType(round)
    layout = common_layout({"src": src, "weights": weights}, data_layout)
    _, _, *sizes = split_shape("src", describe("src", src, layout))
    _, _, *kernel = split_shape("weights", describe("weights", weights, layout))

    def halves(axis: Axis) -> tuple[int, int]:
        floor = rounding is DimensionRoundingType.FLOOR
        steps = (axis.size - 1) // axis.stride if floor else -((1 - axis.size) // axis.stride)
        total = max(0, steps * axis.stride + axis.span - axis.size)
        return total // 2, total - total // 2

    rows, columns = map(halves, _axes(sizes, kernel, info))
    return PadStrideInfo.explicit(strides.stride_x, strides.stride_y, *columns, *rows, rounding)
