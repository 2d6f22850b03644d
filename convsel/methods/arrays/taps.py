"""The buffers `weights` and `taps` of cl_kernels/arrays/taps.h."""

import math
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property

import numpy as np

from convsel.methods.arrays.shape import ArrayShape, Numerics, Triple
from convsel.plan.sizes import ceil_div, even_piece, round_up
from convsel.plan.steps import Array
from convsel.problem.correlation import SumOrder
from convsel.problem.device_facts import DeviceFacts

# As in the kernels.
RUN, WIDE = 4, 2
_LONGEST_COLUMN, _PROBE_GROUP = 5, 4
_FUSED, _IN_ORDER, _PAIRED = range(3)

_GROUP_TAPS = 80
"""The most products that a tile adds in a row. Fewer would cost time, and more accuracy."""
_MOST_TILED_TAPS = 50 * _GROUP_TAPS
"""The groups' sums are added plainly, so a larger kernel takes compensated sums instead."""
_SHORTEST_FLAT_ROW = 48
"""In vectors. Flat tiles would leave much of a shorter row's last tile empty."""
_FEWEST_ROWS = 8
"""No tile is taller."""
_TAPS_PER_PROBE = 8
"""More probes would save few direct sums, and add to the time of the outputs that fail."""


class Tiles(IntEnum):
    """The ways of sharing loads in cl_kernels/arrays/tiles.h, as the kernels number them."""

    TALL = 3
    FLAT = 4

    def column_step(self, s: ArrayShape, lanes: int) -> int:
        """How many weights lie from one tap of a column to the next."""
        if self is Tiles.TALL:
            return s.kernel[2]
        return WIDE * lanes if s.channels == 1 else s.kernel[2]

    def columns(self, s: ArrayShape, lanes: int) -> int:
        """About how many columns a kernel is cut into."""
        in_plane, step = s.kernel[1] * s.kernel[2], self.column_step(s, lanes)
        return s.kernel[0] * min(step, in_plane) * ceil_div(in_plane, step * _LONGEST_COLUMN)


def tile_height(facts: DeviceFacts) -> int:
    """The kernels' TALL. With it a tile's sums and a column's weights fill the registers."""
    return 8 if facts.vector_registers >= 32 else 5


def tiles_of(s: ArrayShape, lanes: int) -> Tiles | None:
    """The tiles that suit a shape if every tap takes part. A GPU, with one lane, has none."""
    if lanes == 1 or s.stride > 1 or math.prod(s.kernel) > _MOST_TILED_TAPS:
        return None
    if s.kernel[1] > 1:
        return Tiles.TALL if s.outputs[1] >= _FEWEST_ROWS else None
    return Tiles.FLAT if s.outputs[2] * s.channels >= _SHORTEST_FLAT_ROW * lanes else None


class TapLists:
    """Lists the taps of kernels of one shape, for patches of one extent."""

    def __init__(
        self, s: ArrayShape, job: bytes, extent: Triple, lanes: int, numerics: Numerics
    ) -> None:
        self._shape, self._lanes, self._tiles = s, lanes, tiles_of(s, lanes)
        self._order, self._skips_zeros = numerics.order, numerics.skips_zeros
        self._job = np.frombuffer(job, np.int32)
        (_, height, pitch), (z, y, x) = extent, np.indices(s.kernel, np.int32, sparse=True)
        self._distances = np.ravel((z * height + y) * pitch + x * s.channels)

    def for_sums(self, weights: Array) -> list[Array]:
        """The buffers of `correlate`."""
        weights = weights.ravel()
        if self._order is SumOrder.CORRELATE_1D:
            return self._as_correlate1d(weights)
        weights, distances = self._used(weights)
        if self._order is SumOrder.CORRELATE:
            return [weights, self._table(distances, _IN_ORDER)]
        return [weights, self._all_taps if distances is self._distances else self._table(distances)]

    def for_repair(self, weights: Array) -> list[Array]:
        """The buffers of `repair`, whose second lists are the largest weights' magnitudes."""
        weights, distances = self._used(weights.ravel())
        magnitudes, count = np.abs(weights), len(weights)
        probes = round_up(max(count // _TAPS_PER_PROBE, 2 * _PROBE_GROUP), _PROBE_GROUP)
        probes = min(probes, count - count % _PROBE_GROUP)
        largest = magnitudes.argsort()[::-1][:probes]
        tiled = distances is self._distances
        table = self._table(distances, second=distances[largest], probes=probes, tiled=tiled)
        return [np.concatenate([weights, magnitudes[largest]]), table]

    def _used(self, weights: Array) -> tuple[Array, Array]:
        if not self._skips_zeros or np.count_nonzero(weights) == len(weights):
            return weights, self._distances
        (taps,) = weights.nonzero()
        # A buffer cannot be empty, so one weight stays behind the last tap.
        return weights[taps] if len(taps) else weights[:1], self._distances[taps]

    def _table(
        self,
        distances: Array,
        order: int = _FUSED,
        second: Array | Sequence[int] = (),
        probes: int = 0,
        tiled: bool = False,
    ) -> Array:
        """The buffer `taps`. If `tiled`, every tap takes part, so tiles may serve."""
        if tiled and self._tiles:
            step, (count, groups) = self._tiles.column_step(self._shape, self._lanes), self._groups
            header = len(distances), self._tiles.value, step, count, probes
        else:
            header, groups = (len(distances), order, 0, 0, probes), distances[:0]
        parts = self._job, header, distances, second, groups
        return np.concatenate(parts, dtype=np.int32, casting="unsafe")

    @cached_property
    def _all_taps(self) -> Array:
        return self._table(self._distances, tiled=True)

    @cached_property
    def _groups(self) -> tuple[int, Array]:
        """The number of the tiles' groups of columns, and their list."""
        assert self._tiles
        s = self._shape
        step, in_plane = self._tiles.column_step(s, self._lanes), s.kernel[1] * s.kernel[2]
        first_taps: dict[int, list[int]] = defaultdict(list)
        for plane in range(0, len(self._distances), in_plane):
            for top in range(min(step, in_plane)):
                taps = range(plane + top, plane + in_plane, step)
                length = even_piece(len(taps), _LONGEST_COLUMN)
                for start in range(0, len(taps), length):
                    first_taps[min(length, len(taps) - start)].append(taps[start])
        groups = []
        for length, columns in first_taps.items():
            columns.sort()
            size = even_piece(len(columns), _GROUP_TAPS // length)
            parts = (columns[start : start + size] for start in range(0, len(columns), size))
            groups += [[length, len(part), *part] for part in parts]
        return len(groups), np.concatenate(groups)

    def _as_correlate1d(self, weights: Array) -> list[Array]:
        """SciPy starts with the last tap. In a symmetric kernel it adds mirrored inputs first."""
        count, distances = len(weights), self._distances
        middle, sign = count // 2, symmetry_of(weights)
        taps = np.roll(np.arange(middle + 1 if sign else count), 1)
        if not sign:
            return [weights[taps], self._table(distances[taps], _IN_ORDER)]
        signs = np.where(taps == middle, 0, sign)
        table = self._table(distances[taps], _PAIRED, distances[count - 1 - taps])
        return [np.concatenate([weights[taps], signs]), table]


def symmetry_of(weights: Array) -> int:
    """1 or -1 if SciPy would take the weights as even or odd, and otherwise 0."""
    middle = len(weights) // 2
    after, before = weights[middle + 1 :], weights[:middle][::-1]
    for sign in (1, -1) if len(weights) % 2 else ():
        if np.all(np.abs(after - sign * before) <= np.finfo(np.float64).eps):
            return sign
    return 0
