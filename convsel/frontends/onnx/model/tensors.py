"""Copying a model's tensors into memory, from the model itself or from its external data."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from convsel.errors import ArgumentError
from convsel.graph.values import Array


@dataclass(frozen=True)
class UnreadTensor:
    """A tensor that is read when NumPy asks for it. `model_path` is None for a model in memory."""

    name: str
    tensor: Any
    model_path: Path | None

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        """Return an array that no later change to a file or to the caller's model can reach."""
        tensor = self.tensor
        try:
            if isinstance(tensor, ir.ExternalTensor):
                array = array_from_bytes(self._external_bytes(), tensor.dtype, tensor.shape.numpy())
            elif tensor.dtype is ir.DataType.STRING:
                array = onnx.numpy_helper.to_array(ir.to_proto(tensor))
            elif isinstance(tensor, ir.TensorProtoTensor):
                array = tensor.numpy()  # protobuf hands out a copy
            else:
                array = np.array(tensor.numpy())
        except (ValueError, TypeError, AssertionError, OSError) as error:
            raise ArgumentError(
                f"the model's tensor {self.name!r} cannot be read: {error}"
            ) from None
        return np.asarray(array, dtype)

    def _external_bytes(self) -> bytes:
        tensor = self.tensor
        if not (self.model_path or tensor.base_dir):
            raise ValueError("it is in another file, so give the model by its path")
        folder = self.model_path.parent if self.model_path else Path(tensor.base_dir).absolute()
        path = _data_path(os.fspath(tensor.location), folder, self.model_path)
        offset = tensor.offset or 0
        if tensor.length and tensor.length != tensor.nbytes:
            raise ValueError(f"its shape needs {tensor.nbytes:,} bytes, not {tensor.length:,}")
        with path.open("rb") as file:
            is_complete = offset + tensor.nbytes <= file.seek(0, os.SEEK_END)
            file.seek(offset)
            if not is_complete or len(data := file.read(tensor.nbytes)) < tensor.nbytes:
                raise ValueError(f"{folder / tensor.location} is truncated")
        return data


def array_from_bytes(data: bytes, data_type: int, shape: tuple[int, ...]) -> Array:
    """Decode ONNX's raw form of a tensor, which packs elements that are smaller than a byte."""
    if (element := ir.DataType(data_type)).bitwidth % 8 == 0:
        return np.frombuffer(data, element.numpy()).reshape(shape)
    proto = onnx.TensorProto(data_type=data_type, dims=shape, raw_data=data)
    return np.asarray(ir.from_proto(proto).numpy())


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
