"""The weight gradient of a transposed convolution: its adjoint's, with the two inputs swapped."""

from dataclasses import dataclass, replace
from functools import lru_cache

from convsel.methods.common.in_numpy import HostVariant
from convsel.methods.common.planner import tensor_buffers
from convsel.methods.method import Method
from convsel.plan.plan import Plan, View
from convsel.plan.steps import Array, Operands, Product, Step
from convsel.plan.variant import EVERY_FEATURE, Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import MethodName
from convsel.problem.problem import ConvProblem
from convsel.problem.stand_ins import adjoint

_SWAP = {"src": View("weights"), "weights": View("src")}


@lru_cache(16)
def _plain(p: ConvProblem) -> ConvProblem:
    return adjoint(p).weight_gradient()


def _swapped(operands: Operands) -> Operands:
    return Operands(_plain(operands.problem), operands.weights, operands.src, operands.work)


@dataclass(frozen=True)
class _OfAdjoint(Variant):
    inner: Variant

    features = EVERY_FEATURE

    @property
    def method(self) -> MethodName:
        """The adjoint's."""
        return self.inner.method

    @property
    def name(self) -> str:
        """The adjoint's, and how it is reached."""
        return f"{self.inner.name}_swapped"


@dataclass(frozen=True)
class Swapped(_OfAdjoint):
    """The adjoint's kernels, on the caller's own tensors."""

    @property
    def kind(self) -> str:
        """The adjoint's."""
        return self.inner.kind

    @property
    def family(self) -> object:
        """The adjoint's."""
        return self.inner.family

    @property
    def is_portable(self) -> bool:
        """Whether the adjoint's is."""
        return self.inner.is_portable

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """The adjoint's."""
        return self.inner.demand(_plain(p), facts, budget)

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """The adjoint's."""
        return self.inner.loop_rounds(_plain(p), facts, budget)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """The adjoint's launches."""
        plan = self.inner.plan(_plain(p), facts, budget)
        tensors = {buffer.name: buffer for buffer in tensor_buffers(p, 0)}
        return replace(
            plan,
            buffers=tuple(tensors.get(buffer.name, buffer) for buffer in plan.buffers),
            run=tuple(replace(each, arguments={**each.arguments, **_SWAP}) for each in plan.run),
        )

    def product(self, step: Step) -> Product | None:
        """The adjoint's."""
        return self.inner.product(replace(step, operands=_swapped(step.operands)))


@dataclass(frozen=True)
class NumpySwapped(_OfAdjoint, HostVariant):
    """The same in NumPy."""

    def all_sums(self, operands: Operands) -> Array:
        """The adjoint's, as the two share their weights."""
        assert isinstance(self.inner, HostVariant)
        return self.inner.all_sums(_swapped(operands))


def lowering(method: Method, p: ConvProblem) -> Method | str:
    """A method's weight gradient as it takes a transposed problem, or why it does not."""
    if reason := method.rejection and method.rejection(_plain(p)):
        return reason

    def variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
        kind = NumpySwapped if facts.kind == "numpy" else Swapped
        return [kind(each) for each in method.offered(_plain(p), facts)]

    return Method(method.name, variants)
