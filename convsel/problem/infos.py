"""The configuration classes. They are frozen and hashable, and take x before y as ACL's do."""

import inspect
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import (
    BeforeValidator,
    ConfigDict,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    field_validator,
    model_validator,
)
from pydantic.dataclasses import dataclass
from pydantic_core import ArgsKwargs

from convsel.problem.data_types import DataType
from convsel.problem.enums import ActivationFunction, DataLayout, DimensionRoundingType

CLOSED = ConfigDict(extra="forbid")
FLOOR = DimensionRoundingType.FLOOR


class Config:
    """The base of the configuration classes, which gives them their JSON form."""

    def to_json(self) -> str:
        """Return this object as JSON text that `from_json` reads back."""
        return TypeAdapter(type(self)).dump_json(self).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Build an object from the JSON text that `to_json` wrote."""
        return TypeAdapter(cls).validate_json(text)


def _by_name(data: Any, positions: tuple[str, ...], hint: str) -> Any:
    """A constructor's arguments as a new dict. Input of any other kind is returned as it is."""
    if not isinstance(data, ArgsKwargs):
        return dict(data) if isinstance(data, dict) else data
    if len(data.args) > len(positions):
        raise ValueError(f"too many arguments; {hint}")
    positional = dict(zip(positions, data.args, strict=False))
    if twice := positional.keys() & (data.kwargs or {}):
        raise ValueError(f"{', '.join(sorted(twice))} given twice")
    return positional | (data.kwargs or {})


def _signature(positional: dict[str, Any], keyword_only: dict[str, Any]) -> inspect.Signature:
    """A signature for `help`, where the arguments are not the fields that pydantic would list."""
    kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    return inspect.Signature(
        [
            inspect.Parameter(name, kind, default=default)
            for kind, defaults in zip(kinds, (positional, keyword_only), strict=True)
            for name, default in defaults.items()
        ]
    )


_PAD_POSITIONS = ("stride_x", "stride_y", "pad_x", "pad_y", "round")
_PAD_SHORTHANDS = {"pad_x": ("pad_left", "pad_right"), "pad_y": ("pad_top", "pad_bottom")}


@dataclass(frozen=True, config=CLOSED)
class PadStrideInfo(Config):
    """The strides, padding and rounding of a 1-D or 2-D convolution.

    As in Arm Compute Library, x (the width) comes before y (the height).

    Parameters
    ----------
    stride_x, stride_y : int, default 1
        The step between windows along the width and the height.
    pad_x, pad_y : int, default 0
        The padding on both sides of the width and of the height. It is stored as four pads.
    round : DimensionRoundingType or str, default FLOOR
        Whether a last, incomplete stride gives an output.
    pad_left, pad_right, pad_top, pad_bottom : int, default 0
        The padding of each side, as keywords in place of `pad_x` or `pad_y`.

    Raises
    ------
    pydantic.ValidationError
        If a stride is not positive, a pad is negative, or a pad is given twice.

    Examples
    --------
    >>> from convsel import PadStrideInfo
    >>> info = PadStrideInfo(2, 2, pad_x=1, pad_bottom=3)
    >>> info.pad_left, info.pad_right, info.pad_top, info.pad_bottom
    (1, 1, 0, 3)
    >>> PadStrideInfo.from_json(info.to_json()) == PadStrideInfo.explicit(2, 2, 1, 1, 0, 3)
    True
    """

    stride_x: PositiveInt = 1
    stride_y: PositiveInt = 1
    pad_left: NonNegativeInt = 0
    pad_right: NonNegativeInt = 0
    pad_top: NonNegativeInt = 0
    pad_bottom: NonNegativeInt = 0
    round: DimensionRoundingType = FLOOR

    if TYPE_CHECKING:

        def __init__(
            self,
            stride_x: int = 1,
            stride_y: int = 1,
            pad_x: int = 0,
            pad_y: int = 0,
            round: DimensionRoundingType | str = FLOOR,
            *,
            pad_left: int = 0,
            pad_right: int = 0,
            pad_top: int = 0,
            pad_bottom: int = 0,
        ) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        fields = _by_name(data, _PAD_POSITIONS, "for four pads use PadStrideInfo.explicit")
        if not isinstance(fields, dict):
            return data
        for shorthand, sides in _PAD_SHORTHANDS.items():
            if shorthand in fields:
                if fields.keys() & sides:
                    raise ValueError(f"give {shorthand} or {' and '.join(sides)}, not both")
                pad = fields.pop(shorthand)
                if isinstance(pad, int) and pad < 0:
                    raise ValueError(f"{shorthand} is {pad}, but padding cannot be negative")
                fields |= dict.fromkeys(sides, pad)
        return fields

    @classmethod
    def explicit(
        cls,
        stride_x: int,
        stride_y: int,
        left: int,
        right: int,
        top: int,
        bottom: int,
        round: DimensionRoundingType | str = FLOOR,
    ) -> Self:
        """Build one from four positional pads, like ACL's constructor with seven arguments.

        Parameters
        ----------
        stride_x, stride_y : int
            The step between windows along the width and the height.
        left, right, top, bottom : int
            The padding of each side.
        round : DimensionRoundingType or str, default FLOOR
            Whether a last, incomplete stride gives an output.

        Returns
        -------
        PadStrideInfo
            The strides and pads.
        """
        return cls(
            stride_x,
            stride_y,
            round=round,
            pad_left=left,
            pad_right=right,
            pad_top=top,
            pad_bottom=bottom,
        )


PadStrideInfo.__signature__ = _signature(  # type: ignore[attr-defined]
    dict(zip(_PAD_POSITIONS, (1, 1, 0, 0, FLOOR), strict=True)),
    {side: 0 for pair in _PAD_SHORTHANDS.values() for side in pair},
)


@dataclass(frozen=True, config=CLOSED)
class Size2D(Config):
    """A width and a height, in that order. It states a dilation or an output padding.

    Parameters
    ----------
    width, height : int
        The two sizes, which may not be negative.

    Examples
    --------
    >>> from convsel import ConvProblem, Size2D
    >>> problem = ConvProblem.from_args((1, 3, 9, 9), (8, 3, 3, 3), dilation=Size2D(2, 1))
    >>> problem.dst_shape
    (1, 8, 7, 5)
    """

    width: NonNegativeInt
    height: NonNegativeInt


@dataclass(frozen=True, config=CLOSED)
class WeightsInfo(Config):
    """How the weights are stored, and whether a layer keeps the ones that it has.

    Parameters
    ----------
    are_reshaped : bool, default False
        Whether the weights are the packed array from `ConvolutionLayer.reshaped_weights`, which
        also returns the `WeightsInfo` to pass with it.
    kernel_width, kernel_height, num_kernels : int, default 0
        The kernel's size and the number of filters. A value other than 0 is checked against the
        weights.
    retain_internal_weights : bool, default False
        Whether configuring a layer again keeps its weights, and its biases unless new ones are
        given. `weights` may then be left out, and if given it only describes them.
    weight_format : str, optional
        The description of packed weights. It goes together with `are_reshaped`.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> layer = convsel.configure(np.ones((1, 1, 4, 4), "f"), np.ones((1, 1, 3, 3), "f"))
    >>> keep = convsel.WeightsInfo(retain_internal_weights=True)
    >>> layer.configure(np.ones((1, 1, 6, 8), "f"), weights_info=keep).run().shape
    (1, 1, 4, 6)
    """

    are_reshaped: bool = False
    kernel_width: NonNegativeInt = 0
    kernel_height: NonNegativeInt = 0
    num_kernels: NonNegativeInt = 0
    retain_internal_weights: bool = False
    weight_format: str | None = None


ACTIVATION_DEFAULTS: dict[ActivationFunction | None, tuple[float | None, float]] = {
    ActivationFunction.TANH: (1.0, 1.0),
    ActivationFunction.BOUNDED_RELU: (None, 0.0),
    ActivationFunction.LU_BOUNDED_RELU: (None, 0.0),
    ActivationFunction.LEAKY_RELU: (0.01, 0.0),
    ActivationFunction.ELU: (1.0, 0.0),
    ActivationFunction.LINEAR: (1.0, 0.0),
    ActivationFunction.SWISH: (1.0, 0.0),
}
"""The default `a` and `b` of each function that has parameters. None means that `a` is required."""


@dataclass(frozen=True, config=CLOSED)
class ActivationLayerInfo(Config):
    """An activation function that is fused into a convolution, with its parameters.

    Parameters
    ----------
    function : ActivationFunction or str, optional
        The function. Without one there is no activation.
    a, b : float, optional
        The function's parameters. `ActivationFunction` gives the formulas. A parameter that is
        left out gives the plain function: 1 for TANH's `a` and `b` and for the `a` of ELU, LINEAR
        and SWISH, 0.01 for LEAKY_RELU's `a`, and otherwise 0.

    Raises
    ------
    pydantic.ValidationError
        If the function is unknown, a parameter is not finite, or BOUNDED_RELU or LU_BOUNDED_RELU
        lacks its upper bound `a`.

    Examples
    --------
    >>> import numpy as np
    >>> from convsel import ActivationLayerInfo, conv1d
    >>> ActivationLayerInfo("tanh") == ActivationLayerInfo("tanh", 1, 1)
    True
    >>> x, w = np.float32([[[-2, 3, 9]]]), np.ones((1, 1, 1), "f")
    >>> conv1d(x, w, act_info=ActivationLayerInfo("bounded_relu", 6))
    array([[[0., 3., 6.]]], dtype=float32)
    """

    function: ActivationFunction | None = None
    a: FiniteFloat = 0.0
    b: FiniteFloat = 0.0

    if TYPE_CHECKING:

        def __init__(
            self,
            function: ActivationFunction | str | None = None,
            a: float | None = None,
            b: float | None = None,
        ) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _default_parameters(cls, data: Any) -> Any:
        fields = _by_name(data, ("function", "a", "b"), "give a function, a and b at most")
        if not isinstance(fields, dict):
            return data
        try:
            function = fields.get("function")
            function = None if function is None else ActivationFunction(function)
        except ValueError:
            return fields  # the field's own validation lists the functions
        for name, default in zip("ab", ACTIVATION_DEFAULTS.get(function, (0.0, 0.0)), strict=True):
            if fields.get(name) is None:
                if default is None:
                    raise ValueError(
                        f"{function} needs its upper bound a, as in"
                        f" ActivationLayerInfo('{str(function).lower()}', 6) or"
                        f" {str(function).lower()},6 in a problem string or option"
                    )
                fields[name] = default
        return fields


ActivationLayerInfo.__signature__ = _signature(  # type: ignore[attr-defined]
    {"function": None, "a": None, "b": None}, {}
)


_Number = TypeVar("_Number")
_PerTensorOrChannel = Annotated[
    _Number | tuple[_Number, ...],
    BeforeValidator(lambda v: v.tolist() if isinstance(v, np.ndarray | np.generic) else v),
]


@dataclass(frozen=True, config=CLOSED)
class QuantizationInfo(Config):
    """The scale and zero point of 8-bit data: ``real = scale * (stored - offset)``.

    Parameters
    ----------
    scale : float or sequence of float
        One positive scale for the tensor or, for weights, one for each output channel.
    offset : int or sequence of int, default 0
        The stored value that stands for zero, likewise for the tensor or for each channel.

    Raises
    ------
    pydantic.ValidationError
        If a scale is not positive and finite in float32.

    Examples
    --------
    >>> from convsel import QuantizationInfo, quantize
    >>> quantize([-1.0, 0.0, 1.0], QuantizationInfo(0.5, 128))
    array([126, 128, 130], dtype=uint8)
    """

    scale: _PerTensorOrChannel[float]
    offset: _PerTensorOrChannel[int] = 0

    @field_validator("scale")
    @classmethod
    def _check_scale(cls, scale: float | tuple[float, ...]) -> float | tuple[float, ...]:
        if scale == ():
            raise ValueError("scale is empty")
        limits = np.finfo(np.float32)
        for value in scale if isinstance(scale, tuple) else (scale,):
            if not float(limits.tiny) <= value <= float(limits.max):
                raise ValueError(f"scale must be positive and finite in float32, not {value}")
        return scale

    @property
    def scales(self) -> tuple[float, ...]:
        """The scales as a tuple, which has one element if the scale is for the whole tensor."""
        return self.scale if isinstance(self.scale, tuple) else (self.scale,)

    @property
    def offsets(self) -> tuple[int, ...]:
        """The offsets as a tuple, which has one element if the offset is for the whole tensor."""
        return self.offset if isinstance(self.offset, tuple) else (self.offset,)


@dataclass(frozen=True, config=CLOSED)
class TensorInfo(Config):
    """The description of a tensor, without its data.

    Parameters
    ----------
    shape : tuple of int
        The shape in NumPy's order, outermost first. (ACL's `TensorShape` is the reverse.)
    data_type : DataType or str, default F32
        The type of the elements.
    data_layout : DataLayout or str, default NCHW
        What each axis of the shape means.
    quantization_info : QuantizationInfo, optional
        The scale and offset of 8-bit data.
    are_values_constant : bool, default True
        For weights and biases: if False, a layer reads them again at every run.

    Examples
    --------
    >>> from convsel import ConvProblem, TensorInfo
    >>> src = TensorInfo((1, 56, 56, 64), "f16", "nhwc")
    >>> weights = TensorInfo((32, 3, 3, 64), "f16", "nhwc")
    >>> ConvProblem.from_args(src, weights).dst_shape
    (1, 54, 54, 32)
    """

    shape: tuple[NonNegativeInt, ...]
    data_type: DataType = DataType.F32
    data_layout: DataLayout = DataLayout.NCHW
    quantization_info: QuantizationInfo | None = None
    are_values_constant: bool = True


NO_PADDING = PadStrideInfo()
NO_DILATION = Size2D(1, 1)
NO_ACTIVATION = ActivationLayerInfo()
PLAIN_WEIGHTS = WeightsInfo()


@dataclass(frozen=True, config=CLOSED)
class Conv2dInfo(Config):
    """Six of `configure`'s arguments in one object, accepted wherever `conv_info` is.

    Parameters
    ----------
    conv_info : PadStrideInfo, optional
        The strides and padding. The default is a stride of 1 and no padding.
    dilation : Size2D or int, default 1
        The spacing of the kernel's taps. A tuple is refused, as its order would be ambiguous.
    act_info : ActivationLayerInfo, optional
        The fused activation.
    enable_fast_math : bool, default False
        Whether faster variants with a looser tolerance are allowed.
    num_groups : int, default 1
        The number of groups that the channels are divided into.
    weights_info : WeightsInfo, optional
        How the weights are stored.

    Examples
    --------
    >>> from convsel import Conv2dInfo, ConvProblem, PadStrideInfo
    >>> info = Conv2dInfo(PadStrideInfo(2, 2, 1, 1), num_groups=4)
    >>> ConvProblem.from_args((1, 8, 16, 16), (4, 2, 3, 3), conv_info=info).dst_shape
    (1, 4, 8, 8)
    """

    conv_info: PadStrideInfo = NO_PADDING
    dilation: Size2D = NO_DILATION
    act_info: ActivationLayerInfo = NO_ACTIVATION
    enable_fast_math: bool = False
    num_groups: PositiveInt = 1
    weights_info: WeightsInfo = PLAIN_WEIGHTS

    @field_validator("dilation", mode="before")
    @classmethod
    def _square_dilation(cls, dilation: Any) -> Any:
        if isinstance(dilation, tuple | list):
            raise ValueError("the order of a tuple would be a guess; pass Size2D(width, height)")
        if isinstance(dilation, int | np.integer):
            return {"width": dilation, "height": dilation}
        return dilation

    @field_validator("dilation")
    @classmethod
    def _check_dilation(cls, dilation: Size2D) -> Size2D:
        if min(dilation.width, dilation.height) < 1:
            raise ValueError("dilation must be at least 1, which means no dilation")
        return dilation
