"""From a `Separable` to its stages, and from those to a plan."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from convsel.methods.arrays.separable.cpu import CpuKernels
from convsel.methods.arrays.separable.gpu import GpuKernels
from convsel.methods.arrays.separable.stage import (
    MOST_IN_A_ROW,
    Combination,
    Place,
    PlannedPass,
    Stage,
    Summation,
)
from convsel.plan.plan import Buffer, Plan, Role
from convsel.plan.sizes import even_piece
from convsel.plan.variant import Costs
from convsel.problem.correlation import DType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import Border
from convsel.problem.separable import Pass, Separable, size_after

Group = Sequence[PlannedPass]
"""The one or two passes of a stage."""

_BETWEEN = ("between_0", "between_1")
"""The buffers that stages hand their values on through, in turns."""


class PassArithmetic(NamedTuple):
    """How the passes of a filter are to be computed."""

    real: DType
    summations: tuple[Summation, ...]
    """One for each pass."""
    may_reorder: bool
    """Whether the result stays as accurate with the axes in another order, and less rounding."""


class Term(NamedTuple):
    """The groups of a term's passes, and the type of its values between them."""

    groups: list[Group]
    middle: DType
    combination: Combination


class SeparablePlanner:
    """Plans a filter of real values.

    Two passes along the last filtered axes share a stage. Where there are more stages, they take
    the array in slabs of its first axis, so that their values stay in the cache on the way.
    """

    def __init__(self, f: Separable, arithmetic: PassArithmetic, facts: DeviceFacts) -> None:
        self._filter, self._real = f, arithmetic.real
        self._kernels = (CpuKernels if facts.kind == "cpu" else GpuKernels)(facts, self._real)
        *firsts, self._weights = accumulate((p.taps * p.up for p in f.passes), initial=0)
        planned = map(PlannedPass, f.passes, arithmetic.summations, firsts)
        self._terms = [
            self._term(number, [next(planned) for _ in passes], arithmetic.may_reorder)
            for number, passes in enumerate(f.terms)
        ]
        self._axis = next((axis for axis, n in enumerate(f.size) if n > 1), 0)
        length, step = f.outputs[self._axis], self._slab_length()
        self.stages = [
            stage
            for first in range(0, length, step)
            for term in self._terms
            for stage in self._slab_stages(term, first, min(step, length - first))
        ]
        src = Place("src", f.src, f.size)
        for (first, edge), each in zip(f.edges, planned, strict=True):
            dst = Place("dst", f.dtype, f.outputs, first * math.prod(f.size[edge.axis + 1 :]))
            self.stages.append(self._stage([each], src, dst, self._real, Combination.NONE))

    def fits(self) -> bool:
        """Whether the kernels' indices can count every stage's elements."""
        return all(
            max(
                s.outputs,
                s.rows,
                s.pixels * s.channels,
                s.dst_width,
                s.images * s.y.geometry.up * s.pixels,
            )
            <= MOST_IN_A_ROW
            for s in self.stages
        )

    def costs(self) -> Costs:
        """The work of a run."""
        return tuple(work for stage in self.stages for work in self._kernels.costs(stage))

    def plan(self) -> Plan:
        """Its inputs are `src` and the `weights` of all the passes, and its output is `dst`."""
        f, launches, scratch = self._filter, [], dict[str, int]()
        for stage in self.stages:
            launch, size = self._kernels.launch(stage)
            launches.append(launch)
            written = math.prod(stage.dst.shape) * stage.dst.dtype.itemsize
            for name, needed in ("scratch", size), (stage.dst.buffer, written):
                if needed and name != "dst":
                    scratch[name] = max(scratch.get(name, 0), needed)
        buffers = (
            Buffer("src", math.prod(f.size) * f.src.itemsize, Role.INPUT),
            Buffer("weights", self._weights * self._real.itemsize, Role.INPUT),
            Buffer("dst", math.prod(f.outputs) * f.dtype.itemsize, Role.OUTPUT),
            *(Buffer(name, size, Role.SCRATCH) for name, size in scratch.items()),
        )
        is_long = self._products() > self._kernels.products_per_launch
        return Plan(buffers, (), tuple(launches), paced=is_long)

    def _term(self, number: int, passes: list[PlannedPass], may_reorder: bool) -> Term:
        f = self._filter
        ordered = sorted(passes, key=lambda each: each.geometry.axis) if may_reorder else passes
        rounds = f.rounds_each_pass and ordered == passes
        groups: list[Group] = []
        while ordered:
            count = 2 if len(ordered) > 1 and self._share_a_stage(*ordered[-2:]) else 1
            groups, ordered = [ordered[-count:], *groups], ordered[:-count]
        combination = Combination.ADDS if number else Combination.NONE
        if f.is_magnitude:
            is_last = number == len(f.terms) - 1
            combination |= Combination.SQUARES | Combination.TAKES_ROOT * is_last
        return Term(groups, f.dtype if rounds else self._real, combination)

    def _share_a_stage(self, y: PlannedPass, x: PlannedPass) -> bool:
        size, first, second = self._filter.size, y.geometry, x.geometry
        adjacent = first.axis < second.axis and math.prod(size[first.axis + 1 : second.axis]) == 1
        plain = all(isinstance(p.border, Border) and not p.resamples for p in (first, second))
        return adjacent and plain and self._kernels.can_fuse(y, x, size)

    def _products(self) -> int:
        return math.prod(self._filter.outputs) * sum(p.taps for p in self._filter.passes)

    def _slab_length(self) -> int:
        """The outputs along the first axis that go through all the stages together."""
        outputs, axis = self._filter.outputs, self._axis
        later = [
            each.geometry.axis
            for term in self._terms
            for number, group in enumerate(term.groups)
            for each in group[not number :]
        ]
        if axis in later:
            return outputs[axis]
        plane = math.prod(outputs[axis + 1 :])
        most = outputs[axis] * self._kernels.products_per_launch // self._products()
        most = min(most, MOST_IN_A_ROW // plane)
        if items := [term.middle.itemsize for term in self._terms if len(term.groups) > 1]:
            # A slab of less than twice its halo would cost more to read than the cache gains.
            halo = max((p.taps for p in self._filter.passes if p.axis == axis), default=0)
            most = min(most, max(self._kernels.slab_bytes // (plane * max(items)), 2 * halo))
        return even_piece(outputs[axis], max(most, 1), 8 if most >= 8 else 1)

    def _slab_stages(self, term: Term, first: int, count: int) -> Iterator[Stage]:
        f, axis, groups = self._filter, self._axis, term.groups
        src, (leader, *others) = Place("src", f.src, f.size), groups[0]
        if count < f.outputs[axis] and leader.geometry.axis == axis:
            part = leader._replace(geometry=leader.geometry.part(first, count))
            groups = [[part, *others], *groups[1:]]
        elif count < f.outputs[axis]:
            shape = size_after(f.size, [Pass(axis, 1, 0, count)])
            src = Place("src", f.src, shape, first * math.prod(shape[axis + 1 :]))
        for number, group in enumerate(groups):
            shape = size_after(src.shape, [each.geometry for each in group])
            dst, combination = Place(_BETWEEN[number % 2], term.middle, shape), Combination.NONE
            if number == len(groups) - 1:
                dst = Place("dst", f.dtype, shape, first * math.prod(shape[axis + 1 :]))
                combination = term.combination
            yield self._stage(group, src, dst, term.middle, combination)
            src = dst

    def _stage(
        self, group: Group, src: Place, dst: Place, middle: DType, combination: Combination
    ) -> Stage:
        if len(group) == 2:
            return Stage.of(src, dst, group[0], group[1], middle, combination)
        (single,), axis = group, group[0].geometry.axis
        fits = math.prod(src.shape[axis:]) <= MOST_IN_A_ROW
        if fits and self._kernels.is_along_x(single, math.prod(src.shape[axis + 1 :])):
            return Stage.of(src, dst, None, single, self._real, combination)
        return Stage.of(src, dst, single, None, self._real, combination)


def in_reals(f: Separable) -> Separable:
    """The same filter, with the two parts of a complex value as a last axis, and bools as bytes."""
    if f.src.kind == "c":
        src, dtype = (np.finfo(each).dtype for each in (f.src, f.dtype))
        return f._replace(size=(*f.size, 2), src=src, dtype=dtype)
    src, dtype = (np.dtype(np.uint8) if each.kind == "b" else each for each in (f.src, f.dtype))
    return f._replace(src=src, dtype=dtype)
