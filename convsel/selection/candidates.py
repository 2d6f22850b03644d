"""The first half of selection: every job that may run a problem, and why the others may not."""

from dataclasses import replace

from convsel.errors import UnsupportedError
from convsel.lowering.routing import route_to
from convsel.methods.method import Method
from convsel.methods.registry import METHODS
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.selection.constraints import Constraints
from convsel.selection.device_views import device_views, for_doubles, portable
from convsel.selection.job import Job
from convsel.selection.names import belongs_to, variant_named, variant_reading
from convsel.selection.result import Rejection

DEFAULT_WORKSPACE = 240 * 2**20
"""The workspace limit without `max_workspace`. A variant exceeds it only to be far faster."""

MAX_PACKED_BYTES = 2**32
"""Packing more than this takes longer than any run could win back."""

_LOOP_MARGIN = 2
"""Allows for a compiler that unrolls less than `Variant.loop_rounds` expects."""


class MemoryLimits:
    """What a device has left for packed weights and workspace, and what the caller allows."""

    def __init__(self, p: ConvProblem, facts: DeviceFacts, limit: int | None) -> None:
        self.free_bytes, self.limit = _free_bytes(p, facts), limit
        self.largest_packing = min(facts.max_buffer_bytes, MAX_PACKED_BYTES)
        self.max_budget = min(facts.max_buffer_bytes, self.free_bytes // 2)
        """The largest workspace budget that a variant is ever given."""
        self.budget = min(DEFAULT_WORKSPACE if limit is None else limit, self.max_budget, 2**31)
        self._largest_buffer = facts.max_buffer_bytes

    def holds(self, job: Job) -> bool:
        """Whether the device has the memory for a job."""
        packed, scratch = job.demand.packed_bytes, job.demand.workspace_bytes
        fits = packed <= self.largest_packing and scratch <= self._largest_buffer
        return fits and packed + scratch <= self.free_bytes


def eligible_jobs(
    problem: ConvProblem, facts: DeviceFacts, constraints: Constraints
) -> tuple[list[Job], list[Rejection]]:
    """Filter by support, accuracy and memory. Raises `UnsupportedError` if nothing is left."""
    facts = portable(facts) if constraints.portable else facts
    facts = for_doubles(facts) if problem.data_type is DataType.F64 else facts
    memory = MemoryLimits(problem, facts, constraints.max_workspace)
    sized = problem if problem.batch else replace(problem, batch=1)
    jobs: list[Job] = []
    rejections, causes = [], []
    for method in METHODS:
        if not _is_allowed(method, constraints):
            limit = "variant" if constraints.variant else "method"
            rejections.append(Rejection(method.name, f"not allowed by {limit}="))
        elif isinstance(found := _method_jobs(method, sized, facts, constraints, memory), str):
            rejections.append(Rejection(method.name, found))
            causes.append(f"{method.name} cannot run this: {found}")
        else:
            jobs += found
    if not jobs:
        raise UnsupportedError(
            "; ".join(causes) or f"variant {constraints.variant!r} belongs to no allowed method"
        )
    return jobs, rejections


def loop_note(facts: DeviceFacts) -> str:
    """A note that the device limits a work-item's loop iterations, or "" if it does not."""
    if not facts.max_loop_rounds:
        return ""
    return (
        f"{facts.name} ends a work-item's loops after {facts.max_loop_rounds:,} rounds, so only"
        " GPU variants that stay within that are offered"
    )


def _free_bytes(p: ConvProblem, facts: DeviceFacts) -> int:
    """The device's memory that is left. Raises `UnsupportedError` if the tensors do not fit."""
    sizes = p.tensor_bytes
    for name, size in sizes.items():
        if size > facts.max_buffer_bytes:
            raise UnsupportedError(
                f"{name} needs {size:,} bytes, but a buffer on {facts.name} holds at most"
                f" {facts.max_buffer_bytes:,}; split the batch"
            )
    if (total := sum(sizes.values())) > facts.memory_bytes:
        raise UnsupportedError(
            f"the tensors need {total:,} bytes, but {facts.name} has {facts.memory_bytes:,};"
            " split the batch"
        )
    return facts.memory_bytes - total


def _is_allowed(method: Method, constraints: Constraints) -> bool:
    pinned = constraints.variant is None or belongs_to(constraints.variant, method)
    return pinned and (constraints.methods is None or method.name in constraints.methods)


def _method_jobs(
    method: Method,
    p: ConvProblem,
    facts: DeviceFacts,
    constraints: Constraints,
    memory: MemoryLimits,
) -> list[Job] | str:
    """One method's eligible jobs, or the reason why it has none."""
    if isinstance(route := route_to(method, p), str):
        return route
    view = device_views(facts)[0] if facts.max_loop_rounds else facts
    variants = route.offered(p, view)
    if constraints.on_request or constraints.variant:
        variants += route.requestable(p, view)
    if name := constraints.variant:
        if not (named := variant_named(name, route, p, facts)):
            offered = ", ".join(variant.name for variant in variants)
            cause = f"it has no variant {name!r} for this problem, only {offered}"
            return "; ".join(filter(None, (cause, loop_note(facts))))
        variants, view = [named[0]], named[1]
    elif constraints.packing:
        reader = variant_reading(constraints.packing, route, p, view)
        variants += [reader] if reader and reader not in variants else []
    if not variants and any(route.variants(p, view)):
        return f"none of its kernels for this is written for {' with '.join(sorted(p.features))}"
    if not variants:
        no_variant_reason = method.no_variant_reason and method.no_variant_reason(p)
        return (
            no_variant_reason
            or "none of its variants fits the device's work-groups and local memory"
        )
    budget, limit, emulated = memory.budget, memory.limit, view.kind != facts.kind
    if facts.max_loop_rounds:
        rounds = [_LOOP_MARGIN * variant.loop_rounds(p, view, budget) for variant in variants]
        variants = [v for v, n in zip(variants, rounds, strict=True) if n <= facts.max_loop_rounds]
        if not variants:
            return f"its work-items may loop {min(rounds):,.0f} times, and {loop_note(facts)}"
    jobs = [Job(p, v, view, budget, v.demand(p, view, budget), limit, emulated) for v in variants]
    if not (held := [job for job in jobs if memory.holds(job)]):
        needs = min(job.demand.packed_bytes + job.demand.workspace_bytes for job in jobs)
        most = min(memory.largest_packing, memory.free_bytes)
        return f"it needs a buffer of {needs:,} bytes, and the limit is {most:,}"
    if limit is None:
        return held
    if not (within := [job for job in held if job.demand.workspace_bytes <= limit]):
        least = min(job.demand.workspace_bytes for job in held)
        return f"it needs {least:,} bytes of workspace, and max_workspace is {limit:,}"
    return within
