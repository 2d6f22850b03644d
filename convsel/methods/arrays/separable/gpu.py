"""The launches and counts of cl_kernels/arrays/separable_gpu.cl."""

import math

from convsel.methods.arrays.separable.kernels import StageKernels
from convsel.methods.arrays.separable.stage import PlannedPass, Stage
from convsel.methods.arrays.shape import launch_each, program_of, source_defines
from convsel.methods.common.costs import WARP, kernel_work
from convsel.plan.plan import Launch
from convsel.plan.sizes import ceil_div, round_up
from convsel.plan.variant import Costs
from convsel.problem.correlation import Sizes
from convsel.problem.enums import Border

# As in the kernel.
_GROUP, _TALL, _HALO, _SPREAD = 128, 8, 128, 4
_MOST_CHANNELS = _GROUP // _TALL


class GpuKernels(StageKernels):
    """A work-group takes a tile, or else a work-item takes a few outputs."""

    slab_bytes = 2**28
    products_per_launch = 2**36

    def can_fuse(self, y: PlannedPass, x: PlannedPass, size: Sizes) -> bool:
        """A wider halo would have much of the pass along y done twice."""
        inner = math.prod(size[x.geometry.axis + 1 :])
        fits = (x.geometry.taps - 1) * inner <= _HALO and self.is_along_x(x, inner)
        return fits and self._slides_down(y, size[y.geometry.axis])

    def is_along_x(self, single: PlannedPass, inner: int) -> bool:
        """`filter_lines` takes any pass as one along y."""
        return inner <= _MOST_CHANNELS and self._slides(single)

    def launch(self, stage: Stage) -> tuple[Launch, int]:
        """A stage's launch, which needs no scratch."""
        defines = source_defines(stage.src.dtype)
        program = program_of(
            "separable_gpu", self.facts, self.real, GROUP=_GROUP, TALL=_TALL, **defines
        )
        arguments = self.operands(stage) | {"stage": stage.packed(self.real)}
        if not self._has_tiles(stage):
            y = stage.y.geometry
            apart = round_up(ceil_div(y.outputs, _SPREAD), y.up)
            items = stage.images * apart * stage.pixels
            arguments |= {"apart": apart, "items": items}
            return launch_each(program, "filter_lines", self.facts, items, **arguments), 0
        rows, width = stage.y.geometry.outputs, stage.x.geometry.outputs * stage.channels
        strip = _strip(stage, width)
        tiles = ceil_div(rows, _TALL) * ceil_div(width, strip)
        folded_tiles = rows * ceil_div(width, _TALL * strip)
        folded = not stage.y.geometry.taps and folded_tiles < tiles
        groups = stage.images * (folded_tiles if folded else tiles)
        arguments |= {"strip": strip, "folded": int(folded)}
        return Launch(program, "filter_tiles", arguments, (groups,), _GROUP), 0

    def costs(self, stage: Stage) -> Costs:
        """The work of one compute unit."""
        outputs, tiled = stage.outputs / self.facts.compute_units, self._has_tiles(stage)
        taps = outputs * (stage.y.geometry.taps + stage.x.geometry.taps)
        return kernel_work(
            "separable_arrays_gpu",
            tap=0 if tiled else taps,
            tiled_tap=taps if tiled else 0,
            byte=outputs * (stage.src.dtype.itemsize + stage.dst.dtype.itemsize),
            launch=1,
        )

    def _has_tiles(self, stage: Stage) -> bool:
        return bool(stage.x.geometry.taps) or self._slides_down(stage.y, stage.rows)

    def _slides(self, planned: PlannedPass) -> bool:
        has_groups = self.facts.max_group_size >= _GROUP
        return has_groups and not (planned.is_ordered or planned.geometry.resamples)

    def _slides_down(self, y: PlannedPass, rows: int) -> bool:
        """Along y, tiles reflect a border only once."""
        border = y.geometry.border
        is_near = border is Border.ZEROS or y.geometry.taps <= rows
        return self._slides(y) and isinstance(border, Border) and is_near


def _strip(stage: Stage, width: int) -> int:
    """A tile's outputs in a row: one for each work-item, or fewer so that the halo fits too."""
    run, halo = _TALL * stage.channels, max(stage.x.geometry.taps - 1, 0) * stage.channels

    def warps(strip: int) -> int:
        return ceil_div(width, strip) * (ceil_div(strip + halo, WARP) + _GROUP // WARP)

    return min((max(room // run, 1) * run for room in (_GROUP, _GROUP - halo)), key=warps)
