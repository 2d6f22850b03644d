"""Running a convolution at one size with the variant that was chosen for another."""

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter, getitem, mul
from typing import Any, NamedTuple, TypeAlias

from convsel.graph.target import Target
from convsel.lowering.routing import route_to
from convsel.methods.common.arguments import resized_arguments
from convsel.methods.registry import method_named
from convsel.plan.compose import SLICE_SECONDS
from convsel.plan.plan import Buffer, Launch, Plan, Role
from convsel.plan.sizes import ceil_div
from convsel.plan.symbolic import SizeTrace, Traced, derive, example, guarded
from convsel.plan.template import derive_plan
from convsel.plan.variant import Distribution
from convsel.problem.axis import Axis
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.selection.job import Job
from convsel.selection.names import variant_named

Geometry: TypeAlias = tuple[int, tuple[Axis, ...]]
"""A problem's batch and axes."""

_CPU_CLASSES = ((32, 16), (4096, 320))
"""Sizes under each bound get the nominal size beside it. A CPU's choices vary little in one."""
_LONG_NOMINAL, _VOLUME_NOMINAL, _LARGE_BATCH = 16384, 64, 32


def input_shape(
    trace: SizeTrace, shape: Traced, is_open: Sequence[bool], facts: DeviceFacts
) -> tuple[int, ...]:
    """Return the shape of an input of a trace, with a symbol for each size that is open."""
    sizes = [derive(getitem, shape, axis) for axis in range(len(is_open))]
    for axis, size in enumerate(sizes):
        if is_open[axis]:
            trace.set_nominal(size, int(derive(nominal_size, size, axis, len(sizes), facts)))
        else:
            sizes[axis] = int(size)
    return tuple(sizes)


def nominal_size(size: int, axis: int, rank: int, facts: DeviceFacts) -> int:
    """Return the size that variants are chosen for, when an input has `size` along an axis.

    All the sizes with one nominal size share their programs and packed weights. A GPU's tiles
    depend much more on the size than a CPU's, so there the nominal size is the nearest power of 4.
    """
    if facts.kind == "gpu":
        return 1 << size.bit_length() // 2 * 2
    if axis == 0 and rank > 1:
        return 1 if size < _LARGE_BATCH else 2 * _LARGE_BATCH
    found = next((nominal for bound, nominal in _CPU_CLASSES if size < bound), _LONG_NOMINAL)
    return min(found, _VOLUME_NOMINAL) if rank > 4 else found


class SymbolicJob(NamedTuple):
    """A convolution's job for the example's size, and its plan and time for any size."""

    job: Job
    plan: Plan
    seconds: float


class _SizedJob(NamedTuple):
    job: Job
    packing: object
    seconds: float


def with_geometry(problem: ConvProblem, geometry: Geometry) -> ConvProblem:
    """Return the problem with another batch and other axes."""
    return replace(problem, batch=geometry[0], axes=geometry[1])


def symbolic_job(target: Target, nominal: ConvProblem, geometry: Geometry) -> SymbolicJob:
    """Plan the variant that is chosen for the nominal problem, for a symbolic geometry."""
    (chosen, rate), (batch, axes) = target.job_and_rate(nominal), geometry
    p = chosen.problem
    if _distribution(chosen, p.out_extent) and not chosen.plan.paced:
        outputs = batch, *(axis.outputs for axis in axes)
        pixels, pixel_seconds = math.prod(outputs), rate * p.flops / p.out_pixels
        if pixels <= SLICE_SECONDS / 2 / pixel_seconds and _distribution(chosen, outputs):
            job = replace(chosen, problem=with_geometry(p, example(geometry)))
            job.plan = chosen.plan
            seconds = derive(mul, pixels, pixel_seconds)
            return SymbolicJob(job, resized_plan(chosen, geometry), seconds)
    traced = derive(_job_at, target, nominal, geometry)
    guarded(derive(attrgetter("packing"), traced))
    plan = derive_plan(derive(attrgetter("job.plan"), traced))
    return SymbolicJob(example(traced).job, plan, derive(attrgetter("seconds"), traced))


def resized_plan(job: Job, geometry: Geometry) -> Plan:
    """Return the plan of a variant that has a `distribution`, for another geometry."""
    (batch, axes), plan, p = geometry, job.plan, job.problem
    inputs = math.prod((batch, *(axis.size for axis in axes)))
    outputs = batch, *(axis.outputs for axis in axes)
    work, pixels = _distribution(job, outputs), math.prod(outputs)
    grid = tuple(derive(_grid_size, work, axis) for axis in range(len(example(work).grid)))
    numbers = {name: derive(_argument, work, name) for name in example(work).arguments}

    def resized_launch(launch: Launch) -> Launch:
        layer = launch.arguments["layer"]
        assert isinstance(layer, bytes)
        arguments = {**launch.arguments, **numbers}
        arguments["layer"] = resized_arguments(layer, p, batch, axes)
        if not launch.items:
            return launch.resized(arguments, grid, 0)
        items = derive(attrgetter("items"), work)
        return launch.resized(arguments, (derive(ceil_div, items, launch.group_size),), items)

    def resized(buffer: Buffer) -> Buffer:
        if buffer.role is Role.COUNTERS:
            size = buffer.size // math.prod(plan.run[0].groups) * math.prod(grid)
            return replace(buffer, size=size, data=derive(bytes, size))
        if buffer.role is Role.SCRATCH:
            return replace(buffer, size=derive(attrgetter("scratch"), work))
        if buffer.name == "src":
            return replace(buffer, size=inputs * (p.in_channels * p.data_type.size))
        if buffer.name in ("dst", "residual"):
            return replace(buffer, size=pixels * (p.out_channels * p.dst_type.size))
        return buffer

    run = tuple(map(resized_launch, plan.run))
    return Plan(tuple(map(resized, plan.buffers)), plan.prepare, run)


def _distribution(job: Job, outputs: tuple[int, ...]) -> Any:
    """Return the job's distribution, which is traced if the outputs are, or None."""
    return derive(job.variant.distribution, job.problem, job.facts, job.budget, outputs)


def _argument(work: Distribution, name: str) -> int:
    return work.arguments[name]


def _grid_size(work: Distribution, axis: int) -> int:
    return work.grid[axis]


def _job_at(target: Target, nominal: ConvProblem, geometry: Geometry) -> _SizedJob:
    """Plan a variant anew. Where it cannot run this size, the selector chooses for the size."""
    chosen, rate = target.job_and_rate(nominal)
    problem = with_geometry(chosen.problem, geometry)
    seconds = rate * problem.flops
    if not _can_run(chosen, problem):
        job = target.choice(problem).jobs[0]
    elif seconds > SLICE_SECONDS / 2 or chosen.plan.paced:
        job = replace(chosen, problem=problem).with_budget(chosen.budget)
    else:  # too short to be sliced, so its work need not be counted
        job = Job(problem, chosen.variant, chosen.facts, chosen.budget, chosen.demand)
        job.plan = job.variant.plan(problem, job.facts, job.budget)
    pads = [axis[4:] for axis in problem.axes if problem.transposed]
    return _SizedJob(job, (job.variant, job.packing, pads), seconds)


def _can_run(job: Job, problem: ConvProblem) -> bool:
    way = route_to(method_named(job.method), problem)
    if isinstance(way, str):
        return False
    if job.variant not in way.offered(problem, job.facts):
        named = variant_named(job.name, way, problem, job.facts)
        if named != (job.variant, job.facts):
            return False
    limit = job.facts.max_loop_rounds
    return not limit or 2 * job.variant.loop_rounds(problem, job.facts, job.budget) <= limit
