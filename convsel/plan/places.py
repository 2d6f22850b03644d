"""`Place`: where a tensor's elements are in the memory of a larger one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Place(NamedTuple):
    """A range along one axis of a dense tensor. Any of the numbers may be symbolic.

    The elements start at `offset`, in runs of `run` that are `pitch` apart. A run of 0 stands for
    elements that all lie together. Reshaping or transposing a tensor does not change its place.
    """

    offset: int = 0
    run: int = 0
    pitch: int = 0
    memory: object = None
    """Equal for tensors that lie in the same memory, or None if that is not known."""

    def pitch_of(self, row: int) -> int | None:
        """Return the distance between rows of so many elements, or None if they are uneven."""
        if not self.run:
            return row
        return self.pitch if self.run == row else None

    def strides(self, dense: Sequence[int]) -> list[int] | None:
        """Return a tensor's strides from its dense ones, or None if a run ends within an axis."""
        if not self.run:
            return list(dense)
        if self.run not in dense:
            return None
        return [step if step < self.run else step // self.run * self.pitch for step in dense]

    def within(self, outer: "Place", size: int) -> "Place | None":
        """Return the place of these `size` elements, once the tensor around them is at `outer`.

        The result is None if they are then a range along two axes.
        """
        if not outer.run:
            return Place(outer.offset + self.offset, self.run, self.pitch, outer.memory)
        if self.run and self.pitch == outer.run:
            return outer._replace(offset=outer.offset + self.offset, run=self.run)
        if self.run or self.offset % outer.run or size % outer.run:
            return None
        return outer._replace(offset=outer.offset + self.offset // outer.run * outer.pitch)

    def read(self, elements: NDArray[Any], shape: Sequence[int]) -> NDArray[Any]:
        """Return the tensor of some shape that lies here among a buffer's elements."""
        size = int(np.prod(shape))
        if not self.run:
            return elements[self.offset : self.offset + size].reshape(shape)
        starts = self.offset + self.pitch * np.arange(size // self.run)
        rows: NDArray[Any] = np.lib.stride_tricks.sliding_window_view(elements, self.run)[starts]
        return rows.reshape(shape)
