"""From ACL-style arguments to the fields of a `ConvProblem`."""

import math
from typing import Any

from convsel.errors import ArgumentError
from convsel.problem.describe import (
    argument_errors,
    common_layout,
    describe,
    split_shape,
    split_weights,
)
from convsel.problem.enums import DataLayout, DataType, DimensionRoundingType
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


def problem_fields(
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
) -> dict[str, Any]:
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
    source, filters = describe("src", src, layout), describe("weights", weights, layout)
    leading, channels, height, width = split_shape("src", source)
    out_channels, _, kernel_h, kernel_w = split_weights(filters)
    _check_channels(source, filters, info.num_groups)
    _check_weights_info(info.weights_info, filters)
    target = None if dst is None else describe("dst", dst, layout)
    dst_type = target.data_type if target else source.data_type
    check_types(source.data_type, filters.data_type, dst_type)
    if biases is not None:
        _check_biases(describe("biases", biases), source.data_type, out_channels)

    pads = info.conv_info
    out_height, pad_bottom = _resolve_axis(
        height + pads.pad_top, pads.pad_bottom, kernel_h, info.dilation.height, pads.stride_y, pads
    )
    out_width, pad_right = _resolve_axis(
        width + pads.pad_left, pads.pad_right, kernel_w, info.dilation.width, pads.stride_x, pads
    )
    if target and min(out_height, out_width) > 0:
        image = (out_height, out_width, out_channels)
        expected = leading + (image if layout is DataLayout.NHWC else image[2:] + image[:2])
        if target.shape != expected:
            raise ArgumentError(f"dst has shape {target.shape}, but the output's is {expected}")
    return {
        "batch": math.prod(leading),
        "in_channels": channels,
        "height": height,
        "width": width,
        "out_channels": out_channels,
        "kernel_h": kernel_h,
        "kernel_w": kernel_w,
        "stride_h": pads.stride_y,
        "stride_w": pads.stride_x,
        "pad_top": pads.pad_top,
        "pad_bottom": pad_bottom,
        "pad_left": pads.pad_left,
        "pad_right": pad_right,
        "dilation_h": info.dilation.height,
        "dilation_w": info.dilation.width,
        "groups": info.num_groups,
        "data_layout": layout,
        "data_type": source.data_type,
        "weights_type": filters.data_type,
        "dst_type": dst_type,
        "src_quantization": source.quantization_info,
        "weights_quantization": filters.quantization_info,
        "dst_quantization": _one_dst_quantization(target, dst_quantization),
        "act_info": info.act_info,
        "enable_fast_math": info.enable_fast_math,
        "dynamic_weights": not filters.are_values_constant,
    }


def _resolve_axis(
    size: int, pad_after: int, kernel: int, dilation: int, stride: int, pads: PadStrideInfo
) -> tuple[int, int]:
    """The output size, and the trailing pad that gives that size under FLOOR."""
    slack = size + pad_after - dilation * (kernel - 1) - 1
    extra = -slack % stride if pads.round is DimensionRoundingType.CEIL and slack > 0 else 0
    return (slack + extra) // stride + 1, pad_after + extra


def _check_channels(src: TensorInfo, weights: TensorInfo, groups: int) -> None:
    channels, per_group = split_shape("src", src)[1], split_weights(weights)[1]
    if per_group * groups == channels:
        return
    nhwc = src.data_layout is DataLayout.NHWC
    other, axis = (DataLayout.NCHW, -3) if nhwc else (DataLayout.NHWC, -1)
    hint = ""
    if src.shape[axis] in (per_group * groups, weights.shape[axis] * groups):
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
    *_, height, width = split_shape("src", describe("src", src, layout))
    *_, kernel_h, kernel_w = split_shape("weights", describe("weights", weights, layout))

    def halves(size: int, kernel: int, stride: int, spacing: int) -> tuple[int, int]:
        floor = rounding is DimensionRoundingType.FLOOR
        steps = (size - 1) // stride if floor else -((1 - size) // stride)
        total = max(0, steps * stride + spacing * (kernel - 1) + 1 - size)
        return total // 2, total - total // 2

    return PadStrideInfo.explicit(
        strides.stride_x,
        strides.stride_y,
        *halves(width, kernel_w, strides.stride_x, info.dilation.width),
        *halves(height, kernel_h, strides.stride_y, info.dilation.height),
        rounding,
    )
