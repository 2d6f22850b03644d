"""Running a plan one launch at a time, in buffers that show what a kernel should not touch."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from convsel.errors import Fault, KernelFault
from convsel.methods.plan import Launch
from convsel.reference.accuracy import Contract
from convsel.runtime.devices.device import OpenCLDevice, device_errors
from convsel.runtime.devices.drivers import is_simulator
from convsel.runtime.devices.memory import Scratch, allocate
from convsel.runtime.executors.opencl import OpenCLExecutor
from convsel.runtime.job import Job
from convsel.runtime.reports import Tensors, kernel_fault, reported_if_fatal
from convsel.runtime.tensors.arrays import AnyArray, copy_into, fill_buffer, to_host

POISONS = (0x55, 0xFF)
"""Bytes that make a huge float and a NaN. A zero weight hides the first, and the repair of
non-finite outputs hides the second, so a check takes both."""
_GUARD_BYTES = 4096


class GuardedExecutor(OpenCLExecutor):
    """Every buffer is its own, between guard bands, and whatever holds nothing is poisoned."""

    def __init__(self, device: OpenCLDevice, job: Job) -> None:
        # A simulator checks every access itself, and a band would hide the buffer's end from it.
        self._band = 0 if is_simulator(device.opencl) else _GUARD_BYTES
        self._whole: dict[str, tuple[cl.Buffer, int]] = {}
        self.tensors: Tensors | None = None
        super().__init__(device, job)
        with device_errors(device.name):
            self._ends = [self._allocate(n, job.problem.tensor_bytes[n]) for n in ("src", "dst")]

    def steps(self, x: NDArray[Any], poison: int, pack: bool) -> Iterator[tuple[Launch, float]]:
        """Run each launch, check the bands, and yield it with its seconds."""
        plan, launch = self.job.plan, None
        launches = [*zip(plan.prepare, self._prepare, strict=True)] * pack
        launches += zip(plan.run, self._run, strict=True)
        try:
            self._poison(poison, {"dst", *plan.scratch} | ({"packed"} if pack else set()))
            fill_buffer(self._queue, self._ends[0], x)
            for launch, bound in launches:
                self._queue.finish()
                start = time.perf_counter()
                self._enqueue([bound], self._ends[0], self._ends[1], [])
                self._queue.finish()
                seconds = time.perf_counter() - start
                if damage := self._damage(poison):
                    raise self.fault(Fault("guard-band", damage, launch.kernel))
                yield launch, seconds
        except cl.Error as error:
            raise self.fault(
                Fault("launch", str(error), launch.kernel if launch else None)
            ) from error

    def verify(self, x: NDArray[Any], contract: Contract, pack: bool = True) -> NDArray[Any]:
        """The output, once it has held the contract under each poison."""
        for poison in POISONS:
            last = [launch for launch, _ in self.steps(x, poison, pack)][-1]
            y = self.read("dst").view(self.job.problem.dst_type.dtype)
            y = y.reshape(contract.expected.shape)
            if breach := contract.breach(y):
                raise self.fault(Fault("wrong-result", breach, last.kernel, "", contract.void))
        return y

    def read(self, name: str) -> NDArray[np.uint8]:
        """The bytes of a buffer."""
        whole, size = self._whole[name]
        with device_errors(self._device.name):
            return self._download(whole, self._band, size)

    def store_weights(self, weights: AnyArray) -> None:
        """Take weights, and leave their packing to `steps`."""
        with device_errors(self._device.name):
            fill_buffer(self._queue, self._weights, weights)

    def fault(self, fault: Fault) -> KernelFault:
        """The error for a fault of this plan."""
        return kernel_fault(self._device.facts, self.job, fault, self.tensors)

    def _allocate(self, name: str, size: int) -> cl.Buffer:
        whole = allocate(self._queue, size + 2 * self._band, name)
        self._whole[name] = whole, size
        return whole.get_sub_region(self._band, max(size, 1)) if self._band else whole

    def _take_scratch(self, slot: int, name: str, size: int) -> Scratch:
        return Scratch(self._allocate(name, size))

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


class CheckedExecutor(GuardedExecutor):
    """What a layer runs on under CONVSEL_CHECK=1: guarded, and held to the oracle at every run."""

    def __init__(self, device: OpenCLDevice, job: Job) -> None:
        self._unpacked = False
        with reported_if_fatal(device.facts, job, None):
            super().__init__(device, job)

    def load_weights(self, weights: AnyArray, packed: AnyArray | None = None) -> None:
        """Take new weights. The next run packs them again, under guard."""
        self._unpacked = packed is None
        with reported_if_fatal(self._device.facts, self.job, None):
            super().load_weights(weights, packed)
            self._device.sync()

    def run(self, src: AnyArray, dst: AnyArray, watched: bool = True) -> None:
        """Convolve, and raise `KernelFault` in place of giving a wrong result."""
        if not dst.size:
            return
        x, w, b = to_host(src), to_host(self.weights), to_host(self.biases)
        contract = Contract(self.job.problem, x, w, b)
        self.tensors = {"x": x, "w": w, "b": b}
        try:
            with self._device.lock, reported_if_fatal(self._device.facts, self.job, self.tensors):
                y = self.verify(x, contract, self._unpacked)
        finally:
            self.tensors = None
        self._unpacked = False
        copy_into(dst, y)
