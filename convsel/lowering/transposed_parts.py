"""The plain convolutions that a transposed problem, or an input gradient, consists of."""

import math
from functools import lru_cache
from itertools import product

import numpy as np

from convsel.lowering.phase_classes import phases_of
from convsel.plan.steps import Array, Operands
from convsel.problem.axis import Axis
from convsel.problem.problem import ConvProblem
from convsel.problem.stand_ins import Stacked, adjoint

MAX_SEPARATE_PHASES = 64
"""Each separate phase is a launch, so more phases than this are only run stacked."""


def as_forward(p: ConvProblem) -> ConvProblem:
    """The problem itself, or the convolution that an input gradient is."""
    return adjoint(p) if p.gradient else p


def phase_count(p: ConvProblem) -> int:
    """The phases of the stride that some tap falls on."""
    return math.prod(sum(phase.number for phase in phases_of(axis)) for axis in p.axes)


@lru_cache(16)
def parts_of(p: ConvProblem, stacked: bool) -> list[ConvProblem]:
    """A problem for each phase, or if `stacked` for each set of phases with equal kernel sizes.

    The one with the most work is first. Raises `ValueError` if one would exceed a problem's limits.
    """
    if not (whole := as_forward(p)).transposed:
        return [whole]
    each_axis = [phases_of(axis) for axis in whole.axes]
    if not stacked:
        each_axis = [
            [
                phase._replace(first=phase.first + i, number=1)
                for phase in each
                for i in range(phase.number)
            ]
            for each in each_axis
        ]
    found = [part for phases in product(*each_axis) if (part := Stacked.of(whole, phases))]
    return sorted(found, key=lambda part: -part.filter_size * part.out_channels)


def reached(axis: Axis, outputs: int) -> Array:
    """Whether each output of a transposed axis is in a phase that some tap falls on."""
    taps = np.arange(min(axis.kernel, axis.stride))
    return np.isin(
        (np.arange(outputs) + axis.pad_before) % axis.stride, taps * axis.dilation % axis.stride
    )


def has_gaps(whole: ConvProblem) -> bool:
    """Whether some phases have no taps."""
    return whole.transposed and phase_count(whole) < math.prod(a.stride for a in whole.axes)


def part_operands(part: ConvProblem, operands: Operands) -> Operands:
    """A part's operands: the whole input, and the weights that `load_weight` picks for it."""
    weights = operands.weights
    if isinstance(part, Stacked):
        rank, groups = len(part.axes), part.groups
        weights = weights if part.channels_last else np.moveaxis(weights, 1, -1)
        for axis, phase in enumerate(part.phases):
            taps = phase.period * np.arange(phase.taps)[::-1]
            weights = weights.take(
                phase.first + np.arange(phase.number)[:, None] + taps, 1 + 2 * axis
            )
        # From (group, channel, phase, tap, phase, tap, ..., filter).
        weights = weights.reshape(groups, -1, *weights.shape[1:])
        phases, kernel = range(2, 2 + 2 * rank, 2), range(3, 3 + 2 * rank, 2)
        within = (*kernel, 1) if part.channels_last else (1, *kernel)
        weights = weights.transpose(0, *phases, -1, *within).reshape(part.weights_shape)
    return Operands(part, operands.src, weights, operands.work)


def place_sums(part: Stacked, sums: Array, whole: Array) -> None:
    """Put a part's sums among the `whole` problem's. Both have their channels last."""
    numbers = [phase_axis.number for phase_axis in part.phases]
    sums = sums.reshape(*sums.shape[:-1], part.groups, *numbers, -1)
    for phase in np.ndindex(*numbers):
        places, kept = [], []
        for n, (i, axis) in enumerate(zip(phase, part.whole.axes, strict=True)):
            positions = (
                part.origin[n] + i * axis.dilation + axis.stride * np.arange(part.out_sizes[n])
            )
            kept.append((positions >= 0) & (positions < whole.shape[1 + n]))
            places.append(positions[kept[-1]])
        values = sums[..., *phase, :].reshape(*sums.shape[: 1 + len(phase)], -1)
        whole[:, *np.ix_(*places)] = values[:, *np.ix_(*kept)]
