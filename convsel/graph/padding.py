"""Padding a tensor, and making that the border of the convolution that reads it."""

from typing import Any, NamedTuple

import numpy as np

from convsel.graph.values import Array, Value
from convsel.plan.symbolic import largest
from convsel.problem.axis import Axis
from convsel.problem.enums import Border

_BORDERS = {
    "constant": Border.ZEROS,
    "reflect": Border.REFLECT,
    "edge": Border.REPLICATE,
    "wrap": Border.CIRCULAR,
}
"""By the names of `numpy.pad`'s modes."""


class Padding(NamedTuple):
    """A value, the elements that were added before and after each of its axes, and their mode."""

    src: Value
    pads: list[tuple[int, int]]
    mode: str

    def as_border(self, axes: tuple[Axis, ...]) -> tuple[tuple[Axis, ...], Border] | None:
        """Given a convolution's axes on the padded value, return them on `src`, if it can be."""
        if self.pads[:2] != [(0, 0)] * 2 or self.mode not in _BORDERS:
            return None
        is_padded = any(axis.pad_before or axis.pad_after for axis in axes)
        pairs = zip(self.pads, self.src.shape, strict=True)
        if self.mode != "constant" and (is_padded or any(largest(*p) >= n for p, n in pairs)):
            return None
        unpadded = tuple(
            Axis(a.size - before - after, *a[1:4], a.pad_before + before, a.pad_after + after)
            for a, (before, after) in zip(axes, self.pads[2:], strict=True)
        )
        return unpadded, _BORDERS[self.mode]


def padded_taps(size: int, before: int, after: int, mode: Any) -> tuple[Array, None]:
    """Return the input of each output along an axis, or -1 for a constant. Negative pads crop."""
    kept = np.arange(max(-before, 0), size - max(-after, 0))
    keywords = {"constant_values": -1} if mode == "constant" else {}
    return np.pad(kept, (max(before, 0), max(after, 0)), mode, **keywords)[:, None], None
