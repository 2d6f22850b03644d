"""A device's measured arithmetic peak and memory bandwidth."""

import math
from dataclasses import dataclass
from importlib.resources import files

import pyopencl as cl

from convsel import ConvProblem
from convsel.runtime.device import OpenCLDevice
from convsel.runtime.memory import allocate
from convsel.tuning.measure import seconds_per_call

_CHAINS = 12
_STEPS = 20_000
_COPIED_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Roofline:
    """F32 operations per second, and bytes per second to and from main memory."""

    flops: float
    bandwidth: float

    def seconds(self, p: ConvProblem) -> float:
        """The floor for the plain algorithm. Winograd, FFT and a cache can all beat it."""
        moved = (
            math.prod(p.src_shape) * p.data_type.dtype.itemsize
            + math.prod(p.weights_shape) * p.weights_type.dtype.itemsize
            + math.prod(p.dst_shape) * p.dst_type.dtype.itemsize
        )
        return max(p.flops / self.flops, moved / self.bandwidth)


def measure_roofline(device: OpenCLDevice) -> Roofline:
    """Time the two kernels of roofline.cl."""
    facts, queue = device.facts, device.queue
    lanes = facts.vector_width if facts.kind == "cpu" else 4
    group = 1 if facts.kind == "cpu" else min(256, facts.max_group_size)
    items = facts.compute_units * group * (1 if facts.kind == "cpu" else 8)
    steps = _STEPS * (100 if facts.kind == "cpu" else 1)
    defines = f"#define floatV float{lanes}\n#define CHAINS {_CHAINS}\n#define STEPS {steps}\n"
    program = device.program(defines + files("benchmarks").joinpath("roofline.cl").read_text())
    buffers = [allocate(queue, _COPIED_BYTES, "the roofline's buffer") for _ in range(2)]
    for buffer in buffers:
        cl.enqueue_fill_buffer(queue, buffer, bytes(4), 0, buffer.size)

    def best_seconds(name: str, size: int, local: tuple[int] | None) -> float:
        kernel = cl.Kernel(program, name)
        for position, buffer in enumerate(buffers):
            kernel.set_arg(position, buffer)

        def launch() -> None:
            cl.enqueue_nd_range_kernel(queue, kernel, (size,), local)

        return min(seconds_per_call(launch, device.sync, 0.05, True) for _ in range(5))

    return Roofline(
        2 * items * steps * _CHAINS * lanes / best_seconds("multiply_add", items, (group,)),
        2 * _COPIED_BYTES / best_seconds("copy", _COPIED_BYTES // (4 * lanes), None),
    )
