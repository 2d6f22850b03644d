"""The launches and counts of cl_kernels/arrays/fft_gpu.cl."""

import math
from collections.abc import Iterator

from convsel.methods.arrays.fft_schedule import Schedule
from convsel.methods.arrays.shape import launch_each, program_of
from convsel.methods.arrays.tiling import Tiling
from convsel.methods.common.costs import kernel_work
from convsel.methods.fft.planes import radices
from convsel.plan.plan import Argument, Launch, View
from convsel.plan.sizes import Rounds
from convsel.plan.variant import Costs

_ROUND_BYTES = 2**27
"""Of the blocks that are transformed at once."""


class GpuSchedule(Schedule):
    """Each stage of each transform is a launch."""

    @property
    def slots(self) -> int:
        """How many work-items note the magnitudes of one block."""
        return math.isqrt(self.size)

    def costs(self) -> Costs:
        """The work of a run."""
        held = 2 * self.size * self.real.itemsize
        moved = (2 * self.blocks + self.shape.kernels) * held * (len(self.radices) + 1)
        return kernel_work(
            "fft_arrays_gpu", byte=moved / self.facts.compute_units, launch=3 * len(self.radices)
        )

    def launches(self, guarded: bool) -> tuple[list[Launch], dict[str, int]]:
        """The launches, and the bytes of each scratch buffer. `guarded` ones note magnitudes."""
        blocks, spectra, jobs = View("blocks"), View("spectra"), View("jobs")
        kernels, item = self.shape.kernels, 2 * self.real.itemsize
        spectrum = math.prod(self.lengths)
        tables: dict[str, Argument] = {"jobs": jobs, "roots": View("roots")}
        tables["first_twist"] = self.first_roots[-1]

        def load(source: str, to: View, size: int, first: int, count: int) -> Launch:
            ends = {"src": View(source), "blocks": to, "overflowed": View("overflowed")}
            return self._each(
                "load_blocks",
                count * size,
                {**ends, "packing": int(to is spectra), **tables, "first": first, "count": count},
            )

        launches = [load("kernels", spectra, spectrum, 0, kernels)]
        launches += self._stages(spectra, self.kernel_tiling, kernels, inverse=False)
        room = min(_ROUND_BYTES, self.facts.max_buffer_bytes)
        rounds = Rounds.within(room, self.blocks, item * self.size)
        for first, count in rounds.spans():
            span, items = {"first": first, "count": count}, count * self.size
            ends = {"blocks": blocks, "dst": View("dst"), "overflowed": View("overflowed")}
            launches += [
                load("src", blocks, self.size, first, count),
                *[self._measure(first, count, outputs=False)] * guarded,
                *self._stages(blocks, self.tiling, count, inverse=False),
                self._each(
                    "multiply", items, {"blocks": blocks, "spectra": spectra, "jobs": jobs, **span}
                ),
                *self._stages(blocks, self.tiling, count, inverse=True),
                *[self._measure(first, count, outputs=True)] * guarded,
                self._each("store_blocks", items, {**ends, **tables, **span}),
            ]
        scratch = {"blocks": rounds.capacity * self.size, "spectra": kernels * spectrum}
        return launches, {name: count * item for name, count in scratch.items()}

    def _each(self, kernel: str, items: int, arguments: dict[str, Argument]) -> Launch:
        program = program_of("fft_gpu", self.facts, self.real)
        return launch_each(program, kernel, self.facts, items, **arguments)

    def _measure(self, first: int, count: int, outputs: bool) -> Launch:
        views = {"blocks": View("blocks"), "magnitudes": View("magnitudes")}
        sizes = {"size": self.size, "slots": self.slots, "first": first, "count": count}
        return self._each(
            "measure", count * self.slots, {**views, **sizes, "outputs": int(outputs)}
        )

    def _stages(self, values: View, tiling: Tiling, count: int, inverse: bool) -> Iterator[Launch]:
        extent, first_roots = tiling.complex_extent, self.first_roots
        stages = [
            {"radix": radix, "length": math.prod(radices(length)[i:]), "size": length}
            | {"step": math.prod(extent[axis + 1 :]), "first_root": first_roots[axis]}
            for axis, length in enumerate(self.lengths)
            for i, radix in enumerate(radices(length))
        ]
        for stage in reversed(stages) if inverse else stages:
            items = count * math.prod(extent) // stage["radix"]
            views = {"blocks": values, "roots": View("roots")}
            yield self._each(
                "transform",
                items,
                {**views, "butterflies": items, **stage, "inverse": int(inverse)},
            )
