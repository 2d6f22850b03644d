"""Builds OpenCL C files on the first device, so that Mesa prints what it makes of them.

`mesa_builder.py FILE OPTIONS [FILE OPTIONS]...` writes all that is printed for a file to FILE.log.
It runs in Debian sid's Python, which has only the standard library.
"""

import ctypes
import os
import sys
from ctypes import byref, c_void_p
from pathlib import Path

_ANY_DEVICE, _BUILD_LOG, _MOST_KERNELS = 0xFFFFFFFF, 0x1183, 16


def main(arguments: list[str]) -> None:
    """Build each file. The first that fails ends the process with its build log."""
    cl = ctypes.CDLL("libOpenCL.so.1")
    cl.clCreateContext.restype = cl.clCreateProgramWithSource.restype = c_void_p
    platform, device = c_void_p(), c_void_p()
    cl.clGetPlatformIDs(1, byref(platform), None)
    cl.clGetDeviceIDs(platform, ctypes.c_ulong(_ANY_DEVICE), 1, byref(device), None)
    context = c_void_p(cl.clCreateContext(None, 1, byref(device), None, None, None))
    for name, options in zip(arguments[::2], arguments[1::2], strict=True):
        with open(f"{name}.log", "wb") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        source = ctypes.c_char_p(Path(name).read_bytes())
        program = c_void_p(cl.clCreateProgramWithSource(context, 1, byref(source), None, None))
        failed = cl.clBuildProgram(program, 1, byref(device), options.encode(), None, None)
        kernels = (c_void_p * _MOST_KERNELS)()
        if failed or cl.clCreateKernelsInProgram(program, _MOST_KERNELS, kernels, None):
            text = ctypes.create_string_buffer(2**20)
            size = ctypes.c_size_t(len(text))
            cl.clGetProgramBuildInfo(program, device, _BUILD_LOG, size, text, None)
            os.write(2, text.value)
            os._exit(1)
        ctypes.CDLL(None).fflush(None)
    os._exit(0)  # a device that executes nothing would be waited for at exit


if __name__ == "__main__":
    main(sys.argv[1:])
