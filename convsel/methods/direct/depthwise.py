"""DIRECT's kernel for NHWC with one filter for each channel."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from convsel.methods.common import costs
from convsel.methods.common.planner import has_whole_vectors_of_groups
from convsel.methods.direct.tiles import PatchVariant, edge_share, lines_touched
from convsel.methods.multiply.panels import Panels
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import EVERY_FEATURE, Costs, Demand, Distribution, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

_PATH = "direct/depthwise.cl"
# Large tiles load each pixel fewer times; on a GPU, small ones keep more loads under way.
_TILES = {
    "cpu": ((1, 7), (2, 4), (2, 7), (4, 4), (3, 7)),
    "gpu": ((2, 1), (2, 2), (1, 4), (1, 8), (2, 4)),
}
_UNBRANCHED_PATCH = 48
"""Runs cl_kernels/direct/depthwise.cl loads a patch of up to this many pixels all at once."""


@dataclass(frozen=True)
class DirectDepthwise(PatchVariant):
    """Runs cl_kernels/direct/depthwise.cl."""

    features = EVERY_FEATURE
    takes_any_size = True

    @property
    def name(self) -> str:
        """The variant's name, such as direct_depthwise_cpu_1x7."""
        return f"{self._kernel}_{self.rows}x{self.columns}"

    def panels(self, p: ConvProblem) -> Panels:
        """Panels of one vector of channels each."""
        return Panels.of(p, self.lanes, across_groups=True)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the loads and the multiply-adds of every tile."""
        rows, columns, name, (patch_h, patch_w) = (
            self.rows,
            self.columns,
            self._kernel,
            self.patch(p),
        )
        unit_tiles, patch = costs.per_compute_unit(self._tiles(p), facts), patch_h * patch_w
        patches = unit_tiles * p.kernel_d
        # A CPU skips the padding, which is much of a large kernel on a small image.
        inside = min(1, p.height / p.span_h) * min(1, p.width / patch_w) if self.cpu else 1
        products = unit_tiles * rows * columns * p.taps * inside
        work = (
            costs.kernel_work(
                name,
                fma=products,
                load=patches * patch * inside,
                checked=patches * patch * edge_share(p, columns),
                ragged=patches * patch * bool(p.groups % self.lanes),
                **{f"fma_{rows}x{columns}": products},
                filter=unit_tiles * p.taps,
                store=unit_tiles * rows * columns,
                tile=unit_tiles,
                latency=rows * columns * p.taps,
            )
            + (() if self.cpu else self._gpu_access_counts(p, patch, patches))
            + costs.memory_traffic(name, p, facts)
        )
        return Demand(work, self.panels(p).size)

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """A bound on a GPU work-item's loop iterations. It loads one patch."""
        height, width = self.patch(p)
        return math.inf if self.cpu else p.kernel_d * height * (width + 2)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the packing of the weights, and one launch."""
        planner = self.panels(p).planner(p, facts)
        if self.cpu and has_whole_vectors_of_groups(p, self.lanes):
            program = planner.program_for_any_groups(_PATH, self.defines, self.lanes)
            program = planner.with_any_activation(program)
        else:
            program = planner.program(_PATH, self.defines)
        planner.run.append(planner.launch_tiles(program, "convolve", self._tiles(p)))
        return planner.plan()

    def distribution(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> Distribution | None:
        """On a GPU, each tile has a work-item."""
        if self.cpu:
            return super().distribution(p, facts, budget, outputs)
        return Distribution((), {}, items=self._tiles(p, outputs))

    @property
    def _kernel(self) -> str:
        return f"direct_depthwise_{'scalar_' * (self.lanes == 1)}{self.kind}"

    def _tiles(self, p: ConvProblem, outputs: tuple[int, ...] | None = None) -> int:
        return self.tile_count(p, outputs) * ceil_div(p.groups, self.lanes)

    def _gpu_access_counts(self, p: ConvProblem, patch: int, unit_tiles: int) -> Costs:
        """Count a GPU's cache lines, and the register pressure of many loads at once."""
        rows, columns = self.rows, self.columns
        apart = columns * p.groups * p.data_type.size
        lines = unit_tiles * lines_touched(apart, ceil_div(p.groups, self.lanes))
        at_once = rows > 1 and patch <= _UNBRANCHED_PATCH
        return costs.kernel_work(
            self._kernel,
            load_lines=lines * patch,
            store_lines=lines * rows * columns,
            held=unit_tiles * patch * min(patch, _UNBRANCHED_PATCH) * (rows > 1),
            crowded=unit_tiles * patch * max(0, patch - _UNBRANCHED_PATCH // 2) * at_once,
            requantized=unit_tiles * rows * columns * p.data_type.is_quantized,
            start=1,
            **{f"load_{rows}x{columns}": unit_tiles * patch, f"latency_{rows}x{columns}": patch},
        )


def depthwise_variants(p: ConvProblem, facts: DeviceFacts) -> Iterator[Variant]:
    """For an NHWC depthwise problem, the variants whose patch is small enough to unroll."""
    if not (p.groups == p.in_channels == p.out_channels > 1 and p.channels_last):
        return
    cpu = facts.kind == "cpu"
    # A GPU cannot load a vector that is not aligned, and then single channels coalesce far better.
    lanes = facts.vector_width if cpu else 1 if p.groups % 4 else 4
    for rows, columns in _TILES[facts.kind]:
        if (variant := DirectDepthwise(cpu, rows, columns, lanes)).suits(p, facts):
            yield variant
