"""Weights packed into panels, which GEMM, INDIRECT, DIRECT and WINOGRAD all read."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from convsel.methods.common.planner import PACKING_DEFINES, Planner
from convsel.methods.multiply.cpu_packing import (
    WeightPlaces,
    packing_launch,
    packing_program,
    padded,
)
from convsel.plan.plan import Launch
from convsel.plan.sizes import round_up
from convsel.plan.steps import Array, Product, TraceStep, departure
from convsel.plan.variant import Variant
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import offsets_of

_BLOCK_ROWS = 144
"""The panel rows that a CPU's work-item packs: whole vectors of a 3x3 kernel, within L1."""
_HALF_SCALE = 16
"""The factor of weights that are multiplied as halves; see cl_kernels/mobile/halves.h."""
PIECE_BYTES = 16
"""The size of a piece, in which the operands of tensor cores are copied and packed."""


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
        """The defines that select the format in a kernel."""
        scale = {"HALF_SCALE": _HALF_SCALE} if self.define == "HALF_ROWS" else {}
        return {"FORMAT": self.define, "WARPGROUPS": int(self.warpgroups), **scale}

    @property
    def is_split(self) -> bool:
        """Whether each F32 product is computed as two products of lower precision."""
        return self.define == "SPLIT_FRAGMENTS"

    def for_problem(self, p: ConvProblem) -> "PanelFormat":
        """This format, or `DOUBLES` in place of `FLOATS` for an F64 problem."""
        return DOUBLES if p.real_bytes > self.input_bytes == 4 else self


FLOATS = PanelFormat("f32", "FLOAT_ROWS", 4, 4)
DOUBLES = PanelFormat("f64", "FLOAT_ROWS", 8, 8)
WORDS = PanelFormat("dot4", "WORD_ROWS", 1, 1)
SUMMED_WORDS = PanelFormat("dot4sums", "WORD_ROWS", 1, 1)
HALF_ROWS = PanelFormat("half", "HALF_ROWS", 2, 2)
HALVES = PanelFormat("f16", "HALF_FRAGMENTS", 2, 2)
BFLOATS = PanelFormat("bf16", "HALF_FRAGMENTS", 2, 2)
BYTES = PanelFormat("int8", "BYTE_FRAGMENTS", 1, 1)
TF32 = PanelFormat("tf32", "TF32_FRAGMENTS", 4, 4)
SPLIT = PanelFormat("split", "SPLIT_FRAGMENTS", 4, 8)
FOR_WARPGROUPS = {
    HALVES: PanelFormat("f16wg", "HALF_FRAGMENTS", 2, 2, warpgroups=True),
    BFLOATS: PanelFormat("bf16wg", "HALF_FRAGMENTS", 2, 2, warpgroups=True),
    TF32: PanelFormat("tf32wg", "TF32_FRAGMENTS", 4, 4, warpgroups=True),
    SPLIT: PanelFormat("splitwg", "SPLIT_FRAGMENTS", 4, 8, warpgroups=True),
}


def signed_offsets(p: ConvProblem) -> Array:
    """The weights' offsets, once unsigned ones have been moved to the range of a signed byte."""
    return offsets_of(p.weights_quantization) - 128 * (p.weights_type is DataType.QASYMM8)


class Panels(NamedTuple):
    """A problem's weights in panels of `width` filters, as in cl_kernels/common/pack.cl."""

    filters: int
    """The number of filters in a slice, which is usually a group."""
    channels: int
    depth: int
    width: int
    size: int
    """The size of all the panels, in bytes."""
    format: PanelFormat
    by_column: bool
    lane_filters: int = 0
    """The neighbouring filters that a lane has, in the order of cl_kernels/nvidia/swapped.h."""

    @classmethod
    def of(
        cls,
        p: ConvProblem,
        width: int,
        depth_multiple: int = 1,
        format: PanelFormat = FLOATS,
        *,
        across_groups: bool = False,
        by_column: bool = False,
        channel_multiple: int = 1,
    ) -> "Panels":
        """The panels of a problem, with the depth and the channels padded to their multiples."""
        format = format.for_problem(p)
        filters = p.out_channels if across_groups else p.group_out_channels
        channels = round_up(p.group_in_channels, channel_multiple)
        depth = round_up(channels * p.taps, depth_multiple)
        count = p.out_channels // filters * round_up(filters, width) * depth
        return cls(filters, channels, depth, width, count * format.weight_bytes, format, by_column)

    def planner(self, p: ConvProblem, facts: DeviceFacts) -> Planner:
        """A planner that already has the launch which packs the weights."""
        planner = Planner(p, facts, self.size)
        if facts.kind == "cpu":
            planner.prepare.append(self._on_cpu(planner))
            return planner
        defines: dict[str, int | str] = {
            **self.format.defines,
            "NR": self.width,
            "PACK_FILTERS": self.filters,
            "PACK_DEPTH": self.depth,
            "PACK_CHANNELS": self.channels,
            "PACK_BY_COLUMN": int(self.by_column),
        }
        if self.lane_filters:
            defines["LANE_FILTERS"] = self.lane_filters
        path, count = "common/pack.cl", self.size // self.format.weight_bytes
        if self.format.define not in (FLOATS.define, WORDS.define, HALF_ROWS.define):
            path, count = "nvidia/pack.cl", self.size // PIECE_BYTES
        program = planner.program(path, PACKING_DEFINES | defines)
        planner.prepare.append(planner.launch_per_item(program, "pack_weights", count))
        return planner

    def _on_cpu(self, planner: Planner) -> Launch:
        p = planner.problem
        starts, sources = WeightPlaces.of(p)
        sources = padded(sources, self.channels)
        sources = (sources.transpose(3, 0, 2, 1) if self.by_column else sources).ravel()
        sources = padded(sources, self.depth)
        order = np.argsort(sources, kind="stable")
        program = packing_program(p, planner.facts.vector_width, "multiply/cpu_pack.cl", {})
        sizes = {"filters": self.filters, "width": self.width, "depth": self.depth}
        rows = np.column_stack([sources[order], order])
        return packing_launch(planner, program, starts, rows, block=_BLOCK_ROWS, **sizes)


class PanelVariant(Variant):
    """A variant that reads the plain weights from panels."""

    @abstractmethod
    def panels(self, p: ConvProblem) -> Panels:
        """The layout of the packed weights."""

    @property
    def packer(self) -> str:
        """The price of packing. Only NVIDIA's variants are packed 16 bytes at a time."""
        return "panels" if self.is_portable else "pieces"

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """The name of the weights' layout, from the format, the sizes and the order."""
        layout = self.panels(p)
        order = "_by_column" * layout.by_column
        order += f"_lanes_of_{layout.lane_filters}" * bool(layout.lane_filters)
        order += f"_channels_{layout.channels}" * (layout.channels != p.group_in_channels)
        return (
            f"panels_{layout.format.name}_{layout.width}x{layout.depth}_of_{layout.filters}{order}"
        )

    def product(self, step: TraceStep) -> Product | None:
        """For a trace: the packed weights, after the launch that packs them."""
        if step.launch.kernel != "pack_weights":
            return None
        p, filters = step.operands.problem, step.operands.filters
        layout = self.panels(p)
        if layout.format in (BYTES, WORDS, SUMMED_WORDS):
            raw = layout.format == BYTES
            kept = offsets_of(p.weights_quantization) if raw else signed_offsets(p)
            offsets = np.broadcast_to(kept, p.out_channels)
            filters = filters + offsets.reshape(p.groups, -1, 1, 1, 1)
        filters = np.pad(filters, [(0, 0)] * 4 + [(0, layout.channels - filters.shape[4])])
        if layout.by_column:
            planes = filters.reshape(p.out_channels, p.kernel_d, p.kernel_h, p.kernel_w, -1)
            filters = planes.transpose(0, 4, 1, 3, 2)
        expected = filters.reshape(p.out_channels // layout.filters, layout.filters, -1).swapaxes(
            1, 2
        )
        return compared_panels(step, "group, panel, depth, filter", expected)


def compared_panels(step: TraceStep, axes: str, expected: Array) -> Product:
    """Compare packed panels with `expected`, which is (..., depth, filter) without padding."""
    *outer, depth, filters = expected.shape
    defines = step.launch.program.defines
    if defines["CPU"]:
        width, rows = step.launch.integers("width", "depth")
        defines = {"FORMAT": FLOATS.define, "NR": width, "PACK_DEPTH": rows}
    values = _read_panels(step.read("packed"), defines, step.operands.problem)
    values = values.reshape(*outer, -1, *values.shape[1:])
    joined = values.swapaxes(-3, -2).reshape(*outer, values.shape[-2], -1)
    padded = np.zeros(joined.shape)
    padded[..., :depth, :filters] = expected
    return Product("packed", axes, values, departure(joined, padded))


def _read_panels(raw: Array, defines: Mapping[str, Any], p: ConvProblem) -> Array:
    """Read any format of multiply/panel_formats.h as (panel, depth, filter)."""
    format, width, depth = defines["FORMAT"], defines["NR"], defines["PACK_DEPTH"]
    if format == "FLOAT_ROWS":
        return raw.view(p.data_type.real.dtype).reshape(-1, depth, width)
    if format == "WORD_ROWS":
        words = raw.view(np.int8).reshape(-1, depth // 4, width, 4)
        return words.swapaxes(2, 3).reshape(-1, depth, width)
    if format == "HALF_ROWS":
        pairs = raw.view(np.float16).reshape(-1, depth // 2, width // 4, 2, 4)
        return pairs.swapaxes(2, 3).reshape(-1, depth, width).astype(np.float32) / _HALF_SCALE
    split = format == "SPLIT_FRAGMENTS"
    dtype = np.dtype(np.float32) if split else p.weights_type.dtype
    run, per_load = 4 if dtype.itemsize == 4 else 8, 1 if split else 2
    byte, column = np.arange(depth)[:, None] * dtype.itemsize, np.arange(width)
    place = column % (4 * run)
    tile = column // (4 * run) * (run // 2) + place % run // 2
    in_tile = place // run * 2 + place % 2
    if own := defines.get("LANE_FILTERS"):
        warp, in_tile = column // (8 * own), column // own % 8
        tile = (warp // 4 * (own // 2) + column % own // 2) * 8 + warp % 4 * 2 + column % 2
    lane = in_tile * 4 + byte % 16 // 4
    if defines["WARPGROUPS"]:
        row = byte // 128 * (1 + split) * width + tile * 8 + lane // 4
        word = 4 * (row * 8 + (byte % 128 // 16 ^ lane // 4)) + lane % 4
    else:
        load = (byte // 32 * (width // 8) + tile) // per_load * 32 + lane
        word = 4 * load + tile % per_load * 2 + byte % 32 // 16
    stored = raw.view(dtype).reshape(-1, depth * width * (1 + split))
    return stored[:, (4 * word + byte % 4) // dtype.itemsize]
