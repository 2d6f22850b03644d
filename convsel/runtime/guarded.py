"""Running a plan one launch at a time, in buffers that show what a kernel should not touch."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.errors import DeviceError, Fault, KernelFault
from convsel.plan.plan import (
    VIEW_ALIGNMENT,
    Argument,
    Buffer,
    Launch,
    Plan,
    Role,
    View,
    buffers_given,
)
from convsel.problem.data_types import DataType
from convsel.problem.infos import TensorInfo
from convsel.runtime.device import Device
from convsel.runtime.dispatch import build_plan
from convsel.runtime.executable import Array, ErrorHandler, PackedWeights, unreported
from convsel.runtime.host import raw_bytes
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.opencl.drivers import is_simulator
from convsel.runtime.tensors.arrays import copy_into, to_host

POISONS = (0x55, 0xFF)
"""Bytes that make a huge float and a NaN. A zero weight hides the first, and the repair of
non-finite outputs hides the second, so a check takes both."""


class GuardedPlan(PackedWeights):
    """A plan with all of its memory. Each buffer lies between two guard bands."""

    def __init__(self, device: Device, plan: Plan, on_fault: ErrorHandler = unreported) -> None:
        super().__init__(plan)
        self.device, self.plan, self._on_fault = device, plan, on_fault
        self._sizes = {each.name: each.size for each in plan.buffers}
        # A simulator checks every access itself, and a band would hide the buffer's end.
        simulated = isinstance(device, OpenCLDevice) and is_simulator(device.opencl)
        self._band = 0 if simulated else VIEW_ALIGNMENT
        self.executable = build_plan(device, self_contained(plan, self._band), on_fault)
        self._all = self.executable.new_weights()

    def array(self, name: str, info: TensorInfo) -> NDArray[Any]:
        """A copy of the start of a buffer, in a shape and type."""
        return np.ndarray(info.shape, info.data_type.dtype, self.read(View(name)))

    def load(self, name: str, values: Array) -> None:
        """Copy values to the start of a buffer."""
        self._write(name, self._band, raw_bytes(to_host(values)))

    def read(self, view: View) -> NDArray[np.uint8]:
        """The bytes of any buffer."""
        size = view.size or self._sizes[view.buffer] - view.offset
        return self._read(view.buffer, self._band + view.offset, size)

    def steps(
        self, inputs: Sequence[NDArray[Any]], poison: int, prepare: bool = True
    ) -> Iterator[tuple[Launch, float]]:
        """Poison whatever holds nothing, and yield each launch of a run with its seconds."""
        plan = self.plan
        empty = plan.having(Role.OUTPUT, Role.SCRATCH, *[Role.PREPARED] * prepare)
        self.fill([each.name for each in empty], poison)
        for buffer, values in zip(plan.having(Role.INPUT), inputs, strict=False):
            self.load(buffer.name, values)
        first = 0 if prepare else len(plan.prepare)
        return self.launch(range(first, len(plan.prepare) + len(plan.run)), poison)

    def fill(self, names: Iterable[str], poison: int) -> None:
        """Overwrite some buffers with one byte."""
        for name in names:
            self._write(name, self._band, np.full(self._sizes[name], poison, np.uint8))

    def launch(self, numbers: Iterable[int], poison: int) -> Iterator[tuple[Launch, float]]:
        """Run each of some launches, check its buffers' bands, and yield it with its seconds."""
        launches, kernel = self.plan.prepare + self.plan.run, None
        band, banded = np.full(self._band, poison, np.uint8), set[str]()
        try:
            for number in numbers:
                launch = launches[number]
                kernel, names = launch.kernel, buffers_given([launch])
                for name in names - banded:
                    self._write(name, 0, band)
                    self._write(name, self._band + self._sizes[name], band)
                banded |= names
                start = time.perf_counter()
                self.executable.launch([number], self._all)
                self.device.on_fault = None  # a fault that shows now is this kernel's
                self.device.sync()
                seconds = time.perf_counter() - start
                if damage := self._damage(sorted(names), poison):
                    raise self._on_fault(Fault("guard-band", damage, kernel))
                yield launch, seconds
        except KernelFault:
            raise
        except DeviceError as error:
            raise self._on_fault(Fault("launch", str(error.__cause__ or error), kernel)) from error

    def _allocate(self, buffer: Buffer) -> Array:
        size = self._sizes[buffer.name] + 2 * self._band
        return self._all.array(buffer.name, TensorInfo((size,), DataType.QASYMM8))

    def _damage(self, names: Iterable[str], poison: int) -> str | None:
        for name in names:
            size = self._sizes[name]
            for start in (0, self._band + size):
                touched = np.flatnonzero(self._read(name, start, self._band) != poison)
                if touched.size:
                    byte = start + touched[0] - self._band
                    return f"offset {byte:,} of {name} was written, outside its {size:,} bytes"
        return None

    def _bytes(self, name: str) -> Array:
        if name not in self._memory:
            self._memory[name] = self._allocate(self.plan.buffer(name))
        return self._memory[name]

    def _write(self, name: str, start: int, values: NDArray[np.uint8]) -> None:
        if values.size:
            copy_into(self._bytes(name)[start : start + values.size], values)

    def _read(self, name: str, start: int, size: int) -> NDArray[np.uint8]:
        return to_host(self._bytes(name)[start : start + size]) if size else np.empty(0, np.uint8)


def self_contained(plan: Plan, band: int = 0) -> Plan:
    """The plan with every buffer as a parameter, and with `band` bytes before and after each.

    Any of its launches can then be started alone, and any of its buffers read.
    """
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
