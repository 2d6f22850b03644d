"""`Foreign`: another library's array as an operand, and a result of the same kind."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np

from convsel.errors import ArgumentError
from convsel.problem.describe import stated_info
from convsel.problem.infos import TensorInfo
from convsel.runtime.cuda.array import CudaArray, dense_strides
from convsel.runtime.device import NUMPY, Device
from convsel.runtime.tensors import arrays
from convsel.runtime.tensors.arrays import AnyArray, DeviceArray
from convsel.runtime.tensors.libraries import Library, library_of
from convsel.runtime.tensors.tensor import Tensor, tensor_around

_FEWEST_AXES = 4
"""Of a tensor whose strides can say that its channels are last."""


@dataclass(slots=True, eq=False)
class Foreign:
    """`array` is the memory of `source`, with axis 1 last if it is `moved`."""

    source: Any
    library: Library | None
    """None for NumPy, whose arrays are only here to be moved."""
    array: AnyArray
    writable: bool = True
    moved: bool = False
    awaited: bool = False
    """Whether `source` is a `Tensor` that becomes the library's once it is written."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the array."""
        return tuple(self.array.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the array."""
        dtype: np.dtype[Any] = self.array.dtype
        return dtype

    def check_writable(self, name: str) -> None:
        """Refuse to make an output of what cannot be one."""
        if not self.writable:
            raise ArgumentError(f"{name} is read-only, or its library gives only a copy of it")
        strides, shape = self.array.strides, self.array.shape
        if (
            strides
            and all(shape)
            and any(n > 1 and not s for n, s in zip(shape, strides, strict=True))
        ):
            raise ArgumentError(f"{name} is broadcast, so its elements share their memory")

    def like(self, info: TensorInfo, device: Device) -> "Foreign":
        """An output of the same library, on the host or the GPU as this one is."""
        dtype, library, array = info.data_type.dtype, self.library, self.array
        if library and library.has_strides:
            own = library.empty(self.source, *_as_seen(info.shape, self.moved), dtype)
            if not isinstance(array, CudaArray):
                result = Foreign(own, library, *library.read("out", own, True))
                return result.with_channels_last() if self.moved else result
            place = library.address(own), info.shape, dtype, own, None, array.producer
            return Foreign(own, library, CudaArray(array.device, *place), True, self.moved)
        array = arrays.empty(info, array.device if isinstance(array, CudaArray) else NUMPY)
        if self.library:
            tensor = tensor_around(array, info, device)
            return Foreign(tensor, self.library, array, awaited=True)
        return Foreign(np.moveaxis(np.asarray(array), -1, 1), None, array, moved=True)

    def with_channels_last(self) -> Self:
        """The same with axis 1 last, if it has the axes of an image or of weights."""
        if self.moved or len(self.array.shape) < _FEWEST_AXES:
            return self
        own: Any = self.array
        moved = own.with_channels_last() if type(own) is CudaArray else np.moveaxis(own, 1, -1)
        return type(self)(self.source, self.library, moved, self.writable, True)


@lru_cache(1024)
def _as_seen(shape: tuple[int, ...], moved: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape and strides that a library has for a dense array whose axis 1 may be `moved`."""
    strides = dense_strides(shape)
    if moved:
        shape, strides = (own[:1] + own[-1:] + own[1:-1] for own in (shape, strides))
    return shape, strides


_OWN = (np.ndarray, Tensor, DeviceArray, Foreign)
_OUTPUT_NAMES = ("out", "dst")


def adopt(name: str, operand: Any, channels_last: bool = False) -> Any:
    """A `Foreign` for anything with `__dlpack__` that is not already an operand."""
    if operand is None or (type(operand) is Foreign and operand.moved):
        return operand
    if not isinstance(operand, _OWN) and hasattr(operand, "__dlpack__"):
        library = library_of(operand)
        operand = Foreign(operand, library, *library.read(name, operand, name in _OUTPUT_NAMES))
    elif channels_last and isinstance(operand, np.ndarray) and operand.ndim >= _FEWEST_AXES:
        operand = Foreign(operand, None, operand, operand.flags.writeable)
    return operand.with_channels_last() if channels_last and type(operand) is Foreign else operand


def original_of(operand: Any) -> Any:
    """An operand as its caller gave it, which is the only form that may be kept between calls.

    A library may move or free an array's memory at any time, or hand over a copy of it.
    """
    return operand.source if type(operand) is Foreign and operand.source is not None else operand


def in_layout(array: AnyArray) -> Foreign:
    """An array of convsel's own as an operand, whose axes are already in the problem's order."""
    return Foreign(None, None, array, moved=True)


def mark_written(operand: object) -> None:
    """Tell an output's library that its values change, so that autograd notices."""
    if type(operand) is Foreign and operand.library:
        operand.library.mark_written(operand.source)


def adopt_all(tensors: Mapping[str, Any], data_layout: object) -> tuple[dict[str, Any], bool]:
    """The tensors of one call, which start with the input and the weights, as operands.

    If the input has channels-last strides and nothing states a layout, all are viewed as NHWC, and
    the second result is true.
    """
    adopted = {name: adopt(name, each) for name, each in tensors.items()}
    src, weights, *_ = adopted.values()
    if (
        data_layout is not None
        or not _has_channels_last(src)
        or len(getattr(weights, "shape", ())) != len(src.shape)
        or not all(map(_can_move, adopted.values()))
    ):
        return adopted, False
    return {name: adopt(name, each, True) for name, each in adopted.items()}, True


def handed_back(result: object) -> Any:
    """An output as its caller knows it."""
    if type(result) is not Foreign:
        return result
    if result.awaited and result.library:
        return result.library.from_tensor(result.source)
    return result.source


def _has_channels_last(src: object) -> bool:
    """Only where the result can have such strides too, which a `Tensor` cannot."""
    if type(src) is not Foreign or not (src.library and src.library.has_strides):
        return False
    return not _is_dense(src.array) and _is_dense(src.with_channels_last().array)


def _is_dense(array: AnyArray) -> bool:
    return array.strides is None if isinstance(array, CudaArray) else array.flags.c_contiguous


def _can_move(operand: object) -> bool:
    if operand is None or isinstance(operand, np.ndarray | Foreign):
        return True
    info = stated_info(operand)
    return info is not None and len(info.shape) == 1
