"""The second half of selection: which source decides among the ranked jobs, and why."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from convsel.errors import UnsupportedError
from convsel.methods.common.group_sizes import with_other_group_sizes
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import CUDA, DeviceFacts
from convsel.problem.enums import ConvolutionMethod, MethodName
from convsel.problem.problem import ConvProblem
from convsel.selection.acl_rules import matching_rules
from convsel.selection.candidates import DEFAULT_WORKSPACE, eligible_jobs, loop_note
from convsel.selection.constraints import Constraints
from convsel.selection.job import Job
from convsel.selection.known_configs import known_config
from convsel.selection.profiles import nearest_profile
from convsel.selection.ranking import WORTH_MORE_WORKSPACE, Ranking
from convsel.selection.result import Candidate, Rejection, Selection, Source, best_per_method
from convsel.selection.tuning_data import NO_TUNING, TuningData

_MIN_GAIN = 0.01
"""A smaller gain does not replace the default, however steady the timings are."""

_SIMILAR_ESTIMATE = 1.3
"""A record that lacks the default applies if it timed a variant estimated within this factor."""


_Answer = tuple[Job, Source, str]


@dataclass(frozen=True)
class Choice:
    """A selection, with the job of each of its candidates."""

    selection: Selection
    jobs: tuple[Job, ...]


def select(
    problem: ConvProblem,
    facts: DeviceFacts,
    constraints: Constraints,
    tuning: TuningData = NO_TUNING,
) -> Choice:
    """Choose a variant: the forced one, the tuned one, the table's or the heuristic's."""
    jobs, rejections = eligible_jobs(problem, facts, constraints)
    if tuning.disqualified and not constraints.variant:
        jobs = _drop_disqualified(jobs, rejections, tuning.disqualified)
    jobs, packing_note = _filter_by_packing(jobs, rejections, constraints.packing)
    decision = _Decision(problem, facts, constraints, tuning, jobs)
    winner, source, reason = decision.answer()
    measured = {name: timing.seconds for name, timing in tuning.timings.items()}
    ranked = list(decision.named.items())
    if measured or ranked[0][1] is not winner:
        ranked.sort(key=lambda each: (each[1] is not winner, measured.get(each[0], math.inf)))
    # A Mali's variants are ranked at another GPU's prices, which say nothing of its own time.
    shown = {} if decision.by_acl else decision.seconds
    candidates = [
        Candidate(
            job.variant.method,
            name,
            job.demand.workspace_bytes,
            shown.get(name),
            measured.get(name),
        )
        for name, job in ranked
    ]
    notes = (
        reason,
        packing_note,
        loop_note(facts),
        decision.workspace_note(winner),
        *tuning.notes,
    )
    reason = "; ".join(filter(None, notes))
    selection = Selection(
        winner.method, winner.name, source, reason, (*candidates,), (*rejections,)
    )
    return Choice(selection, tuple([job for _, job in ranked]))


def _drop_disqualified(
    jobs: list[Job], rejections: list[Rejection], disqualified: Mapping[str, str]
) -> list[Job]:
    refused = [
        Rejection(job.method, f"tuning disqualified {job.name}: {disqualified[job.name]}")
        for job in jobs
        if job.name in disqualified
    ]
    if len(refused) == len(jobs):
        raise UnsupportedError(f"no allowed variant is left, as {refused[0].reason}")
    rejections += refused
    return [job for job in jobs if job.name not in disqualified]


def _filter_by_packing(
    jobs: list[Job], rejections: list[Rejection], packing: str | None
) -> tuple[list[Job], str]:
    if packing is None:
        return jobs, ""
    readers = [job for job in jobs if job.packing == packing]
    if not readers:
        return jobs, f"nothing eligible reads the packing {packing}, so it is redone"
    dropped = {job.method: None for job in jobs if job.method not in {r.method for r in readers}}
    rejections += [Rejection(method, f"it cannot read the packing {packing}") for method in dropped]
    return readers, "only variants that read the packed weights were considered"


class _Decision:
    """Asks each source of a choice in turn: the caller, tuning, the tables and the heuristic."""

    def __init__(
        self,
        problem: ConvProblem,
        facts: DeviceFacts,
        constraints: Constraints,
        tuning: TuningData,
        jobs: list[Job],
    ) -> None:
        self.problem, self.facts = problem, facts
        self.constraints, self.tuning = constraints, tuning
        self.profile = tuning.profile or nearest_profile(facts)
        self.by_acl = bool(facts.mali_target) and tuning.profile is None
        ranking = Ranking(jobs, facts, self.profile, constraints.max_workspace)
        self.jobs, self.seconds = ranking.jobs, ranking.seconds
        self.named = dict(zip(ranking.names, ranking.jobs, strict=True))

    def answer(self) -> _Answer:
        if variant := self.constraints.variant:
            return self.jobs[0], "forced", f"variant={variant!r} was asked for"
        default = self._known() or self._heuristic()
        job, source, reason = self._tuned(default[0]) or default
        if self.constraints.methods is None or len(self.constraints.methods) > 1:
            return job, source, reason
        detail = f"; of its variants, {reason}" if source == "tuned" else ""
        return job, "forced", f"method={job.method} was asked for{detail}"

    def workspace_note(self, winner: Job) -> str:
        """A note if the default workspace is exceeded, or the caller's limit costs much time."""
        limit, taken = self.constraints.max_workspace, winner.demand.workspace_bytes
        if limit is None:
            if taken <= DEFAULT_WORKSPACE:
                return ""
            return (
                f"it takes {taken / 2**20:,.0f} MiB of workspace, as nothing allowed within the"
                f" default {DEFAULT_WORKSPACE // 2**20} MiB is nearly as fast"
            )
        free = eligible_jobs(
            self.problem, self.facts, replace(self.constraints, max_workspace=None)
        )
        ranking = Ranking(free[0], self.facts, self.profile, None)
        best, limited = ranking.jobs[0], self.seconds.get(self.jobs[0].name, 0.0)
        cost = limited / ranking.seconds.get(best.name, math.inf)
        if cost < WORTH_MORE_WORKSPACE or best.demand.workspace_bytes <= limit:
            return ""
        return (
            f"max_workspace={limit:,} makes this an estimated {cost:,.0f} times slower than"
            f" {best.name}, which would take {best.demand.workspace_bytes:,} bytes"
        )

    def _tuned(self, default: Job) -> _Answer | None:
        if not (timings := self.tuning.timings):
            return None
        reach, near = _SIMILAR_ESTIMATE * self.seconds.get(default.name, 0.0), False
        for job in self.jobs:
            variants = (job.variant, *with_other_group_sizes(job.variant, job.facts))
            for variant in (each for each in variants if each.name in timings):
                self.named.setdefault(variant.name, replace(job, variant=variant))
                near |= self.seconds.get(job.name, math.inf) <= reach
        timed = [name for name in self.named if name in timings]
        if default.name not in timed and not (near and self.tuning.unrestricted):
            return None
        best = self.named[min(timed, key=lambda name: timings[name].seconds)]
        fastest, among = timings[best.name], f"{len(timed)} timed on {self.facts.name}"
        reason = f"it was the fastest of {among}, at {fastest.seconds * 1e3:.3g} ms"
        if best is default or default.name not in timed:
            return best, "tuned", reason
        baseline = timings[default.name]
        gain = baseline.seconds / fastest.seconds
        if gain - 1 <= max(_MIN_GAIN, math.hypot(baseline.noise, fastest.noise)):
            return default, "tuned", f"of {among}, none beat this default by more than the noise"
        return best, "tuned", f"{reason}; the default, {default.name}, took {gain:.2f} times that"

    def _known(self) -> _Answer | None:
        row = known_config(self.problem, self.facts) if self.tuning.tables else None
        if row is None or row.variant not in self.named:
            return None
        return self.named[row.variant], "known-config", f"the table has this layer: {row.origin}"

    def _heuristic(self) -> _Answer:
        first, p = self.jobs[0], self.problem
        if self.by_acl and self.facts.mali_target:
            if p.groups == p.in_channels > 1:
                reason = "ACL has a layer of its own for depthwise, so its rules do not apply"
                return first, "heuristic", f"{reason}; this has the least estimated work"
            if p.features or p.transposed or p.gradient or p.data_type is DataType.BF16:
                reason = "ACL's rules are for plain 2-D layers in its own types"
                return first, "heuristic", f"{reason}; this has the least estimated work"
            best = best_per_method(self.jobs)
            for rule_match in matching_rules(
                p, self.facts.mali_target, self.constraints.stated_pads
            ):
                if rule_match.method in best:
                    source: Source = "known-config" if rule_match.rule == 1 else "heuristic"
                    reason = f"ACL's rule {rule_match.rule}: {rule_match.reason}"
                    return best[rule_match.method], source, reason
            return first, "heuristic", "the first eligible candidate, as ACL's rules name no other"
        if self.facts.kind == "numpy":
            best = best_per_method(self.jobs)
            method, reason = _numpy_rule(p, set(best))
            return best[method] if method else first, "heuristic", reason
        return first, "heuristic", self._estimate_reason()

    def _estimate_reason(self) -> str:
        first, facts = self.jobs[0], self.facts
        if (best := self.seconds.get(first.name)) is None:
            return "the first eligible candidate, as none has an estimate; tuning would time them"
        reason = f"the lowest estimated time, {best * 1e3:.3g} ms"
        rival = next((job for job in self.jobs if job.method != first.method), None)
        if rival and (seconds := self.seconds.get(rival.name)):
            reason += f"; {rival.method} is next at {seconds / best:.2f} times that"
        if self.tuning.profile:
            return f"{reason} (by this device's calibration)"
        fitted_on = self.profile.facts  # a GPU's serves both ways of launching
        if facts.identity not in (fitted_on.identity, replace(fitted_on, platform=CUDA).identity):
            return (
                f"{reason} (this device has no profile, so that of {fitted_on.name} is"
                " scaled to its compute units and clock; `convsel calibrate` fits its own)"
            )
        return reason


def _numpy_rule(
    problem: ConvProblem, methods: set[MethodName]
) -> tuple[ConvolutionMethod | None, str]:
    if (
        problem.taps >= 81 * problem.stride_h * problem.stride_w
        and ConvolutionMethod.FFT in methods
    ):
        return ConvolutionMethod.FFT, "in NumPy, FFT is used for kernels of 81 taps or more"
    if ConvolutionMethod.GEMM in methods:
        return ConvolutionMethod.GEMM, "in NumPy, one BLAS multiply is used for smaller kernels"
    return None, "the first eligible candidate"
