"""Building a program, through a cache of binaries where the driver keeps none.

pyopencl has such a cache, but a truncated entry or a read-only folder makes its build fail, and a
stale lock makes it wait.
"""

import hashlib
import linecache
import os
import re
import threading
import warnings
from contextlib import suppress

import pyopencl as cl
from pyopencl.characterize import has_src_build_cache

from convsel.runtime.devices.drivers import is_simulator
from convsel.runtime.folders import cache_folder, write_whole

_SM_90A = b"//sm_90a "
"""Marks instructions that the compiler would refuse; see cl_kernels/nvidia/warpgroup.h."""
_DIGEST_BYTES = 32
_WARNINGS_LOCK = threading.Lock()


def build(context: cl.Context, device: cl.Device, source: str) -> cl.Program:
    """A built program. Trouble with the cache only costs the time of a build."""
    # Intel's and NVIDIA's compilers write to the log on every successful build.
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore", category=UserWarning):
        if has_src_build_cache(device) or is_simulator(device):
            return _compile(context, device, source)
        options = os.environ.get("PYOPENCL_BUILD_OPTIONS")
        key = repr((device.name, device.version, device.driver_version, options, source))
        path = cache_folder() / "programs" / hashlib.sha256(key.encode()).hexdigest()
        with suppress(OSError, cl.Error):
            stored = path.read_bytes()
            if hashlib.sha256(binary := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
                cached: cl.Program = cl.Program(context, [device], [binary]).build()
                return cached
        program = _compile(context, device, source)
        with suppress(OSError):
            binary = program.binaries[program.devices.index(device)]
            write_whole(path, hashlib.sha256(binary).digest() + binary)
        return program


def make_kernel(program: cl.Program, name: str) -> cl.Kernel:
    """A kernel that leaves nothing behind.

    pyopencl generates Python for each, whose text would stay in `linecache` for good, and make
    every later kernel slower to create.
    """
    before = set(linecache.cache)
    kernel = cl.Kernel(program, name)
    for added in set(linecache.cache) - before:
        if added.startswith("<generated"):
            linecache.cache.pop(added, None)
    return kernel


def _compile(context: cl.Context, device: cl.Device, source: str) -> cl.Program:
    program = cl.Program(context, source)
    program.get_info(cl.program_info.NUM_DEVICES)  # any question turns pyopencl's cache off
    program.build(["-w"], [device])
    if "#define WARPGROUPS 1" in source and _SM_90A in (ptx := program.binaries[0]):
        ptx = re.sub(rb"\.target sm_90\b", b".target sm_90a", ptx).replace(_SM_90A, b"")
        program = cl.Program(context, [device], [ptx]).build()
    return program
