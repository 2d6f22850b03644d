"""Which way a call goes, and why."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from convsel.errors import ArgumentError
from convsel.frontends.scipy import ndimage, signal
from convsel.frontends.scipy.calls import Array, Call
from convsel.frontends.scipy.ndimage_calls import read_filter, read_filter1d
from convsel.frontends.scipy.signal_calls import read_convolve, read_convolve2d, read_fftconvolve
from convsel.problem.correlation import SumOrder


def _read_fftconvolve(a: Array, b: Array, mode: str, axes: Any, device: Any, _: bool) -> Call | str:
    return read_fftconvolve(a, b, mode, axes, device)


def _read_choice(a: Array, b: Array, mode: str, _: bool, device: Any, fast: bool) -> Call | str:
    return read_convolve(a, b, mode, "auto", device, fast)


_READERS: dict[Callable[..., Any], Callable[..., Call | str]] = {
    signal.convolve: read_convolve,
    signal.correlate: partial(read_convolve, correlates=True),
    signal.fftconvolve: _read_fftconvolve,
    signal.oaconvolve: _read_fftconvolve,
    signal.convolve2d: read_convolve2d,
    signal.correlate2d: partial(read_convolve2d, correlates=True),
    signal.choose_conv_method: _read_choice,
    ndimage.convolve: partial(read_filter, flips=True),
    ndimage.correlate: partial(read_filter, flips=False),
    ndimage.convolve1d: partial(read_filter1d, flips=True),
    ndimage.correlate1d: partial(read_filter1d, flips=False),
}
_BY_NAME = {(each.__module__.rpartition(".")[2], each.__name__): each for each in _READERS}


@dataclass(frozen=True)
class Way:
    """Where and how a call of `convsel.scipy` runs. `explain` returns one.

    Attributes
    ----------
    reason : str
        Why the call goes this way. If it is handed to SciPy, the rest keep their defaults.
    device : str or None
        The name of the device.
    method : str or None
        "direct" or "fft".
    arithmetic : numpy.dtype or None
        The type in which the sums are computed.
    pieces : int
        The number of pieces that the arrays are cut into.
    guarded : bool
        Whether FFT's outputs are tested, and summed directly where it is not accurate enough.

    Examples
    --------
    >>> from convsel.scipy import explain, signal
    >>> print(explain(signal.convolve, [1, 2, 3], [1, 1]))
    SciPy: it is so small that SciPy ends before a device would start
    """

    reason: str
    device: str | None = None
    method: str | None = None
    arithmetic: np.dtype[Any] | None = None
    pieces: int = 0
    guarded: bool = False

    @property
    def on_device(self) -> bool:
        """Whether convsel's kernels do the work."""
        return self.device is not None

    def __str__(self) -> str:
        if not self.on_device:
            return f"SciPy: {self.reason}"
        pieces = f", in {self.pieces} pieces" * (self.pieces > 1)
        method = f"guarded {self.method}" if self.guarded else self.method
        return f"{method} in {self.arithmetic} on {self.device}{pieces}: {self.reason}"


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Way:
    """Say where and how `function(*args, **kwargs)` would run, without running it.

    Parameters
    ----------
    function : callable
        A convolution of `convsel.scipy`, or SciPy's function of the same name.
    *args, **kwargs
        The arguments of the call.

    Returns
    -------
    Way
        The device, the method and the reason.

    Raises
    ------
    ArgumentError
        If `function` is not one that convsel runs.

    Examples
    --------
    >>> import numpy as np
    >>> from convsel.scipy import explain, ndimage
    >>> way = explain(ndimage.convolve, np.ones((600, 800), "float32"), np.ones((31, 31)))
    >>> way.method, way.guarded, way.arithmetic
    ('fft', True, dtype('float64'))
    """
    module, name = (str(getattr(function, each, "")) for each in ("__module__", "__name__"))
    ours = function
    if module.startswith("scipy."):
        ours = _BY_NAME.get((module.split(".")[1], name), function)
    if not callable(ours) or ours not in _READERS:
        raise ArgumentError(f"{function!r:.60} is not one of convsel.scipy's convolutions")
    bound = inspect.signature(ours).bind(*args, **kwargs)
    bound.apply_defaults()
    first, second, *rest = bound.arguments.values()
    if isinstance(call := _READERS[ours](np.asarray(first), np.asarray(second), *rest), str):
        return Way(call)
    route, approach = call.route, call.route.approach
    if route.order is not SumOrder.ANY:
        reason = "only sums in SciPy's own order are truncated to the same integers"
    elif bound.arguments.get("method") == approach.method:
        reason = "that method was asked for"
    elif call.correlation.dtype.kind in "biu":
        reason = "it has the least estimate among the methods that are exact on these integers"
    else:
        reason = "it has the least estimate"
    pieces = route.piece_count(call.correlation.geometry)
    return Way(reason, route.device.name, approach.method, approach.real, pieces, approach.guarded)
