"""`OpenCLDevice`: one in-order queue, with its built programs and its scratch memory."""

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial

import pyopencl as cl

from convsel.errors import DeviceError, Fault
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts
from convsel.runtime.device import Device, claim_process, is_forked
from convsel.runtime.opencl.dots import find_dots, stored_dots
from convsel.runtime.opencl.drivers import facts_of, name_of, starts_unflushed, takes_host_pointers
from convsel.runtime.opencl.environment import driver_settings
from convsel.runtime.opencl.memory import Pool, writes_through
from convsel.runtime.opencl.programs import build
from convsel.runtime.opencl.proof import prove
from convsel.runtime.threads import thread_limit

_PROGRAMS_KEPT = 256


@contextmanager
def device_errors(name: str) -> Iterator[None]:
    """Report OpenCL's errors as `DeviceError`."""
    try:
        yield
    except cl.Error as error:
        raise DeviceError(f"{name} failed: {error}") from error


def wait_for_host_memory(queue: cl.CommandQueue, host_memory: list[object]) -> None:
    """Wait until a queue's commands are done with host memory. A failed queue is done already."""
    if host_memory and not is_forked():
        with suppress(cl.Error):
            queue.finish()
        host_memory.clear()


class OpenCLDevice(Device):
    """A device with a driver. Its context is made at first use, unless a queue is given."""

    def __init__(self, device: cl.Device, queue: cl.CommandQueue | None = None) -> None:
        self.name = name_of(device)
        self.facts = facts_of(device)
        self.opencl = device
        self.proven = self._knows_dots = False
        self.takes_host_pointers = takes_host_pointers(device)
        self.starts_unflushed = starts_unflushed(device)
        self.lock = threading.RLock()
        self.recent_events: deque[cl.Event] = deque(maxlen=8)
        """Events known to be this queue's, which is quicker than asking the driver."""
        self.host_memory: list[object] = []
        """Host memory that queued commands may use. It is listed before they are queued and
        cleared after they are waited for, so no exception in between can free it."""
        self._queue: cl.CommandQueue | None = None
        if queue is not None:
            self._start(queue.context, queue)

    @property
    def facts(self) -> DeviceFacts:
        """What selection knows of the device. A CPU has no more compute units than its limit."""
        facts = self._facts
        return facts.with_thread_limit(thread_limit()) if facts.kind == "cpu" else facts

    @facts.setter
    def facts(self, facts: DeviceFacts) -> None:
        self._facts = facts

    def take_proof_from(self, other: "OpenCLDevice") -> None:
        """Take what a test kernel has found on another queue of the same device."""
        self._facts, self.proven = other._facts, True

    @property
    def queue(self) -> cl.CommandQueue:
        """The pyopencl queue."""
        claim_process()
        if self._queue is not None:
            return self._queue
        with self.lock, device_errors(self.name):
            if self._queue is None:
                with driver_settings():
                    context = cl.Context([self.opencl])
                return self._start(context, cl.CommandQueue(context))
            return self._queue

    def owns(self, queue: cl.CommandQueue) -> bool:
        """Whether this is the device of that queue."""
        return self._queue is not None and self._queue == queue

    def sync(self) -> None:
        """Wait for everything that was started on this device."""
        try:
            self.queue.finish()
        except cl.Error as error:
            raise self.late_fault(error) from error

    def facts_for(self, data_type: DataType) -> DeviceFacts:
        """Finding its dot products takes a second, once on a machine, so only their types ask."""
        if not self._knows_dots and (data_type.is_quantized or data_type is DataType.BF16):
            dots = find_dots(self.opencl, self._facts)
            self.facts, self._knows_dots = replace(self._facts, dots=dots), True
        return self.facts

    def late_fault(self, error: Exception) -> DeviceError:
        """A run that is not waited for fails later, and the last one is then the suspect."""
        if self.on_fault is None:
            return DeviceError(f"{self.name} failed: {error}")
        return self.on_fault(Fault("launch", str(error)))

    def prove(self) -> None:
        """Raise `DeviceError` unless a test kernel is right. The facts gain what it finds."""
        with device_errors(self.name):
            rounds = prove(self.queue.context, self.opencl)
        dots = self.facts.dots or stored_dots(self.opencl, self._facts) or ()
        self.facts, self.proven = replace(self._facts, max_loop_rounds=rounds, dots=dots), True

    def _start(self, context: cl.Context, queue: cl.CommandQueue) -> cl.CommandQueue:
        # Intel's runtime invalidates a queue once Python has collected its context.
        self.context = context
        self.pool = Pool(queue)
        self.writes_through = writes_through(context, self.opencl)
        self.program = lru_cache(_PROGRAMS_KEPT)(partial(build, context, self.opencl))
        self._queue = queue
        weakref.finalize(self, wait_for_host_memory, queue, self.host_memory)  # also at exit
        return queue
