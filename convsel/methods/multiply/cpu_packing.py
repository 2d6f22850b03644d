"""Packing on a CPU, by the tables of cl_kernels/multiply/cpu_weights.h."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from convsel.methods.common.arguments import type_defines
from convsel.methods.common.planner import Planner
from convsel.plan.plan import Argument, Defines, Launch, Program, View
from convsel.plan.sizes import ceil_div
from convsel.problem.data_types import DataType
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import offsets_of
from convsel.problem.stand_ins import Stacked

Indices = NDArray[np.int64]


class WeightPlaces(NamedTuple):
    """The index of each weight in the caller's array, as a sum of two terms; see `load_weight`."""

    starts: Indices
    """The term of each filter."""
    sources: Indices
    """The term of each (plane, row, column, channel) of the kernel."""

    @classmethod
    def of(cls, p: ConvProblem) -> "WeightPlaces":
        """The indices for a plain problem, or for some phases of a transposed one."""
        channels, kernel = np.arange(p.group_in_channels), (p.kernel_d, p.kernel_h, p.kernel_w)
        if not isinstance(p, Stacked):
            taps = np.arange(p.taps).reshape(*kernel, 1)
            sources = (
                taps * len(channels) + channels if p.channels_last else channels * p.taps + taps
            )
            return cls(np.arange(p.out_channels) * p.filter_size, sources)
        whole, filters = p.whole, p.whole.group_out_channels
        sizes = [axis.kernel for axis in whole.axes]
        phases = np.ix_(*(np.arange(phase.number) for phase in p.phases))
        phase_taps = np.ix_(
            *(phase.first + np.arange(phase.taps)[::-1] * phase.period for phase in p.phases)
        )
        tap_step, filter_step = (filters, 1) if p.channels_last else (1, whole.taps)
        starts = (
            np.arange(p.groups).reshape(-1, 1, 1) * len(channels) * filters * whole.taps
            + np.ravel_multi_index(phases, sizes).reshape(-1, 1) * tap_step
            + np.arange(filters) * filter_step
        )
        taps = np.ravel_multi_index(phase_taps, sizes).reshape(*kernel, 1)
        return cls(starts.ravel(), taps * tap_step + channels * filters * whole.taps)


def padded(values: Indices, length: int) -> Indices:
    """Pad the last axis with -1 up to `length`."""
    result = np.full((*values.shape[:-1], length), -1)
    result[..., : values.shape[-1]] = values
    return result


def packing_program(p: ConvProblem, lanes: int, path: str, defines: Defines) -> Program:
    """A packing program. It depends on the weights' type, and on no size of the problem."""
    common = type_defines(*[p.weights_type] * 3)
    common |= {"CPU": 1, "VEC": lanes, "DOUBLES": int(p.data_type is DataType.F64)}
    return Program(path, {**common, **defines})


def packing_launch(
    planner: Planner,
    program: Program,
    starts: Indices,
    rows: Indices,
    *,
    filters: int,
    width: int,
    depth: int,
    block: int,
    **more: int,
) -> Launch:
    """The launch that packs panels of `width` filters. `rows` lists (source, destination) pairs."""
    p, lanes = planner.problem, int(program.defines["VEC"])
    offsets = np.broadcast_to(offsets_of(p.weights_quantization), p.out_channels)
    table = np.stack([starts, offsets]).reshape(2, -1, filters)
    table = padded(table, ceil_div(filters, width) * width).reshape(2, -1, width)
    panels = table.shape[1]
    table = padded(table, ceil_div(width, lanes) * lanes).reshape(2, -1, lanes).swapaxes(0, 1)
    arguments: dict[str, Argument] = {
        "weights": View("weights"),
        "packed": View("packed"),
        "filters": planner.constant("filter_starts", table.astype(np.int32)),
        "rows": planner.constant("weight_rows", rows.astype(np.int32)),
        "size": math.prod((p.whole if isinstance(p, Stacked) else p).weights_shape),
        "panels": panels,
        "width": width,
        "depth": depth,
        "block": block,
        "across": int(isinstance(p, Stacked)),
    }
    return Launch(program, "pack_weights", arguments | more, (panels * ceil_div(depth, block),))
