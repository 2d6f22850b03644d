"""The data types, and the table of their properties."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from convsel.problem.enums import NamedEnum


class DataType(NamedEnum):
    """The type of a tensor's elements. Names are accepted as strings, in any letter case.

    Attributes
    ----------
    F32, F16, F64
        IEEE floating point. F16 is summed in F32 and rounded once.
    BF16
        bfloat16, which is `ml_dtypes.bfloat16` in NumPy. It is summed in F32.
    QASYMM8, QASYMM8_SIGNED
        `uint8` and `int8`, with a scale and an offset.
    QSYMM8_PER_CHANNEL
        `int8` weights with a scale for each filter and no offset.
    S32
        `int32`, for the biases and the raw sums of a quantized convolution.

    Examples
    --------
    >>> from convsel import DataType
    >>> DataType("qasymm8").dtype
    dtype('uint8')
    """

    F32 = "F32"
    F16 = "F16"
    QASYMM8 = "QASYMM8"
    QASYMM8_SIGNED = "QASYMM8_SIGNED"
    QSYMM8_PER_CHANNEL = "QSYMM8_PER_CHANNEL"
    S32 = "S32"
    BF16 = "BF16"
    F64 = "F64"

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of one element."""
        if self is DataType.BF16:
            import ml_dtypes  # it takes most of a second, so only those who need it wait

            found: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return found
        return np.dtype(TYPES[self].numpy)

    @cached_property
    def size(self) -> int:
        """The size of one element in bytes."""
        return 2 if self is DataType.BF16 else self.dtype.itemsize

    @cached_property
    def is_quantized(self) -> bool:
        """Whether this is one of the 8-bit types."""
        return self.size == 1

    @cached_property
    def real(self) -> "DataType":
        """The floating-point type that kernels compute in for this type."""
        return DataType.F64 if self is DataType.F64 else DataType.F32


class TypeRow(NamedTuple):
    """The properties of one data type."""

    numpy: str
    tag: str
    """What kernels compare SRC_TYPE and its like with; see cl_kernels/common/types.h."""
    storage: str
    """The OpenCL type that holds the bits. Halves need no extension this way."""
    sum_type: DataType
    tolerance: float = 0.0
    """The error allowed in a sum, as a share of the data's scale."""
    fast_math_tolerance: float = 0.0


TYPES = {
    DataType.F32: TypeRow("float32", "F32", "float", DataType.F32, 2e-5, 2e-3),
    DataType.F16: TypeRow("float16", "F16", "ushort", DataType.F32, 2e-3, 1e-2),
    DataType.BF16: TypeRow("bfloat16", "BF16", "ushort", DataType.F32, 1.6e-2, 5e-2),
    DataType.F64: TypeRow("float64", "F64", "double", DataType.F64, 1e-13, 1e-13),
    DataType.QASYMM8: TypeRow("uint8", "U8", "uchar", DataType.S32),
    DataType.QASYMM8_SIGNED: TypeRow("int8", "S8", "char", DataType.S32),
    DataType.QSYMM8_PER_CHANNEL: TypeRow("int8", "S8", "char", DataType.S32),
    DataType.S32: TypeRow("int32", "S32", "int", DataType.S32),
}
