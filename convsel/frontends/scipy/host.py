"""Calls on NumPy arrays, which run on a device or are left to SciPy."""

import math
from typing import Any

from convsel.engine import DeviceLike
from convsel.engine.arrays import (
    FactoredRoute,
    Route,
    SeparableRoute,
    choose_route,
    choose_separable,
)
from convsel.frontends.scipy.reading.calls import (
    Call,
    ComposedCall,
    CorrelationCall,
    SeparableCall,
    prefers_device,
)
from convsel.problem.correlation import Accuracy


def route_of(call: Call, device: DeviceLike) -> Route | FactoredRoute | SeparableRoute | str:
    """How a device computes a call, or the reason why SciPy does."""
    call = call.main if isinstance(call, ComposedCall) else call
    seconds = math.inf if prefers_device.get() else call.scipy_seconds
    if isinstance(call, SeparableCall):
        return choose_separable(call.filter, call.x, call.weights, device, seconds)
    c = call.correlation
    seconds *= 2 if c.dtype.kind == "c" else 1
    route = choose_route(c, device, seconds, call.method)
    by_fft = not isinstance(route, str) and route.approach.method == "fft"
    if by_fft and call.scipy_sums_directly and call.scipy_sums_directly():
        return choose_route(c._replace(accuracy=Accuracy.WINDOW), device, seconds, None)
    return route


def run_on(route: Any, call: Call) -> Any:
    """The result that SciPy would give, by the call's `route_of`."""
    if isinstance(call, SeparableCall):
        return route.run(call.x, call.weights, call.out)
    if isinstance(call, CorrelationCall):
        return route.run(call.correlation, call.out)
    return call.run(call.main.x)
