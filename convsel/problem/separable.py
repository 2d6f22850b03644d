"""`Separable`: a filter that is made of passes along single axes.

It holds no values, so it can be a key. Its weights go with it as a list with an array for each
pass, in the order of `Separable.passes`.
"""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from convsel.problem.correlation import Accuracy, DType, Sizes
from convsel.problem.enums import Border


class Extrapolation(StrEnum):
    """A border whose values are computed, as in `scipy.signal.upfirdn`."""

    ANTISYMMETRIC = "ANTISYMMETRIC"
    """The mirror image that repeats the edge, with the other sign."""
    ANTIREFLECT = "ANTIREFLECT"
    """The reflection through the point at the edge."""
    ODD = "ODD"
    """The same, rounded to the input's type, as `scipy.signal.filtfilt` has it."""
    SMOOTH = "SMOOTH"
    """The line through the two values at the edge."""
    LINE = "LINE"
    """The line through the first value and the last."""


class Pass(NamedTuple):
    """A correlation along one axis, which may resample.

    With t = i * down + phase, output i is the sum over k of weight k * up + t % up times input
    t // up - before + k.
    """

    axis: int
    taps: int
    before: int
    outputs: int
    border: Border | Extrapolation = Border.ZEROS
    fill: float = 0.0
    """The value of a border of `ZEROS`."""
    is_mean: bool = False
    """Whether the weights are all 1, and the sum is divided by their number."""
    up: int = 1
    down: int = 1
    phase: int = 0

    @property
    def resamples(self) -> bool:
        """Whether neighbouring outputs do not have neighbouring windows."""
        return self.up > 1 or self.down > 1

    def part(self, first: int, count: int) -> "Pass":
        """The pass that gives only `count` of the outputs, from `first` on."""
        skipped, phase = divmod(first * self.down + self.phase, self.up)
        return self._replace(before=self.before - skipped, outputs=count, phase=phase)


class Separable(NamedTuple):
    """The sum of some terms, each of which is the input after its passes."""

    size: Sizes
    src: DType
    dtype: DType
    """The type of the result. Integers are truncated and wrap, as in `scipy.ndimage`."""
    terms: tuple[tuple[Pass, ...], ...]
    accuracy: Accuracy = Accuracy.WINDOW
    rounds_each_pass: bool = False
    """Whether the values are rounded to the result's type after each pass."""
    is_magnitude: bool = False
    """Whether the result is instead the root of the sum of the terms' squares."""
    skips_zeros: bool = False
    """Whether a weight of zero hides a NaN."""
    edges: tuple[tuple[int, Pass], ...] = ()
    """Passes over the input whose outputs replace those of the result from some place on."""

    @property
    def passes(self) -> list[Pass]:
        """All of them, in the order of the weights."""
        return [each for term in self.terms for each in term] + [each for _, each in self.edges]

    @property
    def outputs(self) -> Sizes:
        """The shape of the result."""
        return size_after(self.size, self.terms[0])


def size_after(size: Sizes, passes: Iterable[Pass]) -> Sizes:
    """The shape that some passes leave."""
    sizes = list(size)
    for each in passes:
        sizes[each.axis] = each.outputs
    return tuple(sizes)
