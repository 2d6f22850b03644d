"""Choosing between the device's methods and SciPy. Nothing is timed, so a choice repeats."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from convsel.engine.arrays import pieces
from convsel.engine.arrays.arithmetic import Arithmetic, arithmetic_of
from convsel.engine.arrays.estimates import Approach, estimate, host_seconds
from convsel.engine.arrays.factoring import FactoredRoute, factored_route
from convsel.engine.arrays.layouts import MOST_AXES
from convsel.engine.arrays.route import Route
from convsel.engine.arrays.separable import SeparableRoute, separable_route
from convsel.engine.arrays.targets import (
    NO_DOUBLES,
    OTHER_ROUNDING,
    planning_facts,
    unsupported_type,
    usable_device,
)
from convsel.plan.steps import Array
from convsel.problem.correlation import FLOAT64, Correlation, Geometry, SumOrder
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.separable import Separable
from convsel.runtime.cache import memoize
from convsel.runtime.device import Device
from convsel.runtime.lookup import DeviceLike

_TRANSPOSING_COST = 3
"""How much longer NumPy may take to make an array contiguous than to copy it."""
_TESTING_COST = 1.2
"""How much longer a guarded FFT takes than a plain one, on data of mixed sign that passes."""


class _Workload(NamedTuple):
    """All of a correlation that its time depends on."""

    geometry: Geometry
    zero_padded: bool
    arithmetic: Arithmetic
    taps: int
    """The weights of a kernel that direct sums use."""
    parts: int
    """The correlations of real values that it takes."""
    moved_bytes: int


def choose_route(
    c: Correlation, device: DeviceLike, scipy_seconds: float, method: str | None = None
) -> Route | FactoredRoute | str:
    """How a device should compute a correlation, or the reason why SciPy should.

    `scipy_seconds` is the least that SciPy would take. `method` is the one to use, "direct" or
    "fft", provided that it is accurate enough. Separable passes count as direct sums.
    """
    if reason := unsupported(c):
        return reason
    if isinstance(found := usable_device(device), str):
        return found
    if isinstance(arithmetic := arithmetic_of(c), str):
        return arithmetic
    g = c.geometry
    taps = int(np.count_nonzero(c.w)) if c.skips_zeros else math.prod(g.taps)
    parts = (1 + (c.x.dtype.kind == "c")) * (1 + (c.w.dtype.kind == "c"))
    moved_bytes = c.x.nbytes + math.prod(g.outputs) * c.dtype.itemsize
    work = _Workload(g, c.zero_padded, arithmetic, taps, parts, moved_bytes)
    route = _best_route(work, found, scipy_seconds, method)
    factored = None if method == "fft" else factored_route(c, arithmetic, found)
    to_beat = scipy_seconds if isinstance(route, str) else route.seconds
    return factored if factored and factored.seconds < to_beat else route


def choose_separable(
    f: Separable, x: Array, weights: Sequence[Array], device: DeviceLike, scipy_seconds: float
) -> SeparableRoute | str:
    """The same for a filter that is given as passes."""
    if isinstance(found := usable_device(device), str):
        return found
    route = separable_route(f, x, weights, found)
    if isinstance(route, str):
        return route
    seconds = route.seconds
    if not x.flags.c_contiguous:
        seconds += host_seconds(planning_facts(found), copy=_TRANSPOSING_COST * x.size)
    return route if seconds <= scipy_seconds else _as_quick(scipy_seconds, seconds)


def _as_quick(scipy_seconds: float, seconds: float) -> str:
    """The reason why a call is left to SciPy, if it is their estimates."""
    return f"SciPy is as quick: about {scipy_seconds * 1e3:.2g} ms against {seconds * 1e3:.2g}"


def unsupported(c: Correlation) -> str | None:
    """The reason why no device takes a correlation's types or axes, if there is one."""
    for array in (c.x, c.w):
        if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
            return f"no device computes with {array.dtype}"
    if reason := unsupported_type(c.dtype):
        return reason
    if len(c.geometry.size) > MOST_AXES and len(c.geometry.convolved_axes) > MOST_AXES:
        return f"more than {MOST_AXES} axes are convolved"
    return None


@memoize
def _best_route(
    work: _Workload, device: Device, scipy_seconds: float, method: str | None
) -> Route | str:
    g, order = work.geometry, work.arithmetic.order
    if not (approaches := _approaches(work, planning_facts(device), method)):
        return NO_DOUBLES.format(device.name)
    most = approaches[0].piece_elements
    first, in_order = pieces.first_piece(g, most), order is not SumOrder.ANY
    times = {each: _seconds(work, first, each, scipy_seconds) for each in approaches}
    best = min(times, key=times.__getitem__)
    if math.isinf(seconds := times[best]) or (in_order and first.taps != g.taps):
        return f"the kernel is too large for {device.name} to take by this method"
    bounds_memory = max(math.prod(g.size), math.prod(g.outputs)) > most
    if seconds > scipy_seconds and not bounds_memory:
        return _as_quick(scipy_seconds, seconds)
    if in_order and not _adds_as_scipy_does(device):
        return OTHER_ROUNDING.format(device.name)
    return Route(device, best, first, order, seconds)


def _approaches(work: _Workload, facts: DeviceFacts, method: str | None) -> list[Approach]:
    """Those that are accurate enough and that the device has, or only that of `method`."""
    direct, fft, _, guarded, from_list = work.arithmetic
    found = [Approach("direct", direct, facts, from_list=from_list)]
    # With one tap no axis is convolved, and a transform would only mix independent signals.
    if fft is not None and math.prod(work.geometry.taps) > 1:
        found.append(Approach("fft", fft, facts, guarded))
    found = [each for each in found if facts.doubles or each.real != FLOAT64]
    return [each for each in found if each.method == method] or found


def _seconds(work: _Workload, first: Geometry, approach: Approach, limit: float) -> float:
    """An estimate. It is infinite for a guarded FFT that bad data could take beyond `limit`."""
    g, zero_padded, arithmetic, taps, parts, moved_bytes = work
    copied = (parts - 1) * math.prod(g.outputs)
    guards = parts * approach.guarded
    host = host_seconds(
        approach.facts, request=1, call=parts, guard=guards, copy=copied, byte=moved_bytes
    )
    # A sum in a fixed order fuses no multiplication with its addition.
    operations = taps if arithmetic.order is SumOrder.ANY else 2 * taps
    seconds = parts * estimate(g, first, approach, operations, zero_padded)
    if not approach.guarded:
        return host + seconds
    # At worst the repair takes all its probes, and then sums every output without tiles.
    direct = Approach("direct", approach.real, approach.facts, from_list=True)
    repair = parts * estimate(g, first, direct, taps + taps // 8 + 1, zero_padded)
    if host + seconds + repair > limit or math.isinf(repair):
        return math.inf
    return host + seconds * _TESTING_COST


@memoize
def _adds_as_scipy_does(device: Device) -> bool:
    """Either compiler may fuse a multiplication with an addition, which moves the last bit."""
    x, w = np.sin(np.arange(200.0)), np.cos(np.arange(6.0))
    g = Geometry(x.shape, w.shape, (3,), x.shape)
    approach = Approach("direct", FLOAT64, planning_facts(device), from_list=True)
    found = Route(device, approach, g, SumOrder.CORRELATE).run(Correlation(x, w, g, FLOAT64))
    return np.array_equal(found, scipy.ndimage.correlate(x, w, mode="constant"))
