"""What a trace shows a variant after each launch, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from convsel.plan.plan import Launch, View
from convsel.problem.enums import DataLayout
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
        """(image, y, x, group, channel)"""
        p = self.problem
        images = self._channels_last(self.src.reshape(p.src_shape), offsets_of(p.src_quantization))
        return images.reshape(*images.shape[:-1], p.groups, p.group_in_channels)

    @cached_property
    def filters(self) -> Array:
        """(group, filter, y, x, channel)"""
        p = self.problem
        filters = self._channels_last(self.weights, offsets_of(p.weights_quantization))
        return filters.reshape(p.groups, -1, *filters.shape[1:])

    def patches(
        self, origins: tuple[Array, Array, Array], size: tuple[int, int], spacing: tuple[int, int]
    ) -> Array:
        """(patch, y, x, group, channel) from places in the padded input; zero outside the image."""
        p, (n, top, left) = self.problem, (each[:, None, None] for each in origins)
        y = top - p.pad_top + spacing[0] * np.arange(size[0])[:, None]
        x = left - p.pad_left + spacing[1] * np.arange(size[1])
        inside = (n < p.batch) & (y >= 0) & (y < p.height) & (x >= 0) & (x < p.width)
        values = self.images[n % p.batch, y % p.height, x % p.width]
        return np.where(inside[..., None, None], values, 0)

    def _channels_last(self, values: Array, offsets: Array) -> Array:
        centred: Array = (values.astype(self.work).T - offsets.astype(self.work)).T
        planar = self.problem.data_layout is DataLayout.NCHW
        return np.moveaxis(centred, 1, -1) if planar else centred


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
