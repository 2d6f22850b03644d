"""Weights in CUDA memory, which runs on several streams and threads may read."""

import threading
from collections.abc import Hashable, Iterator, Set
from contextlib import contextmanager
from dataclasses import replace

from convsel.plan.plan import Buffer, Plan
from convsel.problem.infos import TensorInfo
from convsel.runtime.cuda.array import CudaArray, copy
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.driver import aside, is_capturing
from convsel.runtime.cuda.memory import Memory
from convsel.runtime.cuda.stream_guard import StreamGuard
from convsel.runtime.cuda.streams import Event, identity_of, requested_stream
from convsel.runtime.executable import Array, PackedWeights
from convsel.runtime.host import raw_bytes


class CudaWeights(PackedWeights):
    """Every read follows the last write, and every write follows the reads before it.

    A write is really done, so it never goes to a stream that is being captured.
    """

    def __init__(self, device: CudaDevice, plan: Plan) -> None:
        super().__init__(plan)
        self._device = device
        self._addresses: dict[str, int] = {}
        """It is replaced whenever it changes, so a caller may compare it by identity."""
        self._known: Set[str] | None = None
        """The latest names that it was found to have."""
        self._written: Event | None = None
        self._readers: set[Hashable] = set()
        self._lock = threading.RLock()

    def load(self, name: str, values: Array) -> None:
        """Copy values to the start of a buffer. CUDA values must not be waiting for a capture."""
        if not values.size:
            return
        address = self.memory(name).address
        if not isinstance(values, CudaArray):
            with self.writing() as stream:
                self._device.upload(address, raw_bytes(values), stream)
            return
        with (
            aside(self._device.context),
            StreamGuard(self._device, (values,)) as guard,
            self.writing(guard.stream),
        ):
            copy(replace(values, address=address, strides=None), values, guard.stream)

    def array(self, name: str, info: TensorInfo) -> CudaArray:
        """The start of a buffer, once everything that writes it has finished."""
        memory = self.memory(name)
        self.wait()
        return CudaArray(self._device, memory.address, info.shape, info.data_type.dtype, memory)

    def share(self, name: str, memory: Memory) -> None:
        """Use the memory of another object's buffer, which nothing may write any more."""
        super().share(name, memory)
        self._addresses, self._known = {}, None

    def release(self, name: str) -> None:
        """Free a buffer that no run reads."""
        super().release(name)
        self._addresses, self._known = {}, None

    def addresses(self, names: Set[str]) -> dict[str, int]:
        """The addresses of at least these buffers."""
        with self._lock:
            if names is not self._known and not names <= self._addresses.keys():
                found = {name: self.memory(name).address for name in names}
                self._addresses = self._addresses | found
            self._known = names
            return self._addresses

    def read_on(self, stream: int, capturing: bool) -> None:
        """Let a stream's next work read the buffers. The context must be current."""
        with self._lock:
            self._readers.add(identity_of(stream))
            if self._written is None:
                return
            if capturing:  # a graph cannot wait for an event outside it
                self.wait()
            elif self._written.has_passed():
                self._written = None
            else:
                self._written.precede(stream)

    @contextmanager
    def writing(self, stream: int | None = None) -> Iterator[int]:
        """Give a stream whose work inside the block may write the buffers.

        That is `stream`, or else the stream of the call under way, or else the device's own.
        """
        with self._lock, aside(self._device.context):
            stream = stream or requested_stream.get()
            if stream is None or is_capturing(stream):
                stream = self._device.side_stream
            if self._readers - {identity_of(stream)}:  # they may be gone, so they cannot be asked
                self._device.sync()
                self._readers.clear()
            if self._written:
                self._written.precede(stream)
            try:
                yield stream
            finally:
                self._written = Event(self._device.context, stream)

    def wait(self) -> None:
        """Wait for the last write."""
        with self._lock, self._device.waiting():
            if self._written:
                self._written.wait()
                self._written = None

    def _allocate(self, buffer: Buffer) -> Memory:
        return self._device.allocate(buffer)
