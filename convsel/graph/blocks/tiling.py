"""The tiles of a block, and the cost model that chooses them and decides what is fused.

Costs are the cycles of the busiest core. They are compared only with each other.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from convsel.plan.sizes import FLOAT_BYTES, ceil_div, even_piece, round_up
from convsel.problem.axis import UNIT_AXIS, Axis

MEMORY_BYTES = 200 * 1024
"""The working memory of a core. With the weights that stream past, it should fit the L2 cache.

It is on the stack, which may be that of a caller's thread, and more measured no faster.
"""
_MOST_PIXELS = 2048
"""As in cl_kernels/block/tiles.h."""
_SPARE_PIXELS = 3
"""How far a span of cl_kernels/block/window.h may run past the end of a row."""
_CHUNK_CHANNELS = 128
"""A deeper chunk touches the totals less often, and a shallower one leaves room for more pixels."""
_BAND_ROWS = 14
"""An image is cut into columns until a tile can be this high, so that its halo stays small."""

_CALL_CYCLES, _WINDOW_CYCLES = 100, 2
"""Beside the products: for each stage of a slab, and for each vector that a window gives."""
_TENSOR_BYTES_PER_CYCLE = 8
"""Tensors come from another core's cache or the shared one, and no arithmetic hides that."""
_WEIGHT_BYTES_PER_CYCLE = 24
_FMAS_PER_CYCLE = 2


class Layers(NamedTuple):
    """What a block's tiling depends on, other than the sizes of its images."""

    lanes: int
    in_channels: int
    wide_channels: int
    out_channels: int
    expands: bool = False
    projects: bool = False
    window: tuple[Axis, Axis] | None = None
    """Only the kernel, the stride and the dilation count."""
    stem: tuple[Axis, Axis] | None = None
    """The same for an expansion that has a larger kernel than 1x1."""
    activation_cycles: tuple[int, int, int] = (0, 0, 0)
    """For each vector that the expansion, the window and the projection give."""
    group_channels: int = 1
    """The channels that each output of the window reads."""
    element_bytes: int = FLOAT_BYTES
    """The size of an element of the images in memory."""
    is_paired: bool = False
    """Whether the convolutions that are not depthwise take two channels in each step."""

    def steps(self, channels: int) -> int:
        """The steps of a sum over some channels."""
        return ceil_div(channels, 1 + self.is_paired)

    def slabs(self, channels: int) -> int:
        """The slabs of two vectors that hold some channels."""
        return ceil_div(channels, 2 * self.lanes)

    @property
    def chunk_slabs(self) -> int:
        """The wide slabs that are kept at once."""
        most = self.slabs(_CHUNK_CHANNELS) if self.projects else 1
        return even_piece(self.slabs(self.wide_channels), most)

    @property
    def staged_slabs(self) -> int:
        """How many slabs of the patch's size hold the input of the expansion."""
        if not self.stem:
            return self.slabs(self.in_channels) * self.expands
        down, across = self.stem
        # The halo is the largest share of a patch that is one row or one column.
        each = max(down.span * across.stride, down.stride * across.span)
        return self.slabs(self.in_channels * each)

    @property
    def stem_halo_slabs(self) -> int:
        """The slabs of one pixel that a stem's input may need beyond those."""
        pixels = self.stem[0].span * self.stem[1].span if self.stem else 0
        return self.slabs(self.in_channels * pixels)

    @property
    def axes(self) -> tuple[Axis, Axis]:
        """The window's axes, which are those of a single pixel if there is no window."""
        return self.window or (UNIT_AXIS, UNIT_AXIS)


class Extent(NamedTuple):
    """The sizes of a block's output."""

    batch: int
    height: int
    width: int


class Tiling(NamedTuple):
    """As in cl_kernels/block/arguments.h."""

    row_tiles: int
    column_tiles: int
    parts: int
    input_pitch: int
    output_pitch: int
    patch: int
    wide: int
    totals: int


class Schedule(NamedTuple):
    """A tiling, its number of items of work, and its estimated cycles."""

    cycles: float
    items: int
    tiling: Tiling


def fits(layers: Layers) -> bool:
    """Whether the kernel can run a block on any image.

    A group must be one channel, one vector or one slab, and the working memory must hold a tile of
    a useful size.
    """
    is_aligned = layers.group_channels in (1, layers.lanes, 2 * layers.lanes)
    return is_aligned and _longest_side(layers, 1, 1, 1) >= _SPARE_PIXELS


@lru_cache(1024)
def best_schedule(layers: Layers, extent: Extent, cores: int) -> Schedule:
    """The cheapest of a few tilings. It is called for each new size, and so must be quick."""
    return min(_schedule(layers, extent, each, cores) for each in _tilings(layers, extent, cores))


def _tilings(layers: Layers, extent: Extent, cores: int) -> Iterator[Tiling]:
    """Yield the largest tiles that fit, and smaller ones that give all cores equal shares."""
    slabs, (batch, height, width) = layers.slabs(layers.out_channels), extent
    for parts in _part_counts(layers, cores):
        own_slabs = ceil_div(slabs, parts)
        columns = _longest_side(layers, own_slabs, 1, min(height, _BAND_ROWS))
        columns = columns or min(_longest_side(layers, own_slabs, 1, 1), _BAND_ROWS)
        column_tiles = ceil_div(width, columns) if columns else width + 1
        while column_tiles <= width:
            rows = _longest_side(layers, own_slabs, 0, ceil_div(width, column_tiles))
            row_tiles, others = ceil_div(height, rows), batch * parts
            yield _tiling(layers, extent, row_tiles, column_tiles, parts)
            items = round_up(others * row_tiles * column_tiles, cores)
            if height == 1:
                yield _tiling(layers, extent, 1, min(items // others, width), parts)
                break
            more_rows = min(items // (others * column_tiles), height)
            yield _tiling(layers, extent, more_rows, column_tiles, parts)
            if others * row_tiles * column_tiles * 4 > cores:
                break
            column_tiles *= 2


def _part_counts(layers: Layers, cores: int) -> list[int]:
    """Parts of the channels repeat all the work before a projection, and are free without one."""
    slabs = layers.slabs(layers.out_channels)
    if not layers.projects:
        return [slabs]
    most = max(cores, layers.out_channels // _CHUNK_CHANNELS)
    counts = [1 << power for power in range(most.bit_length()) if 1 << power < slabs]
    return counts + [slabs] * (slabs <= most or not _longest_side(layers, slabs, 1, 1))


def _capacity(layers: Layers) -> int:
    return MEMORY_BYTES // (layers.lanes * FLOAT_BYTES)


def _patch_side(axis: Axis, outputs: int) -> int:
    return (outputs - 1) * axis.stride + axis.span


def _slabs_held(layers: Layers, own_slabs: int) -> tuple[int, int]:
    """How many slabs are of the size of the patch, and how many of the size of the tile."""
    of_patch = layers.staged_slabs + bool(layers.window)
    return of_patch, layers.chunk_slabs + own_slabs * layers.projects


def _longest_side(layers: Layers, own_slabs: int, axis: int, other_side: int) -> int:
    """The most outputs along one axis that a tile can have, given those along the other."""
    along, across = layers.axes[axis], _patch_side(layers.axes[1 - axis], other_side)
    of_patch, of_tile = _slabs_held(layers, own_slabs)
    spare = of_patch + of_tile * (_SPARE_PIXELS + 1) + _SPARE_PIXELS * layers.axes[1].stride
    spare += layers.stem_halo_slabs
    halo = (along.span - along.stride) * across
    by_memory = (_capacity(layers) // 2 - spare - of_patch * halo) // (
        of_patch * along.stride * across + of_tile * other_side
    )
    return max(0, min(by_memory, (_MOST_PIXELS - halo) // (along.stride * across)))


def _tiling(
    layers: Layers, extent: Extent, row_tiles: int, column_tiles: int, parts: int
) -> Tiling:
    """Lay out the working memory. An odd pitch spreads the slabs over the sets of a cache."""
    rows, columns = ceil_div(extent.height, row_tiles), ceil_div(extent.width, column_tiles)
    patch_pixels = _patch_side(layers.axes[0], rows) * _patch_side(layers.axes[1], columns)
    input_pitch, output_pitch = patch_pixels | 1, (rows * columns + _SPARE_PIXELS) | 1
    patch = 2 * (input_pitch * layers.staged_slabs + layers.stem_halo_slabs)
    wide = patch + 2 * (patch_pixels + _SPARE_PIXELS * layers.axes[1].stride) * bool(layers.window)
    totals = wide + 2 * output_pitch * layers.chunk_slabs
    return Tiling(row_tiles, column_tiles, parts, input_pitch, output_pitch, patch, wide, totals)


def _schedule(layers: Layers, extent: Extent, tiling: Tiling, cores: int) -> Schedule:
    """Count the cycles of one item, and the items of the busiest core."""
    lanes, (down, across) = layers.lanes, layers.axes
    rows = ceil_div(extent.height, tiling.row_tiles)
    columns = ceil_div(extent.width, tiling.column_tiles)
    pixels = rows * columns
    inputs = _inputs(down, rows, tiling.row_tiles) * _inputs(across, columns, tiling.column_tiles)
    items = extent.batch * tiling.row_tiles * tiling.column_tiles * tiling.parts
    own_items = ceil_div(items, cores)
    own_slabs = ceil_div(layers.slabs(layers.out_channels), tiling.parts)
    own = min(own_slabs * 2 * lanes, round_up(layers.out_channels, lanes))
    wide = round_up(layers.wide_channels, lanes) if layers.projects else own

    after_expand, after_window, after_project = layers.activation_cycles
    moved, weights = pixels * own + inputs * wide * (not layers.expands), 0
    cycles: float = _CALL_CYCLES * layers.slabs(wide) * (1 + layers.expands + bool(layers.window))
    if layers.expands:
        staged = inputs * layers.in_channels * math.prod(a.stride for a in layers.stem or ())
        moved += staged * ceil_div(own_items, tiling.parts) / own_items
        depth = layers.steps(layers.in_channels) * math.prod(a.kernel for a in layers.stem or ())
        cycles += inputs * wide / lanes * (depth / _FMAS_PER_CYCLE + after_expand)
        weights += depth * wide
    if layers.window:
        depth = down.kernel * across.kernel * layers.steps(layers.group_channels)
        cycles += pixels * wide / lanes * (depth / _FMAS_PER_CYCLE + _WINDOW_CYCLES + after_window)
    if layers.projects:
        depth = layers.steps(layers.wide_channels)
        cycles += pixels * own / lanes * (depth / _FMAS_PER_CYCLE + after_project)
        weights += depth * own
    cycles += layers.element_bytes * moved / _TENSOR_BYTES_PER_CYCLE
    cycles += FLOAT_BYTES * weights / _WEIGHT_BYTES_PER_CYCLE
    return Schedule(own_items * cycles, items, tiling)


def _inputs(axis: Axis, outputs: int, tiles: int) -> float:
    """The mean number of inputs under a tile along one axis. The outermost halo is padding."""
    return _patch_side(axis, outputs) - max(axis.span - axis.stride, 0) / tiles
