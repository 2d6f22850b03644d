"""Checking the tensors that a caller hands to a layer, and finding where they live."""

from collections.abc import Mapping
from typing import Protocol, TypeAlias

import numpy as np

from convsel.errors import ArgumentError
from convsel.problem.infos import TensorInfo
from convsel.runtime.cuda.array import CudaArray
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.device import NUMPY, Device
from convsel.runtime.lookup import DeviceLike, find_device
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.tensors import arrays
from convsel.runtime.tensors.arrays import AnyArray, DeviceArray
from convsel.runtime.tensors.tensor import Tensor, array_on, check_array
from convsel.runtime.tensors.view import TensorView, as_operand


class SupportsDLPack(Protocol):
    """An array of another library."""

    def __dlpack__(self) -> object: ...


Operand: TypeAlias = AnyArray | Tensor | TensorView | SupportsDLPack


def data_of(tensor: object) -> Operand | None:
    """The tensor itself if it has values, and None if it is only a description."""
    return tensor if isinstance(tensor, np.ndarray | DeviceArray | Tensor | TensorView) else None


def device_for(device: DeviceLike, tensors: Mapping[str, object]) -> Device:
    """The named device, or else that of the first device operand, or else the default."""
    if device is not None:
        return find_device(device)
    for name, tensor in tensors.items():
        if gpu := cuda_device_of(tensor):
            return gpu
        if isinstance(tensor, Tensor) and tensor.device is not NUMPY:
            return tensor.device
        if isinstance(tensor, DeviceArray):
            if tensor.queue is None:
                raise ArgumentError(f"{name} has no queue; use .with_queue(), or pass device=")
            return find_device(tensor.queue)
    return NUMPY if any(isinstance(t, Tensor) for t in tensors.values()) else find_device(None)


def cuda_device_of(operand: object) -> CudaDevice | None:
    """The GPU of an operand that is in CUDA memory."""
    if isinstance(operand, Tensor):
        return operand.device if isinstance(operand.device, CudaDevice) else None
    array = operand.array if isinstance(operand, TensorView) else operand
    return array.device if isinstance(array, CudaArray) else None


def array_of(name: str, operand: object, info: TensorInfo, device: Device) -> AnyArray:
    """The memory of an operand, once it is known to fit the description and the device."""
    if type(operand) is TensorView:
        array = operand.array
    elif isinstance(operand, Tensor):
        if operand.info is not info:
            _check_meaning(name, operand.info, info)
        array = array_on(operand, device)
    elif isinstance(operand, np.ndarray | DeviceArray | CudaArray):
        array = operand
    elif isinstance(operand := as_operand(name, operand), TensorView):
        array = operand.array
    else:
        raise ArgumentError(
            f"{name} must be a NumPy array, a pyopencl array, a Tensor or have __dlpack__,"
            f" not {type(operand).__name__}"
        )
    check_array(name, array, info)
    if isinstance(array, DeviceArray):
        if not array.flags.c_contiguous and array.size:
            raise ArgumentError(f"{name} is a device array that is not C-contiguous; copy it first")
        if isinstance(device, OpenCLDevice) and array.context != device.context:
            raise ArgumentError(f"{name} belongs to another OpenCL context than {device.name}")
        if isinstance(device, CudaDevice):
            raise ArgumentError(f"{name} is OpenCL memory, but the layer is on {device.name}")
    elif isinstance(array, CudaArray) and device not in (array.device, NUMPY):
        raise ArgumentError(
            f"{name} is on {array.device.name}, but the layer is on {device.name};"
            f" pass device='{array.device.name}', or move {name}"
        )
    return array


def writable_array_of(name: str, operand: object, info: TensorInfo, device: Device) -> AnyArray:
    """`array_of` for an output."""
    array = array_of(name, operand := as_operand(name, operand), info, device)
    if isinstance(operand, TensorView):
        operand.check_writable(name)
    elif isinstance(array, np.ndarray) and not array.flags.writeable:
        raise ArgumentError(f"{name} is read-only")
    return array


def new_output(like: Operand, info: TensorInfo, device: Device) -> Operand:
    """An output of the same kind as the input."""
    if isinstance(like, Tensor):
        return Tensor(info, device)
    if isinstance(like, TensorView):
        return like.like(info, device)
    if isinstance(like, np.ndarray):
        return arrays.empty(info, NUMPY)
    return arrays.empty(info, device_for(None, {"src": like}) if device is NUMPY else device)


def _check_meaning(name: str, given: TensorInfo, expected: TensorInfo) -> None:
    if (
        len(expected.shape) > 1
        and given.data_layout.channels_last != expected.data_layout.channels_last
    ):
        raise ArgumentError(
            f"{name} is {given.data_layout}, but the layer is configured for {expected.data_layout}"
        )
    stated, wanted = given.quantization_info, expected.quantization_info
    if stated and wanted and (stated.scales, stated.offsets) != (wanted.scales, wanted.offsets):
        raise ArgumentError(
            f"{name} has another quantization than the layer's ({stated!r:.80}); configure it again"
        )
