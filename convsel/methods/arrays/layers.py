"""A depthwise layer as a correlation of arrays."""

import math
from dataclasses import replace

import numpy as np

from convsel.methods.arrays.array_plan import ArrayPlan
from convsel.methods.arrays.shape import ArrayShape, Numerics
from convsel.methods.common.planner import Planner
from convsel.plan.plan import Argument, Plan, Role, View
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import Border
from convsel.problem.problem import ConvProblem

_MOST_ELEMENTS = 2**28
"""Of the padded planes. The kernels index them, and blocks of a few times that, with 32 bits."""
_LAYER_BUFFERS = {"dst": View("sums"), "kernels": View("weights")}


def takes_layer(p: ConvProblem, facts: DeviceFacts) -> bool:
    """Whether each filter reads one whole plane or volume of floats or doubles, tap by tap."""
    if facts.kind == "numpy" or type(p) is not ConvProblem or p.transposed or p.gradient:
        return False
    planar = p.group_in_channels == 1 and (p.in_channels == 1 or not p.channels_last)
    dense = all(axis.stride == axis.dilation == 1 for axis in p.axes)
    padded = [size + axis.kernel for size, axis in zip(p.out_sizes, p.axes, strict=True)]
    fits = p.batch * p.out_channels * math.prod(padded) <= _MOST_ELEMENTS
    return planar and dense and fits and p.data_type in (DataType.F32, DataType.F64)


def shape_of(p: ConvProblem) -> ArrayShape:
    """Each output channel of each image is an image of its own."""
    return ArrayShape(
        size=(1, *(axis.size for axis in p.axes))[-3:],
        kernel=(1, *(axis.kernel for axis in p.axes))[-3:],
        before=(0, *(axis.pad_before for axis in p.axes))[-3:],
        outputs=(1, *p.out_sizes)[-3:],
        images=p.batch * p.out_channels,
        sources=p.batch * p.in_channels,
        images_per_source=p.group_out_channels,
        kernels=p.out_channels,
        zero_padded=p.border is Border.ZEROS,
    )


def numerics_of(p: ConvProblem) -> Numerics:
    """Every array has the layer's type."""
    dtype = p.data_type.dtype
    return Numerics(dtype, dtype, dtype, p.border)


def array_facts(p: ConvProblem, facts: DeviceFacts) -> DeviceFacts:
    """A layer's facts count a vector's width in doubles for F64, and those for arrays in floats."""
    return replace(facts, vector_width=facts.vector_width * p.real_bytes // 4)


def layer_plan(p: ConvProblem, facts: DeviceFacts, arrays: ArrayPlan) -> Plan:
    """The launches for arrays, with their tables as constants, and then the layer's epilogue."""
    planner = Planner(p, facts)
    # The first operand is the weights as they are, and the others do not depend on their values.
    tables = arrays.operands(np.ones(p.weights_shape, p.data_type.dtype))[1:]
    for buffer, table in zip(arrays.plan.having(Role.INPUT)[2:], tables, strict=True):
        planner.constant(buffer.name, table)
    for buffer in arrays.plan.having(Role.SCRATCH):
        planner.scratch(buffer.name, buffer.size)
    for flag in arrays.plan.having(Role.OUTPUT)[1:]:
        planner.scratch(flag.name, np.dtype(np.int32).itemsize)
    sums = planner.scratch("sums", p.tensor_bytes["dst"])

    def in_layer(argument: Argument) -> Argument:
        return (
            _LAYER_BUFFERS.get(argument.buffer, argument)
            if isinstance(argument, View)
            else argument
        )

    for launch in arrays.plan.run:
        arguments = {name: in_layer(value) for name, value in launch.arguments.items()}
        planner.run.append(replace(launch, arguments=arguments))
    program = planner.program("arrays/finish.cl", {"CPU": 0, "VEC": 1})
    planner.run.append(
        planner.launch_per_item(program, "finish_sums", math.prod(p.dst_shape), sums=sums)
    )
    return replace(planner.plan(), paced=arrays.plan.paced)
