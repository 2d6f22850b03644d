"""The rules for combining data types and quantizations in one convolution."""

import numpy as np

from convsel.errors import ArgumentError
from convsel.problem.data_types import DataType
from convsel.problem.infos import QuantizationInfo


def check_types(src: DataType, weights: DataType, dst: DataType) -> None:
    """Refuse types that do not go together."""
    if src in (DataType.S32, DataType.QSYMM8_PER_CHANNEL):
        raise ArgumentError(
            f"src is {src}, but must be F32, F16, BF16, F64, QASYMM8 or QASYMM8_SIGNED"
        )
    if not (weights.is_quantized if src.is_quantized else weights is src):
        remedy = "quantize them" if src.is_quantized else f"cast them with .astype('{src.dtype}')"
        raise ArgumentError(
            f"the types are mixed: src is {src} but weights are {weights}; {remedy}"
        )
    if dst is not src and not (src.is_quantized and dst is DataType.S32):
        allowed = f"{src} or S32" if src.is_quantized else src
        raise ArgumentError(
            f"the types are mixed: dst is {dst} but must be {allowed}, as src is {src}"
        )


def check_tensor_quantization(
    name: str, data_type: DataType, info: QuantizationInfo | None, channels: int = 1
) -> None:
    """Refuse a quantization that does not fit a tensor with this many channels to scale."""
    if info is None:
        return
    if not data_type.is_quantized:
        raise ArgumentError(f"{name} is {data_type}, which takes no QuantizationInfo")
    per_channel = data_type is DataType.QSYMM8_PER_CHANNEL
    for what, values, counts in (
        ("scales", info.scales, {channels} if per_channel else {1, channels}),
        ("offsets", info.offsets, {1, channels}),
    ):
        if len(values) not in counts:
            wanted = f"one per output channel ({channels})" if channels > 1 else "exactly one"
            raise ArgumentError(f"{name} has {len(values)} {what}, but needs {wanted}")
    limits = np.iinfo(data_type.dtype)
    low, high = (0, 0) if per_channel else (limits.min, limits.max)
    for offset in info.offsets:
        if not low <= offset <= high:
            raise ArgumentError(
                f"{name} has offset {offset}, outside the range of {data_type} ({low} to {high})"
            )


def largest_step(name: str, data_type: DataType, info: QuantizationInfo | None) -> int:
    """Return the largest possible distance between a quantized value and its offset."""
    if info is None:
        raise ArgumentError(
            f"{name} is {data_type} but has no scale; pass a Tensor or TensorInfo with"
            " quantization_info, or cast it with .astype('float32')"
        )
    limits = np.iinfo(data_type.dtype)
    return max(limits.max - min(info.offsets), max(info.offsets) - limits.min)
