"""`Variant`: a kernel implementation with its tile sizes fixed, and the resources it needs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from convsel.plan.plan import Plan
from convsel.plan.steps import Product, TraceStep
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import Feature, MethodName
from convsel.problem.problem import ConvProblem

EVERY_FEATURE = frozenset(Feature)

Costs = tuple[tuple[str, dict[str, float]], ...]
"""Counts of work by kind, under the name of the kernel whose prices they take."""


class Demand(NamedTuple):
    """The work and memory of a plan. Selection uses this, so that it need not build plans."""

    costs: Costs = ()
    """The work of a run. A device's profile prices each kind."""
    packed_bytes: int = 0
    workspace_bytes: int = 0
    launches: int = 1
    squeezed: bool = False
    """Whether a larger budget of workspace would keep more of the device busy."""
    packings: int = 1
    """The number of launches that pack the weights."""


class Distribution(NamedTuple):
    """What depends on the image size in a plan, other than `LayerArguments`."""

    grid: tuple[int, ...]
    """The work-groups of the launch that has a fixed group size."""
    arguments: Mapping[str, int]
    """The integer arguments that say how the work is divided."""
    scratch: int = 0
    """The size of the plan's scratch buffer, if it has one."""
    items: int = 0
    """The work-items of the launch that has one for each item, if there is such a launch."""


class Variant(ABC):
    """The base of the variants. Each kernel family is a frozen dataclass with its tile sizes.

    `budget` is the workspace in bytes to stay within, if the variant can. A plan's tensors are the
    buffers `src`, `dst`, `weights`, `bias`, `packed` and, if the problem has one, `residual`.
    """

    features: ClassVar[frozenset[Feature]] = frozenset()
    """The features that its kernels support. It is not offered for a problem that needs another."""
    stores_rows: ClassVar[bool] = False
    """Whether the lanes of its stores run along a row of the output, and not across channels."""

    @property
    @abstractmethod
    def method(self) -> MethodName:
        """The method that it belongs to."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """The kind of device that it is written for, as in `DeviceFacts.kind`."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The variant's name, such as direct_rows_cpu_8x16. It starts with the method's."""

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
        """The entry among the `pack` prices that applies to packing its weights."""
        return "panels"

    @abstractmethod
    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the work and memory that `plan` would need, without building the plan."""

    @abstractmethod
    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Build the list of buffers and launches."""

    def distribution(
        self, p: ConvProblem, facts: DeviceFacts, budget: int, outputs: tuple[int, ...]
    ) -> Distribution | None:
        """Divide the work of `p`'s plan for another batch and output size, if it can run those.

        `outputs` has the batch and then the size along each axis. A new size changes only this and
        the sizes among the kernel's arguments, so it needs no new plan.
        """
        return None

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """Name the layout of the packed weights. Variants with the same name can share them."""
        return "plain"

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """Bound the loop iterations of one work-item, except for unrolled loops over registers.

        This matters only on a device that cuts long loops short. A variant that gives no bound is
        not offered there.
        """
        return math.inf

    def product(self, step: TraceStep) -> Product | None:
        """For a trace, return the intermediate buffer that a launch has just written, if any."""
        return None
