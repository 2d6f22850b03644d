"""The quickest launches, for dense arrays of a library that has a current stream."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from convsel.engine.arrays.separable import SeparableRoute
from convsel.engine.plans import BoundExecutable
from convsel.plan.steps import Array
from convsel.problem.correlation import DType, Sizes
from convsel.runtime.cuda.array import CudaArray, dense_strides
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.driver import Current, call, is_capturing
from convsel.runtime.cuda.stream_guard import ALIGNMENT
from convsel.runtime.executable import Allocator
from convsel.runtime.host import BYTE
from convsel.runtime.tensors.libraries import Library, library_of


class RepeatedLaunch(NamedTuple):
    """A plan that needs nothing of a call but its `cuda_arrays`."""

    executable: BoundExecutable
    library: Library
    names: Sequence[str]
    """Those of the arrays that are the plan's inputs."""
    shape: Sizes
    dtype: DType

    def run(self, like: Any, arrays: Mapping[str, CudaArray]) -> Any:
        """The result, which is an array beside `like`."""
        executable, library, names, shape, dtype = self
        y = library.empty(like, shape, dense_strides(shape), dtype)
        addresses = [arrays[name].address for name in names]
        addresses.append(library.address(y))
        executable.run_at(addresses, arrays[names[0]].stream, allocator_of(library, like))
        return y


def cuda_arrays(sources: Mapping[str, Any], names: Sequence[str]) -> dict[str, CudaArray]:
    """The memory of those that are named, if all lie ready on one GPU and are of one type."""
    like = sources[names[0]]
    library, arrays, device = library_of(like), {}, None
    for name in names:
        source = sources[name]
        if not (library.has_strides and type(source) is type(like)):
            return {}
        array = library.read(name, source)[0]
        if not (type(array) is CudaArray and lies_ready(array) and device in (None, array.device)):
            return {}
        arrays[name], device = array, array.device
    return arrays


def launch_passes(route: SeparableRoute, like: Any, x: CudaArray, weights: Sequence[Array]) -> Any:
    """A separable filter of `like`, whose memory is one of `cuda_arrays`. Nothing is checked."""
    library, w, shape, stream = library_of(like), route.joined(weights), route.outputs, x.stream
    table = library.empty(like, w.shape, (1,), w.dtype)
    y = library.empty(like, shape, dense_strides(shape), route.filter.dtype)
    addresses = x.address, library.address(table), library.address(y)
    start_upload(x.device, addresses[1], w, stream)
    route.unchecked.run_at(addresses, stream, allocator_of(library, like))
    return y


def start_upload(device: CudaDevice, address: int, values: Array, stream: int) -> None:
    """Copy a contiguous array in the order of a stream. The driver has read it on return."""
    with Current(device.context):
        if is_capturing(stream):  # the graph reads it again at each launch
            values = values.copy()
            device.captured[id(values)] = values
        call("cuMemcpyHtoDAsync", address, values.ctypes.data, values.nbytes, stream)


def lies_ready(array: CudaArray) -> bool:
    """Whether kernels can use an array as it is, on its library's current stream."""
    return bool(array.producer) and not array.strides and not array.address % ALIGNMENT


def allocator_of(library: Library, like: Any) -> Allocator:
    """Scratch from a library, which reuses it only after the work that is on its stream by then."""
    blocks = []

    def allocate(size: int, stream: int) -> int:
        blocks.append(library.empty(like, (size,), (1,), BYTE))
        return library.address(blocks[-1])

    return Allocator(allocate, lambda _: blocks.clear())
