"""Running a plan on an OpenCL device: its buffers, and the caller's arrays as kernel arguments."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product, starmap
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from convsel.errors import Fault
from convsel.plan.plan import KEPT, Buffer, Plan, Role, View
from convsel.problem.infos import TensorInfo
from convsel.runtime.executors.executor import Blame, Executor, unreported
from convsel.runtime.executors.launches import Launcher, Place
from convsel.runtime.opencl.builds import build_ahead
from convsel.runtime.opencl.device import OpenCLDevice, device_errors, take_back
from convsel.runtime.opencl.memory import Scratch, allocate
from convsel.runtime.tensors.arrays import (
    AnyArray,
    DeviceArray,
    buffer_of,
    clean,
    fill_buffer,
    is_in_buffer,
)

_VECTOR_ALIGNMENT = 16
"""Kernels load four floats at once from tensors where the index allows it."""


class OpenCLExecutor(Executor):
    """A plan's kernels and buffers. Running it builds nothing."""

    def __init__(self, device: OpenCLDevice, plan: Plan, blame: Blame = unreported) -> None:
        self._device, self._queue, self._plan, self._blame = device, device.queue, plan, blame
        build_ahead(device, [plan])
        self._launcher = Launcher(device, blame, plan.paced)
        self._staging: dict[str, Scratch] = {}
        self._regions: dict[View, cl.Buffer] = {}
        ends = plan.having(Role.INPUT) + plan.having(Role.OUTPUT)
        self._places: dict[str, Place] = {each.name: number for number, each in enumerate(ends)}
        with device.lock, self._faults():
            self._kept = {each.name: self._filled(each) for each in plan.having(*KEPT)}
            self._places |= self._kept
            for slot, each in enumerate(plan.having(Role.SCRATCH)):
                self._places[each.name] = device.pool.take(slot, each.size, "the workspace")
            self._prepare = self._launcher.bind(plan.prepare, self._place)
            self._run = self._launcher.bind(plan.run, self._place)

    def array(self, name: str, info: TensorInfo) -> AnyArray:
        """The start of a buffer that is kept, in a shape and type."""
        return DeviceArray(self._queue, info.shape, info.data_type.dtype, data=self._kept[name])

    def bytes_of(self, name: str) -> DeviceArray:
        """The whole of a buffer that is kept."""
        return DeviceArray(self._queue, self._kept[name].size, np.uint8, data=self._kept[name])

    def load(self, name: str, values: AnyArray) -> None:
        """Copy values to the start of a buffer that is kept."""
        if values.size:
            with device_errors(self._device.name):
                fill_buffer(self._queue, self._kept[name], values)

    def prepare(self) -> None:
        """Make the prepared buffers from the parameters."""
        with self._device.lock, self._faults():
            self._launcher.start(self._prepare)

    def start(self, number: int) -> None:
        """Start one launch of a plan whose buffers are all kept, counting from `prepare`."""
        with self._device.lock, self._faults():
            self._launcher.start([[*self._prepare, *self._run][number]])

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any], watched: bool = True) -> None:
        """Run on arrays in the order of the plan's buffers, and wait if any is on the host."""
        if not outputs[0].size:
            return
        ends: list[Any] = []
        events: list[cl.Event] = []
        try:
            with self._device.lock:
                if type(outputs[0]) is np.ndarray and (own := self._addresses(inputs, outputs)):
                    return self._run_at(own)
                for array in (*inputs, *outputs):
                    data = getattr(array, "base_data", None)
                    if not isinstance(data, cl.MemoryObjectHolder) or array.offset or data in ends:
                        return self._run_indirectly(inputs, outputs)
                    ends.append(data)
                    events += array.events
                done = self._launcher.start(self._run, ends, events, watched)
                # This run follows all that was there. Appending would make pyopencl wait for those.
                for array in outputs:
                    array.events[:] = (done,) if done else ()
                if done or not self._device.starts_unflushed:
                    self._queue.flush()
        except cl.Error as error:
            raise self._blame(Fault("launch", str(error))) from error

    def _addresses(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """The arrays as kernel arguments, or none unless a CPU can use every one where it is."""
        if not self._device.takes_host_pointers:
            return []
        ends = []
        for array in (*inputs, *outputs):
            if not (type(array) is np.ndarray and array.flags.carray and array.dtype.isnative):
                return []
            ends.append(end := cl.SVM(array))
            if end.svm_ptr % _VECTOR_ALIGNMENT:
                return []
        return [] if any(starmap(np.may_share_memory, product(inputs, outputs))) else ends

    def _run_at(self, ends: list[Any]) -> None:
        """The usual call on NumPy arrays, where Python's time rivals a small layer's own."""
        lent = self._device.lent
        try:
            lent.append(ends)
            done = self._launcher.start(self._run, ends, wants_event=True)
            assert done is not None
            done.wait()
            lent.clear()
        finally:
            take_back(self._queue, lent)

    def _run_indirectly(self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray]) -> None:
        """For arrays that are on the host, in SVM, at an offset, or in one buffer with another."""
        lent, arrays = self._device.lent, (*inputs, *outputs)
        on_loan = not all(map(is_in_buffer, arrays))
        try:
            ends = [self._source(number, array) for number, array in enumerate(inputs)]
            events = [event for array in arrays for event in getattr(array, "events", ())]
            shared = [self._in_place(array, inputs) for array in outputs]
            for number, (array, own) in enumerate(zip(outputs, shared, strict=True)):
                ends.append(self._staged(f"output {number}", array.nbytes) if own is None else own)
            if on_loan:
                lent.append((arrays, ends))
            done = self._launcher.start(self._run, ends, events, wants_event=True)
            assert done is not None
            for array, end, own in zip(outputs, ends[len(inputs) :], shared, strict=True):
                done = self._deliver(array, end, own is not None, done)
            if on_loan:
                done.wait()
                lent.clear()
            else:
                self._queue.flush()
        finally:
            # After an exception, nothing goes on writing to an array that the caller has back.
            take_back(self._queue, lent)

    def _source(self, number: int, array: AnyArray) -> Any:
        """A kernel argument that starts with an input."""
        if isinstance(array, np.ndarray):
            array = clean(array)
            if (shared := self._shared(array, cl.mem_flags.READ_ONLY)) is not None:
                return shared
        elif isinstance(array, DeviceArray) and not array.offset:
            return buffer_of(array)
        staged = self._staged(f"input {number}", array.nbytes)
        fill_buffer(self._queue, staged, array)
        return staged

    def _in_place(self, array: AnyArray, inputs: Sequence[AnyArray]) -> Any:
        """An output as a kernel argument, unless it must be written elsewhere first."""
        if isinstance(array, np.ndarray):
            overlaps = any(
                isinstance(x, np.ndarray) and np.may_share_memory(x, array) for x in inputs
            )
            is_clean = array.flags.c_contiguous and array.dtype.isnative
            return (
                self._shared(array, cl.mem_flags.READ_WRITE) if is_clean and not overlaps else None
            )
        if not is_in_buffer(array) or array.offset:
            return None
        overlaps = any(is_in_buffer(x) and x.base_data == array.base_data for x in inputs)
        return None if overlaps else array.base_data

    def _deliver(self, array: Any, end: Any, in_place: bool, done: cl.Event) -> cl.Event:
        """Bring an output to its array, and return the event after which it is there."""
        if isinstance(array, DeviceArray):
            if not in_place:
                done = cl.enqueue_copy(
                    self._queue,
                    buffer_of(array),
                    end,
                    byte_count=array.nbytes,
                    dst_offset=array.offset,
                )
            array.events[:] = (done,)
        elif not (array.flags.c_contiguous and array.dtype.isnative):
            result = np.empty(array.shape, array.dtype.newbyteorder("="))
            cl.enqueue_copy(self._queue, result, end)
            np.copyto(array, result)
        elif isinstance(end, cl.Buffer) and not (in_place and self._device.writes_through):
            # Reading a buffer into its own host memory copies nothing, but makes the memory valid.
            cl.enqueue_copy(self._queue, array, end)
        return done

    def _shared(self, array: NDArray[Any], access: int) -> Any:
        """A host array as a kernel argument, if the device can use its memory in place."""
        if self._device.facts.kind != "cpu" or array.ctypes.data % _VECTOR_ALIGNMENT:
            return None
        if self._device.takes_host_pointers and array.flags.writeable:
            return cl.SVM(array)
        return cl.Buffer(self._device.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=array)

    def _staged(self, slot: str, size: int) -> cl.Buffer:
        if slot not in self._staging or self._staging[slot].buffer.size < size:
            self._staging[slot] = self._device.pool.take(slot, size, slot)
        return self._staging[slot].buffer

    def _place(self, view: View) -> Place:
        if view.offset and view not in self._regions:
            size = view.size or self._plan.buffer(view.buffer).size - view.offset
            self._regions[view] = self._kept[view.buffer].get_sub_region(view.offset, size)
        return self._regions[view] if view.offset else self._places[view.buffer]

    def _filled(self, buffer: Buffer) -> cl.Buffer:
        if buffer.data:
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
            return cl.Buffer(self._device.context, flags, hostbuf=buffer.data)
        return allocate(self._queue, buffer.size, f"the buffer {buffer.name!r}")

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            raise self._blame(Fault("launch", str(error))) from error
