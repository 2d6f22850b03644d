"""What every executor can do. None knows what its plan computes."""

from collections.abc import Sequence
from typing import Protocol

from convsel.problem.infos import TensorInfo
from convsel.runtime.tensors.arrays import AnyArray


class Executor(Protocol):
    """One plan, ready to run. It owns the buffers that the plan keeps."""

    def array(self, name: str, info: TensorInfo) -> AnyArray:
        """The start of a buffer that is kept, in a shape and type."""

    def load(self, name: str, values: AnyArray) -> None:
        """Copy values to the start of a buffer that is kept."""

    def prepare(self) -> None:
        """Make the prepared buffers from the parameters."""

    def run(
        self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray], watched: bool = True
    ) -> None:
        """Run on arrays in the order of the plan's buffers, and wait if any is on the host.

        Outputs that are not `watched` are used on this queue alone, and get no event.
        """
