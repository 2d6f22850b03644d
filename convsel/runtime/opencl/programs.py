"""Building a program, through a cache of binaries where the driver keeps none.

pyopencl has such a cache, but a truncated entry or a read-only folder makes its build fail, and a
stale lock makes it wait.
"""

import hashlib
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import pyopencl as cl
from pyopencl.characterize import has_src_build_cache

from convsel.runtime.folders import cache_folder, write_whole
from convsel.runtime.opencl.drivers import has_prefetch_builtin, is_simulator

_SM_90A = b"//sm_90a "
"""Marks instructions that the compiler would refuse; see cl_kernels/nvidia/warpgroup.h."""
_REGISTER_BOUND = b".maxnreg 168"
"""The registers that each of 384 work-items starts with; see cl_kernels/nvidia/registers.h."""
_DIGEST_BYTES = 32
_LOCK_TIMEOUT_SECONDS = 30
"""The wait for a build in another process, which may be suspended. A dead one frees its lock."""
_WARNINGS_LOCK = threading.Lock()


class CacheEntry:
    """A program's file in the cache. If the driver caches the binary, the file is only a marker."""

    def __init__(self, device: cl.Device, source: str) -> None:
        self.source, self.is_binary = source, not has_src_build_cache(device)
        driver = device.platform.name, device.version, device.driver_version
        options = options_of(device, source), os.environ.get("PYOPENCL_BUILD_OPTIONS")
        key = repr((device.name, device.max_compute_units, driver, options, source))
        folder = cache_folder() / ("programs" if self.is_binary else "built")
        self._path = folder / hashlib.sha256(key.encode()).hexdigest()

    def exists(self) -> bool:
        """Whether some process has built the program."""
        return os.path.exists(self._path)

    def is_writable(self) -> bool:
        """Whether the cache folder can be written."""
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
        return os.access(self._path.parent, os.W_OK)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the program's build lock, so that only one process builds it at a time."""
        with ExitStack() as stack:
            if not self.exists():
                from filelock import FileLock  # slow to import, and a full cache needs no lock

                with suppress(OSError, NotImplementedError):
                    lock = cache_folder() / "locks" / self._path.name
                    stack.enter_context(FileLock(lock, _LOCK_TIMEOUT_SECONDS))
            yield

    def read(self) -> bytes | None:
        """Return the binary, or None if it is missing or damaged."""
        with suppress(OSError):
            stored = self._path.read_bytes()
            if hashlib.sha256(binary := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
                return binary
        return None

    def write(self, binary: bytes) -> None:
        """Store the binary, and ignore any failure to do so."""
        with suppress(OSError):
            write_whole(self._path, hashlib.sha256(binary).digest() + binary)


def build(context: cl.Context, device: cl.Device, source: str) -> cl.Program:
    """Build a program, or load it from the cache. A broken cache only costs a build."""
    if is_simulator(device):
        with _quiet():
            return _compile(context, device, source)
    entry = CacheEntry(device, source)
    with entry.claimed(), _quiet():
        if binary := entry.read():
            with suppress(cl.Error):
                cached: cl.Program = cl.Program(context, [device], [binary]).build(devices=[device])
                return cached
        program = _compile(context, device, source)
        if entry.is_binary or binary is None:
            entry.write(_binary(program, device) if entry.is_binary else b"")
        return program


def needs_opencl_3(source: str) -> bool:
    """Whether a source is OpenCL C 3.0, which Khronos's dot products need."""
    return "#define DOT_EXTENSION KHR" in source


def options_of(device: cl.Device, source: str) -> list[str]:
    """Return the build options."""
    standard = ["-cl-std=CL3.0"] * needs_opencl_3(source)
    # Oclgrind would pass for Mesa in cl_kernels/common/vector.h, and fails unless all is inlined.
    macros = ["-U__NO_INLINE__"] * is_simulator(device)
    macros += ["-DHAS_PREFETCH_BUILTIN"] * has_prefetch_builtin(device)
    return ["-w", *macros, *standard]


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the warnings about logs, which Intel's and NVIDIA's compilers write on every build."""
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore", category=UserWarning):
        yield


def _binary(program: cl.Program, device: cl.Device) -> bytes:
    """Return this device's binary. A program lists one for each device of its context."""
    binary: bytes = program.binaries[program.devices.index(device)]
    return binary


def ptx_of(context: cl.Context, device: cl.Device, source: str) -> str:
    """Compile a source to PTX with NVIDIA's OpenCL compiler, whose driver caches the result."""
    entry = CacheEntry(device, source)
    with entry.claimed(), _quiet():
        ptx = _binary(_from_source(context, device, source), device)
        if not (entry.is_binary or entry.exists()):
            entry.write(b"")
    return _with_warpgroups(ptx).rstrip(b"\0").decode(errors="replace")


def _from_source(context: cl.Context, device: cl.Device, source: str) -> cl.Program:
    program = cl.Program(context, source)
    program.get_info(cl.program_info.NUM_DEVICES)  # any question turns pyopencl's cache off
    program.build(options_of(device, source), [device])
    return program


def _with_warpgroups(ptx: bytes) -> bytes:
    if _SM_90A not in ptx:
        return ptx
    if b"setmaxnreg" in ptx:
        ptx = re.sub(rb"\.entry multiply\([^)]*\)", rb"\g<0>\n" + _REGISTER_BOUND, ptx)
    return re.sub(rb"\.target sm_90\b", b".target sm_90a", ptx).replace(_SM_90A, b"")


def _compile(context: cl.Context, device: cl.Device, source: str) -> cl.Program:
    program = _from_source(context, device, source)
    if "#define WARPGROUPS 1" in source and _SM_90A in (ptx := _binary(program, device)):
        program = cl.Program(context, [device], [_with_warpgroups(ptx)]).build(devices=[device])
    return program
