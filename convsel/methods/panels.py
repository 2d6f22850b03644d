"""Weights packed into panels, which GEMM, INDIRECT and DIRECT all read."""

from typing import TypedDict

from convsel.config.problem import ConvProblem
from convsel.methods.plan import FLOAT_BYTES, Launch, Program, ceil_div, launch_each, round_up

# Programs that only pack have no epilogue, so layers that differ there share them.
PACKING_DEFINES: dict[str, int | str] = {
    "CPU": 0,
    "VEC": 1,
    "ACTIVATION": "IDENTITY",
    "LEFT_SHIFT": 0,
    "HAS_TABLE": 0,
}


class Packing(TypedDict):
    """The fields of a `Plan` that concern the weights."""

    packing: str
    packed_bytes: int
    prepare: tuple[Launch, ...]


def pack_panels(
    p: ConvProblem,
    width: int,
    *,
    depth_multiple: int = 1,
    across_groups: bool = False,
    by_column: bool = False,
) -> Packing:
    """Panels of `width` filters, as in cl_kernels/common/pack.cl."""
    filters = p.out_channels if across_groups else p.group_out_channels
    depth = round_up(p.filter_size, depth_multiple)
    rows = p.out_channels // filters * ceil_div(filters, width) * depth
    defines = {
        "NR": width,
        "PACK_FILTERS": filters,
        "PACK_DEPTH": depth,
        "PACK_BY_COLUMN": int(by_column),
    }
    program = Program("common/pack.cl", PACKING_DEFINES | defines)
    return {
        "packing": f"panels_{width}x{depth}_of_{filters}{'_by_column' * by_column}",
        "packed_bytes": rows * width * FLOAT_BYTES,
        "prepare": (launch_each(program, "pack_weights", rows),),
    }
