"""`ArrayVariant`: a variant that can be planned for an `ArrayShape` as well as for a layer."""

from abc import abstractmethod
from dataclasses import dataclass

from convsel.methods.arrays.array_plan import ArrayPlan
from convsel.methods.arrays.layers import array_facts, layer_plan, numerics_of, shape_of
from convsel.methods.arrays.shape import ArrayShape, Numerics
from convsel.plan.plan import Plan
from convsel.plan.variant import EVERY_FEATURE, Costs, Demand, Variant
from convsel.problem.correlation import DType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem


@dataclass(frozen=True)
class ArrayVariant(Variant):
    """The kernels of cl_kernels/arrays/ for one method and kind of device.

    A layer runs one only if it is named. Selection weighs the kernels that are built for one size
    of filter.
    """

    cpu: bool

    features = EVERY_FEATURE

    @property
    def kind(self) -> str:
        """The kind of device that it is shaped for."""
        return "cpu" if self.cpu else "gpu"

    @property
    def name(self) -> str:
        """Such as direct_arrays_cpu. It is also the family of the variant's prices."""
        return f"{self.method.lower()}_arrays_{self.kind}"

    @abstractmethod
    def array_costs(self, s: ArrayShape, real: DType, facts: DeviceFacts, taps: int) -> Costs:
        """The work of a run in which `taps` weights of each kernel take part."""

    @abstractmethod
    def array_plan(self, s: ArrayShape, numerics: Numerics, facts: DeviceFacts) -> ArrayPlan:
        """The launches for arrays of one shape and type."""

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """What `plan` takes. No query weighs this variant, so it may build the plan to see."""
        costs = self.array_costs(shape_of(p), p.data_type.dtype, array_facts(p, facts), p.taps)
        plan = self.plan(p, facts, budget)
        return Demand(costs, 0, plan.workspace_bytes, len(plan.run), packings=0)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """The plan of a layer that `takes_layer`."""
        arrays = self.array_plan(shape_of(p), numerics_of(p), array_facts(p, facts))
        return layer_plan(p, facts, arrays)
