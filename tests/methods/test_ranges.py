"""Kernels that read and write ranges of larger tensors."""

from dataclasses import replace

import numpy as np
import pytest

from convsel.methods.common.ranges import on_ranges
from convsel.plan.places import Place
from convsel.reference.accuracy import Contract
from convsel.runtime.guarded import POISONS, GuardedPlan
from tests.cases import data, jobs, problem, slow

BEFORE, AFTER = 16, 32


def poison_of(array):
    return np.full(array.itemsize, POISONS[-1], np.uint8).view(array.dtype)[0]


def embedded(array, axis):
    """An array within poison along an axis, and its place there. In floats that is NaN."""
    pads = [(BEFORE, AFTER) if i == axis else (0, 0) for i in range(array.ndim)]
    whole = np.pad(array, pads, constant_values=poison_of(array))
    if axis == 1:
        return whole, Place(BEFORE * array[0, 0].size)
    return whole, Place(BEFORE, array.shape[-1], whole.shape[-1])


@pytest.mark.parametrize(
    ("text", "layout", "dtype"),
    [
        ("src=2x16x6x7 filters=32x3x3 pad=1,1,1,1 residual", "nhwc", "f32"),
        slow("src=2x64x5x7 filters=64x3x3 pad=1,1,1,1", "nhwc", "f32"),
        slow("src=2x64x5x7 filters=64x3x3 pad=1,1,1,1", "nhwc", "f16"),
        slow("src=2x48x5x7 filters=16x1x1 residual", "nhwc", "f32"),
        slow("src=2x13x6x7 filters=21x3x2 stride=2x1", "nhwc", "f32"),
        slow("src=2x16x9x9 filters=16x3x3 pad=1,1,1,1 groups=16", "nhwc", "f32"),
        slow("src=2x32x6x7 filters=32x3x3 groups=2", "nhwc", "f32"),
        slow("src=2x16x4x5 filters=16x2x2 stride=2x2 transposed", "nhwc", "f32"),
        slow("src=2x48x6x7 filters=32x3x3 pad=1,1,1,1", "nhwc", "int8"),
        slow("src=2x29x6x7 filters=29x1x1", "nhwc", "int8"),
        slow("src=2x20x6x9 filters=20x3x3 pad=1,1,1,1 groups=20", "nhwc", "int8"),
        slow("src=1x4x8x20 filters=4x3x3 pad=1,1,1,1 groups=2 residual", "nchw", "f32"),
    ],
)
def test_a_kernel_uses_its_own_channels_alone(device, text, layout, dtype):
    p = problem(text, layout, dtype)
    x, w, b, *residual = data(p)
    axis, contract, ran = 3 if p.channels_last else 1, Contract(p, x, w, b, *residual), 0
    operands = [embedded(each, axis) for each in (x, *residual, np.zeros(p.dst_shape, x.dtype))]
    wholes, places = zip(*operands, strict=True)
    for job in jobs(p, device.facts_for(p.data_type)):
        if not (plan := on_ranges(job.plan, job.problem, places)):
            continue
        sizes = {each.name: y.nbytes for each, y in zip(plan.operands, wholes, strict=True)}
        buffers = (replace(each, size=sizes.get(each.name, each.size)) for each in plan.buffers)
        memory = GuardedPlan(device, replace(plan, buffers=tuple(buffers)))
        memory.load("weights", w)
        memory.load("bias", b)
        list(memory.steps(wholes[:-1], POISONS[-1]))
        written = memory.read(plan.run[-1].arguments["dst"]).view(x.dtype)
        y = places[-1].read(written, p.dst_shape)
        assert contract.violation(y) is None, job.name
        np.testing.assert_array_equal(written, embedded(y, axis)[0].ravel(), job.name)
        ran += 1
    assert ran


def test_a_residual_must_have_the_outputs_pitch(device):
    p = problem("src=1x16x4x4 filters=16x1x1 residual", "nhwc")
    job, part = jobs(p, device.facts)[0], Place(16, 16, 48)
    assert on_ranges(job.plan, p, [Place(), part, part])
    assert not on_ranges(job.plan, p, [Place(), Place(), part])
