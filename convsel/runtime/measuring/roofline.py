"""A device's measured arithmetic peak and memory bandwidth."""

from dataclasses import dataclass

import pyopencl as cl

from convsel.problem.problem import ConvProblem
from convsel.runtime.measuring.measure import seconds_per_call
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.opencl.kernels import largest_group, make_kernel
from convsel.runtime.opencl.memory import allocate
from convsel.runtime.sources import source_of

_CHAINS = 12
_STEPS = 20_000
_COPIED_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Roofline:
    """F32 operations per second, and bytes per second to and from main memory."""

    flops: float
    bandwidth: float

    def seconds(self, p: ConvProblem) -> float:
        """The least time for the plain algorithm. Winograd, FFT and caches can all beat it."""
        return max(p.flops / self.flops, sum(p.tensor_bytes.values()) / self.bandwidth)


def measure_roofline(device: OpenCLDevice) -> Roofline:
    """Time the two kernels of roofline.cl."""
    facts, queue = device.facts, device.queue
    lanes = facts.vector_width if facts.kind == "cpu" else 4
    steps = _STEPS * (100 if facts.kind == "cpu" else 1)
    if facts.max_loop_rounds:  # even if the loop over the chains is not unrolled
        steps = min(steps, facts.max_loop_rounds // (2 * _CHAINS))
    defines: dict[str, int | str] = {"floatV": f"float{lanes}", "CHAINS": _CHAINS, "STEPS": steps}
    program = device.program(source_of("probe/roofline.cl", defines))
    kernels = {name: make_kernel(program, name) for name in ("multiply_add", "copy")}
    largest = largest_group(kernels["multiply_add"], device.opencl)
    group = 1 if facts.kind == "cpu" else min(256, largest)
    items = facts.compute_units * group * (1 if facts.kind == "cpu" else 8)
    copied = min(_COPIED_BYTES, facts.max_buffer_bytes // 4096 * 4096)
    buffers = [allocate(queue, copied, "the roofline's buffer") for _ in range(2)]
    for buffer in buffers:
        cl.enqueue_fill_buffer(queue, buffer, bytes(4), 0, buffer.size)

    def best_seconds(name: str, size: int, local: tuple[int] | None) -> float:
        kernel = kernels[name]
        for position, buffer in enumerate(buffers):
            kernel.set_arg(position, buffer)

        def launch() -> None:
            cl.enqueue_nd_range_kernel(queue, kernel, (size,), local)

        return min(seconds_per_call(launch, device.sync, 0.05, True) for _ in range(5))

    return Roofline(
        2 * items * steps * _CHAINS * lanes / best_seconds("multiply_add", items, (group,)),
        2 * copied / best_seconds("copy", copied // (4 * lanes), None),
    )
