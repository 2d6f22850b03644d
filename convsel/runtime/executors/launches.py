"""Starting launches on an OpenCL queue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl

from convsel.errors import Fault, GroupTooLarge
from convsel.plan.plan import Launch, View
from convsel.runtime.executors.eventless import starter
from convsel.runtime.executors.executor import Blame, build_fault
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.opencl.kernels import largest_group, make_kernel
from convsel.runtime.opencl.memory import Scratch
from convsel.runtime.sources import source_of
from convsel.runtime.tensors.arrays import foreign_events

Place: TypeAlias = cl.Buffer | Scratch | int
"""Where a view is: a buffer for good, one of the pool, or the number of an input or output."""


@dataclass(frozen=True, slots=True)
class BoundLaunch:
    """A kernel with every argument set but the inputs, the outputs and the pool's buffers."""

    launch: Launch
    kernel: cl.Kernel
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    ends: tuple[tuple[int, int], ...]
    scratch: tuple[tuple[int, Scratch], ...]
    start_without_event: Callable[[], bool | int]


class Launcher:
    """Builds and starts the launches of one plan. Its caller holds the device's lock."""

    def __init__(self, device: OpenCLDevice, blame: Blame, paced: bool) -> None:
        self._device, self._queue, self._blame, self._paced = device, device.queue, blame, paced

    def bind(self, launches: Sequence[Launch], place: Callable[[View], Place]) -> list[BoundLaunch]:
        """The launches, built."""
        bound, sources = [], dict[int, str]()
        for launch in launches:
            if (key := id(launch.program)) not in sources:  # rounds share their programs
                sources[key] = source_of(launch.program.path, launch.program.defines)
            kernel, ends, scratch = self._kernel(sources[key], launch), [], []
            for position, argument in enumerate(launch.arguments.values()):
                if isinstance(argument, int):
                    kernel.set_arg(position, np.int32(argument))
                elif not isinstance(argument, View):
                    kernel.set_arg(position, argument)
                elif isinstance(found := place(argument), int):
                    ends.append((position, found))
                elif isinstance(found, Scratch):
                    scratch.append((position, found))
                else:
                    kernel.set_arg(position, found)
            sizes = launch.global_size, launch.local_size
            start = starter(self._queue, kernel, *sizes)
            bound.append(BoundLaunch(launch, kernel, *sizes, tuple(ends), tuple(scratch), start))
        return bound

    def start(
        self,
        launches: list[BoundLaunch],
        ends: Sequence[Any] = (),
        events: list[cl.Event] | None = None,
        wants_event: bool = False,
    ) -> cl.Event | None:
        """Start some launches after `events`, and return the last one's event if it is wanted."""
        # The queue is in order, and naming its own events would only cost the driver time.
        recent, waits, done = self._device.recent_events, None, None
        if events and (unknown := [event for event in events if event not in recent]):
            waits = foreign_events(self._queue, unknown)
        # The caller may complete a user event only once this has returned.
        may_wait = self._paced and all(event.command_queue for event in waits or ())
        self._device.blame = self._blame
        for bound in launches:
            kernel = bound.kernel
            for position, number in bound.ends:
                kernel.set_arg(position, ends[number])
            for position, scratch in bound.scratch:
                kernel.set_arg(position, scratch.buffer)
            if self._paced:
                for offset, size in bound.launch.pieces():
                    before, done, waits = done, self._enqueue(bound, size, offset, waits), None
                    if before and may_wait:  # signals are handled between two such waits
                        self._queue.flush()
                        before.wait()
            elif waits or (wants_event and bound is launches[-1]) or bound.start_without_event():
                done, waits = self._enqueue(bound, bound.global_size, None, waits), None
        return done if wants_event else None

    def _enqueue(
        self,
        bound: BoundLaunch,
        size: tuple[int, ...],
        offset: tuple[int, ...] | None,
        waits: list[cl.Event] | None,
    ) -> cl.Event:
        try:
            done = cl.enqueue_nd_range_kernel(
                self._queue, bound.kernel, size, bound.local_size, offset, waits
            )
        except cl.Error as error:
            raise self._blame(Fault("launch", str(error), bound.launch.kernel)) from error
        self._device.recent_events.appendleft(done)
        return done

    def _kernel(self, source: str, launch: Launch) -> cl.Kernel:
        try:
            kernel = make_kernel(self._device.program(source), launch.kernel)
            largest = largest_group(kernel, self._device.opencl)
        except cl.Error as error:
            raise self._blame(build_fault(error, launch.kernel)) from None
        if launch.group_size <= largest:
            return kernel
        cause = (
            f"the driver allows {launch.kernel} work-groups of {largest}, not {launch.group_size}"
        )
        refusal = GroupTooLarge(cause, None, Fault("launch", cause, launch.kernel))
        refusal.largest = largest
        raise refusal
