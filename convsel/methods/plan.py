"""`Plan`: everything that one variant does for one problem, as data."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from numpy.typing import NDArray

from convsel.problem.enums import ConvolutionMethod
from convsel.reference.algorithms import Algorithm

FLOAT_BYTES = 4

_Size = TypeVar("_Size")

Costs = tuple[tuple[str, dict[str, float]], ...]
"""Counts of work by kind, under the name of the kernel whose prices they take."""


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
    items: int = 0
    """The work-items that are needed, if the kernel takes work-groups of any size."""

    @property
    def global_size(self) -> tuple[int, ...]:
        """The work-items along each dimension."""
        return (self.groups[0] * self.group_size, *self.groups[1:])

    @property
    def local_size(self) -> tuple[int, ...]:
        """The work-items of one work-group along each dimension."""
        return (self.group_size, *(1 for _ in self.groups[1:]))


@dataclass(eq=False)
class Plan:
    """The buffers and launches of one variant.

    A query weighs dozens of plans and runs none, so launches are spelt out only when first read.
    """

    method: ConvolutionMethod
    variant: str
    packing: str = "plain"
    """Names the layout of the packed weights. Plans with equal names can share them."""
    packed_bytes: int = 0
    make_prepare: Callable[[], Iterable[Launch]] = tuple
    make_run: Callable[[], Iterable[Launch]] = tuple
    launches: int = 1
    """How many there are in a run."""
    scratch: Mapping[str, int] = field(default_factory=dict)
    """The size in bytes of each buffer that holds nothing between runs."""
    constants: Mapping[str, Callable[[], NDArray[Any]]] = field(default_factory=dict)
    """How to compute each table that the kernels read."""
    costs: Costs = ()
    """How much of each kind of work a run is. A device's profile prices the kinds."""
    algorithm: Algorithm | None = None
    """What the NumPy device runs in place of launches."""

    workspace_bytes: int = field(init=False)
    """The scratch that one run needs."""

    def __post_init__(self) -> None:
        self.workspace_bytes = sum(self.scratch.values())

    @cached_property
    def prepare(self) -> tuple[Launch, ...]:
        """The launches that pack the weights."""
        return tuple(self.make_prepare())

    @cached_property
    def run(self) -> tuple[Launch, ...]:
        """The launches of one run."""
        return tuple(self.make_run())


@dataclass(frozen=True)
class Wishes:
    """What a method should try to meet when it has a choice."""

    workspace_bytes: int
    name: str = ""
    """A variant or packing that is asked for, which a method might not offer by itself."""
    brief: bool = False
    """Whether to offer only each kernel's likeliest sizes, as every plan slows a query."""

    def likeliest(
        self, sizes: list[_Size], count: int, rough_cost: Callable[[_Size], float]
    ) -> list[_Size]:
        """All the sizes, or in brief the `count` that cost least."""
        return sorted(sizes, key=rough_cost)[:count] if self.brief and len(sizes) > count else sizes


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


def round_lengths(count: int, size: int) -> list[tuple[int, int]]:
    """The lengths of those pieces, each with how many have it."""
    whole, rest = divmod(count, size)
    return [(size, whole)] * bool(whole) + [(rest, 1)] * bool(rest)


def launch_each(
    program: Program, kernel: str, items: int, *arguments: str | int, group_size: int = 128
) -> Launch:
    """A launch with at least one work-item for each of `items` things."""
    return Launch(program, kernel, (ceil_div(items, group_size),), group_size, arguments, items)
