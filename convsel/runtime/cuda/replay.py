"""`Replay`: all the launches of a plan as one CUDA graph, which the host starts with one call."""

from collections import defaultdict
from collections.abc import Sequence

from convsel.runtime.cuda.driver import api, aside, call, failure
from convsel.runtime.cuda.memory import release_with
from convsel.runtime.cuda.modules import KernelCall


class Replay:
    """When a buffer has moved since the last run, only the kernels that take it are updated.

    Runs that are already under way keep their addresses. One thread at a time may use it.
    """

    def __init__(
        self, context: int, kernels: Sequence[KernelCall], addresses: dict[str, int]
    ) -> None:
        self._kernels, self._addresses = kernels, addresses
        self._takers = defaultdict[str, set[int]](set)
        for number, kernel in enumerate(kernels):
            for buffer in kernel.buffers:
                self._takers[buffer].add(number)
        with aside(context):
            stream = int(call("cuStreamCreate", int(api().CUstream_flags.CU_STREAM_NON_BLOCKING)))
            mode = api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            call("cuStreamBeginCapture", stream, mode)
            try:
                self._nodes = [_captured(kernel, addresses, stream) for kernel in kernels]
            finally:
                graph = call("cuStreamEndCapture", stream)
                release_with(self, context, "cuGraphDestroy", graph)
                call("cuStreamDestroy", stream)
            self._ready = call("cuGraphInstantiate", graph, 0)
            release_with(self, context, "cuGraphExecDestroy", self._ready)

    def start(self, addresses: dict[str, int], stream: int) -> None:
        """Launch, with each buffer at its address. The context must be current."""
        if addresses is not self._addresses and addresses != self._addresses:
            moved = addresses.items() - self._addresses.items()
            self._addresses = {}  # so that an update that is interrupted is made again in full
            for number in set().union(*(self._takers[name] for name, _ in moved)):
                parameters = self._kernels[number].node_parameters(addresses)
                call("cuGraphExecKernelNodeSetParams", self._ready, self._nodes[number], parameters)
        self._addresses = addresses
        call("cuGraphLaunch", self._ready, stream)


def _captured(kernel: KernelCall, addresses: dict[str, int], stream: int) -> int:
    """Add a launch to a stream's capture, and return its node, on which the next one will wait."""
    kernel.start(addresses, stream)
    status, _, _, _, last_nodes, *_ = api().cuStreamGetCaptureInfo(stream)
    if status:
        raise failure("cuStreamGetCaptureInfo", status)
    return int(last_nodes[0])
