"""`Plan`: every buffer and every launch of some work, as closed data."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeAlias

from convsel.plan.sizes import ceil_div

VIEW_ALIGNMENT = 4096
"""A view's offset is a multiple of this, which meets any device's rule for sub-buffers."""

Defines: TypeAlias = Mapping[str, int | str]


class Role(StrEnum):
    """Who writes a buffer, and how long its contents count."""

    INPUT = "input"
    """The caller's, given at each run."""
    OUTPUT = "output"
    """The caller's, written by each run."""
    PARAMETER = "parameter"
    """Loaded by the caller, and kept."""
    PREPARED = "prepared"
    """Written from the parameters by the `prepare` launches, and kept."""
    CONSTANT = "constant"
    """A table that comes with the plan."""
    COUNTERS = "counters"
    """Come with the plan, and each launch leaves them fit for the next."""
    SCRATCH = "scratch"
    """Holds nothing between runs, so plans share it."""


WEIGHTS = (Role.PARAMETER, Role.PREPARED)
"""The roles of the buffers that make up a plan's packed weights."""
TABLES = (Role.CONSTANT, Role.COUNTERS)
"""The roles of the buffers that come with the plan itself."""


@dataclass(frozen=True)
class Buffer:
    """Some bytes of device memory. One that is kept may come with its first contents."""

    name: str
    size: int
    role: Role
    data: bytes | None = field(default=None, repr=False)
    padding: int = 0
    """The bytes after the caller's part of an input, which kernels may read but ignore."""


@dataclass(frozen=True)
class View:
    """A buffer, or `size` bytes of it. In an input or output they cannot start at an offset."""

    buffer: str
    offset: int = 0
    size: int | None = None


Argument: TypeAlias = View | int | bytes | None
"""A pointer, a 32-bit integer, a struct's bytes, or a null pointer."""


@dataclass(frozen=True)
class Program:
    """A file of cl_kernels/, or any file by its absolute path, with all its defines."""

    path: str
    defines: Defines = field(default_factory=dict)
    routine: Callable[..., None] | None = None
    """What the NumPy device calls instead, with views as arrays of bytes. It is a frozen value."""


@dataclass(frozen=True)
class Launch:
    """One kernel call. The arguments are in the kernel's order, under the names of its own."""

    program: Program
    kernel: str
    arguments: Mapping[str, Argument]
    groups: tuple[int, ...] = (1,)
    """The number of work-groups along each dimension."""
    group_size: int = 1
    items: int = 0
    """The work-items that are needed, if the kernel takes work-groups of any size."""
    shares: bool = False
    """Whether the work-groups share out the work, in place of each having a fixed part."""
    slices: int = 1
    """The pieces that a long launch is started in; see `sliced`."""
    part: str = ""
    """Which of the plans that were joined it came from."""
    paired: bool = False
    """A hint that each even work-group reads what the next does, so the two should run together."""

    @property
    def section(self) -> str:
        """Which of the plans that were joined last it came from."""
        return self.part.partition(".")[0]

    @property
    def global_size(self) -> tuple[int, ...]:
        """The work-items along each dimension."""
        return (self.groups[0] * self.group_size, *self.groups[1:])

    @property
    def local_size(self) -> tuple[int, ...]:
        """The work-items of one work-group along each dimension."""
        return (self.group_size, *(1 for _ in self.groups[1:]))

    @property
    def listed_arguments(self) -> tuple[str | int, ...]:
        """The arguments as a report shows them: integers by value, and the others by name."""
        return tuple(
            value.buffer if isinstance(value, View) else value if isinstance(value, int) else name
            for name, value in self.arguments.items()
        )

    def integers(self, *names: str) -> list[int]:
        """Some of the arguments."""
        return [value for name in names if isinstance(value := self.arguments[name], int)]

    def pieces(self) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
        """The global offset and global size of each slice."""
        total = self.groups[0] * (self.slices if self.shares else 1)
        step, rest = ceil_div(total, self.slices), self.groups[1:]
        for first in range(0, total, step):
            size = min(step, total - first) * self.group_size
            yield (first * self.group_size, *(0 for _ in rest)), (size, *rest)


@dataclass(frozen=True)
class Plan:
    """Buffers, the launches that prepare the parameters, and the launches of one run."""

    buffers: tuple[Buffer, ...]
    prepare: tuple[Launch, ...]
    run: tuple[Launch, ...]
    paced: bool = False
    """Whether it is so long that the host should stay only a launch ahead of the device."""

    def __post_init__(self) -> None:
        known = {buffer.name: buffer for buffer in self.buffers}
        if len(known) < len(self.buffers):
            raise ValueError(f"two buffers have one name among {[b.name for b in self.buffers]}")
        for launches, late in ((self.prepare, (Role.INPUT, Role.OUTPUT)), (self.run, ())):
            for launch in launches:
                for view in launch.arguments.values():
                    if isinstance(view, View):
                        _check_view(launch.kernel, view, known.get(view.buffer), late)

    def having(self, *roles: Role) -> list[Buffer]:
        """The buffers of some roles, in order."""
        return [buffer for buffer in self.buffers if buffer.role in roles]

    def buffer(self, name: str) -> Buffer:
        """The buffer of that name."""
        return {buffer.name: buffer for buffer in self.buffers}[name]

    @property
    def workspace_bytes(self) -> int:
        """The scratch that one run needs."""
        return sum(buffer.size for buffer in self.having(Role.SCRATCH))

    def __str__(self) -> str:
        lines = [f"{each.role} {each.name}: {each.size:,} bytes" for each in self.buffers]
        for stage, launches in (("prepare", self.prepare), ("run", self.run)):
            lines += [
                f"{stage} {each.kernel}({', '.join(map(str, each.listed_arguments))})"
                f" of {each.program.path}: global {each.global_size}, local {each.local_size}"
                for each in launches
            ]
        return "\n".join(lines)


def buffers_given(launches: Iterable[Launch]) -> set[str]:
    """The names of the buffers that some launches take."""
    arguments = (each for launch in launches for each in launch.arguments.values())
    return {each.buffer for each in arguments if isinstance(each, View)}


def _check_view(kernel: str, view: View, buffer: Buffer | None, late: tuple[Role, ...]) -> None:
    if buffer is None:
        raise ValueError(f"{kernel} is given the buffer {view.buffer!r}, which the plan lacks")
    if buffer.role in late:
        raise ValueError(
            f"{kernel} prepares, so it cannot be given the {buffer.role} {buffer.name}"
        )
    if view.offset + (view.size or 0) > buffer.size:
        raise ValueError(f"{kernel} is given {view}, but that buffer has {buffer.size:,} bytes")
    if view.offset and (view.offset % VIEW_ALIGNMENT or buffer.role in (Role.INPUT, Role.OUTPUT)):
        raise ValueError(
            f"{kernel} is given {view}, but an offset must be a multiple of {VIEW_ALIGNMENT},"
            " in a buffer that is neither an input nor an output"
        )
