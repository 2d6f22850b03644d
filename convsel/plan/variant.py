"""`Variant`: one family of kernels with its knobs set, and what it demands of a device."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from convsel.plan.plan import Plan
from convsel.plan.steps import Product, Step
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import Feature, MethodName
from convsel.problem.problem import ConvProblem

EVERY_FEATURE = frozenset(Feature)

Costs = tuple[tuple[str, dict[str, float]], ...]
"""Counts of work by kind, under the name of the kernel whose prices they take."""


class Demand(NamedTuple):
    """All that selection needs of a plan, counted without building it."""

    costs: Costs = ()
    """The work of a run. A device's profile prices each kind."""
    packed_bytes: int = 0
    workspace_bytes: int = 0
    launches: int = 1
    squeezed: bool = False
    """Whether a larger budget of workspace would keep more of the device busy."""
    packings: int = 1
    """The launches that pack the weights."""


class Variant(ABC):
    """Each family of kernels is a frozen dataclass of this, with its knobs as fields.

    `budget` is the workspace to stay within, if the variant can. A plan's tensors are the buffers
    `src`, `dst`, `weights`, `bias`, `packed` and, if the problem has one, `residual`.
    """

    features: ClassVar[frozenset[Feature]] = frozenset()
    """Those that its kernels are written for. It is offered no problem that needs another."""
    stores_rows: ClassVar[bool] = False
    """Whether the lanes of its stores run along a row of the output, and not across channels."""

    @property
    @abstractmethod
    def method(self) -> MethodName:
        """The method that it belongs to."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """The kind of device that it is shaped for, as in `DeviceFacts.kind`."""

    @property
    @abstractmethod
    def name(self) -> str:
        """What users and stored records call it. It starts with the method's, in lower case."""

    @property
    def family(self) -> object:
        """Equal for variants that differ only in sizes. Tuning tries one of each first."""
        return type(self)

    @property
    def is_portable(self) -> bool:
        """Whether it is plain OpenCL C."""
        return True

    @property
    def packer(self) -> str:
        """The kind of work, among the prices of `pack`, that packing its weights is."""
        return "panels"

    @abstractmethod
    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """What `plan` would take."""

    @abstractmethod
    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """The buffers and launches."""

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """Names the layout of the packed weights. Variants with equal names can share them."""
        return "plain"

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """The most rounds of loops in a work-item, on any data. Loops over registers do not count.

        Only a device that cuts loops short asks, and it is offered no variant that cannot say.
        """
        return math.inf

    def product(self, step: Step) -> Product | None:
        """For a trace: the intermediate that a launch has just written, if there is one."""
        return None
