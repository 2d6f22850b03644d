"""What every runtime provides: a built plan, and the memory of its weights.

A runtime allocates, builds and launches. It does not know what a plan computes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from convsel.errors import ArgumentError, Fault, KernelFault
from convsel.plan.plan import TABLES, WEIGHTS, Buffer, Plan, Role
from convsel.problem.infos import TensorInfo
from convsel.runtime.device import Device
from convsel.runtime.host import BYTE, array_at

Array: TypeAlias = Any
"""A NumPy array, or an array in the memory of the runtime's own device."""

ErrorHandler: TypeAlias = Callable[[Fault], KernelFault]
"""Makes the error for a fault of a plan, and writes any report that goes with it."""


def unreported(fault: Fault) -> KernelFault:
    """The error for a fault that gets no report."""
    return KernelFault(str(fault), None, fault)


def build_fault(error: Exception, kernel: str) -> Fault:
    """Describe a failed build by the compiler's first line that names an error."""
    lines = str(error).splitlines()
    cause = next((line for line in lines if "error" in line), lines[0])
    return Fault("build", cause.strip(), kernel, str(error))


class Allocator(NamedTuple):
    """A caller's stream-ordered source of CUDA memory, which must also work during a capture."""

    allocate: Callable[[int, int], int]
    """Takes a size and a stream (0 for the default one), and returns an address."""
    free: Callable[[int], object]


class PackedWeights(ABC):
    """The memory of a plan's parameters, and of what `prepare` makes from them.

    Each buffer is allocated when it is first used. Any executable whose plan has the same such
    buffers can run with it.
    """

    def __init__(self, plan: Plan) -> None:
        self.buffers = {each.name: each for each in plan.having(*WEIGHTS)}
        self._memory: dict[str, Any] = {}
        self.version = object()
        """Changes whenever a buffer is given other memory."""

    def memory(self, name: str) -> Any:
        """The runtime's own handle of a buffer."""
        if name not in self._memory:
            self._memory.setdefault(name, self._allocate(self.buffers[name]))
        return self._memory[name]

    def share(self, name: str, memory: Any) -> None:
        """Use the `memory` of another object's buffer, which nothing may write any more."""
        self._memory[name], self.version = memory, object()

    def release(self, name: str) -> None:
        """Free a buffer that no run reads."""
        self._memory.pop(name, None)
        self.version = object()

    @abstractmethod
    def load(self, name: str, values: Array) -> None:
        """Copy values to the start of a buffer. They may change as soon as this returns."""

    @abstractmethod
    def array(self, name: str, info: TensorInfo) -> Array:
        """The start of a buffer, in a shape and type."""

    @abstractmethod
    def _allocate(self, buffer: Buffer) -> Any:
        """New memory, with the buffer's first contents if it has any."""


class Executable(ABC):
    """A plan whose kernels are built. It keeps nothing of a call, so threads may share it."""

    def __init__(self, device: Device, plan: Plan, on_fault: ErrorHandler = unreported) -> None:
        self.device, self.plan, self.on_fault = device, plan, on_fault
        self.inputs, self.outputs = plan.having(Role.INPUT), plan.having(Role.OUTPUT)

    @abstractmethod
    def new_weights(self) -> PackedWeights:
        """Memory for the plan's parameters, which are then still to be loaded and prepared."""

    def resized(self, plan: Plan) -> "Executable":
        """The executable of a plan that differs only in its sizes, tables and numbers.

        It runs with the same weights, and needs no new program.
        """
        return type(self)(self.device, plan, self.on_fault)

    @abstractmethod
    def launch(self, numbers: Sequence[int], weights: PackedWeights) -> None:
        """Start some launches that take no input or output, numbered on from `prepare`."""

    def prepare(self, weights: PackedWeights) -> None:
        """Make the prepared buffers from the parameters."""
        self.launch(range(len(self.plan.prepare)), weights)

    @abstractmethod
    def run(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        weights: PackedWeights,
        record_event: bool = True,
    ) -> None:
        """Run on arrays in the order of the plan's buffers.

        The call waits if the first input or an output is on the host. Outputs that are used on
        the device's own queue alone need no `record_event`.
        """

    def run_at(
        self,
        addresses: Sequence[int],
        weights: PackedWeights,
        stream: int | None = None,
        allocator: Allocator | None = None,
        keep_alive: object = None,
    ) -> None:
        """Run on the dense inputs, and then outputs, at some addresses. No two may overlap.

        With a `stream` they are in CUDA memory that is ready for that stream, and the call does not
        wait. Otherwise they are on the host, and it does. `keep_alive` owns them.
        """
        arrays = [
            self.bytes_at(address, buffer.size - buffer.padding, stream, keep_alive)
            for buffer, address in zip(self.inputs + self.outputs, addresses, strict=True)
        ]
        self.run(arrays[: len(self.inputs)], arrays[len(self.inputs) :], weights)

    def bytes_at(self, address: int, size: int, stream: int | None, owner: object) -> Array:
        """A view of host memory, or of CUDA memory that is ready for a `stream`."""
        if stream is not None:
            raise ArgumentError(f"{self.device.name} cannot use CUDA memory")
        return array_at(address, (size,), None, BYTE, owner)


def equal_tables(plan: Plan, other: Plan) -> set[str]:
    """Return the names of the tables that have the same contents in two plans."""
    first, second = ({(each.name, each.data) for each in p.having(*TABLES)} for p in (plan, other))
    return {name for name, _ in first & second}
