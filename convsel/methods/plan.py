"""`Plan`: everything that one variant does for one problem, as data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from convsel.config.enums import ConvolutionMethod
from convsel.reference.algorithms import Algorithm

FLOAT_BYTES = 4


@dataclass(frozen=True)
class Program:
    """A file of cl_kernels/, with the defines that it needs beside the problem's own."""

    path: str
    defines: Mapping[str, int | str]


@dataclass(frozen=True)
class Launch:
    """One kernel call. Every kernel starts with the arguments of cl_kernels/common/conv.h."""

    program: Program
    kernel: str
    groups: tuple[int, ...]
    """The number of work-groups along each dimension."""
    group_size: int = 1
    arguments: tuple[str | int, ...] = ()
    """The further arguments: names of scratch or constant buffers, and integers."""


@dataclass(frozen=True)
class Plan:
    """The buffers and launches of one variant."""

    method: ConvolutionMethod
    variant: str
    packing: str = "plain"
    """Names the layout of the packed weights. Plans with equal names can share them."""
    packed_bytes: int = 0
    prepare: tuple[Launch, ...] = ()
    run: tuple[Launch, ...] = ()
    scratch: Mapping[str, int] = field(default_factory=dict)
    """The size in bytes of each buffer that holds nothing between runs."""
    constants: Mapping[str, Callable[[], NDArray[Any]]] = field(default_factory=dict)
    """How to compute each table that the kernels read."""
    costs: Mapping[str, float] = field(default_factory=dict)
    """How much of each kind of work a run is. A device's profile prices the kinds."""
    algorithm: Algorithm | None = None
    """What the NumPy device runs in place of launches."""

    @property
    def workspace_bytes(self) -> int:
        """The scratch that one run needs."""
        return sum(self.scratch.values())


@dataclass(frozen=True)
class Wishes:
    """What a method should try to meet when it has a choice."""

    workspace_bytes: int
    name: str = ""
    """A variant or packing that is asked for, which a method might not offer by itself."""


def ceil_div(count: int, size: int) -> int:
    """How many pieces of `size` cover `count`."""
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    """The first multiple of `size` that is not below `count`."""
    return ceil_div(count, size) * size


def even_piece(count: int, limit: int, multiple: int = 1) -> int:
    """The piece size, at most `limit`, that cuts `count` into the fewest and most equal pieces."""
    limit = max(multiple, limit // multiple * multiple)
    return round_up(ceil_div(count, ceil_div(count, limit)), multiple)


def rounds(count: int, size: int) -> list[tuple[int, int]]:
    """The start and length of each piece of `count`."""
    return [(first, min(size, count - first)) for first in range(0, count, size)]


def launch_each(
    program: Program, kernel: str, items: int, *arguments: str | int, group_size: int = 128
) -> Launch:
    """A launch with at least one work-item for each of `items` things."""
    return Launch(program, kernel, (ceil_div(items, group_size),), group_size, arguments)
