"""ACL's enumerations. Each also accepts its members' names as strings, in any letter case."""

from collections.abc import Sequence
from enum import StrEnum
from functools import cached_property
from typing import Self, TypeAlias

from convsel.errors import ArgumentError


class NamedEnum(StrEnum):
    """An enumeration whose values are its names, which it accepts in any letter case."""

    @classmethod
    def _missing_(cls, value: object) -> Self:
        member = cls.__members__.get(value.upper()) if isinstance(value, str) else None
        if member is None:
            raise ArgumentError(f"{value!r} is not a {cls.__name__}; choose from {', '.join(cls)}")
        return member


class ConvolutionMethod(NamedEnum):
    """The algorithms that compute a convolution. Names are accepted as strings, in any case.

    Attributes
    ----------
    GEMM
        Arrange the windows as a matrix (im2col), and multiply it by the weights.
    DIRECT
        Slide the filters over the input.
    INDIRECT
        Multiply as GEMM does, but read each window from the input without copying it.
    WINOGRAD
        Transform small tiles so that they need fewer multiplications.
    FFT
        Multiply the spectra of the input and the filters. It suits large kernels.

    Examples
    --------
    >>> import convsel
    >>> method = convsel.get_convolution_method((1, 1, 512, 512), (1, 1, 63, 63), target="cpu")
    >>> method is convsel.ConvolutionMethod.FFT
    True
    """

    GEMM = "GEMM"
    DIRECT = "DIRECT"
    INDIRECT = "INDIRECT"
    WINOGRAD = "WINOGRAD"
    FFT = "FFT"


MethodName: TypeAlias = ConvolutionMethod | str
"""One of those, or the name of a method that ACL does not have."""


class TuningMode(NamedEnum):
    """How many variants `tune` times. Names are accepted as strings, in any letter case.

    Attributes
    ----------
    RAPID
        Time only the variants with the best estimates, for about 5 seconds a layer.
    NORMAL
        Time more variants, for about 15 seconds a layer.
    EXHAUSTIVE
        Time every variant that has a chance, with no time limit.

    Examples
    --------
    >>> from convsel import TuningMode
    >>> TuningMode("rapid") is TuningMode.RAPID
    True
    """

    RAPID = "RAPID"
    NORMAL = "NORMAL"
    EXHAUSTIVE = "EXHAUSTIVE"


class DataLayout(NamedEnum):
    """The order of a tensor's axes. Names are accepted as strings, in any letter case.

    NCHW and NHWC also stand for the 1-D and 3-D layouts with the channels in the same place.

    Attributes
    ----------
    NCHW, NCDHW
        Channels first. The weights are OIHW or OIDHW.
    NHWC, NDHWC
        Channels last. The weights are OHWI or ODHWI.

    Examples
    --------
    >>> from convsel import ConvProblem, DataLayout
    >>> ConvProblem.from_args((1, 9, 9, 3), (8, 3, 3, 3), data_layout=DataLayout.NHWC).dst_shape
    (1, 7, 7, 8)
    """

    NCHW = "NCHW"
    NHWC = "NHWC"
    NCDHW = "NCDHW"
    NDHWC = "NDHWC"

    @cached_property
    def channels_last(self) -> bool:
        """Whether the channels are the last axis."""
        return self.endswith("C")

    def of_rank(self, rank: int) -> "DataLayout":
        """Return the layout with `rank` spatial axes that has its channels in the same place."""
        if rank == 3:
            return DataLayout.NDHWC if self.channels_last else DataLayout.NCDHW
        return DataLayout.NHWC if self.channels_last else DataLayout.NCHW

    def flattened(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of a 2-D tensor without its height, as a 1-D convolution has it."""
        axis = len(shape) - (3 if self.channels_last else 2)
        return shape[:axis] + shape[axis + 1 :]

    def arranged(self, channels: int, sizes: Sequence[int]) -> tuple[int, ...]:
        """Return the shape of one image or filter in this layout."""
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
    """Something that a kernel must support beyond 2-D, zero padding and float sums."""

    VOLUMES = "3-D"
    BORDERS = "a border other than zeros"
    DOUBLES = "F64"


class DimensionRoundingType(NamedEnum):
    """How the output size is rounded. Names are accepted as strings, in any letter case.

    Attributes
    ----------
    FLOOR
        Leave out a last window that does not fit in the padded input.
    CEIL
        Keep that window, by adding padding at the end. As in ACL, it is kept even if it starts
        in the padding.

    Examples
    --------
    >>> from convsel import ConvProblem, PadStrideInfo
    >>> for rounding in ("floor", "ceil"):
    ...     info = PadStrideInfo(2, 2, round=rounding)
    ...     print(ConvProblem.from_args((1, 1, 8, 8), (1, 1, 3, 3), conv_info=info).dst_shape)
    (1, 1, 3, 3)
    (1, 1, 4, 4)
    """

    FLOOR = "FLOOR"
    CEIL = "CEIL"


class ActivationFunction(NamedEnum):
    """The functions that can be fused into a convolution. Names are accepted as strings.

    `a` and `b` are the parameters of `ActivationLayerInfo`. Every function passes NaN on.

    Attributes
    ----------
    LOGISTIC
        ``1 / (1 + exp(-x))``
    TANH
        ``a * tanh(b * x)``. Both default to 1.
    RELU
        ``max(0, x)``
    BOUNDED_RELU
        ``min(a, max(0, x))``. `a` is required.
    LU_BOUNDED_RELU
        ``min(a, max(b, x))``. The upper bound `a` is required, and `b` defaults to 0.
    LEAKY_RELU
        ``x if x >= 0 else a * x``. `a` defaults to 0.01.
    SOFT_RELU
        ``log(1 + exp(x))``
    ELU
        ``x if x >= 0 else a * (exp(x) - 1)``. `a` defaults to 1.
    ABS
        ``abs(x)``
    SQUARE
        ``x * x``
    SQRT
        ``sqrt(x)``
    LINEAR
        ``a * x + b``. `a` defaults to 1 and `b` to 0.
    IDENTITY
        ``x``
    HARD_SWISH
        ``x * min(max(x + 3, 0), 6) / 6``
    SWISH
        ``x / (1 + exp(-a * x))``. `a` defaults to 1.
    GELU
        ``x * (1 + erf(x / sqrt(2))) / 2``

    Examples
    --------
    >>> from convsel import ActivationFunction, ActivationLayerInfo
    >>> ActivationLayerInfo("leaky_relu", 0.1).function is ActivationFunction.LEAKY_RELU
    True
    """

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
