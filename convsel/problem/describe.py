"""Turning whatever a caller passes for a tensor into a `TensorInfo`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from pydantic import ValidationError

from convsel.errors import ArgumentError
from convsel.problem.data_types import DataType
from convsel.problem.enums import DataLayout
from convsel.problem.infos import QuantizationInfo, TensorInfo


@contextmanager
def argument_errors() -> Iterator[None]:
    """Report a config that is built on the caller's behalf as one line naming the fields."""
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
        if data_type.dtype == native:
            return data_type
    raise ArgumentError(
        f"{name} has dtype {native}, which is not supported; cast it with .astype('float32')"
        " (or float16; uint8, int8 and int32 are for quantized data)"
    )


def stated_info(tensor: object) -> TensorInfo | None:
    """The description that a `Tensor` or `TensorInfo` carries; bare arrays and tuples have none."""
    info = getattr(tensor, "info", tensor)
    return info if isinstance(info, TensorInfo) else None


def describe(name: str, tensor: object, layout: DataLayout = DataLayout.NCHW) -> TensorInfo:
    """Describe a tensor, an array or a shape tuple. `layout` applies to the last two."""
    if info := stated_info(tensor):
        return info
    with argument_errors():
        if isinstance(tensor, tuple):
            return TensorInfo(shape=tensor, data_layout=layout)
        dtype, shape = getattr(tensor, "dtype", None), getattr(tensor, "shape", None)
        if isinstance(dtype, np.dtype) and isinstance(shape, tuple):
            return TensorInfo(shape, data_type_of(name, dtype), layout)
    raise ArgumentError(
        f"{name} must be a NumPy array, a pyopencl array, a Tensor, a TensorInfo or a shape tuple,"
        f" or have __dlpack__, not {type(tensor).__name__}"
    )


def common_layout(
    tensors: Mapping[str, object], data_layout: DataLayout | str | None
) -> DataLayout:
    """The one layout that `data_layout` and every described tensor agree on."""
    stated = {name: info.data_layout for name, t in tensors.items() if (info := stated_info(t))}
    if data_layout is not None:
        stated["data_layout"] = DataLayout(data_layout)
    if len(set(stated.values())) > 1:
        listed = ", ".join(f"{name} is {layout}" for name, layout in stated.items())
        raise ArgumentError(f"the layouts disagree: {listed}")
    return next(iter(stated.values()), DataLayout.NCHW)


def split_shape(name: str, info: TensorInfo) -> tuple[tuple[int, ...], int, int, int]:
    """The leading axes, channels, height and width of a tensor."""
    if len(info.shape) < 3:
        raise ArgumentError(
            f"{name} has shape {info.shape}, but needs channel, height and width axes"
        )
    *leading, first, second, third = info.shape
    if info.data_layout is DataLayout.NHWC:
        return tuple(leading), third, first, second
    return tuple(leading), first, second, third


def split_weights(info: TensorInfo) -> tuple[int, int, int, int]:
    """The output channels, input channels per group, height and width of the weights."""
    if len(info.shape) != 4:
        order = "OHWI" if info.data_layout is DataLayout.NHWC else "OIHW"
        raise ArgumentError(f"weights have shape {info.shape}, but need four axes ({order})")
    (out_channels,), channels, height, width = split_shape("weights", info)
    return out_channels, channels, height, width
