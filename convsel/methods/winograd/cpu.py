"""WINOGRAD on a CPU: both transforms and the multiply, fused for each block of tiles."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner, has_wide_channels
from convsel.methods.common.work_stealing import Pieces, choose_pieces
from convsel.methods.multiply.cpu import (
    CHUNK_DEPTH,
    RegisterTile,
    Split,
    split_work,
)
from convsel.methods.multiply.cpu_packing import (
    WeightPlaces,
    packing_launch,
    packing_program,
    padded,
)
from convsel.methods.multiply.panels import (
    FLOATS,
    PanelFormat,
)
from convsel.methods.winograd.tiling import WinogradVariant
from convsel.methods.winograd.toom_cook import LINE_POINTS
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div, even_piece, round_up
from convsel.plan.steps import Product, TraceStep
from convsel.plan.variant import Demand, Distribution
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

CACHED_BLOCK_BYTES = 512 * 1024
"""The bytes of a block's transformed tiles and products that leave cache room for the weights."""
STREAMED_BLOCK_ROWS = 32
"""The tiles that a block needs to hide loading weights from L3. Main memory needs twice that."""
TRANSFORM_COST = 8
_LINE_CHUNK, LINE_DEPTH = 64, 2048
"""The chunk of a sum, and the most channels, with `LINE_POINTS`.

That tiling magnifies rounding twice as much as any other of default accuracy. Short chunks halve
the rounding, as long as there are few of them.
"""
_STAGED_VECTORS = 576
"""The vectors of weights that packing holds: 16 channels of the widest 3x3 panel."""


class _Blocks(NamedTuple):
    """How the work is shared out, and what one work-item holds at a time."""

    split: Split
    tiles: int
    panels: int
    slot: int
    """The vectors of scratch that one work-item's block takes."""
    marks: int
    """The further vectors that mark non-finite inputs. Finite data hardly touches them."""
    weights: int
    """The bytes of a work-item's panels."""
    scratch: int
    """The bytes of all the work-items' blocks and marks."""

    @property
    def arguments(self) -> dict[str, int]:
        """The kernel's arguments that give the size of a block."""
        slot = self.slot + self.marks
        return {"slot": slot, "block_tiles": self.tiles, "block_panels": self.panels}

    @property
    def pieces(self) -> Pieces:
        """The pieces that other work-items can steal."""
        return fused_pieces(self.split, self.tiles, self.weights)


def fused_pieces(split: Split, block_tiles: int, weights: int) -> Pieces:
    """The pieces to steal. A block stays whole unless its `weights` bytes are cached.

    Pieces of panels share their transformed inputs only if all of those are one block.
    """
    blocks = ceil_div(split.tiles, block_tiles)
    rows = blocks if weights > CACHED_BLOCK_BYTES else max(blocks, split.tiles // 2)
    return choose_pieces(rows, split.panels if blocks == 1 else 1, split.groups)


@dataclass(frozen=True)
class FusedWinograd(WinogradVariant):
    """Runs cl_kernels/winograd/cpu.cl. The register tile's rows are Winograd's tiles."""

    tile: RegisterTile

    kind = "cpu"

    @property
    def name(self) -> str:
        """The variant's name, such as winograd_f2x3_cpu_5x64."""
        return f"winograd_{self.tiling.name}_cpu_{self.tile}"

    @property
    def family(self) -> object:
        """Each tiling counts as a kernel of its own."""
        return FusedWinograd, self.tiling

    def panel(self, p: ConvProblem) -> tuple[int, int, PanelFormat]:
        """A panel's width, depth and format. It is as wide as the tile."""
        return self.tile.width, self.depth(p), FLOATS.for_problem(p)

    def planner(self, p: ConvProblem, facts: DeviceFacts) -> Planner:
        """A planner that already has the launch which transforms and packs the weights."""
        planner, tile, depth = Planner(p, facts, self.packed_bytes(p)), self.tile, self.depth(p)
        taps = p.kernel_h * p.kernel_w
        block = min(tile.lanes, _STAGED_VECTORS // (taps * tile.vectors))
        starts, sources = WeightPlaces.of(p)
        sources = padded(sources, self.plane_channels(p)).transpose(0, 3, 1, 2).ravel()
        order = np.lexsort((sources, np.arange(len(sources)) // (block * taps)))
        rows = np.column_stack([sources[order], order % (block * taps)])
        defines = {"KH": p.kernel_h, "KW": p.kernel_w, "STAGED": _STAGED_VECTORS}
        defines["POINTS_H"], defines["POINTS_W"] = map(len, self.tiling.filters)
        program = packing_program(
            p, tile.lanes, "winograd/cpu_pack.cl", self.tiling.defines | defines
        )
        sizes = {
            "filters": p.group_out_channels,
            "width": tile.width,
            "depth": depth,
            "block": block,
        }
        sizes["group_panels"] = ceil_div(p.group_out_channels, tile.width)
        planner.prepare.append(packing_launch(planner, program, starts, rows, **sizes))
        return planner

    def plane_channels(self, p: ConvProblem) -> int:
        """The channels of a kernel plane, padded so that no vector has channels of two planes."""
        return round_up(p.group_in_channels, self.tile.lanes if p.kernel_d > 1 else 1)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the steps of the multiply, the transforms, and the cache misses."""
        tile, channels, packed = self.tile, self.depth(p), self.packed_bytes(p)
        far = costs.shared_misses(packed)
        split, block_tiles, _, slot, _, weights, scratch = self._blocks(
            p, facts, budget, p.out_extent
        )
        points = split.groups * split.tiles * tile.rows * self.tiling.points
        inputs = points * ceil_div(channels, tile.lanes)
        products, planar = points * split.panels * tile.vectors, not p.channels_last
        block_bytes = slot * tile.lanes * p.real_bytes
        streamed = split.groups * weights * ceil_div(split.tiles, block_tiles)
        work = (
            tile.step_costs("winograd_cpu", points // tile.rows * split.panels * channels)
            + costs.kernel_work(
                "winograd_cpu",
                input=inputs,
                output=products,
                tile=(inputs + products) / self.tiling.points,
                planar_input=inputs * planar,
                planar_output=products * planar,
                gathered=(inputs + products) * (planar and p.dilation_w > 1)
                + points * (planar and p.group_in_channels % tile.lanes > 0),
                spilled=(inputs + products) * costs.core_misses(block_bytes),
                weights=streamed * costs.core_misses(weights + block_bytes),
                far_weights=streamed * far,
            )
            + costs.memory_traffic("winograd_cpu", p, facts)
        )
        return Demand(work, packed, scratch)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan one launch with a work-item for each core, each with its own part of the scratch."""
        planner, tile = self.planner(p, facts), self.tile
        blocks = self._blocks(p, facts, budget, p.out_extent)
        chunk = _LINE_CHUNK if self.tiling.axis_points == LINE_POINTS else CHUNK_DEPTH
        blocking = {"CPU": 1, "KC": even_piece(self.depth(p), chunk)}
        defines = self.defines(p) | tile.defines | blocking
        if has_wide_channels(p):
            defines |= {"KC": chunk, "PLANE_CIN": "CIN"}
            program = planner.program_for_any_channels("winograd/cpu.cl", defines)
        else:
            program = planner.program_for_any_clamp("winograd/cpu.cl", defines)
        scratch, grid = planner.scratch("blocks", blocks.scratch), blocks.split.grid
        planner.run.append(
            planner.launch_work_stealing(
                program, "convolve", grid, blocks.pieces, scratch=scratch, **blocks.arguments
            )
        )
        return planner.plan()

    def distribution(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> Distribution | None:
        """Divide the tiles into shares and blocks as `plan` would."""
        blocks = self._blocks(p, facts, budget, outputs)
        arguments = blocks.arguments | blocks.pieces.arguments
        return Distribution(blocks.split.grid, arguments, blocks.scratch)

    def product(self, step: TraceStep) -> Product | None:
        """For a trace: the scratch. It is overwritten block by block, so it is not compared."""
        if step.launch.kernel != "convolve":
            return super().product(step)
        shape = (-1, *step.launch.integers("slot"), self.tile.lanes)
        blocks = (
            step.read("scratch").view(step.operands.problem.data_type.real.dtype).reshape(shape)
        )
        return Product("blocks", "work-item, vector, lane", blocks)

    def _blocks(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> _Blocks:
        """Choose the blocking for a batch and an output size."""
        tile, points, channels = self.tile, self.tiling.points, self.depth(p)
        split = split_work(
            self.tiling.tiles(p, outputs), p, tile, facts.compute_units, TRANSFORM_COST
        )
        block_panels, vector_bytes = (
            even_piece(split.panels, 512 // tile.width),
            tile.lanes * p.real_bytes,
        )
        weights = self.tiling.filter_points * split.panels * channels * tile.vectors * vector_bytes
        row_vectors = (ceil_div(channels, tile.lanes) | 1) + block_panels * tile.vectors
        row_bytes = points * row_vectors * vector_bytes
        rows = CACHED_BLOCK_BYTES // row_bytes
        if weights > CACHED_BLOCK_BYTES:
            reuse = points / self.tiling.filter_points
            far = costs.shared_misses(self.packed_bytes(p))
            rows = max(rows, round(STREAMED_BLOCK_ROWS * (1 + far) / reuse))
        marks = 4 * ceil_div(channels, tile.lanes) + 2
        rows = min(rows, budget // (math.prod(split.grid) * (row_bytes + marks * vector_bytes)) - 1)
        block_tiles = even_piece(split.tiles, rows // tile.rows)
        slot = points * (block_tiles * tile.rows * row_vectors + 2)
        marks *= block_tiles * tile.rows
        scratch = math.prod(split.grid) * (slot + marks) * vector_bytes
        return _Blocks(split, block_tiles, block_panels, slot, marks, weights, scratch)
