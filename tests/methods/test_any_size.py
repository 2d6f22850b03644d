"""A variant with a `distribution` runs every size on the plan that it made for one."""

from dataclasses import replace

import numpy as np
import pytest

import convsel
from convsel.graph.resizing import resized_plan
from convsel.selection.targets import target_facts
from tests.cases import data, jobs, problem, run_job, slow

SIZES = [(1, 1, 1), (2, 1, 9), (1, 7, 2), (3, 3, 3), (1, 23, 45)]


@pytest.mark.parametrize(
    ("text", "layout", "dtype"),
    [
        ("src=1x24x20x20 filters=40x1x1 residual act=relu", "nhwc", "f32"),
        ("src=1x24x20x20 filters=24x3x3 groups=24 pad=1,1,1,1", "nhwc", "f32"),
        ("src=1x3x20x20 filters=16x3x3 stride=2x2 pad=1,1,1,1 border=reflect", "nchw", "f32"),
        ("src=1x3x20x20 filters=16x3x3 stride=2x2 pad=1,1,1,1", "nhwc", "u8*s8"),
        slow("src=1x12x20x20 filters=12x3x3 groups=12 pad=1,1,1,1", "nhwc", "u8*s8"),
        ("src=1x9x20x20 filters=9x5x5 groups=9 stride=2x1 pad=2,2,2,2", "nhwc", "f64"),
        ("src=1x64x12x12 filters=8x3x3 pad=2,2,2,2 dilation=2x2", "nhwc", "f32"),
        ("src=1x16x9x9 filters=16x3x3 groups=8 pad=1,1,1,1", "nhwc", "f32"),
        ("src=1x4x20x4 filters=4x3x3 pad=1,1,1,1", "nchw", "f32"),
    ],
)
def test_a_resized_plan_holds_the_contract(device, text, layout, dtype):
    p, tried = problem(text, layout, dtype), set()
    facts = replace(device.facts, compute_units=3) if device.facts.kind == "cpu" else device.facts
    for job in jobs(p, facts):
        if not job.variant.distribution(p, job.facts, job.budget, p.out_extent):
            continue
        tried.add(job.name)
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


@pytest.mark.parametrize("dtype", ["f32", "f16", "u8*s8"])
@pytest.mark.parametrize("filters", ["256x1x1", "128x3x3 pad=1,1,1,1", "256x3x3 groups=256"])
def test_a_gpus_resized_plan_is_the_one_that_planning_would_give(filters, dtype):
    p, tried = problem(f"src=1x256x14x14 filters={filters}", "nhwc", dtype), 0
    other = p.replace(batch=3, height=23, width=45)
    for job in jobs(p, target_facts("nvidia-h100"), every_tile=True):
        if job.variant.distribution(p, job.facts, job.budget, other.out_extent):
            planned = job.variant.plan(other, job.facts, job.budget)
            resized = resized_plan(job, (other.batch, other.axes))
            assert (resized.run, resized.buffers) == (planned.run, planned.buffers), job.name
            tried += 1
    assert tried
