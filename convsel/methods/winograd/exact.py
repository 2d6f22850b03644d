"""WINOGRAD of 8-bit data on a CPU, in integers and so exact."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner
from convsel.methods.common.work_stealing import Pieces
from convsel.methods.multiply.cpu import RegisterTile, Split, split_work
from convsel.methods.multiply.cpu_packing import (
    WeightPlaces,
    packing_launch,
    packing_program,
    padded,
)
from convsel.methods.multiply.dot_panels import (
    CROSSED_LANES,
    CROSSED_NAME,
    NAMES,
    crossed_tiles,
    pair_tiles,
)
from convsel.methods.winograd.cpu import STREAMED_BLOCK_ROWS, TRANSFORM_COST, fused_pieces
from convsel.methods.winograd.exact_tiling import STAGED_CHANNELS, ExactTiling, exact_tilings
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div, even_piece, round_up
from convsel.plan.steps import Product, TraceStep, departure
from convsel.plan.variant import EVERY_FEATURE, Demand, Distribution, Variant
from convsel.problem.device_facts import DeviceFacts, Dot
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

_CHUNK_CHANNELS = 256
"""The most channels in a chunk. More would not keep a point's weights and inputs in L1."""
_CACHED_BLOCK_BYTES = {8: 192 * 1024, 16: 512 * 1024}
"""By the lanes. A core has 256 or 512 KiB of cache with AVX2 alone, and 1 MiB with AVX-512."""
_WORD_BYTES = 4
_LAYERS_IN_CACHE = 4
"""A network's other layers share the last-level cache. It matters here, as the transformed filters
take up to eight times the bytes of the originals."""


class _Depth(NamedTuple):
    """How the channels of a sum are padded and chunked."""

    plane: int
    """The channels of one kernel plane, padded to whole vectors."""
    chunk: int
    chunks: int


class _Blocks(NamedTuple):
    split: Split
    tiles: int
    """The register tiles that a work-item holds at a time."""
    slot: int
    """The vectors of scratch that one work-item's block takes."""
    scratch: int


@dataclass(frozen=True)
class ExactWinograd(Variant):
    """Runs cl_kernels/winograd/exact.cl. The register tile's rows are Winograd's tiles."""

    tiling: ExactTiling
    dot: Dot
    tile: RegisterTile

    features = EVERY_FEATURE
    method = ConvolutionMethod.WINOGRAD
    packer = "winograd"
    kind = "cpu"
    is_portable = False

    @property
    def crossed(self) -> bool:
        """Whether it multiplies as cl_kernels/dots/crossed.h does."""
        return self.tile.lanes == CROSSED_LANES

    @property
    def _prefix(self) -> str:
        return f"winograd_{self.tiling.name}_{CROSSED_NAME if self.crossed else NAMES['PAIRS']}"

    @property
    def _vector_channels(self) -> int:
        """WORD_CHANNELS of cl_kernels/winograd/exact_transforms.h."""
        return 2 * self.tile.lanes

    @property
    def name(self) -> str:
        """The variant's name, such as winograd_f4x3_dot2x_cpu_8x8."""
        return f"{self._prefix}_cpu_{self.tile}"

    @property
    def family(self) -> object:
        """Each tiling counts as a kernel of its own."""
        return ExactWinograd, self.tiling

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """The name of the weights' layout, from the tiling and the sizes."""
        plane, chunk, chunks = self._depth(p)
        panels = f"{self.tile.width}x{chunks}x{chunk}_of_{p.group_out_channels}_planes_{plane}"
        return f"{self._prefix}_{panels}"

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the work, under the prices of 8-bit GEMM and of the float transforms."""
        tile, depth = self.tile, self._depth(p)
        split, block_tiles, slot, scratch = self._blocks(p, facts, budget, p.out_extent)
        packed = self._packed_bytes(p, depth)
        words, planar = p.kernel_d * depth.plane // 2, not p.channels_last
        points = split.groups * split.tiles * tile.rows * self.tiling.points
        tiles = points // tile.rows * split.panels
        inputs, products = points * words // tile.lanes, points * split.panels * tile.vectors
        weights = packed // ceil_div(p.group_out_channels, tile.width) // p.groups * split.panels
        streamed = split.groups * weights * ceil_div(split.tiles, block_tiles)
        work = costs.kernel_work(
            "gemm_dot_cpu",
            **{"dot2" if self.crossed else "dot2_wide": products * words},
            step=tiles * words / (1 + self.crossed),
            broadcast=tiles * words * tile.rows,
            tile=tiles * depth.chunks,
        ) + costs.kernel_work(
            "winograd_cpu",
            input=inputs,
            output=products * depth.chunks,
            tile=(inputs + products) / self.tiling.points,
            planar_input=inputs * planar,
            planar_output=products * planar,
            gathered=2 * inputs * self._gathered(p),
            weights=streamed * costs.core_misses(weights + slot * tile.lanes * _WORD_BYTES),
            far_weights=streamed * costs.shared_misses(_LAYERS_IN_CACHE * packed),
        )
        work += costs.memory_traffic("winograd_cpu", p, facts)
        return Demand(work, packed, scratch)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan one launch with a work-item for each core, each with its own part of the scratch."""
        depth = self._depth(p)
        planner = self._planner(p, depth, facts)
        work = self.distribution(p, facts, budget, p.out_extent)
        defines = self.tiling.defines | self.tile.defines | self.dot.defines
        defines |= {"CPU": 1, "KC": depth.chunk // 2, "PLANE_CIN": depth.plane}
        defines["CROSSED"] = int(self.crossed)
        program = planner.program("winograd/exact.cl", defines)
        scratch = planner.scratch("blocks", work.scratch)
        pieces = Pieces(work.arguments["cut_axis"], work.arguments["cut_pieces"])
        sizes = {name: work.arguments[name] for name in ("slot", "block_tiles")}
        planner.run.append(
            planner.launch_work_stealing(
                program, "convolve", work.grid, pieces, scratch=scratch, **sizes
            )
        )
        return planner.plan()

    def distribution(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> Distribution:
        """Divide the tiles into shares and blocks."""
        split, block_tiles, slot, scratch = self._blocks(p, facts, budget, outputs)
        weights = self._packed_bytes(p, self._depth(p)) // (p.groups * split.grid[1])
        arguments = {"slot": slot, "block_tiles": block_tiles}
        arguments |= fused_pieces(split, block_tiles, weights).arguments
        return Distribution(split.grid, arguments, scratch)

    def product(self, step: TraceStep) -> Product | None:
        """For a trace: the transformed filters after packing, and the scratch after a run."""
        if step.launch.kernel == "convolve":
            shape = (-1, *step.launch.integers("slot"), self.tile.lanes)
            blocks = step.read("scratch").view(np.int32).reshape(shape)
            return Product("blocks", "work-item, vector, lane", blocks)
        p, points = step.operands.problem, self.tiling.points
        plane, chunk, chunks = depth = self._depth(p)
        elements = step.read("packed")[: self._packed_bytes(p, depth)].view(np.int16)
        panels = elements.reshape(p.groups, -1, chunks, points, chunk // 2 + 1, self.tile.width, 2)
        values = panels[..., :-1, :, :].transpose(0, 3, 2, 4, 6, 1, 5)
        values = values.reshape(p.groups, points, chunks * chunk, -1).astype(float)
        values = values[:, :, : p.kernel_d * plane, : p.group_out_channels]
        expected = self.tiling.transformed_filters(step.operands, plane)
        axes = "group, point, channel, filter"
        return Product("packed", axes, values, departure(values, expected))

    def _planner(self, p: ConvProblem, depth: _Depth, facts: DeviceFacts) -> Planner:
        """A planner that already has the launch which transforms and packs the weights."""
        planner, (plane, chunk, chunks) = Planner(p, facts, self._packed_bytes(p, depth)), depth
        taps, (starts, sources) = p.kernel_h * p.kernel_w, WeightPlaces.of(p)
        sources = padded(sources, plane).transpose(0, 3, 1, 2).ravel()
        staged = padded(sources, chunks * chunk * taps).reshape(-1, STAGED_CHANNELS * taps)
        rows = np.stack([np.sort(staged), np.argsort(staged)], axis=-1)
        defines = self.tiling.defines | self.dot.defines | {"KH": p.kernel_h, "KW": p.kernel_w}
        program = packing_program(p, self.tile.lanes, "winograd/exact_pack.cl", defines)
        sizes = {"filters": p.group_out_channels, "width": self.tile.width}
        sizes |= {"depth": chunks * chunk, "block": chunk}
        planner.prepare.append(packing_launch(planner, program, starts, rows, **sizes))
        return planner

    def _depth(self, p: ConvProblem) -> _Depth:
        unit = self._vector_channels
        plane = round_up(p.group_in_channels, unit)
        most = min(self.tiling.chunk_channels(p), _CHUNK_CHANNELS) // unit * unit
        chunk = even_piece(p.kernel_d * plane, most, unit)
        return _Depth(plane, chunk, ceil_div(p.kernel_d * plane, chunk))

    def _packed_bytes(self, p: ConvProblem, depth: _Depth) -> int:
        filters = p.groups * round_up(p.group_out_channels, self.tile.width)
        return filters * depth.chunks * self.tiling.points * (2 * depth.chunk + 4)

    def _gathered(self, p: ConvProblem) -> float:
        """The share of the rows that `gather_row` loads."""
        if p.channels_last:
            return 0.0
        if (self.tiling.axes[1].points - 1) * p.dilation_w >= self.tile.lanes:
            return 1.0
        vectors = p.batch * p.groups * ceil_div(p.group_in_channels, self._vector_channels)
        return bool(p.group_in_channels % self._vector_channels) / vectors

    def _blocks(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, extent: tuple[int, ...]
    ) -> _Blocks:
        depth = self._depth(p)
        tile, points, (_, chunk, chunks) = self.tile, self.tiling.points, depth
        split = split_work(
            self.tiling.tiles(p, extent), p, tile, facts.compute_units, TRANSFORM_COST
        )
        outputs = math.prod(axis.outputs for axis in self.tiling.axes)
        row = points * chunks * chunk // self._vector_channels + (points + outputs) * tile.vectors
        row += ceil_div(chunks * points, tile.lanes)
        cached, vector_bytes = _CACHED_BLOCK_BYTES[tile.lanes], tile.lanes * _WORD_BYTES
        spare, rows = 2 * points * (chunks + 1), cached // (row * vector_bytes)
        if self._packed_bytes(p, depth) > p.groups * cached:
            rows = max(rows, STREAMED_BLOCK_ROWS)
        rows = min(rows, (budget // (math.prod(split.grid) * vector_bytes) - spare) // row)
        block_tiles = even_piece(split.tiles, rows // tile.rows)
        slot = block_tiles * tile.rows * row + spare
        return _Blocks(split, block_tiles, slot, math.prod(split.grid) * slot * vector_bytes)


def exact_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    """A variant for each tiling that is exact, with each register tile."""
    tiles = crossed_tiles(p, facts)
    if facts.vector_width > CROSSED_LANES and p.channels_last:
        tiles = pair_tiles(p, facts)
    return [
        ExactWinograd(tiling, dot, tile)
        for tiling in exact_tilings(p)
        for dot, tile in tiles
        if tiling.chunk_channels(p) >= 2 * tile.lanes
    ]
