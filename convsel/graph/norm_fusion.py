"""Fusing a norm into the convolutions around it, where their variants can take it in.

The convolution before a norm leaves its partial results, which saves the first pass over the
tensor. The one after it applies the statistics and the activation, which saves the second.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from convsel.graph.builder import FLOAT
from convsel.graph.graph import Graph
from convsel.graph.operators.base import LayoutChoice, Operator
from convsel.graph.operators.convolution import Convolution
from convsel.graph.operators.norm_plans import Norm
from convsel.graph.operators.normalization import Normalization
from convsel.graph.target import Target
from convsel.graph.values import Array, Order, Value
from convsel.methods.common import norms
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div
from convsel.plan.symbolic import is_traced
from convsel.problem.enums import DataLayout
from convsel.problem.infos import ActivationLayerInfo
from convsel.problem.problem import ConvProblem
from convsel.reference.activations import activate
from convsel.selection.constraints import Constraints
from convsel.selection.job import Job
from convsel.selection.selector import Choice

_LAUNCH_SECONDS, _BYTES_PER_SECOND = 2e-6, 25e9
"""What a norm's pass takes in a CUDA graph, and the bytes that a compute unit then reads."""


@dataclass(kw_only=True)
class NormalizingJob(Job):
    """A job that applies a norm to its source, as `CONVSEL_CHECK` has to know."""

    norm: Norm
    images: int

    def normalized(self, x: Array, table: Array) -> Array:
        """Return what is convolved, for a channels-last source and a buffer of statistics."""
        shape = self.images, norms.STATISTICS, *[1] * (x.ndim - 2), x.shape[-1]
        mean, _, scale, bias = table[: math.prod(shape)].reshape(shape).swapaxes(0, 1)
        name, a, b = self.norm[3:]
        with np.errstate(all="ignore"):
            z = (x.astype(float) - mean) * scale + bias
        activation = ActivationLayerInfo(None if name == "IDENTITY" else name, a, b)
        return activate(z, activation).astype(x.dtype)


@dataclass(eq=False, kw_only=True)
class ConvolutionWithNorms(Convolution):
    """A channels-last convolution with a norm fused into its prologue, its epilogue or both."""

    job: Job
    """The variant that has room for the norms' work."""
    before: Normalization | None = None
    """The norm whose output is the statistics that are applied to the source."""
    after: Normalization | None = None
    """The norm whose partial results are the side output."""

    @property
    def inputs(self) -> tuple[Value, ...]:
        """A convolution's inputs, and then any statistics."""
        return (*super().inputs, self.before.output) if self.before else super().inputs

    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Return channels last, which is all that the kernels take."""
        inputs = tuple(each.channels_last for each in self.inputs)
        problem = self.nominal_problem(DataLayout.NHWC)
        return [LayoutChoice(inputs, self.output.channels_last, 0.0, problem)]

    def choice(self, problem: ConvProblem, target: Target) -> Choice:
        """Return the choice of `job`, which need not be the fastest by itself."""
        usual = target.choice(problem)
        if usual.jobs[0].name == self.job.name:
            return usual
        forced = target.choice(problem, Constraints(variant=self.job.name))
        reason = (
            f"{self.job.name} can take in a norm, and is nearly as fast as {usual.jobs[0].name}"
        )
        return replace(forced, selection=replace(forced.selection, reason=reason))

    def leave_partials(self, norm: Normalization, slab_pixels: int) -> None:
        """Take over the first pass of the norm that reads the output."""
        slabs = ceil_div(self.problem.out_pixels // norm.images, slab_pixels)
        norm.partials = Value((2 * norm.images * self.problem.out_channels * slabs,), FLOAT)
        norm.slab_pixels, self.after, self.side_outputs = slab_pixels, norm, (norm.partials,)

    def apply_statistics(self, norm: Normalization) -> None:
        """Take over the last pass of the norm whose result is the source."""
        norm.output = Value((norm.images * norms.STATISTICS * self.problem.in_channels,), FLOAT)
        norm.is_applied, self.src, self.before = False, norm.src, norm

    def extended(self, job: Job, plan: Plan) -> tuple[Job, Plan]:
        """Return the job and its plan with the norms' work."""
        if self.before:
            images, norm = self.before.images, self.before.norm
            plan = norms.with_prologue(plan, job.problem, images, norm.activation, norm.argument())
            job = NormalizingJob(**_fields_of(job), norm=norm, images=images)
        if self.after:
            plan = norms.with_norm_sums(
                plan, job.problem, job.facts, norms.NormSums(self.after.images)
            )
        return job, plan


def fuse_norms(graph: Graph, target: Target) -> Graph:
    """Return the graph with its norms fused, wherever the sizes are fixed."""
    copies = {each: replace(each) for each in graph.operators if isinstance(each, Normalization)}
    if not (copies and target.facts.tensor_cores):
        return graph
    producers, consumers = {each.output: each for each in graph.operators}, graph.consumers()
    extended: dict[Operator | None, ConvolutionWithNorms] = {}

    def job_of(
        operator: Operator | None, tensor: str, fuses: Callable[[Job], object]
    ) -> Job | None:
        if operator in extended:
            return job if fuses(job := extended[operator].job) else None
        choice = _choice_of(operator, target)
        return job_for_fusion(choice, tensor, fuses) if choice else None

    def with_norms(convolution: Operator | None, job: Job) -> ConvolutionWithNorms:
        if convolution not in extended:
            extended[convolution] = ConvolutionWithNorms(**_fields_of(convolution), job=job)
        return extended[convolution]

    for norm in copies.values():
        writer, (reader, *others) = producers.get(norm.src), consumers[norm.output]
        leaves_sums = partial(slab_pixels, norm_images=norm.images)
        if (job := job_of(writer, "dst", leaves_sums)) and not with_norms(writer, job).after:
            with_norms(writer, job).leave_partials(norm, leaves_sums(job))
        is_only_source = reader and not others and norm.output not in reader.inputs[1:]
        applies = partial(_can_apply, norm)
        if is_only_source and not norm.residual and (job := job_of(reader, "src", applies)):
            with_norms(reader, job).apply_statistics(norm)
    changed: dict[Any, Operator] = {**copies, **extended}
    return replace(graph, operators=[changed.get(each, each) for each in graph.operators])


def job_for_fusion(choice: Choice, tensor: str, fuses: Callable[[Job], object]) -> Job | None:
    """Return the best job that `fuses`, unless it loses more time than a pass over a tensor takes.

    `tensor` is "src" or "dst".
    """
    first, (best, *others) = choice.jobs[0], choice.selection.candidates
    size = first.problem.tensor_bytes[tensor] / first.facts.compute_units
    limit = (best.seconds or 0) + _LAUNCH_SECONDS + size / _BYTES_PER_SECOND
    pairs = zip(choice.jobs[1:], others, strict=True)
    near = (job for job, each in pairs if each.seconds and each.seconds <= limit)
    return next(filter(fuses, chain([first], near)), None)


def slab_pixels(job: Job, norm_images: int) -> int:
    """The pixels of each partial result that a job can leave for a norm, or 0 if it cannot."""
    return norms.slab_pixels(job.plan, job.problem, norm_images)


def _can_apply(norm: Normalization, job: Job) -> bool:
    return norms.can_overlap_prologue(job.plan, job.problem, norm.norm.activation)


def _choice_of(operator: Operator | None, target: Target) -> Choice | None:
    """The channels-last choice for a plain convolution whose sizes are fixed."""
    if type(operator) is not Convolution or operator.matrix_axis is not None:
        return None
    if operator.geometry and is_traced(operator.geometry):
        return None
    return target.choice(operator.nominal_problem(DataLayout.NHWC))


def _fields_of(instance: Any) -> dict[str, Any]:
    return {each.name: getattr(instance, each.name) for each in fields(instance)}
