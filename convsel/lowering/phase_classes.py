"""The phases of a stride, gathered into classes that are each one convolution of stride 1."""

import math
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from convsel.plan.sizes import round_up
from convsel.plan.steps import Array
from convsel.problem.axis import Axis
from convsel.problem.problem import ConvProblem
from convsel.problem.stand_ins import Phases


def phases_of(axis: Axis) -> list[Phases]:
    """An axis's phases: first those with one more tap, then the rest. Either set may be missing."""
    period = axis.stride // math.gcd(axis.stride, axis.dilation)
    taps, longer = divmod(axis.kernel, period)
    both = Phases(0, longer, taps + 1, period), Phases(longer, period - longer, taps, period)
    return [each for each in both if each.number and each.taps]


class PhaseClass(NamedTuple):
    """Phases with equal kernel sizes, as the channels of one F32 or F64 problem without padding.

    No kernel is padded with zeros, because that would spread a NaN beyond its own windows.
    """

    phases: tuple[Phases, ...]
    problem: ConvProblem

    def gathered_image(self, p: ConvProblem, image: Array) -> Array:
        """Gather this class's input from a padded image of shape (*axes, ..., channel)."""
        class_axes = self.problem.axes
        room = [(0, a.stride * b.size) for a, b in zip(p.axes, class_axes, strict=True)]
        padded = np.pad(image, room + [(0, 0)] * (image.ndim - len(room)))
        return self._stacked(
            padded,
            [(a.dilation, a.stride, b.size) for a, b in zip(p.axes, class_axes, strict=True)],
        )

    def gathered_filters(self, filters: Array) -> Array:
        """Gather this class's filters from filters of shape (filter, *axes, channel)."""
        steps = [(1, each.period, each.taps) for each in self.phases]
        return np.moveaxis(self._stacked(np.moveaxis(filters, 0, -2), steps), -2, 0)

    def _stacked(self, values: Array, steps: list[tuple[int, int, int]]) -> Array:
        """Stack the phases as channels.

        For each axis, `steps` has the distance between phases, the step within one, and its length.
        """
        slices = [
            [slice(n * apart, n * apart + step * length, step) for n in range(first, first + count)]
            for (first, count, _, _), (apart, step, length) in zip(self.phases, steps, strict=True)
        ]
        stacked = np.stack([values[each] for each in product(*slices)], axis=-1)
        return stacked.reshape(*stacked.shape[:-2], -1)


@lru_cache(8)
def phase_classes(p: ConvProblem, lanes: int) -> list[PhaseClass]:
    """The classes, the largest kernel first. Their output rows are padded to vectors of `lanes`.

    Raises `ValueError` if one would exceed the limits of a problem.
    """
    outputs = [*p.out_sizes[:-1], round_up(p.out_sizes[-1], lanes)]
    classes = []
    for phases in product(*map(phases_of, p.axes)):
        axes = []
        for axis, phase, size in zip(p.axes, phases, outputs, strict=True):
            dilation = axis.dilation * phase.period // axis.stride
            axes.append(Axis(size + dilation * (phase.taps - 1), phase.taps, 1, dilation))
        fields: dict[str, Any] = {
            "batch": p.batch,
            "in_channels": p.in_channels * math.prod(phase.number for phase in phases),
            "out_channels": p.out_channels,
            "groups": p.groups,
            "data_type": p.data_type.real,
            "axes": axes,
        }
        classes.append(PhaseClass(phases, ConvProblem(**fields)))
    return classes
