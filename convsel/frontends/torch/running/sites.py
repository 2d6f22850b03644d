"""Where tensors are convolved, and how work there keeps in step with PyTorch's own."""

import ctypes
import math
import mmap
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import torch

from convsel.frontends.torch.running.settings import Shape
from convsel.frontends.torch.running.workers import with_workers_asleep
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.driver import DEFAULT_STREAM, Current, is_capturing
from convsel.runtime.cuda.memory import release_postponed
from convsel.runtime.device import Device
from convsel.runtime.executors.addressed import run_on_host
from convsel.runtime.lookup import cuda_device, find_device
from convsel.runtime.opencl.device import OpenCLDevice

_HUGE_BYTES = 4 * 2**20
"""From which a result asks for huge pages, as NumPy's arrays do."""

_PRECISIONS = {"conv": torch.backends.cudnn.conv, "matmul": torch.backends.cuda.matmul}

_Result = TypeVar("_Result")
_named: dict[str, Device] = {}


def name_for(device: Device) -> str:
    """What an operator is told for a device. Two of one name, as two queues are, are told apart."""
    name = device.name
    while _named.setdefault(name, device) is not device:
        name += "'"
    return name


def device_of(place: Any, name: str) -> Device:
    """The device for tensors on `place`."""
    if place.type == "cuda":
        return cuda_device(place.index)
    return _named.get(name) or find_device(name.rstrip("'") or None)


def is_fast(math: str, tensor: Any) -> bool:
    """Whether to use fast math, which on a GPU is TF32."""
    if math == "fast":
        return True
    if not tensor.is_cuda or tensor.dtype is not torch.float32:
        return False
    return bool(_PRECISIONS[math].fp32_precision == "tf32")


def perform(
    device: Device,
    scratch_bytes: int,
    lasting: object,
    tensors: object,
    work: Callable[[int, int], _Result],
    seconds: float = 0,
) -> _Result:
    """Call `work` with the address of some scratch and a stream, to start kernels on `tensors`.

    `lasting` holds the kernels, and any memory of ours that they use. `seconds` is an estimate.
    """
    if isinstance(device, OpenCLDevice):
        run = partial(run_on_host, device, scratch_bytes, (lasting, tensors), work)
        return with_workers_asleep(seconds, run)
    assert isinstance(device, CudaDevice)
    # The public ways to a stream and to the allocator make objects, and take as long as a launch.
    own = torch._C._cuda_getCurrentRawStream(device.ordinal)
    with device.lock, Current(device.context):
        scratch = scratch_bytes and torch._C._cuda_cudaCachingAllocator_raw_alloc(
            scratch_bytes, own
        )
        try:
            result = work(scratch, own or DEFAULT_STREAM)
        finally:
            if scratch:
                torch._C._cuda_cudaCachingAllocator_raw_delete(scratch)
        if own and is_capturing(own):
            device.captured[id(lasting)] = lasting
        else:
            release_postponed()
    return result


def maker_of(shape: Shape, strides: Shape, dtype: Any, place: Any) -> Callable[[], Any]:
    """What gives new tensors of one kind."""
    empty = partial(torch.empty_strided, shape, strides, dtype=dtype, device=place)
    if place.type == "cpu":
        is_huge = math.prod(shape) * dtype.itemsize >= _HUGE_BYTES
        return partial(_in_huge_pages, empty) if is_huge else empty
    # Inductor's way leaves out the dispatcher, and serves the current GPU.
    quick = partial(torch._C._dynamo.guards._empty_strided_cuda, (*shape,), (*strides,), dtype)
    current, own = torch._C._cuda_getDevice, place.index
    return lambda: quick() if current() == own else empty()


def _in_huge_pages(empty: Callable[[], Any]) -> Any:
    """A new host tensor. Touching small pages for the first time can take longer than a layer."""
    tensor = empty()
    if hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        length = (tensor.nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
        start = ctypes.c_void_p(tensor.data_ptr() + skipped)
        _libc().madvise(start, ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
    return tensor


@cache
def _libc() -> Any:
    return ctypes.CDLL(None)
