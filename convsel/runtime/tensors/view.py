"""`TensorView`: the one view through which every other library's array becomes an operand."""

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
"""The strides of a tensor with fewer axes cannot say that its channels are last."""


@dataclass(slots=True, eq=False)
class TensorView:
    """`array` is the memory of `source`, with axis 1 moved to the end if it is `channels_last`.

    A view is valid for one call only; see `original_of`.
    """

    source: Any
    library: Library | None
    """None for a NumPy array, which needs a view only to have its channels last."""
    array: AnyArray
    writable: bool = True
    channels_last: bool = False
    is_placeholder: bool = False
    """Whether `source` is a `Tensor` that becomes the library's once it is written."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's shape."""
        return tuple(self.array.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The array's type."""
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

    def like(self, info: TensorInfo, device: Device) -> "TensorView":
        """An output of the same library, on the host or the GPU as this one is."""
        dtype, library, array = info.data_type.dtype, self.library, self.array
        if library and library.has_strides:
            new = library.empty(
                self.source, *_library_layout(info.shape, self.channels_last), dtype
            )
            if not isinstance(array, CudaArray):
                result = TensorView(new, library, *library.read("out", new, True))
                return result.with_channels_last() if self.channels_last else result
            place = library.address(new), info.shape, dtype, new, None, array.producer
            return TensorView(
                new, library, CudaArray(array.device, *place), True, self.channels_last
            )
        array = arrays.empty(info, array.device if isinstance(array, CudaArray) else NUMPY)
        if self.library:
            tensor = tensor_around(array, info, device)
            return TensorView(tensor, self.library, array, is_placeholder=True)
        return TensorView(np.moveaxis(np.asarray(array), -1, 1), None, array, channels_last=True)

    def with_channels_last(self) -> Self:
        """The same with axis 1 last, if it has the axes of an image or of weights."""
        if self.channels_last or len(self.array.shape) < _FEWEST_AXES:
            return self
        array: Any = self.array
        moved = (
            array.with_channels_last() if type(array) is CudaArray else np.moveaxis(array, 1, -1)
        )
        return type(self)(self.source, self.library, moved, self.writable, True)


@lru_cache(1024)
def _library_layout(shape: tuple[int, ...], moved: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape and strides that a library has for a dense array whose axis 1 may be `moved`."""
    strides = dense_strides(shape)
    if moved:
        shape, strides = (each[:1] + each[-1:] + each[1:-1] for each in (shape, strides))
    return shape, strides


_NATIVE = (np.ndarray, Tensor, DeviceArray, TensorView)
_OUTPUT_NAMES = ("out", "dst")


def as_operand(name: str, operand: Any, channels_last: bool = False) -> Any:
    """A `TensorView` for anything with `__dlpack__` that is not already an operand."""
    if operand is None or (type(operand) is TensorView and operand.channels_last):
        return operand
    if not isinstance(operand, _NATIVE) and hasattr(operand, "__dlpack__"):
        library = library_of(operand)
        operand = TensorView(operand, library, *library.read(name, operand, name in _OUTPUT_NAMES))
    elif channels_last and isinstance(operand, np.ndarray) and operand.ndim >= _FEWEST_AXES:
        operand = TensorView(operand, None, operand, operand.flags.writeable)
    return (
        operand.with_channels_last() if channels_last and type(operand) is TensorView else operand
    )


def original_of(operand: Any) -> Any:
    """An operand as its caller gave it, which is the only form that may be kept between calls.

    A library may move or free an array's memory at any time, or hand over a copy of it.
    """
    return operand.source if type(operand) is TensorView and operand.source is not None else operand


def in_layout(array: AnyArray) -> TensorView:
    """An array of convsel's own as an operand, whose axes are already in the problem's order."""
    return TensorView(None, None, array, channels_last=True)


def mark_written(operand: object) -> None:
    """Tell an output's library that its values change, so that autograd notices."""
    if type(operand) is TensorView and operand.library:
        operand.library.mark_written(operand.source)


def as_operands(tensors: Mapping[str, Any], data_layout: object) -> tuple[dict[str, Any], bool]:
    """The tensors of one call, which start with the input and the weights, as operands.

    If the input has channels-last strides and nothing states a layout, all are viewed as NHWC, and
    the second result is true.
    """
    operands = {name: as_operand(name, each) for name, each in tensors.items()}
    src, weights, *_ = operands.values()
    if (
        data_layout is not None
        or not _has_channels_last(src)
        or len(getattr(weights, "shape", ())) != len(src.shape)
        or not all(map(_can_be_channels_last, operands.values()))
    ):
        return operands, False
    return {name: as_operand(name, each, True) for name, each in operands.items()}, True


def unwrap(result: object) -> Any:
    """An output as its caller knows it."""
    if type(result) is not TensorView:
        return result
    if result.is_placeholder and result.library:
        return result.library.from_tensor(result.source)
    return result.source


def _has_channels_last(src: object) -> bool:
    """Whether the strides say so, in a library whose result can have such strides too."""
    if type(src) is not TensorView or not (src.library and src.library.has_strides):
        return False
    return not _is_dense(src.array) and _is_dense(src.with_channels_last().array)


def _is_dense(array: AnyArray) -> bool:
    return array.strides is None if isinstance(array, CudaArray) else array.flags.c_contiguous


def _can_be_channels_last(operand: object) -> bool:
    if operand is None or isinstance(operand, np.ndarray | TensorView):
        return True
    info = stated_info(operand)
    return info is not None and len(info.shape) == 1
