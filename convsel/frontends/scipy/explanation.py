"""Which way a call goes, and why."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convsel.engine.arrays import (
    FactoredRoute,
    ResidentCorrelation,
    SeparableRoute,
    is_on_gpu,
)
from convsel.errors import ArgumentError
from convsel.frontends.scipy import gpu, lazy
from convsel.frontends.scipy.dispatch import FUNCTIONS, route_on_host, with_numpy_arrays
from convsel.frontends.scipy.function import Arguments, Function
from convsel.frontends.scipy.reading.calls import CorrelationCall
from convsel.problem.correlation import SumOrder

_IN_ORDER = "only sums in SciPy's own order are truncated to the same integers"
_OUTER_PRODUCT = "the kernel is an outer product, and a pass for each axis has the least estimate"
_LEAST_ESTIMATE = "it has the least estimate"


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
        "direct", "fft" or "separable".
    arithmetic : numpy.dtype or None
        The type in which the sums are computed.
    pieces : int
        The number of pieces that the arrays are cut into, or a Dask array's blocks.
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
        A function of `convsel.scipy`, or SciPy's function of the same name.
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
    >>> way = explain(ndimage.convolve, np.ones((600, 800), "float32"), 1 + np.eye(301))
    >>> way.method, way.guarded, way.arithmetic
    ('fft', True, dtype('float64'))
    >>> explain(ndimage.convolve, np.ones((600, 800)), np.ones((61, 61))).method
    'separable'
    """
    ours = _function_for(function)
    if getattr(function, "__name__", "") == "choose_conv_method":
        args, kwargs = args[:3], {name: kwargs[name] for name in kwargs.keys() - {"measure"}}
    given = ours.signature.bind(*args, **kwargs).arguments
    given |= given.pop("kwargs", {})
    arrays = [given[name] for name in ours.arrays]
    if any(map(is_on_gpu, arrays)):
        return _way_on_gpu(ours, given)
    if not any(map(lazy.is_lazy, arrays)):
        return _way_on_host(ours, given)
    name, _ = lazy.with_placeholder(ours, given)
    block = np.broadcast_to(np.zeros((), given[name].dtype), given[name].chunksize)
    return replace(_way_on_host(ours, given | {name: block}), pieces=given[name].npartitions)


def _function_for(function: Callable[..., Any]) -> Function:
    name, home = (str(getattr(function, each, "")) for each in ("__name__", "__module__"))
    for module in "ndimage", "signal":
        key = f"scipy.{module}", "convolve" if name == "choose_conv_method" else name
        is_ours = home.startswith(f"{__package__}.{module}")
        if key in FUNCTIONS and (
            is_ours or function is getattr(sys.modules.get(key[0]), name, None)
        ):
            return FUNCTIONS[key]
    raise ArgumentError(f"{function!r:.60} is not one of convsel.scipy's own functions")


def _way_on_host(function: Function, given: Arguments) -> Way:
    call, route = route_on_host(function, with_numpy_arrays(function, given))
    if isinstance(route, str):
        return Way(route)
    if isinstance(route, SeparableRoute):
        return _way_of_passes(route)
    approach, name = route.approach, route.device.name
    if isinstance(route, FactoredRoute):
        return Way(_OUTER_PRODUCT, name, approach.method, approach.real, 1)
    reason = _reason(call, approach.method, route.order)
    pieces = route.piece_count(call.correlation.geometry)
    return Way(reason, name, approach.method, approach.real, pieces, approach.guarded)


def _way_on_gpu(function: Function, given: Arguments) -> Way:
    arrays, call, route = gpu.prepare(function, given)
    if not isinstance(route, ResidentCorrelation):
        return _way_of_passes(route)
    assert isinstance(call, CorrelationCall)
    way = route.way(arrays)
    method, real, *_ = way.approach
    return Way(_reason(call, method, way.arithmetic.order), arrays.device.name, method, real, 1)


def _way_of_passes(route: SeparableRoute) -> Way:
    reason = _IN_ORDER if route.is_ordered else "the filter is made of passes along single axes"
    return Way(reason, route.device.name, "separable", route.arithmetic.real, 1)


def _reason(call: CorrelationCall, method: str, order: SumOrder) -> str:
    if method == "separable":
        return _OUTER_PRODUCT
    if order is not SumOrder.ANY:
        return _IN_ORDER
    if call.method == method:
        return "that method was asked for"
    if call.correlation.dtype.kind in "biu":
        return f"{_LEAST_ESTIMATE} among the methods that are exact on these integers"
    return _LEAST_ESTIMATE
