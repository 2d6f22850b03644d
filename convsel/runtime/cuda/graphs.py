"""A graph of convsel's own runs, by which they are timed without the host's part."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.driver import api, aside, call
from convsel.runtime.cuda.memory import Memory, release_with
from convsel.runtime.cuda.streams import on_stream

recording: ContextVar["Graph | None"] = ContextVar("recording", default=None)
_kept: ContextVar[dict[int, object] | None] = ContextVar("kept", default=None)


@contextmanager
def keeping_captured() -> Iterator[object]:
    """Give an object that owns the kernels and weights of the runs that the block captures.

    The caller keeps it for as long as its graph. Otherwise they stay until the process ends.
    """
    token = _kept.set(kept := dict[int, object]())
    try:
        yield kept
    finally:
        _kept.reset(token)


def keep_captured(device: CudaDevice, *things: object) -> None:
    """Keep things for as long as the graph that is being captured may run."""
    kept = _kept.get()
    (device.captured if kept is None else kept).update({id(thing): thing for thing in things})


class Graph:
    """Some calls of a function that runs plans. It owns their scratch."""

    def __init__(self, device: CudaDevice, run: Callable[[], object], calls: int) -> None:
        self._context = context = device.context
        self._scratch: dict[tuple[int, int], Memory] = {}
        with aside(context):
            apart = int(api().CUstream_flags.CU_STREAM_NON_BLOCKING)
            self._stream = stream = int(call("cuStreamCreate", apart))
            release_with(self, context, "cuStreamDestroy", stream)
            mode = api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            call("cuStreamBeginCapture", stream, mode)
            token = recording.set(self)
            try:
                with on_stream(stream), keeping_captured() as self._captured:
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
