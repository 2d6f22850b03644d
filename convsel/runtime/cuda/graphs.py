"""A graph of convsel's own runs, by which they are timed without the host's part."""

from collections.abc import Callable
from contextvars import ContextVar

from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.driver import api, aside, call
from convsel.runtime.cuda.memory import Memory, release_with
from convsel.runtime.cuda.streams import on_stream

recording: ContextVar["Graph | None"] = ContextVar("recording", default=None)


class Graph:
    """Some calls of a function that runs plans. It owns their scratch."""

    def __init__(self, device: CudaDevice, run: Callable[[], object], calls: int) -> None:
        self._context = context = device.context
        self._scratch: dict[tuple[int, int], Memory] = {}
        self.captured: dict[int, object] = {}
        with aside(context):
            apart = int(api().CUstream_flags.CU_STREAM_NON_BLOCKING)
            self._stream = stream = int(call("cuStreamCreate", apart))
            release_with(self, context, "cuStreamDestroy", stream)
            mode = api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            call("cuStreamBeginCapture", stream, mode)
            token = recording.set(self)
            try:
                with on_stream(stream):
                    for _ in range(calls):
                        run()
            finally:
                recording.reset(token)
                graph = call("cuStreamEndCapture", stream)
                release_with(self, context, "cuGraphDestroy", graph)
            self._ready = call("cuGraphInstantiate", graph, 0)
            release_with(self, context, "cuGraphExecDestroy", self._ready)

    def scratch(self, slot: int, size: int) -> Memory:
        """The same memory for each call, as an allocator would give it."""
        if (slot, size) not in self._scratch:
            self._scratch[slot, size] = Memory(self._context, size)
        return self._scratch[slot, size]

    def replay(self) -> None:
        """Start all the calls."""
        with aside(self._context):
            call("cuGraphLaunch", self._ready, self._stream)
