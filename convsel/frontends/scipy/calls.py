"""`Call`: one call of a SciPy function that a device is to run."""

from typing import NamedTuple

from convsel.frontends.scipy.engine import choice
from convsel.frontends.scipy.engine.correlation import Correlation
from convsel.frontends.scipy.engine.route import Route
from convsel.plan.steps import Array
from convsel.runtime.lookup import DeviceLike, find_device

AMISS = "SciPy will refuse the arguments, or they are of an unusual kind"
_LEAST_SECONDS = 1.4 * choice.START_SECONDS
"""Of SciPy's time. Below it, even examining a call would be a noticeable part of that."""


class Call(NamedTuple):
    """What to compute, how, and where the result goes if not to a new array."""

    correlation: Correlation
    route: Route
    out: Array | None = None

    def run(self) -> Array:
        """SciPy's result."""
        return self.route.run(self.correlation, self.out)


def too_small(seconds: float, device: DeviceLike) -> str | None:
    """Why a call that takes SciPy so long is left to it, if it is."""
    if seconds >= _LEAST_SECONDS:
        return None
    if device is not None:
        find_device(device)  # a wrong name is an error at any size
    return "it is so small that SciPy ends before a device would start"


def call_of(c: Correlation, device: DeviceLike, peer: float, only: str | None = None) -> Call | str:
    """The call, or why it is left to SciPy, which would take `peer` seconds on real values."""
    route = choice.choose(c, device, peer * (2 if c.dtype.kind == "c" else 1), only)
    return route if isinstance(route, str) else Call(c, route)
