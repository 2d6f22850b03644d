"""The second half of selection: ranking the eligible plans and saying why the first won."""

from collections.abc import Mapping
from dataclasses import dataclass

from convsel.config.device_facts import DeviceFacts
from convsel.config.enums import ConvolutionMethod
from convsel.config.problem import ConvProblem
from convsel.methods.plan import Plan
from convsel.selection.acl_rules import verdicts
from convsel.selection.candidates import DEFAULT_WORKSPACE, Constraints, eligible_plans
from convsel.selection.estimate import estimate, profile_for
from convsel.selection.result import Candidate, Rejection, Selection, Source


@dataclass(frozen=True)
class Choice:
    """A selection, with the plan of each of its candidates."""

    selection: Selection
    plans: tuple[Plan, ...]


def select(
    problem: ConvProblem,
    facts: DeviceFacts,
    constraints: Constraints,
    measured: Mapping[str, float] | None = None,
) -> Choice:
    """Choose a variant. `measured` holds the seconds of any variants that were timed."""
    measured = measured or {}
    plans, rejections = eligible_plans(problem, facts, constraints)
    plans, packing_note = _keep_to_packing(plans, rejections, constraints.packing)
    priced = facts.kind == "gpu" or all("_cpu" in plan.variant for plan in plans)
    times = {plan.variant: estimate(plan, problem, facts) for plan in plans if priced}
    budget = constraints.max_workspace or DEFAULT_WORKSPACE
    plans.sort(
        key=lambda plan: (
            measured.get(plan.variant, float("inf")),
            plan.workspace_bytes > budget,
            times.get(plan.variant, 0.0),
        )
    )
    method, source, reason = _decide(problem, facts, constraints, plans, times, measured)
    plans.insert(0, plans.pop([plan.method for plan in plans].index(method)))
    # A Mali's variants are ranked at another GPU's prices, which say nothing of its own time.
    shown = {} if facts.mali_target else times
    candidates = tuple(
        Candidate(
            p.method, p.variant, p.workspace_bytes, shown.get(p.variant), measured.get(p.variant)
        )
        for p in plans
    )
    selection = Selection(
        method, plans[0].variant, source, reason + packing_note, candidates, tuple(rejections)
    )
    return Choice(selection, tuple(plans))


def _keep_to_packing(
    plans: list[Plan], rejections: list[Rejection], packing: str | None
) -> tuple[list[Plan], str]:
    if packing is None:
        return plans, ""
    readers = [plan for plan in plans if plan.packing == packing]
    if not readers:
        return plans, f"; nothing eligible reads the packing {packing}, so it is redone"
    dropped = {
        plan.method: None for plan in plans if plan.method not in {r.method for r in readers}
    }
    rejections += [Rejection(method, f"it cannot read the packing {packing}") for method in dropped]
    return readers, "; only variants that read the packed weights were considered"


def _decide(
    problem: ConvProblem,
    facts: DeviceFacts,
    constraints: Constraints,
    plans: list[Plan],
    times: Mapping[str, float],
    measured: Mapping[str, float],
) -> tuple[ConvolutionMethod, Source, str]:
    first, methods = plans[0].method, {plan.method for plan in plans}
    if constraints.variant:
        return first, "forced", f"variant={constraints.variant!r} was asked for"
    if measured:
        return (
            first,
            "tuned",
            f"it was the fastest of {len(measured)} variants timed on {facts.name}",
        )
    if len(constraints.methods) == 1:
        return first, "forced", f"method={first} was asked for"
    if facts.mali_target:
        for verdict in verdicts(problem, facts.mali_target, constraints.stated_pads):
            if verdict.method in methods:
                source: Source = "known-config" if verdict.rule == 1 else "heuristic"
                return verdict.method, source, f"ACL's rule {verdict.rule}: {verdict.reason}"
        return first, "heuristic", "the first eligible candidate, as ACL's rules name no other"
    if facts.kind == "numpy":
        method, reason = _numpy_rule(problem, methods)
        return method or first, "heuristic", reason
    return first, "heuristic", _estimate_reason(facts, plans, times)


def _estimate_reason(facts: DeviceFacts, plans: list[Plan], times: Mapping[str, float]) -> str:
    best = times[plans[0].variant]
    reason = f"the lowest estimated time, {best * 1e3:.3g} ms"
    if rival := next((plan for plan in plans if plan.method is not plans[0].method), None):
        reason += f"; {rival.method} is next at {times[rival.variant] / best:.2f} times that"
    if (origin := profile_for(facts).facts.name) != facts.name:
        reason += f" (at prices measured on {origin})"
    return reason


def _numpy_rule(
    problem: ConvProblem, methods: set[ConvolutionMethod]
) -> tuple[ConvolutionMethod | None, str]:
    if problem.kernel_h * problem.kernel_w >= 81 and ConvolutionMethod.FFT in methods:
        return ConvolutionMethod.FFT, "in NumPy, FFT is used for kernels of 81 taps or more"
    if ConvolutionMethod.GEMM in methods:
        return ConvolutionMethod.GEMM, "in NumPy, one BLAS multiply is used for smaller kernels"
    return None, "the first eligible candidate"
