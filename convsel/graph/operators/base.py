"""`Operator`: what every kind of work can say of itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from convsel.graph.target import Target
from convsel.graph.values import Array, Order, Value
from convsel.plan.plan import Plan
from convsel.problem.problem import ConvProblem
from convsel.selection.result import Selection


class LayoutChoice(NamedTuple):
    """One way to lay out an operator's tensors, and about how long it then takes."""

    inputs: tuple[Order, ...]
    output: Order
    seconds: float = 0.0
    problem: ConvProblem | None = None


@dataclass(frozen=True)
class OperatorPlan:
    """An operator's plan, whose INPUT buffers are the operator's inputs in order."""

    plan: Plan
    summary: str
    parameters: Mapping[str, Callable[[], Array]] = field(default_factory=dict)
    """What to load into its buffers. Each is made when it is needed, to spare memory."""
    problem: ConvProblem | None = None
    selection: Selection | None = None
    is_portable: bool = True


@dataclass(eq=False, kw_only=True)
class Operator(ABC):
    """`nodes` are the numbers of the model's nodes that it computes, the leading one first."""

    output: Value
    nodes: tuple[int, ...] = ()

    @property
    @abstractmethod
    def inputs(self) -> tuple[Value, ...]:
        """The values that it reads."""

    @abstractmethod
    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Those worth weighing, when the inputs come in these orders."""

    @abstractmethod
    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan | None:
        """None if the output is the input's own memory."""
