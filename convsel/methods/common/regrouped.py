"""Variants that differ from another only in the size of their work-groups. Tuning finds them."""

from dataclasses import dataclass, replace

from convsel.plan.plan import Plan
from convsel.plan.sizes import ceil_div
from convsel.plan.steps import Product, TraceStep
from convsel.plan.variant import Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import MethodName
from convsel.problem.problem import ConvProblem

_SIZES = (64, 256)


@dataclass(frozen=True)
class Regrouped(Variant):
    """The same kernels, with those that leave the size free in work-groups of `size`."""

    base: Variant
    size: int

    @property
    def method(self) -> MethodName:
        """The base's."""
        return self.base.method

    @property
    def kind(self) -> str:
        """The base's."""
        return self.base.kind

    @property
    def name(self) -> str:
        """The base's, and the size."""
        return f"{self.base.name}_wg{self.size}"

    @property
    def is_portable(self) -> bool:
        """The base's."""
        return self.base.is_portable

    @property
    def packer(self) -> str:
        """The base's."""
        return self.base.packer

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """The base's: only a timing tells the sizes apart."""
        return self.base.demand(p, facts, budget)

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """The base's."""
        return self.base.loop_rounds(p, facts, budget)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """The base's, resized."""
        plan, size = self.base.plan(p, facts, budget), self.size
        run = (
            replace(each, groups=(ceil_div(each.items, size),), group_size=size)
            if each.items
            else each
            for each in plan.run
        )
        return replace(plan, run=tuple(run))

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """The base's."""
        return self.base.packing(p, facts)

    def product(self, step: TraceStep) -> Product | None:
        """The base's."""
        return self.base.product(step)


def regroupings(variant: Variant, facts: DeviceFacts) -> list[Regrouped]:
    """A variant at each other size. They differ from it only if a launch of its has `items`."""
    return [Regrouped(variant, size) for size in _SIZES if size <= facts.max_group_size]
