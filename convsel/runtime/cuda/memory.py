"""CUDA memory, and giving things back to the driver."""

import os
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from convsel.errors import DeviceError
from convsel.runtime.cuda.driver import DEFAULT_STREAM, api, aside, call

_POOL_KEEPS = 2**30
"""Unused bytes that a pool holds on to. Asking the system for them again takes milliseconds."""


_WAITING = ("cuMemFree", "cuModuleUnload")
"""These wait for the whole device, which spoils any graph that is being captured."""
_postponed: deque[Callable[[], None]] = deque()


def release_with(owner: object, context: int, function: str, *arguments: object) -> None:
    """Call a function of the driver when `owner` goes, unless the whole process does.

    An owner may go in the middle of a capture, so a call that waits is left to `release_postponed`.
    """
    process = os.getpid()

    def release() -> None:
        if os.getpid() == process:
            with suppress(DeviceError), aside(context):  # a dead context has freed everything
                call(function, *arguments)

    action = partial(_postponed.append, release) if function in _WAITING else release
    weakref.finalize(owner, action).atexit = False


def release_postponed() -> None:
    """For a caller that knows of no capture."""
    while _postponed:
        with suppress(IndexError):  # another thread took the last
            _postponed.popleft()()


def make_pool(ordinal: int) -> object:
    """A source of memory that is taken and given back in the order of a stream."""
    cuda = api()
    wanted = cuda.CUmemPoolProps()
    wanted.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    wanted.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    wanted.location.id = ordinal
    pool = call("cuMemPoolCreate", wanted)
    threshold = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    call("cuMemPoolSetAttribute", pool, threshold, cuda.cuuint64_t(_POOL_KEEPS))
    return pool


class Memory:
    """Bytes that any stream may use: freeing them waits for the device.

    Those of a `pool` belong to the default stream instead, and nothing waits.
    """

    def __init__(self, context: int, size: int, pool: object = None) -> None:
        with aside(context):
            if pool is None:
                self.address = int(call("cuMemAlloc", max(size, 1)))
                release_with(self, context, "cuMemFree", self.address)
            else:
                taken = call("cuMemAllocFromPoolAsync", max(size, 1), pool, DEFAULT_STREAM)
                self.address = int(taken)
                release_with(self, context, "cuMemFreeAsync", self.address, DEFAULT_STREAM)
