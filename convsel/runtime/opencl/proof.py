"""The test kernel that a device must pass. A listed device may fail to compile, or miscompute."""

from importlib.resources import files
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from convsel.errors import DeviceError
from convsel.runtime.opencl.drivers import is_simulator, name_of
from convsel.runtime.opencl.environment import driver_settings
from convsel.runtime.opencl.kernels import largest_group, make_kernel
from convsel.runtime.opencl.programs import build

_GROUP_SIZE = 8
_MULTIPLIER = 2**31 - 1
_ROUNDS = 2**17
"""Twice what llvmpipe allows, and still a fraction of a millisecond."""
_FEWEST_ROUNDS = 2**10
"""A device that stops a loop before this is treated as broken, not as having a loop limit."""


def prove(context: cl.Context, device: cl.Device) -> int | None:
    """Raise `DeviceError` unless cl_kernels/probe/proof.cl gives the right answers.

    Returns the rounds after which the device ends a work-item's loops, if it does.
    """
    rounds = _FEWEST_ROUNDS if is_simulator(device) else _ROUNDS
    source = files("convsel.cl_kernels").joinpath("probe/proof.cl").read_text(encoding="utf-8")
    with driver_settings():
        kernel = make_kernel(build(context, device, source), "prove")
    size = min(_GROUP_SIZE, largest_group(kernel, device))

    items = np.arange(2 * size)
    floats = np.stack([37 * items - 299, items + 1, 2049 + items, 3 - items], 1).astype(np.float32)
    halves, signed = (items * 1.25 - 7).astype(np.float16), (items * 17 - 128).astype(np.int8)
    sums = floats[:, 0] * floats[:, 3] + floats[:, 1] * floats[:, 2] + 2
    right = {
        "float vectors passed through local memory": sums.reshape(2, size)[:, ::-1].ravel(),
        "loading halves": halves * 4,
        "rounding to 8 bits": np.rint(floats[:, 0] / 2).clip(-128, 127),
        "64-bit products": signed.astype(np.int64) * _MULTIPLIER >> 16,
        "infinity and NaN": np.full_like(items, 2),
        "the index of a work-group": items // size,
        "rounding to halves": floats[:, 2].astype(np.float16),
    }
    answers = np.zeros((len(items), len(right) - 1), np.int32)
    rounded, counted = np.zeros_like(halves), np.zeros(1, np.float32)
    kernel.set_arg(6, np.array((rounds, _MULTIPLIER, 1, np.inf), "i4,i4,f4,f4").tobytes())
    # A queue of its own: the caller's may be waiting for something that the caller does next.
    queue = cl.CommandQueue(context, device)
    _launch(queue, kernel, size, [floats, halves, signed], [answers, rounded, counted])

    found = zip(right.items(), [*answers.T, rounded], strict=True)
    wrong = [what for (what, expected), got in found if not np.array_equal(got, expected)]
    if not _FEWEST_ROUNDS <= counted[0] <= rounds:
        wrong.append("a loop")
    if wrong:
        raise DeviceError(
            f"{name_of(device)} computes wrongly: a test kernel failed at {', '.join(wrong)}"
        )
    return int(counted[0]) if counted[0] < rounds else None


def _launch(
    queue: cl.CommandQueue,
    kernel: cl.Kernel,
    group_size: int,
    inputs: list[NDArray[Any]],
    outputs: list[NDArray[Any]],
) -> None:
    """Run two work-groups on copies of some arrays, and read the outputs back."""
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(queue.context, flags, hostbuf=array) for array in inputs + outputs]
    for position, buffer in enumerate(buffers):
        kernel.set_arg(position, buffer)
    cl.enqueue_nd_range_kernel(queue, kernel, (2 * group_size,), (group_size,))
    for array, buffer in zip(outputs, buffers[len(inputs) :], strict=True):
        cl.enqueue_copy(queue, array, buffer)
