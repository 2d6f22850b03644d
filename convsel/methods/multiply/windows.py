"""The left operand of GEMM and INDIRECT: a matrix with a row for each output's window."""

import numpy as np

from convsel.plan.steps import Array, Operands
from convsel.problem.problem import ConvProblem


def is_pointwise(p: ConvProblem) -> bool:
    """Whether the input is already that matrix: a 1x1 kernel with no stride or padding."""
    return p.taps == 1 and not (p.is_strided or any(a.pad_before or a.pad_after for a in p.axes))


def lowered(operands: Operands, first: int, count: int) -> Array:
    """Some rows of the im2col matrix as (group, pixel, depth), for a trace to compare."""
    p = operands.problem
    n, y, x = np.unravel_index(first + np.arange(count), (p.out_planes, p.out_height, p.out_width))
    origins = n, y * p.stride_h, x * p.stride_w
    patches = operands.patches(origins, (p.kernel_h, p.kernel_w), (p.dilation_h, p.dilation_w))
    return np.moveaxis(patches, 4, 0).reshape(p.groups, count, -1)
