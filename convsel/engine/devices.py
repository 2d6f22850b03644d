"""What front ends may ask of a device, whichever runtime it belongs to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.driver import Current
from convsel.runtime.cuda.stream_guard import StreamGuard
from convsel.runtime.cuda.streams import on_stream
from convsel.runtime.device import Device
from convsel.runtime.executable import Array


def is_cuda(device: Device) -> bool:
    """Whether the device is reached through CUDA, as `cuda:N`."""
    return isinstance(device, CudaDevice)


@contextmanager
def stream_of_run(
    device: Device, operands: Sequence[Array], constants: Sequence[Array]
) -> Iterator[bool]:
    """Put all work inside on the stream that a run on these arrays would take.

    It gives whether that stream is being captured in a CUDA graph, which then keeps `constants`.
    """
    if not isinstance(device, CudaDevice):
        yield False
        return
    arrays = *operands, *constants
    with Current(device.context), StreamGuard(device, arrays) as guard, on_stream(guard.stream):
        guard.keep_for_graph(*constants)
        yield guard.capturing
