"""The one place where a name that a user gives, or has stored, becomes a variant again.

A name is derived from its variant, so it is not taken apart but compared with each that there is.
"""

from collections.abc import Iterator
from dataclasses import replace

from convsel.methods.common.group_sizes import with_other_group_sizes
from convsel.methods.method import Method
from convsel.plan.variant import Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import with_scales
from convsel.selection.device_views import device_views
from convsel.selection.job import Job


def belongs_to(name: str, method: Method) -> bool:
    """Whether a variant's name, or a packing's, starts with that of a method."""
    return name.startswith(f"{method.name.lower()}_")


def variant_named(
    name: str, method: Method, p: ConvProblem, facts: DeviceFacts
) -> tuple[Variant, DeviceFacts] | None:
    """A method's variant of that name, and the facts that it is planned for."""
    for variant, view in _every_variant(method, p, facts):
        for each in (variant, *with_other_group_sizes(variant, view)):
            if each.name == name and (each is variant or _has_free_group_size(variant, p, view)):
                return each, view
    return None


def variant_reading(
    packing: str, method: Method, p: ConvProblem, facts: DeviceFacts
) -> Variant | None:
    """The unlisted variant of a method that reads a packing, if there is one."""
    unlisted = method.unlisted(p, facts) if method.unlisted and belongs_to(packing, method) else ()
    return next((each for each in unlisted if each.packing(p, facts) == packing), None)


def jobs_with_other_group_sizes(job: Job) -> list[Job]:
    """The job at each other size of work-group, if any of its kernels leaves the size free."""
    if not _has_free_group_size(job.variant, job.problem, job.facts):
        return []
    return [
        replace(job, variant=variant) for variant in with_other_group_sizes(job.variant, job.facts)
    ]


def _has_free_group_size(variant: Variant, p: ConvProblem, facts: DeviceFacts) -> bool:
    plan = variant.plan(with_scales(p), facts, facts.max_buffer_bytes)
    return any(launch.items for launch in plan.run)


def _every_variant(
    method: Method, p: ConvProblem, facts: DeviceFacts
) -> Iterator[tuple[Variant, DeviceFacts]]:
    for variants in filter(None, (method.variants, method.on_request, method.unlisted)):
        for view in device_views(facts):
            yield from ((v, view) for v in variants(p, view) if p.features <= v.features)
