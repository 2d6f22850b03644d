"""Copies between pyopencl arrays, raw buffers and the host."""

from typing import Any, TypeGuard

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array as DeviceArray

from convsel.runtime.device import claim_process
from convsel.runtime.host import native_contiguous
from convsel.runtime.opencl.device import device_errors

__all__ = ["DeviceArray"]


def download(array: DeviceArray) -> NDArray[Any]:
    """Wait for an array, and copy it to the host."""
    claim_process()
    host = np.empty(array.shape, array.dtype)
    if host.size:
        with device_errors("a download"):
            cl.enqueue_copy(
                queue := queue_of(array),
                host,
                buffer_of(array),
                src_offset=array.offset,
                wait_for=foreign_events(queue, array.events),
            )
    return host


def upload(target: DeviceArray, values: NDArray[Any]) -> None:
    """Overwrite an array with host values, and wait."""
    claim_process()
    with device_errors("an upload"):
        cl.enqueue_copy(
            queue := queue_of(target),
            buffer_of(target),
            native_contiguous(values),
            dst_offset=target.offset,
            wait_for=foreign_events(queue, target.events),
        )


def fill_buffer(
    queue: cl.CommandQueue, buffer: cl.Buffer, values: NDArray[Any] | DeviceArray
) -> None:
    """Copy to the start of a buffer. Host values may change as soon as this returns."""
    if is_in_buffer(values):
        cl.enqueue_copy(
            queue,
            buffer,
            buffer_of(values),
            byte_count=values.nbytes,
            src_offset=values.offset,
            wait_for=foreign_events(queue, values.events),
        )
    else:
        host = download(values) if isinstance(values, DeviceArray) else values
        cl.enqueue_copy(queue, buffer, native_contiguous(host))


def record_pending_work(array: DeviceArray) -> None:
    """Give an array an event that follows all that was started on its queue."""
    claim_process()
    with device_errors("a marker"):
        array.events[:] = (cl.enqueue_marker(queue := queue_of(array)),)
        queue.flush()


def foreign_events(queue: cl.CommandQueue, events: list[cl.Event]) -> list[cl.Event] | None:
    """The events that an in-order queue must be told to wait for. Their queues are flushed."""
    foreign = [event for event in events if event.command_queue != queue]
    for event in foreign:
        if event.command_queue is not None:  # a user event has none
            event.command_queue.flush()
    return foreign or None


def is_in_buffer(array: object) -> TypeGuard[DeviceArray]:
    """Whether OpenCL keeps the memory for as long as a command uses it, unlike NumPy's or SVM."""
    return isinstance(getattr(array, "base_data", None), cl.MemoryObjectHolder)


def buffer_of(array: DeviceArray) -> Any:
    """The buffer that an array is in. For SVM it is one over that memory, and does not own it."""
    data: Any = array.base_data
    return data if is_in_buffer(array) else data.as_buffer(array.context)


def queue_of(array: DeviceArray) -> cl.CommandQueue:
    """The array's queue, or a new one in its context."""
    assert array.context is not None
    return array.queue or cl.CommandQueue(array.context)
