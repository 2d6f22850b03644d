"""`Sweep`: how a GPU's work-groups share out a channels-last tensor, and sums over its pixels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convsel.graph.operators.launching import element_type, pack_struct
from convsel.plan.plan import Argument, Buffer, Launch, Plan, Program, Role, View
from convsel.plan.sizes import FLOAT_BYTES, ceil_div
from convsel.plan.symbolic import largest, nominal, smallest
from convsel.problem.device_facts import DeviceFacts

_GROUP_SIZE = 256
_VECTOR_BYTES = 16
_MOST_COLUMNS = 16
"""A wider work-group reads longer runs of memory, but leaves more partial results."""
_BATCH = 4
"""As in cl_kernels/normalization/sweep.h."""
GROUPS_PER_UNIT = {"sum": 3, "map": 4}
"""The work-groups for each compute unit of a pass that adds up, and of one that only maps."""
_MOST_PIXELS_IN_ONE_PASS = 32
"""A work-item adds up this many pixels in about the time that a second launch would take."""


@dataclass(frozen=True)
class Sweep:
    """A tensor of [images][pixels][channels]; see cl_kernels/normalization/sweep.h.

    The numbers of images and of pixels may be symbolic.
    """

    images: int
    pixels: int
    channels: int
    dtype: np.dtype[Any]
    facts: DeviceFacts

    @property
    def vector(self) -> int:
        """The channels that one work-item has."""
        return vector_of(self.channels, self.dtype.itemsize)

    @property
    def group_size(self) -> int:
        """The work-items of a work-group, which are a power of two."""
        return min(_GROUP_SIZE, 1 << self.facts.max_group_size.bit_length() - 1)

    @property
    def slices(self) -> int:
        """The number of work-groups that lie side by side across the channels."""
        most = max(min(_MOST_COLUMNS, self.group_size // self.vector), 1)
        return ceil_div(self.channels // self.vector, most)

    @property
    def columns(self) -> int:
        """The vectors that a work-group is wide."""
        return ceil_div(self.channels // self.vector, self.slices)

    @property
    def rows(self) -> int:
        """The pixels that a work-group takes at a time."""
        return self.group_size // self.columns

    @property
    def nbytes(self) -> int:
        """The size of the tensor."""
        return self.images * self.pixels * self.channels * self.dtype.itemsize

    def slabs(self, kind: str) -> int:
        """Return how many work-groups share an image's pixels in a pass that is a sum or a map."""
        room = GROUPS_PER_UNIT[kind] * self.facts.compute_units // (self.images * self.slices)
        return largest(smallest(room, ceil_div(self.pixels, _BATCH * self.rows)), 1)

    def program(self, name: str, **defines: int | str) -> Program:
        """Return a program of cl_kernels/normalization/ for this tensor."""
        shared = {"CPU": 0, "VEC": self.vector, "GROUP_SIZE": self.group_size}
        defines = {**shared, "TYPE": element_type(self.dtype), **defines}
        return Program(f"normalization/{name}.cl", defines)

    def argument(self, slabs: int) -> bytes:
        """Return the kernels' struct `Sweep`."""
        return pack_struct([self.pixels, self.channels, self.columns, slabs], [])

    def launch(
        self, program: Program, kernel: str, slabs: int, buffers: dict[str, Any], **more: Argument
    ) -> Launch:
        """Return a pass whose arguments are some buffers, the sweep, and any `more`."""
        arguments = {**buffers, "sweep": self.argument(slabs), **more}
        groups = self.images * slabs * self.slices
        return Launch(program, kernel, arguments, (groups,), self.group_size)


def vector_of(channels: int, itemsize: int) -> int:
    """Return the widest vector that divides a pixel's channels."""
    return min(channels & -channels, _VECTOR_BYTES // itemsize)


def pixel_sums_plan(sweep: Sweep, dtype: np.dtype[Any], divisor: float) -> Plan:
    """Return the plan that adds up each channel of each image, and divides the sums."""

    def summing(source: Sweep, src: str, slabs: int, dst: str) -> Launch:
        is_last = dst == "dst"
        program = source.program("means", DST_TYPE=element_type(dtype) if is_last else "FLOAT32")
        views = {"dst": View(dst), "src": View(src)}
        last = pack_struct([], [divisor if is_last else 1])
        return source.launch(program, "sum_pixels", slabs, views, divisor=last)

    outputs = sweep.images * sweep.channels
    buffers = (
        Buffer("src", sweep.nbytes, Role.INPUT),
        Buffer("dst", outputs * dtype.itemsize, Role.OUTPUT),
    )
    usual = replace(sweep, images=nominal(sweep.images), pixels=nominal(sweep.pixels))
    if usual.pixels <= _MOST_PIXELS_IN_ONE_PASS * sweep.rows or usual.slabs("sum") == 1:
        return Plan(buffers, (), (summing(sweep, "src", 1, "dst"),))
    slabs = sweep.slabs("sum")
    partials = replace(sweep, pixels=slabs, dtype=np.dtype(np.float32))
    run = summing(sweep, "src", slabs, "partials"), summing(partials, "partials", 1, "dst")
    scratch = Buffer("partials", outputs * slabs * FLOAT_BYTES, Role.SCRATCH)
    return Plan((*buffers, scratch), (), run)
