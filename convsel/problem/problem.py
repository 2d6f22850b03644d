"""`ConvProblem`: the one canonical form of a convolution."""

import math
from dataclasses import fields
from functools import cached_property
from typing import Any, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator
from pydantic.dataclasses import dataclass

from convsel.problem import problem_string
from convsel.problem.arguments import problem_fields
from convsel.problem.describe import argument_errors
from convsel.problem.enums import DataLayout, DataType
from convsel.problem.infos import (
    CLOSED,
    NO_ACTIVATION,
    ActivationLayerInfo,
    Config,
    QuantizationInfo,
)
from convsel.problem.type_rules import check_quantization, check_types, default_types

MAX_ELEMENTS = 2**31 - 2**16
"""Kernels index with 32-bit integers; the margin covers tiles that overhang a tensor."""
MAX_STEP = 2**20


@dataclass(frozen=True, kw_only=True, config=CLOSED)
class ConvProblem(Config):
    """A valid convolution, with four explicit pads and no rounding mode left.

    Channel counts are totals over all groups. `weights_type` and `dst_type` default to `data_type`.
    """

    batch: NonNegativeInt = 1
    in_channels: PositiveInt
    height: PositiveInt
    width: PositiveInt
    out_channels: PositiveInt
    kernel_h: PositiveInt
    kernel_w: PositiveInt
    stride_h: PositiveInt = 1
    stride_w: PositiveInt = 1
    pad_top: NonNegativeInt = 0
    pad_bottom: NonNegativeInt = 0
    pad_left: NonNegativeInt = 0
    pad_right: NonNegativeInt = 0
    dilation_h: PositiveInt = 1
    dilation_w: PositiveInt = 1
    groups: PositiveInt = 1
    data_layout: DataLayout = DataLayout.NCHW
    data_type: DataType = DataType.F32
    weights_type: DataType = DataType.F32
    dst_type: DataType = DataType.F32
    src_quantization: QuantizationInfo | None = None
    weights_quantization: QuantizationInfo | None = None
    dst_quantization: QuantizationInfo | None = None
    act_info: ActivationLayerInfo = NO_ACTIVATION
    enable_fast_math: bool = False
    dynamic_weights: bool = False

    _default_types = model_validator(mode="before")(staticmethod(default_types))

    def __post_init__(self) -> None:
        for name in ("in_channels", "out_channels"):
            if getattr(self, name) % self.groups:
                raise ValueError(f"{self.groups} groups do not divide {name} {getattr(self, name)}")
        for name in ("stride_h", "stride_w", "dilation_h", "dilation_w"):
            if getattr(self, name) > MAX_STEP:
                raise ValueError(f"{name} is {getattr(self, name)}; the limit is {MAX_STEP}")
        check_types(self.data_type, self.weights_type, self.dst_type)
        for axis, span, padded in (
            ("height", self.span_h, self.height + self.pad_top + self.pad_bottom),
            ("width", self.span_w, self.width + self.pad_left + self.pad_right),
        ):
            if span > padded:
                raise ValueError(
                    f"the kernel spans {span} in {axis}, but the padded input has only {padded}"
                )
            if padded > MAX_ELEMENTS // 2:
                raise ValueError(f"the padded {axis} is {padded}; the limit is {MAX_ELEMENTS // 2}")
        shapes = {"src": self.src_shape, "weights": self.weights_shape, "dst": self.dst_shape}
        for name, shape in shapes.items():
            if math.prod(shape) > MAX_ELEMENTS:
                raise ValueError(
                    f"{name} has {math.prod(shape):,} elements; the limit is {MAX_ELEMENTS:,}"
                )
        check_quantization(self)

    @classmethod
    def from_args(cls, src: Any, weights: Any, *args: Any, **keywords: Any) -> Self:
        """Build a problem from `configure`'s arguments, up to `dst_quantization`."""
        with argument_errors():
            return cls(**problem_fields(src, weights, *args, **keywords))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read what `str(problem)` wrote, or the same in oneDNN's or MIOpenDriver's notation."""
        with argument_errors():
            return cls(**problem_string.parse_fields(text))

    def field_values(self) -> dict[str, Any]:
        """The arguments that build this problem again."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __str__(self) -> str:
        return problem_string.format_problem(self)

    @cached_property
    def timing_key(self) -> str:
        """What measurements are filed under: scales and activation barely affect the time."""
        return problem_string.timing_key(self)

    @cached_property
    def span_h(self) -> int:
        """The rows of input that one window covers."""
        return self.dilation_h * (self.kernel_h - 1) + 1

    @cached_property
    def span_w(self) -> int:
        """The columns of input that one window covers."""
        return self.dilation_w * (self.kernel_w - 1) + 1

    @cached_property
    def out_height(self) -> int:
        """The output's height."""
        return (self.height + self.pad_top + self.pad_bottom - self.span_h) // self.stride_h + 1

    @cached_property
    def out_width(self) -> int:
        """The output's width."""
        return (self.width + self.pad_left + self.pad_right - self.span_w) // self.stride_w + 1

    @cached_property
    def group_in_channels(self) -> int:
        """The input channels that one filter reads."""
        return self.in_channels // self.groups

    @cached_property
    def group_out_channels(self) -> int:
        """The filters in one group."""
        return self.out_channels // self.groups

    @cached_property
    def filter_size(self) -> int:
        """The number of products in one output."""
        return self.group_in_channels * self.kernel_h * self.kernel_w

    @cached_property
    def out_pixels(self) -> int:
        """The number of output positions in the whole batch."""
        return self.batch * self.out_height * self.out_width

    @cached_property
    def flops(self) -> int:
        """The multiplications and additions of the plain algorithm."""
        return 2 * self.out_pixels * self.out_channels * self.filter_size

    @cached_property
    def src_shape(self) -> tuple[int, ...]:
        """The input's shape in the problem's layout."""
        return self._shape(self.batch, self.in_channels, self.height, self.width)

    @cached_property
    def weights_shape(self) -> tuple[int, ...]:
        """The weights' shape in the problem's layout."""
        return self._shape(self.out_channels, self.group_in_channels, self.kernel_h, self.kernel_w)

    @cached_property
    def dst_shape(self) -> tuple[int, ...]:
        """The output's shape in the problem's layout."""
        return self._shape(self.batch, self.out_channels, self.out_height, self.out_width)

    @cached_property
    def tensor_bytes(self) -> dict[str, int]:
        """The size of `src`, `weights` and `dst`."""
        return {
            "src": math.prod(self.src_shape) * self.data_type.dtype.itemsize,
            "weights": math.prod(self.weights_shape) * self.weights_type.dtype.itemsize,
            "dst": math.prod(self.dst_shape) * self.dst_type.dtype.itemsize,
        }

    @cached_property
    def bias_type(self) -> DataType:
        """The type that biases must have."""
        return DataType.S32 if self.data_type.is_quantized else self.data_type

    def _shape(self, outer: int, channels: int, height: int, width: int) -> tuple[int, ...]:
        if self.data_layout is DataLayout.NHWC:
            return outer, height, width, channels
        return outer, channels, height, width
