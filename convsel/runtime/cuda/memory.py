"""CUDA memory, and giving things back to the driver."""

import os
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from convsel.errors import DeviceError
from convsel.runtime.cuda.driver import (
    DEFAULT_STREAM,
    Current,
    api,
    aside,
    call,
    is_default_stream_usable,
)

_POOL_KEEPS = 2**30
"""Unused bytes that a pool holds on to. Asking the system for them again takes milliseconds."""


_EXPORTED_BYTES = 2**28
"""Dropped memory of other libraries' arrays adds up to this before the device is waited for."""
_SMALLEST_BLOCK = 2**20
"""What a smaller block counts as, which bounds their number."""

_DISTURBING = ("cuMemFree", "cuMemFreeAsync", "cuModuleUnload")
"""These wait for the whole device, or use the default stream."""
_postponed: deque[tuple[int, Callable[[], None]]] = deque()
_exported: deque[tuple[int, int, int]] = deque()
"""The context, address and size of dropped blocks that a consumer may still be reading."""


def release_with(
    owner: object, context: int, function: str, *arguments: object
) -> "weakref.finalize[..., object]":
    """Call a function of the driver when `owner` goes, unless the whole process does.

    An owner may go at any moment, so a call that could disturb other work is left to
    `release_postponed`.
    """
    process = os.getpid()

    def release() -> None:
        if os.getpid() == process:
            with suppress(DeviceError), aside(context):  # a dead context has freed everything
                call(function, *arguments)

    action = partial(_postponed.append, (context, release)) if function in _DISTURBING else release
    finalizer = weakref.finalize(owner, action)
    finalizer.atexit = False
    return finalizer


def release_postponed() -> None:
    """Free what has been dropped, unless that would spoil a capture in any thread.

    Only the capture of a blocking stream is at risk, as the calls are made `aside`.
    """
    while _postponed:
        with suppress(IndexError):  # another thread took the last
            context, release = _postponed.popleft()
            with Current(context):
                if not is_default_stream_usable():
                    _postponed.append((context, release))
                    return
            release()


def release_exported(context: int, at_least: int = _EXPORTED_BYTES) -> None:
    """Free the dropped blocks that other libraries have used, once there are `at_least` bytes.

    Nothing tells on which streams those read them, so this waits for all streams.
    """
    blocks = [each for each in _exported.copy() if each[0] == context]
    if not blocks or sum(size for _, _, size in blocks) < at_least:
        return
    with aside(context):
        if not is_default_stream_usable():
            return
        # Freeing plain memory waits for the device. Unlike cuCtxSynchronize, it spoils no capture.
        call("cuMemFree", call("cuMemAlloc", 1))
        for block in blocks:
            with suppress(ValueError):  # another thread has freed it
                _exported.remove(block)
                call("cuMemFreeAsync", block[1], DEFAULT_STREAM)


def make_pool(ordinal: int) -> object:
    """A source of memory that is taken and given back in the order of a stream.

    It is None for a device that has no pools, as some virtual GPUs do not.
    """
    cuda = api()
    supported = cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
    if not call("cuDeviceGetAttribute", supported, call("cuDeviceGet", ordinal)):
        return None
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
        self._context, self._size, self._is_pooled = context, size, pool is not None
        with aside(context):
            if pool is None:
                self.address = int(call("cuMemAlloc", max(size, 1)))
                self._release = release_with(self, context, "cuMemFree", self.address)
                return
            release_postponed()
            release_exported(context)
            self.address = int(call("cuMemAllocFromPoolAsync", max(size, 1), pool, DEFAULT_STREAM))
            freed = self.address, DEFAULT_STREAM
            self._release = release_with(self, context, "cuMemFreeAsync", *freed)

    def mark_exported(self) -> None:
        """Note that another library may use the memory, on streams of its own."""
        if self._is_pooled and self._release.detach():
            block = self._context, self.address, max(self._size, _SMALLEST_BLOCK)
            weakref.finalize(self, _exported.append, block).atexit = False
