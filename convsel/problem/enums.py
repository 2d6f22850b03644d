"""ACL's enumerations. Each also accepts its members' names as strings, in any letter case."""

from collections.abc import Sequence
from enum import StrEnum
from functools import cached_property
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
    """The order of a tensor's axes. Weights have their filters in place of N: OIHW, OHWI, ..."""

    NCHW = "NCHW"
    NHWC = "NHWC"
    NCDHW = "NCDHW"
    NDHWC = "NDHWC"

    @cached_property
    def channels_last(self) -> bool:
        """Whether a pixel's channels lie together."""
        return self.endswith("C")

    def of_rank(self, rank: int) -> "DataLayout":
        """The layout that has the channels where this one has, beside so many spatial axes."""
        if rank == 3:
            return DataLayout.NDHWC if self.channels_last else DataLayout.NCDHW
        return DataLayout.NHWC if self.channels_last else DataLayout.NCHW

    def flattened(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of a 2-D tensor without its height, as a 1-D convolution has it."""
        axis = len(shape) - (3 if self.channels_last else 2)
        return shape[:axis] + shape[axis + 1 :]

    def arranged(self, channels: int, sizes: Sequence[int]) -> tuple[int, ...]:
        """The shape of one image or filter."""
        return (*sizes, channels) if self.channels_last else (channels, *sizes)


class Border(NamedEnum):
    """What the padding holds. Left of `a b c`, REFLECT has `c b` and SYMMETRIC has `b a`."""

    ZEROS = "ZEROS"
    REFLECT = "REFLECT"
    SYMMETRIC = "SYMMETRIC"
    REPLICATE = "REPLICATE"
    CIRCULAR = "CIRCULAR"


class Gradient(NamedEnum):
    """The operand of a convolution that a gradient is taken with respect to."""

    INPUT = "INPUT"
    WEIGHT = "WEIGHT"


class Feature(StrEnum):
    """What a kernel must be written for, beyond 2-D, a border of zeros and sums in floats."""

    VOLUMES = "3-D"
    BORDERS = "a border other than zeros"
    DOUBLES = "F64"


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
