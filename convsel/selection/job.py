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

"""Operations, or packed bytes, in a second, where nothing better is known."""

_UNKNOWN_GPU = 16

"""How many times slower than an H100's a GPU's compute unit may be, at the same clock."""

_GPU_ON_CPU = 64


@dataclass
class Job:
    """A query weighs dozens of these and runs none, so the plan is built when it is first read."""

    problem: ConvProblem

    """An empty batch launches nothing, but is planned as one image."""

    variant: Variant

    facts: DeviceFacts

    """Those that it is planned for."""

    budget: int

    demand: Demand

    max_workspace: int | None = None

    emulated: bool = False

    """Whether it is shaped for another kind of device than the one that runs it."""

    @property
    def method(self) -> MethodName:
        """The variant's."""

        return self.variant.method

    @property
    def name(self) -> str:
        """The variant's."""

        return self.variant.name

    @property
    def packing(self) -> str:
        """The variant's, for this problem."""

        return self.variant.packing(self.problem, self.facts)

    @cached_property
    def plan(self) -> Plan:
        """The variant's, with any launch that would take long cut up."""

        self.problem.check_runnable()

        plan = self.variant.plan(self.problem, self.facts, self.budget)

        if self.facts.kind == "numpy":
            return plan

        return sliced(plan, self.demand.packed_bytes / _SLOWEST_RATE, self.longest_seconds())

    def with_budget(self, budget: int) -> "Job":
        """The same within another workspace."""

        demand = self.variant.demand(self.problem, self.facts, budget)

        return replace(self, budget=budget, demand=demand)

    def longest_seconds(self) -> float:
        """A pessimistic estimate of a run's time."""

        counts = work_counts(self.variant, self.demand, self.problem, self.facts)

        if (seconds := estimate_seconds(counts, nearest_profile(self.facts))) is None:
            return self.problem.flops / _SLOWEST_RATE

        unknown = self.facts.kind == "gpu" and not self.facts.tensor_cores

        return seconds * (_UNKNOWN_GPU if unknown else 1) * (_GPU_ON_CPU if self.emulated else 1)
