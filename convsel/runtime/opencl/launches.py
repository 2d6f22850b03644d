"""Building a list of launches, and starting them on an OpenCL queue."""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pyopencl as cl

from convsel.errors import Fault, GroupTooLarge
from convsel.plan.plan import Launch, View
from convsel.runtime.executable import ErrorHandler, build_fault
from convsel.runtime.opencl.arrays import foreign_events
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.opencl.direct_calls import eventless_launch, pointer_setter, set_bytes
from convsel.runtime.opencl.kernels import largest_group, make_kernel
from convsel.runtime.sources import source_of

_INT = struct.Struct("=i")


class BuiltLaunch(NamedTuple):
    """A kernel and its arguments. The launches of several sizes may share the kernel."""

    launch: Launch
    kernel: cl.Kernel
    handle: int
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    operands: tuple[tuple[int, int], ...]
    """The position of each argument that is an input or output, and the number of that."""
    internal: tuple[tuple[int, View], ...]
    """The position and view of every other buffer."""
    kernel_values: dict[int, bytes | None]
    """The numbers and structs that the kernel was last given, at whatever size."""
    values: tuple[tuple[int, bytes], ...]
    """The position and bytes of each number and struct."""
    start_without_event: Callable[[], bool | int]

    def set_values(self) -> None:
        """Set the numbers and structs that differ from those that the kernel has."""
        for position, value in self.values:
            if self.kernel_values.get(position) != value:
                self.kernel_values[position] = None
                set_bytes(self.kernel, position, value)
                self.kernel_values[position] = value

    def bind(self, resolve: Callable[[View], cl.Buffer]) -> None:
        """Set the buffers that are neither inputs nor outputs."""
        for position, view in self.internal:
            self.kernel.set_arg(position, resolve(view))


class Launcher:
    """Builds and starts the launches of one plan. Its caller holds the device's lock."""

    def __init__(self, device: OpenCLDevice, on_fault: ErrorHandler, paced: bool) -> None:
        self._device, self._queue = device, device.queue
        self._on_fault, self._paced = on_fault, paced
        self._set_pointer = pointer_setter()

    def build(self, launches: Sequence[Launch], numbers: Mapping[str, int]) -> list[BuiltLaunch]:
        """Build the launches. `numbers` has the number of each input and output."""
        built, sources = [], dict[int, str]()
        for launch in launches:
            if (key := id(launch.program)) not in sources:  # rounds share their programs
                sources[key] = source_of(launch.program.path, launch.program.defines)
            kernel, operands, internal = self._kernel(sources[key], launch), [], []
            for position, argument in enumerate(launch.arguments.values()):
                if argument is None:
                    kernel.set_arg(position, None)
                elif not isinstance(argument, View):
                    continue
                elif argument.buffer in numbers:
                    operands.append((position, numbers[argument.buffer]))
                else:
                    internal.append((position, argument))
            built.append(self._sized(launch, kernel, tuple(operands), tuple(internal), {}))
        return built

    def resize(self, built: Sequence[BuiltLaunch], launches: Sequence[Launch]) -> list[BuiltLaunch]:
        """The same kernels and buffers, with the numbers and grids of other launches."""
        return [
            self._sized(launch, old.kernel, old.operands, old.internal, old.kernel_values)
            for old, launch in zip(built, launches, strict=True)
        ]

    def _sized(self, launch: Launch, kernel: cl.Kernel, *shared: Any) -> BuiltLaunch:
        values = [
            (position, value if isinstance(value, bytes) else _INT.pack(value))
            for position, value in enumerate(launch.arguments.values())
            if not (value is None or isinstance(value, View))
        ]
        handle, sizes = kernel.int_ptr, (launch.global_size, launch.local_size)
        start = eventless_launch(self._queue, kernel, *sizes)
        operands, internal, given = shared
        return BuiltLaunch(
            launch, kernel, handle, *sizes, operands, internal, given, (*values,), start
        )

    def start(
        self,
        launches: list[BuiltLaunch],
        operands: Sequence[Any] = (),
        events: list[cl.Event] | None = None,
        wants_event: bool = False,
    ) -> cl.Event | None:
        """Start some launches after `events`, and return the last one's event if it is wanted.

        An operand is a buffer, an SVM object or a host address.
        """
        # The queue is in order, and naming its own events would only cost the driver time.
        recent, waits, done = self._device.recent_events, None, None
        if events and (unknown := [event for event in events if event not in recent]):
            waits = foreign_events(self._queue, unknown)
        # The caller may complete a user event only once this has returned.
        may_wait = self._paced and all(event.command_queue for event in waits or ())
        self._device.on_fault = self._on_fault
        for built in launches:
            for position, number in built.operands:
                if type(operand := operands[number]) is not int:
                    built.kernel.set_arg(position, operand)
                elif status := self._set_pointer(built.handle, position, operand):
                    cause = f"OpenCL refused a pointer with status {status}"
                    raise self._on_fault(Fault("launch", cause, built.launch.kernel))
            if self._paced:
                for offset, size in built.launch.pieces():
                    before, done, waits = done, self._enqueue(built, size, offset, waits), None
                    if before and may_wait:  # signals are handled between two such waits
                        self._queue.flush()
                        before.wait()
            elif waits or (wants_event and built is launches[-1]) or built.start_without_event():
                done, waits = self._enqueue(built, built.global_size, None, waits), None
        return done if wants_event else None

    def _enqueue(
        self,
        built: BuiltLaunch,
        size: tuple[int, ...],
        offset: tuple[int, ...] | None,
        waits: list[cl.Event] | None,
    ) -> cl.Event:
        try:
            done = cl.enqueue_nd_range_kernel(
                self._queue, built.kernel, size, built.local_size, offset, waits
            )
        except cl.Error as error:
            raise self._on_fault(Fault("launch", str(error), built.launch.kernel)) from error
        self._device.recent_events.appendleft(done)
        return done

    def _kernel(self, source: str, launch: Launch) -> cl.Kernel:
        try:
            kernel = make_kernel(self._device.program(source), launch.kernel)
            largest = largest_group(kernel, self._device.opencl)
        except cl.Error as error:
            raise self._on_fault(build_fault(error, launch.kernel)) from None
        if launch.group_size <= largest:
            return kernel
        cause = (
            f"the driver allows {launch.kernel} work-groups of {largest}, not {launch.group_size}"
        )
        refusal = GroupTooLarge(cause, None, Fault("launch", cause, launch.kernel))
        refusal.largest = largest
        raise refusal
