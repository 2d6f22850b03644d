"""The operators that a block can run, each described as one of its stages."""

import math
import struct
from typing import Literal, NamedTuple

import numpy as np

from convsel.graph.operators.base import Operator
from convsel.graph.operators.convolution import Convolution
from convsel.graph.operators.elementwise import Elementwise
from convsel.graph.operators.reduction import Reduce
from convsel.graph.operators.window import Window
from convsel.graph.prologue import Prologue, match_prologue
from convsel.graph.values import Value
from convsel.problem.axis import UNIT_AXIS, Axis
from convsel.problem.data_types import DataType
from convsel.problem.enums import ActivationFunction as F
from convsel.problem.enums import Border
from convsel.problem.infos import ActivationLayerInfo
from convsel.problem.problem import ConvProblem

_FUNCTIONS: dict[F | None, tuple[int, int]] = {
    None: (3, 0),
    F.RELU: (3, 1),
    F.LU_BOUNDED_RELU: (3, 1),
    F.LEAKY_RELU: (4, 2),
    F.HARD_SWISH: (8, 3),
    F.LOGISTIC: (10, 10),
    F.SWISH: (14, 10),
}
"""Each activation's number in cl_kernels/common/activation.h, and its cycles for a vector."""
_TYPES = {"float32": DataType.F32, "float16": DataType.F16, "bfloat16": DataType.BF16}
_MOST_TAPS, _STEM_CHANNELS, _STEM_TAPS_OF_PHASE = 121, 4, 25
_MOST_GROUP_CHANNELS, _MOST_GROUP_TAPS = 16, 25
"""Winograd or FFT gains on a larger group or kernel."""
_MOST_CHANNELS = 32768
"""Longer sums need the compensated addition of cl_kernels/common/sums.h."""


class Stage(NamedTuple):
    """One operator of a block. The means are those of the channel sums of an earlier block."""

    kind: Literal[
        "prologue", "means", "stem", "pointwise", "depthwise", "grouped", "average", "maximum"
    ]
    operator: Operator
    src: Value
    activation: ActivationLayerInfo = ActivationLayerInfo()
    axes: tuple[Axis, Axis] | None = None
    """The height and width of a window or a stem."""
    residual: Value | None = None
    prologue: Prologue = Prologue()

    @property
    def output(self) -> Value:
        """The operator's output."""
        return self.operator.output

    @property
    def data_type(self) -> DataType:
        """The type of its images."""
        return _TYPES[self.output.dtype.name]

    @property
    def is_window(self) -> bool:
        """Whether it slides over each channel, or each small group of channels, on its own."""
        return self.kind in ("depthwise", "grouped", "average", "maximum")

    @property
    def group_channels(self) -> int:
        """The number of input channels that each output reads."""
        conv = self.operator
        return conv.problem.group_in_channels if isinstance(conv, Convolution) else 1

    def __str__(self) -> str:
        window = f"{self.axes[0].kernel}x{self.axes[1].kernel} " if self.axes else ""
        return "1x1" if self.kind == "pointwise" else f"{window}{self.kind}"


def stage_of(operator: Operator) -> Stage | None:
    """Describe an operator as a stage, if it can be one."""
    dtype = operator.output.dtype
    if dtype.name not in _TYPES or operator.output.rank < 3:
        return None
    if any(each.dtype not in (dtype, np.float32) for each in operator.inputs):
        return None
    stage = None
    if type(operator) is Convolution:
        stage = _convolution(operator)
    elif type(operator) is Window and operator.pool:
        kind: Literal["maximum", "average"] = "maximum" if operator.mode == "MAXIMUM" else "average"
        stage = _windowed(Stage(kind, operator, operator.src), operator.pool)
    elif type(operator) is Elementwise and (found := match_prologue(operator)):
        stage = Stage("prologue", operator, found[0], found[1].activation, prologue=found[1])
    if stage and stage.activation.function in _FUNCTIONS and stage.src.data is None:
        return stage if type(stage.src.shape[1]) is int and stage.src.dtype == dtype else None
    return None


def is_mean_of_images(operator: Operator | None) -> bool:
    """Whether an operator takes the mean of each channel of each image."""
    return (
        type(operator) is Reduce
        and (operator.function, operator.term) == ("SUM", "PLAIN")
        and sorted(operator.axes) == list(range(2, operator.src.rank))
        and operator.output.dtype == operator.src.dtype
        and operator.divisor == operator.src.size // operator.output.size
    )


def activation_cycles(activation: ActivationLayerInfo) -> int:
    """Roughly what an activation costs for each vector."""
    return _FUNCTIONS[activation.function][1]


def packed_activation(activation: ActivationLayerInfo) -> bytes:
    """The `Activation` of cl_kernels/block/slabs.h."""
    bounds = {None: (math.inf, -math.inf), F.RELU: (math.inf, 0.0)}
    with np.errstate(over="ignore"):
        numbers = np.array(bounds.get(activation.function, (activation.a, activation.b)), "f4")
    return struct.pack("=i", _FUNCTIONS[activation.function][0]) + numbers.tobytes()


def _convolution(conv: Convolution) -> Stage | None:
    p = conv.problem
    if conv.weights.data is None or conv.matrix_axis is not None or p.transposed:
        return None
    if p.border is not Border.ZEROS or max(p.in_channels, p.out_channels) > _MOST_CHANNELS:
        return None
    stage = Stage("pointwise", conv, conv.src, p.act_info, residual=conv.residual)
    if p.groups == 1 and conv.is_pointwise:
        return stage
    if p.groups == 1 and _is_stem(p):
        return _windowed(stage._replace(kind="stem"), conv.axes)
    if p.groups == p.in_channels == p.out_channels:
        return _windowed(stage._replace(kind="depthwise"), conv.axes)
    is_small = p.group_in_channels <= _MOST_GROUP_CHANNELS and p.taps <= _MOST_GROUP_TAPS
    if p.groups > 1 and p.in_channels == p.out_channels and is_small:
        return _windowed(stage._replace(kind="grouped"), conv.axes)
    return None


def _is_stem(p: ConvProblem) -> bool:
    """Whether a layer has so few channels and taps that no method beats multiplying directly."""
    phases = p.stride_h * p.stride_w
    return p.in_channels <= _STEM_CHANNELS and p.taps <= _STEM_TAPS_OF_PHASE * phases


def _windowed(stage: Stage, axes: tuple[Axis, ...]) -> Stage | None:
    """A window must be small, skip no input, and overlap the image wherever it is."""
    if len(axes) > 2 or math.prod(axis.kernel for axis in axes) > _MOST_TAPS:
        return None
    for axis in axes:
        pads_fit = 0 <= axis.pad_before < axis.span and 0 <= axis.pad_after < axis.span
        if axis.stride > axis.span or not pads_fit:
            return None
    down, across = (UNIT_AXIS, *axes)[-2:]
    return stage._replace(axes=(down, across))
