"""The configuration classes of a 3-D convolution. As in ACL, the width comes first."""

from typing import Any

import numpy as np
from pydantic import NonNegativeInt, field_validator, model_validator
from pydantic.dataclasses import dataclass
from pydantic_core import ArgsKwargs

from convsel.problem.enums import DimensionRoundingType
from convsel.problem.infos import CLOSED, FLOOR, NO_ACTIVATION, ActivationLayerInfo, Config


@dataclass(frozen=True, config=CLOSED)
class Size3D(Config):
    """A width, a height and a depth, in that order. It states a 3-D stride or dilation.

    Parameters
    ----------
    width, height, depth : int
        The three sizes, which may not be negative.

    Examples
    --------
    >>> from convsel import Conv3dInfo, Size3D
    >>> Conv3dInfo(stride=Size3D(2, 2, 1)).stride.depth
    1
    """

    width: NonNegativeInt
    height: NonNegativeInt
    depth: NonNegativeInt


@dataclass(frozen=True, config=CLOSED)
class Padding3D(Config):
    """The six pads of a 3-D convolution.

    Three positional arguments alone are the pads of x, y and z, each for both sides.

    Parameters
    ----------
    left, right, top, bottom, front, back : int, default 0
        The padding before and after the width, the height and the depth.

    Examples
    --------
    >>> from convsel import Padding3D
    >>> Padding3D(1, 2, 0)
    Padding3D(left=1, right=1, top=2, bottom=2, front=0, back=0)
    """

    left: NonNegativeInt = 0
    right: NonNegativeInt = 0
    top: NonNegativeInt = 0
    bottom: NonNegativeInt = 0
    front: NonNegativeInt = 0
    back: NonNegativeInt = 0

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        if not isinstance(data, ArgsKwargs) or data.kwargs or len(data.args) in (0, 6):
            return data
        if len(data.args) != 3:
            raise ValueError("give six pads, or three for x, y and z, or name them")
        return ArgsKwargs(tuple(pad for pad in data.args for _ in range(2)))


_ONES = Size3D(1, 1, 1)
_NO_PADDING = Padding3D()


@dataclass(frozen=True, config=CLOSED)
class Conv3dInfo(Config):
    """The settings of a 3-D convolution. It is the `conv_info` for weights of rank 5.

    Parameters
    ----------
    stride : Size3D or int, default 1
        The step between windows.
    padding : Padding3D, optional
        The padding of each side. The default is none.
    act_info : ActivationLayerInfo, optional
        The fused activation.
    dilation : Size3D or int, default 1
        The spacing of the kernel's taps.
    round_type : DimensionRoundingType or str, default FLOOR
        Whether a last, incomplete stride gives an output.
    enable_fast_math : bool, default False
        Whether faster variants with a looser tolerance are allowed.

    Examples
    --------
    >>> from convsel import Conv3dInfo, ConvProblem, Padding3D, Size3D
    >>> info = Conv3dInfo(Size3D(2, 2, 1), Padding3D(1, 1, 1))
    >>> ConvProblem.from_args((1, 4, 6, 16, 16), (8, 4, 3, 3, 3), conv_info=info).dst_shape
    (1, 8, 6, 8, 8)
    """

    stride: Size3D = _ONES
    padding: Padding3D = _NO_PADDING
    act_info: ActivationLayerInfo = NO_ACTIVATION
    dilation: Size3D = _ONES
    round_type: DimensionRoundingType = FLOOR
    enable_fast_math: bool = False

    @field_validator("stride", "dilation", mode="before")
    @classmethod
    def _cube(cls, step: Any) -> Any:
        if isinstance(step, tuple | list):
            raise ValueError(
                "the order of a tuple would be a guess; pass Size3D(width, height, depth)"
            )
        if isinstance(step, int | np.integer):
            return dict.fromkeys(("width", "height", "depth"), step)
        return step

    @field_validator("stride", "dilation")
    @classmethod
    def _check_step(cls, step: Size3D) -> Size3D:
        if min(step.width, step.height, step.depth) < 1:
            raise ValueError("it must be at least 1 along every axis")
        return step
