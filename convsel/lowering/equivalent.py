"""`EquivalentVariant`: a variant of another problem that computes the same on the same memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from convsel.methods.common.in_numpy import HostVariant
from convsel.methods.common.planner import tensor_buffers
from convsel.methods.common.wrapper import WrapperVariant
from convsel.methods.method import Method
from convsel.plan.plan import Launch, Plan, View
from convsel.plan.steps import Array, Operands, Product, TraceStep
from convsel.plan.variant import EVERY_FEATURE, Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

_SWAP = {"src": "weights", "weights": "src"}


class Equivalence(NamedTuple):
    """How to turn a problem into an equivalent one, and the suffix of its variants' names."""

    suffix: str
    problem: Callable[[ConvProblem], ConvProblem]
    swaps: bool = False
    """Whether the input and the weights change places."""

    def operands(self, given: Operands) -> Operands:
        """The operands of the equivalent problem."""
        q, (x, w) = self.problem(given.problem), (given.src, given.weights)[:: 1 - 2 * self.swaps]
        return Operands(q, x.reshape(q.src_shape), w.reshape(q.weights_shape), given.work)

    def of(self, method: Method, p: ConvProblem) -> Method | str:
        """The method as it runs the equivalent problem, or the reason why it cannot."""
        if reason := method.rejection and method.rejection(self.problem(p)):
            return reason

        def variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
            kind = NumpyEquivalentVariant if facts.kind == "numpy" else EquivalentVariant
            return [kind(each, self) for each in method.offered(self.problem(p), facts)]

        return Method(method.name, variants)


@dataclass(frozen=True)
class _OfEquivalent(WrapperVariant):
    equivalence: Equivalence

    features = EVERY_FEATURE

    @property
    def name(self) -> str:
        """The variant's name, such as winograd_f6x3_f1x1_cpu_12x16_along_depth."""
        return f"{self.inner.name}_{self.equivalence.suffix}"


@dataclass(frozen=True)
class EquivalentVariant(_OfEquivalent):
    """Runs the equivalent problem's kernels on the caller's own tensors."""

    @property
    def family(self) -> object:
        """The inner variant's family."""
        return self.inner.family

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """The name of the inner variant's weight layout."""
        return self.inner.packing(self.equivalence.problem(p), facts)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """The inner variant's demand, for the equivalent problem."""
        return self.inner.demand(self.equivalence.problem(p), facts, budget)

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """The inner variant's bound on loop iterations."""
        return self.inner.loop_rounds(self.equivalence.problem(p), facts, budget)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """The equivalent problem's plan, with the input and the weights swapped if need be."""
        plan = self.inner.plan(self.equivalence.problem(p), facts, budget)
        if not self.equivalence.swaps:
            return plan
        tensors = {each.name: each for each in tensor_buffers(p, 0) if each.name in _SWAP}
        return replace(
            plan,
            buffers=tuple(tensors.get(buffer.name, buffer) for buffer in plan.buffers),
            run=tuple(map(_swapped, plan.run)),
        )

    def product(self, step: TraceStep) -> Product | None:
        """The inner variant's intermediate result, for a trace."""
        return self.inner.product(replace(step, operands=self.equivalence.operands(step.operands)))


def _swapped(launch: Launch) -> Launch:
    """Swap the input and the weights by buffer, as a launch's `src` may be a copy."""
    moved = {
        name: replace(view, buffer=_SWAP[view.buffer])
        for name, view in launch.arguments.items()
        if isinstance(view, View) and view.buffer in _SWAP
    }
    return replace(launch, arguments={**launch.arguments, **moved})


@dataclass(frozen=True)
class NumpyEquivalentVariant(_OfEquivalent, HostVariant):
    """Runs the equivalent problem in NumPy."""

    kind = "numpy"

    def all_sums(self, operands: Operands) -> Array:
        """The equivalent problem's sums, reshaped for this one."""
        assert isinstance(self.inner, HostVariant)
        p, sums = operands.problem, self.inner.all_sums(self.equivalence.operands(operands))
        first, channels, *sizes = p.dst_shape
        return sums.reshape(p.dst_shape if p.channels_last else (first, *sizes, channels))
