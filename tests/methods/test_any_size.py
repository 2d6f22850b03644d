"""A variant with a `distribution` runs every size on the plan that it made for one."""

from dataclasses import replace

import numpy as np
import pytest

import convsel
from convsel.graph.resizing import resized_plan
from tests.cases import data, jobs, other_cpu, problem, run_job

SIZES = [(1, 1, 1), (2, 1, 9), (1, 7, 2), (3, 3, 3), (1, 23, 45)]


@pytest.mark.parametrize(
    ("text", "layout", "dtype"),
    [
        ("src=1x24x20x20 filters=40x1x1 residual act=relu", "nhwc", "f32"),
        ("src=1x24x20x20 filters=24x3x3 groups=24 pad=1,1,1,1", "nhwc", "f32"),
        ("src=1x3x20x20 filters=16x3x3 stride=2x2 pad=1,1,1,1 border=reflect", "nchw", "f32"),
        ("src=1x3x20x20 filters=16x3x3 stride=2x2 pad=1,1,1,1", "nhwc", "u8*s8"),
        ("src=1x9x20x20 filters=9x5x5 groups=9 stride=2x1 pad=2,2,2,2", "nhwc", "f64"),
        ("src=1x64x12x12 filters=8x3x3 pad=2,2,2,2 dilation=2x2", "nhwc", "f32"),
        ("src=1x4x20x4 filters=4x3x3 pad=1,1,1,1", "nchw", "f32"),
    ],
)
def test_a_resized_plan_holds_the_contract(device, text, layout, dtype):
    p, tried = problem(text, layout, dtype), set()
    for job in jobs(p, other_cpu(device, compute_units=3)):
        if not job.variant.distribution(p, job.facts, job.budget, p.out_extent):
            continue
        if job.variant.family in tried:
            continue
        tried.add(job.variant.family)
        for batch, height, width in SIZES:
            other = p.replace(batch=batch, height=height, width=width)
            if not job.variant.distribution(p, job.facts, job.budget, other.out_extent):
                continue
            resized, tensors = replace(job, problem=other), data(other)
            resized.plan = resized_plan(job, (batch, other.axes))
            if p.residual:
                tensors = (*tensors[:3], np.ones(other.dst_shape, "f"))
            convsel.testing.assert_close(run_job(device, resized, *tensors), other, *tensors)
    assert tried
