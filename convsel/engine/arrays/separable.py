"""Choosing how a device computes a `Separable`, and running that on NumPy arrays."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy

from convsel.engine.arrays.arithmetic import is_narrow_integer, pass_arithmetic_of
from convsel.engine.arrays.estimates import host_seconds, loops_suffice, seconds_of
from convsel.engine.arrays.targets import (
    NO_DOUBLES,
    OTHER_ROUNDING,
    planning_facts,
    unsupported_type,
)
from convsel.engine.checking import is_checking
from convsel.engine.plans import BoundExecutable, compile_plan
from convsel.errors import GroupTooLarge
from convsel.methods.arrays.separable.planning import PassArithmetic, SeparablePlanner, in_reals
from convsel.methods.arrays.separable.stage import Summation
from convsel.plan.steps import Array
from convsel.problem.correlation import FLOAT64
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.separable import Extrapolation, Pass, Separable
from convsel.reference.separable import separable_breach
from convsel.runtime.cache import memoize
from convsel.runtime.device import Device

_MOST_FACTOR = 2**16 - 1
"""Of resampling. A CPU's tile holds several periods of the phases."""


class SeparableRoute:
    """A filter's stages on one device. They are built when they first run."""

    def __init__(self, f: Separable, arithmetic: PassArithmetic, device: Device) -> None:
        self.filter, self.arithmetic, self.device = f, arithmetic, device
        self.outputs, self._facts = f.outputs, planning_facts(device)
        self.planner = SeparablePlanner(in_reals(f), arithmetic, self._facts)
        self.is_ordered = max(arithmetic.summations) >= Summation.LAST_TAP_FIRST
        """Whether its sums follow SciPy's order."""
        self.suits_any_values = f.dtype.kind not in "iu" or is_narrow_integer(f.src)
        """False if the arithmetic was chosen for the range of one input."""
        self.sizes = math.prod(f.size) * f.src.itemsize, math.prod(f.outputs) * f.dtype.itemsize
        """The bytes of the input and of the result."""
        self.device_seconds = seconds_of(self.planner.costs(), self._facts)
        self.seconds = self.device_seconds + host_seconds(self._facts, call=1, byte=sum(self.sizes))
        """An estimate for NumPy arrays."""

    def executable(self) -> BoundExecutable:
        """It takes the input and `joined` weights, and writes the result."""
        return self._build(self._facts) if is_checking(self.device) else self.unchecked

    def joined(self, weights: Sequence[Array]) -> Array:
        """The weights of all the passes, as the kernels read them."""
        return np.concatenate(weights, dtype=self.arithmetic.real, casting="unsafe")

    def run(self, x: Array, weights: Sequence[Array], out: Array | None = None) -> Array:
        """The result, which is written to `out` if that is given."""
        return self.run_joined(self.executable(), self.joined(weights), x, out)

    def run_joined(
        self, executable: BoundExecutable, w: Array, x: Array, out: Array | None = None
    ) -> Array:
        """The same with the `executable` and `joined` weights."""
        f = self.filter
        x = np.asarray(x, f.src, order="C")
        in_place = out is not None and out.flags.carray and out.dtype.isnative
        y = out if in_place and not np.may_share_memory(out, x) else None
        y = np.empty(self.outputs, f.dtype) if y is None else y
        addresses = x.ctypes.data, w.ctypes.data, y.ctypes.data
        executable.run_at(addresses, keep_alive=(x, w, y))
        if out is None or out is y:
            return y
        out[...] = y
        return out

    @cached_property
    def unchecked(self) -> BoundExecutable:
        """The `executable` for a caller that knows CONVSEL_CHECK to be off."""
        return self._build(self._facts)

    def _build(self, facts: DeviceFacts) -> BoundExecutable:
        f = in_reals(self.filter)
        is_planned = facts is self._facts
        planner = self.planner if is_planned else SeparablePlanner(f, self.arithmetic, facts)
        try:
            return compile_plan(planner.plan(), self.device, partial(self._breach, f))
        except GroupTooLarge as refusal:
            if not is_planned:
                raise
            return self._build(replace(facts, max_group_size=refusal.largest))

    def _breach(
        self, f: Separable, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> str | None:
        """What CONVSEL_CHECK finds wrong with a run, whose arrays it has as bytes."""
        x, y = np.ndarray(f.size, f.src, inputs[0]), np.ndarray(f.outputs, f.dtype, outputs[0])
        return separable_breach(f, x, inputs[1].view(self.arithmetic.real), y)


def separable_route(
    f: Separable, x: Any, weights: Sequence[Array], device: Device
) -> SeparableRoute | str:
    """How a device would compute a filter, or the reason why it cannot.

    The input `x` may be of any library. It is read only where integer results could overflow.
    """
    if f.dtype.kind not in "iu":
        return _route_in_floats(f, device)
    arithmetic = unsupported_type(f.src, f.dtype) or pass_arithmetic_of(f, x, weights)
    return arithmetic if isinstance(arithmetic, str) else route_with(f, arithmetic, device)


@memoize
def _route_in_floats(f: Separable, device: Device) -> SeparableRoute | str:
    arithmetic = unsupported_type(f.src, f.dtype) or pass_arithmetic_of(f, None, ())
    return arithmetic if isinstance(arithmetic, str) else route_with(f, arithmetic, device)


@memoize
def route_with(f: Separable, arithmetic: PassArithmetic, device: Device) -> SeparableRoute | str:
    """The route of a filter whose arithmetic is settled."""
    facts, passes = planning_facts(device), f.passes
    if arithmetic.real == FLOAT64 and not facts.doubles:
        return NO_DOUBLES.format(device.name)
    if f.src.kind == "c" and (f.is_magnitude or any(p.fill for p in passes)):
        return "the real and imaginary parts are not filtered alike"
    if any(isinstance(p.border, Extrapolation) and f.size[p.axis] < 2 for p in passes):
        return "a single value cannot be extrapolated"
    if any(max(p.up, p.down) > _MOST_FACTOR or not loops_suffice(p.taps, facts) for p in passes):
        return f"the filter is too long for {device.name}"
    route = SeparableRoute(f, arithmetic, device)
    if max(route.sizes) > facts.max_buffer_bytes or not route.planner.fits():
        return f"the array is too large for {device.name} to take at once"
    if route.is_ordered and not _adds_as_scipy_does(device):
        return OTHER_ROUNDING.format(device.name)
    return route


@memoize
def _adds_as_scipy_does(device: Device) -> bool:
    """Either compiler may fuse a multiplication with an addition, which moves the last bit."""
    x, w = np.sin(np.arange(200.0)), np.cos(np.arange(6.0))
    f = Separable(x.shape, FLOAT64, FLOAT64, ((Pass(0, len(w), len(w) // 2, len(x)),),))
    route = SeparableRoute(f, PassArithmetic(FLOAT64, (Summation.LAST_TAP_FIRST,), False), device)
    return np.array_equal(route.run(x, [w]), scipy.ndimage.correlate1d(x, w, mode="constant"))
