"""`ConvProblem`: the one canonical form of a convolution."""

import inspect
import math
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator
from pydantic.dataclasses import dataclass
from pydantic_core import to_json

from convsel.errors import ArgumentError
from convsel.problem import problem_string
from convsel.problem.arguments import describe_problem
from convsel.problem.axis import AXIS_FIELDS, FLAT_DEFAULTS, UNIT_AXIS, Axis, flatten_axes
from convsel.problem.checks import (
    FAMILY_DEFAULTS,
    MAX_ELEMENTS,
    check_axis,
    check_form,
    complete_arguments,
)
from convsel.problem.data_types import TYPES, DataType
from convsel.problem.describe import argument_errors
from convsel.problem.enums import ActivationFunction, Border, DataLayout, Feature, Gradient
from convsel.problem.infos import (
    CLOSED,
    NO_ACTIVATION,
    ActivationLayerInfo,
    Config,
    QuantizationInfo,
)
from convsel.problem.type_rules import check_tensor_quantization, check_types, largest_step

FIELD_NAMES = tuple(
    """batch in_channels height width out_channels kernel_h kernel_w stride_h stride_w pad_top
    pad_bottom pad_left pad_right dilation_h dilation_w groups data_layout data_type weights_type
    dst_type src_quantization weights_quantization dst_quantization act_info enable_fast_math
    dynamic_weights depth kernel_d stride_d pad_front pad_back dilation_d transposed output_pad_d
    output_pad_h output_pad_w gradient border residual""".split()  # noqa: SIM905
)
"""A problem's flat fields, in the order of its JSON."""


def _axis_members(axis: int, first: int = 0) -> Iterator["cached_property[int]"]:
    """Read-only attributes for the members of one axis (0 is the depth), in `Axis`'s order."""

    def attribute(member: int) -> "cached_property[int]":
        return cached_property(lambda p: (UNIT_AXIS, *p.axes)[axis - 3][member])

    return map(attribute, range(first, len(Axis._fields)))


@dataclass(frozen=True, kw_only=True, config=CLOSED)
class ConvProblem(Config):
    """A valid convolution, with explicit pads and no rounding mode left.

    The geometry is `axes`, outermost first. The flat spatial fields are derived from it, and are
    also accepted as arguments. Channel counts are totals over all groups. `weights_type` and
    `dst_type` default to `data_type`. A gradient has the fields of its forward problem, and only
    the shapes of its three tensors differ.
    """

    batch: NonNegativeInt = 1
    in_channels: PositiveInt
    out_channels: PositiveInt
    axes: tuple[Axis, ...]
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
    transposed: bool = False
    gradient: Gradient | None = None
    border: Border = Border.ZEROS
    residual: bool = False

    kernel_d, stride_d, dilation_d, pad_front, pad_back, output_pad_d = _axis_members(0, first=1)
    height, kernel_h, stride_h, dilation_h, pad_top, pad_bottom, output_pad_h = _axis_members(1)
    width, kernel_w, stride_w, dilation_w, pad_left, pad_right, output_pad_w = _axis_members(2)

    _may_crop: ClassVar[bool] = False
    _complete_arguments = model_validator(mode="before")(staticmethod(complete_arguments))

    if TYPE_CHECKING:

        def __init__(self, **fields: Any) -> None: ...

    def __post_init__(self) -> None:
        for name in ("in_channels", "out_channels"):
            if getattr(self, name) % self.groups:
                raise ValueError(f"{self.groups} groups do not divide {name} {getattr(self, name)}")
        check_types(self.data_type, self.weights_type, self.dst_type)
        check_form(vars(self))
        for axis, names in zip(self.axes, AXIS_FIELDS[-len(self.axes) :], strict=True):
            check_axis(axis, names, self.transposed, self._may_crop)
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

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, which may be flat ones such as `height`."""
        with argument_errors():
            return replace(self, **changes)

    def input_gradient(self) -> Self:
        """The gradient of the sums with respect to the input: `src` is the output's gradient."""
        return self._as_gradient(Gradient.INPUT)

    def weight_gradient(self) -> Self:
        """That with respect to the weights: `weights` is the output's gradient."""
        return self._as_gradient(Gradient.WEIGHT)

    def _as_gradient(self, gradient: Gradient) -> Self:
        if self.gradient:
            raise ArgumentError(f"this is a gradient already: {self}")
        return self.replace(gradient=gradient, act_info=NO_ACTIVATION, residual=False)

    def field_values(self) -> dict[str, Any]:
        """The flat arguments that build this problem again."""
        flat = self._flat_fields()
        unused = {name for name, default in FAMILY_DEFAULTS.items() if flat[name] == default}
        return {name: flat[name] for name in FIELD_NAMES if name not in unused}

    def to_json(self) -> str:
        """The problem as JSON that `from_json` reads back."""
        return to_json(self.field_values()).decode()

    def _flat_fields(self) -> dict[str, Any]:
        return vars(self) | flatten_axes(self.axes)

    def __str__(self) -> str:
        return problem_string.format_problem(self._flat_fields())

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Rebuild a pickled problem, whether it was stored with `axes` or with flat fields."""
        names = {*FIELD_NAMES, *(field.name for field in fields(self))}
        type(self).__init__(self, **{name: state[name] for name in names & state.keys()})

    @cached_property
    def timing_key(self) -> str:
        """The key of this problem's tuning records. It omits the scales and the activation."""
        return problem_string.timing_key(self._flat_fields())

    @cached_property
    def depth(self) -> int | None:
        """The depth of the input, or None unless the problem is 3-D."""
        return self.axes[0].size if len(self.axes) == 3 else None

    @cached_property
    def output_pads(self) -> tuple[int, ...]:
        """The output padding of each axis of a transposed problem."""
        return tuple([axis.output_pad for axis in self.axes])

    @cached_property
    def out_sizes(self) -> tuple[int, ...]:
        """The size of the forward output along each axis."""
        if self.transposed:
            return tuple([axis.transposed_outputs for axis in self.axes])
        return tuple([axis.outputs for axis in self.axes])

    @cached_property
    def channels_last(self) -> bool:
        """Whether the layout is NHWC or NDHWC."""
        return self.data_layout.channels_last

    @property
    def is_flat(self) -> bool:
        """Whether it is a 1-D convolution: one of a single row."""
        return self.depth is None and self.height == self.kernel_h == self.out_height == 1

    @cached_property
    def features(self) -> frozenset[Feature]:
        """What its kernels must be written for."""
        needed = {
            Feature.VOLUMES: self.depth is not None,
            Feature.BORDERS: self.border is not Border.ZEROS,
            Feature.DOUBLES: self.data_type is DataType.F64,
        }
        return frozenset([feature for feature, is_needed in needed.items() if is_needed])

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
    def out_depth(self) -> int:
        """The output's planes, of which a 2-D one has one."""
        return self.out_sizes[0] if self.depth else 1

    @cached_property
    def out_planes(self) -> int:
        """Those of the whole batch."""
        return self.batch * self.out_depth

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
        """The number of products in one output; if transposed, in one of each phase together."""
        return self.group_in_channels * self.taps

    @cached_property
    def out_pixels(self) -> int:
        """The number of output positions in the whole batch."""
        return self.batch * math.prod(self.out_sizes)

    @cached_property
    def flops(self) -> int:
        """The multiplications and additions of the plain algorithm."""
        sizes = [axis.size for axis in self.axes] if self.transposed else self.out_sizes
        return 2 * self.batch * math.prod(sizes) * self.out_channels * self.filter_size

    @cached_property
    def forward_shapes(self) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
        """Those of the forward input, weights and output, in the problem's layout."""
        arranged, kernel = self.data_layout.arranged, [axis.kernel for axis in self.axes]
        return (
            (self.batch, *arranged(self.in_channels, [axis.size for axis in self.axes])),
            (self.in_channels, *arranged(self.group_out_channels, kernel))
            if self.transposed
            else (self.out_channels, *arranged(self.group_in_channels, kernel)),
            (self.batch, *arranged(self.out_channels, self.out_sizes)),
        )

    @cached_property
    def src_shape(self) -> tuple[int, ...]:
        """The shape of the input, or for an input gradient that of the output's gradient."""
        return self.forward_shapes[2 if self.gradient is Gradient.INPUT else 0]

    @cached_property
    def weights_shape(self) -> tuple[int, ...]:
        """The shape of the weights, or for a weight gradient that of the output's gradient."""
        return self.forward_shapes[2 if self.gradient is Gradient.WEIGHT else 1]

    @cached_property
    def dst_shape(self) -> tuple[int, ...]:
        """The shape of the result."""
        return self.forward_shapes[{Gradient.INPUT: 0, Gradient.WEIGHT: 1, None: 2}[self.gradient]]

    @cached_property
    def bias_shape(self) -> tuple[int]:
        """The shape of the biases, of which a gradient has none."""
        return (0 if self.gradient else self.out_channels,)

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

    @cached_property
    def real_bytes(self) -> int:
        """The size of a value that kernels compute with."""
        return self.data_type.real.size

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


def _constructor_signature() -> inspect.Signature:
    """The signature that `help` shows, with the flat arguments beside the stored fields."""
    stored, empty = inspect.signature(ConvProblem).parameters, inspect.Parameter.empty
    defaults = (
        FLAT_DEFAULTS | {name: each.default for name, each in stored.items()} | {"axes": None}
    )
    return inspect.Signature(
        [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=defaults.get(name, empty)
            )
            for name in (*FIELD_NAMES, "axes")
        ]
    )


ConvProblem.__signature__ = _constructor_signature()  # type: ignore[attr-defined]
