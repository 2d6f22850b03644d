"""What a trace passes to a variant after each launch, and the intermediate that it gets back."""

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
"""Relative to the largest value of a buffer. TF32 weights are rounded by a quarter of this."""


@dataclass(frozen=True)
class Operands:
    """A problem's input and weights as the NumPy versions use them, with offsets subtracted."""

    problem: ConvProblem
    src: Array
    weights: Array
    work: type[np.floating[Any]] = np.float64

    @cached_property
    def images(self) -> Array:
        """The input as (image, z, y, x, group, channel). A 2-D image has one plane."""
        p = self.problem
        images = self._channels_last(self.src.reshape(p.src_shape), offsets_of(p.src_quantization))
        return images.reshape(p.batch, p.depth or 1, p.height, p.width, p.groups, -1)

    @cached_property
    def filters(self) -> Array:
        """The weights as (group, filter, row, x, channel). The rows span every plane."""
        p = self.problem
        filters = self._channels_last(self.weights, offsets_of(p.weights_quantization))
        return filters.reshape(p.groups, p.group_out_channels, -1, *filters.shape[-2:])

    def padded(self, n: Array, z: Array, y: Array, x: Array) -> Array:
        """Gather (..., group, channel) at coordinates in the padded input, or anywhere past it."""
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
        """Gather (patch, z, y, x, group, channel), given each patch's output plane and corner."""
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
    """Map coordinates outside an axis to those whose values the border repeats there.

    For a border of zeros they only wrap around, and the caller masks them.
    """
    if border is Border.REPLICATE:
        return np.clip(places, 0, size - 1)
    if border in (Border.ZEROS, Border.CIRCULAR):
        return places % size
    repeats_edge = border is Border.SYMMETRIC
    period = max(2 * (size - 1 + repeats_edge), 1)
    return np.asarray(np.minimum(places % period, period - repeats_edge - places % period))


@dataclass(frozen=True)
class TraceStep:
    """A traced launch that has just finished, and the launch before it."""

    operands: Operands
    launch: Launch
    previous: Launch
    download: Callable[[View], Array]

    def read(self, argument: str) -> Array:
        """Download the bytes of one of the launch's buffer arguments."""
        view = self.launch.arguments[argument]
        assert isinstance(view, View)
        return self.download(view)


@dataclass(frozen=True)
class Product:
    """An intermediate buffer as a shaped array, and how it differs from NumPy's, if it does."""

    name: str
    axes: str
    values: Array
    departure: str | None = None

    @classmethod
    def compared(cls, name: str, axes: str, values: Array, expected: Array) -> Self:
        """Compare a buffer with the array of the same shape that NumPy computed."""
        return cls(name, axes, values, departure(values, expected))


def departure(values: Array, expected: Array, located: bool = True) -> str | None:
    """Describe how values differ from the finite ones of `expected`, or return None."""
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
