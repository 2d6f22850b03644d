"""Starting a plan on bare addresses, for a caller that owns all its memory and vouches for it.

Nothing is copied or checked and no weights are kept, so one of these serves any number of layers.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from pyopencl import _cl

from convsel.errors import DeviceError, Fault
from convsel.plan.plan import Launch, Plan, View
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.driver import call
from convsel.runtime.cuda.memory import Memory
from convsel.runtime.cuda.modules import KernelCall
from convsel.runtime.device import Device
from convsel.runtime.executable import ErrorHandler as Blame
from convsel.runtime.opencl.device import OpenCLDevice, take_back
from convsel.runtime.opencl.launches import BuiltLaunch as BoundLaunch
from convsel.runtime.opencl.launches import Launcher

ALIGNMENT = 512
"""Of scratch and prepared buffers. It is more than any vector needs."""

_Result = TypeVar("_Result")
_scratch: WeakKeyDictionary[OpenCLDevice, tuple[NDArray[np.uint8], int]] = WeakKeyDictionary()


def takes_addresses(device: Device, plan: Plan) -> bool:
    """Whether a device can run a plan so. One that is paced needs its events."""
    if isinstance(device, OpenCLDevice):
        return device.takes_host_pointers and not plan.paced and bool(_pointer_setter())
    return isinstance(device, CudaDevice)


class AddressedPlan:
    """A plan's kernels. Whoever starts them holds the device's lock, and its CUDA context."""

    def __init__(self, device: Device, plan: Plan, blame: Blame) -> None:
        assert isinstance(device, OpenCLDevice | CudaDevice)
        self._device, self._blame = device, blame
        self.prepare, self.run = self._bind(plan.prepare), self._bind(plan.run)
        self._memory = {each.name: self._filled(each.data) for each in plan.buffers if each.data}
        self.tables = {name: address for name, (_, address) in self._memory.items()}
        """Where the buffers are that came with their contents."""

    def start(
        self, calls: Sequence["_HostCall | KernelCall"], addresses: Mapping[str, int], stream: int
    ) -> None:
        """Start `prepare` or `run`."""
        self._device.on_fault = self._blame
        for each in calls:
            try:
                each.start(addresses, stream)
            except DeviceError as error:
                raise self._blame(Fault("launch", str(error), each.kernel)) from error

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        """Copy bytes for the kernels that are started next. On the host, none may be running."""
        if isinstance(self._device, CudaDevice):
            call("cuMemcpyDtoDAsync", target, source, size, stream)
        else:
            ctypes.memmove(target, source, size)

    def _bind(self, launches: Sequence[Launch]) -> list["_HostCall | KernelCall"]:
        if isinstance(device := self._device, CudaDevice):
            return [*device.build(launches)]
        with device.lock:
            bound = Launcher(device, self._blame, paced=False).build(launches, {})
        return [_HostCall(each) for each in bound]

    def _filled(self, data: bytes) -> tuple[object, int]:
        values = np.frombuffer(data, np.uint8)
        if isinstance(self._device, CudaDevice):
            memory = Memory(self._device.context, len(data))
            self._device.upload(memory.address, values, self._device.side_stream)
            return memory, memory.address
        block, address = _host_block(len(data))
        block[:] = values
        return block, address


def run_on_host(
    device: OpenCLDevice, scratch_bytes: int, owners: object, work: Callable[[int, int], _Result]
) -> _Result:
    """Call `work` with the address of some scratch, and wait for all that it starts.

    The scratch stays with the device, as new pages cost more than a small layer does.
    """
    queue = device.queue
    with device.lock:
        scratch = _scratch.get(device)
        if scratch is None or scratch[0].size < scratch_bytes:
            scratch = _scratch[device] = _host_block(scratch_bytes)
        try:
            device.lent.append((owners, scratch))
            result = work(scratch[1], 0)
            device.sync()
            device.lent.clear()
        finally:
            take_back(queue, device.lent)
    return result


class _HostCall:
    def __init__(self, bound: BoundLaunch) -> None:
        self.kernel, self._bound = bound.launch.kernel, bound
        self._handle, self._set = bound.kernel.int_ptr, _pointer_setter()
        arguments = enumerate(bound.launch.arguments.values())
        self._views = [(at, v.buffer, v.offset) for at, v in arguments if isinstance(v, View)]
        self._last = [0] * len(bound.launch.arguments)

    def start(self, addresses: Mapping[str, int], stream: int) -> None:
        last = self._last
        for position, buffer, offset in self._views:
            if (address := addresses[buffer] + offset) != last[position]:
                last[position] = 0
                _check(self._set(self._handle, position, address))
                last[position] = address
        _check(self._bound.start_without_event())


def _check(status: int) -> None:
    if status:
        raise DeviceError(f"OpenCL answered with status {status}")


def _host_block(size: int) -> tuple[NDArray[np.uint8], int]:
    raw = np.empty(size + ALIGNMENT, np.uint8)
    block = raw[-raw.ctypes.data % ALIGNMENT :][:size]
    return block, block.ctypes.data


@cache
def _pointer_setter() -> Any:
    """pyopencl takes only an object for a pointer, which takes longer to make than a launch."""
    setter = getattr(ctypes.PyDLL(_cl.__file__), "clSetKernelArgSVMPointer", None)
    if setter is not None:
        setter.argtypes = ctypes.c_void_p, ctypes.c_uint, ctypes.c_void_p
    return setter
