"""`Tensor`: memory on a device, with its description."""

from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from convsel.errors import ArgumentError, NotPicklableError
from convsel.problem.data_types import DataType
from convsel.problem.describe import argument_errors, data_type_of
from convsel.problem.enums import DataLayout
from convsel.problem.infos import QuantizationInfo, TensorInfo
from convsel.problem.type_rules import check_tensor_quantization
from convsel.runtime.devices.device import Device
from convsel.runtime.devices.lookup import DeviceLike, find_device
from convsel.runtime.tensors import arrays


class Tensor:
    """ACL's `CLTensor`. Its values are undefined until something writes them."""

    def __init__(self, info: TensorInfo, device: DeviceLike = None) -> None:
        if not isinstance(info, TensorInfo):
            raise ArgumentError(
                f"Tensor takes a TensorInfo, not {type(info).__name__}; for an array use"
                " Tensor.from_numpy"
            )
        if info.data_type is not DataType.S32:
            channels = info.shape[0] if info.shape else 1
            check_tensor_quantization(
                "the tensor", info.data_type, info.quantization_info, channels
            )
        self._info = info
        self._device = find_device(device)
        self._array = arrays.empty(info, self._device)
        self._key = tensor_key(info, self._device)
        self._watched = False

    @classmethod
    def from_numpy(
        cls,
        array: NDArray[Any],
        *,
        data_layout: DataLayout | str = DataLayout.NCHW,
        quantization_info: QuantizationInfo | None = None,
        data_type: DataType | str | None = None,
        device: DeviceLike = None,
    ) -> Self:
        """A tensor with a copy of an array. Nothing is cast: `data_type` must fit its dtype."""
        _check_is_array(array)
        with argument_errors():
            draft = TensorInfo(array.shape, quantization_info=quantization_info)
            quantization = draft.quantization_info
            stored = DataType(data_type or data_type_of("the array", array.dtype, quantization))
            info = TensorInfo(array.shape, stored, DataLayout(data_layout), quantization)
        tensor = cls(info, device)
        tensor.copy_from(array)
        return tensor

    @property
    def info(self) -> TensorInfo:
        """The tensor's description."""
        return self._info

    @property
    def device(self) -> Device:
        """Where the tensor lives."""
        return self._device

    @property
    def array(self) -> arrays.AnyArray:
        """A pyopencl view of the memory; on the NumPy device, the NumPy array."""
        if not self._watched and isinstance(self._array, arrays.DeviceArray):
            # Until now nobody could see its events, so runs have left none.
            self._watched = True
            arrays.record_pending_work(self._array)
        return self._array

    def copy_from(self, array: NDArray[Any]) -> None:
        """Replace the values with those of an array of the same shape and type."""
        _check_is_array(array)
        check_array("the array", array, self._info)
        arrays.copy_into(self._array, array)

    def numpy(self) -> NDArray[Any]:
        """A copy of the values, once everything that writes them has finished."""
        self._device.sync()
        host = arrays.to_host(self._array)
        return host.copy() if host is self._array else host

    def __reduce__(self) -> NoReturn:
        raise NotPicklableError(
            "a Tensor is memory on a device, and cannot be pickled or copied; use its .numpy()"
            " and .info, and Tensor.from_numpy"
        )

    def __repr__(self) -> str:
        info = self._info
        return f"<Tensor {info.shape} {info.data_type} {info.data_layout} on {self._device.name}>"


def tensor_key(info: TensorInfo, device: Device) -> tuple[object, ...]:
    """Equal for tensors that can stand in for each other, and much quicker to compare."""
    return info.shape, info.data_type, info.data_layout, info.quantization_info, device


def resident_array(tensor: object, key: tuple[object, ...]) -> arrays.AnyArray | None:
    """The memory of a `Tensor` with exactly this key, which needs no further checks."""
    return tensor._array if isinstance(tensor, Tensor) and tensor._key == key else None


def array_on(tensor: Tensor, device: Device) -> arrays.AnyArray:
    """A tensor's memory for use on a device. Only another queue needs its events."""
    return tensor._array if tensor._device is device else tensor.array


def is_watched(operand: object) -> bool:
    """Whether anything but the queue of its device may need to know when an operand is written."""
    return not isinstance(operand, Tensor) or operand._watched


def check_array(name: str, array: arrays.AnyArray, info: TensorInfo) -> None:
    """Refuse an array whose shape or type is not the described one."""
    if array.shape != info.shape:
        raise ArgumentError(f"{name} has shape {array.shape}, but {info.shape} is expected")
    dtype = info.data_type.dtype
    if array.dtype != dtype and array.dtype.newbyteorder("=") != dtype:
        raise ArgumentError(
            f"{name} has dtype {array.dtype}, but {info.data_type} is expected;"
            f" cast it with .astype('{dtype}')"
        )


def _check_is_array(array: object) -> None:
    if not isinstance(array, np.ndarray):
        raise ArgumentError(f"expected a NumPy array, not {type(array).__name__}")
