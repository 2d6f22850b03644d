"""ACL's enumerations. Each also accepts its members' names as strings, in any letter case."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Self, TypeAlias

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


MethodName: TypeAlias = ConvolutionMethod | str
"""One of those, or the name of a method that ACL does not have."""


class TuningMode(NamedEnum):
    """How hard tuning looks, from least to most."""

    RAPID = "RAPID"
    NORMAL = "NORMAL"
    EXHAUSTIVE = "EXHAUSTIVE"


class DataLayout(NamedEnum):
    """The order of a tensor's axes. Weights are OIHW under NCHW and OHWI under NHWC."""

    NCHW = "NCHW"
    NHWC = "NHWC"

    def arranged(self, channels: int, sizes: Sequence[int]) -> tuple[int, ...]:
        """The shape of one image or filter."""
        return (*sizes, channels) if self is DataLayout.NHWC else (channels, *sizes)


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
