"""The launches and counts of cl_kernels/arrays/fft_cpu.cl."""

import math
import struct
from functools import lru_cache
from itertools import pairwise

import numpy as np

from convsel.methods.arrays.fft_schedule import Schedule
from convsel.methods.arrays.shape import Numerics, program_of
from convsel.methods.arrays.tiling import Tiling, transforms_x
from convsel.methods.common.costs import core_misses, kernel_work, per_compute_unit, shared_misses
from convsel.methods.fft.planes import frequencies, radices
from convsel.plan.plan import Argument, Launch, View
from convsel.plan.sizes import CPU_LINE_BYTES, Rounds, ceil_div
from convsel.plan.steps import Array
from convsel.plan.variant import Costs

_ACROSS_PLANES, _ALONG_ROWS, _STORE_ROWS = (2, 4), 3, 6
"""The kernel's numbers for its passes."""
_ROUND_BYTES = 2**24
"""Of the blocks that the cores share between two launches. They should stay in the shared cache."""
_MOST_HELD_BYTES = 2**29
"""Of the blocks that the cores work in, if each has its own."""
_FIRST_CACHE_BYTES = 2**15
_SHARING_COST, _LAUNCH_VECTORS = 1.35, 4000
"""A shared block takes this much more work, and its launches as long as so many vectors do."""


def _first_cache_misses(size: int) -> float:
    """The share of a working set of `size` bytes that does not stay in the first-level cache."""
    return min(max(size / _FIRST_CACHE_BYTES - 0.25, 0.0), 1.0)


@lru_cache(32)
def _stage_twiddles(length: int) -> Array:
    """The twiddles of each stage of a transform, in the order in which its butterflies use them."""
    turns = [np.zeros(0)]
    for radix in radices(length):
        turns.append(np.outer(np.arange(length // radix), np.arange(radix)).ravel() / length)
        length //= radix
    twiddles: Array = np.exp(-2j * np.pi * np.concatenate(turns))
    return twiddles.view(np.float64)


class CpuSchedule(Schedule):
    """Each core takes whole blocks, unless they are so few that the cores should share each."""

    @property
    def slots(self) -> int:
        """How many work-items note the magnitudes of one block."""
        return self.facts.compute_units if self._is_shared(self.blocks) else 1

    def costs(self) -> Costs:
        """The work of a run. A kernel's transform counts as half of a block's."""
        s, units, held = self.shape, self.facts.compute_units, 2 * self.size * self.real.itemsize
        passes = 4 if self.lengths[0] > 1 else 3
        kernel_share = 0.5 * math.prod(self.kernel_tiling.extent) / (2 * self.size)
        blocks, shared_blocks, launches = 0.0, 0.0, 0
        for count, share, pass_launches in (
            (self.blocks, 1, 2 * passes - 1),
            (s.kernels, kernel_share, passes),
        ):
            if self._is_shared(count):
                shared_blocks += share * count / units
                launches += pass_launches
            else:
                blocks += share * per_compute_unit(count, self.facts)
                launches += 1
        blocks += shared_blocks
        vectors, lines = blocks * self.size / self.lanes, blocks * held / CPU_LINE_BYTES
        vector_bytes = 2 * self.lanes * self.real.itemsize
        gathered = 2 * blocks * self.size * (s.stride > 1)
        return kernel_work(
            "fft_arrays_cpu",
            arithmetic=vectors * math.log2(math.prod(self.lengths)),
            odd_stage=vectors * sum([radix % 2 for radix in self.radices]),
            long_line=vectors * sum([_first_cache_misses(n * vector_bytes) for n in self.lengths]),
            short_line=vectors * sum([1 / length for length in self.lengths if length > 1]),
            beyond_first=lines * _first_cache_misses(held),
            fold=vectors * self.tiling.folded,
            transpose=vectors * transforms_x(s),
            line=lines,
            shared_line=lines * shared_blocks / blocks,
            beyond_core=lines * passes * core_misses(2 * held),
            beyond_cache=lines * passes * shared_misses((units + 1) * held),
            far_plane=lines
            * (self.lengths[0] > 1)
            * _first_cache_misses(8 * self.lengths[0] * vector_bytes),
            row=blocks * self.tiling.extent[0] * self.tiling.extent[1],
            gather=gathered,
            gathered_line=gathered * min(s.stride * self.real.itemsize / CPU_LINE_BYTES, 1),
            launch=launches,
        )

    def launches(self, guarded: bool) -> tuple[list[Launch], dict[str, int]]:
        """The launches, and the bytes of each scratch buffer. `guarded` ones note magnitudes."""
        program, units = program_of("fft_cpu", self.facts, self.real), self.facts.compute_units
        (depth, height, width), item = self.tiling.complex_extent, 2 * self.real.itemsize
        block_bytes = depth * (width // self.lanes * (height + 1) | 1) * self.lanes * item
        launches, slots = [], 1
        for packing, total in (1, self.shape.kernels), (0, self.blocks):
            common: dict[str, Argument] = {"src": View("kernels" if packing else "src")}
            names = "dst", "overflowed", "blocks", "lines", "spectra", "roots", "jobs"
            common |= {name: View(name) for name in names}
            for name in ("magnitudes", "bound"):
                common[name] = View(name) if guarded and not packing else None
            last, shared = _ALONG_ROWS if packing else _STORE_ROWS, self._is_shared(total)
            passes, rounds = [(0, last)], Rounds(total, total)
            if shared:
                passes = [(n, n) for n in range(last + 1) if depth > 1 or n not in _ACROSS_PLANES]
                rounds = Rounds.within(_ROUND_BYTES, total, block_bytes)
            cores = units if shared else min(units, total)
            slots = max(slots, rounds.capacity if shared else cores)
            for first, count in rounds.spans():
                for first_pass, last_pass in passes:
                    span = {"packing": packing, "first_pass": first_pass, "last_pass": last_pass}
                    arguments = common | span | {"first": first, "count": count * shared}
                    launches.append(Launch(program, "run_passes", arguments, (cores,), shares=True))
        return launches, {
            "blocks": slots * block_bytes,
            "lines": units * width * self.lanes * item,
            "spectra": self.shape.kernels * math.prod(self.kernel_tiling.complex_extent) * item,
        }

    def _is_shared(self, blocks: int) -> bool:
        units = self.facts.compute_units
        saved = (per_compute_unit(blocks, self.facts) - _SHARING_COST * blocks / units) * self.size
        too_large = units * 2 * self.size * self.real.itemsize > _MOST_HELD_BYTES
        return too_large or saved > _LAUNCH_VECTORS * self.lanes

    def _packed_jobs(self, numerics: Numerics) -> tuple[bytes, bytes]:
        """Each `Job` with its `Transform`. A guard needs the largest of all a block's outputs."""
        kernels, arrays = super()._packed_jobs(numerics)
        outputs = self.tiling.extent if numerics.guarded else self.step
        return (
            kernels + self._transform(self.kernel_tiling, self.shape.kernel[2], outputs),
            arrays + self._transform(self.tiling, self.tiling.extent[2], outputs),
        )

    def _transform(self, tiling: Tiling, columns_in: int, outputs: tuple[int, ...]) -> bytes:
        """The kernel's `Transform`, for a source with values in a block's first `columns_in`."""
        axes, ranges = [], pairwise(self.first_roots)
        for size, length, roots in zip(tiling.complex_extent, self.lengths, ranges, strict=True):
            axes += [size, sum(r << 4 * i for i, r in enumerate(radices(length))), *roots]
        columns = [tiling.extent[2]] * 2 if tiling.folded else [columns_in, outputs[2]]
        strips = [ceil_div(count, self.lanes) for count in columns]
        return struct.pack("=16i", *axes, tiling.folded, *strips, outputs[0])

    def _axis_roots(self, length: int) -> Array:
        return _stage_twiddles(length)

    def _root_tables(self) -> list[Array]:
        tables = super()._root_tables()
        if self.tiling.folded:
            _, height, width = self.lengths
            # The quarter is the part of the twist that depends on the column.
            angles = -2 * np.pi / self.size * (frequencies(height) - 0.25)
            coarse = np.exp(1j * np.outer(np.arange(0, width, self.lanes), angles))
            fine = np.outer(angles, np.arange(self.lanes))
            tables += [coarse.view(float).ravel(), np.hstack([np.cos(fine), np.sin(fine)]).ravel()]
        return tables
