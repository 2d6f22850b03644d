"""`Job`: one variant of one problem on one device, which is all that it takes to build a plan."""

from dataclasses import dataclass, replace
from functools import cached_property

from convsel.plan.compose import sliced
from convsel.plan.plan import Plan
from convsel.plan.variant import Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import MethodName
from convsel.problem.problem import ConvProblem
from convsel.selection.estimate import estimate_seconds, work_counts
from convsel.selection.profiles import nearest_profile

_SLOWEST_RATE = 1e9
"""The assumed rate, in operations or packed bytes per second, where there is no estimate."""
_UNKNOWN_GPU = 16
"""How many times slower than an H100's a GPU's compute unit may be, at the same clock."""
_GPU_ON_CPU = 64


@dataclass
class Job:
    """A variant for a problem and a device. Its plan is built only when it is first used."""

    problem: ConvProblem
    """The problem. An empty batch launches nothing, but is planned as one image."""
    variant: Variant
    facts: DeviceFacts
    """The view of the device that it is planned for."""
    budget: int
    demand: Demand
    max_workspace: int | None = None
    emulated: bool = False
    """Whether it is written for another kind of device than the one that runs it."""

    @property
    def method(self) -> MethodName:
        """The variant's method."""
        return self.variant.method

    @property
    def name(self) -> str:
        """The variant's name, such as gemm_cpu_6x16."""
        return self.variant.name

    @property
    def packing(self) -> str:
        """The name of the variant's weight layout, for this problem."""
        return self.variant.packing(self.problem, self.facts)

    @cached_property
    def plan(self) -> Plan:
        """The variant's plan, with any launch that would take long cut into slices."""
        self.problem.check_runnable()
        plan = self.variant.plan(self.problem, self.facts, self.budget)
        if self.facts.kind == "numpy":
            return plan
        return sliced(plan, self.demand.packed_bytes / _SLOWEST_RATE, self.longest_seconds())

    def with_budget(self, budget: int) -> "Job":
        """The same job with another workspace budget."""
        demand = self.variant.demand(self.problem, self.facts, budget)
        return replace(self, budget=budget, demand=demand)

    def longest_seconds(self) -> float:
        """A pessimistic estimate of a run's time."""
        counts = work_counts(self.variant, self.demand, self.problem, self.facts)
        if (seconds := estimate_seconds(counts, nearest_profile(self.facts))) is None:
            return self.problem.flops / _SLOWEST_RATE
        unknown = self.facts.kind == "gpu" and not self.facts.tensor_cores
        return seconds * (_UNKNOWN_GPU if unknown else 1) * (_GPU_ON_CPU if self.emulated else 1)
