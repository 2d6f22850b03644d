"""The first half of selection: every plan that may run a problem, and why the others may not."""

from dataclasses import replace

from convsel.errors import UnsupportedError
from convsel.methods.group_sizes import base_variant, regrouped
from convsel.methods.plan import Plan, Wishes
from convsel.methods.registry import METHODS
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem
from convsel.selection.constraints import Constraints
from convsel.selection.result import Rejection

DEFAULT_WORKSPACE = 240 * 2**20
"""Without `max_workspace`, only a method that has no smaller variant may take more."""

MAX_PACKED_BYTES = 2**32
"""Past this, packing takes longer than any run could win back."""

_PORTABLE_LOCAL = 48 * 1024


def eligible_plans(
    problem: ConvProblem, facts: DeviceFacts, constraints: Constraints, brief: bool = False
) -> tuple[list[Plan], list[Rejection]]:
    """Filter by support, accuracy and memory. Raises `UnsupportedError` if nothing is left."""
    variant = constraints.variant
    facts = shaped_for(variant or "", facts)
    if constraints.portable:
        facts = replace(
            facts, tensor_cores=False, local_bytes=min(facts.local_bytes, _PORTABLE_LOCAL)
        )
    room = _room_beside_tensors(problem, facts)
    # An empty batch launches nothing, but still has a method.
    sized = problem if problem.batch else replace(problem, batch=1)
    plans: list[Plan] = []
    rejections = []
    for method in METHODS:
        found = _method_plans(method, sized, facts, constraints, room, brief)
        if isinstance(found, str):
            rejections.append(Rejection(method, found))
        else:
            plans += found
    if not plans:
        asked = [each for each in rejections if _is_allowed(each.method, constraints)]
        causes = "; ".join(f"{each.method} cannot run this: {each.reason}" for each in asked)
        raise UnsupportedError(causes or f"variant {variant!r} belongs to no allowed method")
    return plans, rejections


def gpu_shaped(facts: DeviceFacts) -> DeviceFacts:
    """A CPU as the GPU variants see it, so that they can be pinned and tested there."""
    return replace(
        facts,
        kind="gpu",
        compute_units=max(facts.compute_units, 32),
        local_bytes=min(facts.local_bytes, _PORTABLE_LOCAL),
        max_group_size=min(facts.max_group_size, 256),
    )


def shapes_of(facts: DeviceFacts) -> list[DeviceFacts]:
    """The facts that a device's variants are planned for. A CPU also runs the portable GPU ones."""
    return [facts, gpu_shaped(facts)] if facts.kind == "cpu" else [facts]


def shaped_for(variant: str, facts: DeviceFacts) -> DeviceFacts:
    """Those of them that offer a variant."""
    return shapes_of(facts)[-1] if "_gpu" in variant else facts


def _room_beside_tensors(p: ConvProblem, facts: DeviceFacts) -> int:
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


def _is_allowed(method: ConvolutionMethod, constraints: Constraints) -> bool:
    pinned = constraints.variant is None or constraints.variant.startswith(f"{method.lower()}_")
    return pinned and method in constraints.methods


def _method_plans(
    method: ConvolutionMethod,
    problem: ConvProblem,
    facts: DeviceFacts,
    constraints: Constraints,
    room: int,
    brief: bool,
) -> list[Plan] | str:
    """One method's eligible plans, or the reason why it has none."""
    if not _is_allowed(method, constraints):
        return f"not allowed by {'variant' if constraints.variant else 'method'}="
    if reason := METHODS[method].rejection(problem):
        return reason
    limit = constraints.max_workspace
    budget = min(
        DEFAULT_WORKSPACE if limit is None else limit, facts.max_buffer_bytes, room // 2, 2**31
    )
    wishes = Wishes(budget, constraints.variant or constraints.packing or "", brief)
    plans = list(METHODS[method].plans(problem, facts, wishes))
    if constraints.variant:
        offered = ", ".join(plan.variant for plan in plans)
        base = base_variant(constraints.variant)
        plans = [each for p in plans if p.variant == base for each in (p, *regrouped(p, facts))]
        if not (plans := [plan for plan in plans if plan.variant == constraints.variant]):
            return f"it has no variant {constraints.variant!r} for this problem, only {offered}"
    if not plans:
        return "none of its variants fits the device's work-groups and local memory"

    most = min(facts.max_buffer_bytes, MAX_PACKED_BYTES)
    if not (fitting := [plan for plan in plans if _fits(plan, most, room)]):
        if brief:  # a less likely size may fit
            return _method_plans(method, problem, facts, constraints, room, brief=False)
        needs = min(plan.packed_bytes + plan.workspace_bytes for plan in plans)
        return f"it needs a buffer of {needs:,} bytes, and the limit is {min(most, room):,}"
    plans = fitting
    least = min(plan.workspace_bytes for plan in plans)
    if limit is not None and least > limit:
        return f"it needs {least:,} bytes of workspace, and max_workspace is {limit:,}"
    return [plan for plan in plans if plan.workspace_bytes <= max(budget, least)]


def _fits(plan: Plan, largest_buffer: int, room: int) -> bool:
    packed, scratch = plan.packed_bytes, plan.workspace_bytes
    return packed <= largest_buffer and scratch <= largest_buffer and packed + scratch <= room
