"""Which stream a call runs on, and the order between streams."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from convsel.errors import ArgumentError
from convsel.runtime.cuda.driver import (
    DEFAULT_STREAM,
    PER_THREAD_STREAM,
    api,
    aside,
    call,
    is_capturing,
)
from convsel.runtime.cuda.memory import release_with

requested_stream: ContextVar[int | None] = ContextVar("requested_stream", default=None)
"""The `stream=` of the call that is under way."""


class _ThreadStream(threading.local):
    def __init__(self) -> None:
        self.identity = object()


_thread_stream = _ThreadStream()


def identity_of(stream: int) -> Hashable:
    """A value that is equal only for the same stream, in whichever thread it is compared."""
    return _thread_stream.identity if stream == PER_THREAD_STREAM else stream


def stream_handle(stream: Any) -> int:
    """The driver's number for a stream of PyTorch, CuPy or cuda.core, or that number itself."""
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or isinstance(handle, bool) or handle < 0:
        raise ArgumentError(f"stream must be a CUDA stream or its handle, not {stream!r:.60}")
    return handle or DEFAULT_STREAM


@contextmanager
def on_stream(stream: object) -> Iterator[None]:
    """Have everything inside run on a stream. None leaves the choice as it is."""
    token = requested_stream.set(
        requested_stream.get() if stream is None else stream_handle(stream)
    )
    try:
        yield
    finally:
        requested_stream.reset(token)


class Event:
    """A point in a stream's work. The context must be current."""

    def __init__(self, context: int, stream: int) -> None:
        self._context = context
        self._handle = call("cuEventCreate", int(api().CUevent_flags.CU_EVENT_DISABLE_TIMING))
        release_with(self, context, "cuEventDestroy", self._handle)
        call("cuEventRecord", self._handle, stream)

    def precede(self, stream: int) -> None:
        """Hold another stream's later work back until this point."""
        call("cuStreamWaitEvent", stream, self._handle, 0)

    def has_passed(self) -> bool:
        """Whether the work before it is done."""
        with aside(self._context):
            return not api().cuEventQuery(self._handle)[0]

    def wait(self) -> None:
        """Wait until it has passed."""
        with aside(self._context):
            call("cuEventSynchronize", self._handle)


def order(context: int, earlier: int, later: int) -> None:
    """Have one stream wait for all that another has been given. A graph waits for nothing else."""
    if earlier == later:
        return
    if is_capturing(earlier):
        if later != DEFAULT_STREAM:
            Event(context, earlier).precede(later)
    elif not is_capturing(later):
        Event(context, earlier).precede(later)
