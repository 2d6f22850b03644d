"""The values behind cl_kernels/common/conv.h: a problem's defines, `LayerArguments` and `terms`."""

import struct

import numpy as np
from numpy.typing import NDArray

from convsel.problem.enums import DataLayout, DataType
from convsel.problem.problem import ConvProblem
from convsel.reference.quantization import OutputStage, offsets_of

CHANNEL_PADDING = 16
"""Spare entries after a per-channel row, for the widest vector to overhang."""

_TYPE_NAMES = {
    DataType.F32: "F32",
    DataType.F16: "F16",
    DataType.QASYMM8: "U8",
    DataType.QASYMM8_SIGNED: "S8",
    DataType.QSYMM8_PER_CHANNEL: "S8",
    DataType.S32: "S32",
}


def chunk_length(problem: ConvProblem) -> int:
    """The most products that are added in one float before they move to a total (sums.h)."""
    return 256 if problem.data_type.is_quantized else 512


class Bindings:
    """What all the kernels of one layer are given."""

    def __init__(self, problem: ConvProblem) -> None:
        self._problem = problem
        self._stage = OutputStage.of(problem) if problem.dst_type.is_quantized else None

    def defines(self) -> dict[str, int | str]:
        """The compile-time facts. None depends on the batch, the image size or the padding."""
        p, stage = self._problem, self._stage
        activation = None if p.data_type.is_quantized else p.act_info.function
        return {
            "NHWC": int(p.data_layout is DataLayout.NHWC),
            "GROUPS": p.groups,
            "CIN": p.group_in_channels,
            "COUT": p.group_out_channels,
            "KH": p.kernel_h,
            "KW": p.kernel_w,
            "SH": p.stride_h,
            "SW": p.stride_w,
            "DH": p.dilation_h,
            "DW": p.dilation_w,
            "SRC_TYPE": _TYPE_NAMES[p.data_type],
            "WEIGHTS_TYPE": _TYPE_NAMES[p.weights_type],
            "DST_TYPE": _TYPE_NAMES[p.dst_type],
            "CHUNK": chunk_length(p),
            "ACTIVATION": activation or "IDENTITY",
            "HAS_WEIGHT_OFFSETS": int(offsets_of(p.weights_quantization).any()),
            "LEFT_SHIFT": int(stage is not None and stage.shifts.min() < 0),
            "HAS_TABLE": int(stage is not None and stage.table is not None),
        }

    def layer(self) -> bytes:
        """The `LayerArguments` struct."""
        p, stage = self._problem, self._stage
        with np.errstate(over="ignore"):
            parameters = np.array([p.act_info.a, p.act_info.b], np.float32)
        integers = struct.pack(
            "11i",
            *(p.batch, p.height, p.width, p.out_height, p.out_width, p.pad_top, p.pad_left),
            offsets_of(p.src_quantization)[0],
            *((stage.offset, stage.low, stage.high) if stage else (0, 0, 0)),
        )
        return integers + parameters.tobytes()

    def terms(self) -> NDArray[np.int32]:
        """Multipliers, shifts and weight offsets per channel, then the activation's table."""
        channels, stage = self._problem.out_channels, self._stage
        rows = np.zeros((3, channels + CHANNEL_PADDING), np.int32)
        rows[2, :channels] = offsets_of(self._problem.weights_quantization)
        if stage is None:
            return rows.ravel()
        rows[:2, :channels] = stage.multipliers, stage.shifts
        return np.append(rows, [] if stage.table is None else stage.table).astype(np.int32)
