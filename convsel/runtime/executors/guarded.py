"""Running a plan one launch at a time, in buffers that show what a kernel should not touch."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.errors import DeviceError, Fault, KernelFault
from convsel.plan.plan import VIEW_ALIGNMENT, Argument, Buffer, Launch, Plan, Role, View
from convsel.problem.infos import TensorInfo
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.executors.cuda import CudaExecutor
from convsel.runtime.executors.executor import Blame, Executor, unreported
from convsel.runtime.executors.opencl import OpenCLExecutor
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.opencl.drivers import is_simulator
from convsel.runtime.tensors.arrays import AnyArray, clean, copy_into, to_host

POISONS = (0x55, 0xFF)
"""Bytes that make a huge float and a NaN. A zero weight hides the first, and the repair of
non-finite outputs hides the second, so a check takes both."""


class GuardedExecutor(Executor):
    """Every buffer is its own, between guard bands, and whatever holds nothing is poisoned."""

    def __init__(
        self, device: OpenCLDevice | CudaDevice, plan: Plan, blame: Blame = unreported
    ) -> None:
        self._device, self._plan, self._blame = device, plan, blame
        self._sizes = {each.name: each.size for each in plan.buffers}
        self._inner: OpenCLExecutor | CudaExecutor
        if isinstance(device, CudaDevice):
            self._band = VIEW_ALIGNMENT
            self._inner = CudaExecutor(device, _banded(plan, self._band), blame)
        else:
            # A simulator checks every access itself, and a band would hide the buffer's end.
            self._band = 0 if is_simulator(device.opencl) else VIEW_ALIGNMENT
            self._inner = OpenCLExecutor(device, _banded(plan, self._band), blame)
        self._whole = {name: self._inner.bytes_of(name) for name in self._sizes}

    def array(self, name: str, info: TensorInfo) -> AnyArray:
        """A copy of the start of a buffer, in a shape and type."""
        return np.ndarray(info.shape, info.data_type.dtype, self.read(View(name)))

    def load(self, name: str, values: AnyArray) -> None:
        """Copy values to the start of a buffer."""
        self._write(name, self._band, clean(to_host(values)).reshape(-1).view(np.uint8))

    def prepare(self) -> None:
        """Make the prepared buffers from the parameters."""
        for number in range(len(self._plan.prepare)):
            self._inner.start(number)

    def run(
        self, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray], watched: bool = True
    ) -> None:
        """Run on copies of arrays in the order of the plan's buffers."""
        for _ in self.steps([to_host(each) for each in inputs], POISONS[-1], prepare=False):
            pass
        for buffer, array in zip(self._plan.having(Role.OUTPUT), outputs, strict=True):
            dtype = array.dtype.newbyteorder("=")
            copy_into(array, self.read(View(buffer.name)).view(dtype).reshape(array.shape))

    def steps(
        self, inputs: Sequence[NDArray[Any]], poison: int, prepare: bool = True
    ) -> Iterator[tuple[Launch, float]]:
        """Run each launch, check the bands, and yield it with its seconds."""
        empty = self._plan.having(Role.OUTPUT, Role.SCRATCH, *[Role.PREPARED] * prepare)
        launches = [*enumerate(self._plan.prepare + self._plan.run)]
        kernel = None
        try:
            self._poison(poison, {buffer.name for buffer in empty})
            for buffer, values in zip(self._plan.having(Role.INPUT), inputs, strict=False):
                self.load(buffer.name, values)
            for number, launch in launches[0 if prepare else len(self._plan.prepare) :]:
                kernel, start = launch.kernel, time.perf_counter()
                self._inner.start(number)
                self._device.blame = None  # a fault that shows now is this kernel's
                self._device.sync()
                seconds = time.perf_counter() - start
                if damage := self._damage(poison):
                    raise self._blame(Fault("guard-band", damage, kernel))
                yield launch, seconds
        except KernelFault:
            raise
        except DeviceError as error:
            raise self._blame(Fault("launch", str(error.__cause__ or error), kernel)) from error

    def read(self, view: View) -> NDArray[np.uint8]:
        """The bytes of any buffer."""
        size = view.size or self._sizes[view.buffer] - view.offset
        return self._read(view.buffer, self._band + view.offset, size)

    def _poison(self, poison: int, empty: set[str]) -> None:
        band = np.full(self._band, poison, np.uint8)
        for name, size in self._sizes.items():
            if name in empty:
                self._write(name, 0, np.full(size + 2 * self._band, poison, np.uint8))
            else:
                self._write(name, 0, band)
                self._write(name, self._band + size, band)

    def _damage(self, poison: int) -> str | None:
        for name, size in self._sizes.items():
            for start in (0, self._band + size):
                touched = np.flatnonzero(self._read(name, start, self._band) != poison)
                if touched.size:
                    byte = start + touched[0] - self._band
                    return f"offset {byte:,} of {name} was written, outside its {size:,} bytes"
        return None

    def _write(self, name: str, start: int, values: NDArray[np.uint8]) -> None:
        if values.size:
            copy_into(self._whole[name][start : start + values.size], values)

    def _read(self, name: str, start: int, size: int) -> NDArray[np.uint8]:
        return to_host(self._whole[name][start : start + size]) if size else np.empty(0, np.uint8)


def _banded(plan: Plan, band: int) -> Plan:
    """The plan with every buffer kept, and a band before and after each."""
    sizes = {each.name: each.size for each in plan.buffers}

    def inside(value: Argument) -> Argument:
        if not isinstance(value, View) or not band:
            return value
        size = value.size or sizes[value.buffer] - value.offset
        return View(value.buffer, band + value.offset, max(size, 1))

    def moved(launch: Launch) -> Launch:
        return replace(launch, arguments={k: inside(v) for k, v in launch.arguments.items()})

    def widened(buffer: Buffer) -> Buffer:
        data = buffer.data and (bytes(band) + buffer.data).ljust(buffer.size + 2 * band, b"\0")
        return Buffer(buffer.name, buffer.size + 2 * band, Role.PARAMETER, data)

    prepare, run = (tuple(map(moved, launches)) for launches in (plan.prepare, plan.run))
    return Plan(tuple(map(widened, plan.buffers)), prepare, run, plan.paced)
