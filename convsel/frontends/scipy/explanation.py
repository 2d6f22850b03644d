"""Which way a call goes, and why."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from convsel.errors import ArgumentError
from convsel.frontends.scipy import ndimage, signal
from convsel.frontends.scipy.calls import Call
from convsel.frontends.scipy.ndimage_calls import along_axis, in_window
from convsel.frontends.scipy.signal_calls import convolution, in_plane, transformed
from convsel.plan.sizes import ceil_div

_READERS: dict[Callable[..., Any], Callable[..., Call | str]] = {
    signal.convolve: convolution,
    signal.correlate: partial(convolution, correlates=True),
    signal.fftconvolve: transformed,
    signal.oaconvolve: transformed,
    signal.convolve2d: in_plane,
    signal.correlate2d: partial(in_plane, correlates=True),
    signal.choose_conv_method: lambda a, b, mode, _, device: convolution(
        a, b, mode, "auto", device
    ),
    ndimage.convolve: partial(in_window, flips=True),
    ndimage.correlate: partial(in_window, flips=False),
    ndimage.convolve1d: partial(along_axis, flips=True),
    ndimage.correlate1d: partial(along_axis, flips=False),
}
_BY_NAME = {(each.__module__.rpartition(".")[2], each.__name__): each for each in _READERS}


@dataclass(frozen=True)
class Way:
    """Where a call runs. All but the reason are None or 0 if it is handed to SciPy."""

    reason: str
    device: str | None = None
    method: str | None = None
    """Either "direct" or "fft"."""
    arithmetic: np.dtype[Any] | None = None
    pieces: int = 0

    @property
    def on_device(self) -> bool:
        """Whether convsel's kernels do the work."""
        return self.device is not None

    def __str__(self) -> str:
        if not self.on_device:
            return f"SciPy: {self.reason}"
        pieces = f", in {self.pieces} pieces" * (self.pieces > 1)
        return f"{self.method} in {self.arithmetic} on {self.device}{pieces}: {self.reason}"


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Way:
    """The way that `function(*args, **kwargs)` would go. SciPy's own namesake may be given."""
    module, name = (str(getattr(function, each, "")) for each in ("__module__", "__name__"))
    own = function
    if module.startswith("scipy."):
        own = _BY_NAME.get((module.split(".")[1], name), function)
    if not callable(own) or own not in _READERS:
        raise ArgumentError(f"{function!r:.60} is not one of convsel.scipy's convolutions")
    bound = inspect.signature(own).bind(*args, **kwargs)
    bound.apply_defaults()
    first, second, *rest = bound.arguments.values()
    if isinstance(call := _READERS[own](np.asarray(first), np.asarray(second), *rest), str):
        return Way(call)
    g, route = call.correlation.geometry, call.route
    pieces = math.prod(map(ceil_div, g.outputs + g.taps, route.first.outputs + route.first.taps))
    if route.order:
        reason = "only sums in SciPy's own order are truncated to the same integers"
    elif bound.arguments.get("method") == route.method:
        reason = "that method was asked for"
    elif call.correlation.dtype.kind in "biu":
        reason = "it has the least estimate among the methods that are exact on these integers"
    else:
        reason = "it has the least estimate"
    return Way(reason, route.device.name, route.method, route.real, pieces)
