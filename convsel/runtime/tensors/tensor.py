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
from convsel.runtime.cuda.array import CudaArray
from convsel.runtime.device import Device
from convsel.runtime.lookup import DeviceLike, find_device
from convsel.runtime.opencl.arrays import record_pending_work
from convsel.runtime.tensors import arrays, dlpack

_HOST = (dlpack.HOST, 0)


class Tensor:
    """Memory on a device, with its description, like ACL's `CLTensor`.

    The memory is allocated at once, and its values are undefined until something writes them. A
    run on tensors returns without waiting. Other libraries can read a tensor through DLPack. It
    cannot be pickled.

    Parameters
    ----------
    info : TensorInfo
        The shape, type, layout and quantization.
    device : Device, str, or a pyopencl device or queue, optional
        Where to allocate it. The default is the default device.

    Raises
    ------
    ArgumentError
        If `info` is not a `TensorInfo`, or its quantization does not fit its type and shape.
    DeviceError
        If the device cannot hold it.

    Examples
    --------
    >>> import numpy as np
    >>> from convsel import Tensor, TensorInfo
    >>> tensor = Tensor(TensorInfo((2, 2)))
    >>> tensor.copy_from(np.eye(2, dtype=np.float32))
    >>> tensor.numpy()
    array([[1., 0.],
           [0., 1.]], dtype=float32)
    """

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
        found = find_device(device)
        self._hold(arrays.empty(info, found), info, found)

    def _hold(self, array: arrays.AnyArray, info: TensorInfo, device: Device) -> None:
        self._array, self._info, self._device = array, info, device
        self._key = tensor_key(info, device)
        self._needs_event = False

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
        """Create a tensor that holds a copy of an array.

        Parameters
        ----------
        array : numpy.ndarray
            The values, which are not cast or rearranged.
        data_layout : DataLayout or str, default NCHW
            What the array's axes mean.
        quantization_info : QuantizationInfo, optional
            The scale and offset of 8-bit data.
        data_type : DataType or str, optional
            It must agree with the array's dtype, which it defaults to. An `int8` array with
            several scales and no offset defaults to QSYMM8_PER_CHANNEL.
        device : Device, str, or a pyopencl device or queue, optional
            Where to allocate it. The default is the default device.

        Returns
        -------
        Tensor
            The new tensor.
        """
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
        """The device that holds the tensor."""
        return self._device

    @property
    def array(self) -> arrays.AnyArray:
        """The memory as a pyopencl array or, if it is on the host, as a NumPy array."""
        if not self._needs_event and isinstance(self._array, arrays.DeviceArray):
            # Until now nobody could see its events, so runs have left none.
            self._needs_event = True
            record_pending_work(self._array)
        return self._array

    def copy_from(self, array: NDArray[Any]) -> None:
        """Upload the values of a NumPy array of the same shape and type, and wait for the copy."""
        _check_is_array(array)
        check_array("the array", array, self._info)
        arrays.copy_into(self._array, array)

    def numpy(self) -> NDArray[Any]:
        """Wait for the work that writes the tensor, and return a NumPy copy of its values."""
        self._device.sync()
        host = arrays.to_host(self._array)
        return host.copy() if host is self._array else host

    def __dlpack_device__(self) -> tuple[int, int]:
        array = self._array
        return (dlpack.CUDA, array.device.ordinal) if isinstance(array, CudaArray) else _HOST

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Host and CUDA memory is shared. No consumer reads OpenCL's, so that goes as a copy."""
        array, home = self._array, self.__dlpack_device__()
        wanted = home if dl_device is None else (int(dl_device[0]), dl_device[1])
        if wanted not in (home, _HOST):
            raise BufferError(f"a tensor on {self._device.name} cannot go to device {wanted}")
        if isinstance(array, CudaArray) and wanted == home:
            producer = dlpack.CudaProducer(array)
            return producer.__dlpack__(stream=stream, max_version=max_version, copy=copy)
        if isinstance(array, np.ndarray) and not copy:
            return dlpack.export(array, _HOST, max_version)
        if copy is False:
            raise BufferError(f"a tensor on {self._device.name} reaches the host only as a copy")
        return dlpack.export(self.numpy(), _HOST, max_version)

    def __reduce__(self) -> NoReturn:
        raise NotPicklableError(
            "a Tensor is memory on a device, and cannot be pickled or copied; use its .numpy()"
            " and .info, and Tensor.from_numpy"
        )

    def __repr__(self) -> str:
        info = self._info
        return f"<Tensor {info.shape} {info.data_type} {info.data_layout} on {self._device.name}>"


def tensor_around(array: arrays.AnyArray, info: TensorInfo, device: Device) -> Tensor:
    """A tensor of new memory, which is on the device or on the host."""
    tensor = Tensor.__new__(Tensor)
    tensor._hold(array, info, device)
    return tensor


def tensor_key(info: TensorInfo, device: Device) -> tuple[object, ...]:
    """Equal for tensors that can stand in for each other, and much quicker to compare."""
    return info.shape, info.data_type, info.data_layout, info.quantization_info, device


def resident_array(tensor: object, key: tuple[object, ...]) -> arrays.AnyArray | None:
    """The memory of a `Tensor` with exactly this key, which needs no further checks."""
    return tensor._array if isinstance(tensor, Tensor) and tensor._key == key else None


def array_on(tensor: Tensor, device: Device) -> arrays.AnyArray:
    """A tensor's memory for use on a device. Only another queue needs its events."""
    return tensor._array if tensor._device is device else tensor.array


def needs_event(operand: object) -> bool:
    """Whether anything but the queue of its device may need to know when an operand is written."""
    return not isinstance(operand, Tensor) or operand._needs_event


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
