"""`Plan`: a complete list of the buffers and kernel launches of some work, as plain data."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeAlias, TypeVar

from convsel.plan.sizes import ceil_div

VIEW_ALIGNMENT = 4096
"""A view's offset is a multiple of this, which meets any device's rule for sub-buffers."""

Defines: TypeAlias = Mapping[str, int | str]
_Frozen = TypeVar("_Frozen")


class Role(StrEnum):
    """Who writes a buffer, and how long its contents stay valid."""

    INPUT = "input"
    """The caller provides it at each run."""
    OUTPUT = "output"
    """The caller provides it, and each run writes it."""
    PARAMETER = "parameter"
    """The caller loads it once, and it persists between runs."""
    PREPARED = "prepared"
    """The `prepare` launches compute it from the parameters, and it persists."""
    CONSTANT = "constant"
    """A table that comes with the plan."""
    COUNTERS = "counters"
    """Counters that come with the plan. Each launch leaves them ready for the next."""
    SCRATCH = "scratch"
    """It holds nothing between runs, so plans can share it."""


WEIGHTS = (Role.PARAMETER, Role.PREPARED)
"""The roles of the buffers that make up a plan's packed weights."""
TABLES = (Role.CONSTANT, Role.COUNTERS)
"""The roles of the buffers that come with the plan itself."""


@dataclass(frozen=True)
class Buffer:
    """A block of device memory. `data` is its initial contents, for one that persists."""

    name: str
    size: int
    role: Role
    data: bytes | None = field(default=None, repr=False)
    padding: int = 0
    """The bytes after the caller's part of an input, which kernels may read but ignore."""


@dataclass(frozen=True)
class View:
    """A buffer, or `size` bytes of it from `offset`. A view of an input or output has no offset."""

    buffer: str
    offset: int = 0
    size: int | None = None


Argument: TypeAlias = View | int | bytes | None
"""A pointer, a 32-bit integer, a struct's bytes, or a null pointer."""


@dataclass(frozen=True)
class Program:
    """A kernel source file and its defines. The path is absolute or relative to cl_kernels/."""

    path: str
    defines: Defines = field(default_factory=dict)
    routine: Callable[..., None] | None = None
    """The function that the NumPy device calls instead, with each view as an array of bytes."""


@dataclass(frozen=True)
class Launch:
    """One kernel launch. `arguments` has the kernel's parameter names, in the kernel's order."""

    program: Program
    kernel: str
    arguments: Mapping[str, Argument]
    groups: tuple[int, ...] = (1,)
    """The number of work-groups along each dimension."""
    group_size: int = 1
    items: int = 0
    """The number of work-items needed, if the kernel accepts any work-group size."""
    shares: bool = False
    """Whether the work is divided among however many work-groups are launched."""
    slices: int = 1
    """The number of slices that a long launch is split into; see `sliced`."""
    part: str = ""
    """The dotted path of the joined plans that it came from."""
    paired: bool = False
    """A hint that neighbouring work-groups read the same data, and should run as a cluster."""

    @property
    def section(self) -> str:
        """The name of the outermost joined plan that it came from."""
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

    def resized(
        self, arguments: Mapping[str, Argument], groups: tuple[int, ...], items: int
    ) -> "Launch":
        """The same kernel call with other arguments and another grid."""
        return _updated(self, arguments=arguments, groups=groups, items=items)

    def integers(self, *names: str) -> list[int]:
        """Return the values of some integer arguments, by name."""
        return [value for name in names if isinstance(value := self.arguments[name], int)]

    def pieces(self) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
        """Yield the global offset and the global size of each slice."""
        total = self.groups[0] * (self.slices if self.shares else 1)
        step, rest = ceil_div(total, self.slices), self.groups[1:]
        for first in range(0, total, step):
            size = min(step, total - first) * self.group_size
            yield (first * self.group_size, *(0 for _ in rest)), (size, *rest)


@dataclass(frozen=True)
class Plan:
    """The buffers, the launches that pack the weights once, and the launches of each run."""

    buffers: tuple[Buffer, ...]
    prepare: tuple[Launch, ...]
    run: tuple[Launch, ...]
    paced: bool = False
    """Whether the host should queue only one launch ahead, so that a long run can be stopped."""

    def __post_init__(self) -> None:
        known = {buffer.name: buffer for buffer in self.buffers}
        if len(known) < len(self.buffers):
            raise ValueError(f"two buffers have one name among {[b.name for b in self.buffers]}")
        for launches, late in ((self.prepare, (Role.INPUT, Role.OUTPUT)), (self.run, ())):
            for launch in launches:
                for view in launch.arguments.values():
                    if isinstance(view, View):
                        _check_view(launch.kernel, view, known.get(view.buffer), late)

    def resized(self, buffers: tuple[Buffer, ...], run: tuple[Launch, ...], paced: bool) -> "Plan":
        """The same plan for other sizes. Its views are as before, so they are not checked again."""
        return _updated(self, buffers=buffers, run=run, paced=paced)

    def having(self, *roles: Role) -> list[Buffer]:
        """Return the buffers that have one of these roles, in order."""
        return [buffer for buffer in self.buffers if buffer.role in roles]

    @property
    def operands(self) -> list[Buffer]:
        """The inputs, and then the outputs."""
        return self.having(Role.INPUT) + self.having(Role.OUTPUT)

    def buffer(self, name: str) -> Buffer:
        """Return the buffer with this name."""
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
    """Return the names of the buffers that these launches take as arguments."""
    arguments = (each for launch in launches for each in launch.arguments.values())
    return {each.buffer for each in arguments if isinstance(each, View)}


def _updated(frozen: _Frozen, **fields: object) -> _Frozen:
    """A copy with other fields, several times as quick as `dataclasses.replace`."""
    other = object.__new__(type(frozen))
    vars(other).update(vars(frozen), **fields)
    return other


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
