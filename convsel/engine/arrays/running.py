"""One run of a variant's plan on real NumPy arrays."""

import math
import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from convsel.engine.arrays.estimates import Approach, best_variant
from convsel.engine.arrays.extremes import is_extreme
from convsel.engine.arrays.layouts import Layout, copy_into, layout_of
from convsel.engine.checking import Verifier, is_checking
from convsel.engine.plans import compile_plan
from convsel.methods.arrays.shape import STORED_TYPES, ArrayShape, Numerics
from convsel.methods.arrays.variant import ArrayVariant
from convsel.plan.plan import Plan, Role
from convsel.plan.steps import Array
from convsel.problem.correlation import Correlation, DType, SumOrder
from convsel.problem.device_facts import DeviceFacts
from convsel.reference.correlation import correlation_breach
from convsel.runtime.cache import cached
from convsel.runtime.device import Device

Runner = Callable[[Array, Array, Array], bool]
"""Takes the input, the weights and the output. Returns False if FFT met NaN or overflowed."""

_LEAST_SCRATCH_BYTES = 2**22


def run_once(
    c: Correlation, device: Device, approach: Approach, order: SumOrder, out: Array
) -> bool:
    """Write a correlation to `out`. Returns False if a plain FFT met NaN or overflowed."""
    real, guarded = approach.real, approach.guarded
    layout = layout_of(c.geometry, approach.method, guarded, c.zero_padded)
    x = _in_stored_type(layout.source(c.x), real)
    weights = np.asarray(layout.arranged(c.w), real, order="C")
    in_place = out.flags.carray and out.dtype.isnative and not layout.order
    y = out if in_place else np.empty(layout.arranged(out).shape, c.dtype)
    fill = float(c.fill.real)
    numerics = Numerics(real, x.dtype, c.dtype, c.border, fill, order, c.skips_zeros, guarded)
    key = device, approach, layout.shape, numerics
    if is_checking(device):
        finite = _compile(*key, partial(breach_of, c, approach, layout))(x, weights, y)
    else:
        finite = cached((_compile, key), partial(_compile, *key))(x, weights, y)
    if y is not out:
        copy_into(out, layout.restored(y))
    return guarded or finite


def _in_stored_type(x: Array, real: DType) -> Array:
    """The input in a type that the kernels read."""
    if x.dtype.kind == "b":
        return x.view(np.uint8)
    if x.dtype in STORED_TYPES and x.dtype.itemsize <= real.itemsize:
        return x
    return x.astype(x.dtype.newbyteorder("=") if x.dtype.kind in "iu" else real, copy=False)


def breach_of(
    c: Correlation, approach: Approach, layout: Layout, _: Sequence[Array], outputs: Sequence[Array]
) -> str | None:
    """What CONVSEL_CHECK finds wrong with a run."""
    y, *overflowed = outputs
    by_window = approach.method == "direct" or approach.guarded
    if (
        not by_window
        and overflowed[0].any()
        and any(map(is_extreme, (c.x, c.w, np.array(c.fill.real, approach.real))))
    ):
        return None  # the result is dropped, and those values are taken apart
    return correlation_breach(c, layout.restored(y), approach.real, by_window)


def _compile(
    device: Device,
    approach: Approach,
    s: ArrayShape,
    numerics: Numerics,
    verify: Verifier | None = None,
) -> Runner:
    variant = best_variant(s, approach, math.prod(s.kernel) * (approach.method == "direct"))[1]
    assert variant
    return compile_variant(device, approach.facts, variant, s, numerics, verify)


def compile_variant(
    device: Device,
    facts: DeviceFacts,
    variant: ArrayVariant,
    s: ArrayShape,
    numerics: Numerics,
    verify: Verifier | None = None,
) -> Runner:
    """A variant's kernels, ready to run on arrays of one shape and type."""
    plan, operands = variant.array_plan(s, numerics, facts)
    if verify:
        executable = compile_plan(plan, device, verify)
    else:
        shared = _with_ample_scratch(plan, facts.max_buffer_bytes)
        key = compile_plan, device, pickle.dumps(shared)  # a plan has no hash
        executable = cached(key, partial(compile_plan, shared, device))
    flags = len(plan.having(Role.OUTPUT)) - 1

    def run(x: Array, weights: Array, y: Array) -> bool:
        overflowed = np.zeros(1, np.int32)
        executable.run([x, *operands(weights)], [y, *[overflowed] * flags])
        return not overflowed[0]

    return run


def _with_ample_scratch(plan: Plan, most: int) -> Plan:
    """With its scratch rounded up, the plan is that of many other shapes too."""

    def ample(size: int) -> int:
        return max(min(1 << (size - 1).bit_length(), most), size, _LEAST_SCRATCH_BYTES)

    buffers = (
        replace(b, size=ample(b.size)) if b.role is Role.SCRATCH else b for b in plan.buffers
    )
    return replace(plan, buffers=tuple(buffers))
