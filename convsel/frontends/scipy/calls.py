"""`Call`: one call of a SciPy function that a device is to run."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from convsel.engine import DeviceLike, find_device
from convsel.engine.arrays import Route, choose_route
from convsel.problem.correlation import Correlation

Array = NDArray[Any]

UNUSUAL = "SciPy will refuse the arguments, or they are of an unusual kind"
_LEAST_SECONDS = 2.2e-4
"""Of SciPy's time. Below it, even examining a call would be a noticeable part of that."""


class Call(NamedTuple):
    """What to compute, how, and where the result goes if not to a new array."""

    correlation: Correlation
    route: Route
    out: Array | None = None

    def run(self) -> Array:
        """The result that SciPy would give."""
        return self.route.run(self.correlation, self.out)


def too_small(scipy_seconds: float, device: DeviceLike) -> str | None:
    """The reason why a call that SciPy ends so soon is left to it, if it is."""
    if scipy_seconds >= _LEAST_SECONDS:
        return None
    if device is not None:
        find_device(device)  # a wrong name is an error at any size
    return "it is so small that SciPy ends before a device would start"


def call_of(
    c: Correlation, device: DeviceLike, scipy_seconds: float, method: str | None = None
) -> Call | str:
    """The call, or the reason why it is left to SciPy. `scipy_seconds` is for real values."""
    route = choose_route(c, device, scipy_seconds * (2 if c.dtype.kind == "c" else 1), method)
    return route if isinstance(route, str) else Call(c, route)
