"""The portable GPU multiply's tile sizes, and the plan that multiplies windows in place."""

from functools import partial

import numpy as np

from convsel.config.device_facts import DeviceFacts
from convsel.config.enums import ConvolutionMethod
from convsel.config.problem import ConvProblem
from convsel.methods import costs
from convsel.methods.group_tile import GroupTile
from convsel.methods.panels import pack_panels
from convsel.methods.plan import FLOAT_BYTES, Plan, ceil_div, launch_each, round_up
from convsel.methods.tensor_cores import TensorTile, input_format, tensor_tiles
from convsel.reference.quantization import offsets_of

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


def implicit_plans(method: ConvolutionMethod, p: ConvProblem, facts: DeviceFacts) -> list[Plan]:
    """Single launches that multiply windows straight from the input: INDIRECT, or GEMM's 1x1."""
    tiles = portable_tiles(p, facts) + tensor_tiles(p, facts, input_format(p))
    return [
        _implicit_plan(method, p, facts, tile, parts)
        for tile in tiles
        for parts in _DEPTH_PARTS
        if parts == 1 or _gains_from_parts(p, facts, tile, parts)
    ]


def _gains_from_parts(p: ConvProblem, facts: DeviceFacts, tile: GroupTile, parts: int) -> bool:
    blocks = tile.blocks(p.out_pixels, p.group_out_channels, p.groups * parts)
    return blocks <= 8 * facts.compute_units and p.filter_size >= 2 * parts * tile.depth


def _implicit_plan(
    method: ConvolutionMethod, p: ConvProblem, facts: DeviceFacts, tile: GroupTile, parts: int
) -> Plan:
    pointwise, tensor = method is ConvolutionMethod.GEMM, isinstance(tile, TensorTile)
    path = "nvidia/implicit.cl" if tensor else "indirect/gpu.cl"
    program = tile.program(path, p.filter_size, parts, POINTWISE=int(pointwise))
    blocks = tile.blocks(p.out_pixels, p.group_out_channels, p.groups * parts)
    multiple, depth = tile.depth * parts, ceil_div(p.filter_size, parts)
    packing = pack_panels(p, tile.columns, depth_multiple=multiple, format=tile.panel_format)
    padding = partial(np.full, 16, offsets_of(p.src_quantization)[0], p.data_type.dtype)
    launches, scratch = [tile.launch(program, blocks, "padding", "partial")], {}
    if parts > 1:
        sums = p.groups * round_up(p.out_pixels, 4) * round_up(p.group_out_channels, 8)
        launches.append(launch_each(program, "add_parts", sums // 4, "padding", "partial"))
        scratch["partial"] = parts * sums * FLOAT_BYTES
    loads = costs.per_unit(blocks, facts) * tile.rows * depth * tile.panel_format.input_bytes
    name = "windows_nvidia" if tensor else "windows_gpu"
    return Plan(
        method,
        f"{'gemm_pointwise' if pointwise else 'indirect'}_{tile.name}{f'k{parts}' * (parts > 1)}",
        **packing,
        run=tuple(launches),
        scratch=scratch,
        constants={"padding": padding} if tensor else {},
        costs=costs.total(
            tile.work(blocks, depth, facts),
            costs.family("parts_gpu", added=sum(scratch.values()) / facts.compute_units),
            costs.family(
                name,
                checked=loads * (not pointwise),
                ragged=loads * bool(p.group_in_channels % 4),
                **{p.data_layout.lower(): loads * p.stride_w},
            ),
            costs.streaming(name, p, facts, packing["packed_bytes"]),
        ),
    )
