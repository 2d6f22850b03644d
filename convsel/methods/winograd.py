"""WINOGRAD: fewer multiplications, by transforming tiles of the input and the filters."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
from numpy.typing import NDArray

from convsel.methods import costs
from convsel.methods.cpu_multiply import CHUNK_DEPTH, RegisterTile, register_tiles, split_work
from convsel.methods.gpu_multiply import portable_tiles
from convsel.methods.group_tile import GroupTile, likeliest_tiles
from convsel.methods.panels import FLOATS, PACKING_DEFINES, SPLIT, Packing, PanelFormat
from convsel.methods.plan import (
    FLOAT_BYTES,
    Costs,
    Launch,
    Plan,
    Program,
    Wishes,
    ceil_div,
    even_piece,
    launch_each,
    round_lengths,
    round_up,
    rounds,
)
from convsel.methods.tensor_cores import TensorTile, is_copyable, tensor_tiles
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, DataLayout
from convsel.problem.problem import ConvProblem
from convsel.reference import algorithms
from convsel.reference.accuracy import tolerance
from convsel.reference.toom_cook import POINT_COUNTS, Transforms, transforms

METHOD = ConvolutionMethod.WINOGRAD

_ERROR_PER_AMPLIFICATION = 1.2e-6
"""Over twice the worst measured on random data, to leave room for unlucky tiles."""

CACHED_BLOCK_BYTES = 512 * 1024
"""A block's transformed tiles and products that still leave a core's cache room for weights."""
STREAMED_BLOCK_ROWS = 32
"""Tiles in a block for the multiply to hide the fetch of weights from the shared cache; from main
memory, twice as many."""
_TRANSFORM_COST = 8


@dataclass(frozen=True)
class _Tiling:
    """The transforms of both axes."""

    rows: Transforms
    columns: Transforms

    @cached_property
    def points(self) -> int:
        return self.rows.points * self.columns.points

    @cached_property
    def error(self) -> float:
        return _ERROR_PER_AMPLIFICATION * self.rows.amplification * self.columns.amplification

    @cached_property
    def name(self) -> str:
        """`f4x3` is F(4, 3) on both axes; otherwise the rows' comes before the columns'."""
        names = (f"f{t.outputs}x{t.points - t.outputs + 1}" for t in (self.rows, self.columns))
        return "_".join(dict.fromkeys(names))

    @cached_property
    def defines(self) -> dict[str, int | str]:
        defines: dict[str, int | str] = {}
        for axis, t in (("H", self.rows), ("W", self.columns)):
            defines[f"POINTS_{axis}"] = t.points
            for name, matrix in (("INPUT", t.input), ("FILTER", t.filter), ("OUTPUT", t.output)):
                defines[f"{name}_{axis}"] = _float_literals(matrix)
        return defines

    def tiles(self, p: ConvProblem) -> int:
        """The tiles in the whole batch, as in cl_kernels/winograd/transforms.h."""
        count = p.batch
        for size, tile, dilation in (
            (p.out_height, self.rows.outputs, p.dilation_h),
            (p.out_width, self.columns.outputs, p.dilation_w),
        ):
            whole, rest = divmod(size, tile * dilation)
            count *= whole * dilation + min(rest, dilation)
        return count

    def pack(self, p: ConvProblem, width: int, depth: int, format: PanelFormat = FLOATS) -> Packing:
        """The filters' transforms in panels of `width`, as in cl_kernels/winograd/pack.cl."""
        filters = p.groups * round_up(p.group_out_channels, width) * depth

        def prepare() -> Iterator[Launch]:
            defines = PACKING_DEFINES | self.defines | format.defines
            program = Program("winograd/pack.cl", defines | {"NR": width, "PACK_DEPTH": depth})
            yield launch_each(program, "pack_weights", filters)

        panels = f"{format.name}_{width}x{depth}_of_{p.group_out_channels}"
        return {
            "packing": f"winograd_{self.name}_{panels}",
            "packed_bytes": self.points * filters * format.weight_bytes,
            "make_prepare": prepare,
        }


def _float_literals(matrix: NDArray[np.float64]) -> str:
    return ", ".join(f"{value:.9e}f" for value in matrix.flat)


@cache
def _axes() -> dict[tuple[int, int], Transforms]:
    """All at once, so that no later query waits for exact arithmetic."""
    return {(n, taps): transforms(n, taps) for n in POINT_COUNTS for taps in range(1, n)}


@cache
def _tilings(kernel_h: int, kernel_w: int) -> list[_Tiling]:
    return [
        _Tiling(_axes()[points, kernel_h], _axes()[points, kernel_w])
        for points in POINT_COUNTS
        if points > max(kernel_h, kernel_w)
    ]


def rejection(p: ConvProblem) -> str | None:
    """Why WINOGRAD cannot run a problem, if it cannot."""
    if p.data_type.is_quantized:
        return "its transforms are not exact, so it takes no quantized data"
    if (p.stride_h, p.stride_w) != (1, 1):
        return f"it needs stride 1, not {p.stride_h}x{p.stride_w}"
    if not 1 < max(p.kernel_h, p.kernel_w) < max(POINT_COUNTS):
        return f"it takes kernels from 1x2 to 7x7, not {p.kernel_h}x{p.kernel_w}"
    if all(t.error > tolerance(p) for t in _tilings(p.kernel_h, p.kernel_w)):
        return (
            f"a {p.kernel_h}x{p.kernel_w} kernel cannot hold the default accuracy in F32;"
            " it needs enable_fast_math=True"
        )
    return None


def plans(p: ConvProblem, facts: DeviceFacts, wishes: Wishes) -> Iterator[Plan]:
    """WINOGRAD's variants for a device, leaving out those too inexact for the problem."""
    for tiling in _tilings(p.kernel_h, p.kernel_w):
        if tiling.error > tolerance(p):
            continue
        tiles = tiling.tiles(p)
        if facts.kind == "numpy":
            algorithm = partial(algorithms.winograd, tiling.rows, tiling.columns)
            yield Plan(METHOD, f"winograd_{tiling.name}_numpy", algorithm=algorithm)
        elif facts.kind == "cpu":
            for tile in register_tiles(
                facts, ceil_div(tiles, facts.compute_units), p.group_out_channels, wishes
            ):
                yield _cpu_plan(p, facts, tiling, tiles, tile, wishes)
        else:
            on_tensor_cores = tensor_tiles(p, facts, SPLIT) if is_copyable(p, SPLIT) else []
            offered = portable_tiles(p, facts) + on_tensor_cores
            for group_tile in likeliest_tiles(offered, tiles, p, facts, wishes, tiling.points):
                yield _gpu_plan(p, facts, tiling, tiles, group_tile, wishes)


def _cpu_plan(
    p: ConvProblem,
    facts: DeviceFacts,
    tiling: _Tiling,
    tiles: int,
    tile: RegisterTile,
    wishes: Wishes,
) -> Plan:
    channels, vector_bytes = p.group_in_channels, tile.lanes * FLOAT_BYTES
    in_vectors = ceil_div(channels, tile.lanes)
    packing = tiling.pack(p, tile.width, channels)
    split = split_work(tiles, p, tile, facts.compute_units, _TRANSFORM_COST)
    items = split.grid[0] * split.grid[1] * split.grid[2]
    block_panels = even_piece(split.panels, 512 // tile.width)

    weights = tiling.points * split.panels * channels * tile.vectors * vector_bytes
    row_vectors = (in_vectors | 1) + block_panels * tile.vectors
    row_bytes = tiling.points * row_vectors * vector_bytes
    rows = CACHED_BLOCK_BYTES // row_bytes
    if weights > CACHED_BLOCK_BYTES:
        far = costs.shared_misses(packing["packed_bytes"])
        rows = max(rows, round(STREAMED_BLOCK_ROWS * (1 + far)))
    rows = min(rows, wishes.workspace_bytes // (items * row_bytes) - 1)
    block_tiles = even_piece(split.tiles, rows // tile.rows)
    slot = tiling.points * (block_tiles * tile.rows * row_vectors + 2)

    def run() -> Iterator[Launch]:
        defines = {"CPU": 1, "KC": even_piece(channels, CHUNK_DEPTH)}
        program = Program("winograd/cpu.cl", tiling.defines | tile.defines | defines)
        yield Launch(
            program, "convolve", split.grid, 1, ("blocks", slot, block_tiles, block_panels)
        )

    points = split.groups * split.tiles * tile.rows * tiling.points
    inputs, products = points * in_vectors, points * split.panels * tile.vectors
    planar = p.data_layout is DataLayout.NCHW
    block_bytes = slot * vector_bytes
    streamed = split.groups * weights * ceil_div(split.tiles, block_tiles)
    return Plan(
        METHOD,
        f"winograd_{tiling.name}_cpu_{tile}",
        **packing,
        make_run=run,
        scratch={"blocks": items * block_bytes},
        costs=(
            tile.step_costs("winograd_cpu", points // tile.rows * split.panels * channels)
            + costs.family(
                "winograd_cpu",
                input=inputs,
                output=products,
                tile=(inputs + products) / tiling.points,
                planar_input=inputs * planar,
                planar_output=products * planar,
                gathered=(inputs + products) * (planar and p.dilation_w > 1)
                + points * (planar and channels % tile.lanes > 0),
                spilled=(inputs + products) * costs.core_misses(block_bytes),
                weights=streamed * costs.core_misses(weights + block_bytes),
                far_weights=streamed * costs.shared_misses(packing["packed_bytes"]),
            )
            + costs.streaming("winograd_cpu", p, facts)
        ),
    )


def _gpu_plan(
    p: ConvProblem, facts: DeviceFacts, tiling: _Tiling, tiles: int, tile: GroupTile, wishes: Wishes
) -> Plan:
    depth, slices = round_up(p.group_in_channels, tile.depth), p.groups * tiling.points
    input_bytes = slices * depth * FLOAT_BYTES
    product_bytes = slices * round_up(p.group_out_channels, 4) * FLOAT_BYTES
    fitting = wishes.workspace_bytes // (input_bytes + product_bytes)
    capacity = even_piece(tiles, fitting, tile.rows if fitting >= tile.rows else 4)
    capacity = min(capacity, round_up(tiles, 4))

    def blocks(count: int) -> int:
        return tile.blocks(count, p.group_out_channels, slices)

    def run() -> Iterator[Launch]:
        defines = tiling.defines | {"CPU": 0, "VEC": 1, "PACK_DEPTH": depth}
        outer = Program("winograd/gpu_transforms.cl", defines)
        tensor = isinstance(tile, TensorTile)
        path = "nvidia/winograd_multiply.cl" if tensor else "winograd/gpu_multiply.cl"
        multiply = tile.program(path, p.group_in_channels)
        for first, count in rounds(tiles, capacity):
            span = (first, count, capacity)
            yield launch_each(outer, "transform_inputs", count * p.in_channels, "inputs", *span)
            yield tile.launch(multiply, blocks(count), facts, "inputs", "products", count, capacity)
            yield launch_each(outer, "transform_outputs", count * p.out_channels, "products", *span)

    work: Costs = ()
    for count, times in round_lengths(tiles, capacity):
        work += costs.scaled(tile.work(blocks(count), p.group_in_channels, facts), times)
    moved = tiles * (input_bytes + product_bytes) / facts.compute_units
    packing = tiling.pack(p, tile.columns, depth, tile.panel_format)
    return Plan(
        METHOD,
        f"winograd_{tiling.name}_{tile.name}",
        **packing,
        make_run=run,
        launches=3 * ceil_div(tiles, capacity),
        scratch={"inputs": capacity * input_bytes, "products": capacity * product_bytes},
        costs=(
            work
            + costs.family(
                "winograd_gpu",
                spilled=moved * costs.shared_misses(capacity * (input_bytes + product_bytes)),
                **{p.data_layout.lower(): moved},
            )
            + costs.streaming("winograd_gpu", p, facts, packing["packed_bytes"])
        ),
    )
