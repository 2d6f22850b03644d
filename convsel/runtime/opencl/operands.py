"""Turning a caller's arrays into kernel arguments, in place where the device allows it."""

from collections.abc import Sequence
from copy import copy
from itertools import product, starmap
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from convsel.plan.plan import Buffer
from convsel.runtime.host import BYTE, aligned, native_contiguous, raw_bytes
from convsel.runtime.opencl.arrays import DeviceArray, buffer_of, fill_buffer, is_in_buffer
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.opencl.memory import Allocation

VECTOR_ALIGNMENT = 16
"""Kernels load four floats at once from tensors where the index allows it."""


class OperandBinder:
    """Makes the arguments for one plan's inputs and outputs. Its caller holds the device's lock."""

    def __init__(self, device: OpenCLDevice, inputs: Sequence[Buffer]) -> None:
        self._device, self._queue, self._inputs = device, device.queue, inputs
        self._staging: dict[str, Allocation] = {}
        self.padded = {
            number: aligned((each.size,), BYTE)
            for number, each in enumerate(inputs)
            if each.padding
        }
        """Host memory for the inputs that kernels read past the end of, in a call that waits."""

    def resized(self, inputs: Sequence[Buffer]) -> "OperandBinder":
        """A binder for inputs of other sizes, which shares the staging memory."""
        other = copy(self)
        other._inputs = inputs
        return other

    def host_pointers(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """The arrays as arguments, or an empty list unless a CPU can use each where it is."""
        if not self._device.takes_host_pointers:
            return []
        arguments = []
        for number, array in enumerate((*inputs, *outputs)):
            if not (type(array) is np.ndarray and array.flags.carray and array.dtype.isnative):
                return []
            if number in self.padded:
                array = self._pad(number, array)
            arguments.append(pointer := cl.SVM(array))
            if pointer.svm_ptr % VECTOR_ALIGNMENT:
                return []
        return [] if any(starmap(np.may_share_memory, product(inputs, outputs))) else arguments

    def source(self, number: int, array: Any, waits: bool) -> Any:
        """An argument that starts with an input. Host memory is used only by a call that waits."""
        if isinstance(array, np.ndarray):
            array = (
                self._pad(number, array)
                if waits and number in self.padded
                else native_contiguous(array)
            )
            if waits and (shared := self._shared(array, cl.mem_flags.READ_ONLY)) is not None:
                return shared
        elif not (array.offset or number in self.padded) and (waits or is_in_buffer(array)):
            return buffer_of(array)
        staged = self.staged(f"input {number}", max(array.nbytes, self._inputs[number].size))
        fill_buffer(self._queue, staged, array)
        return staged

    def in_place(self, array: Any, inputs: Sequence[Any]) -> Any:
        """An output as an argument, or None if it must be written elsewhere first."""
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

    def staged(self, slot: str, size: int) -> cl.Buffer:
        """Scratch for an operand that cannot be used where it is."""
        if slot not in self._staging or self._staging[slot].buffer.size < size:
            self._staging[slot] = self._device.pool.take(slot, size, slot)
        return self._staging[slot].buffer

    def deliver(self, array: Any, argument: Any, in_place: bool, done: cl.Event) -> cl.Event:
        """Bring an output to its array, and return the event after which it is there."""
        if isinstance(array, DeviceArray):
            if not in_place:
                done = cl.enqueue_copy(
                    self._queue,
                    buffer_of(array),
                    argument,
                    byte_count=array.nbytes,
                    dst_offset=array.offset,
                )
            array.events[:] = (done,)
        elif not (array.flags.c_contiguous and array.dtype.isnative):
            result = np.empty(array.shape, array.dtype.newbyteorder("="))
            cl.enqueue_copy(self._queue, result, argument)
            np.copyto(array, result)
        elif isinstance(argument, cl.Buffer) and not (in_place and self._device.writes_through):
            # Reading a buffer into its own host memory copies nothing, but makes the memory valid.
            cl.enqueue_copy(self._queue, array, argument)
        return done

    def _pad(self, number: int, array: NDArray[Any]) -> NDArray[np.uint8]:
        self.padded[number][: array.nbytes] = raw_bytes(array)
        return self.padded[number]

    def _shared(self, array: NDArray[Any], access: int) -> Any:
        """A host array as an argument, if the device can use its memory in place."""
        if self._device.facts.kind != "cpu" or array.ctypes.data % VECTOR_ALIGNMENT:
            return None
        if self._device.takes_host_pointers and array.flags.writeable:
            return cl.SVM(array)
        return cl.Buffer(self._device.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=array)
