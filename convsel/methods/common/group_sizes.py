"""Variants that differ from another only in the size of their work-groups. Tuning finds them."""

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
    """The same kernels, with those that leave the size free in work-groups of `size`."""

    size: int

    @property
    def name(self) -> str:
        """The base's, and the size."""

        return f"{self.inner.name}_wg{self.size}"

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """The base's: only a timing tells the sizes apart."""

        return self.inner.demand(p, facts, budget)

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """The base's."""

        return self.inner.loop_rounds(p, facts, budget)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """The base's, resized."""

        plan, size = self.inner.plan(p, facts, budget), self.size

        run = (
            replace(each, groups=(ceil_div(each.items, size),), group_size=size)
            if each.items
            else each
            for each in plan.run
        )

        return replace(plan, run=tuple(run))

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """The base's."""

        return self.inner.packing(p, facts)

    def product(self, step: TraceStep) -> Product | None:
        """The base's."""

        return self.inner.product(step)


def with_other_group_sizes(variant: Variant, facts: DeviceFacts) -> list[WithGroupSize]:
    """A variant at each other size. They differ from it only if a launch of its has `items`."""

    return [WithGroupSize(variant, size) for size in _SIZES if size <= facts.max_group_size]
