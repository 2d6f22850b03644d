"""The buffers that a plan keeps in CUDA memory, which runs on several streams may read."""

import weakref
from collections.abc import Callable, Container
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from convsel.errors import StateError
from convsel.plan.plan import KEPT, Plan, Role
from convsel.runtime.cuda.array import CudaArray, copy
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.memory import Memory
from convsel.runtime.cuda.streams import Event
from convsel.runtime.executors.cuda_visit import Visit
from convsel.runtime.tensors.arrays import AnyArray, clean, to_host


class KeptBuffers:
    """Each is allocated when it is first needed. The caller holds a lock, and the context.

    Host values and `prepare` wait for the next run, as only that tells which stream to use.
    """

    def __init__(
        self, device: CudaDevice, plan: Plan, prepare: Callable[[dict[str, int], int], None]
    ) -> None:
        self._device, self._prepare = device, weakref.WeakMethod(prepare)
        self._buffers = {each.name: each for each in plan.having(*KEPT)}
        self._prepared = [each.name for each in plan.having(Role.PREPARED)]
        self._memory: dict[str, Memory] = {}
        self._addresses: dict[str, int] = {}
        self._from_host: dict[str, NDArray[np.uint8]] = {}
        self._written: Event | None = None
        self._readers: set[int] = set()
        self.unprepared = False
        self.uncopied: dict[str, CudaArray] = {}
        """Values that came during a capture, when nothing is really done."""

    def load(self, name: str, values: AnyArray) -> None:
        """Copy values to the start of a buffer. They may change as soon as this returns."""
        self._from_host.pop(name, None)
        self.uncopied.pop(name, None)
        if not values.size:
            return
        if not isinstance(values, CudaArray):
            self._from_host[name] = clean(to_host(values)).reshape(-1).view(np.uint8).copy()
            return
        with Visit(self._device, (values,)) as visit:
            if visit.capturing:
                self.uncopied[name] = values
                return
            target = replace(values, address=self._address(name), strides=None)
            self._before_writing(visit.stream)
            copy(target, values, visit.stream)
            self._written = Event(self._device.context, visit.stream)

    def addresses(self, visit: Visit, replaced: Container[str]) -> dict[str, int]:
        """Where the buffers are, up to date for a visit. Those `replaced` may be left out."""
        if self.uncopied and not visit.capturing:
            for name, values in [*self.uncopied.items()]:
                self.load(name, values)
        if len(self._memory) < len(self._buffers):
            for name in self._buffers:
                if name not in replaced:
                    self._address(name)
        prepares = self.unprepared and not any(name in replaced for name in self._prepared)
        if self._from_host or prepares:
            if visit.capturing and self._readers:
                raise StateError(
                    "the layer has new values to take in, which cannot be done while a CUDA graph"
                    " is being captured; run it once before"
                )
            self._update(self._device.side_stream if visit.capturing else visit.stream, prepares)
        self._follow_writes(visit.stream, visit.capturing)
        self._readers.add(visit.stream)
        return self._addresses

    def settled(self, name: str) -> Memory:
        """A buffer, once everything that writes it has finished."""
        with Visit(self._device, ()) as visit:
            self.addresses(visit, ())
            self._follow_writes(visit.stream, wait=True)
        return self._memory[name]

    def _address(self, name: str) -> int:
        if name not in self._memory:
            buffer = self._buffers[name]
            memory = Memory(self._device.context, buffer.size)
            if buffer.data:
                values = np.frombuffer(buffer.data, np.uint8)
                self._device.upload(memory.address, values, self._device.side_stream)
            self._memory[name], self._addresses[name] = memory, memory.address
        return self._addresses[name]

    def _update(self, stream: int, prepares: bool) -> None:
        self._before_writing(stream)
        for name, values in self._from_host.items():
            self._device.upload(self._address(name), values, stream)
        self._from_host.clear()
        if prepares and (prepare := self._prepare()):
            prepare({name: self._address(name) for name in self._buffers}, stream)
            self.unprepared = False
        self._written = Event(self._device.context, stream)

    def _before_writing(self, stream: int) -> None:
        if self._readers - {stream}:  # which may be gone by now, so they cannot be asked
            self._device.sync()
            self._readers.clear()
        self._follow_writes(stream, wait=False)

    def _follow_writes(self, stream: int, wait: bool) -> None:
        if self._written is None:
            return
        if wait:
            self._written.wait()
            self._written = None
        elif self._written.stream != stream:
            if self._written.has_passed():
                self._written = None
            else:
                self._written.precede(stream)
