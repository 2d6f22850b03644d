"""`Target`: the device that work is planned for, and the choice of each convolution there."""

from dataclasses import dataclass, field, replace
from functools import partial

from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.runtime.cache import cached
from convsel.runtime.device import Device
from convsel.selection.constraints import NO_CONSTRAINTS, Constraints
from convsel.selection.estimate import estimate_seconds, work_counts
from convsel.selection.job import Job
from convsel.selection.profiles import nearest_profile
from convsel.selection.selector import Choice, select
from convsel.selection.tuning_data import NO_TUNING
from convsel.tuning.lookup import load_tuning_data

# Only the choice of layouts depends on these, so rough figures for one compute unit will do.
_BYTES_PER_SECOND = {"cpu": 25e9, "gpu": 12e9}
_OPERATIONS_PER_SECOND = 5e10
_LAUNCH_SECONDS = 5e-6


@dataclass(frozen=True)
class Target:
    """Without a `device` that is present, there are no tuning records."""

    facts: DeviceFacts
    enable_fast_math: bool = False
    device: Device | None = None
    portable: bool = False
    _choices: dict[object, Choice] = field(default_factory=dict, init=False, compare=False)
    _rates: dict[ConvProblem, tuple[Job, float]] = field(
        default_factory=dict, init=False, compare=False
    )

    @property
    def loops(self) -> bool:
        """Whether a work-item is a thread that should take a long stretch of the work."""
        return self.facts.kind == "cpu" and not self.facts.max_loop_rounds

    def choice(self, problem: ConvProblem, constraints: Constraints = NO_CONSTRAINTS) -> Choice:
        """What the selector chooses for a problem, with the device's tuning records."""
        if (problem, constraints) not in self._choices:
            self._choices[problem, constraints] = self._select(problem, constraints)
        return self._choices[problem, constraints]

    def facts_for(self, data_type: DataType) -> DeviceFacts:
        """The facts, with the instructions that a present device has for a type."""
        if not self.device:
            return self.facts
        return replace(self.facts, dots=self.device.facts_for(data_type).dots)

    def usable_facts(self, data_type: DataType) -> DeviceFacts:
        """The same, but without those instructions if the kernels must be portable."""
        return replace(self.facts, dots=()) if self.portable else self.facts_for(data_type)

    def _select(self, problem: ConvProblem, constraints: Constraints) -> Choice:
        if self.enable_fast_math:
            problem = replace(problem, enable_fast_math=True)
        if self.portable:
            constraints = replace(constraints, portable=True)
        facts = self.facts_for(problem.data_type)
        evidence = load_tuning_data(problem, facts) if self.device else NO_TUNING
        choose = partial(select, problem, facts, constraints, evidence)
        # Records may change at any time, but a choice that rests on none never does.
        return (
            cached((select, problem, facts, constraints), choose)
            if evidence == NO_TUNING
            else choose()
        )

    def job_and_rate(self, problem: ConvProblem) -> tuple[Job, float]:
        """The chosen job, and a pessimistic estimate of its seconds for each operation."""
        if problem not in self._rates:
            job = self.choice(problem).jobs[0]
            self._rates[problem] = job, job.longest_seconds() / job.problem.flops
        return self._rates[problem]

    def conv_seconds(self, problem: ConvProblem) -> float:
        """An estimate even where one layout has been tuned, so that the two compare."""
        choice = self.choice(problem)
        job = choice.jobs[0]
        return (
            choice.selection.candidates[0].estimated_seconds
            or estimate_seconds(
                work_counts(job.variant, job.demand, problem, job.facts), nearest_profile(job.facts)
            )
            or problem.flops / _OPERATIONS_PER_SECOND / self.facts.compute_units
        )

    def pass_seconds(self, size: float) -> float:
        """The time of a launch that moves some bytes in whole vectors."""
        return (
            _LAUNCH_SECONDS + size / _BYTES_PER_SECOND[self.facts.kind] / self.facts.compute_units
        )
