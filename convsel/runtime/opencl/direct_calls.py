"""The functions of OpenCL that are called without pyopencl, whose wrappers cost too much.

pyopencl asks for an event at every launch. On NVIDIA's driver that takes 2 us of the host and 2 us
of the GPU, as long as the work of a small layer. It also takes a pointer only as an object, which
takes longer to make than a launch, and tries other types before it takes an argument as bytes.
"""

import ctypes
from collections.abc import Callable
from functools import cache, lru_cache, partial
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
    if (enqueue := _function("clEnqueueNDRangeKernel")) is None:
        return lambda: True
    handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(kernel.int_ptr)
    sizes = _size_array(global_size), _size_array(local_size)
    return partial(enqueue, *handles, len(global_size), None, *sizes, 0, None, None)


def set_bytes(kernel: cl.Kernel, position: int, value: bytes) -> None:
    """Set an argument that is a number or a struct. pyopencl names the error, if there is one."""
    setter = _function("clSetKernelArg")
    handle, size = ctypes.c_void_p(kernel.int_ptr), ctypes.c_size_t(len(value))
    if setter is None or setter(handle, position, size, value):
        kernel.set_arg(position, value)


@lru_cache(1024)
def _size_array(size: tuple[int, ...]) -> Any:
    return (ctypes.c_size_t * len(size))(*size)


@cache
def pointer_setter() -> Any:
    """`clSetKernelArgSVMPointer`, or None where the loader does not have it."""
    setter = getattr(ctypes.PyDLL(_cl.__file__), "clSetKernelArgSVMPointer", None)
    if setter is not None:
        setter.argtypes = ctypes.c_void_p, ctypes.c_uint, ctypes.c_void_p
    return setter


@cache
def _function(name: str) -> Any:
    """A function of the very loader that pyopencl links to. Windows does not search so far."""
    return getattr(ctypes.CDLL(_cl.__file__), name, None)
