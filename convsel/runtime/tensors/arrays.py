"""Allocating and copying arrays, whichever runtime holds them."""

import math
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from convsel.problem.infos import TensorInfo
from convsel.runtime.cuda.array import CudaArray, copy
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.driver import DEFAULT_STREAM
from convsel.runtime.device import Device
from convsel.runtime.host import aligned, native_contiguous
from convsel.runtime.opencl.arrays import DeviceArray, buffer_of, download, queue_of, upload
from convsel.runtime.opencl.device import OpenCLDevice, device_errors
from convsel.runtime.opencl.memory import allocate

__all__ = ["DeviceArray", "aligned", "native_contiguous"]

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
        queue, buffer, values = queue_of(array), buffer_of(array), values.ravel()[: array.size]
        with device_errors(device.name):
            cl.enqueue_copy(queue, buffer, values)
            filled = values.nbytes
            while filled < array.nbytes:
                count = min(filled, array.nbytes - filled)
                cl.enqueue_copy(queue, buffer, buffer, byte_count=count, dst_offset=filled)
                filled += count
            queue.finish()
    return array


def to_host(array: AnyArray) -> NDArray[Any]:
    """The values of any array, as NumPy. A device array is waited for and copied."""
    if isinstance(array, np.ndarray):
        return array
    return array.to_host() if isinstance(array, CudaArray) else download(array)


def copy_into(target: AnyArray, values: AnyArray) -> None:
    """Overwrite one array with another of the same shape and type, through the host."""
    host = to_host(values)
    if isinstance(target, np.ndarray):
        np.copyto(target, host)
    elif host.size and isinstance(target, CudaArray):
        target.copy_from_host(native_contiguous(host))
    elif host.size and isinstance(target, DeviceArray):
        upload(target, host)
