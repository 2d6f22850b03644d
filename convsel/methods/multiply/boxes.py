"""The tiles of outputs, and the boxes of pixels under them, of cl_kernels/nvidia/boxes.h."""

import math

from convsel.methods.multiply.panels import PIECE_BYTES
from convsel.plan.sizes import ceil_div
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

THREADS, TILE_WIDTH = 128, 16
_REGISTERS, _OTHER_REGISTERS = 64 * 1024, 56
_DRIVER_BYTES = 1024
"""The shared memory that a work-group takes beyond what it declares."""


def tile_count(outputs: tuple[int, ...], rows: int) -> int:
    """The tiles that cover the batch and the output sizes in `outputs`."""
    *planes, height, width = outputs
    return math.prod(planes) * ceil_div(height, rows) * ceil_div(width, TILE_WIDTH)


def patch_pixels(p: ConvProblem, rows: int) -> int:
    """The pixels of one plane of the input under a tile."""
    return ((rows - 1) * p.stride_h + p.span_h) * ((TILE_WIDTH - 1) * p.stride_w + p.span_w)


def box_bytes(pixels: int, pixel_bytes: int) -> int:
    """The most shared memory that a box takes."""
    return pixels * PIECE_BYTES * (pixel_bytes // PIECE_BYTES | 1)


def resident(local_bytes: int, sums: int, facts: DeviceFacts) -> int:
    """The work-groups that a compute unit holds at once, if each work-item has some sums."""
    by_registers = _REGISTERS // (THREADS * (sums + _OTHER_REGISTERS))
    return min(facts.local_bytes // (local_bytes + _DRIVER_BYTES), by_registers)
