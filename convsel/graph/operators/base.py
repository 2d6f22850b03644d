"""`Operator`: the base class of the nodes of a graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from convsel.graph.target import Target
from convsel.graph.values import Array, Order, Shape, Value
from convsel.plan.places import Place
from convsel.plan.plan import Plan
from convsel.problem.problem import ConvProblem
from convsel.selection.job import Job
from convsel.selection.result import Selection

Reader: TypeAlias = Callable[[str, Shape, np.dtype[Any]], Array]
"""Returns one of a plan's operands, given its name, its shape in memory and its type."""


class LayoutChoice(NamedTuple):
    """An order in memory for each of an operator's tensors, and its estimated time with those."""

    inputs: tuple[Order, ...]
    output: Order
    seconds: float = 0.0
    problem: ConvProblem | None = None


class Range(NamedTuple):
    """A part of a copy that is needless if the `elements` of one tensor have a place in another.

    `part` and `whole` count among the operator's inputs and then its output.
    """

    part: int
    whole: int
    place: Place
    elements: int


class Member(NamedTuple):
    """One of the convolutions that a plan computes, and the model's node that it is."""

    node: int
    problem: ConvProblem
    selection: Selection


@dataclass(frozen=True)
class OperatorPlan:
    """An operator's plan, whose INPUT buffers are the operator's inputs in order."""

    plan: Plan
    summary: str
    parameters: Mapping[str, Callable[[], Array]] = field(default_factory=dict)
    """What to load into its buffers. Each is made when it is needed, to spare memory."""
    problem: ConvProblem | None = None
    """The convolution that `selection` was made for."""
    selection: Selection | None = None
    job: Job | None = None
    seconds: float = 0.0
    """A pessimistic estimate of its time, or 0 if it takes about as long as moving its tensors."""
    placed: Callable[[Sequence[Place]], Plan | None] | None = None
    """Gives the plan for inputs and outputs at some places, or None if it cannot use them."""
    ranges: tuple[Range, ...] = ()
    has_planar_src: bool = False
    """Whether a convolution's source is in C order although its problem is channels-last."""
    members: tuple[Member, ...] = ()
    """The convolutions of a plan that is no variant's, for reports."""
    verify: Callable[[Reader], str | None] | None = None
    """Says what is wrong with the results of such a plan, once it has run."""
    is_portable: bool = True
    """Whether its kernels are plain OpenCL C."""

    @classmethod
    def for_any_places(
        cls, placed: Callable[[Sequence[Place]], Plan | None], operands: int, summary: str
    ) -> "OperatorPlan":
        """Return the plan that `placed` gives for operands that each have memory of their own."""
        plan = placed([Place()] * operands)
        assert plan
        return cls(plan, summary, placed=placed)


@dataclass(eq=False, kw_only=True)
class Operator(ABC):
    """`nodes` numbers the source model's nodes that it computes, the main one first."""

    output: Value
    nodes: tuple[int, ...] = ()
    side_outputs: tuple[Value, ...] = ()
    """Further results, which are in C order. Their buffers come before that of `output`."""

    @property
    @abstractmethod
    def inputs(self) -> tuple[Value, ...]:
        """The values that it reads."""

    @abstractmethod
    def layout_choices(self, orders: tuple[Order, ...], target: Target) -> list[LayoutChoice]:
        """Return the layouts that are worth comparing when the inputs arrive in these orders."""

    @abstractmethod
    def plan(self, layout: LayoutChoice, target: Target) -> OperatorPlan | None:
        """Return the launches for a layout, or None if the output is a view of the input."""
