"""ACL's enumerations. Each also accepts its members' names as strings, in any letter case."""

from enum import StrEnum
from functools import cached_property
from typing import Any, Self

import numpy as np

from convsel.errors import ArgumentError


class NamedEnum(StrEnum):
    """An enumeration whose values are its names."""

    @classmethod
    def _missing_(cls, value: object) -> Self:
        member = cls.__members__.get(value.upper()) if isinstance(value, str) else None
        if member is None:
            raise ArgumentError(f"{value!r} is not a {cls.__name__}; choose from {', '.join(cls)}")
        return member


class ConvolutionMethod(NamedEnum):
    """The algorithms that compute a convolution."""

    GEMM = "GEMM"
    DIRECT = "DIRECT"
    INDIRECT = "INDIRECT"
    WINOGRAD = "WINOGRAD"
    FFT = "FFT"


class TuningMode(NamedEnum):
    """How hard tuning looks, from least to most."""

    RAPID = "RAPID"
    NORMAL = "NORMAL"
    EXHAUSTIVE = "EXHAUSTIVE"


class DataType(NamedEnum):
    """How a tensor's elements are stored."""

    F32 = "F32"
    F16 = "F16"
    QASYMM8 = "QASYMM8"
    QASYMM8_SIGNED = "QASYMM8_SIGNED"
    QSYMM8_PER_CHANNEL = "QSYMM8_PER_CHANNEL"
    S32 = "S32"

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of one element."""
        return _DTYPES[self]

    @cached_property
    def is_quantized(self) -> bool:
        """Whether this is one of the 8-bit types."""
        return self.dtype.itemsize == 1


_DTYPES: dict[DataType, np.dtype[Any]] = {
    DataType.F32: np.dtype(np.float32),
    DataType.F16: np.dtype(np.float16),
    DataType.QASYMM8: np.dtype(np.uint8),
    DataType.QASYMM8_SIGNED: np.dtype(np.int8),
    DataType.QSYMM8_PER_CHANNEL: np.dtype(np.int8),
    DataType.S32: np.dtype(np.int32),
}


class DataLayout(NamedEnum):
    """The order of a tensor's axes. Weights are OIHW under NCHW and OHWI under NHWC."""

    NCHW = "NCHW"
    NHWC = "NHWC"


class DimensionRoundingType(NamedEnum):
    """Whether a last, incomplete stride gives an output."""

    FLOOR = "FLOOR"
    CEIL = "CEIL"


class ActivationFunction(NamedEnum):
    """The functions that can be fused into a convolution; docs/api.md has their formulas."""

    LOGISTIC = "LOGISTIC"
    TANH = "TANH"
    RELU = "RELU"
    BOUNDED_RELU = "BOUNDED_RELU"
    LU_BOUNDED_RELU = "LU_BOUNDED_RELU"
    LEAKY_RELU = "LEAKY_RELU"
    SOFT_RELU = "SOFT_RELU"
    ELU = "ELU"
    ABS = "ABS"
    SQUARE = "SQUARE"
    SQRT = "SQRT"
    LINEAR = "LINEAR"
    IDENTITY = "IDENTITY"
    HARD_SWISH = "HARD_SWISH"
    SWISH = "SWISH"
    GELU = "GELU"
