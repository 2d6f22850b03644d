"""A correlation as cl_kernels/arrays/arrays.h takes it: its sizes, its types and its `Job`."""

import math
import struct
from typing import NamedTuple

import numpy as np

from convsel.plan.plan import Argument, Launch, Program
from convsel.plan.sizes import ceil_div
from convsel.problem.correlation import FLOAT64, DType, SumOrder
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import Border

Triple = tuple[int, ...]

STORED_TYPES = {np.dtype(code): number for number, code in enumerate("fdBbHhIiQq?")}
"""The types that the kernels write, with the number of each. They read all but the last."""
BORDERS = (Border.ZEROS, Border.REFLECT, Border.SYMMETRIC, Border.REPLICATE, Border.CIRCULAR)
_C_TYPES = "float double uchar char ushort short uint int ulong long".split()  # noqa: SIM905
_GROUP_SIZE = 128


class ArrayShape(NamedTuple):
    """Sizes are (z, y, x), and along x they count pixels. arrays.h explains the other fields."""

    size: Triple
    kernel: Triple
    before: Triple
    outputs: Triple
    images: int = 1
    sources: int = 1
    images_per_source: int = 1
    kernels: int = 1
    images_per_kernel: int = 1
    channels: int = 1
    stride: int = 1
    zero_padded: bool = False

    def with_separate_channels(self) -> "ArrayShape":
        """The same arrays, with each interleaved channel in blocks of its own."""
        return (
            self
            if self.channels == 1
            else self._replace(channels=1, stride=self.channels * self.stride)
        )

    def elements(self, sizes: Triple) -> Triple:
        """Some sizes, with x counted in a block's elements."""
        return sizes[0], sizes[1], sizes[2] * self.channels

    @property
    def halo(self) -> Triple:
        """The elements of input that a block needs beyond its outputs."""
        return self.elements(tuple([taps - 1 for taps in self.kernel]))

    def blocks(self, step: Triple) -> int:
        """The number of blocks in all the images, if each has `step` elements of output."""
        in_image = math.prod(map(ceil_div, self.elements(self.outputs), step))
        return self.images * self.stride * in_image


class Numerics(NamedTuple):
    """The types of a correlation, its border, and the rules that its sums must follow."""

    real: DType
    """The type of the arithmetic."""
    src: DType
    dst: DType
    border: Border = Border.ZEROS
    fill: float = 0.0
    """The value of a border of `ZEROS`."""
    order: SumOrder = SumOrder.ANY
    """Integer results are rounded if the order is free, and otherwise truncated."""
    skips_zeros: bool = False
    """Whether direct sums leave out weights of zero, which then hide a NaN."""
    guarded: bool = False
    """Whether each output's error must be bounded by its own window."""


def lanes_of(facts: DeviceFacts, real: DType) -> int:
    """The number of reals in a vector."""
    return max(facts.vector_width * 4 // real.itemsize, 4) if facts.kind == "cpu" else 1


def program_of(name: str, facts: DeviceFacts, real: DType, **more: int | str) -> Program:
    """A file of cl_kernels/arrays/ with its defines."""
    defines = {"CPU": int(facts.kind == "cpu"), "DOUBLES": int(real == FLOAT64)}
    return Program(f"arrays/{name}.cl", defines | {"VEC": lanes_of(facts, real)} | more)


def source_defines(src: DType) -> dict[str, int | str]:
    """For a GPU's program that reads one type, which lets it have several loads under way."""
    return {"SOURCE": _C_TYPES[STORED_TYPES[src]], "SOURCE_TYPE": STORED_TYPES[src]}


def packed_job(s: ArrayShape, numerics: Numerics, step: Triple, extent: Triple) -> bytes:
    """The kernels' `Job`."""
    size, before, outputs = map(s.elements, (s.size, s.before, s.outputs))
    return struct.pack(
        f"={numerics.real.char}28i",
        numerics.fill,
        BORDERS.index(numerics.border),
        STORED_TYPES[numerics.src],
        numerics.src.itemsize,
        STORED_TYPES[numerics.dst],
        numerics.order is SumOrder.ANY,
        *(s.images, s.sources, s.images_per_source, s.kernels, s.images_per_kernel),
        *(s.channels, s.stride),
        *(*size, *before, *outputs, *step, *extent),
        outputs[2] + s.halo[2] - before[2],
    )


def launch_each(
    program: Program, kernel: str, facts: DeviceFacts, items: int, /, **arguments: Argument
) -> Launch:
    """A GPU's launch, with a work-item for each of `items` things."""
    size = min(_GROUP_SIZE, facts.max_group_size)
    return Launch(program, kernel, arguments, (ceil_div(items, size),), size, items)
