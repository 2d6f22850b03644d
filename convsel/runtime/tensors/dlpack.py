"""DLPack's capsules, in and out. NumPy's own functions take neither CUDA memory nor bfloat16."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convsel.errors import ArgumentError
from convsel.problem.data_types import DataType
from convsel.runtime.cuda.array import CudaArray, unless_dense
from convsel.runtime.cuda.driver import DEFAULT_STREAM, PER_THREAD_STREAM
from convsel.runtime.cuda.streams import requested_stream
from convsel.runtime.host import array_at
from convsel.runtime.lookup import cuda_device
from convsel.runtime.tensors.arrays import AnyArray

HOST, CUDA, PINNED_HOST, MANAGED = 1, 2, 3, 13
"""Kinds of device."""
_ON_GPU = (CUDA, MANAGED)

_KINDS = {0: "int", 1: "uint", 2: "float", 5: "complex"}
_BFLOAT = 4
_READ_ONLY, _IS_COPIED = 1, 2
"""Flags of a versioned capsule."""
_MAJOR_VERSION = 1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_kind", ctypes.c_int32),
        ("ordinal", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def import_from(name: str, producer: Any, is_output: bool = False) -> tuple[AnyArray, bool]:
    """A view of a producer's memory, and whether writing to it reaches the producer's array.

    The view owns the capsule, which is left unconsumed and frees the memory when it goes. CUDA
    memory is ready for the stream of the call that is under way.
    """
    kind = int(producer.__dlpack_device__()[0]) if hasattr(producer, "__dlpack_device__") else HOST
    _check_device(name, kind)
    stream = requested_stream.get() or DEFAULT_STREAM
    keywords = {"stream": stream} if kind in _ON_GPU else {}
    versioned = {"max_version": (_MAJOR_VERSION, 0), **({"copy": False} if is_output else {})}
    try:
        try:
            capsule = producer.__dlpack__(**versioned, **keywords)
        except TypeError:  # as the standard has it for a producer from before versions
            capsule = producer.__dlpack__(**keywords)
        tensor, flags = _open(capsule)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        use = "written" if is_output else "read"
        raise ArgumentError(f"{name} cannot be {use} through DLPack: {error}") from error
    _check_device(name, tensor.device_kind)
    address, shape = (tensor.data or 0) + tensor.byte_offset, tuple(tensor.shape[: tensor.rank])
    strides = tuple(tensor.strides[: tensor.rank]) if tensor.strides else None
    dtype, writable = _dtype_of(name, tensor), not flags & (_READ_ONLY | _IS_COPIED)
    if tensor.device_kind not in _ON_GPU:
        return array_at(address, shape, strides, dtype, capsule, not writable), writable
    strides = strides and unless_dense(shape, strides)
    array = CudaArray(cuda_device(tensor.ordinal), address, shape, dtype, capsule, strides)
    # The default stream waits for every thread's own, which no other thread can name.
    array.ready_on = DEFAULT_STREAM if stream == PER_THREAD_STREAM else stream
    return array, writable


def export(array: NDArray[Any], device: tuple[int, int], max_version: object) -> object:
    """A capsule of an array, whose address is on `device`.

    NumPy makes it and never reads the values. Its deleter, unlike one in Python, is safe to call
    from any thread and at exit.
    """
    is_bfloat = array.dtype.name == "bfloat16"
    plain: Any = array.view(np.uint16) if is_bfloat else array
    capsule = plain.__dlpack__(max_version=max_version) if max_version else plain.__dlpack__()
    tensor, _ = _open(capsule)
    tensor.device_kind, tensor.ordinal = device
    if is_bfloat:
        tensor.code = _BFLOAT
    return capsule


class CudaProducer(NamedTuple):
    """Hands a dense CUDA array of any type to a consumer."""

    array: CudaArray

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self.array.device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: object = None,
        copy: object = None,
        **_: object,
    ) -> object:
        shared = self.array.shared_with(stream, copied=bool(copy))
        view = array_at(shared.address, shared.shape, None, shared.dtype, shared)
        return export(view, self.__dlpack_device__(), max_version)


def _check_device(name: str, kind: int) -> None:
    if kind not in (HOST, PINNED_HOST, *_ON_GPU):
        raise ArgumentError(
            f"{name} is on DLPack's device type {kind}, but only host and CUDA memory can be used"
        )


def _open(capsule: object) -> tuple[_Tensor, int]:
    """A capsule's description, in place, and its flags."""
    name = _name_of(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_pointer_of(capsule, name)), 0
    if name != b"dltensor_versioned":
        raise ValueError(f"its capsule is named {name!r}")
    whole = _Versioned.from_address(_pointer_of(capsule, name))
    if whole.major != _MAJOR_VERSION:
        raise ValueError(f"its capsule is of version {whole.major}")
    return whole.tensor, whole.flags


def _dtype_of(name: str, tensor: _Tensor) -> np.dtype[Any]:
    if (tensor.code, tensor.bits, tensor.lanes) == (_BFLOAT, 16, 1):
        return DataType.BF16.dtype
    known = f"{_KINDS.get(tensor.code)}{tensor.bits}"
    if tensor.lanes != 1 or tensor.bits < 8 or known not in np.sctypeDict or known == "complex32":
        raise ArgumentError(
            f"{name} has a type that is not supported (DLPack's code {tensor.code},"
            f" {tensor.bits} bits); cast it to float32"
        )
    dtype: np.dtype[Any] = np.dtype(known)
    return dtype
