"""Measures what a device's basic operations cost, on the first call and in the steady state."""

import statistics
import timeit
import uuid
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from convsel.runtime.measuring.measure import seconds_per_call
from convsel.runtime.measuring.roofline import Roofline, measure_roofline
from convsel.runtime.opencl.device import OpenCLDevice, device_errors
from convsel.runtime.opencl.kernels import make_kernel
from convsel.runtime.opencl.memory import allocate

COPIED_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Cost:
    """The seconds that an operation takes on its first call, and in the steady state."""

    first: float
    steady: float


@dataclass(frozen=True)
class Probe:
    """A device's peak rates, and the cost of each basic operation."""

    roofline: Roofline
    costs: dict[str, Cost]


def probe(device: OpenCLDevice) -> Probe:
    """Measure a device in a new context, so that no earlier work has warmed it up."""
    costs: dict[str, Cost] = {}

    def measure(name: str, call: Callable[[], object], repeats: int = 15) -> None:
        first, *rest = timeit.repeat(call, number=1, repeat=1 + repeats)
        costs[name] = Cost(first, statistics.median(rest))

    def unseen_source() -> str:
        return f"kernel void touch(global int* to) {{ *to = {uuid.uuid4().int % 2**31}; }}"

    with device_errors(device.name):
        measure("create a context", lambda: cl.Context([device.opencl]), 2)
        fresh = OpenCLDevice(device.opencl)
        queue = fresh.queue
        measure("build a small kernel", lambda: fresh.program(unseen_source()), 3)
        program = fresh.program(unseen_source())
        measure("create a kernel", lambda: make_kernel(program, "touch"))
        measure("create a buffer", lambda: allocate(queue, COPIED_BYTES, "a probe"))
        kernel, buffer = make_kernel(program, "touch"), allocate(queue, COPIED_BYTES, "a probe")
        kernel.set_arg(0, buffer)

        def launch() -> cl.Event:
            return cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))

        measure("launch and wait", lambda: launch().wait(), 200)
        costs["launch, back to back"] = Cost(
            timeit.timeit(launch, number=1), seconds_per_call(launch, fresh.sync, 0.05, queued=True)
        )
        host = np.ones(COPIED_BYTES, np.uint8)
        measure("upload 32 MiB", lambda: cl.enqueue_copy(queue, buffer, host), 5)
        measure("download 32 MiB", lambda: cl.enqueue_copy(queue, host, buffer), 5)
        fresh.prove()
        return Probe(measure_roofline(fresh), costs)
