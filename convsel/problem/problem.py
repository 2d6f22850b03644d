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
        found = cached_property(lambda p: (UNIT_AXIS, *p.axes)[axis - 3][member])
        found.__doc__ = f"The `{Axis._fields[member]}` of the {AXIS_FIELDS[axis][0]} axis."
        return found

    return map(attribute, range(first, len(Axis._fields)))


@dataclass(frozen=True, kw_only=True, config=CLOSED)
class ConvProblem(Config):
    """A complete, valid description of one convolution, without its data.

    It is frozen and hashable, and has explicit pads and no rounding mode. `configure`, `explain`
    and `tune` take it in place of tensors and settings. Most programs build one with `parse` or
    `from_args`, or take a layer's `problem`. All arguments are keywords.

    The geometry is stored once, as `axes`. The flat spatial fields, such as `height`, are derived
    from it. They can be read as attributes, and given in place of `axes` or to override it.

    Parameters
    ----------
    batch : int, default 1
        The number of images.
    in_channels, out_channels : int
        The channels of the input and of the output, as totals over all groups.
    height, width, depth : int
        The size of the input. A 1-D problem has a height of 1, and only a 3-D one has a depth.
    kernel_h, kernel_w, kernel_d : int
        The size of the kernel. `kernel_d` defaults to 1.
    stride_h, stride_w, stride_d : int, default 1
        The step between windows.
    dilation_h, dilation_w, dilation_d : int, default 1
        The spacing of the kernel's taps.
    pad_top, pad_bottom, pad_left, pad_right, pad_front, pad_back : int, default 0
        The padding before and after the height, the width and the depth.
    output_pad_h, output_pad_w, output_pad_d : int, default 0
        The outputs that a transposed convolution adds at the end of each axis.
    axes : sequence of tuple, optional
        The same geometry as one named tuple for each spatial axis, outermost first:
        ``(size, kernel, stride, dilation, pad_before, pad_after, output_pad)``.
    groups : int, default 1
        The number of groups that the channels are divided into.
    data_layout : DataLayout or str, default NCHW
        The layout of all three tensors.
    data_type, weights_type, dst_type : DataType or str, default F32
        The types of the input, the weights and the output. The last two default to `data_type`.
    src_quantization, weights_quantization, dst_quantization : QuantizationInfo, optional
        The scales of 8-bit tensors. Running needs them, but selection does not.
    act_info : ActivationLayerInfo, optional
        The fused activation.
    enable_fast_math : bool, default False
        Whether faster variants with a looser tolerance are allowed.
    dynamic_weights : bool, default False
        Whether the weights change between runs, and so are packed at every run.
    transposed : bool, default False
        Whether it is a transposed convolution.
    gradient : {"input", "weight"}, optional
        Makes it that gradient of the convolution which the other fields describe.
    border : {"zeros", "reflect", "symmetric", "replicate", "circular"}, default "zeros"
        What the padding holds.
    residual : bool, default False
        Whether a tensor is added to the output, after the bias and before the activation.

    Raises
    ------
    pydantic.ValidationError
        If the fields do not describe a convolution, or a tensor is too large.

    Examples
    --------
    >>> from convsel import ConvProblem
    >>> problem = ConvProblem.parse("src=1x64x56x56 filters=128x3x3 stride=2x2 pad=0,1,0,1")
    >>> problem.dst_shape, problem.stride_w
    ((1, 128, 28, 28), 2)
    >>> print(problem.replace(batch=8, height=112))
    src=8x64x112x56 filters=128x3x3 stride=2x2 pad=0,1,0,1 layout=nchw type=f32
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
        """Build a problem from the arguments of `configure`.

        Parameters
        ----------
        src, weights : array, Tensor, TensorInfo or tuple of int
            The input and the weights, or their descriptions. A shape alone means F32.
        *args, **keywords
            The other arguments of `configure` that describe the convolution. Those that choose
            how to run it (`method`, `variant`, `max_workspace`, `tune`, `device`) do not apply.

        Returns
        -------
        ConvProblem
            The problem that `configure` would solve.

        Raises
        ------
        ArgumentError
            If the arguments do not describe a convolution.
        """
        with argument_errors():
            return cls(**describe_problem(src, weights, *args, **keywords).fields)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a problem string, a oneDNN descriptor or log line, or a MIOpenDriver command.

        Parameters
        ----------
        text : str
            One problem. `str(problem)` writes the problem string.

        Returns
        -------
        ConvProblem
            The problem. Of a command that asks for several passes, it is the first.

        Raises
        ------
        ArgumentError
            If the text cannot be read, or does not describe exactly one supported convolution.

        Examples
        --------
        >>> from convsel import ConvProblem
        >>> print(ConvProblem.parse("mb1_ic3oc64_ih224oh112kh7sh2ph3"))
        src=1x3x224x224 filters=64x7x7 stride=2x2 pad=3,3,3,3 layout=nchw type=f32
        """
        with argument_errors():
            return cls(**problem_string.parse_fields(text))

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed, which may be flat ones such as `height`."""
        with argument_errors():
            return replace(self, **changes)

    def input_gradient(self) -> Self:
        """Return the problem that computes the gradient with respect to this one's input.

        It has no bias, residual or activation. Run it as ``run(grad_output, weights=w)``.
        """
        return self._as_gradient(Gradient.INPUT)

    def weight_gradient(self) -> Self:
        """Return the problem that computes the gradient with respect to this one's weights.

        It has no bias, residual or activation. Run it as ``run(x, weights=grad_output)``.
        """
        return self._as_gradient(Gradient.WEIGHT)

    def _as_gradient(self, gradient: Gradient) -> Self:
        if self.gradient:
            raise ArgumentError(f"this is a gradient already: {self}")
        return self.replace(gradient=gradient, act_info=NO_ACTIVATION, residual=False)

    def field_values(self) -> dict[str, Any]:
        """Return the flat keyword arguments that build this problem again."""
        flat = self._flat_fields()
        unused = {name for name, default in FAMILY_DEFAULTS.items() if flat[name] == default}
        return {name: flat[name] for name in FIELD_NAMES if name not in unused}

    def to_json(self) -> str:
        """Return the problem as JSON text that `from_json` reads back."""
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
    def out_extent(self) -> tuple[int, ...]:
        """The batch, and then the size of the forward output along each axis."""
        return self.batch, *self.out_sizes

    @cached_property
    def channels_last(self) -> bool:
        """Whether the layout is NHWC or NDHWC."""
        return self.data_layout.channels_last

    @property
    def is_flat(self) -> bool:
        """Whether it is a 1-D convolution, whose input, kernel and output have a single row."""
        return self.depth is None and self.height == self.kernel_h == self.out_height == 1

    @cached_property
    def features(self) -> frozenset[Feature]:
        """What a kernel must support to run it: 3-D, borders other than zeros, or F64."""
        needed = {
            Feature.VOLUMES: self.depth is not None,
            Feature.BORDERS: self.border is not Border.ZEROS,
            Feature.DOUBLES: self.data_type is DataType.F64,
        }
        return frozenset([feature for feature, is_needed in needed.items() if is_needed])

    @cached_property
    def taps(self) -> int:
        """The number of positions in the kernel, such as 9 for 3x3."""
        return math.prod([axis.kernel for axis in self.axes])

    @cached_property
    def is_strided(self) -> bool:
        """Whether the stride is above 1 along any axis."""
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
        """The depth of the output, which is 1 unless the problem is 3-D."""
        return self.out_sizes[0] if self.depth else 1

    @cached_property
    def out_planes(self) -> int:
        """The number of 2-D output planes of one channel: the batch times `out_depth`."""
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
        """The number of weights in one filter: the taps times the input channels of a group."""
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
        """The shapes of the forward convolution's input, weights and output, in its layout."""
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
        """The shape of the biases. A gradient has none, and gives ``(0,)``."""
        return (0 if self.gradient else self.out_channels,)

    @cached_property
    def tensor_bytes(self) -> dict[str, int]:
        """The size in bytes of `src`, `weights` and `dst`, by name."""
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
        """The size in bytes of the floating-point type that kernels compute in."""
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
