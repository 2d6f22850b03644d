"""`Correlation`: the filtering of one array by another, at any rank and of any type.

This is the form that each of SciPy's functions is put into. Unlike a `ConvProblem` it never sums
over channels, and it may crop its input, convert between types and fix the order of its sums.
"""

from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convsel.problem.enums import Border

Sizes = tuple[int, ...]
DType = np.dtype[Any]
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class SumOrder(Enum):
    """The order in which an output's products are added."""

    ANY = auto()
    CORRELATE = auto()
    """That of `scipy.ndimage.correlate`, bit for bit."""
    CORRELATE_1D = auto()
    """That of `scipy.ndimage.correlate1d`, bit for bit."""


class Accuracy(Enum):
    """What bounds the error of a floating-point output."""

    SIGNAL = auto()
    """The magnitude of its whole signal, as with FFT. Axes that are not convolved stay apart."""
    WINDOW = auto()
    """A few roundings of its own sum of |x||w|, as with a direct sum."""
    WINDOW_IN_DOUBLES = auto()
    """The same in double precision, whatever the arrays' types, and then one rounding."""


class Geometry(NamedTuple):
    """Along each axis, output i is the sum over k of weight k times input i + k - before."""

    size: Sizes
    kernel: Sizes
    before: Sizes
    outputs: Sizes
    bank: Sizes = ()
    """The axes along which each output instead has its own kernel. The input may be broadcast."""

    @property
    def taps(self) -> Sizes:
        """The kernel's sizes, with 1 along the bank's axes."""
        if not self.bank:
            return self.kernel
        return tuple([1 if axis in self.bank else n for axis, n in enumerate(self.kernel)])

    @property
    def convolved_axes(self) -> list[int]:
        """The axes along which inputs are combined or moved. The others are independent."""
        return [a for a in range(len(self.size)) if a not in self.bank and not self._is_batch(a)]

    @property
    def misses_input(self) -> bool:
        """Whether every window lies wholly in the border."""
        axes = zip(self.size, self.taps, self.before, self.outputs, strict=True)
        return any(not -size < before < n + taps - 1 for size, taps, before, n in axes)

    def _is_batch(self, axis: int) -> bool:
        same = self.size[axis] == self.outputs[axis] and not self.before[axis]
        return same and self.kernel[axis] == 1


class Correlation(NamedTuple):
    """An input `x` and weights `w` of one rank, and what is to be made of them."""

    x: Any
    """A NumPy array, or a `Placeholder`. So is `w`."""
    w: Any
    geometry: Geometry
    dtype: DType
    """The type of the result."""
    border: Border = Border.ZEROS
    fill: complex = 0
    """The value of a border of `ZEROS`."""
    accuracy: Accuracy = Accuracy.SIGNAL
    truncates: bool = False
    """Whether an integer result is a truncated sum of doubles, as in `scipy.ndimage`."""
    skips_zeros: bool = False
    """Whether a weight of zero hides a NaN, as in `scipy.ndimage.correlate`."""

    @property
    def zero_padded(self) -> bool:
        """Whether the input is zero beyond its edges."""
        return self.border is Border.ZEROS and not self.fill


def without_negligible(w: NDArray[Any]) -> NDArray[Any]:
    """Weights with zeros for those that `scipy.ndimage.correlate` drops."""
    negligible = np.finfo(np.float64).eps
    if w.dtype.kind == "c" or (w.dtype.kind == "f" and np.abs(w).min() <= negligible):
        w = w.copy()
        for part in (w.real, w.imag) if w.dtype.kind == "c" else (w,):
            part[np.abs(part) <= negligible] = 0
    return w
