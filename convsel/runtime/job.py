"""`Job`: a plan with all else that it takes to build it again, here or in another process."""

from dataclasses import dataclass

from convsel.methods.bindings import Bindings
from convsel.methods.plan import Plan, Program
from convsel.problem.problem import ConvProblem
from convsel.runtime.sources import source_of

COMMON_ARGUMENTS = ("src", "dst", "weights", "packed", "bias", "terms", "layer")
"""What every kernel starts with, as in cl_kernels/common/conv.h."""


@dataclass(frozen=True)
class Job:
    """One variant of one problem."""

    problem: ConvProblem
    plan: Plan
    max_workspace: int | None = None
    reported: bool = True
    """Whether a fault leaves a report. A replay of a fault does not."""

    def source(self, program: Program, on_cpu: bool) -> str:
        """The whole text of one of the plan's programs."""
        defines = Bindings(self.problem).defines() | {"CPU_DEVICE": int(on_cpu)}
        return source_of(program.path, {**defines, **program.defines})
