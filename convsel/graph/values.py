"""`Value`: a tensor of a graph, and the orders that its axes may have in memory."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convsel.plan.symbolic import is_traced, simplified

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Order: TypeAlias = tuple[int, ...]
"""The axes as they lie in memory, outermost first. Those of size 1 are left out."""


@dataclass(eq=False)
class Value:
    """A tensor's shape and type. Values are compared by identity.

    A constant also has `data`: an array, or an object that computes one when NumPy asks for it.
    """

    shape: Shape
    dtype: np.dtype[Any]
    data: ArrayLike | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        # An axis of size 1 has no place in a layout, so a symbolic size is always larger.
        if is_traced(self.shape):
            self.shape = tuple([simplified(n) if n > 1 else int(n) for n in self.shape])

    @classmethod
    def constant(cls, data: ArrayLike) -> "Value":
        """Return a constant that holds an array."""
        array = np.asarray(data)
        return cls(array.shape, array.dtype, array)

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements. It is not cached, as a value outlives a trace that reads it."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The number of bytes that it takes."""
        return self.size * self.dtype.itemsize

    @property
    def planar(self) -> Order:
        """The order of a C array."""
        return self.order(range(self.rank))

    @property
    def channels_last(self) -> Order:
        """The order that has the second axis innermost."""
        return self.order(sorted(range(self.rank), key=lambda axis: axis == 1))

    def order(self, axes: Iterable[int]) -> Order:
        """Return some axes as an order for this value, by leaving out those of size 1."""
        return tuple(axis for axis in axes if self.shape[axis] > 1)

    def completed(self, order: Order) -> Order:
        """Adapt another value's order: an axis that only this one has goes by its neighbour."""
        axes = list(order)
        for axis in self.planar:
            if axis not in axes:
                later = [each for each in axes if each > axis]
                axes.insert(axes.index(min(later)) if later else len(axes), axis)
        return self.order(axes)

    def strides(self, order: Order) -> list[int]:
        """Return the stride of each axis in elements, which is 0 where the size is 1."""
        strides, step = [0] * self.rank, 1
        for axis in reversed(order):
            strides[axis], step = step, step * self.shape[axis]
        return strides

    def data_in_order(self, order: Order) -> Array:
        """Return a constant's elements as they lie in memory in some order."""
        units = [axis for axis in range(self.rank) if axis not in order]
        return np.ascontiguousarray(np.asarray(self.data).transpose(*units, *order))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the shape that some others broadcast to, as in NumPy, but for symbolic sizes too."""
    whole = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(whole) - len(shape)):
            if size < 0 or not (size == 1 or whole[axis] == 1 or size == whole[axis]):
                raise ValueError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast")
            whole[axis] = size if whole[axis] == 1 else whole[axis]
    return tuple(whole)


@dataclass(frozen=True)
class Quantized:
    """Floats that are stored as integers, against which `scale` and `zero` broadcast."""

    stored: Value
    scale: Array
    zero: Array

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        """Dequantize a constant."""
        steps = np.asarray(self.stored.data).astype(np.int64) - self.zero
        return np.asarray((steps * self.scale.astype(np.float64)).astype(self.scale.dtype), dtype)
