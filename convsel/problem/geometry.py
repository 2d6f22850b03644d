"""Conversions between the configuration classes, which name x first, and axes, outermost first."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any, TypeAlias

import numpy as np

from convsel.errors import ArgumentError
from convsel.problem.axis import UNIT_AXIS, Axis
from convsel.problem.describe import argument_errors, common_layout, describe, split_shape
from convsel.problem.enums import DataLayout, DimensionRoundingType
from convsel.problem.infos import (
    NO_DILATION,
    NO_PADDING,
    ActivationLayerInfo,
    Conv2dInfo,
    PadStrideInfo,
    Size2D,
)
from convsel.problem.volume_infos import Conv3dInfo, Padding3D, Size3D

ConvInfo: TypeAlias = PadStrideInfo | Conv2dInfo | Conv3dInfo
PerAxis: TypeAlias = int | Sequence[int]

_PLAIN = Conv2dInfo()
_TUPLES = ("a (width,) tuple", "a (height, width) pair", "a (depth, height, width) triple")


def merge_infos(conv_info: ConvInfo = NO_PADDING, **members: Any) -> Conv2dInfo:
    """Combine `conv_info` and its sibling arguments into one `Conv2dInfo`.

    The strides, pads and dilation of a `Conv3dInfo` are not carried over; `axes_of` reads them.
    """
    if isinstance(conv_info, Conv2dInfo) and all(
        value is getattr(_PLAIN, name) for name, value in members.items()
    ):
        return conv_info
    with argument_errors():
        if not isinstance(conv_info, Conv2dInfo | Conv3dInfo):
            return Conv2dInfo(conv_info=conv_info, **members)
        given = Conv2dInfo(**members)
    for name in members:
        if hasattr(conv_info, name) and getattr(given, name) != getattr(_PLAIN, name):
            kind = type(conv_info).__name__
            raise ArgumentError(f"{name} was given beside a {kind}; set it inside instead")
    if isinstance(conv_info, Conv2dInfo):
        return conv_info
    return replace(given, act_info=conv_info.act_info, enable_fast_math=conv_info.enable_fast_math)


def axes_of(
    sizes: Sequence[int], kernel: Sequence[int], info: Conv2dInfo | Conv3dInfo
) -> tuple[tuple[Axis, ...], DimensionRoundingType]:
    """Return the axes that a configuration states, and how their output sizes are rounded."""
    if isinstance(info, Conv3dInfo):
        if len(kernel) != 3:
            raise ArgumentError(f"a Conv3dInfo is for weights of rank 5, not {len(kernel) + 2}")
        s, d, p, rounding = info.stride, info.dilation, info.padding, info.round_type
        steps = [
            (s.depth, d.depth, p.front, p.back),
            (s.height, d.height, p.top, p.bottom),
            (s.width, d.width, p.left, p.right),
        ]
    else:
        pads, dilation, rounding = info.conv_info, info.dilation, info.conv_info.round
        steps = [
            (pads.stride_y, dilation.height, pads.pad_top, pads.pad_bottom),
            (pads.stride_x, dilation.width, pads.pad_left, pads.pad_right),
        ]
        if len(kernel) == 3:
            if pads != NO_PADDING or dilation != NO_DILATION:
                raise ArgumentError("weights of rank 5 take their geometry from a Conv3dInfo")
            steps.append(steps[0])
        elif len(kernel) == 1 and (pads.pad_top or pads.pad_bottom):
            raise ArgumentError("weights of rank 3 are 1-D, so pad_top and pad_bottom must be 0")
    sized = zip(sizes, kernel, steps[-len(kernel) :], strict=True)
    return tuple(Axis(size, taps, *step) for size, taps, step in sized), rounding


def configure_arguments(
    axes: Sequence[Axis], groups: int, act_info: ActivationLayerInfo, enable_fast_math: bool
) -> dict[str, Any]:
    """State axes as arguments of `configure`. This is the inverse of `axes_of`."""
    x_first = [axes[0], UNIT_AXIS] if len(axes) == 1 else axes[::-1]
    strides: list[Any] = [axis.stride for axis in x_first]
    dilations = [axis.dilation for axis in x_first]
    pads: list[Any] = [pad for axis in x_first for pad in (axis.pad_before, axis.pad_after)]
    arguments = {"output_padding": [axis.output_pad for axis in axes]}
    with argument_errors():
        if len(axes) == 3:
            geometry = Size3D(*strides), Padding3D(*pads), act_info, Size3D(*dilations)
            volume = Conv3dInfo(*geometry, enable_fast_math=enable_fast_math)
            return arguments | {"conv_info": volume, "num_groups": groups}
        plane = PadStrideInfo.explicit(*strides, *pads), Size2D(*dilations)
        return arguments | {"conv_info": Conv2dInfo(*plane, act_info, enable_fast_math, groups)}


def per_axis(name: str, value: object, rank: int, least: int) -> tuple[int, ...]:
    """Check an argument that is one int or one for each axis, and return one for each axis."""
    if type(value) is int and value >= least:
        return (value,) * rank
    if isinstance(value, Size2D | Size3D):
        value = astuple(value)[::-1]
    parts: list[Any] = list(value) if isinstance(value, tuple | list) else [value]
    if len(parts) not in (1, rank) or not all(isinstance(n, int | np.integer) for n in parts):
        raise ArgumentError(f"{name} must be an int or {_TUPLES[rank - 1]}, not {value!r:.40}")
    if min(parts) < least:
        raise ArgumentError(
            f"{name} is {value}, but must be {'positive' if least else 'not negative'}"
        )
    return tuple(map(int, parts)) * (rank // len(parts))


def calculate_same_pad(
    src: object,
    weights: object,
    conv_info: PadStrideInfo = NO_PADDING,
    data_layout: DataLayout | str | None = None,
    dilation: Size2D | int = NO_DILATION,
    round: DimensionRoundingType | str | None = None,
) -> PadStrideInfo:
    """Compute SAME padding, with which the output size is the input size over the stride.

    If the total padding of an axis is odd, the extra goes to the right or the bottom.

    Parameters
    ----------
    src, weights : array, Tensor, TensorInfo or tuple of int
        The input and the weights of a 2-D convolution, or their shapes.
    conv_info : PadStrideInfo, optional
        Gives the strides. Its pads are ignored.
    data_layout : DataLayout or str, optional
        The layout of arrays and shapes that do not state one. The default is NCHW.
    dilation : Size2D or int, default 1
        The spacing of the kernel's taps.
    round : DimensionRoundingType or str, optional
        The rounding of the output size. The default is that of `conv_info`.

    Returns
    -------
    PadStrideInfo
        The same strides, with the computed pads.

    Raises
    ------
    ArgumentError
        If a shape has too few axes, or the layouts disagree.

    Examples
    --------
    >>> from convsel import PadStrideInfo, calculate_same_pad
    >>> info = calculate_same_pad((1, 3, 224, 224), (32, 3, 3, 3), PadStrideInfo(2, 2))
    >>> info.pad_left, info.pad_right
    (0, 1)
    """
    info = merge_infos(conv_info, dilation=dilation)
    strides = info.conv_info
    rounding = strides.round if round is None else DimensionRoundingType(round)
    layout = common_layout({"src": src, "weights": weights}, data_layout)
    sizes = split_shape("src", describe("src", src, layout))[2]
    kernel = split_shape("weights", describe("weights", weights, layout))[2]
    ceil = rounding is DimensionRoundingType.CEIL
    rows, columns = (axis.padded_to_same(ceil) for axis in axes_of(sizes, kernel, info)[0])
    pads = columns.pad_before, columns.pad_after, rows.pad_before, rows.pad_after
    return PadStrideInfo.explicit(strides.stride_x, strides.stride_y, *pads, rounding)
