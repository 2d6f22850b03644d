"""The tensor map through which Hopper's copy engine (TMA) reads the windows of an NHWC input.

It is derived from a launch, so it follows whatever changes the launch's sizes or ranges.
"""

import operator
from itertools import accumulate
from typing import NamedTuple

from convsel.methods.common.arguments import sizes_in
from convsel.methods.common.ranges import src_start_of
from convsel.methods.multiply.panels import PIECE_BYTES
from convsel.plan.plan import Launch
from convsel.plan.sizes import round_up
from convsel.problem.device_facts import CUDA, DeviceFacts
from convsel.problem.enums import Border
from convsel.problem.problem import ConvProblem
from convsel.problem.stand_ins import Stacked

_LARGEST_CORNER, _LARGEST_VOLUME_CORNER, _LARGEST_STRIDE = 127, 15, 8
"""The limits of `cuTensorMapEncodeIm2col`."""


class WindowMap(NamedTuple):
    """The arguments of `cuTensorMapEncodeIm2col`. Each list starts with the innermost axis."""

    element_bytes: int
    offset: int
    """The bytes from the address of `src` to the tensor."""
    sizes: list[int]
    pitches: list[int]
    """In bytes, for all axes but the channels."""
    first_window: list[int]
    """Where the first window starts, from the first pixel."""
    last_window: list[int]
    """Where the last window starts, from the last pixel."""
    strides: list[int]
    channels: int
    pixels: int
    """One copy has `channels` of one tap for this many outputs."""


def can_map_windows(p: ConvProblem, facts: DeviceFacts) -> bool:
    """Whether the copy engine can read the windows, and the outputs are whole vectors of pixels."""
    if facts.platform != CUDA or p.border is not Border.ZEROS:
        return False
    if isinstance(p, Stacked) and p.is_placed:
        return False
    if p.group_out_channels * p.dst_type.size % PIECE_BYTES:
        return False
    limit = _LARGEST_CORNER if p.depth is None else _LARGEST_VOLUME_CORNER
    return all(
        axis.stride <= _LARGEST_STRIDE
        and axis.span + axis.stride + max(abs(axis.pad_before), abs(axis.pad_after)) <= limit
        for axis in p.axes
    )


def copied_pixels(rows: int, overhang: int) -> int:
    """The pixels of one copy for a block's rows, in whole repeats of the swizzle."""
    return round_up(rows + overhang, 8)


def window_map_of(launch: Launch) -> WindowMap | None:
    """Return the map that a launch's kernel takes, if it takes one."""
    defines, layer = launch.program.defines, launch.arguments.get("layer")
    if not (defines.get("WINDOW_MAP") and isinstance(layer, bytes)):
        return None
    size = 2 if defines["FORMAT"] == "HALF_FRAGMENTS" else 4
    letters = "WHD" if defines["VOLUME"] else "WH"
    batch, *by_axis = sizes_in(layer)
    inputs, outputs, pads = (each[::-1][: len(letters)] for each in by_axis)
    overhang = (int(defines.get("STEP_TAPS", 1)) - 1) * int(defines["DW"])
    outputs[0] += overhang
    strides = [int(defines[f"S{letter}"]) for letter in letters]
    channels = int(defines["GROUPS"]) * int(defines["CIN"])
    pitch = int(defines.get("SRC_PITCH", channels)) * size
    axes = zip(inputs, outputs, pads, strides, strict=True)
    return WindowMap(
        element_bytes=size,
        offset=src_start_of(launch) * size,
        sizes=[channels, *inputs, batch],
        pitches=[*accumulate(inputs, operator.mul, initial=pitch)],
        first_window=[-pad for pad in pads],
        last_window=[(count - 1) * stride - pad - (n - 1) for n, count, pad, stride in axes],
        strides=[1, *strides, 1],
        channels=int(defines["STAGE_BYTES"]) // size,
        pixels=copied_pixels(int(defines["BM"]), overhang),
    )
