"""Moving data between NumPy arrays, pyopencl arrays, CUDA memory and raw buffers."""

import math
from dataclasses import replace
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array as DeviceArray

from convsel.plan.sizes import CPU_LINE_BYTES
from convsel.problem.infos import TensorInfo
from convsel.runtime.cuda.array import CudaArray, copy
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.driver import DEFAULT_STREAM
from convsel.runtime.device import Device, claim_process
from convsel.runtime.opencl.device import OpenCLDevice, device_errors
from convsel.runtime.opencl.memory import allocate

__all__ = ["DeviceArray"]

AnyArray: TypeAlias = NDArray[Any] | DeviceArray | CudaArray


def empty(info: TensorInfo, device: Device) -> AnyArray:
    """Uninitialised memory on a device."""
    dtype = info.data_type.dtype
    size = math.prod(info.shape) * dtype.itemsize
    if isinstance(device, CudaDevice):
        return CudaArray.empty(device, info.shape, dtype)
    if isinstance(device, OpenCLDevice):
        with device_errors(device.name):
            data = allocate(device.queue, size, f"a tensor of shape {info.shape}")
            return DeviceArray(device.queue, info.shape, dtype, data=data)
    return aligned(info.shape, dtype)


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An uninitialised NumPy array that starts on a cache line, as vector stores prefer."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + CPU_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % CPU_LINE_BYTES)


def repeating(values: NDArray[Any], info: TensorInfo, device: Device) -> AnyArray:
    """What `np.resize` makes of some values, but on a device, which they reach only once."""
    array = empty(info, device)
    if isinstance(array, np.ndarray):
        array[...] = np.resize(values, info.shape)
    elif isinstance(array, CudaArray):
        flat, filled = replace(array, shape=(array.size,)), min(values.size, array.size)
        copy_into(flat[:filled], values.ravel()[:filled])
        with array.device.waiting():
            while filled < array.size:
                copy(flat[filled:], flat[: min(filled, array.size - filled)], DEFAULT_STREAM)
                filled *= 2
        array.device.sync()
    elif array.size:
        queue, buffer, values = _queue_of(array), buffer_of(array), values.ravel()[: array.size]
        with device_errors(device.name):
            cl.enqueue_copy(queue, buffer, values)
            filled = values.nbytes
            while filled < array.nbytes:
                count = min(filled, array.nbytes - filled)
                cl.enqueue_copy(queue, buffer, buffer, byte_count=count, dst_offset=filled)
                filled += count
            queue.finish()
    return array


def clean(array: NDArray[Any]) -> NDArray[Any]:
    """The array in C order and native byte order, since transfers copy raw bytes."""
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def to_host(array: AnyArray) -> NDArray[Any]:
    """The values of any array, as NumPy. A device array is waited for and copied."""
    if isinstance(array, np.ndarray):
        return array
    if isinstance(array, CudaArray):
        return array.to_host()
    claim_process()
    host = np.empty(array.shape, array.dtype)
    if host.size:
        with device_errors("a download"):
            cl.enqueue_copy(
                queue := _queue_of(array),
                host,
                buffer_of(array),
                src_offset=array.offset,
                wait_for=foreign_events(queue, array.events),
            )
    return host


def copy_into(target: AnyArray, values: AnyArray) -> None:
    """Overwrite one array with another of the same shape and type, through the host."""
    host = to_host(values)
    if isinstance(target, np.ndarray):
        np.copyto(target, host)
    elif host.size and isinstance(target, CudaArray):
        target.copy_from_host(clean(host))
    elif host.size and isinstance(target, DeviceArray):
        claim_process()
        with device_errors("an upload"):
            cl.enqueue_copy(
                queue := _queue_of(target),
                buffer_of(target),
                clean(host),
                dst_offset=target.offset,
                wait_for=foreign_events(queue, target.events),
            )


def fill_buffer(queue: cl.CommandQueue, buffer: cl.Buffer, values: AnyArray) -> None:
    """Copy to the start of a buffer. Host values may change as soon as this returns."""
    if not is_in_buffer(values):
        cl.enqueue_copy(queue, buffer, clean(to_host(values)))
    else:
        cl.enqueue_copy(
            queue,
            buffer,
            buffer_of(values),
            byte_count=values.nbytes,
            src_offset=values.offset,
            wait_for=foreign_events(queue, values.events),
        )


def record_pending_work(array: DeviceArray) -> None:
    """Give an array an event that follows all that was started on its queue."""
    claim_process()
    with device_errors("a marker"):
        array.events[:] = (cl.enqueue_marker(queue := _queue_of(array)),)
        queue.flush()


def foreign_events(queue: cl.CommandQueue, events: list[cl.Event]) -> list[cl.Event] | None:
    """Those that an in-order queue must be told to wait for. Their own queues are flushed."""
    foreign = [event for event in events if event.command_queue != queue]
    for event in foreign:
        if event.command_queue is not None:  # a user event has none
            event.command_queue.flush()
    return foreign or None


def is_in_buffer(array: AnyArray) -> TypeGuard[DeviceArray]:
    """Whether OpenCL keeps the memory for as long as a command uses it, unlike NumPy's or SVM."""
    return isinstance(getattr(array, "base_data", None), cl.MemoryObjectHolder)


def buffer_of(array: DeviceArray) -> Any:
    """The buffer that an array is in. For SVM it is one over that memory, and does not own it."""
    data: Any = array.base_data
    return data if is_in_buffer(array) else data.as_buffer(array.context)


def _queue_of(array: DeviceArray) -> cl.CommandQueue:
    assert array.context is not None
    return array.queue or cl.CommandQueue(array.context)
