"""INDIRECT on tensor cores for NCHW or ragged channels, through a rearranged copy of the input."""

from collections.abc import Iterator
from functools import partial

from convsel.methods import costs
from convsel.methods.group_tile import GroupTile
from convsel.methods.panels import pack_panels
from convsel.methods.plan import (
    Costs,
    Launch,
    Plan,
    Wishes,
    ceil_div,
    even_piece,
    launch_each,
    round_lengths,
    round_up,
    rounds,
)
from convsel.methods.tensor_cores import (
    PIECE_BYTES,
    input_format,
    is_copyable,
    padding_table,
    tensor_tiles,
)
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, DataLayout
from convsel.problem.problem import ConvProblem

_FEWEST_FILTERS = 8
"""With fewer, most of even the narrowest tile is idle, and the copy cannot pay for itself."""


def staged_plans(p: ConvProblem, facts: DeviceFacts, wishes: Wishes) -> Iterator[Plan]:
    """The plans of cl_kernels/nvidia/staged.cl, if at least one image fits the workspace."""
    format = input_format(p)
    length = PIECE_BYTES // format.input_bytes
    channels = round_up(p.group_in_channels, length)
    pieces = p.groups * channels // length * p.height * p.width
    fitting = wishes.workspace_bytes // (pieces * PIECE_BYTES)
    if is_copyable(p, format) or not fitting or p.group_out_channels < _FEWEST_FILTERS:
        return
    images, depth = even_piece(p.batch, fitting), channels * p.kernel_h * p.kernel_w
    held, planar = images * pieces * PIECE_BYTES, p.data_layout is DataLayout.NCHW
    staged = p.batch * pieces * PIECE_BYTES / facts.compute_units
    outputs = p.out_pixels * p.out_channels / facts.compute_units

    def blocks(tile: GroupTile, count: int) -> int:
        return tile.blocks(count * p.out_height * p.out_width, p.group_out_channels, p.groups)

    def run(tile: GroupTile) -> Iterator[Launch]:
        program = tile.program("nvidia/staged.cl", depth, PACK_CHANNELS=channels)
        for first, count in rounds(p.batch, images):
            arguments = ("padding", "staged", first, count)
            yield launch_each(program, "stage_input", count * pieces, *arguments)
            yield tile.launch(program, blocks(tile, count), facts, *arguments)

    for tile in tensor_tiles(p, facts, format):
        work: Costs = ()
        for count, times in round_lengths(p.batch, images):
            own = blocks(tile, count)
            loads = costs.per_unit(own, facts) * tile.rows * depth * format.input_bytes
            one = tile.work(own, depth, facts) + costs.family("staged_nvidia", load=loads)
            work += costs.scaled(one, times)
        packing = pack_panels(
            p,
            tile.columns,
            depth_multiple=tile.depth,
            format=tile.panel_format,
            channel_multiple=length,
        )
        yield Plan(
            ConvolutionMethod.INDIRECT,
            f"indirect_staged_{tile.name}",
            **packing,
            make_run=partial(run, tile),
            launches=2 * ceil_div(p.batch, images),
            scratch={"staged": held},
            constants=padding_table(p),
            costs=(
                work
                + costs.family(
                    "staged_nvidia",
                    staged=staged,
                    spilled=staged * costs.shared_misses(held),
                    scattered=outputs * planar,
                    ragged_store=outputs * (not planar and bool(p.group_out_channels % length)),
                )
                + costs.streaming("staged_nvidia", p, facts, packing["packed_bytes"])
            ),
        )
