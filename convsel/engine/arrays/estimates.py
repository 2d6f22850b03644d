"""The best variant of each method for a geometry, by the prices in the device's profile."""

import math
from typing import NamedTuple

from convsel.engine.arrays import pieces
from convsel.engine.arrays.layouts import layout_of
from convsel.methods.arrays.columns import ColumnArrays
from convsel.methods.arrays.direct import DirectArrays
from convsel.methods.arrays.fft import fft_variants
from convsel.methods.arrays.shape import ArrayShape
from convsel.methods.arrays.variant import ArrayVariant
from convsel.methods.common.costs import kernel_work
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import Costs
from convsel.problem.correlation import DType, Geometry
from convsel.problem.device_facts import DeviceFacts
from convsel.runtime.cache import memoize
from convsel.selection.estimate import estimate_seconds
from convsel.selection.profiles import nearest_profile

_LOOP_ROUNDS_PER_TAP = 4


class Approach(NamedTuple):
    """A method in one arithmetic, on one device."""

    method: str
    """One of "direct", "fft" and "separable"."""
    real: DType
    facts: DeviceFacts
    guarded: bool = False
    from_list: bool = False
    """Whether direct sums must take their taps from a list: to keep its order, or for integers."""

    @property
    def piece_elements(self) -> int:
        """The most elements of input, with their border, that one run takes."""
        return min(pieces.MOST_ELEMENTS, self.facts.max_buffer_bytes // 16)


def loops_suffice(taps: int, facts: DeviceFacts) -> bool:
    """Whether the driver lets a work-item loop for long enough to sum so many taps."""
    return taps * _LOOP_ROUNDS_PER_TAP <= (facts.max_loop_rounds or math.inf)


def seconds_of(costs: Costs, facts: DeviceFacts) -> float:
    """The time that some work takes on a device."""
    return estimate_seconds(costs, nearest_profile(facts)) or math.inf


def host_seconds(facts: DeviceFacts, **counts: float) -> float:
    """The time that the host adds, for the counts that prices.toml lists under `host_arrays`."""
    return seconds_of(kernel_work("host_arrays", **counts), facts)


@memoize
def best_variant(s: ArrayShape, approach: Approach, taps: int) -> tuple[float, ArrayVariant | None]:
    """The least estimate among a method's variants, and that variant, if any fits the device."""
    method, real, facts, _, from_list = approach
    variants: list[ArrayVariant] = []
    if method == "fft":
        variants += fft_variants(s, real, facts)
    elif loops_suffice(taps, facts):
        variants.append(DirectArrays(facts.kind == "cpu"))
        if facts.kind != "cpu" and not from_list and ColumnArrays.takes(s):
            variants.append(ColumnArrays(False))
    estimates = ((seconds_of(v.array_costs(s, real, facts, taps), facts), v) for v in variants)
    return min(estimates, key=lambda each: each[0], default=(math.inf, None))


def estimate(
    g: Geometry, first: Geometry, approach: Approach, taps: int, zero_padded: bool
) -> float:
    """The seconds of all the pieces of a geometry, if `taps` weights of a kernel take part."""
    layout = layout_of(first, approach.method, approach.guarded, zero_padded)
    terms = math.prod(map(ceil_div, g.taps, first.taps))
    own_taps = ceil_div(taps, terms) if approach.method == "direct" else 0
    seconds = best_variant(layout.shape, approach, own_taps)[0]
    if layout.order:
        copied = math.prod(first.size) + math.prod(first.outputs)
        seconds += host_seconds(approach.facts, copy=copied)
    return seconds * terms * math.prod(map(ceil_div, g.outputs, first.outputs))
