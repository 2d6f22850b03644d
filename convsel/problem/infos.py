"""The typed configs: frozen, hashable, and positional as ACL's are (x before y)."""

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
    """What every config can do."""

    def to_json(self) -> str:
        """The config as JSON that `from_json` reads back."""
        return TypeAdapter(type(self)).dump_json(self).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read what `to_json` wrote."""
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
    """Strides, padding and rounding. `pad_x` and `pad_y` set both sides of an axis."""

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
        """ACL's long form, with four pads."""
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
    """A width and a height."""

    width: NonNegativeInt
    height: NonNegativeInt


@dataclass(frozen=True, config=CLOSED)
class WeightsInfo(Config):
    """Facts about the weights. A size that is not zero must agree with them."""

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
    """A fused activation and its two parameters; disabled without a function."""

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
    """real = scale * (stored - offset), per tensor or per output channel."""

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
        """The scales as a tuple, of one if per tensor."""
        return self.scale if isinstance(self.scale, tuple) else (self.scale,)

    @property
    def offsets(self) -> tuple[int, ...]:
        """The offsets as a tuple, of one if per tensor."""
        return self.offset if isinstance(self.offset, tuple) else (self.offset,)


@dataclass(frozen=True, config=CLOSED)
class TensorInfo(Config):
    """A tensor without its data. The shape is in NumPy order, outermost first."""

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
    """Six of `configure`'s arguments in one, accepted wherever `conv_info` is."""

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
