"""Running a plan on an OpenCL device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from convsel.errors import Fault, KernelFault
from convsel.methods.bindings import CHANNEL_PADDING, Bindings
from convsel.methods.plan import Launch
from convsel.runtime.devices.device import OpenCLDevice, device_errors
from convsel.runtime.devices.drivers import is_cpu
from convsel.runtime.devices.kernels import make_kernel
from convsel.runtime.devices.memory import Scratch, allocate
from convsel.runtime.executors.eventless import starter
from convsel.runtime.job import Job
from convsel.runtime.reports import kernel_fault
from convsel.runtime.tensors.arrays import AnyArray, DeviceArray, clean, fill_buffer

_VECTOR_ALIGNMENT = 16
"""Kernels load four floats at once from tensors where the index allows it."""


@dataclass(frozen=True, slots=True)
class _BoundLaunch:
    """A kernel with every argument set but the input, the output and the pool's buffers."""

    name: str
    kernel: cl.Kernel
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    scratch: tuple[tuple[int, Scratch], ...]
    start_without_event: Callable[[], bool | int]


class OpenCLExecutor:
    """A plan's kernels and buffers. Running it builds nothing."""

    def __init__(self, device: OpenCLDevice, job: Job) -> None:
        self._device, self._queue, self.job = device, device.queue, job
        problem, plan = job.problem, job.plan
        self._staging: dict[str, Scratch] = {}
        bindings = Bindings(problem)
        weights_type = problem.weights_type.dtype
        biases = np.zeros(problem.out_channels + CHANNEL_PADDING, problem.bias_type.dtype)
        with device.lock, self._faults():
            self._weights = self._allocate("weights", problem.tensor_bytes["weights"])
            self._packed = self._allocate("packed", plan.packed_bytes)
            self._biases = self._upload(biases)
            self._constants = {name: self._upload(make()) for name, make in plan.constants.items()}
            self._scratch = {
                name: self._take_scratch(slot, name, size)
                for slot, (name, size) in enumerate(plan.scratch.items())
            }
            # A driver spends time on every buffer of every launch.
            terms = self._upload(bindings.terms()) if problem.data_type.is_quantized else None
            self._common = (self._weights, self._packed, self._biases, terms, bindings.layer())
            self._sources: dict[int, str] = {}
            self._prepare = [self._bind(launch) for launch in plan.prepare]
            self._run = [self._bind(launch) for launch in plan.run]
            self._sources.clear()
        self.weights = self._view(self._weights, problem.weights_shape, weights_type)
        self.packed = self._view(self._packed, (plan.packed_bytes,), np.dtype(np.uint8))
        self.biases = self._view(self._biases, (problem.out_channels,), biases.dtype)

    def load_weights(self, weights: AnyArray, packed: AnyArray | None = None) -> None:
        """Take new weights, and pack them on the device unless their packing comes too."""
        with self._device.lock, self._faults():
            fill_buffer(self._queue, self._weights, weights)
            if packed is None:
                self._enqueue(self._prepare, None, None, [])
            else:
                fill_buffer(self._queue, self._packed, packed)

    def load_biases(self, biases: AnyArray) -> None:
        """Take new biases."""
        with device_errors(self._device.name):
            fill_buffer(self._queue, self._biases, biases)

    def run(self, src: AnyArray, dst: AnyArray, watched: bool = True) -> None:
        """Convolve, and wait for the result if either array is on the host."""
        if not dst.size:
            return
        try:
            with self._device.lock:
                if isinstance(dst, np.ndarray):
                    self._run_to_host(src, dst)
                else:
                    self._run_to_device(src, dst, watched)
        except cl.Error as error:
            raise self.fault(Fault("launch", str(error))) from error

    def fault(self, fault: Fault) -> KernelFault:
        """The error for a fault of this plan, with its report written."""
        return kernel_fault(self._device.facts, self.job, fault)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            raise self.fault(Fault("launch", str(error))) from error

    def _allocate(self, name: str, size: int) -> cl.Buffer:
        return allocate(self._queue, size, f"the buffer {name!r}")

    def _take_scratch(self, slot: int, name: str, size: int) -> Scratch:
        return self._device.pool.take(slot, size, "the workspace")

    def _run_to_device(self, src: AnyArray, dst: DeviceArray, watched: bool) -> None:
        source, from_host = self._source(src), isinstance(src, np.ndarray)
        target: Any = dst.base_data
        waits = dst.events if isinstance(src, np.ndarray) else dst.events + src.events
        if dst.offset or target == source:
            staged = self._staged("dst", dst.nbytes)
            self._enqueue(self._run, source, staged, waits)
            done: cl.Event | None = cl.enqueue_copy(
                self._queue, target, staged, byte_count=dst.nbytes, dst_offset=dst.offset
            )
        else:
            done = self._enqueue(self._run, source, target, waits, watched or from_host)
        # This run follows all that was there. Appending would make pyopencl wait for old events.
        dst.events[:] = (done,) if done else ()
        if done and from_host:
            done.wait()
        elif done or not self._device.starts_unflushed:
            self._queue.flush()

    def _run_to_host(self, src: AnyArray, dst: NDArray[Any]) -> None:
        source, waits = self._source(src), getattr(src, "events", [])
        is_clean = dst.flags.c_contiguous and dst.dtype.isnative
        overlaps = isinstance(src, np.ndarray) and np.may_share_memory(src, dst)
        shared = self._shared(dst, cl.mem_flags.READ_WRITE) if is_clean and not overlaps else None
        target = self._staged("dst", dst.nbytes) if shared is None else shared
        by_address = not isinstance(target, cl.Buffer)
        done = self._enqueue(self._run, source, target, waits, by_address)
        if done and by_address:
            done.wait()
        elif is_clean:
            # Reading a buffer into its own host memory copies nothing, but makes the memory valid.
            cl.enqueue_copy(self._queue, dst, target)
        else:
            result = np.empty(dst.shape, dst.dtype.newbyteorder("="))
            cl.enqueue_copy(self._queue, result, target)
            np.copyto(dst, result)

    def _source(self, src: AnyArray) -> Any:
        """A kernel argument that starts with the input."""
        if isinstance(src, np.ndarray):
            src = clean(src)
            if (shared := self._shared(src, cl.mem_flags.READ_ONLY)) is not None:
                return shared
        elif not src.offset:
            return src.base_data
        staged = self._staged("src", src.nbytes)
        fill_buffer(self._queue, staged, src)
        return staged

    def _shared(self, array: NDArray[Any], access: int) -> Any:
        """A host array as a kernel argument, if the device can use its memory in place."""
        if self._device.facts.kind != "cpu" or array.ctypes.data % _VECTOR_ALIGNMENT:
            return None
        if self._device.takes_host_pointers and array.flags.writeable:
            return cl.SVM(array)
        return cl.Buffer(self._device.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=array)

    def _staged(self, role: str, size: int) -> cl.Buffer:
        if role not in self._staging:
            self._staging[role] = self._device.pool.take(role, size, role)
        return self._staging[role].buffer

    def _enqueue(
        self,
        launches: list[_BoundLaunch],
        src: Any,
        dst: Any,
        events: list[cl.Event],
        wants_event: bool = False,
    ) -> cl.Event | None:
        """Start some launches after `events`, and return the last one's event if it is wanted."""
        # The queue is in order, and naming its own events would only cost the driver time.
        queue, recent = self._queue, self._device.recent_events
        waits = done = None
        for event in events:
            if event not in recent and event.command_queue != queue:
                waits = events
        for launch in launches:
            kernel = launch.kernel
            kernel.set_arg(0, src)
            kernel.set_arg(1, dst)
            for position, scratch in launch.scratch:
                kernel.set_arg(position, scratch.buffer)
            if waits or (wants_event and launch is launches[-1]) or launch.start_without_event():
                try:
                    done = cl.enqueue_nd_range_kernel(
                        queue, kernel, launch.global_size, launch.local_size, None, waits
                    )
                except cl.Error as error:
                    raise self.fault(Fault("launch", str(error), launch.name)) from error
                recent.appendleft(done)
                waits = None
        self._device.last_job = self.job
        return done if wants_event else None

    def _bind(self, launch: Launch) -> _BoundLaunch:
        if (key := id(launch.program)) not in self._sources:  # rounds share their programs
            self._sources[key] = self.job.source(launch.program, is_cpu(self._device.opencl))
        try:
            kernel = make_kernel(self._device.program(self._sources[key]), launch.kernel)
        except cl.Error as error:
            lines = str(error).splitlines()
            cause = next((line for line in lines if "error" in line), lines[0])
            raise self.fault(Fault("build", cause.strip(), launch.kernel, str(error))) from None
        scratch = []
        for position, value in enumerate((*self._common, *launch.arguments), start=2):
            if isinstance(value, int):
                kernel.set_arg(position, np.int32(value))
            elif not isinstance(value, str):
                kernel.set_arg(position, value)
            elif value in self._scratch:
                scratch.append((position, self._scratch[value]))
            else:
                kernel.set_arg(position, self._constants.get(value))
        sizes = launch.global_size, launch.local_size
        return _BoundLaunch(
            launch.kernel, kernel, *sizes, tuple(scratch), starter(self._queue, kernel, *sizes)
        )

    def _upload(self, values: NDArray[Any]) -> cl.Buffer:
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self._device.context, flags, hostbuf=values)

    def _view(self, buffer: cl.Buffer, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        return DeviceArray(self._queue, shape, dtype, data=buffer)
