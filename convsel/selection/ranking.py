"""`Ranking`: the eligible jobs in the order of their estimates."""

import math

from convsel.problem.device_facts import DeviceFacts
from convsel.selection.candidates import DEFAULT_WORKSPACE, MemoryLimits
from convsel.selection.estimate import estimate_seconds, work_counts
from convsel.selection.job import Job
from convsel.selection.profiles import Profile, nearest_profile

WORTH_MORE_WORKSPACE = 1.5
"""How many times faster a job must be to take more than the default workspace."""
_PER_EXCESS = 0.14
"""The exponent that asks for a further tenth of speed for each doubling of the workspace."""


class Ranking:
    """Sorts jobs by estimate. A job with work that has no price has no estimate, and comes last."""

    def __init__(
        self, jobs: list[Job], facts: DeviceFacts, profile: Profile, limit: int | None
    ) -> None:
        self._facts, self._profile, self._limit = facts, profile, limit
        ranked = [
            self._rank_with_best_budget(job) if job.demand.squeezed else self._rank(job)
            for job in jobs
        ]
        ranked.sort(key=lambda each: each[0])
        self.jobs = [job for _, _, job in ranked]
        self.names = [job.variant.name for job in self.jobs]
        self.seconds = {n: s for n, (_, s, _) in zip(self.names, ranked, strict=True) if s}
        """The estimated seconds, by the name of each variant that has an estimate."""

    def _rank(self, job: Job) -> tuple[float, float | None, Job]:
        """The job's sort key, its estimate, and the job."""
        counts = work_counts(job.variant, job.demand, job.problem, job.facts)
        # On a CPU, a GPU's prices give its variants an order, but no time.
        profile = nearest_profile(job.facts) if job.emulated else self._profile
        if (seconds := estimate_seconds(counts, profile)) is None:
            return math.inf, None, job
        place, excess = seconds, job.demand.workspace_bytes / DEFAULT_WORKSPACE
        if excess > 1 and self._limit is None:
            place *= WORTH_MORE_WORKSPACE * excess**_PER_EXCESS
        return place, None if job.emulated else seconds, job

    def _rank_with_best_budget(self, job: Job) -> tuple[float, float | None, Job]:
        """Like `_rank`, with the job's best workspace budget if the caller set none."""
        memory, options = MemoryLimits(job.problem, self._facts, self._limit), [self._rank(job)]
        while self._limit is None and job.demand.squeezed and 0 < job.budget < memory.max_budget:
            job = job.with_budget(min(4 * job.budget, memory.max_budget))
            if memory.holds(job):
                options.append(self._rank(job))
        return min(options, key=lambda each: each[0])
