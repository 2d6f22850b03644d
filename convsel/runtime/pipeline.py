"""Overlapping the uploads, runs and downloads of a stream of host batches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from convsel.problem.infos import TensorInfo
from convsel.runtime.device import NUMPY, Device
from convsel.runtime.opencl.device import OpenCLDevice, device_errors
from convsel.runtime.tensors.arrays import DeviceArray, empty

Run = Callable[[DeviceArray, DeviceArray], object]


class _Lane:
    """What one batch in flight needs: a queue, and memory at both ends of each transfer."""

    def __init__(self, device: OpenCLDevice, src: TensorInfo, dst: TensorInfo) -> None:
        self._device, self._dst_info = device, dst
        self._queue = cl.CommandQueue(device.context, device.opencl)
        self._src: Any = empty(src, device)
        self._dst: Any = empty(dst, device)
        self._upload, self._download = self._pinned(self._src), self._pinned(self._dst)

    def start(self, batch: NDArray[Any], run: Run) -> cl.Event:
        """Enqueue a batch's whole journey. The caller may then reuse its array."""
        np.copyto(self._upload, batch)
        sent = cl.enqueue_copy(self._queue, self._src.base_data, self._upload, is_blocking=False)
        self._src.events[:] = (sent,)
        self._queue.flush()
        run(self._src, self._dst)
        received = cl.enqueue_copy(
            self._queue,
            self._download,
            self._dst.base_data,
            is_blocking=False,
            wait_for=self._dst.events,
        )
        self._queue.flush()
        return received

    def finish(self, received: cl.Event) -> NDArray[Any]:
        """The result, in memory of its own."""
        with device_errors(self._device.name):
            received.wait()
        result: Any = empty(self._dst_info, NUMPY)
        np.copyto(result, self._download)
        return np.asarray(result)

    def _pinned(self, like: Any) -> NDArray[Any]:
        """Host memory that the device can read and write directly, while it computes."""
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        buffer = cl.Buffer(self._device.context, flags, like.nbytes)
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        view: NDArray[Any] = cl.enqueue_map_buffer(
            self._queue, buffer, access, 0, like.shape, like.dtype
        )[0]
        return view


class Pipeline:
    """Streams batches through a layer. Its lanes are kept, as pinning memory is slow."""

    def __init__(self, device: Device, src: TensorInfo, dst: TensorInfo) -> None:
        assert isinstance(device, OpenCLDevice)
        self._device, self._src, self._dst = device, src, dst
        self._idle: deque[_Lane] = deque()

    def map(self, run: Run, batches: Iterable[NDArray[Any]], depth: int) -> Iterator[NDArray[Any]]:
        """The results in order, with at most `depth` batches taken and not yet given back."""
        flying: deque[tuple[_Lane, Future[NDArray[Any]]]] = deque()

        def oldest() -> NDArray[Any]:
            lane, future = flying.popleft()
            result = future.result()
            self._idle.append(lane)
            return result

        # Copying a result to new memory is the slowest step, so several threads do it.
        with ThreadPoolExecutor(depth) as threads:
            try:
                for batch in batches:
                    with device_errors(self._device.name):
                        lane = self._take_lane()
                        flying.append((lane, threads.submit(lane.finish, lane.start(batch, run))))
                    if len(flying) == depth:
                        yield oldest()
            except Exception:
                # As in a plain loop, the batches before a bad one still give their results.
                while flying:
                    yield oldest()
                raise
            while flying:
                yield oldest()

    def _take_lane(self) -> _Lane:
        with self._device.lock:
            return self._idle.pop() if self._idle else _Lane(self._device, self._src, self._dst)
