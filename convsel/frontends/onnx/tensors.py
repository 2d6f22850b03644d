"""The tensors that pass between a session's stages, wherever their memory is.

Each is a NumPy array, a `Tensor`, or a `TensorView`: the CUDA array of a library such as PyTorch.
"""

import math
from typing import Any

import numpy as np

from convsel import engine
from convsel.engine import Device, Tensor, TensorView
from convsel.errors import ArgumentError
from convsel.graph.values import Array, Value
from convsel.problem.describe import data_type_of
from convsel.problem.infos import TensorInfo


def shape_and_type(tensor: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Return a tensor's shape and dtype."""
    if isinstance(tensor, Tensor):
        return tensor.info.shape, tensor.info.data_type.dtype
    return tensor.shape, tensor.dtype


def to_host(data: Any) -> Any:
    """Return a tensor as a NumPy array. Anything else, such as a sequence, is on the host."""
    if isinstance(data, Tensor):
        return data.numpy()
    return engine.to_host(data.array) if isinstance(data, TensorView) else data


def array_for(tensor: Any, device: Device) -> Any:
    """Return a tensor's memory in the form that an executable of the device takes."""
    if isinstance(tensor, Tensor):
        return engine.array_on(tensor, device) if tensor.device is device else tensor.numpy()
    return tensor.array if isinstance(tensor, TensorView) else engine.native_contiguous(tensor)


def empty_like(example: Any, value: Value, device: Device) -> Any:
    """Allocate a tensor of the same kind as `example`, or else a NumPy array."""
    shape, dtype = value.shape, value.dtype
    if example is None:
        return engine.aligned(shape, dtype)
    if isinstance(example, TensorView) and example.library and example.library.has_strides:
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(value.rank))
        return engine.as_operand(
            "out", example.library.empty(example.source, shape, strides, dtype)
        )
    try:
        return engine.new_output(example, TensorInfo(shape, data_type_of("y", dtype)), device)
    except ArgumentError:  # A `Tensor` has only the types that convolutions have.
        return engine.aligned(shape, dtype)


def copy_like(example: Any, array: Array, device: Device) -> Any:
    """Copy an array, to the GPU if `example` is a library's CUDA array and it holds numbers."""
    if isinstance(example, TensorView) and array.dtype.kind in "biuf":
        copy = empty_like(example, Value(array.shape, array.dtype), device)
        if isinstance(copy, TensorView) and isinstance(copy.array, engine.CudaArray):
            if array.size:
                copy.array.copy_from_host(engine.native_contiguous(array))
            return copy
    return array.copy()
