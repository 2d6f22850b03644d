"""Two functions of OpenCL that are called without pyopencl, whose wrappers cost too much.

pyopencl asks for an event at every launch. On NVIDIA's driver that takes 2 us of the host and 2 us
of the GPU, as long as the work of a small layer. It also takes a pointer only as an object, which
takes longer to make than a launch.
"""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import pyopencl as cl
from pyopencl import _cl


def eventless_launch(
    queue: cl.CommandQueue,
    kernel: cl.Kernel,
    global_size: tuple[int, ...],
    local_size: tuple[int, ...],
) -> Callable[[], bool | int]:
    """A call that enqueues the kernel, or returns true to leave that to pyopencl.

    pyopencl then names the error, if there is one. The caller keeps the queue and kernel alive.
    """
    if (enqueue := _enqueue_kernel()) is None:
        return lambda: True
    handles = map(ctypes.c_void_p, (queue.int_ptr, kernel.int_ptr))
    sizes = ((ctypes.c_size_t * len(size))(*size) for size in (global_size, local_size))
    return partial(enqueue, *handles, len(global_size), None, *sizes, 0, None, None)


@cache
def pointer_setter() -> Any:
    """`clSetKernelArgSVMPointer`, or None where the loader does not have it."""
    setter = getattr(ctypes.PyDLL(_cl.__file__), "clSetKernelArgSVMPointer", None)
    if setter is not None:
        setter.argtypes = ctypes.c_void_p, ctypes.c_uint, ctypes.c_void_p
    return setter


@cache
def _enqueue_kernel() -> Any:
    """The function of the very loader that pyopencl links to. Windows does not search so far."""
    return getattr(ctypes.CDLL(_cl.__file__), "clEnqueueNDRangeKernel", None)
