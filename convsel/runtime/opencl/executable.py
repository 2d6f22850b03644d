"""Running a plan on an OpenCL device."""

import ctypes
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
import pyopencl as cl

from convsel.errors import Fault
from convsel.plan.plan import TABLES, Buffer, Plan, Role, View
from convsel.problem.infos import TensorInfo
from convsel.runtime.executable import (
    Allocator,
    Array,
    ErrorHandler,
    Executable,
    PackedWeights,
    equal_tables,
    unreported,
)
from convsel.runtime.opencl.arrays import DeviceArray, fill_buffer, is_in_buffer
from convsel.runtime.opencl.builds import build_ahead
from convsel.runtime.opencl.device import OpenCLDevice, device_errors, wait_for_host_memory
from convsel.runtime.opencl.direct_calls import pointer_setter
from convsel.runtime.opencl.launches import BuiltLaunch, Launcher
from convsel.runtime.opencl.memory import Allocation, allocate_for
from convsel.runtime.opencl.operands import VECTOR_ALIGNMENT, OperandBinder


class OpenCLWeights(PackedWeights):
    """Weights in buffers of one queue, which orders every use of them."""

    def __init__(self, device: OpenCLDevice, plan: Plan) -> None:
        super().__init__(plan)
        self._device = device

    def load(self, name: str, values: Array) -> None:
        """Copy values to the start of a buffer."""
        if values.size:
            with device_errors(self._device.name):
                fill_buffer(self._device.queue, self.memory(name).buffer, values)

    def array(self, name: str, info: TensorInfo) -> DeviceArray:
        """The start of a buffer, in a shape and type."""
        buffer = self.memory(name).buffer
        return DeviceArray(self._device.queue, info.shape, info.data_type.dtype, data=buffer)

    def _allocate(self, buffer: Buffer) -> Allocation:
        with device_errors(self._device.name):
            return allocate_for(self._device.queue, buffer)


class _KernelArguments:
    """Whose sizes, weights and scratch the kernels of a run were last given."""

    version: object = None


class OpenCLExecutable(Executable):
    """A plan's kernels and tables. Its scratch is shared with the device's other plans."""

    device: OpenCLDevice

    def __init__(self, device: OpenCLDevice, plan: Plan, on_fault: ErrorHandler = unreported):
        super().__init__(device, plan, on_fault)
        self._queue = device.queue
        build_ahead(device, [plan])
        self._launcher = Launcher(device, on_fault, plan.paced)
        self._operands = OperandBinder(device, self.inputs)
        self._takes_addresses = device.takes_host_pointers and pointer_setter() is not None
        self._padded = [
            (number, memory.ctypes.data, memory.size - self.inputs[number].padding)
            for number, memory in self._operands.padded.items()
        ]
        self._arguments = _KernelArguments()
        numbers = {each.name: number for number, each in enumerate(self.inputs + self.outputs)}
        with device.lock, self._faults():
            self._memory = self._allocate()
            self._prepare = self._launcher.build(plan.prepare, numbers)
            self._run = self._launcher.build(plan.run, numbers)

    def resized(self, plan: Plan) -> "OpenCLExecutable":
        """The executable of a plan for other sizes. It shares the kernels, and any equal tables."""
        other = copy(self)
        Executable.__init__(other, self.device, plan, self.on_fault)
        other._launcher = Launcher(self.device, self.on_fault, plan.paced)
        other._operands = self._operands.resized(other.inputs)
        with self.device.lock, self._faults():
            other._memory = other._allocate(equal_tables(self.plan, plan))
            other._run = other._launcher.resize(self._run, plan.run)
        return other

    def _allocate(self, kept: Collection[str] = ()) -> dict[str, Allocation]:
        """The tables and scratch. The tables in `kept` keep the memory that they have."""
        memory = {
            each.name: self._memory[each.name]
            if each.name in kept
            else allocate_for(self._queue, each)
            for each in self.plan.having(*TABLES)
        }
        for slot, each in enumerate(self.plan.having(Role.SCRATCH)):
            memory[each.name] = self.device.pool.take(slot, each.size, "the workspace")
        self._identity = object()
        return memory

    def new_weights(self) -> OpenCLWeights:
        """Memory for the plan's parameters."""
        return OpenCLWeights(self.device, self.plan)

    def launch(self, numbers: Sequence[int], weights: PackedWeights) -> None:
        """Start some launches that take no input or output."""
        every = self._prepare + self._run
        launches = [every[number] for number in numbers]
        with self.device.lock, self._faults():
            self._bind(launches, weights)
            self._launcher.start(launches)

    def run(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        weights: PackedWeights,
        record_event: bool = True,
    ) -> None:
        """Run on arrays in the order of the plan's buffers."""
        buffers: list[Any] = []
        events: list[cl.Event] = []
        try:
            with self.device.lock:
                if self._arguments.version != self._version(weights):
                    self._bind(self._run, weights)
                if type(outputs[0]) is np.ndarray and (
                    pointers := self._operands.host_pointers(inputs, outputs)
                ):
                    return self._run_and_wait(pointers, pointers)
                if self._padded:
                    return self._run_indirectly(inputs, outputs)
                for array in (*inputs, *outputs):
                    data = getattr(array, "base_data", None)
                    is_plain = isinstance(data, cl.MemoryObjectHolder) and not array.offset
                    if not is_plain or data in buffers:
                        return self._run_indirectly(inputs, outputs)
                    buffers.append(data)
                    events += array.events
                done = self._launcher.start(self._run, buffers, events, record_event)
                # This run follows all that was there. Appending would make pyopencl wait for those.
                for array in outputs:
                    array.events[:] = (done,) if done else ()
                if done or not self.device.starts_unflushed:
                    self._queue.flush()
        except cl.Error as error:
            raise self.on_fault(Fault("launch", str(error))) from error

    def run_at(
        self,
        addresses: Sequence[int],
        weights: PackedWeights,
        stream: int | None = None,
        allocator: Allocator | None = None,
        keep_alive: object = None,
    ) -> None:
        """Run on host addresses. A CPU that takes any pointer is given them as they are."""
        pointers = list(addresses)
        for number, padded, _ in self._padded:
            pointers[number] = padded
        is_direct = self._takes_addresses and stream is None
        if not is_direct or math.gcd(*pointers) % VECTOR_ALIGNMENT:
            return super().run_at(addresses, weights, stream, allocator, keep_alive)
        self.device.queue  # noqa: B018 - it refuses a forked process, where the lock may be stuck
        try:
            with self.device.lock:
                if self._arguments.version != self._version(weights):
                    self._bind(self._run, weights)
                for number, padded, size in self._padded:
                    ctypes.memmove(padded, addresses[number], size)
                self._run_and_wait(pointers, (self, keep_alive))
        except cl.Error as error:
            raise self.on_fault(Fault("launch", str(error))) from error

    def _bind(self, launches: list[BuiltLaunch], weights: PackedWeights) -> None:
        def resolve(view: View) -> cl.Buffer:
            memory = self._memory.get(view.buffer) or weights.memory(view.buffer)
            return memory.at(view.offset, view.size)

        self._arguments.version = None
        for built in launches:
            built.set_values()
            built.bind(resolve)
        if launches is self._run:
            self._arguments.version = self._version(weights)

    def _version(self, weights: PackedWeights) -> object:
        return self._identity, weights.version, self.device.pool.version

    def _run_and_wait(self, pointers: list[Any], owners: object) -> None:
        """The usual call on host memory, where Python's time rivals a small layer's own."""
        host_memory = self.device.host_memory
        try:
            host_memory.append(owners)
            self._launcher.start(self._run, pointers)
            self._queue.finish()
            host_memory.clear()
        finally:
            wait_for_host_memory(self._queue, host_memory)

    def _run_indirectly(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """For arrays that are on the host, in SVM, at an offset, or in one buffer with another."""
        host_memory, arrays, binder = self.device.host_memory, (*inputs, *outputs), self._operands
        waits = not all(map(is_in_buffer, (*inputs[:1], *outputs)))
        try:
            sources = [binder.source(number, x, waits) for number, x in enumerate(inputs)]
            events = [event for array in arrays for event in getattr(array, "events", ())]
            in_place = [binder.in_place(array, inputs) for array in outputs]
            targets = [
                binder.staged(f"output {number}", array.nbytes) if argument is None else argument
                for number, (array, argument) in enumerate(zip(outputs, in_place, strict=True))
            ]
            if waits:
                host_memory.append((arrays, sources, targets))
            done = self._launcher.start(self._run, sources + targets, events, wants_event=True)
            assert done is not None
            for array, target, argument in zip(outputs, targets, in_place, strict=True):
                done = binder.deliver(array, target, argument is not None, done)
            if waits:
                done.wait()
                host_memory.clear()
            else:
                self._queue.flush()
        finally:
            # After an exception, nothing goes on writing to an array that the caller has back.
            wait_for_host_memory(self._queue, host_memory)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            raise self.on_fault(Fault("launch", str(error))) from error
