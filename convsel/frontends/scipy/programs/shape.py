"""`Shape`: a correlation as cl_kernels/arrays/arrays.h takes it."""

import math
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from convsel.plan.plan import Argument, Buffer, Launch, Program, Role
from convsel.plan.sizes import ceil_div
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import Border

Triple = tuple[int, ...]
DType = np.dtype[Any]

STORED = {np.dtype(code): number for number, code in enumerate("fdBbHhIiQq?")}
"""The types that the kernels write, and but for the last also read, as they number them."""
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_BORDERS = (Border.ZEROS, Border.REFLECT, Border.SYMMETRIC, Border.REPLICATE, Border.CIRCULAR)
_GROUP_SIZE = 64
_LEAST_SCRATCH = 2**22


class Shape(NamedTuple):
    """Sizes are (z, y, x). Along x they count pixels, each of which is `channels` elements."""

    size: Triple
    kernel: Triple
    before: Triple
    outputs: Triple
    channels: int = 1
    images: int = 1
    src_images: int = 1
    kernels: int = 1
    zeros: bool = False
    """Whether the input is zero beyond its edges."""

    def elements(self, sizes: Triple) -> Triple:
        """Some sizes, with x in elements."""
        return sizes[0], sizes[1], sizes[2] * self.channels

    @property
    def halo(self) -> Triple:
        """The elements of input that a block needs beyond its outputs."""
        return self.elements(tuple([taps - 1 for taps in self.kernel]))

    @property
    def spans(self) -> Triple:
        """The elements that a window covers."""
        return tuple([extra + 1 for extra in self.halo])

    def blocks(self, step: Triple) -> int:
        """How many an image has, at `step` elements of output each."""
        return math.prod(map(ceil_div, self.elements(self.outputs), step))


class Values(NamedTuple):
    """What a program is told of the arrays beside their shape."""

    real: DType
    src: DType
    dst: DType
    border: Border = Border.ZEROS
    fill: float = 0.0
    """What stands in for the zeros."""
    rounds: bool = False


def lanes_of(facts: DeviceFacts, real: DType) -> int:
    """The reals in a vector."""
    return max(facts.vector_width * 4 // real.itemsize, 4) if facts.kind == "cpu" else 1


def program(name: str, facts: DeviceFacts, real: DType) -> Program:
    """A file of cl_kernels/arrays/."""
    defines = {"CPU": int(facts.kind == "cpu"), "DOUBLES": int(real == FLOAT64)}
    return Program(f"arrays/{name}.cl", defines | {"VEC": lanes_of(facts, real)})


def job(s: Shape, values: Values, step: Triple, extent: Triple) -> bytes:
    """The kernels' `Job`."""
    size, before, outputs = map(s.elements, (s.size, s.before, s.outputs))
    return struct.pack(
        f"={values.real.char}24i",
        values.fill,
        _BORDERS.index(values.border),
        STORED[values.src],
        STORED[values.dst],
        values.rounds,
        *(s.images, s.src_images, s.images // s.kernels, s.channels),
        *(*size, *before, *outputs, *step, *extent),
        outputs[2] + s.halo[2] - before[2],
    )


def buffers(
    inputs: Iterable[str], outputs: Iterable[str], scratch: dict[str, int], facts: DeviceFacts
) -> tuple[Buffer, ...]:
    """The arrays' sizes are left open and scratch is rounded up, so many shapes have one plan."""

    def ample(size: int) -> int:
        return max(min(1 << (size - 1).bit_length(), facts.max_buffer_bytes), size, _LEAST_SCRATCH)

    return (
        *(Buffer(name, 0, Role.INPUT) for name in inputs),
        *(Buffer(name, 0, Role.OUTPUT) for name in outputs),
        *(Buffer(name, ample(size), Role.SCRATCH) for name, size in scratch.items()),
    )


def each(own: Program, kernel: str, facts: DeviceFacts, items: int, /, **more: Argument) -> Launch:
    """A GPU's launch, with a work-item for each of some things."""
    size = min(_GROUP_SIZE, facts.max_group_size)
    return Launch(own, kernel, more, (ceil_div(items, size),), size, items)
