"""The portable GPU multiply's tile sizes, and the plan that multiplies windows in place."""

from collections.abc import Iterator

from convsel.methods import costs
from convsel.methods.group_tile import GroupTile, likeliest_tiles
from convsel.methods.panels import pack_panels
from convsel.methods.plan import FLOAT_BYTES, Launch, Plan, Wishes, ceil_div, launch_each, round_up
from convsel.methods.tensor_cores import (
    TensorTile,
    input_format,
    is_copyable,
    padding_table,
    tensor_tiles,
)
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, DataLayout
from convsel.problem.problem import ConvProblem

# Large tiles reuse more of what they load; small ones fill the device on small problems.
_TILES = (
    GroupTile(128, 128, 16, 8, 8),
    GroupTile(128, 64, 16, 8, 8),
    GroupTile(64, 64, 16, 8, 4),
    GroupTile(128, 32, 8, 8, 4),
    GroupTile(32, 32, 16, 4, 4),
    GroupTile(128, 16, 8, 4, 4),
)
_DEPTH_PARTS = (1, 4, 16)


def portable_tiles(p: ConvProblem, facts: DeviceFacts) -> list[GroupTile]:
    """The tiles of the portable multiply that suit a problem and a device."""
    return [tile for tile in _TILES if tile.suits(facts, p.group_out_channels)]


def is_pointwise(p: ConvProblem) -> bool:
    """Whether the input already is the matrix that im2col would make of it."""
    pads = p.pad_top + p.pad_bottom + p.pad_left + p.pad_right
    return (p.kernel_h, p.kernel_w, p.stride_h, p.stride_w, pads) == (1, 1, 1, 1, 0)


def implicit_plans(
    method: ConvolutionMethod, p: ConvProblem, facts: DeviceFacts, wishes: Wishes
) -> list[Plan]:
    """Single launches that multiply windows straight from the input: INDIRECT, or GEMM's 1x1."""
    tiles, format = portable_tiles(p, facts), input_format(p)
    if is_copyable(p, format):
        tiles += tensor_tiles(p, facts, format)
    # For a plain 1x1, INDIRECT's kernels are GEMM's with needless checks, so a few are enough.
    splits = (
        _DEPTH_PARTS[:1]
        if method is not ConvolutionMethod.GEMM and is_pointwise(p)
        else _DEPTH_PARTS
    )
    return [
        _implicit_plan(method, p, facts, tile, parts)
        for parts in splits
        for tile in likeliest_tiles(
            [tile for tile in tiles if parts == 1 or _gains_from_parts(p, facts, tile, parts)],
            p.out_pixels,
            p,
            facts,
            wishes,
            parts,
        )
    ]


def _gains_from_parts(p: ConvProblem, facts: DeviceFacts, tile: GroupTile, parts: int) -> bool:
    blocks = tile.blocks(p.out_pixels, p.group_out_channels, p.groups * parts)
    return blocks <= 8 * facts.compute_units and p.filter_size >= 2 * parts * tile.depth


def _implicit_plan(
    method: ConvolutionMethod, p: ConvProblem, facts: DeviceFacts, tile: GroupTile, parts: int
) -> Plan:
    pointwise, tensor = method is ConvolutionMethod.GEMM, isinstance(tile, TensorTile)
    blocks = tile.blocks(p.out_pixels, p.group_out_channels, p.groups * parts)
    format, depth = tile.panel_format, ceil_div(p.filter_size, parts)
    packing = pack_panels(p, tile.columns, depth_multiple=tile.depth * parts, format=format)
    sums = p.groups * round_up(p.out_pixels, 4) * round_up(p.group_out_channels, 8)
    scratch = {"partial": parts * sums * FLOAT_BYTES} if parts > 1 else {}

    def run() -> Iterator[Launch]:
        path = "nvidia/implicit.cl" if tensor else "indirect/gpu.cl"
        program = tile.program(path, p.filter_size, parts, POINTWISE=int(pointwise))
        yield tile.launch(program, blocks, facts, "padding", "partial")
        if parts > 1:
            yield launch_each(program, "add_parts", sums // 4, "padding", "partial")

    loads = costs.per_unit(blocks, facts) * tile.rows * depth * format.input_bytes
    stored = p.out_pixels * p.out_channels / facts.compute_units
    name = "windows_nvidia" if tensor else "windows_gpu"
    if p.data_layout is DataLayout.NHWC:
        ragged = p.group_out_channels % (4 if format.input_bytes == 4 else 8) > 0
        access = costs.family(name, nhwc=loads * p.stride_w, ragged_store=stored * ragged)
    else:
        runs = stored * tile.item_rows / 4
        ragged = p.out_height * p.out_width % 4 > 0
        access = costs.family(
            name, nchw=loads * p.stride_w, planar_store=runs, ragged_planar_store=runs * ragged
        )
    return Plan(
        method,
        f"{'gemm_pointwise' if pointwise else 'indirect'}_{tile.name}{f'k{parts}' * (parts > 1)}",
        **packing,
        make_run=run,
        launches=1 + (parts > 1),
        scratch=scratch,
        constants=padding_table(p) if tensor else {},
        costs=tile.work(blocks, depth, facts)
        + costs.family("parts_gpu", added=scratch.get("partial", 0) / facts.compute_units)
        + costs.family(
            name,
            checked=0 if pointwise else loads,
            ragged=loads if p.group_in_channels % 4 else 0,
            refetched=loads * costs.shared_misses(p.tensor_bytes["src"]),
        )
        + access
        + costs.streaming(name, p, facts, packing["packed_bytes"]),
    )
