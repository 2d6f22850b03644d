"""What every executor can do. None knows what its plan computes."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from convsel.errors import Fault, KernelFault
from convsel.problem.infos import TensorInfo
from convsel.runtime.tensors.arrays import AnyArray

Blame: TypeAlias = Callable[[Fault], KernelFault]
"""Makes the error for a fault of a plan, with whatever report goes with it."""


def unreported(fault: Fault) -> KernelFault:
    """The error for a fault of a plan that nothing more is known of."""
    return KernelFault(str(fault), None, fault)


def build_fault(error: Exception, kernel: str) -> Fault:
    """A compiler's refusal, by its first line that names an error."""
    lines = str(error).splitlines()
    cause = next((line for line in lines if "error" in line), lines[0])
    return Fault("build", cause.strip(), kernel, str(error))


class Executor(Protocol):
    """One plan, ready to run. It owns the buffers that the plan keeps."""

    def array(self, name: str, info: TensorInfo) -> AnyArray:
        """The start of a buffer that is kept, in a shape and type."""

    def load(self, name: str, values: AnyArray) -> None:
        """Copy values to the start of a buffer that is kept."""

    def lend(self, name: str, values: AnyArray, prepares: bool) -> None:
        """Give the next run other values of a parameter, and prepare from them if asked to.

        They stay as they are until that run has started, so they need not be copied.
        """
        self.load(name, values)
        if prepares:
            self.prepare()

    def prepare(self) -> None:
        """Make the prepared buffers from the parameters."""

    def run(
        self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray], watched: bool = True
    ) -> None:
        """Run on arrays in the order of the plan's buffers, and wait if any is on the host.

        Outputs that are not `watched` are used on this queue alone, and get no event.
        """
