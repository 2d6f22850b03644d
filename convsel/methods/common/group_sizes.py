"""Variants that differ from another only in their work-group size. Only tuning chooses them."""

from dataclasses import dataclass, replace

from convsel.methods.common.wrapper import WrapperVariant
from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div
from convsel.plan.steps import Product, TraceStep
from convsel.plan.variant import Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

_SIZES = (64, 256)


@dataclass(frozen=True)
class WithGroupSize(WrapperVariant):
    """Runs the inner variant in work-groups of `size`, in each launch that leaves the size free."""

    size: int

    @property
    def name(self) -> str:
        """The variant's name, such as direct_gpu_4x4_wg64."""
        return f"{self.inner.name}_wg{self.size}"

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """The inner variant's demand. Only a timing can tell the sizes apart."""
        return self.inner.demand(p, facts, budget)

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """The inner variant's bound on loop iterations."""
        return self.inner.loop_rounds(p, facts, budget)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """The inner variant's plan, with its launches resized."""
        plan, size = self.inner.plan(p, facts, budget), self.size
        run = (
            replace(each, groups=(ceil_div(each.items, size),), group_size=size)
            if each.items
            else each
            for each in plan.run
        )
        return replace(plan, run=tuple(run))

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """The name of the inner variant's weight layout."""
        return self.inner.packing(p, facts)

    def product(self, step: TraceStep) -> Product | None:
        """The inner variant's intermediate result, for a trace."""
        return self.inner.product(step)


def with_other_group_sizes(variant: Variant, facts: DeviceFacts) -> list[WithGroupSize]:
    """The variant at each other work-group size. That changes only launches that have `items`."""
    return [WithGroupSize(variant, size) for size in _SIZES if size <= facts.max_group_size]
