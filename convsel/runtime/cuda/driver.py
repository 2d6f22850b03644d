"""Calling the CUDA driver. Its handles are plain integers here."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from convsel.errors import DeviceError

DEFAULT_STREAM = 1
"""CUDA's legacy default stream, by the number that DLPack has for it too."""
PER_THREAD_STREAM = 2
"""The handle that names another stream in each thread."""


class CudaError(DeviceError):
    """A call of the driver failed."""


@cache
def api() -> Any:
    """The module `cuda.bindings.driver`, once the driver has started."""
    try:
        from cuda.bindings import driver
    except ImportError:
        raise DeviceError(
            "CUDA memory needs the package cuda-bindings; install convsel's 'cuda' extra"
        ) from None
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError) as error:
        raise DeviceError(f"the CUDA driver cannot be loaded: {error}") from None
    if status:
        raise CudaError(f"the CUDA driver does not start: {status.name}")
    return driver


def call(name: str, *arguments: object) -> Any:
    """The first result of one of the driver's functions, if it has any."""
    status, *results = getattr(api(), name)(*arguments)
    if status:
        raise failure(name, status)
    return results[0] if results else None


def failure(name: str, status: Any) -> CudaError:
    """The error for a function's status."""
    return CudaError(f"{name} failed: {status.name}")


def is_capturing(stream: int) -> bool:
    """Whether a stream's work goes into a graph. The default stream's never does."""
    return stream != DEFAULT_STREAM and bool(call("cuStreamIsCapturing", stream))


def is_default_stream_usable() -> bool:
    """False while any thread captures a blocking stream, which work on the default one spoils."""
    return not api().cuStreamIsCapturing(DEFAULT_STREAM)[0]


class Current:
    """Makes a context this thread's for a while. Mostly it already is."""

    __slots__ = ("_context", "_pushed")

    def __init__(self, context: int) -> None:
        self._context = context

    def __enter__(self) -> None:
        self._pushed = int(call("cuCtxGetCurrent")) != self._context
        if self._pushed:
            call("cuCtxPushCurrent", self._context)

    def __exit__(self, *_: object) -> None:
        if self._pushed:
            call("cuCtxPopCurrent")


@contextmanager
def aside(context: int) -> Iterator[None]:
    """For allocating, loading and waiting, which would otherwise end the capture of any graph."""
    relaxed = api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    with Current(context):
        before = call("cuThreadExchangeStreamCaptureMode", relaxed)
        try:
            yield
        finally:
            call("cuThreadExchangeStreamCaptureMode", before)
