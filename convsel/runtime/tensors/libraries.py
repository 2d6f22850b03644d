"""What convsel knows of the libraries whose arrays it takes. It imports none of them."""

import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.errors import ArgumentError
from convsel.problem.data_types import DataType
from convsel.runtime.cuda.array import CudaArray, dense_strides, unless_dense
from convsel.runtime.cuda.driver import DEFAULT_STREAM
from convsel.runtime.cuda.streams import on_stream
from convsel.runtime.host import array_at
from convsel.runtime.lookup import cuda_device
from convsel.runtime.tensors import dlpack
from convsel.runtime.tensors.arrays import AnyArray
from convsel.runtime.tensors.tensor import Tensor


class Library:
    """A library that is known by DLPack alone. Its results are `Tensor`s."""

    has_strides = False
    """Whether its arrays can be made with any strides, and written in place."""

    def read(self, name: str, source: Any, is_output: bool = False) -> tuple[AnyArray, bool]:
        """A view of an array's memory, and whether it may be written."""
        return dlpack.import_from(name, source, is_output)

    def mark_written(self, source: Any) -> None:
        """Tell the library that an array's values are about to be replaced."""

    def empty(
        self, like: Any, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]
    ) -> object:
        """A new array beside `like`, of a library that `has_strides`."""
        raise NotImplementedError

    def address(self, array: Any) -> int:
        """The address of a CUDA array from `empty`."""
        raise NotImplementedError

    def from_tensor(self, tensor: Tensor) -> object:
        """Turn a result into an array of a library that has no `empty`."""
        return tensor

    def is_on_gpu(self, source: Any) -> bool:
        """Whether an array of a library that is known by name is in CUDA memory."""
        return False

    def from_cuda(self, array: CudaArray) -> object:
        """The library's array for a result of any type. With `empty`, that made its memory."""
        return array.owner

    def from_numpy(self, values: NDArray[Any], like: Any) -> object:
        """The library's array for a result on the host, where `like` is too."""
        raise NotImplementedError


class _Jax(Library):
    def read(self, name: str, source: Any, is_output: bool = False) -> tuple[AnyArray, bool]:
        return super().read(name, source)[0], False

    def from_tensor(self, tensor: Tensor) -> object:
        return sys.modules["jax"].dlpack.from_dlpack(tensor)

    def is_on_gpu(self, source: Any) -> bool:
        if isinstance(source, sys.modules["jax"].core.Tracer) or len(source.devices()) > 1:
            raise ArgumentError("a JAX array must have its values on one device, and not be traced")
        return bool(source.device.platform == "gpu")

    def from_cuda(self, array: CudaArray) -> object:
        return sys.modules["jax"].dlpack.from_dlpack(dlpack.CudaProducer(array))

    def from_numpy(self, values: NDArray[Any], like: Any) -> object:
        return sys.modules["jax"].device_put(values, like.device)


class _Torch(Library):
    """Tensors are read by their attributes, which is several times as quick as DLPack."""

    has_strides = True

    def __init__(self) -> None:
        self._torch = torch = sys.modules["torch"]
        self._plain_types = torch.Tensor, torch.nn.Parameter
        self._is_hip = bool(torch.version.hip)
        dtypes = [each.dtype for each in DataType]
        dtypes += map(np.dtype, ("bool", "int16", "int32", "int64", "uint16", "uint32", "uint64"))
        dtypes += map(np.dtype, ("complex64", "complex128"))
        self._to_numpy = {getattr(torch, dtype.name): dtype for dtype in dtypes}
        self._to_torch = {dtype: theirs for theirs, dtype in self._to_numpy.items()}

    def read(self, name: str, source: Any, is_output: bool = False) -> tuple[AnyArray, bool]:
        if source.requires_grad:
            if self._torch.is_grad_enabled():
                raise ArgumentError(
                    f"{name} requires a gradient, which this call does not record; pass"
                    f" {name}.detach(), or use convsel.torch"
                )
            source = source.detach()
        if lazy := source.is_neg() or source.is_conj():
            source = source.resolve_neg().resolve_conj()
        dtype, on_gpu = self._to_numpy.get(source.dtype), self.is_on_gpu(source)
        is_plain = type(source) in self._plain_types and source.layout is self._torch.strided
        if not (dtype and is_plain and (on_gpu or source.is_cpu)):
            array, writable = self._import(name, source, is_output, on_gpu)
            return array, writable and not lazy
        storage, shape = source.untyped_storage(), tuple(source.shape)
        if not storage.nbytes() and 0 not in shape:
            raise ArgumentError(f"{name} has no memory, as its storage was resized to 0")
        strides = None if source.is_contiguous() else source.stride()
        if not on_gpu:
            return array_at(source.data_ptr(), shape, strides, dtype, storage), not lazy
        gpu = cuda_device(source.get_device())
        return CudaArray(gpu, source.data_ptr(), shape, dtype, storage, strides, self), not lazy

    def _import(
        self, name: str, source: Any, is_output: bool, on_gpu: bool
    ) -> tuple[AnyArray, bool]:
        """Read a subclass, or a type that convsel does not compute with, through DLPack."""
        if not on_gpu:
            return dlpack.import_from(name, source, is_output)
        # PyTorch exports only from the current GPU, and waits for any stream but its own.
        ordinal = source.get_device()
        with self._torch.cuda.device(ordinal), on_stream(self.current_stream(ordinal)):
            array, writable = dlpack.import_from(name, source, is_output)
        assert isinstance(array, CudaArray)
        array.producer = self
        return array, writable

    def mark_written(self, source: Any) -> None:
        self._torch.autograd.graph.increment_version(source)

    def empty(
        self, like: Any, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]
    ) -> object:
        array: object = self._torch.empty_strided(
            shape, strides, dtype=self._to_torch[dtype], device=like.device
        )
        return array

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def is_on_gpu(self, source: Any) -> bool:
        return source.is_cuda and not self._is_hip

    def from_numpy(self, values: NDArray[Any], like: Any) -> object:
        return self._torch.from_numpy(np.asarray(values, order="C"))

    def current_stream(self, ordinal: int) -> int:
        return self._torch.cuda.current_stream(ordinal).cuda_stream or DEFAULT_STREAM

    def scratch(self, size: int, ordinal: int) -> tuple[int, object] | None:
        block = self._torch.empty(size, dtype=self._torch.uint8, device=ordinal)
        return block.data_ptr(), block


class _CuPy(Library):
    has_strides = True

    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]

    def read(self, name: str, source: Any, is_output: bool = False) -> tuple[AnyArray, bool]:
        data, dtype, shape = source.data, source.dtype, source.shape
        gpu, item = cuda_device(source.device.id), dtype.itemsize
        if source.flags.c_contiguous and not data.ptr % item:
            return CudaArray(gpu, data.ptr, shape, dtype, source, None, self), True
        if data.ptr % item or any(step % item for step in source.strides):
            raise ArgumentError(f"{name} is not aligned to its own elements; copy it first")
        strides = unless_dense(shape, tuple(step // item for step in source.strides))
        return CudaArray(gpu, data.ptr, shape, dtype, source, strides, self), True

    def empty(
        self, like: Any, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]
    ) -> object:
        cupy = self._cupy
        if strides == dense_strides(shape) and like.data.device_id == cupy.cuda.runtime.getDevice():
            return cupy.ndarray(shape, dtype)
        steps = tuple(stride * dtype.itemsize for stride in strides)
        with like.device:
            return cupy.ndarray(shape, dtype, cupy.empty(shape, dtype).data, steps)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def is_on_gpu(self, source: Any) -> bool:
        return True

    def current_stream(self, ordinal: int) -> int:
        return self._cupy.cuda.get_current_stream(ordinal).ptr or DEFAULT_STREAM

    def scratch(self, size: int, ordinal: int) -> tuple[int, object] | None:
        return None


_KNOWN = (("torch", "Tensor", _Torch), ("cupy", "ndarray", _CuPy), ("jax", "Array", _Jax))
_BY_TYPE: dict[type, Library] = {}


def library_of(source: object) -> Library:
    """The library of something that has `__dlpack__`."""
    if (found := _BY_TYPE.get(type(source))) is not None:
        return found
    for module, name, library in _KNOWN:
        if isinstance(source, getattr(sys.modules.get(module), name, ())):
            return _BY_TYPE.setdefault(type(source), _instance(library))
    return _instance(Library)


@cache
def _instance(library: type[Library]) -> Library:
    return library()
