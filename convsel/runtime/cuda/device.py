"""`CudaDevice`: a GPU's primary context, which PyTorch, CuPy and JAX share."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from importlib.resources import files
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from convsel.errors import ArgumentError, DeviceError, Fault
from convsel.plan.plan import Buffer, Launch, Plan, Program, View
from convsel.problem.device_facts import CUDA
from convsel.runtime.cuda.driver import DEFAULT_STREAM, CudaError, api, aside, call
from convsel.runtime.cuda.memory import Memory, make_pool, release_exported, release_postponed
from convsel.runtime.cuda.modules import KernelCall, Module
from convsel.runtime.cuda.streams import Event
from convsel.runtime.device import Device, claim_process
from convsel.runtime.opencl.builds import build_ahead
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.opencl.drivers import is_nvidia
from convsel.runtime.opencl.programs import ptx_of
from convsel.runtime.sources import source_of
from convsel.runtime.threads import get_num_threads

_MODULES_KEPT = 1024
"""A step of training may take several hundred."""
_PTX_KEPT = 256
"""PTX is needed only from its build until it has been loaded."""
_FEWEST_THREADED_LOADS = 4


class CudaDevice(Device):
    """One of CUDA's devices. NVIDIA's OpenCL driver compiles for it, and runs nothing."""

    def __init__(self, ordinal: int, listed: Sequence[OpenCLDevice]) -> None:
        if ordinal >= (count := call("cuDeviceGetCount")):
            raise ArgumentError(f"there is no device cuda:{ordinal}; CUDA lists {count}")
        handle = call("cuDeviceGet", ordinal)
        self.name, self.ordinal = f"cuda:{ordinal}", ordinal
        self._compiler = _compiler_of(handle, listed)
        self.compiler.prove()
        self.facts = replace(self.compiler.facts, platform=CUDA)
        self.context = int(call("cuDevicePrimaryCtxRetain", handle))
        self.captured: dict[int, object] = {}
        """All that users' graphs refer to. Nothing tells when a graph goes, so this stays."""
        self._ptx = lru_cache(_PTX_KEPT)(
            partial(ptx_of, self.compiler.context, self.compiler.opencl)
        )
        self.module = lru_cache(_MODULES_KEPT)(self._load)
        self._in_use: deque[tuple[Event, object]] = deque()
        self.lock = threading.RLock()
        with aside(self.context):
            self.pool = make_pool(ordinal)
            apart = int(api().CUstream_flags.CU_STREAM_NON_BLOCKING)
            self.side_stream = int(call("cuStreamCreate", apart))
            """For work that must really be done while the caller's stream is being captured."""
        self._prove()

    @property
    def compiler(self) -> OpenCLDevice:
        """The same GPU as NVIDIA's OpenCL driver lists it."""
        return self._compiler

    def sync(self) -> None:
        """Wait for everything that was started on this device, on any stream."""
        with self.waiting():
            call("cuCtxSynchronize")
        self.hold(None, DEFAULT_STREAM)
        release_postponed()
        release_exported(self.context, 0)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """A run that is not waited for fails later, and the last one is then the suspect."""
        claim_process()
        try:
            with aside(self.context):
                yield
        except CudaError as error:
            if self.on_fault is None:
                raise
            raise self.on_fault(Fault("launch", str(error))) from error

    def hold(self, owners: object, stream: int) -> None:
        """Keep some memory's owners until a stream has done its work so far, and drop the last."""
        with self.lock:
            while self._in_use and self._in_use[0][0].has_passed():
                self._in_use.popleft()
            if owners:
                self._in_use.append((Event(self.context, stream), owners))

    def upload(self, address: int, values: NDArray[Any], stream: int) -> None:
        """Copy a contiguous array after a stream's work, and wait."""
        with self.waiting():
            call("cuMemcpyHtoDAsync", address, values.ctypes.data, values.nbytes, stream)
            call("cuStreamSynchronize", stream)

    def download(self, values: NDArray[Any], address: int, stream: int) -> None:
        """Fill a contiguous array after a stream's work, and wait."""
        with self.waiting():
            call("cuMemcpyDtoHAsync", values.ctypes.data, address, values.nbytes, stream)
            call("cuStreamSynchronize", stream)

    def allocate(self, buffer: Buffer) -> Memory:
        """Memory for a buffer of a plan, with its first contents if it has any."""
        memory = Memory(self.context, buffer.size)
        if buffer.data:
            self.upload(memory.address, np.frombuffer(buffer.data, np.uint8), self.side_stream)
        return memory

    def build_ahead(self, plans: Sequence[Plan]) -> None:
        """Build and load the programs of some plans on all cores. `build` reports any fault."""
        build_ahead(self, plans, self._ptx)
        programs = {id(each.program): each.program for p in plans for each in p.prepare + p.run}
        if len(programs) >= _FEWEST_THREADED_LOADS:
            with ThreadPoolExecutor(get_num_threads()) as pool:
                for key in dict.fromkeys(map(_module_key, programs.values())):
                    pool.submit(self.module, *key)

    def build(self, launches: Iterable[Launch]) -> Iterator[KernelCall]:
        """Build each launch."""
        modules: dict[int, Module] = {}
        for launch in launches:
            program = launch.program
            if id(program) not in modules:  # rounds share their programs
                modules[id(program)] = self.module(*_module_key(program))
            yield KernelCall.of(modules[id(program)], launch)

    def _load(self, source: str, sliced: bool = False) -> Module:
        return Module(self.context, self._ptx(source), sliced)

    def _prove(self) -> None:
        """Raise unless cl_kernels/probe/grid.cl finds its launch as OpenCL defines it."""
        source = files("convsel.cl_kernels").joinpath("probe/grid.cl").read_text(encoding="utf-8")
        groups, size, given = (3, 4, 5), 2, (7, -8, 9)
        z, y, x = np.indices((groups[2], groups[1], groups[0] * size))
        right = [x, y, z, x // size, y, z, *groups, groups[0] * size, *groups[1:], *given]
        found = np.zeros((*x.shape, len(right)), np.int32)
        memory, stream = Memory(self.context, found.nbytes), self.side_stream
        arguments = (View("found"), np.array(given[:2], np.int32).tobytes(), given[2])
        try:
            probe = KernelCall(self.module(source), "find_place", groups, size, arguments)
        except cl.Error as error:
            raise DeviceError(f"{self.compiler.name} builds no test kernel: {error}") from error
        self.upload(memory.address, found, stream)
        with self.waiting():
            probe.start({"found": memory.address}, stream)
        self.download(found, memory.address, stream)
        if not np.array_equal(found, np.stack(np.broadcast_arrays(*right), -1)):
            raise DeviceError(
                f"the kernels of driver {self.facts.driver} cannot run on CUDA memory: a test"
                " kernel did not find its place in the launch"
            )


def _module_key(program: Program) -> tuple[str, bool]:
    return source_of(program.path, program.defines), "SLICES" in program.defines


def _compiler_of(handle: object, listed: Sequence[OpenCLDevice]) -> OpenCLDevice:
    """The same GPU as OpenCL lists it. Any of that model would do, but would get a context."""
    name = call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode().strip()
    bus = call(
        "cuDeviceGetAttribute", api().CUdevice_attribute.CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, handle
    )
    alike = [each for each in listed if is_nvidia(each.opencl) and each.facts.name == name]
    if not alike:
        raise DeviceError(
            f"NVIDIA's OpenCL driver compiles the kernels for CUDA too, but it lists no {name};"
            " is libnvidia-opencl.so.1 installed?"
        )
    return min(alike, key=lambda each: each.opencl.pci_bus_id_nv != bus)
