"""GEMM: lower the windows to a matrix (im2col), and multiply it by the weights."""

from collections.abc import Iterator

from convsel.methods import costs
from convsel.methods.cpu_multiply import blocking, register_tiles
from convsel.methods.gpu_multiply import implicit_plans, is_pointwise, portable_tiles
from convsel.methods.group_tile import GroupTile, likeliest_tiles
from convsel.methods.panels import pack_panels
from convsel.methods.plan import (
    FLOAT_BYTES,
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
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, DataLayout, DataType
from convsel.problem.problem import ConvProblem
from convsel.reference import algorithms

METHOD = ConvolutionMethod.GEMM


def rejection(p: ConvProblem) -> str | None:
    """GEMM takes every problem."""
    return None


def plans(p: ConvProblem, facts: DeviceFacts, wishes: Wishes) -> Iterator[Plan]:
    """GEMM's variants for a device."""
    if facts.kind == "numpy":
        yield Plan(METHOD, "gemm_numpy", algorithm=algorithms.gemm)
    elif facts.kind == "cpu":
        yield from _cpu_plans(p, facts, wishes)
    elif is_pointwise(p):
        yield from implicit_plans(METHOD, p, facts, wishes)
    else:
        for tile in likeliest_tiles(portable_tiles(p, facts), p.out_pixels, p, facts, wishes):
            yield _lowered_plan(p, facts, tile, wishes)


def _cpu_plans(p: ConvProblem, facts: DeviceFacts, wishes: Wishes) -> Iterator[Plan]:
    in_place = is_pointwise(p) and (p.data_layout, p.data_type) == (DataLayout.NHWC, DataType.F32)
    for tile in register_tiles(facts, p.out_pixels, p.group_out_channels, wishes):
        blocks = blocking(p, facts, tile)
        if in_place:
            # Rows a multiple of 4 KiB apart share a set of the first-level cache, which has 8 ways.
            crowded = tile.rows > 8 and p.in_channels % 512 == 0
            reads = costs.family(
                "gemm_pointwise_cpu",
                read=p.filter_size,
                crowded=crowded * p.filter_size * p.group_out_channels / tile.width,
            )
            path = "gemm/cpu_pointwise.cl"
            yield blocks.plan(METHOD, "_pointwise", path, row_costs=reads)
        else:
            staging = _staging_costs(p, tile.lanes)
            yield blocks.plan(METHOD, "", "gemm/cpu_staged.cl", row_costs=staging)


def _staging_costs(p: ConvProblem, lanes: int) -> Costs:
    """The work of lowering one window in cl_kernels/gemm/cpu_staged.cl."""
    if p.data_layout is DataLayout.NHWC:
        run = p.group_in_channels * (p.kernel_w if p.groups == p.dilation_w == 1 else 1)
        runs = p.filter_size // run
        return costs.family("gemm_cpu", run=runs, run_vector=runs * ceil_div(run, lanes))
    width = p.out_width * (p.out_height if is_pointwise(p) else 1)
    lines = p.filter_size * ceil_div(width, lanes) / width
    if p.stride_w not in (1, 2, 4):
        return costs.family("gemm_cpu", gathered=p.filter_size)
    return costs.family(
        "gemm_cpu", line=lines, line_vector=lines * p.stride_w, tap=lines / p.group_in_channels
    )


def _lowered_plan(p: ConvProblem, facts: DeviceFacts, tile: GroupTile, wishes: Wishes) -> Plan:
    row_bytes = p.groups * round_up(p.filter_size, tile.depth) * FLOAT_BYTES
    fitting = wishes.workspace_bytes // row_bytes
    capacity = even_piece(p.out_pixels, fitting, tile.rows if fitting >= tile.rows else 4)
    capacity = min(capacity, round_up(p.out_pixels, 4))

    def blocks(count: int) -> int:
        return tile.blocks(count, p.group_out_channels, p.groups)

    def run() -> Iterator[Launch]:
        program = tile.program("gemm/gpu.cl", p.filter_size, POINTWISE=0)
        for first, count in rounds(p.out_pixels, capacity):
            arguments = ("lowered", first, count, capacity)
            quads = p.groups * count * ceil_div(p.filter_size, 4)
            yield launch_each(program, "im2col", quads, *arguments)
            yield tile.launch(program, blocks(count), facts, *arguments)

    work: Costs = ()
    for count, times in round_lengths(p.out_pixels, capacity):
        work += costs.scaled(tile.work(blocks(count), p.filter_size, facts), times)
    lowered = p.out_pixels * row_bytes / facts.compute_units
    return Plan(
        METHOD,
        f"gemm_{tile.name}",
        **pack_panels(p, tile.columns, depth_multiple=tile.depth),
        make_run=run,
        launches=2 * ceil_div(p.out_pixels, capacity),
        scratch={"lowered": capacity * row_bytes},
        costs=(
            work
            + costs.family(
                "gemm_gpu",
                lowered=lowered,
                spilled=lowered * costs.shared_misses(capacity * row_bytes),
            )
            + costs.streaming("gemm_gpu", p, facts)
        ),
    )
