"""Turns whatever a caller passes for a tensor into a `TensorInfo`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import ValidationError

from convsel.errors import ArgumentError
from convsel.problem.data_types import TYPES, DataType
from convsel.problem.enums import DataLayout
from convsel.problem.infos import QuantizationInfo, TensorInfo


@contextmanager
def argument_errors() -> Iterator[None]:
    """Turn pydantic's `ValidationError` into a one-line `ArgumentError` that names the fields."""
    try:
        yield
    except ValidationError as error:
        causes = []
        for item in error.errors():
            message = item["msg"].removeprefix("Value error, ")
            field = next((part for part in item["loc"] if isinstance(part, str)), None)
            causes.append(f"{field}: {message} (got {item['input']!r:.60})" if field else message)
        raise ArgumentError("; ".join(causes)) from None


def data_type_of(name: str, dtype: Any, quantization: QuantizationInfo | None = None) -> DataType:
    """The `DataType` that an array's dtype and quantization imply."""
    native = np.dtype(dtype).newbyteorder("=")
    per_channel = quantization and len(quantization.scales) > 1 and not any(quantization.offsets)
    if native == np.int8 and per_channel:
        return DataType.QSYMM8_PER_CHANNEL
    for data_type in DataType:
        if TYPES[data_type].numpy == native.name:
            return data_type
    raise ArgumentError(
        f"{name} has dtype {native}, which is not supported; cast it with .astype('float32')"
        " (or float16, bfloat16 or float64; uint8, int8 and int32 are for quantized data)"
    )


def stated_info(tensor: object) -> TensorInfo | None:
    """The description that a `Tensor` or `TensorInfo` carries; bare arrays and tuples have none."""
    info = getattr(tensor, "info", tensor)
    return info if isinstance(info, TensorInfo) else None


def describe(name: str, tensor: object, layout: DataLayout = DataLayout.NCHW) -> TensorInfo:
    """Describe a tensor, an array or a shape tuple. `layout` applies to the last two."""
    if info := stated_info(tensor):
        return info
    if isinstance(tensor, tuple):
        with argument_errors():
            return TensorInfo(shape=tensor, data_layout=layout)
    dtype, shape = getattr(tensor, "dtype", None), getattr(tensor, "shape", None)
    if isinstance(dtype, np.dtype) and isinstance(shape, tuple):
        return _array_info(name, shape, dtype, layout)
    raise ArgumentError(
        f"{name} must be a NumPy array, a pyopencl array, a Tensor, a TensorInfo or a shape tuple,"
        f" or have __dlpack__, not {type(tensor).__name__}"
    )


@lru_cache(1024)  # checking it anew takes longer than a small layer runs on a GPU
def _array_info(name: str, shape: tuple[int, ...], dtype: Any, layout: DataLayout) -> TensorInfo:
    with argument_errors():
        return TensorInfo(shape, data_type_of(name, dtype), layout)


def common_layout(
    tensors: Mapping[str, object], data_layout: DataLayout | str | None
) -> DataLayout:
    """The one layout that `data_layout` and every described tensor agree on."""
    stated = {name: info.data_layout for name, t in tensors.items() if (info := stated_info(t))}
    if data_layout is not None:
        stated["data_layout"] = DataLayout(data_layout)
    if len({layout.channels_last for layout in stated.values()}) > 1:
        listed = ", ".join(f"{name} is {layout}" for name, layout in stated.items())
        raise ArgumentError(f"the layouts disagree: {listed}")
    return max(stated.values(), key=len, default=DataLayout.NCHW)


def rank_of(weights: TensorInfo) -> int:
    """Return the number of spatial axes of a convolution, from the rank of its weights."""
    if not 3 <= len(weights.shape) <= 5:
        order = "OHWI" if weights.data_layout.channels_last else "OIHW"
        raise ArgumentError(
            f"weights have shape {weights.shape}, but need four axes ({order}),"
            " or three for 1-D or five for 3-D"
        )
    return len(weights.shape) - 2


def split_shape(
    name: str, info: TensorInfo, rank: int = 2
) -> tuple[tuple[int, ...], int, tuple[int, ...]]:
    """The leading axes, the channels and the spatial sizes of a tensor."""
    if len(info.shape) <= rank:
        axes = (" and width", ", height and width", ", depth, height and width")[rank - 1]
        raise ArgumentError(f"{name} has shape {info.shape}, but needs channel{axes} axes")
    leading, inner = info.shape[: -rank - 1], info.shape[-rank - 1 :]
    if info.data_layout.channels_last:
        return leading, inner[-1], inner[:-1]
    return leading, inner[0], inner[1:]
