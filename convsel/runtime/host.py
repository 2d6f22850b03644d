"""NumPy arrays in the forms that kernels and transfers need."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.plan.sizes import CPU_LINE_BYTES

BYTE = np.dtype(np.uint8)


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An uninitialised NumPy array that starts on a cache line, as vector stores prefer."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + CPU_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % CPU_LINE_BYTES)


def native_contiguous(array: NDArray[Any]) -> NDArray[Any]:
    """The array in C order and native byte order, since transfers copy raw bytes."""
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def raw_bytes(array: NDArray[Any], size: int = 0) -> NDArray[np.uint8]:
    """The bytes of the array in native C order, followed by zeros if it has fewer than `size`."""
    values = native_contiguous(array).reshape(-1).view(np.uint8)
    return np.pad(values, (0, size - values.size)) if size > values.size else values


def array_at(
    address: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    dtype: np.dtype[Any],
    owner: object,
    read_only: bool = False,
) -> NDArray[Any]:
    """A NumPy array at an address, which keeps the memory's owner alive."""
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {
        "version": 3,
        "data": (address, read_only),
        "shape": shape,
        "strides": strides and tuple(step * dtype.itemsize for step in strides),
        "typestr": f"V{dtype.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)
