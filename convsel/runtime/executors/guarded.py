"""Running a plan one launch at a time, in buffers that show what a kernel should not touch."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from convsel.errors import Fault
from convsel.plan.plan import VIEW_ALIGNMENT, Buffer, Launch, Plan, Role, View
from convsel.runtime.devices.device import OpenCLDevice, device_errors
from convsel.runtime.devices.drivers import is_simulator
from convsel.runtime.devices.memory import Scratch, allocate
from convsel.runtime.executors.launches import Blame
from convsel.runtime.executors.opencl import OpenCLExecutor, unreported
from convsel.runtime.tensors.arrays import fill_buffer

POISONS = (0x55, 0xFF)
"""Bytes that make a huge float and a NaN. A zero weight hides the first, and the repair of
non-finite outputs hides the second, so a check takes both."""


class GuardedExecutor(OpenCLExecutor):
    """Every buffer is its own, between guard bands, and whatever holds nothing is poisoned."""

    def __init__(self, device: OpenCLDevice, plan: Plan, blame: Blame = unreported) -> None:
        # A simulator checks every access itself, and a band would hide the buffer's end from it.
        self._band = 0 if is_simulator(device.opencl) else VIEW_ALIGNMENT
        self._whole: dict[str, tuple[cl.Buffer, int]] = {}
        super().__init__(device, plan, blame)
        with device_errors(device.name):
            self._ends = [
                self._filled(b) for b in plan.having(Role.INPUT) + plan.having(Role.OUTPUT)
            ]

    def steps(
        self, inputs: Sequence[NDArray[Any]], poison: int, prepare: bool = True
    ) -> Iterator[tuple[Launch, float]]:
        """Run each launch, check the bands, and yield it with its seconds."""
        empty = self._plan.having(Role.OUTPUT, Role.SCRATCH, *[Role.PREPARED] * prepare)
        kernel = None
        try:
            self._poison(poison, {buffer.name for buffer in empty})
            for end, values in zip(self._ends, inputs, strict=False):
                fill_buffer(self._queue, end, values)
            for bound in self._prepare * prepare + self._run:
                kernel = bound.launch.kernel
                self._queue.finish()
                start = time.perf_counter()
                self._launcher.start([bound], self._ends)
                self._queue.finish()
                seconds = time.perf_counter() - start
                if damage := self._damage(poison):
                    raise self._blame(Fault("guard-band", damage, kernel))
                yield bound.launch, seconds
        except cl.Error as error:
            raise self._blame(Fault("launch", str(error), kernel)) from error

    def read(self, view: View) -> NDArray[np.uint8]:
        """The bytes of any buffer."""
        whole, size = self._whole[view.buffer]
        with device_errors(self._device.name):
            return self._download(whole, self._band + view.offset, view.size or size - view.offset)

    def _filled(self, buffer: Buffer) -> cl.Buffer:
        whole = allocate(self._queue, buffer.size + 2 * self._band, buffer.name)
        self._whole[buffer.name] = whole, buffer.size
        if buffer.data:
            cl.enqueue_copy(self._queue, whole, buffer.data, dst_offset=self._band)
        return self._region(buffer.name, 0, max(buffer.size, 1)) if self._band else whole

    def _region(self, name: str, offset: int, size: int) -> cl.Buffer:
        return self._whole[name][0].get_sub_region(self._band + offset, size)

    def _take_scratch(self, slot: int, buffer: Buffer) -> Scratch:
        return Scratch(self._filled(buffer))

    def _poison(self, poison: int, empty: set[str]) -> None:
        band = np.full(self._band, poison, np.uint8)
        for name, (whole, size) in self._whole.items():
            if name in empty:
                cl.enqueue_copy(self._queue, whole, np.full(whole.size, poison, np.uint8))
            elif self._band:
                cl.enqueue_copy(self._queue, whole, band)
                cl.enqueue_copy(self._queue, whole, band, dst_offset=self._band + size)

    def _damage(self, poison: int) -> str | None:
        for name, (whole, size) in self._whole.items() if self._band else ():
            for start in (0, self._band + size):
                touched = np.flatnonzero(self._download(whole, start, self._band) != poison)
                if touched.size:
                    byte = start + touched[0] - self._band
                    return f"offset {byte:,} of {name} was written, outside its {size:,} bytes"
        return None

    def _download(self, buffer: cl.Buffer, start: int, size: int) -> NDArray[np.uint8]:
        values = np.empty(size, np.uint8)
        cl.enqueue_copy(self._queue, values, buffer, src_offset=start)
        return values
