"""`ConvProblem`: the one canonical form of a convolution."""

import math
from dataclasses import fields
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator
from pydantic.dataclasses import dataclass

from convsel.errors import ArgumentError
from convsel.problem import problem_string
from convsel.problem.arguments import describe_problem
from convsel.problem.axis import AXIS_FIELDS, Axis
from convsel.problem.data_types import TYPES, DataType
from convsel.problem.describe import argument_errors
from convsel.problem.enums import ActivationFunction, DataLayout
from convsel.problem.infos import (
    CLOSED,
    NO_ACTIVATION,
    ActivationLayerInfo,
    Config,
    QuantizationInfo,
)
from convsel.problem.type_rules import (
    check_tensor_quantization,
    check_types,
    default_types,
    largest_step,
)

MAX_ELEMENTS = 2**31 - 2**16
"""Kernels index with 32-bit integers; the margin covers tiles that overhang a tensor."""
MAX_STEP = 2**20
_AXIS_READERS = [attrgetter(*names) for names in AXIS_FIELDS]


@dataclass(frozen=True, kw_only=True, config=CLOSED)
class ConvProblem(Config):
    """A valid convolution, with four explicit pads and no rounding mode left.

    The spatial fields spell out `axes`. Channel counts are totals over all groups.
    `weights_type` and `dst_type` default to `data_type`.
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
        check_types(self.data_type, self.weights_type, self.dst_type)
        for axis, names in zip(self.axes, AXIS_FIELDS, strict=True):
            _check_axis(axis, *names)
        shapes = {"src": self.src_shape, "weights": self.weights_shape, "dst": self.dst_shape}
        for name, shape in shapes.items():
            if math.prod(shape) > MAX_ELEMENTS:
                raise ValueError(
                    f"{name} has {math.prod(shape):,} elements; the limit is {MAX_ELEMENTS:,}"
                )
        # Selection needs no scales, so those that are stated are checked and none is demanded.
        check_tensor_quantization("src", self.data_type, self.src_quantization)
        check_tensor_quantization(
            "weights", self.weights_type, self.weights_quantization, self.out_channels
        )
        if self.dst_type is not DataType.S32:
            check_tensor_quantization("dst", self.dst_type, self.dst_quantization)
        elif self.act_info.function not in (None, ActivationFunction.IDENTITY):
            raise ArgumentError("an S32 dst holds the raw sums, so it takes no activation")

    @classmethod
    def from_args(cls, src: Any, weights: Any, *args: Any, **keywords: Any) -> Self:
        """Build a problem from `configure`'s arguments, up to `dst_quantization`."""
        with argument_errors():
            return cls(**describe_problem(src, weights, *args, **keywords).fields)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read what `str(problem)` wrote, or the same in oneDNN's or MIOpenDriver's notation."""
        with argument_errors():
            return cls(**problem_string.parse_fields(text))

    def field_values(self) -> dict[str, Any]:
        """The arguments that build this problem again."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __str__(self) -> str:
        return problem_string.format_problem(vars(self))

    @cached_property
    def timing_key(self) -> str:
        """What measurements are filed under: scales and activation barely affect the time."""
        return problem_string.timing_key(vars(self))

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        """The spatial axes, outermost first."""
        return tuple([Axis._make(read(self)) for read in _AXIS_READERS])

    @cached_property
    def out_sizes(self) -> tuple[int, ...]:
        """The output's size along each axis."""
        return tuple([axis.outputs for axis in self.axes])

    @cached_property
    def taps(self) -> int:
        """The positions in a kernel."""
        return math.prod([axis.kernel for axis in self.axes])

    @cached_property
    def is_strided(self) -> bool:
        """Whether windows skip input along some axis."""
        return max([axis.stride for axis in self.axes]) > 1

    @cached_property
    def span_h(self) -> int:
        """The rows of input that one window covers."""
        return self.axes[-2].span

    @cached_property
    def span_w(self) -> int:
        """The columns of input that one window covers."""
        return self.axes[-1].span

    @cached_property
    def out_height(self) -> int:
        """The output's height."""
        return self.out_sizes[-2]

    @cached_property
    def out_width(self) -> int:
        """The output's width."""
        return self.out_sizes[-1]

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
        return self.group_in_channels * self.taps

    @cached_property
    def out_pixels(self) -> int:
        """The number of output positions in the whole batch."""
        return self.batch * math.prod(self.out_sizes)

    @cached_property
    def flops(self) -> int:
        """The multiplications and additions of the plain algorithm."""
        return 2 * self.out_pixels * self.out_channels * self.filter_size

    @cached_property
    def src_shape(self) -> tuple[int, ...]:
        """The input's shape in the problem's layout."""
        return self.batch, *self.data_layout.arranged(self.in_channels, [a.size for a in self.axes])

    @cached_property
    def weights_shape(self) -> tuple[int, ...]:
        """The weights' shape in the problem's layout."""
        kernel = [axis.kernel for axis in self.axes]
        return self.out_channels, *self.data_layout.arranged(self.group_in_channels, kernel)

    @cached_property
    def dst_shape(self) -> tuple[int, ...]:
        """The output's shape in the problem's layout."""
        return self.batch, *self.data_layout.arranged(self.out_channels, self.out_sizes)

    @cached_property
    def tensor_bytes(self) -> dict[str, int]:
        """The size of `src`, `weights` and `dst`."""
        return {
            "src": math.prod(self.src_shape) * self.data_type.size,
            "weights": math.prod(self.weights_shape) * self.weights_type.size,
            "dst": math.prod(self.dst_shape) * self.dst_type.size,
        }

    @cached_property
    def bias_type(self) -> DataType:
        """The type that biases must have."""
        return DataType.S32 if self.data_type.is_quantized else self.data_type

    @property
    def tolerance(self) -> float:
        """The error allowed in a sum, as a share of the data's scale. Quantized data gets none."""
        row = TYPES[self.data_type]
        return row.fast_math_tolerance if self.enable_fast_math else row.tolerance

    def check_runnable(self, largest_bias: int = 0) -> None:
        """Refuse a quantized problem that lacks a scale or whose sums could leave int32."""
        if not self.data_type.is_quantized:
            return
        product = largest_step("src", self.data_type, self.src_quantization)
        product *= largest_step("weights", self.weights_type, self.weights_quantization)
        if self.dst_type.is_quantized and self.dst_quantization is None:
            raise ArgumentError(
                "dst has no scale; pass dst_quantization, or an S32 dst for the raw sums"
            )
        if self.filter_size * product + largest_bias >= 2**31:
            bias = f" and a bias of {largest_bias:,}" if largest_bias else ""
            raise ArgumentError(
                f"sums could overflow int32: each has {self.filter_size:,} products of up to"
                f" {product:,}{bias}"
            )


def _check_axis(axis: Axis, size: str, kernel: str, stride: str, dilation: str, *pads: str) -> None:
    for name, step in ((stride, axis.stride), (dilation, axis.dilation)):
        if step > MAX_STEP:
            raise ValueError(f"{name} is {step}; the limit is {MAX_STEP}")
    span, padded = axis.span, axis.padded
    if span > padded:
        raise ValueError(
            f"the kernel spans {span} in {size}, but the padded input has only {padded}"
        )
    if padded > MAX_ELEMENTS // 2:
        raise ValueError(f"the padded {size} is {padded}; the limit is {MAX_ELEMENTS // 2}")
