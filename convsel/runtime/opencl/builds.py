"""Building many programs at once. Compilers hold a lock, so that takes processes, not threads."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress

import pyopencl as cl

from convsel.errors import WorkerError
from convsel.plan.plan import Plan
from convsel.runtime.device import Device
from convsel.runtime.opencl.compiler_process import CompilerProcess
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.opencl.drivers import is_simulator
from convsel.runtime.opencl.programs import CacheEntry, options_of
from convsel.runtime.sources import origins, source_of
from convsel.runtime.threads import get_num_threads

_MOST_CHILDREN = 7
"""Each holds a compiler, and on a GPU a context."""
_PROGRAMS_PER_PROCESS = 2
"""A child takes about as long to start as one program does to build."""


def build_ahead(
    device: Device, plans: Iterable[Plan], build: Callable[[str], object] | None = None
) -> None:
    """Build what the executors of some plans will need. They are left to report any fault.

    `build` takes a source, for a device that needs something other than an OpenCL program of it.
    """
    device = device.compiler
    if not isinstance(device, OpenCLDevice) or is_simulator(device.opencl):
        return
    device.queue  # noqa: B018 - programs need its context
    build = build or device.program
    programs = {id(each.program): each.program for p in plans for each in p.prepare + p.run}
    sources = dict.fromkeys(source_of(each.path, each.defines) for each in programs.values())
    entries = [
        entry for source in sources if not (entry := CacheEntry(device.opencl, source)).exists()
    ]
    if not entries:
        return
    from convsel.runtime.progress import build_progress  # rich is slow to import

    # The slowest first, so that the processes end together.
    waiting = deque(sorted(entries, key=_specific_lines, reverse=True))
    with build_progress(len(entries)) as advance, ExitStack() as stack, suppress(cl.Error):
        for _ in range(_children_for(entries)):
            with suppress(OSError, WorkerError):
                _start_child(stack, device.opencl, waiting, advance)
        for entry in _taken(waiting):
            build(entry.source)
            advance()
        for entry in entries:  # waits for those that a child has claimed
            build(entry.source)


def _specific_lines(entry: CacheEntry) -> int:
    """Rank build times by the lines outside common/, since a program uses few of those inside."""
    return sum(not file.startswith("common/") for file, _, _ in origins(entry.source))


def _children_for(entries: list[CacheEntry]) -> int:
    """They hand their work over through the cache."""
    count = min(get_num_threads() - 1, len(entries) // _PROGRAMS_PER_PROCESS - 1, _MOST_CHILDREN)
    return count if count > 0 and entries[0].is_writable() else 0


def _taken(waiting: deque[CacheEntry]) -> Iterator[CacheEntry]:
    with suppress(IndexError):
        while True:
            yield waiting.popleft()


def _start_child(
    stack: ExitStack, device: cl.Device, waiting: deque[CacheEntry], advance: Callable[[], None]
) -> None:
    def feed() -> None:
        with suppress(OSError, WorkerError):  # what a child fails to build is built here
            child.start()
            for entry in _taken(waiting):
                with entry.claimed():
                    if not entry.exists():
                        options = options_of(device, entry.source)
                        entry.write(child.build(entry.source, options, entry.is_binary))
                advance()

    child, thread = (
        stack.enter_context(CompilerProcess(device)),
        threading.Thread(target=feed, daemon=True),
    )
    thread.start()
    stack.callback(thread.join)
    stack.callback(child.kill)
