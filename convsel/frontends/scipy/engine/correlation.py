"""`Correlation`: the one form that each of SciPy's functions is put into."""

from typing import NamedTuple

from convsel.frontends.scipy.programs.shape import DType
from convsel.plan.steps import Array
from convsel.problem.enums import Border

Sizes = tuple[int, ...]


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
    def is_beside_input(self) -> bool:
        """Whether every window lies wholly in the border."""
        axes = zip(self.size, self.taps, self.before, self.outputs, strict=True)
        return any(not -size < before < n + taps - 1 for size, taps, before, n in axes)

    def is_batch(self, axis: int) -> bool:
        """Whether an axis only repeats the same work."""
        same = self.size[axis] == self.outputs[axis] and not self.before[axis]
        return same and self.kernel[axis] == 1


class Correlation(NamedTuple):
    """Two arrays of one rank, and what SciPy would make of them."""

    x: Array
    w: Array
    geometry: Geometry
    dtype: DType
    """The result's."""
    border: Border = Border.ZEROS
    fill: complex = 0
    """What stands in for the zeros."""
    truncates: bool = False
    """Whether an integer result is a truncated sum of doubles, as in `scipy.ndimage`."""
    skips_zeros: bool = False
    """Whether a weight of zero hides a NaN, as in `scipy.ndimage.correlate`."""

    @property
    def among_zeros(self) -> bool:
        """Whether the input is zero beyond its edges."""
        return self.border is Border.ZEROS and not self.fill
