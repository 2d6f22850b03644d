"""Checks the ACL-style arguments of `configure`, and turns them into a `ConvProblem`'s fields."""

import math
from typing import Any, NamedTuple

from convsel.errors import ArgumentError
from convsel.problem.data_types import DataType
from convsel.problem.describe import common_layout, describe, rank_of, split_shape
from convsel.problem.enums import Border, DataLayout, DimensionRoundingType
from convsel.problem.geometry import ConvInfo, PerAxis, axes_of, merge_infos, per_axis
from convsel.problem.infos import (
    NO_ACTIVATION,
    NO_DILATION,
    NO_PADDING,
    PLAIN_WEIGHTS,
    ActivationLayerInfo,
    QuantizationInfo,
    Size2D,
    TensorInfo,
    WeightsInfo,
)
from convsel.problem.type_rules import check_types
from convsel.problem.volume_infos import Conv3dInfo, Size3D
from convsel.problem.weight_format import WeightFormat


class Described(NamedTuple):
    """A problem's fields, the leading axes of `src` that make up its batch, and its rank."""

    fields: dict[str, Any]
    leading_axes: tuple[int, ...]
    rank: int


def describe_problem(
    src: object,
    weights: object,
    biases: object = None,
    dst: object = None,
    conv_info: ConvInfo = NO_PADDING,
    weights_info: WeightsInfo = PLAIN_WEIGHTS,
    dilation: Size2D | int = NO_DILATION,
    act_info: ActivationLayerInfo = NO_ACTIVATION,
    enable_fast_math: bool = False,
    num_groups: int = 1,
    *,
    data_layout: DataLayout | str | None = None,
    dst_quantization: QuantizationInfo | None = None,
    transposed: bool = False,
    output_padding: PerAxis | Size2D | Size3D = 0,
    padding_mode: Border | str = "zeros",
    residual: object = None,
) -> Described:
    """Check the tensors against each other and the settings, and return a problem's fields."""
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
    tensors = {"src": src, "weights": weights, "dst": dst, "residual": residual}
    layout = common_layout(tensors, data_layout)
    src_info, weights_described = describe("src", src, layout), describe("weights", weights, layout)
    rank = rank_of(weights_described)
    leading, channels, sizes = split_shape("src", src_info, rank)
    (filters,), per_group, kernel = split_shape("weights", weights_described, rank)
    out_channels = per_group * info.num_groups if transposed else filters
    if not transposed:
        _check_channels(src_info, weights_described, info.num_groups)
    elif filters != channels:
        raise ArgumentError(
            f"transposed weights start with the input's channels, but they have {filters} and src"
            f" has {channels}"
        )
    _check_weights_info(info.weights_info, out_channels, kernel)
    dst_info = None if dst is None else describe("dst", dst, layout)
    dst_type = dst_info.data_type if dst_info else src_info.data_type
    check_types(src_info.data_type, weights_described.data_type, dst_type)
    if biases is not None:
        _check_biases(describe("biases", biases), src_info.data_type, out_channels)

    axes, rounding = axes_of(
        sizes, kernel, conv_info if isinstance(conv_info, Conv3dInfo) else info
    )
    if any(output_pads := per_axis("output_padding", output_padding, rank, 0)):
        axes = tuple(a._replace(output_pad=n) for a, n in zip(axes, output_pads, strict=True))
    if transposed:  # its output has no last stride to round
        outputs = [axis.transposed_outputs for axis in axes]
    else:
        if rounding is DimensionRoundingType.CEIL:
            axes = tuple(axis.rounded_up() for axis in axes)
        outputs = [axis.outputs for axis in axes]
    if min(outputs) > 0:
        expected = leading + layout.arranged(out_channels, outputs)
        for name in ("dst", "residual"):
            if tensors[name] is not None:
                _check_output(name, describe(name, tensors[name], layout), expected, dst_type)
    fields = {
        "batch": math.prod(leading),
        "in_channels": channels,
        "out_channels": out_channels,
        "axes": axes,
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
        "transposed": transposed,
        "border": _border(padding_mode),
        "residual": residual is not None,
    }
    return Described(fields, leading, rank)


def _border(padding_mode: Border | str) -> Border:
    try:
        return Border(padding_mode)
    except ArgumentError:
        known = ", ".join(repr(each.lower()) for each in Border)
        raise ArgumentError(f"padding_mode is {padding_mode!r}; choose from {known}") from None


def _check_output(name: str, info: TensorInfo, shape: tuple[int, ...], kind: DataType) -> None:
    if info.shape != shape:
        raise ArgumentError(f"{name} has shape {info.shape}, but the output's is {shape}")
    if info.data_type is not kind:
        raise ArgumentError(
            f"the types are mixed: {name} is {info.data_type} but the output is {kind};"
            f" cast it with .astype('{kind.dtype}')"
        )


def _check_channels(src: TensorInfo, weights: TensorInfo, groups: int) -> None:
    rank, last = rank_of(weights), src.data_layout.channels_last
    channels, per_group = split_shape("src", src, rank)[1], weights.shape[-1 if last else 1]
    if per_group * groups == channels:
        return
    other = (DataLayout.NCHW if last else DataLayout.NHWC).of_rank(rank)
    axis, hint = -rank - 1 if last else -1, ""
    if groups == channels and weights.shape[0] == 1 and per_group % channels == 0 and rank == 2:
        order = (3, 1, 2, 0) if last else (1, 0, 2, 3)
        hint = f"; ACL's depthwise weights have one filter, so pass weights.transpose{order}"
    elif src.shape[axis] in (per_group * groups, weights.shape[axis] * groups):
        hint = f"; if src is {other}, pass data_layout='{other}' and weights in that order"
    elif per_group and channels and channels % per_group == 0:
        hint = f"; for a grouped convolution, pass num_groups={channels // per_group}"
    if rank == 1:
        hint += "; weights of three axes are 1-D, and 2-D ones have four (OIHW or OHWI)"
    each = f" in each of {groups} groups" if groups > 1 else ""
    raise ArgumentError(
        f"weights have {per_group} input channels{each} but src has {channels}{hint}"
    )


def _check_weights_info(info: WeightsInfo, filters: int, kernel: tuple[int, ...]) -> None:
    *_, height, width = 1, *kernel
    for name, actual in (
        ("kernel_width", width),
        ("kernel_height", height),
        ("num_kernels", filters),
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
