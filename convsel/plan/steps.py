"""What a trace shows a variant after each launch, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from convsel.plan.plan import Launch, View
from convsel.problem.enums import Border
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import offsets_of

Array = NDArray[Any]

_TOLERANCE = 2e-3
"""Of a buffer's largest value. TF32 weights are rounded by a quarter of this."""


@dataclass(frozen=True)
class Operands:
    """A problem's input and weights, as the NumPy versions take them: less their offsets."""

    problem: ConvProblem
    src: Array
    weights: Array
    work: type[np.floating[Any]] = np.float64

    @cached_property
    def images(self) -> Array:
        """(image, z, y, x, group, channel). A 2-D image has one plane."""
        p = self.problem
        images = self._channels_last(self.src.reshape(p.src_shape), offsets_of(p.src_quantization))
        return images.reshape(p.batch, p.depth or 1, p.height, p.width, p.groups, -1)

    @cached_property
    def filters(self) -> Array:
        """(group, filter, row, x, channel), with the rows of all the kernel's planes."""
        p = self.problem
        filters = self._channels_last(self.weights, offsets_of(p.weights_quantization))
        return filters.reshape(p.groups, p.group_out_channels, -1, *filters.shape[-2:])

    def padded(self, n: Array, z: Array, y: Array, x: Array) -> Array:
        """(..., group, channel) from places in the padded input, or any way beyond it."""
        p = self.problem
        z, y, x = z - p.pad_front, y - p.pad_top, x - p.pad_left
        sizes, inside = self.images.shape[1:4], n < p.batch
        if p.border is Border.ZEROS:
            for place, size in zip((z, y, x), sizes, strict=True):
                inside = inside & (place >= 0) & (place < size)
        places = (bordered(i, size, p.border) for i, size in zip((z, y, x), sizes, strict=True))
        return np.where(inside[..., None, None], self.images[n % p.batch, *places], 0)

    def patches(
        self, origins: tuple[Array, Array, Array], size: tuple[int, int], spacing: tuple[int, int]
    ) -> Array:
        """(patch, z, y, x, group, channel), from each output plane's own planes of input."""
        p, (plane, top, left) = self.problem, (each[:, None, None, None] for each in origins)
        n, front = np.divmod(plane, p.out_depth)
        z = front * p.stride_d + p.dilation_d * np.arange(p.kernel_d)[:, None, None]
        y, x = (
            top + spacing[0] * np.arange(size[0])[:, None],
            left + spacing[1] * np.arange(size[1]),
        )
        return self.padded(n, z, y, x)

    def _channels_last(self, values: Array, offsets: Array) -> Array:
        centred: Array = (values.astype(self.work).T - offsets.astype(self.work)).T
        return centred if self.problem.channels_last else np.moveaxis(centred, 1, -1)


def bordered(places: Array, size: int, border: Border) -> Array:
    """The places on an axis whose values a border repeats at others. Zeros wrap around."""
    if border is Border.REPLICATE:
        return np.clip(places, 0, size - 1)
    if border in (Border.ZEROS, Border.CIRCULAR):
        return places % size
    repeats_edge = border is Border.SYMMETRIC
    period = max(2 * (size - 1 + repeats_edge), 1)
    return np.asarray(np.minimum(places % period, period - repeats_edge - places % period))


@dataclass(frozen=True)
class Step:
    """A launch that has just ended, and the one before it."""

    operands: Operands
    launch: Launch
    previous: Launch
    download: Callable[[View], Array]

    def read(self, argument: str) -> Array:
        """The bytes of one of the launch's buffers."""
        view = self.launch.arguments[argument]
        assert isinstance(view, View)
        return self.download(view)


@dataclass(frozen=True)
class Product:
    """A shaped buffer, and how it departs from NumPy's, if it does."""

    name: str
    axes: str
    values: Array
    departure: str | None = None

    @classmethod
    def compared(cls, name: str, axes: str, values: Array, expected: Array) -> Self:
        """A buffer beside what NumPy has in the same shape."""
        return cls(name, axes, values, departure(values, expected))


def departure(values: Array, expected: Array, located: bool = True) -> str | None:
    """How some values differ from those of `expected` that are finite, if they do."""
    finite = np.isfinite(expected)
    allowed = _TOLERANCE * np.max(np.abs(expected), where=finite, initial=0)
    wrong = finite & ~(np.abs(values - expected) <= allowed)
    if not wrong.any():
        return None
    first = tuple(map(int, np.argwhere(wrong)[0]))
    place = f"the first, at {first}," if located else "one"
    return (
        f"{wrong.sum()} of {wrong.size} values differ; {place} is {values[first]:.6g} and should be"
        f" {expected[first]:.6g}"
    )
