"""Building a program, through a cache of binaries where the driver keeps none.

pyopencl has such a cache, but a truncated entry or a read-only folder makes its build fail, and a
stale lock makes it wait.
"""

import hashlib
import os
import re
import threading
import warnings
from contextlib import suppress

import pyopencl as cl
from pyopencl.characterize import has_src_build_cache

from convsel.runtime.devices.drivers import has_prefetch_builtin, is_simulator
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
        driver = device.platform.name, device.version, device.driver_version
        options = _options(device), os.environ.get("PYOPENCL_BUILD_OPTIONS")
        key = repr((device.name, device.max_compute_units, driver, options, source))
        path = cache_folder() / "programs" / hashlib.sha256(key.encode()).hexdigest()
        with suppress(OSError, cl.Error):
            stored = path.read_bytes()
            if hashlib.sha256(binary := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
                cached: cl.Program = cl.Program(context, [device], [binary]).build(devices=[device])
                return cached
        program = _compile(context, device, source)
        with suppress(OSError):
            binary = _binary(program, device)
            write_whole(path, hashlib.sha256(binary).digest() + binary)
        return program


def _options(device: cl.Device) -> list[str]:
    return ["-w", *["-DHAS_PREFETCH_BUILTIN"] * has_prefetch_builtin(device)]


def _binary(program: cl.Program, device: cl.Device) -> bytes:
    """A program has a binary for each device of its context, though it is built for one."""
    binary: bytes = program.binaries[program.devices.index(device)]
    return binary


def ptx_of(context: cl.Context, device: cl.Device, source: str) -> str:
    """What NVIDIA's compiler makes of a source. Its driver keeps a cache of this."""
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore", category=UserWarning):
        ptx = _binary(_from_source(context, device, source), device)
    return _with_warpgroups(ptx).rstrip(b"\0").decode(errors="replace")


def _from_source(context: cl.Context, device: cl.Device, source: str) -> cl.Program:
    program = cl.Program(context, source)
    program.get_info(cl.program_info.NUM_DEVICES)  # any question turns pyopencl's cache off
    program.build(_options(device), [device])
    return program


def _with_warpgroups(ptx: bytes) -> bytes:
    if _SM_90A not in ptx:
        return ptx
    return re.sub(rb"\.target sm_90\b", b".target sm_90a", ptx).replace(_SM_90A, b"")


def _compile(context: cl.Context, device: cl.Device, source: str) -> cl.Program:
    program = _from_source(context, device, source)
    if "#define WARPGROUPS 1" in source and _SM_90A in (ptx := _binary(program, device)):
        program = cl.Program(context, [device], [_with_warpgroups(ptx)]).build(devices=[device])
    return program
