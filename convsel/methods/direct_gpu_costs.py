"""What DIRECT's kernels cost a GPU beyond their arithmetic: scattered accesses, and occupancy."""

from convsel.methods import costs
from convsel.methods.costs import LINE_BYTES, SECTOR_BYTES, WARP
from convsel.methods.cpu_multiply import RegisterTile
from convsel.methods.plan import FLOAT_BYTES, Costs, ceil_div
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import DataLayout
from convsel.problem.problem import ConvProblem

_RESIDENT_ITEMS = 1024
_UNBRANCHED_PATCH = 48
"""cl_kernels/direct/depthwise.cl loads a patch of up to this many pixels all at once."""


def dense(p: ConvProblem, tile: RegisterTile, parts: int, own: int) -> Costs:
    """For `own` work-items. Neighbours take the `parts` sets of channels, and then next pixels."""
    planar, steps = p.data_layout is DataLayout.NCHW, own * p.filter_size
    apart, loads = tile.rows * p.data_type.dtype.itemsize, steps * tile.rows
    src_step, dst_step = (1, 1) if planar else (p.in_channels, p.out_channels)
    store_lines = 0.0
    if planar or p.group_out_channels % tile.lanes:
        stores = own * tile.rows * min(tile.width, p.group_out_channels)
        store_lines = stores * _lines_touched(apart * dst_step, 1 if planar else parts)
    groups_in_warp = min(WARP * p.groups / parts, p.groups)
    return costs.family(
        "direct_gpu",
        load_lines=loads * _lines_touched(apart * p.stride_w * src_step, parts),
        group_lines=loads * groups_in_warp * (planar and p.groups > 1),
        weight_lines=steps * tile.vectors * min(parts, WARP),
        store_lines=store_lines,
        wide=steps * (tile.vectors - 1),
    )


def depthwise(
    name: str, p: ConvProblem, lanes: int, tile: tuple[int, int], patch: int, own: int
) -> Costs:
    """For `own` work-items that each load `patch` pixels. Many at once take many registers."""
    rows, columns = tile
    apart = columns * p.groups * p.data_type.dtype.itemsize
    lines = own * _lines_touched(apart, ceil_div(p.groups, lanes))
    at_once = rows > 1 and patch <= _UNBRANCHED_PATCH
    return costs.family(
        name,
        load_lines=lines * patch,
        store_lines=lines * rows * columns,
        held=own * patch * min(patch, _UNBRANCHED_PATCH) * (rows > 1),
        crowded=own * patch * max(0, patch - _UNBRANCHED_PATCH // 2) * at_once,
        **{f"load_{rows}x{columns}": own * patch},
    )


def rows(p: ConvProblem, facts: DeviceFacts, threads: int, patch: int, own: int) -> Costs:
    """For `own` work-groups. Their work-items run along a row, which NHWC spreads out."""
    size = p.data_type.dtype.itemsize * (p.data_layout is DataLayout.NHWC)
    src_apart, dst_apart = size * p.in_channels, size * p.out_channels
    loads = own * p.group_in_channels * patch
    stores = p.out_pixels * p.out_channels / facts.compute_units
    waves = ceil_div(
        own, min(_RESIDENT_ITEMS // threads, facts.local_bytes // FLOAT_BYTES // patch)
    )
    # Each group goes over the whole image in turn, and finds the others' sectors gone from cache.
    missed = (p.groups > 1) * costs.shared_misses(p.tensor_bytes["dst"] / max(p.batch, 1))
    return costs.family(
        "direct_rows_gpu",
        load_lines=loads * min(src_apart, LINE_BYTES),
        store_lines=stores * min(dst_apart, LINE_BYTES),
        store_sectors=stores * min(dst_apart, SECTOR_BYTES),
        missed_sectors=stores * min(dst_apart, SECTOR_BYTES) * missed,
        wave=waves * p.group_in_channels * ceil_div(patch, threads),
    )


def _lines_touched(apart: int, together: int) -> float:
    """The cache lines in one access of a warp, if `together` neighbouring work-items share a
    pixel and the next ones are `apart` bytes on.
    """
    return min(1.0, apart / LINE_BYTES) * WARP / min(together, WARP)
