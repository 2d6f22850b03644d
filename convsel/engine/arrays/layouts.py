"""From axes of any number to an `ArrayShape`: three axes, interleaved channels, and images."""

import math
from typing import NamedTuple

import numpy as np

from convsel.methods.arrays.shape import ArrayShape
from convsel.plan.steps import Array
from convsel.problem.correlation import Geometry, Sizes
from convsel.runtime.cache import memoize

MOST_AXES = 3
_SHORTEST_ROW = {"direct": 64, "fft": 16}
"""Trailing batch axes with fewer elements would leave most lanes of a row empty.

They become interleaved channels. So does any under a guarded FFT, which tests whole blocks.
"""
_FEW_CHANNELS = 8


class Layout(NamedTuple):
    """A shape, for arrays whose axes have been put in some order."""

    shape: ArrayShape
    order: Sizes | None
    """None if they stay as they are."""
    stretched: Sizes | None
    """The shape that the input must be broadcast to first, if any."""

    def source(self, x: Array) -> Array:
        """The input as the kernels read it, once it is made contiguous."""
        x = np.broadcast_to(x, self.stretched) if self.stretched else x
        return self.arranged(x)

    def arranged(self, array: Array) -> Array:
        """A view with the axes in order."""
        return array.transpose(self.order) if self.order else array

    def restored(self, array: Array) -> Array:
        """The reverse of `arranged`."""
        return array.transpose(np.argsort(self.order)) if self.order else array


@memoize
def layout_of(g: Geometry, method: str, guarded: bool, zero_padded: bool) -> Layout:
    """Axes move, which costs a copy, only where the kernels cannot take them in place."""
    convolved = g.convolved_axes
    groups: list[list[int]] = []  # neighbouring batch axes count as one
    for axis in range(len(g.size)):
        if axis in convolved or not groups or groups[-1][0] in convolved:
            groups += [[axis]] * (axis in convolved or (axis not in g.bank and g.size[axis] > 1))
        elif axis not in g.bank:
            groups[-1].append(axis)

    def length(sizes: Sizes, group: list[int]) -> int:
        return math.prod([sizes[axis] for axis in group])

    front, channels = list[int](), list[int]()
    if len(groups) > 1 and groups[-1][0] not in convolved:
        is_short = length(g.size, groups[-1]) < _SHORTEST_ROW[method]
        channels = groups.pop() if is_short or guarded else []
    # FFT must not transform a batch axis. It takes the first as images and the last as columns.
    for number, group in enumerate(groups[:]):
        between = method == "fft" and 0 < number < len(groups) - 1
        leading = number == 0 and len(groups) > 1 and (g.bank or method == "fft")
        if group[0] not in convolved and (len(groups) > MOST_AXES or between or leading):
            groups.remove(group)
            front = sorted(front + group)

    groups = [[]] * (MOST_AXES - len(groups)) + groups
    size, kernel, outputs = (
        tuple([length(sizes, group) for group in groups]) for sizes in (g.size, g.kernel, g.outputs)
    )
    before = tuple([g.before[group[0]] if group else 0 for group in groups])
    kernels, repeats = length(g.kernel, list(g.bank)), length(g.size, front)
    input_bank_size = length(g.size, list(g.bank))
    sources = repeats * (1 if input_bank_size == 1 else kernels)
    shape = ArrayShape(
        size,
        kernel,
        before,
        outputs,
        images=kernels * repeats,
        sources=sources,
        kernels=kernels,
        images_per_kernel=repeats,
        channels=length(g.size, channels),
        zero_padded=zero_padded,
    )
    order = [*g.bank, *front, *(axis for group in groups for axis in group), *channels]
    moving = [
        axis for axis in order if g.outputs[axis] > 1 or g.size[axis] > 1 or g.kernel[axis] > 1
    ]
    order += [axis for axis in range(len(g.size)) if axis not in order]
    stretched = tuple([g.kernel[a] if a in g.bank else n for a, n in enumerate(g.size)])
    return Layout(
        shape,
        tuple(order) if moving != sorted(moving) else None,
        stretched if 1 < input_bank_size < kernels else None,
    )


def copy_into(to: Array, values: Array) -> None:
    """NumPy's copy is slow where the last axis is short, and only one side has it innermost."""
    if to.ndim > 1 and to.shape[-1] <= _FEW_CHANNELS and not values.flags.c_contiguous:
        for channel in range(to.shape[-1]):
            np.copyto(to[..., channel], values[..., channel], casting="unsafe")
    else:
        np.copyto(to, values, casting="unsafe")
