"""The defines and the `LayerArguments` that describe a problem to cl_kernels/common/conv.h."""

import math
import struct
from collections.abc import Sequence

import numpy as np

from convsel.methods.common.output_stage import OutputStage
from convsel.plan.sizes import FLOAT_BYTES
from convsel.plan.symbolic import derive
from convsel.problem.axis import Axis
from convsel.problem.data_types import TYPES, DataType
from convsel.problem.enums import ActivationFunction
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import offsets_of
from convsel.problem.stand_ins import Phases, Stacked

_RUN_TIME_ACTIVATIONS: dict[ActivationFunction | None, int] = {
    ActivationFunction.LU_BOUNDED_RELU: 3,
    ActivationFunction.HARD_SWISH: 8,
    ActivationFunction.LOGISTIC: 10,
    ActivationFunction.SWISH: 14,
}
"""As numbered in cl_kernels/common/activation.h."""


def type_defines(src: DataType, weights: DataType, dst: DataType) -> dict[str, int | str]:
    """The defines that cl_kernels/common/types.h needs."""
    defines = dict[str, int | str]()
    for name, kind in (("SRC", src), ("WEIGHTS", weights), ("DST", dst)):
        defines[f"{name}_TYPE"], defines[f"{name}_STORAGE"] = TYPES[kind].tag, TYPES[kind].storage
    return defines


def chunk_length(problem: ConvProblem) -> int:
    """The most products that are added in one float before they move to a total (sums.h)."""
    return 256 if problem.data_type.is_quantized else 512


def clamp_bounds(p: ConvProblem) -> tuple[float, float] | None:
    """The upper and lower bound with which LU_BOUNDED_RELU is the activation, if there are any."""
    bounds = {
        ActivationFunction.IDENTITY: (math.inf, -math.inf),
        ActivationFunction.RELU: (math.inf, 0.0),
        ActivationFunction.BOUNDED_RELU: (p.act_info.a, 0.0),
    }
    function = p.act_info.function or ActivationFunction.IDENTITY
    return None if p.data_type.is_quantized else bounds.get(function)


def run_time_activation(p: ConvProblem) -> int:
    """The activation's number, if a program with AT_RUN_TIME can apply it, and otherwise 0."""
    if p.residual or p.data_type is DataType.F64:
        return 0
    function = ActivationFunction.LU_BOUNDED_RELU if clamp_bounds(p) else p.act_info.function
    return _RUN_TIME_ACTIVATIONS.get(function, 0)


def problem_defines(p: ConvProblem, stage: OutputStage | None) -> dict[str, int | str]:
    """The defines of a problem. None depends on the batch, the image size or the padding."""
    defines: dict[str, int | str] = {
        "NHWC": int(p.channels_last),
        "VOLUME": int(p.depth is not None),
        "GROUPS": p.groups,
        "CIN": p.group_in_channels,
        "COUT": p.group_out_channels,
    }
    for letter, axis in zip("DHW", _three_axes(p), strict=True):
        defines[f"K{letter}"], defines[f"S{letter}"] = axis.kernel, axis.stride
        defines[f"D{letter}"] = axis.dilation
    defines |= type_defines(p.data_type, p.weights_type, p.dst_type)
    activation = None if p.data_type.is_quantized else p.act_info.function
    defines |= {
        "DOUBLES": int(p.data_type is DataType.F64),
        "CHUNK": chunk_length(p),
        "BORDER": str(p.border),
        "RESIDUAL": int(p.residual),
        "ACTIVATION": str(activation or "IDENTITY"),
        "HAS_WEIGHT_OFFSETS": int(offsets_of(p.weights_quantization).any()),
        "LEFT_SHIFT": int(stage is not None and stage.shifts.min() < 0),
        "HAS_TABLE": int(stage is not None and stage.table is not None),
        "TRANSPOSED": int(isinstance(p, Stacked)),
    }
    if isinstance(p, Stacked):
        defines["PLACED"] = int(p.is_placed)
        for letter, axis, phases in zip("DHW", _three_axes(p.whole), _three_phases(p), strict=True):
            defines[f"STACK_{letter}"], defines[f"PERIOD_{letter}"] = phases.number, phases.period
            defines[f"STEP_{letter}"], defines[f"GAP_{letter}"] = axis.stride, axis.dilation
            defines[f"WHOLE_K{letter}"] = axis.kernel
    return defines


def layer_arguments(p: ConvProblem, stage: OutputStage | None) -> bytes:
    """The bytes of `LayerArguments`: the values that can change without a new build."""
    with np.errstate(over="ignore"):
        parameters = np.array(
            clamp_bounds(p) or (p.act_info.a, p.act_info.b), p.data_type.real.dtype
        )
    outputs = (1, *p.out_sizes)[-3:]
    integers = [*_sizes(p.batch, p.axes, outputs), offsets_of(p.src_quantization)[0]]
    integers += (stage.offset, stage.low, stage.high) if stage else (0, 0, 0)
    if isinstance(p, Stacked):
        # For n under 2^31, n // size is the high word of 2 n times the multiplier, shifted.
        shifts = [(size - 1).bit_length() for size in outputs]
        multipliers = [-(-(2 ** (31 + s)) // size) for s, size in zip(shifts, outputs, strict=True)]
        last = [phases.first + (phases.taps - 1) * phases.period for phases in _three_phases(p)]
        first_tap = np.ravel_multi_index(last, [axis.kernel for axis in _three_axes(p.whole)])
        integers += [*(1, *p.whole.out_sizes)[-3:], *(0, *p.origin)[-3:], *multipliers, *shifts]
        integers += [int(first_tap), 0]
    return parameters.tobytes() + np.array(integers, np.int64).astype(np.int32).tobytes()


def resized_arguments(layer: bytes, p: ConvProblem, batch: int, axes: Sequence[Axis]) -> bytes:
    """The `LayerArguments` of a problem, with another batch and other sizes, maybe symbolic."""
    first, sizes = 2 * p.real_bytes, _sizes(batch, axes, [axis.outputs for axis in axes])
    form = f"={first}s{len(sizes)}i{len(layer) - first - 4 * len(sizes)}s"
    packed: bytes = derive(
        struct.pack, form, layer[:first], *sizes, layer[first + 4 * len(sizes) :]
    )
    return packed


def sizes_in(layer: bytes) -> tuple[int, list[int], list[int], list[int]]:
    """The batch of `LayerArguments` with float reals, and its three inputs, outputs and pads."""
    batch, *numbers = struct.unpack_from("=10i", layer, 2 * FLOAT_BYTES)
    return batch, numbers[:3], numbers[3:6], numbers[6:]


def _sizes(batch: int, axes: Sequence[Axis], outputs: Sequence[int]) -> list[int]:
    three = (Axis(1, 1), Axis(1, 1), *axes)[-3:]
    inputs, pads = (axis.size for axis in three), (axis.pad_before for axis in three)
    return [batch, *inputs, *(1, 1, *outputs)[-3:], *pads]


def _three_axes(p: ConvProblem) -> tuple[Axis, ...]:
    return (Axis(1, 1), *p.axes)[-3:]


def _three_phases(p: Stacked) -> tuple[Phases, ...]:
    return (Phases(0, 1, 1, 1), *p.phases)[-3:]
