"""The second half of selection: ranking the eligible plans and saying why the first won."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from convsel.errors import UnsupportedError
from convsel.methods.group_sizes import base_variant, regrouped
from convsel.methods.plan import Plan
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem
from convsel.selection.acl_rules import verdicts
from convsel.selection.candidates import DEFAULT_WORKSPACE, eligible_plans
from convsel.selection.constraints import Constraints
from convsel.selection.estimate import estimate
from convsel.selection.evidence import SHIPPED, Evidence
from convsel.selection.known_configs import KnownConfig, known_config
from convsel.selection.profiles import nearest_profile
from convsel.selection.result import Candidate, Rejection, Selection, Source, leaders

_LEAST_GAIN = 0.01
"""However steady the timings, a smaller gain does not replace the default."""
_COVERED = 1.3
"""Under new limits the default may be untimed. Then a variant estimated this near it will do."""


@dataclass(frozen=True)
class Choice:
    """A selection, with the plan of each of its candidates."""

    selection: Selection
    plans: tuple[Plan, ...]


def select(
    problem: ConvProblem,
    facts: DeviceFacts,
    constraints: Constraints,
    evidence: Evidence = SHIPPED,
    *,
    every: bool = False,
) -> Choice:
    """Choose a variant: the forced one, the tuned one, the table's or the heuristic's.

    Unless `every` is set, a free choice by the heuristic weighs only each kernel's likeliest sizes.
    """
    row = known_config(problem, facts) if evidence.tables else None
    named = row or evidence.timings or evidence.disqualified
    brief = constraints.is_free and not (every or named)
    plans, rejections = eligible_plans(problem, facts, constraints, brief)
    if not constraints.variant:
        plans = _keep_qualified(plans, rejections, evidence.disqualified)
    plans, packing_note = _keep_to_packing(plans, rejections, constraints.packing)
    ranking = _Ranking(problem, facts, constraints, evidence, plans)
    winner, source, reason = ranking.decide(row)
    timings = evidence.timings
    plans = sorted(
        ranking.plans,
        key=lambda p: (
            p is not winner,
            timings[p.variant].seconds if p.variant in timings else math.inf,
        ),
    )
    # A Mali's variants are ranked at another GPU's prices, which say nothing of its own time.
    shown = {} if ranking.by_acl else ranking.times
    candidates = tuple(
        Candidate(
            plan.method,
            plan.variant,
            plan.workspace_bytes,
            shown.get(plan.variant),
            timings[plan.variant].seconds if plan.variant in timings else None,
        )
        for plan in plans
    )
    reason = "; ".join(filter(None, (reason, packing_note, *evidence.notes)))
    selection = Selection(winner.method, winner.variant, source, reason, candidates, (*rejections,))
    return Choice(selection, tuple(plans))


def _keep_qualified(
    plans: list[Plan], rejections: list[Rejection], disqualified: Mapping[str, str]
) -> list[Plan]:
    refused = [
        Rejection(plan.method, f"tuning disqualified {plan.variant}: {disqualified[plan.variant]}")
        for plan in plans
        if plan.variant in disqualified
    ]
    if len(refused) == len(plans):
        raise UnsupportedError(f"no allowed variant is left, as {refused[0].reason}")
    rejections += refused
    return [plan for plan in plans if plan.variant not in disqualified]


def _keep_to_packing(
    plans: list[Plan], rejections: list[Rejection], packing: str | None
) -> tuple[list[Plan], str]:
    if packing is None:
        return plans, ""
    readers = [plan for plan in plans if plan.packing == packing]
    if not readers:
        return plans, f"nothing eligible reads the packing {packing}, so it is redone"
    dropped = {
        plan.method: None for plan in plans if plan.method not in {r.method for r in readers}
    }
    rejections += [Rejection(method, f"it cannot read the packing {packing}") for method in dropped]
    return readers, "only variants that read the packed weights were considered"


class _Ranking:
    """The eligible plans, lowest estimate first, and each source's answer."""

    def __init__(
        self,
        problem: ConvProblem,
        facts: DeviceFacts,
        constraints: Constraints,
        evidence: Evidence,
        plans: list[Plan],
    ) -> None:
        self.problem, self.facts = problem, facts
        self.constraints, self.evidence = constraints, evidence
        self.profile = evidence.profile or nearest_profile(facts)
        self.by_acl = bool(facts.mali_target) and evidence.profile is None
        self.times: dict[str, float] = {}
        if facts.kind == "gpu" or all("_cpu" in plan.variant for plan in plans):
            self.times = {p.variant: estimate(p, problem, facts, self.profile) for p in plans}
        budget = constraints.max_workspace or DEFAULT_WORKSPACE
        self.plans = sorted(
            plans, key=lambda p: (p.workspace_bytes > budget, self.times.get(p.variant, 0.0))
        )

    def decide(self, row: KnownConfig | None) -> tuple[Plan, Source, str]:
        if variant := self.constraints.variant:
            return self.plans[0], "forced", f"variant={variant!r} was asked for"
        default = (row and self._known(row)) or self._heuristic()
        plan, source, reason = self._tuned(default[0]) or default
        if len(self.constraints.methods) > 1:
            return plan, source, reason
        detail = f"; of its variants, {reason}" if source == "tuned" else ""
        return plan, "forced", f"method={plan.method} was asked for{detail}"

    def _tuned(self, default: Plan) -> tuple[Plan, Source, str] | None:
        timings = self.evidence.timings
        if not timings:
            return None
        self.plans += [
            other
            for plan in self.plans
            for other in regrouped(plan, self.facts)
            if other.variant in timings
        ]
        timed = [plan for plan in self.plans if plan.variant in timings]
        reach = _COVERED * self.times.get(default.variant, 0.0)
        near = any(self.times.get(base_variant(p.variant), math.inf) <= reach for p in timed)
        if default not in timed and not (near and self.evidence.unconfined):
            return None
        best = min(timed, key=lambda plan: timings[plan.variant].seconds)
        fastest, among = timings[best.variant], f"{len(timed)} timed on {self.facts.name}"
        reason = f"it was the fastest of {among}, at {fastest.seconds * 1e3:.3g} ms"
        if best is default or default not in timed:
            return best, "tuned", reason
        own = timings[default.variant]
        gain = own.seconds / fastest.seconds
        if gain - 1 <= max(_LEAST_GAIN, math.hypot(own.noise, fastest.noise)):
            return default, "tuned", f"of {among}, none beat this default by more than the noise"
        return (
            best,
            "tuned",
            f"{reason}; the default, {default.variant}, took {gain:.2f} times that",
        )

    def _known(self, row: KnownConfig) -> tuple[Plan, Source, str] | None:
        for plan in self.plans:
            if plan.variant == row.variant:
                return plan, "known-config", f"the table has this layer: {row.origin}"
        return None

    def _heuristic(self) -> tuple[Plan, Source, str]:
        best = leaders(self.plans)
        first, p = self.plans[0], self.problem
        if self.by_acl and self.facts.mali_target:
            for verdict in verdicts(p, self.facts.mali_target, self.constraints.stated_pads):
                if verdict.method in best:
                    source: Source = "known-config" if verdict.rule == 1 else "heuristic"
                    reason = f"ACL's rule {verdict.rule}: {verdict.reason}"
                    return best[verdict.method], source, reason
            return first, "heuristic", "the first eligible candidate, as ACL's rules name no other"
        if self.facts.kind == "numpy":
            method, reason = _numpy_rule(p, set(best))
            return best[method] if method else first, "heuristic", reason
        return first, "heuristic", self._estimate_reason()

    def _estimate_reason(self) -> str:
        first, facts = self.plans[0], self.facts
        best = self.times[first.variant]
        reason = f"the lowest estimated time, {best * 1e3:.3g} ms"
        if rival := next((plan for plan in self.plans if plan.method is not first.method), None):
            reason += (
                f"; {rival.method} is next at {self.times[rival.variant] / best:.2f} times that"
            )
        if self.evidence.profile:
            return f"{reason} (by this device's calibration)"
        if self.profile.facts.identity != facts.identity:
            return (
                f"{reason} (this device has no profile, so that of {self.profile.facts.name} is"
                " scaled to its compute units and clock; `convsel calibrate` fits its own)"
            )
        return reason


def _numpy_rule(
    problem: ConvProblem, methods: set[ConvolutionMethod]
) -> tuple[ConvolutionMethod | None, str]:
    if problem.kernel_h * problem.kernel_w >= 81 and ConvolutionMethod.FFT in methods:
        return ConvolutionMethod.FFT, "in NumPy, FFT is used for kernels of 81 taps or more"
    if ConvolutionMethod.GEMM in methods:
        return ConvolutionMethod.GEMM, "in NumPy, one BLAS multiply is used for smaller kernels"
    return None, "the first eligible candidate"
