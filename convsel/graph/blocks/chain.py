"""`Chain`: the stages of a block, and what follows from them alone."""

import math
from dataclasses import dataclass
from typing import Any

from convsel.graph.blocks.parameters import WeightedStages
from convsel.graph.blocks.stages import Stage, activation_cycles
from convsel.graph.blocks.tiling import Extent, Layers, Schedule, best_schedule
from convsel.graph.prologue import Prologue
from convsel.methods.multiply.dot_panels import fast_bfloat_dot
from convsel.plan.symbolic import derive, nominal
from convsel.problem.axis import Axis
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts, Dot


@dataclass(frozen=True)
class Chain:
    """Stages that follow each other, by their places in the kernel."""

    load: Stage | None = None
    expand: Stage | None = None
    window: Stage | None = None
    project: Stage | None = None
    sums_channels: bool = False

    @classmethod
    def of(cls, stages: list[Stage], sums_channels: bool = False) -> "Chain | None":
        """Give each stage its place, if they are in an order that the kernel can run."""
        rest = list(stages)
        load = rest.pop(0) if rest[0].kind in ("prologue", "means") else None
        project = rest.pop() if rest and rest[-1].kind == "pointwise" else None
        window = rest.pop() if rest and rest[-1].is_window else None
        expand = rest.pop() if rest and rest[-1].kind in ("pointwise", "stem") else None
        is_padded_after_load = load and expand and expand.axes
        if rest or is_padded_after_load or any(each.residual for each in stages[:-1]):
            return None
        return cls(load, expand, window, project, sums_channels)

    @property
    def stages(self) -> list[Stage]:
        """Those that are present, in order."""
        return [each for each in (self.load, self.expand, self.window, self.project) if each]

    @property
    def weighted(self) -> WeightedStages:
        """The stages that may have weights."""
        return self.expand, self.window, self.project

    @property
    def prologue(self) -> Prologue:
        """What is applied to the input."""
        return self.load.prologue if self.load else Prologue()

    @property
    def term_pitches(self) -> list[int]:
        """For each term of the prologue, the bytes from one image's to the next one's."""
        terms = self.prologue.terms
        return [t.shape[1] * t.dtype.itemsize if t and t.shape[0] != 1 else 0 for t in terms]

    @property
    def data_type(self) -> DataType:
        """The type of the images that it reads and writes."""
        return self.stages[-1].data_type

    def dot(self, facts: DeviceFacts) -> Dot | None:
        """The instruction for its sums over channels, if one beats multiplying floats."""
        return fast_bfloat_dot(facts) if self.data_type is DataType.BF16 else None

    @property
    def stem(self) -> Stage | None:
        """The expansion, if it is a stem."""
        return self.expand if self.expand and self.expand.axes else None

    @property
    def takes_means(self) -> bool:
        """Whether the input is the channel sums of an earlier block."""
        return self.stages[0].kind == "means"

    def layers(self, facts: DeviceFacts) -> Layers:
        """What the tiling depends on."""
        first, last = self.stages[0], self.stages[-1]
        after_expand, after_window, after_project = (
            activation_cycles(each.activation) if each else 0 for each in self.weighted
        )
        return Layers(
            facts.vector_width,
            first.src.shape[1],
            (self.project.src if self.project else last.output).shape[1],
            last.output.shape[1],
            expands=bool(self.expand),
            projects=bool(self.project),
            window=_kernel_of(self.window),
            stem=_kernel_of(self.expand),
            activation_cycles=(after_expand, after_window, after_project),
            group_channels=self.window.group_channels if self.window else 1,
            element_bytes=self.data_type.size,
            is_paired=bool(self.dot(facts)),
        )

    @property
    def extent(self) -> Extent:
        """The output's sizes. Pixels that need nothing of their place count as one long row."""
        batch, _, *sizes = self.stages[-1].output.shape
        if self.window or self.stem:
            return Extent(batch, *(1, *sizes)[-2:])
        if self.sums_channels or self.takes_means or any(self.term_pitches):
            return Extent(batch, 1, math.prod(sizes))
        return Extent(1, 1, batch * math.prod(sizes))

    def cycles(self, facts: DeviceFacts) -> float:
        """The estimate for the nominal sizes."""
        return best_schedule(self.layers(facts), nominal(self.extent), facts.compute_units).cycles

    def schedule(self, facts: DeviceFacts) -> Any:
        """The `Schedule` for the actual sizes, which is traced if they are."""
        return derive(best_schedule, self.layers(facts), self.extent, facts.compute_units)

    def tiles_of_image(self, facts: DeviceFacts) -> int:
        """The number of tiles in one image."""
        tiles: int = derive(_tiles_of_image, self.schedule(facts))
        return tiles


def _kernel_of(stage: Stage | None) -> tuple[Axis, Axis] | None:
    """A stage's axes without their sizes and padding, which may be symbolic."""
    if not (stage and stage.axes):
        return None
    down, across = (each._replace(size=1, pad_before=0, pad_after=0) for each in stage.axes)
    return down, across


def _tiles_of_image(schedule: Schedule) -> int:
    return schedule.tiling.row_tiles * schedule.tiling.column_tiles
