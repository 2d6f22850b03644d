"""`CudaArray`: CUDA memory, whoever owns it, and copies to and from it."""

import math
import threading
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from convsel.errors import ArgumentError
from convsel.plan.plan import View
from convsel.plan.sizes import ceil_div
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.driver import DEFAULT_STREAM, Current, call, is_capturing
from convsel.runtime.cuda.memory import Memory
from convsel.runtime.cuda.modules import KernelCall
from convsel.runtime.cuda.streams import order, requested_stream
from convsel.runtime.sources import source_of

_MOST_AXES, _GROUP_SIZE = 8, 256
_SHAPES_KEPT = 1024
"""Working out strides anew would take longer than a small layer runs."""
_ELEMENTS = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}


class Producer(Protocol):
    """A library that orders its work, and the reuse of its memory, on a current stream."""

    def current_stream(self, ordinal: int) -> int:
        """The handle of that stream, on one GPU."""

    def scratch(self, size: int, ordinal: int) -> tuple[int, object] | None:
        """The address and owner of new memory, if its allocator also serves graphs."""


@dataclass(slots=True, eq=False)
class CudaArray:
    """`strides` count elements, and are None for C order."""

    device: CudaDevice
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object
    strides: tuple[int, ...] | None = None
    producer: Producer | None = None
    ready_on: int = DEFAULT_STREAM
    """The stream that sees its values, if it has no producer."""

    @classmethod
    def empty(cls, device: CudaDevice, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Self:
        """New memory of the default stream."""
        memory = Memory(device.context, math.prod(shape) * dtype.itemsize, device.pool)
        return cls(device, memory.address, shape, dtype, memory)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of those."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def stream(self) -> int:
        """The stream on which its values are being written."""
        return self.producer.current_stream(self.device.ordinal) if self.producer else self.ready_on

    @property
    def steps(self) -> tuple[int, ...]:
        """The strides, in any order."""
        return self.strides or dense_strides(self.shape)

    def span(self) -> tuple[int, int]:
        """The first address, and the one past the last."""
        if self.strides is None:
            return self.address, self.address + self.nbytes
        item = self.dtype.itemsize
        reaches = [(n - 1) * step * item for n, step in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)
        return self.address + low, self.address + high + item

    def with_channels_last(self) -> "CudaArray":
        """A view with axis 1 last."""
        shape, strides = _channels_last(self.shape, self.strides)
        return CudaArray(
            self.device,
            self.address,
            shape,
            self.dtype,
            self.owner,
            strides,
            self.producer,
            self.ready_on,
        )

    def __getitem__(self, rows: slice) -> Self:
        first, last, _ = rows.indices(self.shape[0])
        address = self.address + first * self.steps[0] * self.dtype.itemsize
        return replace(self, address=address, shape=(max(last - first, 0), *self.shape[1:]))

    def shared_with(self, stream: int | None, copied: bool) -> Self:
        """This or a copy, ready for a consumer's stream as DLPack names it: -1 is for none."""
        array = self.empty(self.device, self.shape, self.dtype) if copied else self
        if isinstance(array.owner, Memory):
            array.owner.mark_exported()
        with Current(self.device.context):
            if copied:
                copy(array, self, self.stream)
            if stream != -1:
                order(self.device.context, self.stream, stream or DEFAULT_STREAM)
        return array

    def to_host(self) -> NDArray[Any]:
        """A copy of the values, once they are there."""
        if not self.size:
            return np.empty(self.shape, self.dtype)
        (low, high), item = self.span(), self.dtype.itemsize
        raw = np.empty(high - low, np.uint8)
        self.device.download(raw, low, self._stream_to_wait_on())
        strides = [step * item for step in self.steps]
        return np.ndarray(self.shape, self.dtype, raw, self.address - low, strides)

    def copy_from_host(self, values: NDArray[Any]) -> None:
        """Overwrite the values with those of a contiguous array, and wait."""
        stream = self._stream_to_wait_on()
        if self.strides is None:
            self.device.upload(self.address, values, stream)
            return
        memory = Memory(self.device.context, self.nbytes)
        self.device.upload(memory.address, values, stream)
        with self.device.waiting():
            copy(self, replace(self, address=memory.address, strides=None), stream)
            call("cuStreamSynchronize", stream)

    def _stream_to_wait_on(self) -> int:
        stream, requested = self.stream, requested_stream.get()
        with Current(self.device.context):
            if is_capturing(stream) or (requested and is_capturing(requested)):
                raise ArgumentError(
                    "values cannot pass through the host while a CUDA graph is being captured"
                )
        if requested and requested != stream:
            self.device.sync()
        return stream


@lru_cache(_SHAPES_KEPT)
def _channels_last(
    shape: tuple[int, ...], strides: tuple[int, ...] | None
) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
    moved, steps = (
        by_axis[:1] + by_axis[2:] + by_axis[1:2]
        for by_axis in (shape, strides or dense_strides(shape))
    )
    return moved, unless_dense(moved, steps)


@lru_cache(_SHAPES_KEPT)
def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Those of C order, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def unless_dense(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...] | None:
    """The strides, or None if they amount to C order."""
    expected = 1
    for size, stride in zip(shape[::-1], strides[::-1], strict=True):
        if size > 1 and stride != expected:
            return None if 0 in shape else strides
        expected *= size
    return None


def copy(target: CudaArray, source: CudaArray, stream: int, padded: int = 0) -> object:
    """Start a copy between arrays of one shape, and fill up to `padded` bytes with zeros.

    The context must be current. A graph of the copy needs what is returned.
    """
    if source.strides is target.strides is None and padded <= source.nbytes:
        call("cuMemcpyDtoDAsync", target.address, source.address, source.nbytes, stream)
        return None
    steps, item = (target.steps, source.steps), source.dtype.itemsize
    kernel = _strided_copy(source.device, source.shape, steps, item, padded, threading.get_ident())
    kernel.start({"to": target.address, "from": source.address}, stream)
    return kernel.module


@lru_cache(_SHAPES_KEPT)
def _strided_copy(
    device: CudaDevice,
    shape: tuple[int, ...],
    steps: tuple[tuple[int, ...], tuple[int, ...]],
    item: int,
    padded: int,
    thread: int,
) -> KernelCall:
    """Threads may not share a kernel call, so the `thread` is part of the cache's key."""
    axes = [axis for axis in zip(shape, *steps, strict=True) if axis[0] > 1]
    if len(axes) > _MOST_AXES:
        raise ArgumentError(
            f"a CUDA array of over {_MOST_AXES} axes must be contiguous, but {shape} is not"
        )
    count = max(size := math.prod(shape), padded // item)
    table = np.array(axes[::-1] + [(1, 0, 0)] * (_MOST_AXES - len(axes)), np.int64)
    walk = np.array([size, count], np.int64).tobytes() + table.T.tobytes()
    module = device.module(source_of("common/strided_copy.cl", {"ELEMENT": _ELEMENTS[item]}))
    groups, arguments = (ceil_div(count, _GROUP_SIZE),), (View("to"), View("from"), walk)
    return KernelCall(module, "strided_copy", groups, _GROUP_SIZE, arguments)
