"""`ArrayPlan`: a plan for arrays, and how to make its operands from a kernel."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from convsel.plan.plan import Buffer, Launch, Plan, Role
from convsel.plan.steps import Array


class ArrayPlan(NamedTuple):
    """A plan whose sizes are in tables that are given at each run, so that many shapes share it.

    Its inputs are `src` and the operands. Its outputs are `dst` and, for FFT, the flag
    `overflowed`. The sizes of both are left open, as 0.
    """

    plan: Plan
    operands: Callable[[Array], list[Array]]
    """Makes the inputs after `src` from the weights, which are contiguous reals."""

    def with_constant_tables(self) -> Plan:
        """The plan with the weights as its only operand, if the others do not depend on them."""
        names = [each.name for each in self.plan.having(Role.INPUT)[2:]]
        return with_constants(
            self.plan, dict(zip(names, self.operands(np.ones(1))[1:], strict=True))
        )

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


def with_constants(plan: Plan, tables: Mapping[str, Array]) -> Plan:
    """The plan with some of its inputs, by name, as tables of its own."""
    buffers = [
        Buffer(b.name, tables[b.name].nbytes, Role.CONSTANT, tables[b.name].tobytes())
        if b.name in tables
        else b
        for b in plan.buffers
    ]
    return replace(plan, buffers=tuple(buffers))
