"""DIRECT: slide the filters over the input, with no workspace.

The dense kernel takes every problem. The depthwise and rows kernels take over where there are too
few output channels per group to fill a vector.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from convsel.methods import costs
from convsel.methods import direct_gpu_costs as on_gpu
from convsel.methods.cpu_multiply import RegisterTile, register_tiles
from convsel.methods.panels import pack_panels
from convsel.methods.plan import FLOAT_BYTES, Launch, Plan, Program, Wishes, ceil_div, launch_each
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, DataLayout, DataType
from convsel.problem.problem import ConvProblem
from convsel.reference import algorithms

METHOD = ConvolutionMethod.DIRECT

_MAX_UNROLLED = 64
"""The longest stretch of a kernel that is unrolled; beyond it, compiling takes too long."""
_MAX_PRIVATE_PATCH = 256 * 1024
_FEW_CHANNELS = 8
# Large tiles load each pixel fewer times; on a GPU, small ones keep more loads under way.
_DEPTHWISE_TILES = {
    "cpu": ((1, 7), (2, 4), (2, 7), (4, 4), (3, 7)),
    "gpu": ((2, 1), (2, 2), (1, 4), (1, 8), (2, 4)),
}


def rejection(p: ConvProblem) -> str | None:
    """DIRECT takes every problem."""
    return None


def plans(p: ConvProblem, facts: DeviceFacts, wishes: Wishes) -> Iterator[Plan]:
    """DIRECT's variants for a device."""
    if facts.kind == "numpy":
        yield Plan(METHOD, "direct_numpy", algorithm=algorithms.direct)
        return
    depthwise = []
    if p.groups == p.in_channels == p.out_channels > 1 and p.data_layout is DataLayout.NHWC:
        depthwise = list(_depthwise_plans(p, facts))
    yield from depthwise
    if min(p.group_in_channels, p.group_out_channels) <= _FEW_CHANNELS:
        yield from _rows_plans(p, facts)
    if depthwise and facts.kind == "cpu":  # the dense kernel would use one lane of each vector
        return
    if facts.kind == "cpu":
        tiles = register_tiles(facts, p.out_width, p.group_out_channels, wishes, max_rows=12)
    else:
        tiles = [RegisterTile(4, v, 4) for v in (1, 2) if v == 1 or p.group_out_channels > 4]
    for tile in tiles:
        yield _dense_plan(p, facts, tile)


def _over_tiles(
    path: str, defines: Mapping[str, int | str], tiles: int, facts: DeviceFacts
) -> Iterator[Launch]:
    if facts.kind == "cpu":
        yield Launch(Program(path, defines), "convolve", (min(tiles, facts.compute_units),))
    else:
        yield launch_each(Program(path, defines), "convolve", tiles)


def _over_blocks(defines: Mapping[str, int | str], groups: int, threads: int) -> Iterator[Launch]:
    yield Launch(Program("direct/rows.cl", defines), "convolve", (groups,), threads)


def _edge_share(p: ConvProblem, tile_width: int) -> float:
    """The share of a row's tiles that reach into the padding or past the row's end."""
    reach = tile_width * p.stride_w
    clear = (p.width + p.pad_left - p.span_w + p.stride_w) // reach - ceil_div(p.pad_left, reach)
    return 1 - max(0, clear) / ceil_div(p.out_width, tile_width)


def _dense_plan(p: ConvProblem, facts: DeviceFacts, tile: RegisterTile) -> Plan:
    defines = {"CPU": int(facts.kind == "cpu"), "RUN": 1 << (tile.rows - 1).bit_length()}
    parts = p.groups * ceil_div(p.group_out_channels, tile.width)
    tiles = p.batch * p.out_height * ceil_div(p.out_width, tile.rows) * parts
    own, name = costs.per_unit(tiles, facts), f"direct_{facts.kind}"
    packing = pack_panels(p, tile.width)
    loads = own * p.filter_size * tile.rows
    planar = p.data_layout is DataLayout.NCHW
    weights = p.filter_size * tile.width * FLOAT_BYTES
    return Plan(
        METHOD,
        f"{name}_{tile}",
        **packing,
        make_run=partial(_over_tiles, "direct/dense.cl", tile.defines | defines, tiles, facts),
        costs=(
            tile.step_costs(name, own * p.filter_size)
            + costs.family(
                name,
                checked=loads * _edge_share(p, tile.rows),
                converted=loads * (p.data_type is not DataType.F32),
                planar=loads * planar,
                tap=own * p.kernel_h * p.kernel_w,
                store=own * tile.rows * tile.vectors,
                transpose=own * tile.rows * tile.vectors * planar,
                ragged_store=own * tile.rows * bool(p.group_out_channels % tile.lanes),
                weights=own * weights * costs.core_misses(packing["packed_bytes"]),
                latency=p.filter_size,
            )
            + (on_gpu.dense(p, tile, parts, own) if facts.kind == "gpu" else ())
            + costs.streaming(name, p, facts)
        ),
    )


def _depthwise_plans(p: ConvProblem, facts: DeviceFacts) -> Iterator[Plan]:
    cpu = facts.kind == "cpu"
    # A GPU cannot load a vector that is not aligned, and then single channels coalesce far better.
    lanes = facts.vector_width if cpu else 1 if p.groups % 4 else 4
    for rows, columns in _DEPTHWISE_TILES[facts.kind]:
        patch_h = (rows - 1) * p.stride_h + p.span_h if rows > 1 else p.kernel_h
        patch_w = (columns - 1) * p.stride_w + p.span_w
        too_long = patch_w > _MAX_UNROLLED or (rows > 1 and patch_h * patch_w > 3 * _MAX_UNROLLED)
        if too_long or (cpu and rows * columns > facts.vector_registers * 2 // 3):
            continue
        defines = {"CPU": int(cpu), "VEC": lanes, "TILE_H": rows, "TILE_W": columns}
        tiles = p.batch * ceil_div(p.out_height, rows) * ceil_div(p.out_width, columns)
        tiles *= ceil_div(p.groups, lanes)
        own = costs.per_unit(tiles, facts)
        name = f"direct_depthwise_{'scalar_' * (lanes == 1)}{facts.kind}"
        taps = p.kernel_h * p.kernel_w
        # A CPU skips the padding, which is much of a large kernel on a small image.
        inside = min(1, p.height / p.span_h) * min(1, p.width / patch_w) if cpu else 1
        patch = patch_h * patch_w
        yield Plan(
            METHOD,
            f"{name}_{rows}x{columns}",
            **pack_panels(p, lanes, across_groups=True),
            make_run=partial(_over_tiles, "direct/depthwise.cl", defines, tiles, facts),
            costs=(
                costs.family(
                    name,
                    fma=own * rows * columns * taps * inside,
                    load=own * patch * inside,
                    checked=own * patch * _edge_share(p, columns),
                    ragged=own * patch * bool(p.groups % lanes),
                    **{f"fma_{rows}x{columns}": own * rows * columns * taps * inside},
                    filter=own * taps,
                    store=own * rows * columns,
                    tile=own,
                    latency=rows * columns * taps,
                )
                + (() if cpu else on_gpu.depthwise(name, p, lanes, (rows, columns), patch, own))
                + costs.streaming(name, p, facts)
            ),
        )


@dataclass(frozen=True)
class _RowsShape:
    """A work-group of cl_kernels/direct/rows.cl, and what each of its work-items holds."""

    group_h: int
    group_w: int
    tile_h: int
    tile_w: int
    filters: int
    lanes: int

    @property
    def height(self) -> int:
        return self.group_h * self.tile_h

    @property
    def width(self) -> int:
        return self.group_w * self.tile_w * self.lanes


def _rows_shapes(p: ConvProblem, facts: DeviceFacts) -> list[_RowsShape]:
    filters = p.group_out_channels if p.group_out_channels <= 4 else 4 if facts.kind == "cpu" else 8
    if facts.kind == "cpu":
        sums = facts.vector_registers * 3 // 4 // filters
        tiles = [(1, min(sums, 8)), (min(sums, 14), 1), (min(sums, 8), 1), (min(sums // 2, 7), 2)]
        return [
            _RowsShape(1, 1, *tile, filters, facts.vector_width) for tile in dict.fromkeys(tiles)
        ]
    tall = 8 if filters <= 4 else 4
    groups = [(1, 128, 1, 4), (4, 32, tall, 1), (2, 64, tall, 1), (4, 16, 4, 1), (4, 8, 2, 1)]
    return [_RowsShape(*group, filters, 1) for group in groups]


def _rows_plans(p: ConvProblem, facts: DeviceFacts) -> Iterator[Plan]:
    cpu = facts.kind == "cpu"
    for shape in _rows_shapes(p, facts):
        patch_h = (shape.height - 1) * p.stride_h + p.span_h
        row_vectors = ceil_div(shape.width + (p.span_w - 1) // p.stride_w, shape.lanes) * p.stride_w
        patch_bytes = patch_h * row_vectors * shape.lanes * FLOAT_BYTES
        threads = shape.group_h * shape.group_w
        if p.kernel_h > _MAX_UNROLLED or threads > facts.max_group_size:
            continue
        if patch_bytes > (_MAX_PRIVATE_PATCH if cpu else facts.local_bytes):
            continue
        defines = {
            "CPU": int(cpu),
            "VEC": shape.lanes,
            "GROUP_H": shape.group_h,
            "GROUP_W": shape.group_w,
            "TILE_H": shape.tile_h,
            "TILE_W": shape.tile_w,
            "NR": shape.filters,
        }
        blocks = p.batch * ceil_div(p.out_height, shape.height) * ceil_div(p.out_width, shape.width)
        blocks *= p.groups * ceil_div(p.group_out_channels, shape.filters)
        own, name = costs.per_unit(blocks, facts), f"direct_rows_{facts.kind}"
        grid = min(blocks, facts.compute_units) if cpu else blocks
        columns = own * threads * p.group_in_channels * p.kernel_w
        tile = shape.tile_h * shape.tile_w * shape.filters
        rows_read = min(shape.tile_h * p.kernel_h, (shape.tile_h - 1) * p.stride_h + p.span_h)
        staged = own * p.group_in_channels * patch_h * row_vectors
        step = p.stride_w * (p.in_channels if p.data_layout is DataLayout.NHWC else 1)
        scattered = p.data_layout is DataLayout.NHWC and p.out_channels > 1
        yield Plan(
            METHOD,
            f"{name}_{shape.height}x{shape.width}x{shape.filters}",
            **pack_panels(p, shape.filters, by_column=True),
            make_run=partial(_over_blocks, defines, grid, threads),
            costs=(
                costs.family(
                    name,
                    fma=columns * p.kernel_h * tile,
                    load=columns * rows_read * shape.tile_w,
                    filter=columns * p.kernel_h * shape.filters,
                    stage=staged,
                    gather=staged * (step not in (1, 2, 4)) * (1 if cpu else min(step, 8)),
                    store=own * threads * tile,
                    scatter=own * threads * tile * scattered,
                    block=own * p.group_in_channels,
                    latency=p.filter_size * tile,
                )
                + (() if cpu else on_gpu.rows(p, facts, threads, patch_h * row_vectors, own))
                + costs.streaming(name, p, facts)
            ),
        )
