"""Weights packed into panels, which GEMM, INDIRECT and DIRECT all read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypedDict

from convsel.methods.plan import Launch, Program, ceil_div, launch_each, round_up
from convsel.problem.problem import ConvProblem

# Programs that only pack have no epilogue, so layers that differ there share them.
PACKING_DEFINES: dict[str, int | str] = {
    "CPU": 0,
    "VEC": 1,
    "ACTIVATION": "IDENTITY",
    "LEFT_SHIFT": 0,
    "HAS_TABLE": 0,
    "HAS_WEIGHT_OFFSETS": 0,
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
FOR_WARPGROUPS = {
    HALVES: PanelFormat("f16wg", "HALF_FRAGMENTS", 2, 2, warpgroups=True),
    TF32: PanelFormat("tf32wg", "TF32_FRAGMENTS", 4, 4, warpgroups=True),
}


class Packing(TypedDict):
    """The fields of a `Plan` that concern the weights."""

    packing: str
    packed_bytes: int
    make_prepare: Callable[[], Iterable[Launch]]


def pack_panels(
    p: ConvProblem,
    width: int,
    *,
    depth_multiple: int = 1,
    format: PanelFormat = FLOATS,
    across_groups: bool = False,
    by_column: bool = False,
    channel_multiple: int = 1,
) -> Packing:
    """Panels of `width` filters, as in cl_kernels/common/pack.cl."""
    filters = p.out_channels if across_groups else p.group_out_channels
    channels = round_up(p.group_in_channels, channel_multiple)
    depth = round_up(channels * p.kernel_h * p.kernel_w, depth_multiple)
    order = "_by_column" * by_column + f"_channels_{channels}" * (channels != p.group_in_channels)
    rows = p.out_channels // filters * ceil_div(filters, width) * depth

    def prepare() -> Iterator[Launch]:
        defines: dict[str, int | str] = {
            **format.defines,
            "NR": width,
            "PACK_FILTERS": filters,
            "PACK_DEPTH": depth,
            "PACK_CHANNELS": channels,
            "PACK_BY_COLUMN": int(by_column),
        }
        program = Program("common/pack.cl", PACKING_DEFINES | defines)
        yield launch_each(program, "pack_weights", rows * width)

    return {
        "packing": f"panels_{format.name}_{width}x{depth}_of_{filters}{order}",
        "packed_bytes": rows * width * format.weight_bytes,
        "make_prepare": prepare,
    }
