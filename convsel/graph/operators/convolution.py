"""`Convolution`: an operator that the selector plans."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from convsel.errors import UnsupportedError
from convsel.graph.operators.base import LayoutChoice, Operator, OperatorPlan
from convsel.graph.resizing import Geometry, symbolic_job, with_geometry
from convsel.graph.target import Target
from convsel.graph.values import Array, Order, Value
from convsel.methods.common.ranges import FEW_CHANNELS, on_ranges, with_planar_src
from convsel.plan.compose import with_inputs
from convsel.plan.plan import Launch, Plan, View
from convsel.plan.symbolic import guarded, is_traced, nominal
from convsel.problem.axis import Axis
from convsel.problem.enums import DataLayout
from convsel.problem.problem import ConvProblem
from convsel.runtime.sources import origins, source_of
from convsel.selection.job import Job
from convsel.selection.selector import Choice

_WEIGHTS_IN_CODE = re.compile(r"\b(load_weight|weights)\b")


@dataclass(eq=False, kw_only=True)
class Convolution(Operator):
    """The problem and the weights are channels first, whatever layout is then chosen."""

    problem: ConvProblem
    src: Value
    weights: Value
    filter_scales: Array | None = None
    """A factor for each filter, which is multiplied into the weights when they are loaded."""
    bias: Array | None = None
    residual: Value | None = None
    matrix_axis: int | None = None
    """For a matrix product, the axis that is summed over. All the others count as pixels."""
    geometry: Geometry | None = None
    """The batch and axes, where they are symbolic. The problem then has those of one example."""

    @property
    def channel_axis(self) -> int:
        """The channel axis of the source and of the output."""
        return 1 if self.matrix_axis is None else self.matrix_axis

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The spatial axes, whose sizes and pads may be symbolic."""
        return self.geometry[1] if self.geometry else self.problem.axes

    @property
    def scales(self) -> Array:
        """The `filter_scales`, or ones if there are none."""
        given = self.filter_scales
        return np.ones(self.problem.out_channels) if given is None else given

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel is computed from the input pixel in the same place alone."""
        if self.problem.transposed or self.problem.taps > 1:
            return False
        return all(a.stride == 1 and a.pad_before == 0 and a.pad_after == 0 for a in self.axes)

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The source, then any residual, then the weights if they are computed."""
        weights = self.weights if self.weights.data is None else None
        return tuple(each for each in (self.src, self.residual, weights) if each)

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Return each layout that some variant can run."""
        channel, axes = self.channel_axis, range(self.src.rank)
        pixels = [a for a in (axes if self.matrix_axis is None else orders[0]) if a != channel]
        layouts = {DataLayout.NHWC: (*pixels, channel)}
        if self.matrix_axis is None:
            layouts[DataLayout.NCHW] = tuple(axes)
        found, refusals = [], []
        for layout, order in layouts.items():
            problem = self.nominal_problem(layout)
            try:
                seconds = target.conv_seconds(problem)
            except UnsupportedError as error:
                refusals.append(error)
                continue
            inputs = tuple(each.order(order) for each in self.inputs)
            found.append(LayoutChoice(inputs, self.output.order(order), seconds, problem))
            if self._can_read_planes(problem, target):
                found.append(found[-1]._replace(inputs=(self.src.planar, *inputs[1:])))
        if not found:
            raise refusals[0]
        return found

    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan:
        """Return the chosen variant's plan."""
        assert layout.problem
        choice = self.choice(layout.problem, target)
        job, parameters = choice.jobs[0], dict[str, Callable[[], Array]]()
        if self.geometry and is_traced(self.geometry):
            job, plan, seconds = symbolic_job(target, layout.problem, self.geometry)
            if job.variant != choice.jobs[0].variant:
                choice = target.choice(job.problem)
        else:
            plan, seconds = job.plan, job.longest_seconds()
        if is_planar := self._reads_planes(layout):
            planar = with_planar_src(plan)
            assert planar, "the variant that was chosen takes any size"
            plan = planar
        if self.weights.data is None:
            plan = with_inputs(plan, {"weights": job.problem.tensor_bytes["weights"]})
        else:
            plan = _without_unread_weights(plan)
            parameters["weights"] = partial(self._filters, job.problem)
        job, plan = self.extended(job, plan)
        if self.bias is not None:
            parameters["bias"] = partial(self.bias.astype, job.problem.bias_type.dtype)
        chosen_for = choice.jobs[0].problem
        placed = partial(on_ranges, plan, job.problem)
        return OperatorPlan(
            plan,
            job.name,
            parameters,
            chosen_for,
            choice.selection,
            job,
            seconds,
            placed,
            has_planar_src=is_planar,
            is_portable=job.variant.is_portable,
        )

    def choice(self, problem: ConvProblem, target: Target) -> Choice:
        """Return the selector's choice, unless a subclass needs a certain variant."""
        return target.choice(problem)

    def extended(self, job: Job, plan: Plan) -> tuple[Job, Plan]:
        """Return the job and its plan with any work that a subclass adds to the kernel."""
        return job, plan

    def _can_read_planes(self, problem: ConvProblem, target: Target) -> bool:
        """Whether the variant for a channels-last problem can also take its source in C order."""
        if not (problem.channels_last and target.loops and self.matrix_axis is None):
            return False
        is_first_layer = problem.in_channels <= FEW_CHANNELS
        return is_first_layer and bool(with_planar_src(target.choice(problem).jobs[0].plan))

    def _reads_planes(self, layout: LayoutChoice) -> bool:
        assert layout.problem
        is_last = layout.problem.channels_last and self.matrix_axis is None
        return is_last and layout.inputs[0] != self.src.channels_last

    def nominal_problem(self, layout: DataLayout) -> ConvProblem:
        """Return the problem that the variant is chosen for, whichever sizes then come."""
        problem = self._at_nominal_size()
        return replace(problem, data_layout=layout.of_rank(len(problem.axes)))

    def _at_nominal_size(self) -> ConvProblem:
        if self.geometry is None or not is_traced(self.geometry):
            return self.problem
        batch, axes = nominal(self.geometry)
        fitted = tuple(axis._replace(size=max(axis.size, axis.span)) for axis in axes)
        try:
            return with_geometry(self.problem, (max(batch, 1), fitted))
        except ValueError:
            return with_geometry(self.problem, guarded(self.geometry))

    def weights_by_filter(self) -> Array:
        """Return the constant weights as a matrix with a row for each output channel."""
        weights, p = np.asarray(self.weights.data), self.problem
        if p.transposed:
            weights = weights.reshape(p.groups, -1, *weights.shape[1:]).swapaxes(1, 2)
        return weights.reshape(p.out_channels, -1)

    def _filters(self, p: ConvProblem) -> Array:
        filters = np.asarray(self.weights.data)
        if self.filter_scales is not None:
            shape = (p.groups, 1, -1, 1) if p.transposed else (p.groups, -1, 1, 1)
            grouped = filters.reshape(p.groups, len(filters) // p.groups, filters.shape[1], -1)
            filters = (grouped * self.filter_scales.astype(np.float32).reshape(shape)).reshape(
                filters.shape
            )
        if p.channels_last:
            filters = np.moveaxis(filters, 1, -1)
        return np.ascontiguousarray(filters, p.weights_type.dtype)


def replace_if_runnable(problem: ConvProblem, **fields: Any) -> ConvProblem | None:
    """Return the problem with other fields, or None if that could not be run."""
    try:
        other = replace(problem, **fields)
        other.check_runnable()
    except ValueError:
        return None
    return other


def _without_unread_weights(plan: Plan) -> Plan:
    """Most kernels read only the packed weights, and then the originals need not be kept."""

    def freed(launch: Launch) -> Launch:
        if _mentions_weights(launch.program.path):
            return launch
        arguments = {
            name: None if isinstance(value, View) and value.buffer == "weights" else value
            for name, value in launch.arguments.items()
        }
        return replace(launch, arguments=arguments)

    return replace(plan, run=tuple(map(freed, plan.run)))


@cache
def _mentions_weights(path: str) -> bool:
    """Whether a kernel's code reads the original weights. conv.h only declares them."""
    return any(
        file != "common/conv.h" and _WEIGHTS_IN_CODE.search(text.partition("//")[0])
        for file, _, text in origins(source_of(path, {}))
    )
