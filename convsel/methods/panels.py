"""Weights packed into panels, which GEMM, INDIRECT and DIRECT all read."""

from dataclasses import dataclass
from typing import TypedDict

from convsel.config.problem import ConvProblem
from convsel.methods.plan import Launch, Program, ceil_div, launch_each, round_up

# Programs that only pack have no epilogue, so layers that differ there share them.
PACKING_DEFINES: dict[str, int | str] = {
    "CPU": 0,
    "VEC": 1,
    "ACTIVATION": "IDENTITY",
    "LEFT_SHIFT": 0,
    "HAS_TABLE": 0,
}


@dataclass(frozen=True)
class PanelFormat:
    """One of cl_kernels/multiply/panel_formats.h, with the bytes of an input and of a weight."""

    name: str
    define: str
    input_bytes: int
    weight_bytes: int
    warpgroups: bool = False

    @property
    def defines(self) -> dict[str, int | str]:
        """What selects the format in a kernel."""
        return {"FORMAT": self.define, "WARPGROUPS": int(self.warpgroups)}


FLOATS = PanelFormat("f32", "FLOAT_ROWS", 4, 4)
HALVES = PanelFormat("f16", "HALF_FRAGMENTS", 2, 2)
BYTES = PanelFormat("int8", "BYTE_FRAGMENTS", 1, 1)
TF32 = PanelFormat("tf32", "TF32_FRAGMENTS", 4, 4)
SPLIT = PanelFormat("split", "SPLIT_FRAGMENTS", 4, 8)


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
    format: PanelFormat = FLOATS,
    across_groups: bool = False,
    by_column: bool = False,
) -> Packing:
    """Panels of `width` filters, as in cl_kernels/common/pack.cl."""
    filters = p.out_channels if across_groups else p.group_out_channels
    depth = round_up(p.filter_size, depth_multiple)
    rows = p.out_channels // filters * ceil_div(filters, width) * depth
    defines: dict[str, int | str] = {
        **format.defines,
        "NR": width,
        "PACK_FILTERS": filters,
        "PACK_DEPTH": depth,
        "PACK_BY_COLUMN": int(by_column),
    }
    program = Program("common/pack.cl", PACKING_DEFINES | defines)
    return {
        "packing": f"panels_{format.name}_{width}x{depth}_of_{filters}{'_by_column' * by_column}",
        "packed_bytes": rows * width * format.weight_bytes,
        "prepare": (launch_each(program, "pack_weights", rows * width),),
    }
