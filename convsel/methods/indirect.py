"""INDIRECT: a matrix multiply that reads each window from the input, with no lowered copy."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from convsel.methods import costs
from convsel.methods.cpu_multiply import RegisterTile, blocking, register_tiles
from convsel.methods.gpu_multiply import implicit_plans
from convsel.methods.plan import Plan, Wishes, ceil_div
from convsel.methods.staged_input import staged_plans
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, DataLayout, DataType
from convsel.problem.problem import ConvProblem
from convsel.reference import algorithms

METHOD = ConvolutionMethod.INDIRECT

_MAX_CPU_ROWS = 8
"""Each row of the tile holds its address in one of x86's few integer registers."""
_SAMPLED_TAPS = 7


def rejection(p: ConvProblem) -> str | None:
    """INDIRECT takes every problem."""
    return None


def plans(p: ConvProblem, facts: DeviceFacts, wishes: Wishes) -> Iterator[Plan]:
    """INDIRECT's variants for a device."""
    if facts.kind == "numpy":
        yield Plan(METHOD, "indirect_numpy", algorithm=algorithms.indirect)
    elif facts.kind == "cpu":
        for tile in register_tiles(
            facts, p.out_pixels, p.group_out_channels, wishes, _MAX_CPU_ROWS
        ):
            yield _cpu_plan(p, facts, tile)
    else:
        yield from implicit_plans(METHOD, p, facts, wishes)
        yield from staged_plans(p, facts, wishes)


def _cpu_plan(p: ConvProblem, facts: DeviceFacts, tile: RegisterTile) -> Plan:
    by_pointer = (p.data_layout, p.data_type) == (DataLayout.NHWC, DataType.F32)
    panels = ceil_div(p.group_out_channels, tile.width * facts.compute_units)
    used = _share_inside(p.height, p.out_height, p.pad_top, p.kernel_h, p.stride_h, p.dilation_h)
    if p.out_width > tile.rows:
        reach = p.width + tile.rows * p.stride_w
        used *= _share_inside(reach, p.out_width, p.pad_left, p.kernel_w, p.stride_w, p.dilation_w)
    selected = 0 if by_pointer else used * p.filter_size * panels
    return blocking(p, facts, tile).plan(
        METHOD,
        "",
        "indirect/cpu.cl",
        row_costs=costs.family(
            "indirect_cpu",
            tap=p.kernel_h * p.kernel_w * panels,
            read=p.filter_size,
            selected=selected,
            converted=selected * (p.data_type is not DataType.F32),
        ),
        used_taps=used,
        constants={"zeros": lambda: np.zeros(p.group_in_channels, np.float32)},
    )


@lru_cache(16)
def _share_inside(
    size: int, outputs: int, pad: int, taps: int, stride: int, dilation: int
) -> float:
    """The share of an axis's taps that fall in the image, over all outputs."""
    # A long kernel is sampled, so that a query's time does not grow with it.
    starts = range(-pad, taps * dilation - pad, dilation * ceil_div(taps, _SAMPLED_TAPS))
    inside = sum(
        max(0, min(outputs, -((start - size) // stride)) - max(0, -(start // stride)))
        for start in starts
    )
    return inside / (len(starts) * outputs)
