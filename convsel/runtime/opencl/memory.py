"""Device buffers, and the scratch that the layers of one queue share."""

from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl

from convsel.errors import DeviceError
from convsel.plan.plan import Buffer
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


class Allocation:
    """A buffer, and the sub-buffers that have been made of it."""

    def __init__(self, buffer: cl.Buffer) -> None:
        self.replace(buffer)

    def replace(self, buffer: cl.Buffer) -> None:
        """Stand for another buffer from now on."""
        self.buffer, self._regions = buffer, dict[tuple[int, int | None], cl.Buffer]()

    def at(self, offset: int, size: int | None) -> cl.Buffer:
        """A kernel argument that starts at an offset."""
        if not offset:
            return self.buffer
        if (offset, size) not in self._regions:
            region = self.buffer.get_sub_region(offset, size or self.buffer.size - offset)
            self._regions[offset, size] = region
        return self._regions[offset, size]


def allocate_for(queue: cl.CommandQueue, buffer: Buffer) -> Allocation:
    """Memory for a buffer of a plan, with its first contents if it has any."""
    if buffer.data:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        return Allocation(cl.Buffer(queue.context, flags, hostbuf=buffer.data))
    return Allocation(allocate(queue, buffer.size, f"the buffer {buffer.name!r}"))


class Pool:
    """Scratch by slot, which lives for as long as some executable holds it.

    Sharing is safe as the queue is in order and a run enqueues all its work under one lock.
    """

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self._slots: WeakValueDictionary[str | int, Allocation] = WeakValueDictionary()
        self.version = 0
        """Rises whenever a slot gets a larger buffer, which all its users must then bind."""

    def take(self, slot: str | int, size: int, what: str) -> Allocation:
        """The slot's scratch, grown to `size` bytes if it is smaller."""
        scratch = self._slots.get(slot)
        if scratch is None:
            scratch = self._slots[slot] = Allocation(allocate(self._queue, size, what))
        elif scratch.buffer.size < size:
            self.version += 1
            scratch.replace(allocate(self._queue, size, what))
        return scratch
