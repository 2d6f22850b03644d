"""Device buffers, and the scratch that the layers of one queue share."""

from weakref import WeakValueDictionary

import pyopencl as cl

from convsel.errors import DeviceError


def allocate(queue: cl.CommandQueue, size: int, what: str) -> cl.Buffer:
    """A buffer of at least one byte, refused at once if the device cannot hold it."""
    if size > (most := queue.device.max_mem_alloc_size):
        raise DeviceError(
            f"{what} needs {size:,} bytes, but the limit on {queue.device.name} is {most:,}"
        )
    return cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, max(size, 1))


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
