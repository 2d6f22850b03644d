"""Device buffers, and the scratch that the layers of one queue share."""

from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl

from convsel.errors import DeviceError
from convsel.runtime.opencl.drivers import is_cpu
from convsel.selection.profiles import POCL


def allocate(queue: cl.CommandQueue, size: int, what: str) -> cl.Buffer:
    """A buffer of at least one byte, refused at once if the device cannot hold it."""
    if size > (most := queue.device.max_mem_alloc_size):
        raise DeviceError(
            f"{what} needs {size:,} bytes, but the limit on {queue.device.name} is {most:,}"
        )
    return cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, max(size, 1))


def writes_through(context: cl.Context, device: cl.Device) -> bool:
    """Whether a buffer on host memory is that memory, so that nothing need be read back.

    OpenCL does not promise it. PoCL's CPU drivers never keep a copy, unless the CPU is remote.
    """
    if not (device.platform.name == POCL and is_cpu(device)):
        return False
    array, queue = np.zeros(4, np.int32), cl.CommandQueue(context, device)
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=array)
    cl.enqueue_fill_buffer(queue, buffer, np.ones(1, np.int32), 0, array.nbytes).wait()
    return bool(array.all())


class Scratch:
    """A buffer that holds nothing between runs. A larger need replaces it for all its users."""

    def __init__(self, buffer: cl.Buffer) -> None:
        self.buffer = buffer


class Pool:
    """Scratch by slot, which lives for as long as some layer holds it.

    Sharing is safe as the queue is in order and a run enqueues all its work under one lock.
    """

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self._slots: WeakValueDictionary[str | int, Scratch] = WeakValueDictionary()

    def take(self, slot: str | int, size: int, what: str) -> Scratch:
        """The slot's scratch, grown to `size` bytes if it is smaller."""
        scratch = self._slots.get(slot)
        if scratch is None:
            scratch = self._slots[slot] = Scratch(allocate(self._queue, size, what))
        elif scratch.buffer.size < size:
            scratch.buffer = allocate(self._queue, size, what)
        return scratch
