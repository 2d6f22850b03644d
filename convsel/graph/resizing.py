"""Running a convolution at one size with the variant that was chosen for another."""

from dataclasses import replace
from typing import NamedTuple, TypeAlias

from convsel.graph.target import Target
from convsel.lowering.routing import route_to
from convsel.methods.registry import method_named
from convsel.plan.compose import SLICE_SECONDS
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


class SizedJob(NamedTuple):
    """A job for one size, with what its packed weights depend on and a pessimistic time."""

    job: Job
    packing: object
    seconds: float


def with_geometry(problem: ConvProblem, geometry: Geometry) -> ConvProblem:
    """Return the problem with another batch and other axes."""
    return replace(problem, batch=geometry[0], axes=geometry[1])


def job_at(target: Target, nominal: ConvProblem, geometry: Geometry) -> SizedJob:
    """Return the job at some size of the variant that is chosen for the nominal problem.

    Where that variant cannot run this size, the selector chooses for the size itself.
    """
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
    return SizedJob(job, (job.variant, job.packing, pads), seconds)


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
