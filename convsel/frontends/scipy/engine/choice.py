"""Choosing between the device's two methods and SciPy. Nothing is timed, so a choice repeats."""

import math
from functools import cache, lru_cache

import numpy as np
import scipy

from convsel.errors import DeviceError
from convsel.frontends.scipy.engine import pieces
from convsel.frontends.scipy.engine.arithmetic import arithmetic_of
from convsel.frontends.scipy.engine.correlation import Correlation, Geometry
from convsel.frontends.scipy.engine.layouts import MOST_AXES, convolved_axes, layout_of
from convsel.frontends.scipy.engine.route import Route
from convsel.frontends.scipy.programs import taps
from convsel.frontends.scipy.programs.shape import FLOAT32, FLOAT64, STORED, DType
from convsel.frontends.scipy.programs.taps import Order
from convsel.frontends.scipy.programs.tilings import best_tiling
from convsel.plan.sizes import ceil_div
from convsel.problem.device_facts import DeviceFacts
from convsel.runtime.device import NUMPY, Device
from convsel.runtime.lookup import DeviceLike, find_device
from convsel.selection.shapes import shapes_of

START_SECONDS = 1.6e-4
"""What any call costs on a device. One that SciPy ends sooner is handed over unexamined."""
_COPY_SECONDS = 1.5e-9
"""For an element that NumPy rearranges."""
_BYTE_SECONDS = {"cpu": 2e-11, "gpu": 1.5e-10}
"""For a byte of either array: from memory, or over the bus."""
_ROUNDS_PER_TAP = 4
_COMPLEX = {np.dtype(np.complex64): FLOAT32, np.dtype(np.complex128): FLOAT64}


def choose(c: Correlation, device: DeviceLike, peer: float, only: str | None = None) -> Route | str:
    """A route, or why SciPy should do it, which would take it `peer` seconds.

    `only` is the one method to take, if it is exact enough.
    """
    for array in (c.x, c.w):
        if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
            return f"no device computes with {array.dtype}"
    if c.dtype not in STORED and c.dtype not in _COMPLEX:
        return f"no device gives {c.dtype}"
    if len(c.geometry.size) > MOST_AXES and len(convolved_axes(c.geometry)) > MOST_AXES:
        return f"more than {MOST_AXES} axes are convolved"
    try:
        found = find_device(device)
    except DeviceError as error:
        if device is not None:
            raise
        return str(error)  # as in a worker that was forked, where SciPy still runs
    if found is NUMPY:
        return "the device is numpy"
    if isinstance(arithmetic := arithmetic_of(c), str):
        return arithmetic
    facts, (reals, order) = _facts_of(found), arithmetic
    if not facts.doubles:
        reals = {method: real for method, real in reals.items() if real != FLOAT64}
        if not reals:
            return f"it needs doubles, which {found.name} lacks"
    most = min(pieces.MOST_ELEMENTS, facts.max_buffer_bytes // 16)
    used = int(np.count_nonzero(c.w)) if c.skips_zeros else math.prod(c.geometry.taps)
    seconds, method, first = min(
        _estimate(c.geometry, method, facts, real, used * (1 + order), most, c.among_zeros)
        for method, real in reals.items()
        if method == only or only not in reals
    )
    if math.isinf(seconds) or (order and first.taps != c.geometry.taps):
        return f"the kernel is too large for {found.name} to take by this method"
    parts = (1 + (c.x.dtype.kind == "c")) * (1 + (c.w.dtype.kind == "c"))
    outputs = math.prod(c.geometry.outputs)
    seconds = parts * (seconds + START_SECONDS) + (parts - 1) * outputs * _COPY_SECONDS
    seconds += (c.x.nbytes + outputs * c.dtype.itemsize) * _BYTE_SECONDS[facts.kind]
    bounds_memory = math.prod(c.geometry.size) > most or outputs > most
    if seconds > peer and not bounds_memory:
        return f"SciPy is as quick: about {peer * 1e3:.2g} ms against {seconds * 1e3:.2g}"
    if order and not _adds_as_scipy_does(found):
        return f"SciPy and {found.name} round a sum of products differently"
    return Route(found, facts, method, reals[method], first, order)


@cache
def _facts_of(device: Device) -> DeviceFacts:
    return shapes_of(device.facts)[0]


@lru_cache(128)
def _estimate(
    g: Geometry, method: str, facts: DeviceFacts, real: DType, products: int, most: int, zeros: bool
) -> tuple[float, str, Geometry]:
    first = pieces.first_piece(g, method, most)
    layout, terms = layout_of(first, method, zeros), math.prod(map(ceil_div, g.taps, first.taps))
    if method == "fft":
        tiling = best_tiling(layout.shape, facts, real)
        seconds = tiling.seconds if tiling else math.inf
    elif products * _ROUNDS_PER_TAP > (facts.max_loop_rounds or math.inf):
        seconds = math.inf
    else:
        seconds = taps.seconds(layout.shape, facts, real, ceil_div(products, terms))
    if layout.order:
        seconds += (math.prod(first.size) + math.prod(first.outputs)) * _COPY_SECONDS
    return seconds * terms * math.prod(map(ceil_div, g.outputs, first.outputs)), method, first


@cache
def _adds_as_scipy_does(device: Device) -> bool:
    """Either compiler may fuse a multiplication with an addition, which moves the last bit."""
    x, w = np.sin(np.arange(200.0)), np.cos(np.arange(6.0))
    g = Geometry(x.shape, w.shape, (3,), x.shape)
    route = Route(device, _facts_of(device), "direct", FLOAT64, g, Order.IN_ORDER)
    found = route.run(Correlation(x, w, g, FLOAT64, skips_zeros=True))
    return np.array_equal(found, scipy.ndimage.correlate(x, w, mode="constant"))
