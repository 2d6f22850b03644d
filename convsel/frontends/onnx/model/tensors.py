"""Copying a model's tensors into memory, from the model itself or from its external data."""

import math
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from convsel.errors import ArgumentError
from convsel.graph.values import Array, Value
from convsel.plan.sizes import ceil_div


def unread_tensor(
    name: str, tensor: Any, model_path: Path | None, folder: Path | None = None
) -> Value:
    """Return a constant that reads an `onnx.TensorProto` when NumPy asks for its data.

    External data is in the folder of `model_path`, or in `folder` for a model in memory.
    """
    if tensor.data_type not in helper.get_all_tensor_dtypes():
        raise ValueError(f"the tensor {name!r} has the unknown type {tensor.data_type}")
    data = _UnreadTensor(name, tensor, model_path, model_path.parent if model_path else folder)
    return Value(tuple(tensor.dims), helper.tensor_dtype_to_np_dtype(tensor.data_type), data)


@dataclass(frozen=True)
class _UnreadTensor:
    name: str
    tensor: Any
    model_path: Path | None
    folder: Path | None

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        """Return an array that no later change to a file or to the caller's model can reach."""
        tensor = self.tensor
        try:
            if uses_external_data(tensor):
                array = array_from_bytes(self._external_bytes(), tensor.data_type, (*tensor.dims,))
            else:
                array = numpy_helper.to_array(tensor)  # protobuf hands out a copy
        except (ValueError, TypeError, AssertionError, OSError) as error:
            raise ArgumentError(
                f"the model's tensor {self.name!r} cannot be read: {error}"
            ) from None
        return np.asarray(array, dtype)

    def _external_bytes(self) -> bytes:
        if not self.folder:
            raise ValueError("it is in another file, so give the model by its path")
        info = ExternalDataInfo(self.tensor)
        path = _data_path(info.location, self.folder, self.model_path)
        offset, size = info.offset or 0, raw_size(self.tensor.data_type, (*self.tensor.dims,))
        if info.length and info.length != size:
            raise ValueError(f"its shape needs {size:,} bytes, not {info.length:,}")
        with path.open("rb") as file:
            is_complete = offset + size <= file.seek(0, os.SEEK_END)
            file.seek(offset)
            if not is_complete or len(data := file.read(size)) < size:
                raise ValueError(f"{self.folder / info.location} is truncated")
        return data


def array_from_bytes(data: bytes, data_type: int, shape: tuple[int, ...]) -> Array:
    """Decode ONNX's raw form of a tensor, which packs elements that are smaller than a byte."""
    if _bit_width(data_type) % 8 == 0:
        return np.frombuffer(data, helper.tensor_dtype_to_np_dtype(data_type)).reshape(shape)
    proto = TensorProto(data_type=data_type, dims=shape, raw_data=data)
    return np.asarray(numpy_helper.to_array(proto))


def raw_size(data_type: int, shape: tuple[int, ...]) -> int:
    """Return the number of bytes in ONNX's raw form of a tensor."""
    return ceil_div(math.prod(shape) * _bit_width(data_type), 8)


@cache
def _bit_width(data_type: int) -> int:
    """Eight elements take as many bytes as one takes bits."""
    eight = np.zeros(8, helper.tensor_dtype_to_np_dtype(data_type))
    return len(numpy_helper.from_array(eight).raw_data)


def _data_path(location: str, folder: Path, model_path: Path | None) -> Path:
    """Resolve a data file's location, which must not let a model read unrelated files.

    Symbolic links may lead within the model's folder, to the folder that the model file itself
    links to, or into a `blobs` folder above the model, where Hugging Face's cache keeps its files.
    """
    if Path(os.path.normpath(location)).parts[:1] == ("..",) or os.path.isabs(location):
        raise ValueError(f"its location {location!r} is outside the model's folder")
    path, folder = (folder / location).resolve(), folder.resolve()
    allowed = [folder, *((above / "blobs").resolve() for above in folder.parents[:-1])]
    if model_path:
        allowed.append(model_path.resolve().parent)
    if not any(map(path.is_relative_to, allowed)):
        raise ValueError(
            f"{location!r} links to {path}, outside the model's folder; move the file beside the"
            " model, or the model beside the file"
        )
    if not path.is_file():
        raise ValueError(f"there is no file {folder / location}")
    return path
