"""`ArrayVariant`: a variant that can be planned for an `ArrayShape` as well as for a layer."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from convsel.methods.arrays.shape import ArrayShape, Numerics
from convsel.plan.plan import Buffer, Launch, Plan, Role
from convsel.plan.steps import Array
from convsel.plan.variant import Costs
from convsel.problem.correlation import DType
from convsel.problem.device_facts import DeviceFacts


class ArrayPlan(NamedTuple):
    """A plan whose sizes are in tables that are given at each run, so that many shapes share it.

    Its inputs are `src` and the operands. Its outputs are `dst` and, for FFT, the flag
    `overflowed`. The sizes of both are left open, as 0.
    """

    plan: Plan
    operands: Callable[[Array], list[Array]]
    """Makes the inputs after `src` from the weights, which are contiguous reals."""

    @classmethod
    def of(
        cls,
        launches: Iterable[Launch],
        operands: Callable[[Array], list[Array]],
        names: Iterable[str],
        outputs: Iterable[str],
        scratch: Mapping[str, int],
        paced: bool,
    ) -> Self:
        """Builds one from the `names` of its operands and the bytes of its scratch buffers."""
        buffers = (
            *(Buffer(name, 0, Role.INPUT) for name in ("src", *names)),
            *(Buffer(name, 0, Role.OUTPUT) for name in outputs),
            *(Buffer(name, size, Role.SCRATCH) for name, size in scratch.items()),
        )
        return cls(Plan(buffers, (), tuple(launches), paced), operands)


@dataclass(frozen=True)
class ArrayVariant:
    """The kernels of cl_kernels/arrays/ for one method and kind of device."""

    cpu: bool

    @abstractmethod
    def array_costs(self, s: ArrayShape, real: DType, facts: DeviceFacts, taps: int) -> Costs:
        """The work of a run in which `taps` weights of each kernel take part."""

    @abstractmethod
    def array_plan(self, s: ArrayShape, numerics: Numerics, facts: DeviceFacts) -> ArrayPlan:
        """The launches for arrays of one shape and type."""
