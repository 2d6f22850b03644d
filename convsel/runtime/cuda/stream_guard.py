"""`StreamGuard`: one use of a caller's stream, and the memory that must last as long."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from convsel.errors import ArgumentError
from convsel.plan.plan import Buffer
from convsel.plan.sizes import round_up
from convsel.runtime.cuda.array import CudaArray, Producer, copy
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.driver import DEFAULT_STREAM, aside, call, is_capturing
from convsel.runtime.cuda.graphs import keep_captured, recording
from convsel.runtime.cuda.memory import Memory, release_postponed
from convsel.runtime.cuda.streams import order, requested_stream
from convsel.runtime.executable import Array
from convsel.runtime.host import raw_bytes

ALIGNMENT = 32
"""Of the widest vector that a GPU's kernels load from a tensor."""
_SCRATCH_ALIGNMENT = 512


class StreamGuard:
    """Work on the requested stream, else on that of the first array. The context is current.

    The stream first waits for those of all the arrays. An array that kernels cannot use as it lies
    goes through scratch.
    """

    def __init__(self, device: CudaDevice, arrays: Sequence[Array]) -> None:
        self._device = device
        self._producer: Producer | None = None
        self._arrays = [each for each in arrays if type(each) is CudaArray]
        # Asking a library for its stream takes as long as a launch, so each is asked once.
        self._streams: dict[Producer | int, int] = {}
        self.stream = requested_stream.get() or 0
        for array in self._arrays:
            if (key := array.producer or array.ready_on) in self._streams:
                continue
            self._streams[key] = array_stream = array.stream
            self.stream = self.stream or array_stream
            if array_stream != self.stream:
                order(device.context, array_stream, self.stream)
            elif self._producer is None:
                self._producer = array.producer
        self.stream = self.stream or DEFAULT_STREAM
        self.capturing = is_capturing(self.stream)
        if arrays and not self.capturing:
            release_postponed()
        self._owners: list[object] = []
        self._pooled: list[int] = []
        self._unpooled: list[Memory] = []
        """Freeing these waits for the device, so they can simply be dropped."""
        self._written: list[tuple[Array, CudaArray]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._deliver()
                self._protect()
        finally:
            for address in self._pooled:
                call("cuMemFreeAsync", address, self.stream)

    def keep_for_graph(self, *things: object) -> None:
        """Keep things for as long as a graph that captures this work may run."""
        if self.capturing:
            keep_captured(self._device, *things)

    def scratch_for(self, buffers: Sequence[Buffer]) -> dict[str, int]:
        """The addresses of some buffers, in one new block."""
        if not buffers:
            return {}
        offsets, size = lay_out(buffers)
        block = self._scratch(size)
        return {name: block + offset for name, offset in offsets.items()}

    def source(self, array: Array, padding: int = 0) -> int:
        """An address with an input, after which `padding` more bytes may be read."""
        if _is_usable(array) and not padding:
            return int(array.address)
        staged = self._staged(array, array.nbytes + padding)
        if isinstance(array, CudaArray):
            self.keep_for_graph(copy(staged, array, self.stream, array.nbytes + padding))
        else:
            self._device.upload(staged.address, raw_bytes(array), self.stream)
        return staged.address

    def target(self, array: Array, read: Sequence[Array]) -> int:
        """An address whose contents are in an output when the guard is left."""
        if isinstance(array, CudaArray) and _is_usable(array):
            low, high = array.span()
            for each in read:
                start, end = each.span() if isinstance(each, CudaArray) else (0, 0)
                if start < high and low < end:
                    break
            else:
                return array.address
        self._written.append((array, staged := self._staged(array)))
        return staged.address

    def _staged(self, array: Array, size: int = 0) -> CudaArray:
        if self.capturing and not isinstance(array, CudaArray):
            raise ArgumentError("a CUDA graph cannot capture a run on arrays that are on the host")
        address, dtype = self._scratch(max(size, array.nbytes)), array.dtype.newbyteorder("=")
        return CudaArray(self._device, address, array.shape, dtype, None, ready_on=self.stream)

    def _scratch(self, size: int) -> int:
        size = max(size, 1)
        if graph := recording.get():
            self._owners.append(memory := graph.scratch(len(self._owners), size))
            return memory.address
        if self._producer and (given := self._producer.scratch(size, self._device.ordinal)):
            self._owners.append(given[1])
            return given[0]
        if self._device.pool is None:
            self._unpooled.append(memory := Memory(self._device.context, size))
            self.keep_for_graph(memory)
            return memory.address
        with aside(self._device.context):
            address = int(call("cuMemAllocFromPoolAsync", size, self._device.pool, self.stream))
        self._pooled.append(address)
        return address

    def _deliver(self) -> None:
        for array, staged in self._written:
            if isinstance(array, CudaArray):
                self.keep_for_graph(copy(array, staged, self.stream))
            else:
                np.copyto(array, staged.to_host())

    def _protect(self) -> None:
        """Keep the arrays of other streams alive, as their libraries may reuse them at once."""
        held, has_tensor = [], False
        for array in self._arrays:
            if array.producer is None or self._streams[array.producer] != self.stream:
                if isinstance(array.owner, Memory) and not self.capturing:
                    has_tensor = True
                else:
                    held.append(array.owner)
        if has_tensor:  # a `Tensor` is read and freed on the default stream
            order(self._device.context, self.stream, DEFAULT_STREAM)
        if self.capturing:
            self.keep_for_graph(*held)
        elif held:
            self._device.hold(held, self.stream)


def lay_out(buffers: Sequence[Buffer]) -> tuple[dict[str, int], int]:
    """Return the offset of each buffer in one block of scratch, and the size of the block."""
    offsets, size = {}, 0
    for buffer in buffers:
        offsets[buffer.name], size = size, size + round_up(buffer.size or 1, _SCRATCH_ALIGNMENT)
    return offsets, size


def _is_usable(array: Array) -> bool:
    return isinstance(array, CudaArray) and array.strides is None and not array.address % ALIGNMENT
