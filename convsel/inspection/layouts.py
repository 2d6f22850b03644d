"""From a buffer's bytes to a shaped array, for the layouts that cl_kernels/ describes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.problem.enums import DataLayout
from convsel.problem.problem import ConvProblem

Array = NDArray[Any]
Defines = Mapping[str, Any]


def panels(raw: Array, defines: Defines, p: ConvProblem) -> Array:
    """multiply/panel_formats.h as (panel, depth, filter), whatever order tensor cores want."""
    format, width, depth = defines["FORMAT"], defines["NR"], defines["PACK_DEPTH"]
    if format == "FLOAT_ROWS":
        return raw.view(np.float32).reshape(-1, depth, width)
    split = format == "SPLIT_FRAGMENTS"
    dtype = np.dtype(np.float32) if split else p.weights_type.dtype
    run, per_load = 4 if dtype.itemsize == 4 else 8, 1 if split else 2
    byte, column = np.arange(depth)[:, None] * dtype.itemsize, np.arange(width)
    place = column % (4 * run)
    tile = column // (4 * run) * (run // 2) + place % run // 2
    lane = (place // run * 2 + place % 2) * 4 + byte % 16 // 4
    if defines["WARPGROUPS"]:
        piece = (byte // 128 * width + tile * 8 + lane // 4) * 8 + (byte % 128 // 16 ^ lane // 4)
        word = 4 * piece + lane % 4
    else:
        load = (byte // 32 * (width // 8) + tile) // per_load * 32 + lane
        word = 4 * load + tile % per_load * 2 + byte % 32 // 16
    stored = raw.view(dtype).reshape(-1, depth * width * (1 + split))
    return stored[:, (4 * word + byte % 4) // dtype.itemsize]


def matrix(raw: Array, p: ConvProblem, slices: int, capacity: int) -> Array:
    """multiply/gpu_matrix.h as (slice, row, depth)."""
    values = raw.view(np.float32)
    if p.data_layout is DataLayout.NHWC:
        return values.reshape(slices, capacity, -1)
    return values.reshape(slices, -1, capacity).swapaxes(1, 2)


def partial_sums(raw: Array, defines: Defines, p: ConvProblem) -> Array:
    """`partial` of multiply/gpu_implicit.h as (group, part, pixel, filter)."""
    nhwc, lanes = p.data_layout is DataLayout.NHWC, defines["VEC"]
    slow, fast = (p.out_pixels, p.group_out_channels)[:: 1 if nhwc else -1]
    shape = (p.groups, defines["PARTS"], slow, -(-fast // lanes) * lanes)
    values = raw.view(np.int32 if p.data_type.is_quantized else np.float32)
    values = values[: np.prod(shape)].reshape(shape)[..., :fast]
    return values if nhwc else values.swapaxes(2, 3)


def spectra(raw: Array, defines: Defines, count: int) -> Array:
    """fft/spectra.h as (spectrum, frequency), complex, in the kernel's order of frequencies."""
    lanes, size = defines["VEC"], defines["FFT_H"] * defines["FFT_W"]
    values = raw.view(np.float32)[: 2 * count * size]
    parts = values.reshape(-1, count, defines["SPECTRUM_RUN"], 2, lanes).transpose(1, 0, 2, 4, 3)
    return np.ascontiguousarray(parts).view(np.complex64).reshape(count, size)
